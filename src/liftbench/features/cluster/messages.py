"""What the client and a worker process tell each other. Both run the same copy of this file."""

import pickle
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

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
    """Splits a stream of bytes back into the messages that were sent."""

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


class Files(NamedTuple):
    archive: bytes


@dataclass(frozen=True)
class Prepare:
    """Tells a worker to run preflight."""

    packed: bytes = field(repr=False)
    """The experiment, with only the tasks that preflight needs."""
    packages: Mapping[str, str]
    images: tuple[str, ...]
    dry_run: bool


class Begin(NamedTuple):
    """Tells a worker to run one try of a trial. Later messages name that try by `number`."""

    number: int
    run_id: str
    packed: bytes
    """The planned trial."""


class Cancel(NamedTuple):
    number: int


class Balance(NamedTuple):
    """The answer to `AskBalance`: the run's spend in USD, and whether some of it is unknown."""

    spent: float
    unmetered: bool


class DropImages(NamedTuple):
    packed: bytes
    """The workspaces."""


# Messages to the client.


class Note(NamedTuple):
    """A line or a warning for the client to show to the user."""

    text: str
    is_warning: bool = False


class ProvenServer(NamedTuple):
    """What a worker's preflight found out about one server."""

    offer: "ServerOffer"
    isolation: "Isolation"
    package_version: str | None


class Ready(NamedTuple):
    """What preflight found, as far as the plan needs it."""

    sandbox: str | None
    sandbox_reason: str | None
    servers: Mapping[str, list[ProvenServer]]
    installs: list[dict[Platform, AgentInstall]]
    """One for each of `Prepared.agents`."""
    set_aside: dict[str, str]
    images: tuple[str, ...]
    """The images that the client asked about and that the worker already has."""


class PreflightFailed(NamedTuple):
    reason: str
    is_usage: bool = False


class TrialEvent(NamedTuple):
    number: int
    event: Event
    usage: Usage


class Record(NamedTuple):
    """A worker's report of the try `number`, with its events and artifacts."""

    number: int
    trial: Trial
    events: list[Event]
    artifacts: Mapping[str, bytes]
    work: Work | None
    is_last: bool
    """If not, the agent is done and grading begins."""


class Charge(NamedTuple):
    """Adds the cost of a model call on a worker to the client's ledger."""

    cost_usd: float | None


class AskBalance(NamedTuple):
    """Asks the client what the whole run has spent, so that a worker can keep to the budget."""


class Abort(NamedTuple):
    """Tells the client to stop the run, because the model's provider has stopped answering."""

    cause: str
    detail: str
