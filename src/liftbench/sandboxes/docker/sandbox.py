"""One trial's container or stack, and the containers that join it: relays and companions."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote
from typing import Any

from liftbench.core.errors import TrialError
from liftbench.core.profile import MemorySample
from liftbench.core.sandbox import Command, Egress, Outcome, Process, Program, SharedFolder
from liftbench.core.stack import ROOT, Service, Stack
from liftbench.sandboxes import Settings, layout
from liftbench.sandboxes.docker import shared_folders
from liftbench.sandboxes.docker.commands import Commands, started_inside
from liftbench.sandboxes.docker.container import ContainerSpec, footprint_of, labels, running
from liftbench.sandboxes.docker.engine import Engine, EngineError
from liftbench.sandboxes.docker.images import Images
from liftbench.sandboxes.docker.stack import StackServices
from liftbench.sandboxes.docker.supervisor import Supervisor
from liftbench.sandboxes.installed_copies import InstalledCopy
from liftbench.sandboxes.ports import (
    NAME_SERVER,
    egress_argv,
    egress_variables,
    has_started,
    relay_argv,
    relay_command,
    relaying,
)
from liftbench.sandboxes.relay import Relay, listen

_NOBODY = "65534:65534"
_START_SECONDS = 120


def workspace_mount(name: str, workdir: str, *, is_new: bool) -> dict[str, Any]:
    """The Engine API's entry that mounts the workspace's volume in a container.

    The engine makes the volume with its first container, so none exists without an owner.
    """
    options = {"Labels": labels(name), "NoCopy": not is_new}
    return {"Type": "volume", "Source": name, "Target": workdir, "VolumeOptions": options}


@dataclass
class DockerSandbox:
    name: str
    owner: tuple[int, int]
    commands: Commands
    engine: Engine
    images: Images
    settings: Settings
    packed: Callable[[Sequence[Path]], Awaitable[Path]]
    """Gives the archive of a command's mounts."""
    shared: Sequence[dict[str, Any]]
    """The mounts by which a companion sees the workspace."""
    can_hold_relay: bool = field(default=False, kw_only=True)
    """Whether the image is known to have Python, and the agent cannot kill another user's relay."""
    _copied: set[Path] = field(default_factory=set)

    tmpdir = "/tmp"
    home = layout.HOME
    host_workdir = None

    @property
    def workdir(self) -> str:
        return self.commands.workdir

    def shared_folder_path(self, shared: SharedFolder) -> str:
        return shared_folders.path(shared)

    async def run(self, command: Command) -> Outcome:
        if not self._copied.issuperset(command.mounts):
            await self.engine.upload(self.name, await self.packed(command.mounts))
            self._copied.update(command.mounts)
        async with AsyncExitStack() as stack:
            if command.reach or command.publish:
                await stack.enter_async_context(self._relay(command, self.name))
            return await self.commands.run(command)

    async def create(self, name: str, content: bytes) -> bool:
        return await self.commands.create(f"{self.tmpdir}/{name}", content, self.owner)

    async def hide(self, copies: Sequence[InstalledCopy]) -> None:
        await self.commands.remove([copy.path for copy in copies])

    async def footprint(self) -> MemorySample | None:
        return await footprint_of(self.engine, self.name)

    @asynccontextmanager
    async def _relay(self, command: Command, beside: str) -> AsyncIterator[Relay]:
        image, argv = await self.images.named(self.settings.docker.image), relay_argv(command)
        if self.can_hold_relay:
            starting = started_inside(self.engine, beside, argv, _NOBODY)
        else:
            network = {"NetworkMode": f"container:{beside}"}
            spec = ContainerSpec(image.id, argv, _NOBODY, group=self.name, host_config=network)
            starting = running(self.engine, spec)
        async with (
            starting as container,
            relaying(command, container.stdout, container.stdin) as relay,
        ):
            if not await has_started(relay, container):
                words = await container.final_stderr()
                raise EngineError(f"the relay, which needs Python in {image.name}, failed: {words}")
            yield relay
            # Lost connections must not count against the command. A relay in the command's own
            # container is expected to end with the command.
            if container.has_exited and not self.can_hold_relay:
                raise EngineError(f"the relay stopped: {await container.final_stderr()}")

    @asynccontextmanager
    async def companion(self, program: Program) -> AsyncIterator[Process]:
        image = program.image or (await self.images.named(self.settings.docker.image)).id
        # Only an image that was built for it has a home.
        env = {**layout.ENV, **({} if program.image else {"HOME": "/tmp"}), **program.env}
        async with AsyncExitStack() as stack:
            network = await self.images.network() if program.network else "none"
            if program.egress:
                python = (await self.images.named(self.settings.docker.image)).id
                opening = egress_network(self.engine, python, self.name, program.egress)
                network = await stack.enter_async_context(opening)
                env |= egress_variables(program.egress)
            # It runs as the owner of what it shares, so that each can change what the other wrote.
            owner, mounts = self.owner, list(self.shared)
            if program.state:
                owner, path = (os.getuid(), os.getgid()), str(program.state)
                mounts.append({"Type": "bind", "Source": path, "Target": path})
            spec = ContainerSpec(
                image,
                program.argv,
                user="{}:{}".format(*owner),
                group=self.name,
                env=env,
                cwd=str(program.cwd or self.workdir),
                host_config={"Mounts": mounts, "NetworkMode": network},
            )
            yield await stack.enter_async_context(running(self.engine, spec))


