"""A run's sandboxes, of the one kind that preflight chose, and their ways to the network."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from liftbench.core.arm import Server
from liftbench.core.gateway import GatewayAccess, GatewayPolicy, proxy_variables
from liftbench.core.journal import Journal
from liftbench.core.sandbox import (
    NO_INSTALL,
    AgentInstall,
    Command,
    Egress,
    Outcome,
    Sandbox,
    WorkArea,
)
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.sandboxes import Backend, Settings, files, history

if TYPE_CHECKING:  # It is slow to import.
    from liftbench.gateway.server import Gateway
    from liftbench.models.pool import ModelPool
    from liftbench.sandboxes.docker.environments import Environments

_ADDRESS = re.compile(
    r"(?:://(?:[^/@\s]*@)?|^|[=\s])([a-zA-Z0-9][\w.-]*)(?::(\d{2,5}))?(?=$|[/?\s])"
)
_USUAL_PORTS = {"postgres": 5432, "mysql": 3306, "redis": 6379, "mongodb": 27017, "bolt": 7687,
                "neo4j": 7687}  # fmt: skip
_THIS_MACHINE = ("localhost", "127.0.0.1", "host.docker.internal")
SETUP_SECONDS = 600


class RunNetwork(AsyncExitStack):
    """Starts a run's gateway, and gives sandboxes and servers their access to its proxy."""

    def __init__(self, models: "ModelPool | None", environ: Mapping[str, str]) -> None:
        super().__init__()
        self._models = models
        self._environ = environ
        self._gateway: Gateway | None = None
        self._starting = asyncio.Lock()

    async def gateway(self) -> "Gateway":
        """It is started on first use."""
        async with self._starting:
            if self._gateway is None:
                from liftbench.gateway.server import Gateway

                gateway = await self.enter_async_context(Gateway(self._models, self._environ))
                await gateway.start()
                self._gateway = gateway
        return self._gateway

    @asynccontextmanager
    async def reaching(self, sandbox: Sandbox, hosts: tuple[str, ...]) -> AsyncIterator[Sandbox]:
        """The same sandbox, whose commands can now reach these hosts through the proxy."""
        if not hosts:
            yield sandbox
            return
        policy = GatewayPolicy(models=(), max_calls=0, allowed_hosts=hosts)
        async with (await self.gateway()).admit(policy, Journal(), {}) as access:
            yield cast(Sandbox, _BehindProxy(sandbox, access))

    @asynccontextmanager
    async def without_forges_and_indexes(
        self, server: Server, area: WorkArea
    ) -> AsyncIterator[Egress]:
        """A network for the server that refuses code forges and package indexes.

        On repository tasks, those hold the fix.
        """
        hosts, ports = _named_by(server)
        local = [f"{name}:{port}" for name in _THIS_MACHINE for port in ports]
        # The wildcard covers no private address, so those that the settings name are listed.
        allowed = ("*", *(host for host in hosts if host not in _THIS_MACHINE), *local)
        policy = GatewayPolicy((), 0, allowed, refuse_forges=True, refuse_indexes=True)
        journal = Journal(refused=area.refused)
        async with (await self.gateway()).admit(policy, journal, {}) as access:
            yield Egress(access.proxy_port, access.token, tuple(sorted(ports)))


class _BehindProxy:
    """Wraps a sandbox so that its commands use the gateway's proxy."""

    def __init__(self, sandbox: Sandbox, access: GatewayAccess) -> None:
        self._sandbox = sandbox
        self._port = access.proxy_port
        self._env = proxy_variables(access.token, access.proxy_port) | {"NODE_USE_ENV_PROXY": "1"}

    async def run(self, command: Command) -> Outcome:
        env, reach = {**self._env, **command.env}, (*command.reach, self._port)
        return await self._sandbox.run(replace(command, env=env, reach=reach))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sandbox, name)


def _named_by(server: Server) -> tuple[set[str], set[int]]:
    """The hosts and ports in its settings, such as those of its database."""
    hosts, ports = set(), set()
    labelled = [*zip(["", *server.args], server.args, strict=False), *server.env.items()]
    for label, word in labelled:
        for host, port in _ADDRESS.findall(word):
            if port or "://" in word or "host" in f"{label}{word}".lower():
                hosts.add(host.lower())
            ports.update([int(port)] if port else [])
        if "port" in f"{label}{word}".lower():
            ports.update(map(int, re.findall(r"(?:^|=)(\d{2,5})$", word)))
        ports.update(p for scheme, p in _USUAL_PORTS.items() if re.search(f"{scheme}\\S*://", word))
    return hosts, {port for port in ports if port < 2**16}


@dataclass(frozen=True)
class Sandboxes:
    """Opens a run's sandboxes and work areas, with the backend that preflight chose."""

    settings: Settings
    network: RunNetwork
    backend: Backend | None = None
    """None if the run needs no sandbox, or has them all on a cluster."""
    name: str | None = None
    reason: str | None = None
    """Why this kind was chosen, if the user did not name it and it is not the usual one."""

    @property
    def images(self) -> "Environments | None":
        """The backend's store of images. None unless the backend is Docker."""
        return getattr(self.backend, "environments", None)

    @asynccontextmanager
    async def open(
        self,
        workspace: Workspace | None,
        agent_install: AgentInstall = NO_INSTALL,
        *,
        for_grading: bool = False,
        network: bool = False,
        image: str | None = None,
        allowed_hosts: tuple[str, ...] = (),
    ) -> AsyncIterator[Sandbox]:
        """A new sandbox, in which the workspace's set-up commands have run."""
        assert self.backend
        workspace = Workspace(image=image) if image else workspace
        workspace = replace(workspace or Workspace(), for_grading=for_grading, network=network)
        async with self.backend.open(workspace, agent_install) as sandbox:
            if workspace.checkout and workspace.recipe:
                built_at = workspace.recipe.checkout
                await history.place(
                    sandbox, workspace.checkout, built_at, self.settings, workspace.reverted_patch
                )
            for_agent = () if for_grading else workspace.before_agent
            for line in (*workspace.setup_commands, *for_agent):
                outcome = await sandbox.run(Command(["sh", "-c", line], timeout=SETUP_SECONDS))
                files.require(outcome, f"the set-up command `{line}`")
            async with self.network.reaching(sandbox, allowed_hosts) as connected:
                yield connected

    @asynccontextmanager
    async def work_area(
        self, task: Task | None = None, agent_install: AgentInstall = NO_INSTALL, *, sandboxed: bool
    ) -> AsyncIterator[WorkArea]:
        """A sandbox with the task's workspace, or else an empty folder on this machine."""
        async with AsyncExitStack() as stack:
            sandbox = None
            if sandboxed:
                opening = self.open(task.workspace if task else None, agent_install)
                sandbox = await stack.enter_async_context(opening)
            folder = sandbox.host_workdir if sandbox else None
            folder = folder or stack.enter_context(self.settings.scratch.folder()) / "work"
            yield WorkArea(folder, task.placeholders if task else {}, sandbox)

    async def environment_flags(self, task: Task) -> set[str]:
        """A trial is flagged if its task has an official image and does not run in it."""
        if not (task.workspace and task.workspace.recipe and task.workspace.recipe.published):
            return set()
        flag = await self.images.flag(task.workspace) if self.images else "generic_environment"
        return {flag} if flag else set()
