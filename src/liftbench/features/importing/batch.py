"""What a reader finds in a file, before scores are chosen, tasks paired and arms formed."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationError

from liftbench.core.errors import UsageError
from liftbench.core.journal import Event
from liftbench.core.text import is_secret_name
from liftbench.core.trial import Trial

TOOL_ERROR = "imported_error"
"""The key of `CAUSES` for an error of which the other tool tells no more than a message."""
MAX_AMOUNT = 10**12
Count = Annotated[int, Field(ge=0, le=MAX_AMOUNT)]
Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT)]


def _plausible(moment: datetime) -> datetime:
    """Refuses a date before 1970 or after 2999, since extreme ones break time-zone conversion."""
    if not 1970 <= moment.year < 3000:
        raise ValueError("the date is out of range")
    return moment


Moment = Annotated[datetime, AfterValidator(_plausible)]


class UnscoredError(UsageError):
    """The file has no results to give. In a folder it is passed over, with a warning."""


@dataclass(slots=True)
class Outcome:
    """One imported trial, with its events and the scores that its file offers."""

    trial: Trial
    scores: Mapping[str, Any] | None = None
    """The values to choose the score from. None if the trial's status is already final."""
    question: str | None = None
    """A digest of what was asked, where the file holds that."""
    events: Sequence[Event] = ()


@dataclass(eq=False)
class Batch:
    """The trials that one system made in one file."""

    tool: str
    path: Path
    name: str
    """The default name of its arm."""
    setup: tuple[str, ...]
    """What identifies the system. Only batches that agree in it may form one arm."""
    outcomes: list[Outcome]
    benchmark: str | None = None
    agent: str | None = None
    model: str | None = None
    variants: tuple[str, ...] = ()
    """Further names that may tell it from batches of the same name, the most telling first."""
    started: float | None = None
    default_score: str | None = None
    execution: str | None = None
    """Of batches that share this id, the latest holds all the trials of the others."""
    warnings: list[str] = field(default_factory=list)
    only_passes: bool = False
    """Whether the file names only the tasks that passed."""
    total: int | None = None
    """How many tasks such a file says were run."""
    plan: dict[str, Any] | None = None
    """The arm's description, if it comes from a run of liftbench or mcpbr."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """Maps each task that repeats another to that other task."""
    related: Mapping[str, str] = field(default_factory=dict)
    """Maps a task to the first of the tasks that it is related to."""
    artifacts: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def tasks(self) -> set[str]:
        return {outcome.trial.task for outcome in self.outcomes}


def digest_of(*parts: Any) -> str:
    return sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def as_settings(values: Any) -> str:
    """Settings as an arm's name, without any that may be a key."""
    pairs = sorted(values.items()) if isinstance(values, dict) else []
    shown = (
        f"{k}={as_text(v)}" for k, v in pairs if not is_secret_name(k) and "://" not in as_text(v)
    )
    return "+".join(shown) or "default"


def without_provider(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2]


def total_cost(costs: Iterable[float | None]) -> float | None:
    """An unknown cost makes the sum unknown."""
    costs = list(costs)
    return None if None in costs else math.fsum(filter(None, costs))


def price_unanswered_errors(outcomes: Sequence[Outcome]) -> None:
    """Sets the cost to 0 for errors that used no tokens, if any of these trials has a cost.

    A trial that failed before any model replied cost nothing.
    """
    if any(outcome.trial.cost_usd for outcome in outcomes):
        for outcome in outcomes:
            trial = outcome.trial
            if trial.status == "error" and trial.cost_usd is None and not trial.tokens.total:
                outcome.trial = replace(trial, cost_usd=0.0)


@contextmanager
def checking(place: object, what: str) -> Iterator[None]:
    """Turns a file's wrong shape into a message that names the key at fault."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "as a whole"
        raise UsageError(f"{place}: not a whole {what}: {key}: {first['msg']}") from None
    except RecursionError:
        raise UsageError(f"{place}: it is nested too deeply") from None
