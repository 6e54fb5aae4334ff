"""What a sequential run stores beyond a fixed-size one. docs/early-stopping.md gives the method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from liftbench.core.trial import Run

KEY = "sequential"
"""The key in a run's metadata."""


@dataclass(frozen=True)
class TaskSequence:
    order: Sequence[str]
    """Every planned task, in the order in which evidence is read."""
    left_out: Sequence[str] = ()
    """The extended fixed-size run's tasks. Testing them twice would raise false positives."""
    extends: str | None = None

    def as_metadata(self) -> dict[str, Any]:
        lists = {"order": list(self.order), "left_out": list(self.left_out)}
        return {KEY: {**lists, "extends": self.extends}}


def sequence_of(run: Run) -> TaskSequence | None:
    """None for a run of fixed size."""
    if not (stored := run.metadata.get(KEY)):
        return None
    return TaskSequence(stored["order"], stored["left_out"], stored["extends"])
