"""A sandbox without network whose commands can reach a few named hosts through a proxy."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, cast

from liftbench.core.gateway import GatewayAccess, GatewayPolicy
from liftbench.core.journal import Journal
from liftbench.core.sandbox import Command, Outcome, Sandbox


class _BehindProxy:
    def __init__(self, sandbox: Sandbox, access: GatewayAccess) -> None:
        self._sandbox = sandbox
        self._port = access.proxy_port
        proxy = access.proxy_url
        variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost"}
        self._env = variables | {name.upper(): value for name, value in variables.items()}
        self._env["NODE_USE_ENV_PROXY"] = "1"

    async def run(self, command: Command) -> Outcome:
        env, reach = {**self._env, **command.env}, (*command.reach, self._port)
        return await self._sandbox.run(replace(command, env=env, reach=reach))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sandbox, name)


@asynccontextmanager
async def reaching(
    sandbox: Sandbox, hosts: tuple[str, ...], environ: Mapping[str, str]
) -> AsyncIterator[Sandbox]:
    """Without any hosts, it is the sandbox as it was."""
    if not hosts:
        yield sandbox
        return
    from liftbench.gateway.server import Gateway  # It is slow to import.

    async with Gateway(None, environ) as gateway:
        await gateway.start()
        terms = GatewayPolicy(models=(), max_calls=0, allowed_hosts=hosts)
        async with gateway.admit(terms, Journal(), {}) as access:
            yield cast(Sandbox, _BehindProxy(sandbox, access))
