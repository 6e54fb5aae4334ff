"""Turns per-task differences into a verdict, by an exact paired test.

With one attempt per task, that is McNemar's exact test.
"""

import cmath
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import NormalDist

from liftbench.analysis.interval import Differences, first_true
from liftbench.core.comparison import Verdict

ALPHA = 0.05

# In these units the mean of up to 30 attempts is whole, and 2/3 - 1/3 equals 1/3.
_UNITS = math.lcm(*range(1, 31))
_MOST_WORK = 20_000
_FEWEST_LEVELS = 16


@dataclass(frozen=True)
class Finding:
    """A test's result for one comparison: the verdict, the lift, its interval and p."""

    verdict: Verdict
    lift: float
    low: float
    high: float
    p_value: float
    p_unadjusted: float
    at_least: float
    """A one-sided lower bound on the lift. It is never below `low`."""
    differences: Differences | None = None
    """Set only by the fixed-size test."""


def in_units(difference: float) -> int:
    return round(difference * _UNITS)


def confidence(comparisons: int) -> float:
    """The confidence level of each of this many comparisons, by Bonferroni's correction.

    Unlike Holm's correction, it has intervals that match its tests.
    """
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
    at_least = max(low, lift - differences.one_sided_reach(tasks, z))
    verdict = verdict_of(low, high, margin)
    return Finding(verdict, lift, low, high, p_value, p_unadjusted, at_least, differences)


def verdict_of(low: float, high: float, margin: float) -> Verdict:
    if -margin <= low and high <= margin:
        return "no_difference"
    if low > 0:
        return "helps"
    if high < 0:
        return "hurts"
    return "inconclusive"


def sign_flip_p(differences: Mapping[int, int]) -> float:
    """The chance of a sum this far from zero if each difference's sign were a coin toss.

    `differences` maps a whole-number difference to the number of tasks that show it.
    """
    lattice = _small_lattice({size: count for size, count in differences.items() if size})
    won = sum(size * count for size, count in lattice.items() if size > 0)
    lost = sum(-size * count for size, count in lattice.items() if size < 0)
    if won == lost:
        return 1.0
    p = 2 * _lower_tail(_without_signs(lattice), min(won, lost))
    return min(1.0, float(f"{p:.12g}"))  # Later digits are floating-point noise.


def _small_lattice(differences: Mapping[int, int]) -> Mapping[int, int]:
    """Divide out the common factor, then round the sizes until the test is cheap.

    Rounding is blind to signs, so the test keeps its exact level and can only lose power.
    """
    factor = math.gcd(*differences)
    lattice = {size // factor: count for size, count in differences.items()}
    largest = max(map(abs, lattice), default=0)
    while largest > _FEWEST_LEVELS and _work(lattice) > _MOST_WORK:
        levels = max(_FEWEST_LEVELS, min(1024, largest // 2))
        rounded: Counter[int] = Counter()
        for size, count in lattice.items():
            level = max(1, round(abs(size) * levels / largest))
            rounded[level if size > 0 else -level] += count
        lattice, largest = rounded, levels
    return lattice


def _without_signs(differences: Mapping[int, int]) -> Counter[int]:
    sizes: Counter[int] = Counter()
    for size, count in differences.items():
        sizes[abs(size)] += count
    return sizes


def _deviation(sizes: Mapping[int, int]) -> float:
    return math.sqrt(sum(size * size * count for size, count in sizes.items())) / 2


def _work(differences: Mapping[int, int]) -> float:
    return _half_circle(differences) * len(set(map(abs, differences)))


def _half_circle(sizes: Mapping[int, int]) -> int:
    """How many points `_lower_tail` needs for an error below double precision."""
    return math.ceil(7 * _deviation(sizes))


def _lower_tail(sizes: Mapping[int, int], limit: int) -> float:
    """The share of subsets of the sizes whose sum is at most `limit`.

    That is the coefficient of z^limit in prod((1 + z^size) / 2) / (1 - z). A Fourier sum around
    a circle reads it off in about sqrt(tasks) steps, where multiplying out takes tasks squared.
    """

    def tilted_mean(tilt: float) -> float:
        return sum(n * size * (1 - math.tanh(tilt * size / 2)) / 2 for size, n in sizes.items())

    # On the circle through the saddle point the terms barely cancel, so a tiny tail keeps its
    # digits. The floor keeps the circle clear of the pole at z = 1.
    saddle = math.exp(first_true(lambda x: tilted_mean(math.exp(x)) <= limit + 0.5, -20, 4, 20))
    tilt = max(saddle, 3 / _deviation(sizes))
    points = 2 * _half_circle(sizes)

    def term(index: int) -> float:
        log_z = complex(-tilt, 2 * math.pi * (index + 0.5) / points)
        log_product = sum(
            n * cmath.log((1 + cmath.exp(size * log_z)) / 2) for size, n in sizes.items()
        )
        return (cmath.exp(log_product - limit * log_z) / (1 - cmath.exp(log_z))).real

    # The other half of the circle holds the complex conjugates.
    return 2 * math.fsum(map(term, range(points // 2))) / points
