"""The bubblewrap sandbox. Each command gets new namespaces over the sandbox's own folders."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from liftbench.core.errors import PreflightError, TrialError
from liftbench.core.profile import MemorySample
from liftbench.core.sandbox import (
    AgentInstall,
    Command,
    Outcome,
    Process,
    Program,
    Sandbox,
    SharedFolder,
    Writes,
)
from liftbench.core.workspace import Recipe, Workspace
from liftbench.sandboxes import Settings, bubblewrap, layout
from liftbench.sandboxes.files import create_on_host
from liftbench.sandboxes.installed_copies import InstalledCopy, bubblewrap_masks
from liftbench.sandboxes.layout import ENVIRONMENT, HOME, PREFIX, WORKDIR
from liftbench.sandboxes.machine import MAKE_VENV, MachineBackend, with_prefix
from liftbench.sandboxes.ports import (
    NAME_SERVER,
    egress_argv,
    egress_variables,
    relay_argv,
    relay_command,
    relaying,
)
from liftbench.sandboxes.private_writes import PrivateWrites, copy_folder
from liftbench.sandboxes.process import HostProcess, RunningProcesses, needing_room, started
from liftbench.sandboxes.scratch import LABEL

_PATH = f"{bubblewrap.TOOLS}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_ENV = {**layout.ENV, "LANG": "C.UTF-8"}
_NAMESPACE = ("--unshare-user",)
_KEPT_READ_ONLY = ("/etc", "/proc", "/sys", "/dev")


@dataclass
class LocalSandbox:
    folder: Path
    settings: Settings
    shared_folders: Sequence[SharedFolder] = ()
    prefix: Path | None = None
    """What the agent's install steps made."""
    environment: Path | None = None
    """What the task's recipe made."""
    network: bool = False
    installing: bool = False
    """Whether `prefix` and `environment` are writable."""
    _running: RunningProcesses = field(default_factory=RunningProcesses)
    _hidden_copies: list[InstalledCopy] = field(default_factory=list)

    workdir = WORKDIR
    tmpdir = "/tmp"
    home = HOME

    @property
    def host_workdir(self) -> Path:
        return self.folder / "work"

    def shared_folder_path(self, shared: SharedFolder) -> str:
        return f"{layout.SHARED_FOLDERS}/{shared.name}"

    async def run(self, command: Command) -> Outcome:
        async with needing_room(self.folder) as disk, AsyncExitStack() as stack:
            status = stack.enter_context(tempfile.TemporaryFile(dir=self.folder))  # noqa: SIM115
            fds = [status.fileno()]
            args = [*self._view(command), "--json-status-fd", str(status.fileno())]
            # The shell enters the workspace, so that one made unusable is the command's failure.
            argv = ["/bin/sh", "-c", f'cd {WORKDIR} && exec "$@"', "sh", *command.argv]
            if command.reach or command.publish:
                argv = await _beside_relay(argv, command, fds, stack)
            env = with_prefix({**_ENV, "PATH": _PATH}, PREFIX if self.prefix else None)
            env = with_prefix(env, ENVIRONMENT if self.environment else None)
            argv = [*self._hard_limits(), *argv]
            view = bubblewrap.system_view(network=self.network)
            start = self._start(view, args, argv, env | dict(command.env), fds)
            async with start as process:
                outcome = await self._running.finish(process, command, self.settings.limits)
            disk.note_output(outcome.stdout, outcome.stderr)
            status.seek(0)
            # bubblewrap reports an exit code only for a command that it really started.
            if outcome.limit is None and b"exit-code" not in status.read():
                raise TrialError("sandbox_error", outcome.text.strip() or "bubblewrap was killed")
        return outcome

    async def create(self, name: str, content: bytes) -> bool:
        return create_on_host(self.folder / "tmp" / name, content)

    async def hide(self, copies: Sequence[InstalledCopy]) -> None:
        self._hidden_copies += copies

    async def footprint(self) -> MemorySample:
        return await self._running.footprint()

    def _view(self, command: Command) -> list[str]:
        args = [
            *_private_folders(self.folder),
            *bubblewrap.python_view(),
            *bubblewrap.read_only(command.mounts),
            *self._masks(command.mounts),
        ]
        for shared in self.shared_folders:
            args += ["--ro-bind", str(shared.folder), self.shared_folder_path(shared)]
        for folder, place in ((self.prefix, PREFIX), (self.environment, ENVIRONMENT)):
            if folder:
                args += ["--bind" if self.installing else "--ro-bind", str(folder), place]
        return [*args, *bubblewrap_masks(self._hidden_copies)]

    def _masks(self, mounts: Sequence[Path], data: Sequence[Path] = ()) -> list[str]:
        return bubblewrap.masks(self.settings.private_paths(), mounts, data)

    @asynccontextmanager
    async def companion(self, program: Program) -> AsyncIterator[Process]:
        async with AsyncExitStack() as stack:
            folder = stack.enter_context(self.settings.scratch.folder())
            args = await asyncio.to_thread(self._companion_view, program, folder)
            argv, env, egress = program.argv, {**program.env, **_ENV}, program.egress
            fds: list[int] = []
            if egress:
                argv = [*_with_own_python(egress_argv(egress)), *argv]
                argv = await _beside_relay(argv, relay_command(egress), fds, stack)
                env |= egress_variables(egress)
            view = bubblewrap.system_view(
                network=program.network and not egress, certificates=program.network
            )
            yield await stack.enter_async_context(self._start(view, args, argv, env, fds))

    def _companion_view(self, program: Program, folder: Path) -> list[str]:
        writes = program.writes or Writes(folder)
        mounts = [*program.mounts, *program.writable, *filter(None, [program.cwd])]
        args = [
            *_private_folders(folder),
            *_companion_home(writes, HOME),
            *(bubblewrap.python_view() if program.egress else ()),
            *_companion_files(program, writes, self.settings.private_paths()),
            *self._masks(mounts, program.data),
            *bubblewrap_masks(c for c in self._hidden_copies if c.path.startswith("/usr/")),
            *bubblewrap.writable(program.state),
            *("--chdir", str(program.cwd or WORKDIR)),
        ]
        if program.egress:
            (folder / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
            args += ["--ro-bind", str(folder / "resolv.conf"), "/etc/resolv.conf"]
            args += ["--cap-add", "CAP_NET_BIND_SERVICE"]
        return args

    @asynccontextmanager
    async def _start(
        self,
        system_view: Sequence[str],
        args: Sequence[str],
        argv: Sequence[str],
        env: Mapping[str, str],
        fds: Sequence[int] = (),
    ) -> AsyncIterator[HostProcess]:
        full = [
            *system_view,
            *args,
            *("--bind", str(self.host_workdir), WORKDIR),
            # Files written there would take memory that no limit counts.
            *("--remount-ro", "/", "--remount-ro", "/dev"),
            *("--unsetenv", LABEL, "--", *argv),
        ]
        # If the run is killed as bubblewrap starts, the clean-up finds bubblewrap by this label.
        env = {**env, LABEL: self.settings.scratch.label()}
        async with started(full, env, Path("/"), pass_fds=fds) as process:
            yield process

    def _hard_limits(self) -> list[str]:
        """A `prlimit` prefix that sets kernel limits, for a fork bomb that outruns our polling."""
        if not (prlimit := shutil.which("prlimit", path=os.defpath)):
            return []
        import resource

        limits, max_threads = [], layout.THREADS_PER_PROCESS * self.settings.limits.max_processes
        for name, kind, wanted in (
            ("nproc", resource.RLIMIT_NPROC, max_threads),
            ("fsize", resource.RLIMIT_FSIZE, layout.MAX_FILE_BYTES),
        ):
            ceiling = resource.getrlimit(kind)[1]
            if ceiling == resource.RLIM_INFINITY or wanted < ceiling:
                limits.append(f"--{name}={wanted}")
        return [prlimit, "--core=0", *limits]


async def _beside_relay(
    argv: Sequence[str], command: Command, fds: list[int], stack: AsyncExitStack
) -> list[str]:
    """Wraps a command so that the relay runs beside it, and opens the host's end of the relay.

    The descriptor of the other end is added to `fds`.
    """
    ours, theirs = map(stack.enter_context, socket.socketpair())
    reader, writer = await asyncio.open_connection(sock=ours)
    stack.callback(writer.close)
    await stack.enter_async_context(relaying(command, reader, writer))
    fds.append(theirs.fileno())
    return [*_with_own_python(relay_argv(command)), str(theirs.fileno()), *argv]


def _with_own_python(argv: Sequence[str]) -> list[str]:
    return [f"{bubblewrap.TOOLS}/{argv[0]}", *argv[1:]]


def _private_folders(folder: Path) -> list[str]:
    tmp, home = str(folder / "tmp"), str(folder / "home")
    return ["--bind", tmp, "/tmp", "--bind", tmp, "/dev/shm", "--bind", home, HOME]


class LocalBackend(MachineBackend):
    async def check(self) -> None:
        try:
            async with self.open(Workspace(), AgentInstall()) as sandbox:
                outcome = await sandbox.run(Command(["python3", "-c", ""], timeout=60))
        except TrialError as error:
            raise PreflightError(
                f"bubblewrap cannot make a sandbox here: {error}\nSome systems forbid "
                "unprivileged user namespaces; see docs/sandboxes.md."
            ) from error
        if not outcome.ok:
            why = outcome.limit or outcome.text
            raise PreflightError(f"Python does not run in the local sandbox: {why}")

    @asynccontextmanager
    async def open(
        self, workspace: Workspace, agent_install: AgentInstall
    ) -> AsyncIterator[Sandbox]:
        prefix = await self.installed(agent_install.install, self._install)
        recipe, environment = workspace.recipe, None
        with self.settings.scratch.folder(workspace) as folder:
            if recipe:
                made_of = (recipe.checkout, recipe.steps)
                built = await self.kept(made_of, partial(self._build, recipe))
                environment = built / "environment"
                await asyncio.to_thread(_copy_tree, built / "work", folder / "work")
            shared, network = agent_install.shared_folders, workspace.network
            yield LocalSandbox(folder, self.settings, shared, prefix, environment, network)

    async def _build(self, recipe: Recipe, built: Path) -> None:
        """Builds a recipe at the path that trials use, so that editable installs work in them."""
        for name in ("environment", "tmp", "home"):
            (built / name).mkdir()
        environment = built / "environment"
        await asyncio.to_thread(_copy_tree, await self.empty_environment(), environment)
        sandbox = LocalSandbox(built, self.settings, (), None, environment, True, installing=True)
        await self.build(recipe, built / "work", lambda _, step: sandbox.run(step), environment)
        for name in ("tmp", "home"):
            shutil.rmtree(built / name, ignore_errors=True)

    async def empty_environment(self) -> Path:
        """An empty virtual environment that each build copies, as making one takes seconds."""

        async def run(made: Path, step: Command) -> Outcome:
            with self.settings.scratch.folder() as folder:
                sandbox = LocalSandbox(folder, self.settings, environment=made, installing=True)
                return await sandbox.run(step)

        make = partial(self._install_all, (MAKE_VENV,), run, is_quiet=True)
        return await self.kept(MAKE_VENV, make)

    async def _install(self, prefix: Path, step: Command) -> Outcome:
        with self.settings.scratch.folder() as folder:
            sandbox = LocalSandbox(folder, self.settings, (), prefix, network=True, installing=True)
            return await sandbox.run(step)


def _copy_tree(source: Path, target: Path) -> None:
    """Copies a folder's contents, with copy-on-write where the file system has it."""
    argv = ["cp", "-a", "--reflink=auto", f"{source}/.", str(target)]
    done = subprocess.run(argv, capture_output=True, check=False)
    if done.returncode:
        raise TrialError("sandbox_error", done.stderr.decode(errors="replace")[-500:])


def _companion_files(program: Program, writes: Writes, hidden: Collection[Path]) -> list[str]:
    """Shows a server its runtime, read-only, and private copies of its folder and data. Blocks."""
    wanted = [path for path in (program.cwd, *program.writable) if path and _may_write(path)]
    shown = [*program.mounts, *filter(Path.is_dir, wanted)]
    files = [path for path in wanted if not path.is_dir()]
    lone_files = [f for f in files if not any(map(f.parent.is_relative_to, shown))]
    folders = {path.parent if path in files else path for path in wanted if path not in lone_files}
    private = PrivateWrites(_NAMESPACE, writes, hidden)
    for path in sorted(lone_files):
        private.file(path)
    private.args += bubblewrap.read_only(path for path in shown if path not in lone_files)
    whole: list[Path] = []
    for folder in sorted(folders):
        if not any(map(folder.is_relative_to, whole)) and private.folder(folder):
            whole.append(folder)
    return private.args


def _may_write(path: Path) -> bool:
    folder = path if path.is_dir() else path.parent
    return folder != Path("/") and not any(map(folder.is_relative_to, _KEPT_READ_ONLY))


def _companion_home(writes: Writes, place: str) -> list[str]:
    """Mount arguments for a server's new home, with what its first start put in its own. Blocks."""
    own = writes.folder / "home"
    if writes.earlier and not own.exists():
        earlier = PrivateWrites(_NAMESPACE, writes, ())
        if earlier.overlay(writes.earlier / "home", at=place):
            return earlier.args
        copy_folder(writes.earlier / "home", own, ())
    own.mkdir(parents=True, exist_ok=True)
    return ["--bind", str(own), place]
