"""What each arm gains and what it costs: the plot of lift against cost, and the list beside it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter

from liftbench import analysis
from liftbench.core.comparison import Comparison, Entry, Ratio
from liftbench.reports import wording as say
from liftbench.reports.decision import preference
from liftbench.reports.html.charts import Axis, axis
from liftbench.reports.report import Report

_CLOSE = 0.035  # As a share of each axis.
_FURTHEST_REACH = 2  # A ratio's interval may be endless, and must not squeeze the points together.


@dataclass(frozen=True)
class Measure:
    """What the plot sets the lift against, such as cost, with the words for less and more of it."""

    name: str
    less: str
    more: str
    ratio: Callable[[Comparison], Ratio | None]
    mean: Callable[[Entry], str]


_MEASURES = (
    Measure(
        "cost", "cheaper", "costlier", attrgetter("cost_ratio"), lambda e: say.money(e.cost_usd)
    ),
    Measure(
        "tokens",
        "fewer tokens",
        "more tokens",
        attrgetter("token_ratio"),
        lambda e: f"{e.tokens:,.0f} tokens",
    ),
    Measure(
        "time", "faster", "slower", attrgetter("time_ratio"), lambda e: say.duration(e.seconds)
    ),
)
"""In order of preference."""


@dataclass(frozen=True)
class Standing:
    """One arm's point in the plot, and its row in the list.

    The control has no comparison, and an arm with too many errors has no means.
    """

    number: int
    label: str
    comparison: Comparison | None
    means: Entry | None
    ratio: Ratio | None
    x: float
    """Its ratio less 1, which puts the control at 0."""

    @property
    def is_drawn(self) -> bool:
        return not self.comparison or self.comparison.verdict != "invalid"

    @property
    def y(self) -> float:
        return (self.comparison and self.comparison.lift) or 0.0


@dataclass(frozen=True)
class Tradeoff:
    """The plot of each arm's lift against its cost, or against another measure."""

    measure: Measure | None
    """None if nothing was metered. The arms then stand side by side, in their order."""
    arms: Sequence[Standing]
    """The best first, as in the headline, and the control last."""
    across: Axis
    up: Axis

    @property
    def drawn(self) -> list[Standing]:
        return [arm for arm in self.arms if arm.is_drawn]

    def each_trial(self, means: Entry) -> str:
        """A trial's mean cost as text, or else its mean in the plot's measure.

        Money is shown wherever it is known, also if the plot cannot use it.
        """
        is_priced = any(arm.means and arm.means.cost_usd for arm in self.arms)
        if is_priced and means.cost_usd is not None:
            return say.money(means.cost_usd)
        return self.measure.mean(means) if self.measure else "-"

    @property
    def frontier(self) -> list[tuple[Standing, Standing]]:
        if len(self.arms) < 3 or self.measure is not _MEASURES[0]:
            return []
        best = (arm for arm in self.drawn if arm.means and arm.means.on_frontier)
        return list(pairwise(sorted(best, key=attrgetter("x"))))

    def beneath(self, top: Standing) -> list[str]:
        """The labels of the points that `top` covers in the plot. Empty if it is covered itself."""
        close = [
            arm
            for arm in self.drawn
            if abs(self.up.share(arm.y) - self.up.share(top.y)) < _CLOSE
            and abs(self.across.share(arm.x) - self.across.share(top.x)) < _CLOSE / 2
        ]
        hidden = close[1:] if close[0] is top else []
        return [str(arm.number) if arm.comparison else "the control" for arm in hidden]


def tradeoff(report: Report) -> Tradeoff | None:
    """Lays out the plot of lift against cost. None if no comparison is valid.

    An invalid comparison is listed but not drawn, because its figures cannot be trusted.
    """
    valid = [each for each in report.comparisons if each.verdict != "invalid"]
    if not valid:
        return None
    measure = next((m for m in _MEASURES if all(map(m.ratio, valid))), None)
    board = report.leaderboard or analysis.leaderboard(report.run)
    means, control = {entry.arm: entry for entry in board.entries}, report.run.arms[0]
    arms = []
    for number, each in enumerate(sorted(report.comparisons, key=preference), 1):
        ratio = measure.ratio(each) if measure and each in valid else None
        x = ratio.value - 1 if ratio else number
        arms.append(Standing(number, report.label(each.arm), each, means.get(each.arm), ratio, x))
    arms.append(Standing(0, report.label(control), None, means.get(control), None, 0))
    ends = [end or 0.0 for each in valid for end in (each.in_scope().low, each.in_scope().high)]
    reach = 2 * report.run.margin
    up = axis([*ends, -reach, reach], say.points, 0.01)
    ratios = [arm.ratio for arm in arms if arm.ratio]
    return Tradeoff(measure, arms, _ratio_axis(ratios) if ratios else Axis(-1, len(arms), ()), up)


def _ratio_axis(ratios: Sequence[Ratio]) -> Axis:
    values = [each.value for each in ratios]
    furthest = _FURTHEST_REACH * max(1, *values)
    ends = [min(end, furthest) for each in ratios for end in (each.low, each.high) if end]
    found = axis([x - 1 for x in (0.9, 1.1, *values, *ends)], lambda x: f"{x + 1:g}\u00d7", 0.05)
    return replace(found, low=max(-1, found.low), ticks=[t for t in found.ticks if t[0] >= -1])
