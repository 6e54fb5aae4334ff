"""A container that lasts as long as our connection to its standard streams."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from liftbench.core.experiment import Limits
from liftbench.core.profile import MemorySample
from liftbench.sandboxes.docker.engine import KILLED, STDOUT, Channel, Engine, EngineError, env_list
from liftbench.sandboxes.layout import MAX_FILE_BYTES, THREADS_PER_PROCESS

GROUP_LABEL = "liftbench.sandbox"
"""Names the container whose end makes this container or volume a leftover."""
OWNER_LABEL = "liftbench.owner"
PROCESS_LABEL = "liftbench.process"
_STDERR_SECONDS = 2

Prepare = Callable[[], Awaitable[None]]


def new_name() -> str:
    return f"liftbench-{secrets.token_hex(8)}"


@cache
def process_table() -> str | None:
    """An id for this boot and PID namespace, in which our process id is unique. Linux only.

    A host's name would not identify that.
    """
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    return None


def labels(group: str) -> dict[str, str]:
    return {
        GROUP_LABEL: group,
        OWNER_LABEL: f"process {os.getpid()} on {socket.gethostname()}",
        PROCESS_LABEL: f"{process_table()} {os.getpid()}",
    }


@dataclass(frozen=True)
class ContainerSpec:
    image: str
    argv: Sequence[str]
    user: str
    name: str = field(default_factory=new_name)
    group: str | None = None
    """The container that this one must not outlive. None if it leads its own group."""
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = "/"
    host_config: Mapping[str, Any] = field(default_factory=dict)
    hostname: str | None = None
    aliases: Sequence[str] = ()
    """The container's host names on its network."""
    needs_hosts_file: bool = True
    """If false, a container without network may get an empty /etc/hosts, and starts faster."""

    def config(self) -> dict[str, Any]:
        endpoints = {self.host_config.get("NetworkMode"): {"Aliases": list(self.aliases)}}
        return {
            **({"Hostname": self.hostname} if self.hostname else {}),
            **({"NetworkingConfig": {"EndpointsConfig": endpoints}} if self.aliases else {}),
            "Image": self.image,
            "Entrypoint": list(self.argv),
            "User": self.user,
            "Env": env_list(self.env),
            "WorkingDir": self.cwd,
            "Labels": labels(self.group or self.name),
            "Healthcheck": {"Test": ["NONE"]},
            # Its input ends when we die, however we die. It then exits and is removed.
            "AttachStdin": True,
            "OpenStdin": True,
            "StdinOnce": True,
            "HostConfig": {
                "AutoRemove": True,
                "Init": True,
                "NetworkMode": "none",
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                "LogConfig": {"Type": "none"},
                **self.host_config,
            },
        }


class _FlowControl(asyncio.ReadTransport):
    """Lets a full StreamReader pause the reading of the container's output."""

    def __init__(self) -> None:
        super().__init__()
        self.may_read = asyncio.Event()
        self.may_read.set()

    def pause_reading(self) -> None:
        self.may_read.clear()

    def resume_reading(self) -> None:
        self.may_read.set()


class Container:
    """A container's main process, or another one in it, as a `Process`."""

    def __init__(
        self, engine: Engine, name: str, channel: Channel, exited: asyncio.Task[int]
    ) -> None:
        self._engine = engine
        self.name = name
        self.stdin = channel
        self.stdout = asyncio.StreamReader()
        self.stderr = asyncio.StreamReader()
        self._exited = exited
        self.is_main = False

    async def pump(self) -> None:
        controls = {self.stdout: _FlowControl(), self.stderr: _FlowControl()}
        for reader, control in controls.items():
            reader.set_transport(control)
        try:
            while piece := await self.stdin.read():
                reader = self.stdout if piece[0] == STDOUT else self.stderr
                reader.feed_data(piece[1])
                await controls[reader].may_read.wait()
        finally:
            for reader in controls:
                reader.feed_eof()

    async def wait(self) -> int:
        return await asyncio.shield(self._exited)

    async def terminate(self) -> None:
        """Sends SIGTERM if this is the container's main process. The engine can signal no other."""
        if self.is_main:
            with suppress(EngineError):  # It has just ended.
                await self._engine.call("POST", f"containers/{self.name}/kill", signal="SIGTERM")

    async def footprint(self) -> MemorySample | None:
        return await footprint_of(self._engine, self.name)

    @property
    def has_exited(self) -> bool:
        return self._exited.done()

    async def final_stderr(self) -> str:
        words = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(_STDERR_SECONDS):
                words = await self.stderr.read(2000)
        return " ".join(words.decode(errors="replace").split()) or "it said nothing"