@asynccontextmanager
async def egress_network(
    engine: Engine, python_image: str, group: str, egress: Egress
) -> AsyncIterator[str]:
    """Starts a network that reaches only the gateway's proxy. Yields the NetworkMode to join it."""
    command = relay_command(egress)
    spec = ContainerSpec(
        python_image,
        [*egress_argv(egress), *relay_argv(command)],
        "0:0",
        group=group,
        host_config={"Dns": [NAME_SERVER], "CapAdd": ["NET_BIND_SERVICE"]},
    )
    async with (
        running(engine, spec) as container,
        relaying(command, container.stdout, container.stdin) as relay,
    ):
        if not await has_started(relay, container):
            raise EngineError(f"a server's network did not start: {await container.final_stderr()}")
        yield f"container:{spec.name}"


@dataclass(kw_only=True)
class DockerStackSandbox(DockerSandbox):
    stack: Stack
    services: StackServices
    shell: Supervisor
    own_user: str
    flags: Sequence[str]

    async def run_as(self, user: str | None, command: Command) -> Outcome:
        return await self.commands.run(command, user or self.own_user or ROOT)

    async def run_in(self, service: str, command: Command, user: str | None = None) -> Outcome:
        if service == self.stack.main.name:
            return await self.run_as(user, command)
        return await self.services.run(self._service(service), command, user)

    async def put(self, source: Path | bytes, target: str) -> None:
        if isinstance(source, Path):
            await self.services.copy(self.name, source, target)
        else:
            await self.engine.upload(self.name, source, target)

    async def take(self, service: str, path: str, limit: int) -> bytes | None:
        container = self.services.containers[self._service(service).name]
        return await self.engine.download(container, path, limit)

    async def set_online(self, online: bool) -> None:
        await self.services.networks.set_online(online)

    async def count_processes(self) -> int:
        return (await self.shell.look(0)).processes

    async def end_processes(self) -> None:
        await self.commands.end_all()

    @asynccontextmanager
    async def start(self, argv: Sequence[str]) -> AsyncIterator[Process]:
        script = f'echo $$; cd {quote(self.workdir)} && exec "$@"'
        shell = ["/bin/sh", "-c", script, "sh", *argv]
        async with started_inside(self.engine, self.name, shell, self.commands.user) as process:
            async with asyncio.timeout(_START_SECONDS):
                line = await process.stdout.readline()
            if not line.strip().isdigit():
                raise TrialError("sandbox_error", f"{argv[0]} could not be started: {line!r}")
            try:
                yield process
            finally:
                await self.shell.kill(int(line))

    @asynccontextmanager
    async def forward(self, service: str, port: int) -> AsyncIterator[int]:
        container = self.services.containers[self._service(service).name]
        async with self._relay(Command(()), container) as relay:
            listener = listen(0)
            server = await relay.serve(listener, port)
            try:
                yield listener.getsockname()[1]
            finally:
                server.close()

    def _service(self, name: str) -> Service:
        for service in self.stack.services:
            if service.name == name:
                return service
        raise TrialError("sandbox_error", f"the task has no service named {name}")
