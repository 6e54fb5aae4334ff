"""An arm's cost, tokens or time over the control's, paired by task."""

import math
from collections.abc import Callable, Iterable, Sequence
from operator import mul

from liftbench.analysis.history import Weights
from liftbench.analysis.related_tasks import UNRELATED, TaskGroups
from liftbench.analysis.student import student_t
from liftbench.analysis.summaries import Pair, task_of
from liftbench.core.comparison import PriceUnit, Ratio
from liftbench.core.trial import Trial

Measure = Callable[[Trial], float | None]
_MOST_DEGREES = 200
"""Further degrees of freedom would narrow an interval by less than 1%."""


class Totals:
    """Each task's mean of one measure, in the arm and in the control."""

    def __init__(self, measure: Measure, pairs: Iterable[Pair] = ()) -> None:
        self._measure = measure
        self._tasks: list[str] = []
        self.arm: list[float] = []
        self.control: list[float] = []
        self.is_known = True
        for pair in pairs:
            self.add(pair)

    def add(self, pair: Pair) -> None:
        if not self.is_known:
            return
        self._tasks.append(task_of(pair))
        for trials, means in zip(pair, (self.arm, self.control), strict=True):
            amounts = [amount for amount in map(self._measure, trials) if amount is not None]
            self.is_known &= len(amounts) == len(trials)
            means.append(sum(amounts) / len(trials))

    def ratio(
        self, confidence: float, weights: Weights | None = None, groups: TaskGroups = UNRELATED
    ) -> Ratio | None:
        if not self.is_known:
            return None
        shares = [weights[task].in_mean if weights else 1.0 for task in self._tasks]
        weighted = (list(map(mul, side, shares)) for side in (self.arm, self.control))
        arm, control = (groups.totals(self._tasks, side) for side in weighted)
        return paired_ratio(arm, control, confidence)

    def ratio_on(self, pairs: Sequence[Pair], worth: float, confidence: float) -> Ratio | None:
        """The ratio on these very tasks, where only attempts at one task vary.

        `pairs` are those that were added, and `worth` is the share of attempts that are no copies.
        """
        if not ((ratio := self.ratio(confidence)) and ratio.value):
            return ratio
        variances, weights = [], []
        for side, means in enumerate((self.arm, self.control)):
            total = math.fsum(means)
            for pair, mean in zip(pairs, means, strict=True):
                attempts = len(pair[side])
                squares = sum(((self._measure(trial) or 0) - mean) ** 2 for trial in pair[side])
                # A lone attempt shows no spread, so it is taken to be as uncertain as it is large.
                own = squares / (attempts - 1) / attempts if attempts > 1 else mean**2
                variances.append(own / total**2)
                weights.append(variances[-1] ** 2 / max(1, attempts - 1))
        variance = math.fsum(variances)
        degrees = round(variance**2 / sum(weights)) if any(weights) else 1  # By Satterthwaite.
        reach = student_t(confidence, min(_MOST_DEGREES, degrees)) * math.sqrt(variance / worth)
        return Ratio(ratio.value, ratio.value / math.exp(reach), ratio.value * math.exp(reach))


class Prices:
    """What "cheaper" is judged by: money, or tokens where the trials have no price."""

    def __init__(self, pairs: Sequence[Pair] = ()) -> None:
        self.money = Totals(lambda trial: trial.cost_usd, pairs)
        self._tokens = Totals(lambda trial: trial.known_tokens, pairs)

    def add(self, pair: Pair) -> None:
        self.money.add(pair)
        self._tokens.add(pair)

    @property
    def unit(self) -> PriceUnit | None:
        if self.money.is_known and (any(self.money.arm) or any(self.money.control)):
            return "money"
        # An arm without any tokens was not metered, which does not make it cheap.
        is_metered = self._tokens.is_known and any(self._tokens.arm) and any(self._tokens.control)
        return "tokens" if is_metered else None

    def ratio(
        self,
        confidence: float,
        repeats: tuple[Sequence[Pair], float] | None = None,
        weights: Weights | None = None,
        groups: TaskGroups = UNRELATED,
    ) -> Ratio | None:
        """The arm's price over the control's. None if neither money nor tokens are known.

        It is for tasks like these, unless `repeats` gives the `pairs` and `worth` of
        `Totals.ratio_on`: then it is for these very tasks.
        """
        if not (unit := self.unit):
            return None
        totals = self.money if unit == "money" else self._tokens
        if repeats:
            return totals.ratio_on(*repeats, confidence)
        return totals.ratio(confidence, weights, groups)


def is_cheaper(price: Ratio | None) -> bool:
    """Whether the price ratio's whole interval lies below 1. A free arm needs no interval."""
    return price is not None and (price.value == 0 or (price.high or 1) < 1 - 1e-9)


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
    reach = student_t(confidence, degrees) * error
    if reach > math.log(1e9):
        return Ratio(value, None, None)
    return Ratio(value, value * math.exp(-reach), value * math.exp(reach))


def _effective_tasks(values: Sequence[float], total: float) -> float:
    """Kish's effective sample size."""
    return (total / math.hypot(*values)) ** 2
