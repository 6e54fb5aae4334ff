"""Gives trials their connections to one server: a fresh one each, or the shared one."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Protocol

import httpx2
from mcp.client.session import DISCOVER_TIMEOUT_SECONDS

from liftbench.core.errors import TrialError
from liftbench.core.sandbox import Process, WorkArea
from liftbench.sandboxes import Settings
from liftbench.servers.connection import Connection
from liftbench.servers.launch import Launch
from liftbench.servers.session import FIRST_STATELESS_REVISION, Endpoint, StartError
from liftbench.servers.starter import Starter
from liftbench.servers.stdio import ServerLog, copy_to_log


class OpenWorkArea(Protocol):
    def __call__(self, *, sandboxed: bool) -> AbstractAsyncContextManager[WorkArea]: ...


@dataclass(frozen=True)
class ServerOffer:
    """What a server offered when it was started."""

    tools: tuple[str, ...]
    hidden_tools: tuple[str, ...]
    protocol: str
    definition_bytes: int
    version: str
    """A digest of its tool list, its instructions and its code."""
    stray_line: str | None
    tool_bytes: tuple[int, ...] = ()


class ServerSource(AsyncExitStack):
    def __init__(self, launch: Launch, settings: Settings, open_work_area: OpenWorkArea) -> None:
        super().__init__()
        self.launch = launch
        self.starter = Starter(launch, settings)
        self.private_lines: tuple[str, ...] = ()
        """Lines of .env that its results must not carry to a model."""
        self._settings = settings
        self._open_work_area = open_work_area
        self._legacy = False
        self._is_proven = False
        self._auth: httpx2.Auth | None = None
        self._shared: Connection | None = None
        self._starting = asyncio.Lock()
        self._code = launch.code_digest()
        self._stamps = self._code_stamps()

    async def set_up(self, area: WorkArea) -> str | None:
        server = self.launch.server
        if server.setup_command is None:
            return None
        starting = self.starter.start(area, server.setup_command)
        failure = await run_setup(starting, server.setup_timeout)
        if failure and server.setup_only:  # The set-up is all that this server adds to the arm.
            raise TrialError("server_start", failure)
        return failure

    async def prove(self, area: WorkArea) -> ServerOffer:
        if self.launch.server.setup_only:
            return ServerOffer((), (), "", 0, self._code[:16], None)
        if self.launch.server.oauth:
            from liftbench.servers.oauth import log_in

            self._auth = await log_in(self.launch.server, self._settings)
        if self.starter.open_egress and not self.launch.image:
            await self._download_what_it_needs()
        with self.starter.keeping_writes():
            offer = await self._prove_either_way(area)
        self._is_proven = True
        return offer

    async def _download_what_it_needs(self) -> None:
        """Start it once with the whole network, and without any task's files that it could remember."""
        async with self._open_work_area(sandboxed=True) as empty:
            with self.starter.keeping_writes(with_network=True), suppress(StartError):
                async with self._fresh(empty):
                    pass

    async def _prove_either_way(self, area: WorkArea) -> ServerOffer:
        try:
            offer = await self._prove(area)
        except StartError as error:
            # Some older servers ignore the newer revision's first request, or die of it.
            if error.timed_out and self.launch.server.startup_timeout > DISCOVER_TIMEOUT_SECONDS:
                raise
            self._legacy = True
            offer = await self._prove(area)
        self._legacy = offer.protocol < FIRST_STATELESS_REVISION
        return offer

    async def _prove(self, area: WorkArea) -> ServerOffer:
        async with self.connect(area) as connection:
            return self.describe(connection)

    def describe(self, connection: Connection) -> ServerOffer:
        tools = sorted(connection.tools, key=lambda tool: tool.name)
        offered = [[tool.name, tool.description, tool.input_schema] for tool in tools]
        stable = json.dumps([offered, connection.instructions], sort_keys=True)
        # Servers quote their folders, which are others in each trial.
        for folder, name in connection.own_folders.items():
            stable = stable.replace(json.dumps(folder)[1:-1], name)
        network = " behind the proxy" if self.starter.open_egress else ""
        return ServerOffer(
            tools=tuple(tool.name for tool in tools),
            hidden_tools=tuple(connection.hidden_tools),
            protocol=connection.protocol,
            definition_bytes=len(stable),
            version=sha256((stable + self._code + network).encode()).hexdigest()[:16],
            stray_line=connection.log.stray_line,
            tool_bytes=tuple(len(json.dumps(each)) for each in offered),
        )

    def _require_same_code(self) -> None:
        if (stamps := self._code_stamps()) != self._stamps:
            if self.launch.code_digest() != self._code:
                changed = next((p for p in stamps if stamps[p] != self._stamps.get(p)), None)
                where = f" ({changed.name})" if changed else ""
                name = self.launch.server.name
                raise TrialError("code_changed", f"server {name} was edited{where}")
            self._stamps = stamps

    def _code_stamps(self) -> dict[Path, int]:
        files = (*self.launch.entry_files, *self.launch.used_files)
        return {path: path.stat().st_mtime_ns for path in files if path.exists()}

    @asynccontextmanager
    async def connect(self, area: WorkArea) -> AsyncIterator[Connection]:
        if self.launch.server.shared:
            yield await self._shared_connection()
        else:
            async with self._fresh(area) as connection:
                yield connection

    async def _shared_connection(self) -> Connection:
        self._require_same_code()
        async with self._starting:
            if self._shared is None:
                async with AsyncExitStack() as life:
                    own_site = self._open_work_area(sandboxed=self.launch.sandboxed)
                    area = await life.enter_async_context(own_site)
                    self._shared = await life.enter_async_context(self._fresh(area))
                    self.push_async_exit(life.pop_all())
        await self._shared.revive()
        return self._shared

    @asynccontextmanager
    async def _fresh(self, area: WorkArea) -> AsyncIterator[Connection]:
        self._require_same_code()
        starter = self.starter
        copies = await starter.copies(area)
        start = partial(starter.start, area)
        endpoint = Endpoint(self.launch.server, start, self._legacy, self._auth, starter.root(area))
        connection = Connection(endpoint, starter.paths(area, copies))
        connection.private_lines = self.private_lines
        connection.own_folders = {
            **{str(copy): str(path) for path, copy in copies.items()},
            starter.workdir(area): "{workdir}",
        }
        try:
            await connection.wait_ready(is_known_to_work=self._is_proven)
            yield connection
        finally:
            await connection.close()


async def run_setup(start: AbstractAsyncContextManager[Process], seconds: float) -> str | None:
    """Returns what went wrong, if anything. As in mcpbr, a failure does not stop the trial."""
    log = ServerLog()
    async with start as process:
        process.stdin.close()
        copying = asyncio.gather(copy_to_log(process.stdout, log), copy_to_log(process.stderr, log))
        try:
            async with asyncio.timeout(seconds):
                code = await process.wait()
            await asyncio.wait([copying], timeout=0.2)
        except TimeoutError:
            return f"setup_command took over {seconds:g} s"
        finally:
            copying.cancel()
    return f"setup_command exited with {code}: {log.take()[-500:].strip()}" if code else None
