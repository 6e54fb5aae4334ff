"""Starts one server in its chosen isolation, and gives trials their connections to it."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any, Protocol

import httpx2

from liftbench.core.errors import StartError, TrialError
from liftbench.core.sandbox import Egress, Process, Program, WorkArea, Writes
from liftbench.core.text import fill, map_text, slug
from liftbench.sandboxes import Settings, private_host
from liftbench.sandboxes.host import start_on_host
from liftbench.servers.launch import FIRST_STATELESS_REVISION, Launch
from liftbench.servers.named_paths import make_copies, pointed_at

if TYPE_CHECKING:  # The MCP SDK is slow to import, so that is done while the server starts.
    from liftbench.servers.connection import Connection

_OF_A_TRIAL = ("state", "trial")
Start = Callable[[], AbstractAsyncContextManager[Process]]


class ServerStarter:
    def __init__(self, launch: Launch, settings: Settings) -> None:
        self.open_egress: Callable[[WorkArea], AbstractAsyncContextManager[Egress]] | None = None
        """If set, this is the server's only way to the network."""
        self.shown: tuple[Path, ...] = ()
        """Private paths that turned out to hold nothing private."""
        self.on_started: Callable[[], None] = lambda: None
        self._launch, self._settings = launch, settings
        self._first_writes: Path | None = None
        self._keeps_first_writes = False
        self._has_whole_network = False
        self._shared_folder: Path | None = None
        if launch.server.shared and not launch.server.url and launch.isolation != "none":
            self._shared_folder = settings.scratch.enter_context(settings.scratch.folder())

    def workdir(self, area: WorkArea) -> str:
        return area.workdir if self._launch.sandboxed else str(area.folder)

    def root(self, area: WorkArea) -> str | None:
        """The root to announce, unless it would replace folders that the settings name."""
        launch = self._launch
        words = (*launch.server.args, *launch.server.env.values())
        names_part_of_it = any("{workdir}/" in word and not Path(word).suffix for word in words)
        names_folders = self._state(area) or any(each.path.is_dir() for each in launch.data)
        if launch.server.url or names_part_of_it or names_folders:
            return None
        return self.workdir(area)

    def paths(self, area: WorkArea, copies: dict[Path, Path]) -> dict[str, str]:
        pairs = {str(path): str(copy) for path, copy in copies.items()}
        shares_workspace = area.sandbox and area.sandbox.host_workdir
        if shares_workspace and self._launch.server.command:
            pairs[area.workdir] = self.workdir(area)
        return pairs

    async def copies(self, area: WorkArea) -> dict[Path, Path]:
        if self._launch.isolation != "copies":
            return {}
        hidden = self._settings.private_paths()
        return await asyncio.to_thread(make_copies, self._launch.data, self._own(area), hidden)

    @contextmanager
    def keeping_writes(self, *, with_network: bool = False) -> Iterator[None]:
        """Keep for every trial what the server writes during this block, such as downloads.

        That start has no agent, so all trials still begin alike. It must not have a task's files
        either, or an index that the server makes of them would reach the other tasks.
        """
        launch, scratch = self._launch, self._settings.scratch
        is_private = launch.isolation == "private_host" and private_host.can_keep_writes()
        is_plain = not (launch.server.shared or launch.server.mentions("{instance_id}"))
        if (with_network or (is_private and is_plain)) and not launch.server.setup_command:
            self._first_writes = scratch.enter_context(scratch.folder())
            self._keeps_first_writes = True
        self._has_whole_network = with_network
        try:
            yield
        finally:
            self._keeps_first_writes = self._has_whole_network = False

    @asynccontextmanager
    async def start(self, area: WorkArea, script: str | None = None) -> AsyncIterator[Process]:
        """Starts the server, or a script in its place."""
        launch, settings = self._launch, self._settings
        program = await self._program(area, script)
        async with AsyncExitStack() as stack:
            if self.open_egress and not self._has_whole_network:
                egress = await stack.enter_async_context(self.open_egress(area))
                program = replace(program, egress=egress)
            if area.sandbox and launch.sandboxed:
                starting = area.sandbox.companion(program)
            elif launch.isolation == "private_host":
                starting = private_host.start_privately(program, area.folder, settings)
            else:
                starting = start_on_host(program, area.folder, settings.scratch)
            process = await stack.enter_async_context(starting)
            self.on_started()
            yield process

    async def _program(self, area: WorkArea, script: str | None) -> Program:
        values = {**area.placeholders, "workdir": self.workdir(area)}
        program = replace(self._launch.program(values), writes=self._writes(area), shown=self.shown)
        if copies := await self.copies(area):
            program = pointed_at(program, self._launch.data, copies)
        if script:
            line = fill(script, {name: quote(value) for name, value in values.items()})
            env = {**program.env, **{f"MCPBR_{name.upper()}": v for name, v in values.items()}}
            program = replace(program, argv=["/bin/sh", "-c", line], env=env)
        return replace(program, state=self._state(area))

    def _state(self, area: WorkArea) -> Path | None:
        """The folder of the trial's state, if the settings name it or something in it."""
        state = area.placeholders.get("state")
        if not state or Path(state).parent == Path(area.workdir):  # It then has it by {workdir}.
            return None
        words = (fill(word, area.placeholders) for word in self._launch.server.templates)
        return Path(state) if any(state in word for word in words) else None

    def _writes(self, area: WorkArea) -> Writes | None:
        if self._keeps_first_writes and self._first_writes:
            return Writes(self._first_writes, are_kept=True)
        launch = self._launch
        if launch.server.setup_command:  # The server has to find what its set-up command prepared.
            return Writes(self._own(area), are_kept=True, are_shared=launch.server.shared)
        is_private = launch.isolation == "private_host"
        if launch.server.shared and is_private and private_host.can_keep_writes():
            # Its files must outlast a crash and a restart.
            return Writes(self._own(area), are_kept=True)
        return Writes(self._own(area), earlier=self._first_writes) if self._first_writes else None

    def _own(self, area: WorkArea) -> Path:
        """The folder for the server's writes. A shared server has one for the whole run."""
        if self._shared_folder:
            return self._shared_folder
        # Beside the work area's folder, it is removed with that, and no agent sees it.
        return area.folder.with_name(f"server-{slug(self._launch.server.name)}")


