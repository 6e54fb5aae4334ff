"""A test and an interval that hold however often they are looked at.

To test a candidate mean, stake a share of one's wealth on each difference falling above it. If
the candidate is true the game is fair, and by Ville's inequality the wealth ever grows k-fold with
a chance of at most 1/k. A second player bets on below. The interval is the candidates against
which neither is rich enough, so it cannot disagree with the test.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat

from liftbench.analysis.history import EQUAL, Weight
from liftbench.analysis.interval import first_true
from liftbench.analysis.verdicts import ALPHA, Finding, in_units
from liftbench.core.comparison import Verdict

# Each stake, and the share of the first wealth that plays it throughout. Small stakes win only
# on small lifts, in runs long enough to make up for a small share.
_STAKES = {
    0.98: 0.08,
    0.85: 0.10,
    0.7: 0.16,
    0.55: 0.22,
    0.4: 0.22,
    0.27: 0.11,
    0.17: 0.05,
    0.1: 0.03,
    0.05: 0.015,
    0.025: 0.01,
    0.01: 0.005,
}
_GRID = 120
"""Differences are put on this many steps a side, which is exact for up to 6 attempts."""
_ABOVE, _BELOW = 1, -1
_ONE_SIDED = math.log(2)
"""A claim about one side alone needs half the wealth."""


class AnytimeTest:
    """A betting test of one comparison's differences, valid however often it is looked at.

    Adding a difference and reading the verdict take constant time.
    """

    def __init__(self, comparisons: int, margin: float) -> None:
        self.tasks: float = 0
        self._comparisons = comparisons
        self._margin = margin
        self._goal = math.log(2 * comparisons / ALPHA)
        self._units: float = 0
        self._total_weight: float = 0
        self._tally: dict[tuple[int, float, float], float] = defaultdict(float)
        """How often each step occurred, with which weight, and with which greatest weight."""
        games = ((_ABOVE, 0.0), (_BELOW, 0.0), (_ABOVE, -margin), (_BELOW, margin))
        self._log_gains = {game: [0.0] * len(_STAKES) for game in games}

    def add(self, difference: float, times: float = 1, weight: Weight = EQUAL) -> None:
        self.tasks += times
        self._total_weight += times * weight.in_mean
        self._units += times * weight.in_mean * in_units(difference)
        for step, part in _on_grid(difference):
            share, kind = part * times, (step, weight.in_test, weight.most)
            self._tally[kind] += share
            for game, gains in self._log_gains.items():
                gains[:] = [a + share * b for a, b in zip(gains, _gains(*kind, *game), strict=True)]

    @property
    def verdict(self) -> Verdict:
        return self._verdict_at(1.0)

    @property
    def lift(self) -> float:
        return max(-1.0, min(1.0, self._units / (self._total_weight * in_units(1))))

    @property
    def is_as_good(self) -> bool:
        """Whether a loss beyond the margin is ruled out. Only one side is tested."""
        return self._is_beyond(_ABOVE, -self._margin, 1.0, self._goal - _ONE_SIDED)

    def finding(self) -> Finding:
        """The verdict so far, with the lift, its interval and p. Needs at least one difference."""
        lift = self.lift
        richest = max(_log_wealth(self._log_gains[side, 0.0]) for side in (_ABOVE, _BELOW))
        p_unadjusted = min(1.0, 2 * math.exp(-max(richest, 0.0)))
        p_value = min(1.0, p_unadjusted * self._comparisons)
        low, high = (self._end(side, lift, self._goal) for side in (_ABOVE, _BELOW))
        at_least = self._end(_ABOVE, lift, self._goal - _ONE_SIDED)
        return Finding(self.verdict, lift, low, high, p_value, p_unadjusted, at_least)

    def more_tasks(self, *, is_cheaper: bool | None = None) -> float:
        """Further tasks until a verdict, if they turn out like those so far. May be infinite.

        With `is_cheaper` it counts until a decision, which one end of the interval can give.
        """

        def is_enough(log_scale: float) -> bool:
            scale, margin = math.exp(log_scale), self._margin
            if is_cheaper and self._is_beyond(_ABOVE, -margin, scale, self._goal - _ONE_SIDED):
                return True
            if is_cheaper is False and self._is_beyond(_BELOW, margin, scale, self._goal):
                return True
            return self._verdict_at(scale) != "inconclusive"

        most = math.log(1e9 / self.tasks)
        if not is_enough(most):
            return math.inf
        return self.tasks * math.expm1(first_true(is_enough, 0, most))

    def _verdict_at(self, scale: float) -> Verdict:
        """The verdict if there were `scale` times as many tasks like these."""

        def is_beyond(side: int, mean: float) -> bool:
            return self._is_beyond(side, mean, scale, self._goal)

        if is_beyond(_ABOVE, -self._margin) and is_beyond(_BELOW, self._margin):
            return "no_difference"
        if is_beyond(_ABOVE, 0.0):
            return "helps"
        return "hurts" if is_beyond(_BELOW, 0.0) else "inconclusive"

    def _is_beyond(self, side: int, mean: float, scale: float, goal: float) -> bool:
        gains = self._log_gains[side, mean]
        # A mixture is no richer than its best part, so most calls skip the exponentials.
        return max(gains) * scale >= goal and _log_wealth([gain * scale for gain in gains]) >= goal

    def _end(self, side: int, lift: float, goal: float) -> float:
        """One end of the interval: the lower for `_ABOVE`, the upper for `_BELOW`.

        Betting on above rules out low means, the more surely the lower they are.
        """

        def is_ruled_out(mean: float) -> bool:
            gains = [0.0] * len(_STAKES)
            for (step, weight, most), tasks in self._tally.items():
                odds, stakes = _odds(step, side, mean), _stakes(weight, most)
                gains = [
                    gain + tasks * math.log1p(stake * odds)
                    for gain, stake in zip(gains, stakes, strict=True)
                ]
            return _log_wealth(gains) >= goal

        # Weights can leave a lift that should be exactly 1 or -1 a rounding error short of it.
        if math.isclose(lift, -side):
            return float(-side)
        return first_true(is_ruled_out, lift, -side, 32)


def anytime_test(
    per_task: Iterable[float], comparisons: int, margin: float, weights: Sequence[Weight] = ()
) -> AnytimeTest:
    evidence = AnytimeTest(comparisons, margin)
    for difference, weight in zip(per_task, weights or repeat(EQUAL), strict=False):
        evidence.add(difference, weight=weight)
    return evidence


def judge_anytime(
    per_task: Iterable[float], comparisons: int, margin: float, weights: Sequence[Weight] = ()
) -> Finding:
    """Like `judge_fixed_size`, but valid when the results decided how many tasks were run."""
    return anytime_test(per_task, comparisons, margin, weights).finding()


def _on_grid(difference: float) -> Iterator[tuple[int, float]]:
    """Splits a difference between the two nearest grid steps, and yields each with its share.

    That keeps the mean and only lowers wealth.
    """
    below, part = divmod(round(difference * _GRID, 9), 1)
    yield int(below), 1 - part
    if part:
        yield int(below) + 1, part


def _odds(step: int, side: int, mean: float) -> float:
    """What a stake of 1 wins. The worst difference loses it all."""
    return side * (step / _GRID - mean) / (1 + side * mean)


@lru_cache(maxsize=1024)
def _stakes(weight: float, most: float) -> tuple[float, ...]:
    """The stakes for a task of this weight, where `most` is the greatest weight it could have had.

    A game is fair only if stakes are in proportion to weights, so the cap is the same for all.
    """
    return tuple(weight * min(stake, max(_STAKES) / most) for stake in _STAKES)


@lru_cache(maxsize=4096)
def _gains(step: int, weight: float, most: float, side: int, mean: float) -> tuple[float, ...]:
    return tuple(math.log1p(stake * _odds(step, side, mean)) for stake in _stakes(weight, most))


def _log_wealth(log_gains: list[float]) -> float:
    best = max(log_gains)
    parts = zip(log_gains, _STAKES.values(), strict=True)
    return best + math.log(sum(share * math.exp(gain - best) for gain, share in parts))
