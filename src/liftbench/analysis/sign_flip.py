"""The exact paired test. With one attempt per task it is McNemar's exact test."""

import cmath
import math
from collections import Counter
from collections.abc import Mapping

from liftbench.analysis.interval import first_true

_MOST_WORK = 20_000
_FEWEST_LEVELS = 16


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
