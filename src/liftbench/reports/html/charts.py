"""Computes the positions in a chart. They are percentages, so a chart fits any width."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from liftbench.core.causes import MAX_ERROR_RATE
from liftbench.core.comparison import ArmSummary
from liftbench.reports import wording as say

_MOST_STEPS = 5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def share(self, value: float) -> float:
        """The value's position on the axis, from 0 to 1. One beyond the axis is put at its end."""
        return min(1, max(0, (value - self.low) / (self.high - self.low)))

    def across(self, value: float) -> str:
        return f"{self.share(value):.2%}"

    def up(self, value: float) -> str:
        return f"{1 - self.share(value):.2%}"

    def span(self, size: float) -> str:
        return f"{size / (self.high - self.low):.2%}"


def axis(values: Iterable[float], label: Callable[[float], str], least: float = 0) -> Axis:
    """An axis that includes zero, with round steps of at least `least`."""
    known = [0.0, *values]
    low, high = min(known), max(known)
    rough = max((high - low) / _MOST_STEPS, least) or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 2.5, 5, 10) if size * power >= rough)
    first = math.floor(round(low / step, 6))
    last = max(math.ceil(round(high / step, 6)), first + 1)
    ticks = [(number * step, label(number * step)) for number in range(first, last + 1)]
    return Axis(first * step, last * step, ticks)


RATES = axis([1], say.percent, 0.25)


def score_of(arm: ArmSummary) -> float | None:
    """The arm's score, or None if it had too many errors for a verdict."""
    return arm.score if arm.error_rate <= MAX_ERROR_RATE else None
