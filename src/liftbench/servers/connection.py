"""A connection to one server. It opens a new session when a remote server has lost the old one."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from mcp import Client, MCPError, types

from liftbench.core.arm import Server
from liftbench.core.errors import StartError
from liftbench.core.journal import Clock
from liftbench.core.sandbox import Process
from liftbench.core.text import map_text
from liftbench.servers.http import RequestStatus, paused
from liftbench.servers.session import Endpoint, McpSession
from liftbench.servers.stdio import ServerLog

# A path begins where no URL, name or longer path runs into it, or after `file://`.
_BEGINS = r"(?:(?<=file://)|(?<![\w/.~%\]-]))"
_ENDS = r"(?![\w-]|\.\w)"
_PROBE_SECONDS = 5.0
_RECONNECT_PAUSES = (0, 0.1, 0.25, 0.25, 0.5, 0.5, 0.5, 1, 1, 1, 1, 1, 1)
"""Seconds before each new try. Together they outlast the restart of a server."""
T = TypeVar("T")
Request = Callable[[Client], Awaitable[T]]


class PathMap:
    """Translates paths in text between the agent's view of the files and the server's."""

    def __init__(self, agent_to_server: Mapping[str, str] | None = None) -> None:
        # Every path lies under `/`, so a workspace there cannot be told from the rest.
        pairs = {a: s for a, s in (agent_to_server or {}).items() if a not in (s, "/")}
        self._to_server = pairs
        self._to_agent = {server: agent for agent, server in pairs.items()}

    def to_server(self, text: str) -> str:
        return _translated(text, self._to_server)

    def to_agent(self, text: str) -> str:
        return _translated(text, self._to_agent)

    def result_to_agent(self, result: types.CallToolResult) -> types.CallToolResult:
        if self._to_agent:
            for block in result.content:
                if isinstance(block, types.TextContent):
                    block.text = self.to_agent(block.text)
            if result.structured_content is not None:
                result.structured_content = map_text(result.structured_content, self.to_agent)
        return result


def _translated(text: str, paths: Mapping[str, str]) -> str:
    if not paths:
        return text
    known = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    return re.sub(f"{_BEGINS}(?:{known}){_ENDS}", lambda found: paths[found[0]], text)


class LostCallError(Exception):
    """The connection broke during a call that may have written, so it was not repeated."""


class RefusedCallError(Exception):
    """The server turns the client away, for its rate limit or its login."""


class DisruptedCallError(Exception):
    """A shared server crashed or hung while it also had a call that may be another trial's."""


@dataclass(eq=False)
class _Call:
    """A call that is under way, and whether a call of another trial has overlapped with it."""

    clocks: Sequence[Clock]
    """Each trial has a clock of its own, which tells its calls from the others'."""
    follows_another_trials: bool = False
    precedes_another_trials: bool = False


