"""Carries TCP connections between two loopbacks over one byte stream.

This file is both ends. relay_start.py runs it inside sandboxes, so it uses the standard library alone.
"""

import asyncio
import contextlib
import itertools
import socket
import struct
import sys
from collections.abc import Container, Coroutine, Iterable
from functools import partial
from typing import Any

OPEN, DATA, CLOSE, READY = range(4)
_HEADER = struct.Struct("!BII")
_CHUNK = 2**16
_MAX_UNREAD = 64 * 2**20
_MAX_CONNECTIONS = 512


class Relay:
    def __init__(self, reader: Any, writer: Any, allowed: Container[int], first_id: int) -> None:
        """The other end may connect only to `allowed` ports. One end's ids are odd."""
        self.ready = asyncio.Event()
        self._reader = reader
        self._writer = writer
        self._allowed = allowed
        self._ids = itertools.count(first_id, 2)
        self._links: dict[int, asyncio.StreamWriter] = {}
        self._pumps: set[asyncio.Task[None]] = set()

    def send(self, kind: int, link: int = 0, data: bytes = b"") -> None:
        self._writer.write(_HEADER.pack(kind, link, len(data)) + data)

    async def serve(self, listener: socket.socket, far_port: int) -> asyncio.Server:
        return await asyncio.start_server(partial(self._accept, far_port), sock=listener)

    def _accept(self, port: int, reader: asyncio.StreamReader, link: asyncio.StreamWriter) -> None:
        number = next(self._ids)
        self._links[number] = link
        self.send(OPEN, number, str(port).encode())
        self._start(self._pump(number, reader))

    def _start(self, pump: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(pump)
        self._pumps.add(task)
        task.add_done_callback(self._pumps.discard)

    async def _pump(self, number: int, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(_CHUNK):
                self.send(DATA, number, data)
                await self._writer.drain()
        self._drop(number)

    def _drop(self, number: int) -> None:
        if link := self._links.pop(number, None):
            link.close()
            self.send(CLOSE, number)

    async def run(self) -> None:
        """Until the stream ends, or carries something that is not a frame."""
        try:
            with contextlib.suppress(EOFError, OSError, ValueError):
                while True:
                    header = await self._reader.readexactly(_HEADER.size)
                    kind, number, size = _HEADER.unpack(header)
                    if size > _CHUNK:
                        return
                    await self._handle(kind, number, await self._reader.readexactly(size))
        finally:
            for pump in self._pumps:
                pump.cancel()
            for link in self._links.values():
                link.close()

    async def _handle(self, kind: int, number: int, data: bytes) -> None:
        link = self._links.get(number)
        if kind == READY:
            self.ready.set()
        elif kind == OPEN and link is None:
            await self._connect(number, int(data))
        elif link is None:
            return
        elif kind == DATA and link.transport.get_write_buffer_size() < _MAX_UNREAD:
            link.write(data)  # No drain: one slow reader must not hold up the other connections.
            if link.is_closing():
                self._drop(number)
        else:
            self._drop(number)

    async def _connect(self, number: int, port: int) -> None:
        if port in self._allowed and len(self._links) < _MAX_CONNECTIONS:
            with contextlib.suppress(OSError):
                reader, self._links[number] = await asyncio.open_connection("127.0.0.1", port)
                self._start(self._pump(number, reader))
                return
        self.send(CLOSE, number)


def listen(port: int) -> socket.socket:
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _inside(listeners: Iterable[socket.socket], fd: int | None) -> None:
    if fd is None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
        pipe = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, sys.stdout)
        writer = asyncio.StreamWriter(*pipe, None, loop)
    else:
        reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=fd))
    relay = Relay(reader, writer, range(2**16), first_id=1)
    servers = [await relay.serve(each, each.getsockname()[1]) for each in listeners]
    await relay.run()
    for server in servers:
        server.close()


def carry(listeners: Iterable[int], fd: int | None) -> None:
    asyncio.run(_inside([socket.socket(fileno=each) for each in listeners], fd))
