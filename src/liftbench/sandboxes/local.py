"""The bubblewrap sandbox. Each command gets new namespaces over the sandbox's own folders."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from liftbench.core.errors import PreflightError, TrialError
from liftbench.core.profile import Footprint
from liftbench.core.sandbox import Command, Equipment, Kit, Outcome, Process, Program, Sandbox
from liftbench.core.workspace import Recipe, Workspace
from liftbench.sandboxes import Settings, bubblewrap
from liftbench.sandboxes.disk import needing_room
from liftbench.sandboxes.files import create_on_host
from liftbench.sandboxes.machine import MachineBackend, with_prefix
from liftbench.sandboxes.memory import Running, footprint_of
from liftbench.sandboxes.ports import relay_argv, relaying
from liftbench.sandboxes.process import HostProcess, finish, started
from liftbench.sandboxes.scratch import LABEL

WORKDIR = "/sandbox/work"
MAX_FILE_BYTES = 4 * 2**30
_HOME = "/sandbox/home"
_PREFIX = "/sandbox/installed"
_ENVIRONMENT = "/sandbox/environment"
_PATH = f"{bubblewrap.TOOLS}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_ENV = {"HOME": _HOME, "TMPDIR": "/tmp", "LANG": "C.UTF-8"}


@dataclass
class LocalSandbox:
    folder: Path
    settings: Settings
    kits: Sequence[Kit] = ()
    prefix: Path | None = None
    """What the agent's install steps made."""
    environment: Path | None = None
    """What the task's recipe made."""
    network: bool = False
    installing: bool = False
    """Only then are those two writable."""
    _running: Running = field(default_factory=Running)

    workdir = WORKDIR
    tmpdir = "/tmp"
    home = _HOME

    @property
    def host_workdir(self) -> Path:
        return self.folder / "work"

    def kit_path(self, kit: Kit) -> str:
        return f"/sandbox/kits/{kit.name}"

    async def run(self, command: Command) -> Outcome:
        async with needing_room(self.folder), AsyncExitStack() as stack:
            status = stack.enter_context(tempfile.TemporaryFile(dir=self.folder))  # noqa: SIM115
            fds = [status.fileno()]
            args = [*self._view(command), "--json-status-fd", str(status.fileno())]
            # The shell enters the workspace, so that one made unusable is the command's failure.
            argv = ["/bin/sh", "-c", f'cd {WORKDIR} && exec "$@"', "sh", *command.argv]
            if command.reach or command.publish:
                ours, theirs = map(stack.enter_context, socket.socketpair())
                reader, writer = await asyncio.open_connection(sock=ours)
                stack.callback(writer.close)
                await stack.enter_async_context(relaying(command, reader, writer))
                fds.append(theirs.fileno())
                python, *relay = relay_argv(command)
                argv = [f"{bubblewrap.TOOLS}/{python}", *relay, str(theirs.fileno()), *argv]
            env = with_prefix({**_ENV, "PATH": _PATH}, _PREFIX if self.prefix else None)
            env = with_prefix(env, _ENVIRONMENT if self.environment else None)
            argv = [*self._hard_limits(), *argv]
            start = self._start(args, argv, env | dict(command.env), self.network, fds)
            async with start as process:
                with self._running.holding(process):
                    outcome = await finish(process, command, self.settings.limits)
            status.seek(0)
            # bubblewrap reports an exit code only for a command that it really started.
            if outcome.limit is None and b"exit-code" not in status.read():
                raise TrialError("sandbox_error", outcome.text.strip() or "bubblewrap was killed")
        return outcome

    async def create(self, name: str, content: bytes) -> bool:
        return create_on_host(self.folder / "tmp" / name, content)

    async def footprint(self) -> Footprint:
        return await footprint_of(self._running)

    def _view(self, command: Command) -> list[str]:
        args = [
            *_private_folders(self.folder),
            *bubblewrap.python_view(),
            *bubblewrap.read_only(command.mounts),
            *self._masks(command.mounts),
        ]
        for kit in self.kits:
            args += ["--ro-bind", str(kit.folder), self.kit_path(kit)]
        for folder, place in ((self.prefix, _PREFIX), (self.environment, _ENVIRONMENT)):
            if folder:
                args += ["--bind" if self.installing else "--ro-bind", str(folder), place]
        return args

    def _masks(self, mounts: Sequence[Path]) -> list[str]:
        settings = self.settings
        return bubblewrap.masks([*settings.hidden, settings.home, settings.scratch.root], mounts)

    @asynccontextmanager
    async def companion(self, program: Program) -> AsyncIterator[Process]:
        mounts = [*program.mounts, *([program.cwd] if program.cwd else [])]
        with self.settings.scratch.folder() as folder:
            args = [
                *_private_folders(folder),
                *bubblewrap.read_only(mounts),
                *(bubblewrap.throwaway(program.cwd) if program.cwd else []),
                *self._masks(mounts),
                *("--chdir", str(program.cwd or WORKDIR)),
            ]
            env = {**program.env, **_ENV}
            async with self._start(args, program.argv, env, program.network) as process:
                yield process

    @asynccontextmanager
    async def _start(
        self,
        args: Sequence[str],
        argv: Sequence[str],
        env: Mapping[str, str],
        network: bool,
        fds: Sequence[int] = (),
    ) -> AsyncIterator[HostProcess]:
        full = [
            *bubblewrap.system_view(network=network),
            *args,
            *("--bind", str(self.host_workdir), WORKDIR),
            # Both are memory that no limit would count.
            *("--remount-ro", "/", "--remount-ro", "/dev"),
            *("--unsetenv", LABEL, "--", *argv),
        ]
        # For the janitor: a run that is killed as bubblewrap starts does not take it along.
        env = {**env, LABEL: self.settings.scratch.label()}
        async with started(full, env, Path("/"), pass_fds=fds) as process:
            yield process

    def _hard_limits(self) -> list[str]:
        """A backstop for a fork bomb that outruns the watcher. The kernel counts threads too."""
        if not (prlimit := shutil.which("prlimit", path=os.defpath)):
            return []
        import resource

        limits = []
        for name, kind, wanted in (
            ("nproc", resource.RLIMIT_NPROC, 16 * self.settings.limits.max_processes),
            ("fsize", resource.RLIMIT_FSIZE, MAX_FILE_BYTES),
        ):
            ceiling = resource.getrlimit(kind)[1]
            if ceiling == resource.RLIM_INFINITY or wanted < ceiling:
                limits.append(f"--{name}={wanted}")
        return [prlimit, "--core=0", *limits]


