"""Carries JSON-RPC messages to and from a program that runs in a sandbox."""

import asyncio

from liftbench.core.sandbox import Input
from liftbench.core.shapes import Json, encode


class SandboxTransport:
    """The `Transport` of the protocol's SDK, on a sandboxed command's standard streams."""

    def __init__(self) -> None:
        self._stdin: Input | None = None
        self._has_started = asyncio.Event()
        self._received: asyncio.Queue[Json | None] = asyncio.Queue()

    def attach(self, stdin: Input) -> None:
        self._stdin = stdin
        self._has_started.set()

    def deliver(self, message: Json | None) -> None:
        """Queue a message from the program for the SDK. None says that the program has ended."""
        self._received.put_nowait(message)
        self._has_started.set()

    async def send(self, message: Json) -> None:
        await self._has_started.wait()
        if self._stdin is None:
            raise ConnectionError("the program did not start")
        # There is no wait for it to read, as the program may have stopped doing so for good.
        self._stdin.write(encode(message) + b"\n")

    async def receive(self) -> Json | None:
        return await self._received.get()

    async def close(self) -> None:
        if self._stdin:
            self._stdin.close()
