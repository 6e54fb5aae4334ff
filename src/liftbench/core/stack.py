"""A task's own containers: the one that the agent works in, and the sidecars around it.

Unlike a plain workspace, a stack is left as its images make it. The agent is the image's user,
may change any file, and its processes run on until the trial ends.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from liftbench.core.errors import TrialError
from liftbench.core.sandbox import Command, Outcome, Process, Sandbox

Pairs = tuple[tuple[str, str], ...]
ROOT = "0:0"


class Tree:
    """A file or folder of the host. A trial's fingerprint has its contents, not its path."""

    def __init__(self, path: Path, digest: Callable[[Path], str]) -> None:
        self.path = path
        self._digest = digest

    @cached_property
    def digest(self) -> str:
        return self._digest(self.path)

    def __str__(self) -> str:
        return self.digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)


@dataclass(frozen=True, slots=True)
class Build:
    """How to build a service's Docker image."""

    dockerfile: str
    """The text of the Dockerfile."""
    context: Tree | None = None
    args: Pairs = ()


@dataclass(frozen=True, slots=True)
class Health:
    """A command that succeeds once a service is ready. The defaults are Docker's."""

    argv: tuple[str, ...]
    """An empty command turns off the image's own health check."""
    interval: float = 30.0
    timeout: float = 30.0
    retries: int = 3
    start_period: float = 0.0


@dataclass(frozen=True, slots=True)
class Volume:
    """A volume starts empty in each trial. Services that give the same name share it."""

    name: str
    target: str
    read_only: bool = False


@dataclass(frozen=True, slots=True)
class Service:
    """The settings of one container of a task, like a service in a Compose file."""

    name: str = "main"
    """The other services reach it by this name."""
    image: str | None = None
    """With neither this nor `build`, the service runs in the experiment's image."""
    build: Build | None = None
    """It is used when there is no `image`, or that cannot be pulled."""
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    """None keeps the image's own. The same goes for the entrypoint, user, workdir and health check."""
    user: str | None = None
    workdir: str | None = None
    health: Health | None = None
    env: Pairs = ()
    after: tuple[str, ...] = ()
    """The services that must be ready before it starts."""
    runs_once: bool = False
    """Whether it counts as ready only once it has exited with 0."""
    copies: tuple[tuple[Tree, str], ...] = ()
    """Files to copy in before the start, each with its path, which may be relative to the workdir."""
    volumes: tuple[Volume, ...] = ()
    tmpfs: Pairs = ()
    hostname: str | None = None
    aliases: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """More entries for /etc/hosts, as NAME:ADDRESS."""
    dns: tuple[str, ...] = ()
    memory_mb: int | None = None
    cpus: float | None = None
    """This and the memory take the place of the experiment's limits."""
    gpus: int = 0
    shm_mb: int | None = None


IDLE = ("sh", "-c", "sleep infinity")


@dataclass(frozen=True, slots=True)
class OwnServer:
    """An MCP server in the task's own containers. Every arm has it."""

    name: str
    transport: Literal["stdio", "http", "sse"]
    argv: tuple[str, ...] = ()
    """The command of a stdio server, which runs in the main service."""
    url: str = ""
    """The address of an HTTP server, as the main service would reach it."""
    headers: Pairs = ()


@dataclass(frozen=True, slots=True)
class Stack:
    """A task's containers: the main one, in which the agent works, and its sidecars."""

    main: Service = Service(command=IDLE)
    sidecars: tuple[Service, ...] = ()
    ready: Health | None = None
    """A check that runs in the main service, once all services have started."""
    user: str | None = None
    """The user that the agent runs as, if not the main service's own."""
    starts_online: bool = False
    online: bool = False
    """Whether the agent has the engine's network. The services always reach each other."""
    servers: tuple[OwnServer, ...] = ()
    open_folders: tuple[str, ...] = ()
    """Folders to make in the main service, which any user may write in."""
    build_seconds: float | None = None

    @property
    def services(self) -> tuple[Service, ...]:
        return (self.main, *self.sidecars)

    def host_names(self, service: Service) -> tuple[str, ...]:
        return tuple(filter(None, (service.name, service.hostname, *service.aliases)))

    def service_at(self, host: str) -> Service | None:
        """The service that the main one reaches by this host name."""
        if host in ("localhost", "127.0.0.1", "0.0.0.0"):
            return self.main
        named = (each for each in self.services if host in map(str.lower, self.host_names(each)))
        return next(named, None)


@runtime_checkable
class StackSandbox(Sandbox, Protocol):
    """A sandbox of several containers. What a command starts outlives it, unless it is stopped."""

    @property
    def flags(self) -> Sequence[str]:
        """The flags to put on the trial, such as that a limit could not be enforced."""

    async def run_as(self, user: str | None, command: Command) -> Outcome:
        """Run a command in the main service. A user of None means that service's own."""

    async def run_in(self, service: str, command: Command, user: str | None = None) -> Outcome:
        """Run a command in any service. In a sidecar only its argv, stdin, env and limits count."""

    async def put(self, source: Path | bytes, target: str) -> None:
        """Copy a file or folder of the host to `target`, or unpack a tar archive in it."""

    async def take(self, service: str, path: str, limit: int) -> bytes | None:
        """A tar archive of a file or folder, or None if there is none. OverflowError past `limit`."""

    async def set_online(self, online: bool) -> None: ...

    async def count_processes(self) -> int:
        """Count the processes that are running in the main service."""

    async def end_processes(self) -> None: ...

    def start(self, argv: Sequence[str]) -> AbstractAsyncContextManager[Process]:
        """Start a program in the main service, as the agent's user."""

    def forward(self, service: str, port: int) -> AbstractAsyncContextManager[int]:
        """A port on the host's loopback that leads to this one."""


def stack_of(sandbox: Sandbox | None) -> StackSandbox:
    if not isinstance(sandbox, StackSandbox):
        raise TrialError("sandbox_error", "the task's containers need the Docker sandbox")
    return sandbox
