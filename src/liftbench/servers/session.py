"""One MCP session with one server, through the official SDK."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
from mcp import Client, MCPError, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from liftbench.core.arm import Server
from liftbench.core.errors import StartError, describe
from liftbench.core.journal import Clock
from liftbench.core.sandbox import Process
from liftbench.core.version import VERSION
from liftbench.servers.http import REQUEST_STATUS, RequestStatus, ServerHttpClient
from liftbench.servers.launch import FIRST_STATELESS_REVISION
from liftbench.servers.repair_results import repair
from liftbench.servers.stdio import MAX_MESSAGE_BYTES, ServerLog, stdio_transport

MAX_TOOLS = 10_000
_CLOSE_SECONDS = 5.0
T = TypeVar("T")


@dataclass(frozen=True)
class Endpoint:
    """All that it takes to open a session with a server."""

    server: Server
    start: Callable[[], AbstractAsyncContextManager[Process]]
    """Starts a stdio server. It is never called for one with a URL."""
    legacy: bool = False
    """Whether to begin with the handshake, without first asking for the stateless revision."""
    auth: httpx2.Auth | None = None
    root: str | None = None
    """The folder to give the server as its root. With None, roots are not announced."""


class McpSession:
    """One MCP session with one server.

    The SDK's client runs in an asyncio task of its own, so that no fault in it unwinds a trial.
    """

    def __init__(self, endpoint: Endpoint, log: ServerLog) -> None:
        self.tools: list[types.Tool] = []
        self.process: Process | None = None
        self._endpoint = endpoint
        self._log = log
        self._ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closed = asyncio.Event()
        self._fault: str | None = None
        self._start_up = RequestStatus([Clock()])
        self._list_is_stale = False
        self._listing = asyncio.Lock()
        self._holder = asyncio.create_task(self._hold())

    @property
    def alive(self) -> bool:
        return not self._closed.is_set()

    @property
    def client(self) -> Client:
        return self._ready.result()

    async def wait_ready(self) -> None:
        seconds = self._endpoint.server.startup_timeout
        either: list[asyncio.Future[Any]] = [self._ready, self._holder]
        with suppress(TimeoutError):
            async with self._start_up.clocks[0].running(seconds):
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._ready.done():
            return
        timed_out, status = not self._holder.done(), self._start_up.status
        await self.close()
        why = status or (f"no answer within {seconds:g} s" if timed_out else self._fault)
        log = self._log.take()[-3000:].rstrip()
        raise StartError(
            f"{why}\nIts stderr:\n{log}" if log else str(why),
            timed_out=timed_out,
            mishap=self._start_up.mishap,
        )

    async def ask(
        self, request: Callable[[Client], Awaitable[T]], request_status: RequestStatus
    ) -> T:
        """Send a request and await its answer. Raises ConnectionError if none can come any more."""

        async def send() -> T:
            REQUEST_STATUS.set(request_status)
            return await request(self.client)

        asking = asyncio.create_task(send())
        either: list[asyncio.Future[Any]] = [asking, self._holder]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not asking.done() or isinstance(asking.exception(), ConnectionClosedError):
                raise ConnectionError
            return asking.result()
        finally:
            asking.cancel()  # The SDK then tells the server to stop.

    async def refresh_tools(self, clocks: Sequence[Clock]) -> None:
        """List the tools again if the server has said that they changed."""
        async with self._listing:
            if self._list_is_stale:
                self._list_is_stale = False
                with suppress(MCPError, ConnectionError, ValueError, TimeoutError):
                    async with asyncio.timeout(self._endpoint.server.startup_timeout):
                        self.tools = await self.ask(_list_tools, RequestStatus(clocks))

    async def close(self) -> None:
        self._closed.set()
        try:
            if self._ready.done():
                await asyncio.wait([self._holder], timeout=_CLOSE_SECONDS)
        finally:
            self._holder.cancel()
            await asyncio.wait([self._holder], timeout=_CLOSE_SECONDS)

    async def _hold(self) -> None:
        REQUEST_STATUS.set(self._start_up)
        # The SDK announces a capability for each callback. With no user to ask and no model to
        # lend, there is none for elicitation or sampling, and servers use their way without.
        client = Client(
            self._transport(),
            mode="legacy" if self._endpoint.legacy else "auto",
            client_info=types.Implementation(name="liftbench", version=VERSION),
            list_roots_callback=self._roots if self._endpoint.root else None,
            message_handler=self._hear,
            middleware=[repair],
            validate_tool_results=False,
            cache=None,
        )
        try:
            async with client:
                subscription = asyncio.create_task(self._subscribe(client))
                try:
                    self.tools = await _list_tools(client)
                    self._ready.set_result(client)
                    await self._closed.wait()
                finally:
                    subscription.cancel()
                    await asyncio.wait([subscription])
        except Exception as error:
            self._fault = describe(error)
        finally:
            self._closed.set()

    async def _hear(self, message: object) -> None:
        self._list_is_stale |= isinstance(message, types.ToolListChangedNotification)

    async def _subscribe(self, client: Client) -> None:
        """Listen for changes to the server's list of tools.

        From the protocol's stateless revision on, a server reports them only to clients that
        subscribe.
        """
        tools = client.server_capabilities.tools
        if client.protocol_version >= FIRST_STATELESS_REVISION and tools and tools.list_changed:
            REQUEST_STATUS.set(RequestStatus())
            with suppress(Exception):  # The list that was read at the start still serves.
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._list_is_stale = True

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server = self._endpoint.server
        if server.url is None:
            async with stdio_transport(self._started(), self._log, self._closed) as streams:
                yield streams
        elif server.transport == "sse":
            async with sse_client(
                server.url,
                httpx_client_factory=lambda *_, **__: self._http(),
                max_sse_event_size=MAX_MESSAGE_BYTES,
            ) as streams:
                yield streams
        else:
            async with (
                self._http() as http,
                streamable_http_client(
                    server.url,
                    http_client=http,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                    # Without this, one lost call would end the others.
                    keep_open_on_network_error=True,
                ) as streams,
            ):
                yield streams

    @asynccontextmanager
    async def _started(self) -> AsyncIterator[Process]:
        async with self._endpoint.start() as self.process:
            yield self.process

    def _http(self) -> httpx2.AsyncClient:
        return ServerHttpClient(self._endpoint.server, self._endpoint.auth, self._end_early)

    def _end_early(self) -> None:
        if self.alive and not self._ready.done():
            self._fault = "its event stream ended"
            self._holder.cancel()
        self._closed.set()

    async def _roots(self, context: Any) -> types.ListRootsResult:
        uri = f"file://{quote(self._endpoint.root or '')}"
        return types.ListRootsResult.model_validate({"roots": [{"uri": uri, "name": "workdir"}]})


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor: str | None = None
    cursors = set()
    while cursor not in cursors:  # Some servers hand out their last cursor for ever.
        cursors.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:
                break
            raise
        for tool in page.tools:
            tools.setdefault(tool.name, tool)
        if max(len(tools), len(cursors)) > MAX_TOOLS:
            raise ValueError(f"its tool list does not end within {MAX_TOOLS:,} tools or pages")
        cursor = page.next_cursor
        # In the stateless revision an empty cursor leads to a page. Before, it ended the list.
        if not cursor and client.protocol_version < FIRST_STATELESS_REVISION:
            break
    return list(tools.values())