class Connection:
    def __init__(self, endpoint: Endpoint, paths: PathMap | None = None) -> None:
        self.server = endpoint.server
        self.log = ServerLog()
        self.paths = paths or PathMap()
        self.instructions: str | None = None
        self.protocol = ""
        self.has_resources = False
        self.private_lines: Sequence[str] = ()
        """Lines of .env, which no result may carry to a model."""
        self.own_folders: dict[str, str] = {}
        """The folders that were made for this connection, each with a name that all trials share."""
        self._endpoint = endpoint
        self._session = McpSession(endpoint, self.log)
        self._expired: dict[McpSession, asyncio.Task[None]] = {}
        self._renewing = asyncio.Lock()
        self._is_gone = False
        self._abandoned_a_call = False
        self._calls_under_way: list[_Call] = []

    @property
    def alive(self) -> bool:
        """A remote server counts as alive until it could not be reached again."""
        return not self._is_gone and (self.server.url is not None or self._session.alive)

    @property
    def process(self) -> Process | None:
        return self._session.process

    @property
    def tools(self) -> list[types.Tool]:
        return [tool for tool in self._session.tools if _is_shown(tool.name, self.server)]

    @property
    def hidden_tools(self) -> list[str]:
        return [tool.name for tool in self._session.tools if not _is_shown(tool.name, self.server)]

    async def wait_ready(self, *, is_known_to_work: bool = False) -> None:
        """Wait until the session is ready, and read what the server supports. Raises StartError.

        A remote server may be restarting, so it gets several tries. Until it is known to work, it
        is retried only after a fault that a wrong address does not give.
        """
        pauses = list(_RECONNECT_PAUSES) if self.server.url else []
        while True:
            try:
                await self._session.wait_ready()
                break
            except StartError as error:
                may_pass = is_known_to_work or error.mishap in ("dropped", "session_expired")
                if not (pauses and may_pass) or error.timed_out or error.mishap == "refused":
                    raise
            await asyncio.sleep(pauses.pop(0))
            self._session = McpSession(self._endpoint, self.log)
        client = self._session.client
        self.has_resources = client.server_capabilities.resources is not None
        self.instructions = client.instructions
        self.protocol = client.protocol_version

    async def call(
        self, tool: str, arguments: dict[str, Any], clock: Clock | None = None
    ) -> types.CallToolResult:
        """Call a tool, translating the paths in its arguments and its result.

        `clock` is the agent's. It is stopped while the call waits to be let in. Raises TimeoutError
        past the tool timeout, and ConnectionError if the server is gone.
        """
        arguments = map_text(arguments, self.paths.to_server)
        clocks, is_read_only = [clock] if clock else [], tool in self.read_only_tools
        result = await self._ask(
            lambda client: client.call_tool(tool, arguments), clocks, is_read_only=is_read_only
        )
        await self._session.refresh_tools(clocks)
        return self.paths.result_to_agent(result)

    @property
    def read_only_tools(self) -> set[str]:
        tools = self._session.tools
        return {tool.name for tool in tools if tool.annotations and tool.annotations.read_only_hint}

    async def resources(self, method: str, params: dict[str, Any]) -> types.Result:
        async def request(client: Client) -> types.Result:
            match method:
                case "resources/list":
                    return await client.list_resources(cursor=params.get("cursor"))
                case "resources/templates/list":
                    return await client.list_resource_templates(cursor=params.get("cursor"))
                case "resources/read":
                    return await client.read_resource(params["uri"])
            raise ValueError(f"{method} is not supported")

        return await self._ask(request, [], is_read_only=True)

    async def _ask(self, request: Request[T], clocks: Sequence[Clock], *, is_read_only: bool) -> T:
        if self.server.url is None:
            return await self._ask_process(request, clocks)
        for pause in (*_RECONNECT_PAUSES, 0):
            started, request_status = time.monotonic(), RequestStatus(clocks)
            if session := await self._live_session(clocks):
                try:
                    answer = await self._ask_once(session, request, request_status)
                except (ConnectionError, MCPError) as error:
                    self._recover(session, error, request_status, is_read_only=is_read_only)
                else:
                    self._is_gone = False
                    return answer
            with paused(clocks, since=started):
                await asyncio.sleep(pause)
        self._is_gone = True
        raise ConnectionError

    async def _ask_process(self, request: Request[T], clocks: Sequence[Clock]) -> T:
        if self.server.shared:
            with paused(clocks, since=time.monotonic()), suppress(StartError):
                await self.revive()
        if not self.alive:
            raise ConnectionError
        session, call = self._session, _Call(clocks)
        for earlier in self._calls_under_way:
            if not (clocks and earlier.clocks and earlier.clocks[0] is clocks[0]):
                call.follows_another_trials = earlier.precedes_another_trials = True
        self._calls_under_way.append(call)
        try:
            return await self._ask_once(session, request, RequestStatus())
        except (ConnectionError, TimeoutError) as error:
            is_crash = isinstance(error, ConnectionError)
            if is_crash and session is self._session:
                self._is_gone = True
            # Another trial's earlier call can block this one, and any call can cause a crash.
            may_be_hit = call.follows_another_trials or (is_crash and call.precedes_another_trials)
            if self.server.shared and may_be_hit:
                raise DisruptedCallError from None
            raise
        finally:
            self._calls_under_way.remove(call)

    async def _ask_once(
        self, session: McpSession, request: Request[T], request_status: RequestStatus
    ) -> T:
        own_clock = Clock()
        request_status.clocks = [*request_status.clocks, own_clock]
        try:
            async with own_clock.running(self.server.tool_timeout):
                return await session.ask(request, request_status)
        except (TimeoutError, asyncio.CancelledError):
            self._abandoned_a_call = True
            raise

    def _recover(
        self,
        session: McpSession,
        error: Exception,
        request_status: RequestStatus,
        *,
        is_read_only: bool,
    ) -> None:
        """Handle a failed request: return if it may be sent again, and raise if not."""
        mishap = request_status.mishap or (
            "dropped" if isinstance(error, ConnectionError) else None
        )
        if mishap is None:
            raise error  # It is the server's own answer.
        if mishap == "refused":
            raise RefusedCallError(request_status.status)
        # Over SSE the session ends with the connection. Otherwise it is kept, with its state.
        if mishap == "session_expired" or self.server.transport == "sse":
            self._expire(session)
        self.log.note(f"a request failed ({request_status.status or mishap.replace('_', ' ')})")
        if mishap == "dropped" and not is_read_only:
            raise LostCallError

    def _expire(self, session: McpSession) -> None:
        async def close_later() -> None:
            try:  # Other calls may be under way on it, and closing it now would lose them.
                await asyncio.sleep(self.server.tool_timeout)
            finally:
                await session.close()

        if session not in self._expired:
            self._expired[session] = asyncio.create_task(close_later())

    async def _live_session(self, clocks: Sequence[Clock]) -> McpSession | None:
        """The open session, or a new one. None if a new one cannot be opened just now."""
        if self._session.alive and self._session not in self._expired:
            return self._session
        with paused(clocks, since=time.monotonic()):
            async with self._renewing:
                if not self._session.alive or self._session in self._expired:
                    self._expire(self._session)
                    try:
                        await self._renew()
                    except StartError as error:
                        if error.mishap == "refused":
                            raise RefusedCallError(str(error)) from None
                        return None
        return self._session

    async def _renew(self) -> None:
        session = McpSession(self._endpoint, self.log)
        try:
            await session.wait_ready()
        except asyncio.CancelledError:
            await session.close()
            raise
        self._session, self._is_gone = session, False

    async def revive(self) -> None:
        """Restart a shared server, so that one trial's crash does not fail the others' calls."""
        async with self._renewing:
            if self.server.url is None and not await self._is_responsive():
                await self._session.close()
                await self._renew()

    async def _is_responsive(self) -> bool:
        if self.alive and self._abandoned_a_call:
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    await self._session.ask(lambda client: client.list_tools(), RequestStatus())
            except (TimeoutError, MCPError, ConnectionError):
                return False
            finally:
                self._abandoned_a_call = False
        return self.alive

    async def close(self) -> None:
        for waiting in self._expired.values():
            waiting.cancel()
        await asyncio.gather(*(each.close() for each in {self._session, *self._expired}))


def _is_shown(name: str, server: Server) -> bool:
    wanted = server.tools is None or any(fnmatchcase(name, each) for each in server.tools)
    return wanted and not any(fnmatchcase(name, each) for each in server.hide_tools)
