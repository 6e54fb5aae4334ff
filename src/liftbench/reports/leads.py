"""Leads on why an arm won or lost, as reports show them. `features/explanation` finds them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rich.text import Text

from liftbench.core.text import count
from liftbench.reports.layout import text

About = Literal["difference", "failure", "count"]
TITLE = "Why, and what to try"


@dataclass(frozen=True)
class Example:
    """A trial that shows a lead, and another of the same task to set beside it.

    A trial's steps are its tool calls, counted from 1, and then its last reply.
    """

    task: str
    arm: str
    attempt: int
    seen_at: int | None = None
    other_arm: str | None = None
    other_attempt: int | None = None
    parts_at: int | None = None
    """The first step at which the two differ. None if their steps were not recorded."""

    def __str__(self) -> str:
        words = f"{self.task}/{self.arm}/{self.attempt}"
        if self.seen_at and self.seen_at != self.parts_at:
            words += f" at step {self.seen_at}"
        if self.other_arm is not None:
            words += f", beside {self.task}/{self.other_arm}/{self.other_attempt}"
        return words + (f"; they part at step {self.parts_at}" if self.parts_at else "")


@dataclass(frozen=True)
class Tally:
    """How many of one arm's trials show a lead's pattern."""

    trials: int
    """All of the arm's scored trials that were read."""
    showing: int
    failed: int
    """How many of those that show it did not pass."""


@dataclass(frozen=True)
class Lead:
    """A pattern in an arm's trials that may explain why it won or lost."""

    kind: str
    about: About
    """What holds beyond chance: that arms differ in it, that it goes with failure, or neither."""
    arm: str
    tool: str | None
    summary: str
    advice: str
    counts: Mapping[str, Tally]
    trials: Sequence[str] = ()
    """Some of the trials that show it, as TASK/ARM/ATTEMPT, with failed ones first."""
    examples: Sequence[Example] = ()


@dataclass(frozen=True)
class Leads:
    shown: Sequence[Lead] = ()
    more: int = 0
    held_back: int = 0
    """How many patterns were seen, but too seldom or too weakly to tell from chance."""
    tasks_read: int = 0
    tasks: int = 0

    @property
    def caveat(self) -> str:
        words = "These are leads, not proven causes."
        if self.tasks_read < self.tasks:
            part = f"{self.tasks_read:,} of the {count(self.tasks, 'task')}"
            return f"{words} They are from {part}; `liftbench explain` reads all."
        return words + (f" `liftbench explain` has {self.more:,} more." if self.more else "")


def show_leads(leads: Leads, examples: int = 1) -> Iterator[Text]:
    if not leads.shown:
        return
    yield from (text(""), text(TITLE, "bold"))
    for number, lead in enumerate(leads.shown, 1):
        yield text(f"({number}) {lead.summary}")
        yield text(f"    Try: {lead.advice}")
        yield from (text(f"    See: {example}.") for example in lead.examples[:examples])
    yield text(leads.caveat, "dim")
