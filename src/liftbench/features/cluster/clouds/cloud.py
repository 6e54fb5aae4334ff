"""What each cloud has to do, and what its workers have to install."""

import re
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version
from typing import Any

PORT = 8786
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_NOT_FOR_WORKERS = {"dev", "demo", "notify", "azure", "aws", "gcp", "kubernetes"}
_ALSO_PINNED = ("anthropic", "openai", "dask", "cloudpickle", "msgpack", "tornado")


@dataclass(frozen=True)
class Resource:
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Cloud(ABC):
    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name = name
        """All that it creates is named or tagged with this."""
        self.options = dict(options)
        self.is_wanted = True
        self.access = ""
        """Tells the user how to reach machines that were kept."""

    @abstractmethod
    def plan(self) -> list[str]:
        """What `create` would make. It asks the cloud nothing."""

    @abstractmethod
    async def sign_in(self) -> dict[str, Any]:
        """Returns the options that `find` and `delete` need, with the account's defaults filled."""

    @abstractmethod
    async def create(self, security: Any) -> None: ...

    @abstractmethod
    async def reach(self, stack: AsyncExitStack) -> str:
        """The scheduler's address, which is good for as long as `stack` is open."""

    @abstractmethod
    async def find(self) -> list[Resource]:
        """The resources that exist, in the order in which they can be deleted."""

    @abstractmethod
    async def delete(self, resources: Sequence[Resource]) -> None: ...


def requirements() -> list[str]:
    """liftbench's dependencies, and those of each extra that is installed, at this machine's
    versions. liftbench is not among them: no index has it, and the client sends its own copy."""
    by_extra: defaultdict[str, list[str]] = defaultdict(list)
    for line in requires("liftbench") or ():
        extra = re.search(r"extra == ['\"]([\w-]+)", line)
        by_extra[extra[1] if extra else ""].append(re.split(r"[^\w.,\[\]-]", line)[0])
    pins = []
    groups = [names for extra, names in by_extra.items() if extra not in _NOT_FOR_WORKERS]
    for names in (*groups, ["distributed", *_ALSO_PINNED]):
        with suppress(PackageNotFoundError):
            pins += [f"{name}=={version(name.partition('[')[0])}" for name in names]
    return sorted({pin for pin in pins if not pin.startswith("liftbench")})


def dask_command(role: str, keys: str) -> list[str]:
    """Dask serves plain HTTP even without a dashboard, so that is kept to loopback."""
    tls = [
        f"--tls-ca-file={keys}/cert.pem",
        f"--tls-cert={keys}/cert.pem",
        f"--tls-key={keys}/key.pem",
    ]
    own = (
        [f"--port={PORT}"]
        if role == "scheduler"
        else ["--no-nanny", "--nthreads=1", "--memory-limit=0", "--death-timeout=1800"]
    )
    return [role, "--protocol=tls", *tls, "--no-dashboard", "--dashboard-address=127.0.0.1:0", *own]
