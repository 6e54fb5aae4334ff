"""What a trial may do through the gateway, which is a sandboxed agent's only way out."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from liftbench.core.arm import Model
from liftbench.core.errors import TrialError


@dataclass(frozen=True)
class GatewayPolicy:
    """What one trial may do through the gateway."""

    models: tuple[Model, ...]
    """The models that it may call, the arm's own first. All have one provider and endpoint."""
    max_calls: int
    allowed_hosts: tuple[str, ...] = ()
    """`name`, `*.suffix` or `*`, each with an optional `:port`."""
    refuse_forges: bool = False
    refuse_indexes: bool = False
    web_tools: bool = False
    """Whether the provider's own web tools may stay in a request."""


@dataclass
class GatewayAccess:
    """The token and addresses by which one trial reaches the gateway, until that trial ends."""

    token: str
    port: int
    proxy_port: int
    mcp_urls: Mapping[str, str] = field(default_factory=dict)
    """Each server's URL, by its name. They speak streamable HTTP and take the token as a bearer."""
    ending: TrialError | None = None
    """Why the gateway has stopped serving this trial. It outranks what the agent reports."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def end(self, why: TrialError) -> None:
        self.ending = self.ending or why
        self.ended.set()


def proxy_variables(token: str, port: int, direct_hosts: Sequence[str] = ()) -> dict[str, str]:
    """The variables that send a program's connections through the gateway's proxy."""
    proxy = f"http://trial:{token}@127.0.0.1:{port}"
    direct = ",".join(["127.0.0.1", "localhost", *direct_hosts])
    variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct}
    return variables | {name.upper(): value for name, value in variables.items()}
