"""Draws how the arms did over a site's runs, with one trend for each dataset."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from liftbench.reports import wording as say
from liftbench.reports.html import charts
from liftbench.reports.html.entries import RunEntry
from liftbench.tasks.hub import current_name

MAX_TREND_RUNS = 30
MAX_TREND_ARMS = 8
_MAX_DATES = 3
_REVISION = re.compile(r"@[^/]*$")


@dataclass(frozen=True)
class TrendPoint:
    place: int
    """The run's position. Runs are evenly spaced, however far apart in time they are."""
    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class TrendChart:
    title: str
    axis: charts.Axis
    write: Callable[[float], str]
    series: dict[tuple[str, str], list[TrendPoint]]
    """Keyed by the arm and its label in the legend."""

    def lines(self, key: tuple[str, str]) -> Iterator[tuple[TrendPoint, TrendPoint]]:
        return pairwise(self.series[key])


@dataclass(frozen=True)
class Trend:
    """The charts of the arms' scores and lifts over the runs on one dataset."""

    name: str
    entries: Sequence[RunEntry]
    arms: Sequence[str]
    left_out: int
    charts: Sequence[TrendChart]

    def across(self, place: int, arm: str | None = None) -> str:
        """The horizontal position of a run's point, as a percentage.

        Arms are drawn slightly apart, so that their intervals do not overlap.
        """
        aside = self.arms.index(arm) - (len(self.arms) - 1) / 2 if arm else 0
        gap = min(0.015, 0.5 / len(self.arms) / len(self.entries))
        return f"{(place + 0.5) / len(self.entries) + aside * gap:.2%}"

    @property
    def dated(self) -> set[int]:
        last = len(self.entries) - 1
        return {round(last * step / (_MAX_DATES - 1)) for step in range(_MAX_DATES)}


def trends_of(entries: Sequence[RunEntry]) -> Iterator[Trend]:
    """A trend for each dataset with two or more complete runs. `entries` has the newest first."""
    scored = [e for e in entries if e.is_complete and {*e.scores.values()} - {None}]
    groups = _by_dataset(scored)
    benchmarks = Counter(group[0].benchmark for group in groups)
    for group in groups:
        if len(shown := group[:MAX_TREND_RUNS][::-1]) > 1:
            arms = list(dict.fromkeys(arm for entry in shown[::-1] for arm in entry.scores))
            drawn, name = arms[:MAX_TREND_ARMS], group[0].benchmark
            both = (_scores(shown, drawn), _lifts(shown, drawn))
            if benchmarks[name] > 1:
                name += f" ({_dataset(group[0])}, up to run {group[0].id})"
            yield Trend(name, shown, drawn, len(arms) - len(drawn), [c for c in both if c.series])


def _by_dataset(entries: Sequence[RunEntry]) -> list[list[RunEntry]]:
    groups: list[list[RunEntry]] = []
    for entry in entries:
        name = (entry.benchmark, _dataset(entry))
        namesakes = [group for group in groups if (group[0].benchmark, _dataset(group[0])) == name]
        if "/" in name[1]:  # A hub's id or an address names one dataset, but a file's name may not.
            own = namesakes
        elif entry.task_marks:
            own = [group for group in namesakes if any(_share_tasks(entry, e) for e in group)]
        else:  # Earlier releases published no marks, so these join only where there is no choice.
            own = [group for group in namesakes if len(namesakes) == 1 or not group[0].task_marks]
        if own:
            own[0].append(entry)
        else:
            groups.append([entry])
    return groups


def _dataset(entry: RunEntry) -> str:
    return current_name(_REVISION.sub("", entry.dataset or ""))


def _share_tasks(one: RunEntry, other: RunEntry) -> bool:
    """Whether two runs used one dataset: they have the same revision, or mostly the same tasks.

    Two samples of one file may have no task in common, and an edited file keeps most.
    """
    if one.revision and one.revision == other.revision:
        return True
    shared = {*one.task_marks} & {*other.task_marks}
    return 2 * len(shared) > max(len(one.task_marks), len(other.task_marks))


def _scores(entries: Sequence[RunEntry], arms: Sequence[str]) -> TrendChart:
    series = defaultdict(list)
    for place, entry in enumerate(entries):
        for arm in arms:
            if (score := entry.scores.get(arm)) is not None:
                series[arm, arm].append(TrendPoint(place, score))
    title = "Mean score" if any(entry.has_partial_credit for entry in entries) else "Pass rate"
    return TrendChart(title, charts.RATES, say.percent, series)


def _lifts(entries: Sequence[RunEntry], arms: Sequence[str]) -> TrendChart:
    series = defaultdict(list)
    for place, entry in enumerate(entries):
        for each in entry.lifts:
            if each.arm in arms and each.verdict != "invalid" and each.lift is not None:
                mark = TrendPoint(place, each.lift, each.low, each.high)
                series[each.arm, f"{each.arm} over {each.control}"].append(mark)
    ends = [end or 0.0 for marks in series.values() for m in marks for end in (m.low, m.high)]
    axis = charts.axis(ends, say.points, 0.01)
    return TrendChart(
        "Lift in points, with 95% intervals for tasks like these", axis, say.points, series
    )
