"""A score interval for the mean of differences that lie between -1 and 1.

A candidate mean is judged by the variance of the likeliest distribution that has that mean,
not by the variance seen. That distribution may put weight on a total loss (or win) that the
sample missed, which is why a small or unanimous sample still gets a wide interval. With
differences of -1, 0 and 1 this is Tango's interval, with a continuity correction.

A sample can miss an extreme on one side only, so the full allowance is more cautious than 95%
needs. Where the sample's own variance is smaller, that is used, down to a fixed share.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

_GRID = 100
"""Many distinct differences are rounded to this many steps on each side of 0, for speed."""
_TRACE = 1e-18
_LEAST_SHARE = 5 / 6
"""This turns a two-sided 95% allowance into a one-sided 96.3%. benchmarks/calibration.py checks it."""


class Differences:
    """How the per-task differences are distributed, apart from how many tasks there are."""

    def __init__(self, weights: Mapping[float, float], steady: float = 0.0) -> None:
        """`steady` is a part of the variance that is known not to come from chance."""
        self._steady = steady
        total = sum(weights.values())
        shares = {value: weight / total for value, weight in weights.items()}
        self.mean = math.fsum(value * share for value, share in shares.items())
        self.mean_square = math.fsum(value * value * share for value, share in shares.items())
        self.step = min((abs(value) for value in shares if value), default=0.0)
        self.shares = shares if len(shares) <= 2 * _GRID + 1 else _spread_on_grid(shares)

    def reach(self, side: int, tasks: float, z: float, least_share: float = _LEAST_SHARE) -> float:
        """How far the interval extends below (side -1) or above (side 1) the mean."""

        def rejected(gap: float, allowed: float) -> bool:
            return self._deviations(gap, self._variance(gap, allowed, least_share), tasks) > z

        return self._move_mean(side, rejected)[0]

    def one_sided_reach(self, tasks: float, z: float) -> float:
        """How far below the mean a bound lies that guards that side alone. `z` is two-sided."""
        return self.reach(-1, tasks, z * math.sqrt(_LEAST_SHARE), least_share=1)

    def deviations_from_zero(self, tasks: float) -> float:
        """The z-score by which the interval judges a mean of zero."""
        return max(0.0, self._deviations(abs(self.mean), self._variance_at(0), tasks))

    def tasks_to_exclude(self, value: float, z: float) -> float:
        """How many tasks like these it takes for the interval to leave `value` out."""
        return tasks_to_resolve(abs(value - self.mean), self._variance_at(value), self.step / 2, z)

    def _deviations(self, gap: float, variance: float, tasks: float) -> float:
        return (gap - self.step / 2 / tasks) / math.sqrt(max(variance, _TRACE) / tasks)

    def _variance_at(self, value: float) -> float:
        distance = abs(value - self.mean)
        side = 1 if value > self.mean else -1
        _, allowed = self._move_mean(side, lambda gap, _: gap >= distance)
        return self._variance(distance, allowed, _LEAST_SHARE)

    def _variance(self, gap: float, allowed: float, least_share: float) -> float:
        seen = self.mean_square - self.mean**2 + gap**2
        variance = min(allowed, max(seen, allowed * least_share))
        # Rare flips that the sample missed would add this much, whatever else is steady.
        return max(variance - self._steady, min(variance, gap * (1 - gap)), variance / 4)

    def _move_mean(
        self, side: int, far_enough: Callable[[float, float], bool]
    ) -> tuple[float, float]:
        """Move the mean toward `side` until `far_enough(gap, variance)`, and return those two.

        The likeliest distributions weight each value by 1 / (its distance from that side's bound +
        slack). Their mean and variance both follow from the harmonic mean of those denominators.
        """
        rooms = [(1 - side * value, share) for value, share in self.shares.items()]
        rooms.append((0.0, _TRACE))  # Lets weight gather on an extreme that was never seen.
        mean_room = 1 - side * self.mean

        def moved(log_slack: float) -> tuple[float, float]:
            slack = math.exp(log_slack)
            harmonic = 1 / sum([share / (room + slack) for room, share in rooms])
            gap = max(0.0, mean_room + slack - harmonic)
            return gap, gap * harmonic

        return moved(first_true(lambda log_slack: far_enough(*moved(log_slack)), 12, -80))


def tasks_to_resolve(distance: float, variance: float, correction: float, z: float) -> float:
    """The n at which distance - correction / n = z * sqrt(variance / n)."""
    if distance == 0:
        return math.inf
    noise = z * math.sqrt(variance)
    return ((noise + math.sqrt(noise**2 + 4 * distance * correction)) / (2 * distance)) ** 2


def _spread_on_grid(shares: Mapping[float, float]) -> dict[float, float]:
    """Split each share between two grid points: the mean stays and the variance can only grow."""
    spread: dict[float, float] = defaultdict(float)
    for value, share in shares.items():
        below, part = divmod(value * _GRID, 1)
        spread[below / _GRID] += share * (1 - part)
        if part:
            spread[(below + 1) / _GRID] += share * part
    return spread


def first_true(holds: Callable[[float], bool], start: float, end: float, steps: int = 40) -> float:
    """Where `holds` turns true on the way from `start` to `end`; `end` if it never does."""
    for _ in range(steps):
        middle = (start + end) / 2
        if holds(middle):
            end = middle
        else:
            start = middle
    return end
