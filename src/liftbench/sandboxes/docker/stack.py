"""Starts a stack's services on its private networks, each when those that it needs are ready."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path, PurePosixPath
from shlex import quote
from typing import Any

from liftbench.core.errors import TrialError
from liftbench.core.sandbox import Command, Outcome
from liftbench.core.stack import IDLE, ROOT, Health, Service, Stack
from liftbench.sandboxes import Settings
from liftbench.sandboxes.docker import archive, supervisor
from liftbench.sandboxes.docker.commands import execute
from liftbench.sandboxes.docker.container import (
    Container,
    ContainerSpec,
    labels,
    new_name,
    resources,
    running,
)
from liftbench.sandboxes.docker.engine import Engine, EngineError
from liftbench.sandboxes.docker.environments import Environments
from liftbench.sandboxes.docker.images import DockerImage

# Without an address on the bridge, the host itself is out of reach too.
_SEALED = {"Internal": True, "Options": {"com.docker.network.bridge.inhibit_ipv4": "true"}}
_CHECK_SECONDS = 0.25
_ONE_SHOT_SECONDS = 600
_SECONDS_TO_IDLE = 10
_KEPT_LOG_BYTES = 1000
_IN_BACKGROUND = 'cd "$1" && shift && { "$@" </dev/null >/dev/null 2>&1 & }'
# `read` drops the zeros between the arguments.
_IS_IDLE = """for file in /proc/[0-9]*/cmdline; do
  read -r line 2>/dev/null <$file; [ "$line" = sleepinfinity ] && echo yes
done"""


class Networks:
    """A stack's Docker networks: one among its services, and one for when it is online."""

    def __init__(self, engine: Engine, group: str, *, has_sidecars: bool, online: bool) -> None:
        self._engine = engine
        self._group = group
        self._inner = f"{group}-inner" if has_sidecars else None
        self._outer = f"{group}-outer"
        self._online = online
        self._made: set[str] = set()
        self._members: dict[str, Sequence[str]] = {}
        self._is_on_none = not (has_sidecars or online)

    async def first(self) -> str:
        """The network that a container is created on."""
        if self._is_on_none:
            return "none"
        return await self._provide(self._inner or self._outer)

    async def admit(self, container: str, aliases: Sequence[str]) -> None:
        self._members[container] = aliases
        if self._inner and self._online:
            await self._connect(container)

    def release(self, container: str) -> None:
        del self._members[container]

    async def set_online(self, online: bool) -> None:
        if online == self._online:
            return
        for container in self._members:
            if self._is_on_none:  # The engine joins such a container to no other network.
                await self._disconnect(container, "none")
            if online:
                await self._connect(container)
            else:
                await self._disconnect(container, self._outer)
        self._online, self._is_on_none = online, False

    async def remove(self) -> None:
        for name in self._made:
            with suppress(EngineError):  # It is labelled, and a later run sweeps it.
                await self._engine.call("DELETE", f"networks/{name}")

    async def _provide(self, name: str) -> str:
        if name not in self._made:
            self._made.add(name)
            config = {"Name": name, "Labels": labels(self._group)}
            creating = self._engine.call(
                "POST", "networks/create", config | (_SEALED if name == self._inner else {})
            )
            await self._engine.shielded(creating, self._group)
        return name

    async def _connect(self, container: str) -> None:
        route = f"networks/{await self._provide(self._outer)}/connect"
        # With an inner network, names must lead there: this one may be taken away.
        aliases = [] if self._inner else list(self._members[container])
        body = {"Container": container, "EndpointConfig": {"Aliases": aliases}}
        await self._engine.call("POST", route, body)

    async def _disconnect(self, container: str, network: str) -> None:
        await self._engine.call("POST", f"networks/{network}/disconnect", {"Container": container})


