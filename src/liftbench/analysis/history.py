"""Orders tasks by how much they divided earlier systems, and gives the weights that undo that.

Each task draws a random time between 0 and 1, and the tasks run in order of time. A task's *rate*
is the density of its time in the first half; in the second half it is 2 less the rate. Weighing a
result by 1 over that density makes its expectation the mean of all tasks, whatever history says.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate
from statistics import fmean
from typing import Any

from liftbench.core.trial import Run, Trial

HISTORY = "history"
"""The key in a run's metadata."""
_MOST_TILT = 0.35
"""How far a rate may be from 1. A rarer task would weigh so much that every stake must be small."""
_RATE_STEP = 0.05
"""Rates are multiples of this, so that a test has few different weights to keep sums for."""


@dataclass(frozen=True)
class Weight:
    """How much one task counts."""

    in_test: float = 1.0
    most: float = 1.0
    """The greatest `in_test` that any task could have had in this one's place."""
    in_mean: float = 1.0
    """Used for lifts, rates and costs. Unlike `in_test`, it is 1 once every task has run."""


EQUAL = Weight()
Weights = Mapping[str, Weight]
"""By task."""


@dataclass(frozen=True)
class HistoryOrder:
    """Tasks in the order drawn from earlier results. Extending a run adds another such order."""

    sources: Sequence[str]
    known: int
    """How many of the tasks history had at least two results for."""
    tasks: Sequence[str]
    """In the order of running."""
    rates: Sequence[float]
    first_half: int
    """How many of the tasks drew a time in the first half."""

    def __post_init__(self) -> None:
        if not (0 < len(self.tasks) == len(self.rates) and all(0 < r < 2 for r in self.rates)):
            raise ValueError("its history does not give each task a rate between 0 and 2")

    def weights(self, reached: Collection[str]) -> dict[str, Weight]:
        time, before, after = _progress([task in reached for task in self.tasks])
        most_early, most_late = 1 / min(self.rates), 1 / (2 - max(self.rates))

        def chance_of_reaching(rate: float) -> float:
            return after + (before - after) * (time + min(time, 1 - time) * (rate - 1))

        def weight(place: int, rate: float) -> Weight:
            in_mean = chance_of_reaching(1) / chance_of_reaching(rate)
            if place < self.first_half:
                return Weight(1 / rate, most_early, in_mean)
            return Weight(1 / (2 - rate), most_late, in_mean)

        placed = enumerate(zip(self.tasks, self.rates, strict=True))
        return {task: weight(place, rate) for place, (task, rate) in placed if task in reached}


def _progress(is_reached: Sequence[bool]) -> tuple[float, float, float]:
    """How far along its order a run got, and the share of tasks that it has before and after that.

    Those are 1 and 0, unless trials were cut short or reused. So the point is taken to be where
    the count of tasks is furthest ahead of an even spread.
    """
    size, counts = len(is_reached), list(accumulate(is_reached, initial=0))
    point = max(range(size, 0, -1), key=lambda n: counts[n] * size - counts[size] * n)
    return (
        point / size,
        counts[point] / point,
        (counts[size] - counts[point]) / max(1, size - point),
    )


def orders_of(run: Run) -> list[HistoryOrder]:
    return [HistoryOrder(**stored) for stored in run.metadata.get(HISTORY, ())]


def stored_orders(orders: Sequence[HistoryOrder]) -> dict[str, Any]:
    """The orders as an entry of a run's metadata, or an empty dict if there are none."""
    return {HISTORY: list(map(asdict, orders))} if orders else {}


def weights_in(run: Run, trials: Iterable[Trial]) -> Weights:
    """The weight of each task when just these of the run's trials are counted."""
    return weights_of(orders_of(run), (trial.task for trial in trials))


def weights_of(orders: Iterable[HistoryOrder], reached: Iterable[str]) -> Weights:
    """The weight of each task of `reached`. One that is in two runs' orders has the product."""
    weights = dict.fromkeys(reached, EQUAL)
    for order in orders:
        for task, new in order.weights(weights.keys()).items():
            old = weights[task]
            weights[task] = Weight(
                old.in_test * new.in_test, old.most * new.most, old.in_mean * new.in_mean
            )
    return weights


def spreads(systems: Iterable[Mapping[str, Sequence[float]]]) -> dict[str, float]:
    """The standard deviation of each task's scores, over systems and their attempts.

    A task with one score has none. Stronger systems count for more, since a new one is more likely
    to resemble them: on SWE-bench, counting all alike saves nothing.
    """
    ranked = sorted(filter(None, systems), key=lambda system: fmean(map(fmean, system.values())))
    results: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for rank, system in enumerate(ranked, 1):
        for task, scores in system.items():
            results[task] += [(score, rank**2 / len(scores)) for score in scores]
    return {task: _deviation(*zip(*own, strict=True)) for task, own in results.items() if own[1:]}


def _deviation(scores: Sequence[float], weights: Sequence[float]) -> float:
    mean = fmean(scores, weights)
    return round(math.sqrt(fmean([(score - mean) ** 2 for score in scores], weights)), 9)


def rates_from(spread: Mapping[str, float], tasks: Sequence[str]) -> dict[str, float]:
    """Rates that rise with the spread and average about 1. A task that history lacks gets 1."""
    known = [spread[task] for task in tasks if task in spread]
    if len(set(known)) < 2:
        return dict.fromkeys(tasks, 1.0)
    mean = fmean(known)
    steps = _MOST_TILT / _RATE_STEP / max(abs(each - mean) for each in known)
    return {
        task: round(1 + round((spread.get(task, mean) - mean) * steps) * _RATE_STEP, 2)
        for task in tasks
    }


def draw_order(
    rates: Mapping[str, float], draws: Mapping[str, float], sources: Sequence[str], known: int
) -> HistoryOrder:
    """Orders the tasks at random, so that those with higher rates tend to come earlier.

    `draws` has a number from 0 to 1 for each task, uniform and independent of the rates.
    """

    def time(task: str) -> float:
        draw, rate = draws[task], rates[task]
        return draw / rate if draw < rate / 2 else 1 - (1 - draw) / (2 - rate)

    times = {task: time(task) for task in rates}
    tasks = sorted(times, key=times.__getitem__)
    first_half = sum(each < 0.5 for each in times.values())
    return HistoryOrder(sources, known, tasks, [rates[task] for task in tasks], first_half)
