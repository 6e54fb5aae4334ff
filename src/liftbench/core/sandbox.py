"""What a sandbox is, and the commands and programs that run in one."""

from asyncio import StreamReader
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from liftbench.core.profile import MemorySample

MAX_OUTPUT_BYTES = 16 * 2**20

Limit = Literal["timeout", "memory", "processes", "output"]


@dataclass(frozen=True)
class Platform:
    """The operating system and processor of a sandbox, named as npm names them."""

    os: str
    cpu: str
    libc: Literal["glibc", "musl"] | None


@dataclass(frozen=True)
class SharedFolder:
    """A folder of the host that sandboxes share read-only. One name never has two contents."""

    name: str
    folder: Path


@dataclass(frozen=True)
class AgentInstall:
    """What an agent needs in its sandbox besides the task's own environment."""

    shared_folders: tuple[SharedFolder, ...] = ()
    install: tuple[str, ...] = ()
    """Shell steps that run once, with network. What they install is there in every trial."""


NO_INSTALL = AgentInstall()


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    stdin: bytes = b""
    timeout: float | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    max_output: int = MAX_OUTPUT_BYTES
    mounts: Sequence[Path] = ()
    """Host paths that it may read, at the same paths, such as a custom agent's own script."""
    reach: Sequence[int] = ()
    """Ports on the host's loopback that it can reach on its own loopback."""
    publish: Mapping[int, int] = field(default_factory=dict)
    """For each port that it listens on, the port on the host's loopback that leads there."""
    on_stdout: Callable[[bytes], None] | None = None
    """It is called with the output as that comes, so that a cancelled command's is not lost."""
    on_start: "Callable[[Input], None] | None" = None
    """It is given the command's input, which then stays open, in place of `stdin`."""


@dataclass(frozen=True)
class Outcome:
    """The exit code and output of a command that has ended."""

    exit_code: int
    stdout: bytes
    stderr: bytes
    limit: Limit | None = None
    """The limit that ended it, if one did."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.limit is None

    @property
    def text(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


@dataclass(frozen=True)
class Writes:
    """Where an isolated program's writes go in place of the host's files."""

    folder: Path
    are_kept: bool = False
    """Whether a later start with the same folder finds these writes."""
    earlier: Path | None = None
    """The folder of an earlier start, whose writes it finds but cannot change."""
    are_shared: bool = False
    """Whether programs that run at once see each other's writes, which overlays do not allow."""


@dataclass(frozen=True)
class Egress:
    """A network that leads only to the gateway's proxy, which decides on each host."""

    proxy_port: int
    token: str
    ports: tuple[int, ...]
    """The ports besides 80 and 443 that a program can use without knowing of the proxy."""


@dataclass(frozen=True)
class Program:
    """A long-running program of the user's own: an MCP server."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path | None = None
    """None starts it in the workspace."""
    mounts: Sequence[Path] = ()
    data: Sequence[Path] = ()
    """The files and folders that its settings point it at."""
    installation: Path | None = None
    state: Path | None = None
    """The trial's own state. Unlike its other writes, those to this folder are real."""
    writes: Writes | None = None
    shown: Sequence[Path] = ()
    """The hidden paths that it may see all the same, when it runs on a private view of the host."""
    network: bool = True
    egress: Egress | None = None
    image: str | None = None
    """In Docker, the image that was built for it."""

    @property
    def writable(self) -> list[Path]:
        """Where it is likely to write, besides `cwd`."""
        return [*self.data, *filter(None, [self.installation])]


class Input(Protocol):
    """The standard input of a running process."""

    def write(self, data: bytes) -> None: ...

    async def drain(self) -> None: ...

    def close(self) -> None: ...


class Process(Protocol):
    @property
    def stdin(self) -> Input: ...

    @property
    def stdout(self) -> StreamReader: ...

    @property
    def stderr(self) -> StreamReader: ...

    async def wait(self) -> int:
        """Return when it has exited, even if a child still holds its pipes."""

    async def terminate(self) -> None:
        """Ask it to exit, by SIGTERM."""

    async def footprint(self) -> MemorySample | None:
        """Its memory and its children's. None if that cannot be read."""


class Sandbox(Protocol):
    """A place in which a trial's commands run, with a working directory of its own.

    Files last as long as the sandbox; a command's processes end with the command.
    """

    @property
    def workdir(self) -> str: ...

    @property
    def tmpdir(self) -> str: ...

    @property
    def home(self) -> str: ...

    @property
    def host_workdir(self) -> Path | None:
        """None where the host cannot see the workspace."""

    def shared_folder_path(self, shared: SharedFolder) -> str: ...

    async def run(self, command: Command) -> Outcome:
        """Run in `workdir`. Cancelling ends it. A broken sandbox is TrialError("sandbox_error")."""

    async def create(self, name: str, content: bytes) -> bool:
        """Make a file in `tmpdir` without a command. False if it exists, or that cannot be done."""

    async def footprint(self) -> MemorySample | None:
        """The memory of the sandbox's commands, without that of its companion programs."""

    def companion(self, program: Program) -> AbstractAsyncContextManager[Process]:
        """Start a program that shares nothing but `workdir` with this sandbox."""


@dataclass(frozen=True)
class WorkArea:
    """Where a trial takes place: a sandbox, or else a folder on this machine."""

    folder: Path
    """The folder that a server on the host gets as {workdir}."""
    placeholders: Mapping[str, str]
    """The values for the {names} in servers' settings, from the task and its world."""
    sandbox: Sandbox | None = None
    refused: set[str] = field(default_factory=set)
    """The hosts that its servers asked for and were refused."""

    @property
    def workdir(self) -> str:
        return self.sandbox.workdir if self.sandbox else str(self.folder)
