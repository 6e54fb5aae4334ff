"""What the client and a worker process tell each other. Both run the same copy of this file."""

import pickle
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from liftbench.core.grading import Work
from liftbench.core.journal import Event, Usage
from liftbench.core.sandbox import AgentInstall, Platform
from liftbench.core.trial import Trial

if TYPE_CHECKING:
    from liftbench.servers.launch import Isolation
    from liftbench.servers.source import ServerOffer

_LENGTH = struct.Struct("!Q")


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


class Frames:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Any]:
        buffer = self._buffer
        buffer += chunk
        while len(buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            data = buffer[_LENGTH.size : end]
            del buffer[:end]
            yield pickle.loads(data)


# Messages to a worker. A field named `packed` is read with `file_transfer.unpack`.


@dataclass(frozen=True)
class Files:
    archive: bytes


@dataclass(frozen=True)
class Prepare:
    packed: bytes = field(repr=False)
    """The experiment, with only the tasks that preflight needs."""
    packages: Mapping[str, str]
    images: tuple[str, ...]
    dry_run: bool


@dataclass(frozen=True)
class Begin:
    number: int
    run_id: str
    packed: bytes
    """The planned trial."""


@dataclass(frozen=True)
class Cancel:
    number: int


@dataclass(frozen=True)
class Balance:
    spent: float
    unmetered: bool


@dataclass(frozen=True)
class DropImages:
    packed: bytes
    """The workspaces."""


# Messages to the client.


@dataclass(frozen=True)
class Note:
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class ProvenServer:
    offer: "ServerOffer"
    isolation: "Isolation"
    package_version: str | None


@dataclass(frozen=True)
class Ready:
    """What preflight found, as far as the plan needs it."""

    sandbox: str | None
    sandbox_reason: str | None
    servers: Mapping[str, list[ProvenServer]]
    installs: list[dict[Platform, AgentInstall]]
    """One for each of `Prepared.agents`."""
    set_aside: dict[str, str]
    images: tuple[str, ...]
    """The images that the client asked about and that the worker already has."""


@dataclass(frozen=True)
class PreflightFailed:
    reason: str
    is_usage: bool = False


@dataclass(frozen=True)
class Step:
    number: int
    event: Event
    usage: Usage


@dataclass(frozen=True)
class Record:
    number: int
    trial: Trial
    events: list[Event]
    artifacts: Mapping[str, bytes]
    work: Work | None
    is_last: bool
    """If not, the agent is done and grading begins."""


@dataclass(frozen=True)
class Charge:
    cost_usd: float | None


@dataclass(frozen=True)
class AskBalance:
    pass


@dataclass(frozen=True)
class Abort:
    cause: str
    detail: str
