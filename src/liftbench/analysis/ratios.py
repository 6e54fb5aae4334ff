"""Paired ratios of totals, for cost, tokens and time."""

import math
from collections.abc import Sequence
from functools import cache

from liftbench.analysis.interval import first_true
from liftbench.core.comparison import Ratio

_MOST_DEGREES = 200
"""Further degrees of freedom would narrow an interval by less than 1%."""


def paired_ratio(arm: Sequence[float], control: Sequence[float], confidence: float) -> Ratio | None:
    """The ratio of the totals, with a jackknife interval on the log scale. One value per task."""
    arm_total, control_total = math.fsum(arm), math.fsum(control)
    if control_total <= 0:
        return None
    value = arm_total / control_total
    if max(arm) >= arm_total or max(control) >= control_total:
        return Ratio(value, None, None)  # One task is the whole of a total.

    tasks = len(arm)
    without_each = [
        math.log((arm_total - a) / (control_total - c)) for a, c in zip(arm, control, strict=True)
    ]
    centre = math.fsum(without_each) / tasks
    error = math.sqrt(sum([(x - centre) ** 2 for x in without_each]) * (tasks - 1) / tasks)
    # When a few costly tasks make up most of a total, the error is known from those few alone.
    effective = min(_effective_tasks(arm, arm_total), _effective_tasks(control, control_total))
    degrees = min(_MOST_DEGREES, max(1, round(effective) - 1))
    reach = _student_t(confidence, degrees) * error
    if reach > math.log(1e9):
        return Ratio(value, None, None)
    return Ratio(value, value * math.exp(-reach), value * math.exp(reach))


def _effective_tasks(values: Sequence[float], total: float) -> float:
    """Kish's effective sample size."""
    return (total / math.hypot(*values)) ** 2


@cache
def _student_t(confidence: float, degrees: int) -> float:
    """The two-sided critical value, from the finite series in angle = atan(t / sqrt(degrees))."""
    odd = degrees % 2

    def central_share(angle: float) -> float:
        series, term = 0.0, math.sin(angle) * math.cos(angle) ** odd
        for k in range(odd, degrees - 1, 2):
            series += term
            term *= math.cos(angle) ** 2 * (k + 1) / (k + 2)
        return (angle + series) * 2 / math.pi if odd else series

    angle = first_true(lambda angle: central_share(angle) >= confidence, 0, math.pi / 2)
    return math.sqrt(degrees) * math.tan(angle)