class StackServices:
    """The containers, volumes and networks of one stack, in the main container's group."""

    def __init__(
        self, stack: Stack, engine: Engine, environments: Environments, settings: Settings
    ) -> None:
        self.name = new_name()
        self.containers = {stack.main.name: self.name}
        self.networks = Networks(
            engine, self.name, has_sidecars=bool(stack.sidecars), online=stack.starts_online
        )
        self._stack = stack
        self._engine = engine
        self._environments = environments
        self._settings = settings
        self._life = AsyncExitStack()
        self._volumes: set[str] = set()

    def mount(self, volume: str, target: str, *, read_only: bool = False) -> dict[str, Any]:
        self._volumes.add(source := f"{self.name}-{volume}")
        options = {"ReadOnly": read_only, "VolumeOptions": {"Labels": labels(self.name)}}
        return {"Type": "volume", "Source": source, "Target": target, **options}

    async def start_supervisor(
        self, image: DockerImage, workdir: str, mounts: Sequence[dict[str, Any]]
    ) -> supervisor.Supervisor:
        main = self._stack.main
        spec = await self._spec(main, image, self.name, mounts)
        spec = replace(spec, argv=supervisor.ARGV, user=ROOT, cwd="/")
        return supervisor.Supervisor(await self._run(main, spec, workdir))

    async def start(self, image: DockerImage, shell: supervisor.Supervisor) -> None:
        """Starts the services in order of their dependencies, and waits until all are ready.

        `image` is the main service's, as the task made it.
        """
        stack = self._stack
        by_name = {each.name: each for each in stack.services}
        order = TopologicalSorter({each.name: each.after for each in stack.services})
        readiness: dict[str, Callable[[], Awaitable[None]]] = {}
        for service in map(by_name.__getitem__, order.static_order()):
            for needed in filter(readiness.__contains__, service.after):
                await readiness.pop(needed)()
            if service is stack.main:
                await self._start_main(image, shell)
                check = partial(self._await_health, service, service.health or image.health)
                readiness[service.name] = check
            else:
                readiness[service.name] = await self._start_sidecar(service)
        for ready in readiness.values():
            await ready()
        await self._await_health(stack.main, stack.ready)
        await self.networks.set_online(stack.online)

    async def run(self, service: Service, command: Command, user: str | None = None) -> Outcome:
        if service is self._stack.main:  # Its container's own user and folder are the supervisor's.
            image, _ = await self._environments.of_service(service, self._stack)
            script = f'cd {quote(service.workdir or image.workdir)} && exec "$@"'
            command = replace(command, argv=["/bin/sh", "-c", script, "sh", *command.argv])
            user = user or service.user or image.user
        return await execute(self._engine, self.containers[service.name], command, user)

    async def copy(self, container: str, source: Path, target: str) -> None:
        """Copies a path of the host into a container, and makes the target's parent folders."""

        def fill(tar: archive.Archive) -> None:
            tar.tree(source, target.rstrip("/") or ".", lambda _: False)

        with self._settings.scratch.folder() as folder:
            await asyncio.to_thread(archive.write, folder / "copy", fill)
            await self._engine.upload(container, folder / "copy")

    async def remove(self) -> None:
        await self._life.aclose()
        await self._engine.remove_volumes(self.name, self._volumes)
        await self.networks.remove()

    async def _spec(
        self, service: Service, image: DockerImage, name: str, mounts: Sequence[dict[str, Any]] = ()
    ) -> ContainerSpec:
        limits, cores = self._settings.limits, (await self._engine.info())["NCPU"]
        limits = replace(
            limits,
            memory_mb=service.memory_mb or limits.memory_mb,
            cpus=min(service.cpus, cores) if service.cpus else limits.cpus,
            gpus=service.gpus or (limits.gpus if service is self._stack.main else 0),
        )
        own = [self.mount(v.name, v.target, read_only=v.read_only) for v in service.volumes]
        network = await self.networks.first()
        return ContainerSpec(
            image.id,
            _argv(service, image),
            service.user or image.user,
            name,
            group=self.name,
            env=dict(service.env),
            cwd=service.workdir or image.workdir,
            hostname=service.hostname,
            aliases=() if network == "none" else self._stack.host_names(service),
            host_config={
                **resources(limits),
                **({"ShmSize": service.shm_mb * 2**20} if service.shm_mb else {}),
                # Docker's own defaults, which the task was written for: sudo, ping and apt work.
                "CapDrop": [],
                "SecurityOpt": [],
                "Ulimits": [],
                "Init": service is self._stack.main,
                "NetworkMode": network,
                "Mounts": [*mounts, *own],
                "Tmpfs": dict(service.tmpfs),
                "ExtraHosts": list(service.hosts),
                "Dns": list(service.dns),
            },
        )

    async def _run(self, service: Service, spec: ContainerSpec, workdir: str) -> Container:
        async def prepare() -> None:
            await self.networks.admit(spec.name, self._stack.host_names(service))
            for tree, target in service.copies:
                await self.copy(spec.name, tree.path, str(PurePosixPath(workdir, target)))

        return await self._life.enter_async_context(running(self._engine, spec, prepare))

    async def _start_main(self, image: DockerImage, shell: supervisor.Supervisor) -> None:
        main = self._stack.main
        if (argv := _argv(main, image)) in (IDLE, ()):
            return
        starter = ["/bin/sh", "-c", _IN_BACKGROUND, "sh", main.workdir or image.workdir, *argv]
        await self.run(main, Command(starter, timeout=_SECONDS_TO_IDLE))
        if IDLE[-1] in " ".join(argv):  # What comes before it is set-up, which the agent needs.
            deadline = time.monotonic() + _SECONDS_TO_IDLE
            while time.monotonic() < deadline and "yes" not in await shell.ask(_IS_IDLE):
                await asyncio.sleep(_CHECK_SECONDS / 5)

    async def _start_sidecar(self, service: Service) -> Callable[[], Awaitable[None]]:
        image, _ = await self._environments.of_service(service, self._stack)
        name = self.containers[service.name] = new_name()
        spec = await self._spec(service, image, name)
        container = await self._run(service, spec, spec.cwd)
        log = bytearray()

        async def follow(stream: asyncio.StreamReader) -> None:
            while chunk := await stream.read(2**16):
                log[:] = (log + chunk)[-_KEPT_LOG_BYTES:]

        async def watch() -> int:
            await asyncio.gather(follow(container.stdout), follow(container.stderr))
            code = await container.wait()
            self.networks.release(name)
            return code

        ended = asyncio.create_task(watch())
        self._life.callback(ended.cancel)

        async def ready() -> None:
            try:
                if not service.runs_once:
                    await self._await_health(service, service.health or image.health)
                elif not (await asyncio.wait([ended], timeout=_ONE_SHOT_SECONDS))[0]:
                    raise TrialError("sandbox_error", f"the service {service.name} never ended")
            except EngineError:  # A check cannot be started in a container that has stopped.
                if not (await asyncio.wait([ended], timeout=2))[0] or not ended.result():
                    raise
            if ended.done() and (code := ended.result()):
                words = " ".join(log.decode(errors="replace").split())
                detail = f"the service {service.name} exited with code {code}: {words}"
                raise TrialError("sandbox_error", detail)

        return ready

    async def _await_health(self, service: Service, health: Health | None) -> None:
        """Waits as long as Docker would for a health check to pass, but checks more often."""
        if not (health and health.argv):
            return
        deadline = time.monotonic() + health.start_period + health.retries * health.interval
        tries, pause = 0, _CHECK_SECONDS
        while not (
            outcome := await self.run(service, Command(health.argv, timeout=health.timeout))
        ).ok:
            if (tries := tries + 1) >= health.retries and time.monotonic() > deadline:
                why = outcome.limit or f"exit code {outcome.exit_code}"
                detail = f"the health check of {service.name} kept failing ({why})"
                raise TrialError("sandbox_error", f"{detail}: {outcome.text[-500:]}".strip(": \n"))
            await asyncio.sleep(pause := min(pause * 1.3, health.interval))


def _argv(service: Service, image: DockerImage) -> tuple[str, ...]:
    """A service's command line. As in Compose, its own entrypoint drops the image's command."""
    if service.entrypoint is not None:
        return (*service.entrypoint, *(service.command or ()))
    return (*image.entrypoint, *(image.command if service.command is None else service.command))
