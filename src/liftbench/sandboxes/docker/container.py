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

from liftbench.core.profile import Footprint
from liftbench.sandboxes.docker.engine import STDOUT, Channel, Engine, EngineError
from liftbench.sandboxes.docker.memory import footprint_of

GROUP_LABEL = "liftbench.sandbox"
"""Names the container whose end makes this container or volume a leftover."""
OWNER_LABEL = "liftbench.owner"
PROCESS_LABEL = "liftbench.process"
_KILLED = 137
_LAST_WORDS_SECONDS = 2

Prepare = Callable[[], Awaitable[None]]


def new_name() -> str:
    return f"liftbench-{secrets.token_hex(8)}"


@cache
def process_table() -> str | None:
    """Names where our process id means us, which a host's name does not. Only Linux can tell."""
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
class Spec:
    image: str
    argv: Sequence[str]
    user: str
    name: str = field(default_factory=new_name)
    group: str | None = None
    """None makes it the head of its own."""
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = "/"
    host_config: Mapping[str, Any] = field(default_factory=dict)
    hostname: str | None = None
    aliases: Sequence[str] = ()
    """Its names on its network."""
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
            "Env": [f"{name}={value}" for name, value in self.env.items()],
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


class _Valve(asyncio.ReadTransport):
    """Lets a StreamReader that is full hold back the container."""

    def __init__(self) -> None:
        super().__init__()
        self.open = asyncio.Event()
        self.open.set()

    def pause_reading(self) -> None:
        self.open.clear()

    def resume_reading(self) -> None:
        self.open.set()


class Container:
    """A `Process`."""

    def __init__(
        self, engine: Engine, name: str, channel: Channel, exited: asyncio.Task[int]
    ) -> None:
        self._engine = engine
        self.name = name
        self.stdin = channel
        self.stdout = asyncio.StreamReader()
        self.stderr = asyncio.StreamReader()
        self._exited = exited

    async def pump(self) -> None:
        valves = {self.stdout: _Valve(), self.stderr: _Valve()}
        for reader, valve in valves.items():
            reader.set_transport(valve)
        try:
            while piece := await self.stdin.read():
                reader = self.stdout if piece[0] == STDOUT else self.stderr
                reader.feed_data(piece[1])
                await valves[reader].open.wait()
        finally:
            for reader in valves:
                reader.feed_eof()

    async def wait(self) -> int:
        return await asyncio.shield(self._exited)

    async def footprint(self) -> Footprint | None:
        return await footprint_of(self._engine, self.name)

    @property
    def has_exited(self) -> bool:
        return self._exited.done()

    async def last_words(self) -> str:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WORDS_SECONDS):
                words = await self.stderr.read(2000)
            return " ".join(words.decode(errors="replace").split()) or "it said nothing"
        return "it said nothing"


@asynccontextmanager
async def running(
    engine: Engine, spec: Spec, prepare: Prepare | None = None
) -> AsyncIterator[Container]:
    """`prepare` is called when the container is there, but has not started."""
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
        await engine.to_the_end(remove(), spec.group or spec.name)


async def _start(
    engine: Engine, spec: Spec, stack: AsyncExitStack, prepare: Prepare | None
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
        return _KILLED

    exited = asyncio.create_task(exit_code())
    stack.callback(exited.cancel)
    container = Container(engine, spec.name, channel, exited)
    stack.callback(asyncio.create_task(container.pump()).cancel)
    await engine.call("POST", f"{route}/start")
    return container


async def output_of(engine: Engine, image: str, script: str, user: str = "0:0") -> str:
    """What a short script prints in a container of its own."""
    spec = Spec(image, ["/bin/sh", "-c", script], user, needs_hosts_file=False)
    async with running(engine, spec) as container:
        output = await container.stdout.read()
        if await container.wait():
            raise EngineError(await container.last_words())
    return output.decode(errors="replace")
