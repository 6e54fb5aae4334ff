"""A task or a suite's case on its way to a file, and the reasons for which one is dropped."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

Reason = Literal[
    "malformed",
    "duplicate",
    "echoes a tool",
    "does not run",
    "wrong answer",
    "unstable",
    "guessable",
    "ambiguous",
    "one step",
    "second solution disagrees",
    "could not be checked",
]


@dataclass(frozen=True)
class Draft:
    row: dict[str, Any]
    """A benchmark's row without its id, or a suite's case."""
    note: str = ""
    """A comment for whoever reads the file, such as the query that gave the answer."""
    solution: str = ""
    """Two drafts with the same text here are one task, however they are worded."""

    @property
    def question(self) -> str:
        return str(self.row.get("question") or self.row.get("input_prompt") or "")


@dataclass(frozen=True)
class Dropped:
    """The question of a draft that was rejected, and why."""

    question: str
    reason: Reason
    detail: str


class UnfitDraftError(Exception):
    def __init__(self, reason: Reason, detail: object) -> None:
        super().__init__(" ".join(str(detail).split())[:400])
        self.reason: Reason = reason

    def of(self, question: str) -> Dropped:
        return Dropped(question, self.reason, str(self))


def tally(dropped: Iterable[Dropped]) -> str:
    """A sentence that says how many drafts each filter dropped."""
    counts = Counter(each.reason for each in dropped)
    listed = ", ".join(f"{reason}: {number:,}" for reason, number in counts.most_common())
    return f"Dropped {counts.total():,} ({listed})." if counts else "Dropped none."