class OpenWorkArea(Protocol):
    """A function that opens a work area in which to start a server."""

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
    definitions: tuple[dict[str, Any], ...] = ()
    """This and `instructions` are as in `ServerPlan`."""
    instructions: str = ""
    code: str = ""
    """A digest of its code alone."""


class ServerSource(AsyncExitStack):
    """Checks one server before the run, and gives each trial a connection to it."""

    def __init__(self, launch: Launch, settings: Settings, open_work_area: OpenWorkArea) -> None:
        super().__init__()
        self.launch = launch
        self.starter = ServerStarter(launch, settings)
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
            return ServerOffer((), (), "", 0, self._code[:16], None, code=self._code)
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
            from mcp.client.session import DISCOVER_TIMEOUT_SECONDS

            # Some older servers ignore the newer revision's first request, or die of it.
            if error.timed_out and self.launch.server.startup_timeout > DISCOVER_TIMEOUT_SECONDS:
                raise
            self._legacy = True
            offer = await self._prove(area)
        self._legacy = offer.protocol < FIRST_STATELESS_REVISION
        return offer

    async def _prove(self, area: WorkArea) -> ServerOffer:
        async with self.connect(area) as connection:
            offer = self.describe(connection)

            def steady(text: str) -> str:
                for folder, name in connection.own_folders.items():
                    text = text.replace(folder, name)
                return text

            tools = sorted(connection.tools, key=lambda tool: tool.name)
            listed = [tool.model_dump(by_alias=True, exclude_unset=True) for tool in tools]
            for definition in listed:
                definition.pop("icons", None)  # They can be large, and no model is shown them.
            return replace(
                offer,
                definitions=tuple(map_text(listed, steady)),
                instructions=steady(connection.instructions or ""),
                code=self._code,
            )

    def describe(self, connection: "Connection") -> ServerOffer:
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
    async def connect(self, area: WorkArea) -> AsyncIterator["Connection"]:
        if self.launch.server.shared:
            yield await self._shared_connection()
        else:
            async with self._fresh(area) as connection:
                yield connection

    async def _shared_connection(self) -> "Connection":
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
    async def _fresh(self, area: WorkArea) -> AsyncIterator["Connection"]:
        self._require_same_code()
        starter, server = self.starter, self.launch.server
        if server.url:
            headers = {name: fill(text, area.placeholders) for name, text in server.headers.items()}
            server = replace(server, url=fill(server.url, area.placeholders), headers=headers)
        copies = await starter.copies(area)
        start: Start = partial(starter.start, area)
        async with AsyncExitStack() as life:
            if server.command and not (self._is_proven or self.launch.sandboxed):
                with suppress(Exception):  # The session then meets the same fault, and reports it.
                    start = await _start_ahead(start, life)
            from liftbench.servers.connection import Connection, PathMap
            from liftbench.servers.session import Endpoint

            endpoint = Endpoint(server, start, self._legacy, self._auth, starter.root(area))
            connection = Connection(endpoint, PathMap(starter.paths(area, copies)))
            life.push_async_callback(connection.close)
            connection.private_lines = self.private_lines
            connection.own_folders = {
                **{str(copy): str(path) for path, copy in copies.items()},
                starter.workdir(area): "{workdir}",
                **{area.placeholders[n]: f"{{{n}}}" for n in _OF_A_TRIAL if n in area.placeholders},
            }
            await connection.wait_ready(is_known_to_work=self._is_proven)
            yield connection


async def _start_ahead(start: Start, life: AsyncExitStack) -> Start:
    """Starts the process now. The result hands it over at its first call, and then starts others."""
    running = await life.enter_async_context(AsyncExitStack())
    process = await running.enter_async_context(start())

    @asynccontextmanager
    async def hand_over() -> AsyncIterator[Process]:
        async with running:
            yield process

    first = iter([hand_over])
    return lambda: next(first, start)()


async def run_setup(start: AbstractAsyncContextManager[Process], seconds: float) -> str | None:
    """Run a server's `setup_command`, and return what went wrong, if anything.

    As in mcpbr, a failure does not by itself stop the trial.
    """
    from liftbench.servers.stdio import ServerLog, copy_to_log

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