@asynccontextmanager
async def running(
    engine: Engine, spec: ContainerSpec, prepare: Prepare | None = None
) -> AsyncIterator[Container]:
    """Starts a container, and removes it on exit. `prepare` is called just before it starts."""
    stack = AsyncExitStack()
    # Not cancelled with us: the engine would finish creating it after we had tried to remove it.
    starting = asyncio.create_task(_start(engine, spec, stack, prepare))

    async def remove() -> None:
        await asyncio.gather(starting, return_exceptions=True)
        with suppress(EngineError):  # It is labelled, and the next run sweeps it.
            async with stack:
                await engine.remove_container(spec.name)

    try:
        yield await asyncio.shield(starting)
    finally:
        await engine.shielded(remove(), spec.group or spec.name)


async def _start(
    engine: Engine, spec: ContainerSpec, stack: AsyncExitStack, prepare: Prepare | None
) -> Container:
    route = f"containers/{spec.name}"
    config = spec.config()
    if not spec.needs_hosts_file and config["HostConfig"]["NetworkMode"] == "none":
        # The engine's network set-up is half of a start, even for `none`. Without it, runc still
        # gives the container a loopback of its own. Other runtimes, such as gVisor, may not.
        config["NetworkDisabled"] = (await engine.info()).get("DefaultRuntime") == "runc"
    await engine.call("POST", "containers/create", config, name=spec.name)
    if prepare:
        await prepare()
    channel = await engine.attach(f"{route}/attach?stream=1&stdin=1&stdout=1&stderr=1")
    stack.callback(channel.disconnect)
    # Asked before the start, since one that exits at once is gone with its exit code.
    waiting = await engine.send("POST", f"{route}/wait", condition="next-exit")

    async def exit_code() -> int:
        with suppress(EngineError, TypeError):
            return int((await engine.result(waiting))["StatusCode"])
        return KILLED

    exited = asyncio.create_task(exit_code())
    stack.callback(exited.cancel)
    container = Container(engine, spec.name, channel, exited)
    container.is_main = True
    stack.callback(asyncio.create_task(container.pump()).cancel)
    await engine.call("POST", f"{route}/start")
    return container


async def output_of(engine: Engine, image: str, script: str, user: str = "0:0") -> str:
    """What a short script prints in a container of its own."""
    spec = ContainerSpec(image, ["/bin/sh", "-c", script], user, needs_hosts_file=False)
    async with running(engine, spec) as container:
        output = await container.stdout.read()
        if await container.wait():
            raise EngineError(await container.final_stderr())
    return output.decode(errors="replace")


async def footprint_of(engine: Engine, container: str) -> MemorySample | None:
    """The memory that a container's processes use, or None if that cannot be read.

    It asks `ps` on the engine's machine, as the container's own count includes cached files.
    """
    try:
        top = await engine.call("GET", f"containers/{container}/top", ps_args="-o pid,rss,vsz")
        sizes = [MemorySample(int(rss) * 1024, int(vsz) * 1024) for _, rss, vsz in top["Processes"]]
    except (EngineError, KeyError, TypeError, ValueError):  # It has ended, or there is no `ps`.
        return None
    return sum(sizes, MemorySample())


def resources(limits: Limits) -> dict[str, Any]:
    """An experiment's limits as fields of a container's HostConfig."""
    memory = limits.memory_mb * 2**20
    gpus = [{"Count": limits.gpus, "Capabilities": [["gpu"]]}] if limits.gpus else []
    return {
        "Memory": memory,
        "MemorySwap": memory,  # The sum of both, so no swap.
        "ShmSize": memory // 2,
        # This stops a fork bomb that is faster than the supervisor's counting.
        "PidsLimit": THREADS_PER_PROCESS * limits.max_processes,
        "NanoCpus": int((limits.cpus or 0) * 1e9),
        "DeviceRequests": gpus,
        "Ulimits": [
            {"Name": "core", "Soft": 0, "Hard": 0},
            {"Name": "fsize", "Soft": MAX_FILE_BYTES, "Hard": MAX_FILE_BYTES},
        ],
    }
