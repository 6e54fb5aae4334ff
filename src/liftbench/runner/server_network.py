"""On repository tasks a server's network leaves out the places that hold the released fix."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from liftbench.core.arm import Server
from liftbench.core.gateway import GatewayPolicy
from liftbench.core.journal import Journal
from liftbench.core.sandbox import Egress, WorkArea
from liftbench.gateway.server import Gateway

_ADDRESS = re.compile(
    r"(?:://(?:[^/@\s]*@)?|^|[=\s])([a-zA-Z0-9][\w.-]*)(?::(\d{2,5}))?(?=$|[/?\s])"
)
_USUAL_PORTS = {"postgres": 5432, "mysql": 3306, "redis": 6379, "mongodb": 27017, "bolt": 7687,
                "neo4j": 7687}  # fmt: skip
_THIS_MACHINE = ("localhost", "127.0.0.1", "host.docker.internal")


@asynccontextmanager
async def without_forges_and_indexes(
    server: Server, environ: Mapping[str, str], area: WorkArea
) -> AsyncIterator[Egress]:
    hosts, ports = _named_by(server)
    local = [f"{name}:{port}" for name in _THIS_MACHINE for port in ports]
    # The wildcard covers no private address, so those that the settings name are listed.
    allowed = ("*", *(host for host in hosts if host not in _THIS_MACHINE), *local)
    terms = GatewayPolicy((), 0, allowed, refuse_forges=True, refuse_indexes=True)
    async with Gateway(None, environ) as gateway:
        await gateway.start()
        async with gateway.admit(terms, Journal(refused=area.refused), {}) as access:
            yield Egress(access.proxy_port, access.token, tuple(sorted(ports)))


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
