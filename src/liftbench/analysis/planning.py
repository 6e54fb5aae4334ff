"""What a design can find before it is run, and how many tasks an inconclusive run lacks."""

import math
from collections import defaultdict
from functools import lru_cache
from statistics import NormalDist

from liftbench.analysis.interval import Differences, first_true, tasks_to_resolve
from liftbench.analysis.these_tasks import STEADY_SHARE
from liftbench.analysis.verdicts import ALPHA, Finding, critical_z, judge_fixed_size

_POWER = 0.8
_WORTH_FINDING = 0.15
"""The lift that a recommended design can find."""
_MOST_RECOMMENDED = 10
_DIFFICULTY_SHAPE = 0.4
_MOST_ATTEMPTS = 20
_CERTAIN = 30
"""Log-odds at which a task is as good as always passed."""


def more_tasks(finding: Finding, tasks: int, comparisons: int, margin: float) -> int | None:
    """Further tasks until either verdict is reached, if they turn out like those so far."""
    differences, z = finding.differences, critical_z(comparisons)
    assert differences
    needed = _tasks_to_find(differences, z) if finding.lift else math.inf
    if abs(finding.lift) < margin:
        to_fit_margin = max(differences.tasks_to_exclude(end, z) for end in (-margin, margin))
        needed = min(needed, to_fit_margin)
    return rounded_up(needed - tasks)


def rounded_up(tasks: float) -> int | None:
    """Rounds up to two significant digits. None for infinity."""
    if math.isinf(tasks):
        return None
    more = max(1, math.ceil(tasks))
    unit: int = 10 ** max(0, len(str(more)) - 2)
    return math.ceil(more / unit) * unit


def detectable_lift(tasks: int, attempts: int, comparisons: int) -> float | None:
    """The smallest true lift found with 80% power. None if even winning every task would not do.

    Assumes that the control's pass chances are Beta(0.4, 0.4), so that most tasks are nearly
    always or nearly never passed, and that the arm shifts each by the same log-odds. That allows
    lifts up to 0.5. Beyond it, the arm passes everything and the control is shifted down.
    """
    if min(tasks, attempts, comparisons) < 1:
        return None
    if judge_fixed_size([1.0] * min(tasks, 100), comparisons, margin=0).verdict != "helps":
        return None
    attempts = min(attempts, _MOST_ATTEMPTS)

    def found(shift: float) -> bool:
        differences = _expected_differences(shift, attempts)
        z = critical_z(comparisons) + NormalDist().inv_cdf(_POWER) * _deviation_of_z(differences)
        return (
            _tasks_to_find(differences, z) <= tasks
            and _chance_of_enough_wins(differences, tasks, comparisons) >= _POWER
        )

    shift = math.exp(first_true(lambda x: found(math.exp(x)), -9, math.log(2 * _CERTAIN), 14))
    return _expected_differences(shift, attempts).mean


def detectable_lift_on_these(tasks: int, attempts: int, comparisons: int) -> float | None:
    """Like `detectable_lift`, with its assumptions, for the lift on the very tasks that are run."""
    if attempts < 2 or min(tasks, comparisons) < 1:
        return detectable_lift(tasks, attempts, comparisons)
    pairs, z = tasks * attempts, critical_z(comparisons)

    def found(shift: float) -> bool:
        single = _expected_differences(shift, 1)
        # Averaging two attempts halves the chance part of the variance, and leaves the rest.
        noise = max(0.0, 2 * (single.mean_square - _expected_differences(shift, 2).mean_square))
        steady = max(0.0, single.mean_square - noise - single.mean**2)
        bar = z * math.sqrt(single.mean_square - STEADY_SHARE * steady)
        luck = NormalDist().inv_cdf(_POWER) * math.sqrt(noise)
        return single.mean - 1 / pairs >= (bar + luck) / math.sqrt(pairs)

    if not found(2 * _CERTAIN):
        return None
    shift = math.exp(first_true(lambda x: found(math.exp(x)), -9, math.log(2 * _CERTAIN), 14))
    return _expected_differences(shift, 1).mean


def recommended_attempts(tasks: int, comparisons: int) -> int:
    """The fewest attempts at which these tasks show a lift that is worth finding."""
    for attempts in range(1, _MOST_RECOMMENDED):
        if (detectable_lift_on_these(tasks, attempts, comparisons) or 1) <= _WORTH_FINDING:
            return attempts
    return _MOST_RECOMMENDED


def _tasks_to_find(differences: Differences, z: float) -> float:
    """How many tasks it takes for both the sign-flip test and the interval to rule out zero.

    The test is taken in its normal approximation.
    """
    for_test = tasks_to_resolve(abs(differences.mean), differences.mean_square, differences.step, z)
    return max(for_test, differences.tasks_to_exclude(0, z))


def _chance_of_enough_wins(differences: Differences, tasks: int, comparisons: int) -> float:
    """The chance that the arm wins enough tasks for a significant p to be possible at all.

    k wins give a p of at least 2 / 2^k. On a few tasks the normal approximation overlooks this.
    """
    too_few = range(math.floor(math.log2(2 * comparisons / ALPHA)) + 1)
    win = sum(share for value, share in differences.shares.items() if value > 0)
    return 1 - sum(math.comb(tasks, k) * win**k * (1 - win) ** (tasks - k) for k in too_few)


def _deviation_of_z(differences: Differences) -> float:
    """How much sum(d) / sqrt(sum(d^2)) varies between runs, by the delta method."""
    mean, mean_square = differences.mean, differences.mean_square
    variance = sum(
        share * (value - mean / 2 * (1 + value * value / mean_square)) ** 2
        for value, share in differences.shares.items()
    )
    return math.sqrt(variance / mean_square)


@lru_cache(maxsize=1024)  # The searches for several numbers of attempts try the same shifts.
def _expected_differences(shift: float, attempts: int) -> Differences:
    raised = min(shift, _CERTAIN)
    weights: dict[float, float] = defaultdict(float)
    for log_odds in range(-20, 21):
        density = math.cosh(log_odds / 2) ** (-2 * _DIFFICULTY_SHAPE)
        control = _chances_of_passes(log_odds - (shift - raised), attempts)
        for passes, chance in enumerate(_chances_of_passes(log_odds + raised, attempts)):
            for control_passes, control_chance in enumerate(control):
                weights[(passes - control_passes) / attempts] += density * chance * control_chance
    return Differences(weights)


def _chances_of_passes(log_odds: float, attempts: int) -> list[float]:
    p = 1 / (1 + math.exp(-log_odds))
    return [math.comb(attempts, k) * p**k * (1 - p) ** (attempts - k) for k in range(attempts + 1)]
