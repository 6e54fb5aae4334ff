"""Starts a server's process for a trial, with the isolation that was chosen for it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import replace
from pathlib import Path
from shlex import quote

from liftbench.core.sandbox import Egress, Process, Program, WorkArea, Writes
from liftbench.core.text import fill, slug
from liftbench.sandboxes import Settings, private_host
from liftbench.sandboxes.host import start_on_host
from liftbench.servers.launch import Launch
from liftbench.servers.named_paths import make_copies, pointed_at
from liftbench.servers.paths import PathMap


class Starter:
    def __init__(self, launch: Launch, settings: Settings) -> None:
        self.open_egress: Callable[[WorkArea], AbstractAsyncContextManager[Egress]] | None = None
        """If set, this is the server's only way to the network."""
        self.shown: tuple[Path, ...] = ()
        """Private paths that turned out to hold nothing private."""
        self.on_started: Callable[[], None] = lambda: None
        self._launch = launch
        self._settings = settings
        self._first_writes: Path | None = None
        self._keeps_first_writes = False
        self._has_whole_network = False
        self._shared_folder = (
            settings.scratch.enter_context(settings.scratch.folder())
            if launch.server.shared and not launch.server.url and launch.isolation != "none"
            else None
        )

    def workdir(self, area: WorkArea) -> str:
        return area.workdir if self._launch.sandboxed else str(area.folder)

    def root(self, area: WorkArea) -> str | None:
        """The root to announce, unless it would replace folders that the settings name."""
        launch = self._launch
        words = (*launch.server.args, *launch.server.env.values())
        names_part_of_it = any("{workdir}/" in word and not Path(word).suffix for word in words)
        if launch.server.url or names_part_of_it or any(e.path.is_dir() for e in launch.data):
            return None
        return self.workdir(area)

    def paths(self, area: WorkArea, copies: dict[Path, Path]) -> PathMap:
        pairs = {str(path): str(copy) for path, copy in copies.items()}
        shares_workspace = area.sandbox and area.sandbox.host_workdir
        if shares_workspace and self._launch.server.command:
            pairs[area.workdir] = self.workdir(area)
        return PathMap(pairs)

    async def copies(self, area: WorkArea) -> dict[Path, Path]:
        if self._launch.isolation != "copies":
            return {}
        hidden = self._settings.private_paths()
        return await asyncio.to_thread(make_copies, self._launch.data, self._own(area), hidden)

    @contextmanager
    def keeping_writes(self, *, with_network: bool = False) -> Iterator[None]:
        """What the server downloads or logs in to at its first start is there for every trial.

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
        return program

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