def _private_folders(folder: Path) -> list[str]:
    tmp, home = str(folder / "tmp"), str(folder / "home")
    return ["--bind", tmp, "/tmp", "--bind", tmp, "/dev/shm", "--bind", home, _HOME]


class LocalBackend(MachineBackend):
    async def check(self) -> None:
        try:
            async with self.open(Workspace(), Equipment()) as sandbox:
                outcome = await sandbox.run(Command(["python3", "-c", ""], timeout=60))
        except TrialError as error:
            raise PreflightError(
                f"bubblewrap cannot make a sandbox here: {error}\nSome systems forbid "
                "unprivileged user namespaces; see docs/sandboxes.md."
            ) from error
        if not outcome.ok:
            raise PreflightError(
                f"Python does not run in the local sandbox: {outcome.limit or outcome.text}"
            )

    @asynccontextmanager
    async def open(self, workspace: Workspace, equipment: Equipment) -> AsyncIterator[Sandbox]:
        prefix = await self.installed(equipment.install, self._install)
        recipe, environment = workspace.recipe, None
        with self.settings.scratch.folder(workspace) as folder:
            if recipe:
                made_of = (recipe.checkout, recipe.steps)
                built = await self.kept(made_of, partial(self._build, recipe))
                environment = built / "environment"
                await asyncio.to_thread(_copy_tree, built / "work", folder / "work")
            yield LocalSandbox(
                folder, self.settings, equipment.kits, prefix, environment, workspace.network
            )

    async def _build(self, recipe: Recipe, built: Path) -> None:
        """Trials have the workspace at the same path, so an editable install leads to theirs."""
        for name in ("environment", "tmp", "home"):
            (built / name).mkdir()
        environment = built / "environment"
        sandbox = LocalSandbox(built, self.settings, (), None, environment, True, installing=True)
        await self.build(recipe, built / "work", lambda _, step: sandbox.run(step), environment)
        for name in ("tmp", "home"):
            shutil.rmtree(built / name, ignore_errors=True)

    async def _install(self, prefix: Path, step: Command) -> Outcome:
        with self.settings.scratch.folder() as folder:
            sandbox = LocalSandbox(folder, self.settings, (), prefix, network=True, installing=True)
            return await sandbox.run(step)


def _copy_tree(source: Path, target: Path) -> None:
    """Copy-on-write, where the file system has it."""
    argv = ["cp", "-a", "--reflink=auto", f"{source}/.", str(target)]
    done = subprocess.run(argv, capture_output=True, check=False)
    if done.returncode:
        raise TrialError("sandbox_error", done.stderr.decode(errors="replace")[-500:])
