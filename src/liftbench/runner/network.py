"""A run's gateway, and the limited networks that it gives to grading sandboxes and to servers."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from liftbench.core.arm import Server
from liftbench.core.gateway import GatewayAccess, GatewayPolicy, proxy_variables
from liftbench.core.journal import Journal
from liftbench.core.sandbox import Command, Egress, Outcome, Sandbox, WorkArea

if TYPE_CHECKING:  # Each is slow to import, and many runs need neither.
    from liftbench.gateway.server import Gateway
    from liftbench.models.pool import ModelPool

_ADDRESS = re.compile(
    r"(?:://(?:[^/@\s]*@)?|^|[=\s])([a-zA-Z0-9][\w.-]*)(?::(\d{2,5}))?(?=$|[/?\s])"
)
_USUAL_PORTS = {"postgres": 5432, "mysql": 3306, "redis": 6379, "mongodb": 27017, "bolt": 7687,
                "neo4j": 7687}  # fmt: skip
_THIS_MACHINE = ("localhost", "127.0.0.1", "host.docker.internal")


class Network(AsyncExitStack):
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
        """On repository tasks a server's network leaves out the places that hold the fix."""
        hosts, ports = _named_by(server)
        local = [f"{name}:{port}" for name in _THIS_MACHINE for port in ports]
        # The wildcard covers no private address, so those that the settings name are listed.
        allowed = ("*", *(host for host in hosts if host not in _THIS_MACHINE), *local)
        policy = GatewayPolicy((), 0, allowed, refuse_forges=True, refuse_indexes=True)
        journal = Journal(refused=area.refused)
        async with (await self.gateway()).admit(policy, journal, {}) as access:
            yield Egress(access.proxy_port, access.token, tuple(sorted(ports)))


class _BehindProxy:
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
