"""The sandbox of a stack: its main container, and the ways into the others."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from liftbench.core.errors import TrialError
from liftbench.core.sandbox import Command, Outcome, Process
from liftbench.core.stack import ROOT, Service, Stack
from liftbench.sandboxes.docker.commands import started_inside
from liftbench.sandboxes.docker.sandbox import DockerSandbox
from liftbench.sandboxes.docker.stack import StackServices
from liftbench.sandboxes.docker.supervisor import Supervisor
from liftbench.sandboxes.relay import listen

_START_SECONDS = 120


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
