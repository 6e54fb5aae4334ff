"""No isolation: commands run as the user, in a temporary folder. Only `sandbox: host` gives it."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from liftbench.core.profile import MemorySample
from liftbench.core.sandbox import (
    AgentInstall,
    Command,
    Outcome,
    Process,
    Program,
    Sandbox,
    SharedFolder,
)
from liftbench.core.workspace import Workspace
from liftbench.sandboxes import Settings
from liftbench.sandboxes.bubblewrap import without_network
from liftbench.sandboxes.files import create_on_host
from liftbench.sandboxes.machine import MachineBackend, with_prefix
from liftbench.sandboxes.process import RunningProcesses, needing_room, started
from liftbench.sandboxes.scratch import Scratch


def start_on_host(
    program: Program, workdir: Path, scratch: Scratch
) -> AbstractAsyncContextManager[Process]:
    argv = program.argv if program.network else without_network(program.argv)
    return started(argv, program.env, program.cwd or workdir, scratch.label())


class HostSandbox:
    """Runs commands directly on the host, in a temporary folder and without isolation.

    It shares the host's loopback, so `reach` and `publish` need no work.
    """

    def __init__(self, folder: Path, settings: Settings, *prefixes: Path | None) -> None:
        self.host_workdir = folder / "work"
        self.workdir = str(self.host_workdir)
        self.tmpdir = str(folder / "tmp")
        self.home = str(folder / "home")
        self._settings = settings
        self._running = RunningProcesses()
        # Provider keys stay out, and `python3` is the Python that liftbench runs on.
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        self._env = {"PATH": path, "HOME": self.home, "TMPDIR": self.tmpdir, "LANG": "C.UTF-8"}
        if sys.platform == "darwin":  # Otherwise tar adds a `._` file for each that has attributes.
            self._env["COPYFILE_DISABLE"] = "1"
        for prefix in filter(None, prefixes):
            self._env = with_prefix(self._env, str(prefix))

    def shared_folder_path(self, shared: SharedFolder) -> str:
        return str(shared.folder)

    async def run(self, command: Command) -> Outcome:
        # Through a shell, a missing program is exit code 127 as in any other sandbox.
        argv = ["/bin/sh", "-c", 'exec "$@"', "sh", *command.argv]
        env = {**self._env, **command.env}
        self.host_workdir.mkdir(exist_ok=True)  # The agent may have deleted it.
        start = started(argv, env, self.host_workdir, self._settings.scratch.label())
        async with needing_room(self.host_workdir) as disk, start as process:
            outcome = await self._running.finish(process, command, self._settings.limits)
            disk.note_output(outcome.stdout, outcome.stderr)
            return outcome

    async def create(self, name: str, content: bytes) -> bool:
        return create_on_host(Path(self.tmpdir, name), content)

    async def footprint(self) -> MemorySample:
        return await self._running.footprint()

    def companion(self, program: Program) -> AbstractAsyncContextManager[Process]:
        return start_on_host(program, self.host_workdir, self._settings.scratch)


class HostBackend(MachineBackend):
    async def check(self) -> None:
        """Does nothing: the host needs no program or permission."""

    @asynccontextmanager
    async def open(
        self, workspace: Workspace, agent_install: AgentInstall
    ) -> AsyncIterator[Sandbox]:
        prefix = await self.installed(agent_install.install, self._install)
        with self.settings.scratch.folder(workspace) as folder:
            recipe, environment = workspace.recipe, folder / "environment"
            sandbox = HostSandbox(folder, self.settings, prefix, environment if recipe else None)
            if recipe:  # Built for each sandbox, since an editable install leads to one folder.
                await self.build(
                    recipe, folder / "work", lambda _, step: sandbox.run(step), environment
                )
            yield sandbox

    async def _install(self, prefix: Path, step: Command) -> Outcome:
        with self.settings.scratch.folder() as folder:
            return await HostSandbox(folder, self.settings, prefix).run(step)
