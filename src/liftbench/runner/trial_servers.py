"""Connects one trial to its arm's MCP servers and its task's own, and records how they were used."""

import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from liftbench.core.arm import Server
from liftbench.core.errors import StartError, TrialError
from liftbench.core.sandbox import WorkArea
from liftbench.core.stack import OwnServer, Stack, StackSandbox, stack_of
from liftbench.core.trial import ServerUse
from liftbench.core.world import TaskServer
from liftbench.runner.record import TrialRecord
from liftbench.runner.services import Services

if TYPE_CHECKING:  # The MCP library is slow to import, and many runs have no server.
    from liftbench.gateway.mcp_proxy import McpProxy
    from liftbench.servers.connection import Connection
    from liftbench.servers.source import ServerOffer, ServerSource


@dataclass(frozen=True)
class ServerClient:
    """An agent that was expected to use the trial's servers, as their client."""

    uses_model: bool
    proxies: "Mapping[str, McpProxy]"
    """By server. Only a sealed agent has them, and they know whether it connected."""


class TrialServers(AsyncExitStack):
    def __init__(self, trial: TrialRecord, area: WorkArea) -> None:
        super().__init__()
        self.area = area
        self.connections: list[Connection] = []
        self.clients: list[ServerClient] = []
        self._trial = trial
        self._journal = trial.journal
        self._checks: list[Callable[[], None]] = []

    async def connect(self) -> None:
        trial = self._trial
        for source, offer in trial.ready.servers:
            if failure := await source.set_up(self.area):
                self._journal.flags.add("setup_failed")
                self._journal.note("setup", text=failure)
            if not source.launch.server.setup_only:
                await self._connect_arms_server(source, offer)
        if stack := trial.task.stack:
            sandbox = stack_of(self.area.sandbox)
            self._journal.flags.update(sandbox.flags)
            # As in Harbor, an arm's server takes the place of the task's that has the same name.
            for own in (each for each in stack.servers if each.name not in self._journal.servers):
                self.connections.append(await _connect_container_server(own, stack, sandbox, self))
        if (of_task := trial.task.world.server) and trial.ready.arm.agent != "noop":
            connecting = connect_task_server(of_task, trial.services, self.area.placeholders)
            self.connections.append(await self.enter_async_context(connecting))

    def check(self) -> None:
        """Raise TrialError if a server showed what it should not have, or could not be reached."""
        journal = self._journal
        journal.refused |= self.area.refused
        for check in self._checks:
            check()
        for cause in journal.flags & {"server_refused", "server_disrupted"}:
            calls = (each for each in reversed(journal.events) if each["type"] == "tool")
            raise TrialError(cause, next((each["result"] for each in calls if each["error"]), ""))

    async def _connect_arms_server(self, source: "ServerSource", offer: "ServerOffer") -> None:
        server, task, events = source.launch.server, self._trial.task, self._journal.events
        self._journal.servers[server.name] = ServerUse(connected=False)
        connecting = self._trial.meter.server(source.connect(self.area))
        connection = await self.enter_async_context(connecting)
        self.callback(self._note_use, connection)
        if source.describe(connection).version != offer.version:
            self._journal.flags.add("tools_changed")
        self.connections.append(connection)
        checks = self._trial.services.server_checks
        written = checks.written_so_far(server)
        self.callback(checks.note_writes, connection, task, events)
        self._checks.append(partial(checks.check, source.launch, connection, task, events, written))

    def _note_use(self, connection: "Connection") -> None:
        journal, name = self._journal, connection.server.name
        if not (connection.alive or connection.server.shared):  # Another trial may be the cause.
            journal.flags.add("server_crashed")
        if connection.log.stray_line:
            journal.flags.add("server_stdout")
        log = connection.log.take()
        proxies = [client.proxies[name] for client in self.clients if name in client.proxies]
        connected = all(proxy.listed for proxy in proxies)
        has_model = any(client.uses_model for client in self.clients)
        is_offered = connected and has_model and not any(proxy.withheld for proxy in proxies)
        journal.servers[name] = ServerUse(
            connected=connected,
            offered=len(connection.tools) if is_offered else 0,
            called=sum(call.server == name for call in journal.calls),
            deferred=any(proxy.deferred for proxy in proxies),
            log=journal.attach(log.encode(), ".log") if log else None,
        )


@asynccontextmanager
async def connect_task_server(
    own: TaskServer, services: Services, placeholders: Mapping[str, str]
) -> AsyncIterator["Connection"]:
    from liftbench.servers.launch import prepare
    from liftbench.servers.source import ServerSource

    environ, work_area = services.settings.environ, services.sandboxes.work_area
    env = {**dict(own.env), **{name: environ[name] for name in own.keys}}
    async with work_area(sandboxed=False) as area:
        server = Server(own.name, area.folder, sys.executable, ("-P", "-m", own.module), env)
        async with (
            ServerSource(prepare(server, environ), services.settings, work_area) as source,
            source.connect(replace(area, placeholders=placeholders)) as connection,
        ):
            yield connection


async def _connect_container_server(
    own: OwnServer, stack: Stack, sandbox: StackSandbox, life: AsyncExitStack
) -> "Connection":
    from liftbench.servers.connection import Connection
    from liftbench.servers.session import Endpoint

    server = Server(own.name, Path(), transport=own.transport)
    if own.url:
        url = urlsplit(own.url)
        service = stack.service_at(url.hostname or "")
        assert service
        port = await life.enter_async_context(sandbox.forward(service.name, url.port or 80))
        near = url._replace(netloc=f"127.0.0.1:{port}").geturl()
        server = replace(server, url=near, headers={"Host": url.netloc, **dict(own.headers)})
    fault = None
    for legacy in (False, True):  # Some older servers die of the newer revision's first request.
        start = partial(sandbox.start, own.argv)
        connection = Connection(Endpoint(server, start, legacy, root=sandbox.workdir))
        life.push_async_callback(connection.close)
        try:
            await connection.wait_ready()
        except StartError as error:
            fault = error
        else:
            return connection
    raise TrialError("sandbox_error", f"the task's server {own.name} did not start: {fault}")
