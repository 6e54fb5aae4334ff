"""Turns per-task differences into a verdict."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import NormalDist

from liftbench.analysis.interval import Differences
from liftbench.analysis.sign_flip import sign_flip_p
from liftbench.core.comparison import Verdict

ALPHA = 0.05

# In these units the mean of up to 30 attempts is whole, and 2/3 - 1/3 equals 1/3.
_UNITS = math.lcm(*range(1, 31))


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    lift: float
    low: float
    high: float
    p_value: float
    p_unadjusted: float
    differences: Differences | None = None
    """Set only by the fixed-size test."""


VerdictTest = Callable[[Iterable[float], int, float], Finding]


def in_units(difference: float) -> int:
    return round(difference * _UNITS)


def confidence(comparisons: int) -> float:
    """Bonferroni's correction: unlike Holm's, it has intervals that match its tests."""
    return 1 - ALPHA / comparisons


def critical_z(comparisons: int) -> float:
    return NormalDist().inv_cdf((1 + confidence(comparisons)) / 2)


def judge_fixed_size(per_task: Iterable[float], comparisons: int, margin: float) -> Finding:
    """Judge one of a run's comparisons from its differences, of which there is at least one."""
    counts = Counter(map(in_units, per_task))
    tasks = counts.total()
    lift = sum(units * count for units, count in counts.items()) / (tasks * _UNITS)
    p_unadjusted = sign_flip_p(counts)
    p_value = min(1.0, p_unadjusted * comparisons)

    differences = Differences({units / _UNITS: count for units, count in counts.items()})
    z = critical_z(comparisons)
    low = max(-1.0, lift - differences.reach(-1, tasks, z))
    high = min(1.0, lift + differences.reach(1, tasks, z))
    if p_value >= ALPHA:
        # The exact test has the last word on zero, so an interval without zero implies p < ALPHA.
        low, high = min(low, 0.0), max(high, 0.0)
    return Finding(
        verdict_of(low, high, margin), lift, low, high, p_value, p_unadjusted, differences
    )


def verdict_of(low: float, high: float, margin: float) -> Verdict:
    if -margin <= low and high <= margin:
        return "no_difference"
    if low > 0:
        return "helps"
    if high < 0:
        return "hurts"
    return "inconclusive"
