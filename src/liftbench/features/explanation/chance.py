"""Exact tests with the task as their unit, and the correction for making many of them."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import NamedTuple

from liftbench.analysis.verdicts import ALPHA, in_units, sign_flip_p

GroupOf = Callable[[str], str]


class Test(NamedTuple):
    """The result of a statistical test."""

    p: float
    least: float
    """The smallest p that this much data could have given."""

    def two_sided(self) -> "Test":
        return Test(min(1.0, 2 * self.p), min(1.0, 2 * self.least))


def above_zero(by_task: Mapping[str, float], group_of: GroupOf) -> Test:
    """A one-sided sign-flip test of whether the values, summed by group, lean above zero."""
    totals: defaultdict[str, float] = defaultdict(float)
    for task, value in by_task.items():
        totals[group_of(task)] += value
    largest = max([1.0, *map(abs, totals.values())])
    values = [value / largest for value in totals.values() if abs(value) > 1e-9]
    least = 0.5 ** len(values)
    # Within one standard deviation of zero no test passes, and the exact one takes time.
    if sum(values) <= math.hypot(*values):
        return Test(1.0, least)
    return Test(sign_flip_p(Counter(map(in_units, values))) / 2, least)


def more_often(these: Mapping[str, bool], those: Mapping[str, bool], group_of: GroupOf) -> Test:
    """Fisher's test of whether more of `these` tasks are true. Only one task of a group counts."""
    cells = {group_of(t): (side is these, side[t]) for side in (those, these) for t in side}
    table = Counter(cells.values())
    drawn, true = table[True, True] + table[True, False], table[True, True] + table[False, True]
    total, most = len(cells), min(drawn, true)

    def chance_of(hits: int) -> float:
        ways = _log_choose(true, hits) + _log_choose(total - true, drawn - hits)
        return math.exp(ways - _log_choose(total, drawn))

    return Test(sum(map(chance_of, range(table[True, True], most + 1))), chance_of(most))


def all_of(*tests: Test) -> Test:
    """The test of a claim that needs all these tests to pass. It has their largest p-value."""
    return Test(max(test.p for test in tests), max(test.least for test in tests))


def threshold(tests: Iterable[Test]) -> float:
    """The p to reach so that chance passes any of the tests at most 5% of the time.

    This is Tarone's form of Bonferroni's correction, which does not count tests with too little
    data ever to pass.
    """
    leasts = sorted(test.least for test in tests)
    return next(ALPHA / k for k in count(1) if bisect_right(leasts, ALPHA / k) <= k)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
