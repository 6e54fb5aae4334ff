"""How one pattern is spread over arms, tasks and outcomes, and the tests that this allows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from liftbench.features.explanation.chance import Test, above_zero, all_of, more_often
from liftbench.features.explanation.observations import Observations, Observed
from liftbench.features.explanation.patterns import SKIPPED, Pattern
from liftbench.reports.leads import Tally


def mean_of(trials: Sequence[Observed]) -> float:
    return sum(each.score for each in trials) / len(trials)


class Split(NamedTuple):
    """One arm's attempts at one task, divided into those that show a pattern and the others."""

    showing: Sequence[Observed]
    others: Sequence[Observed]

    @property
    def share(self) -> float:
        return len(self.showing) / (len(self.showing) + len(self.others))


class Spread:
    """How one pattern is distributed over a run's arms, tasks and outcomes."""

    def __init__(self, seen: Observations, pattern: Pattern) -> None:
        self.seen, self.pattern = seen, pattern
        self._splits: dict[str, dict[str, Split]] = {}

    @cached_property
    def arms(self) -> list[str]:
        """The arms in which some trial shows the pattern."""
        seen, pattern = self.seen, self.pattern
        if pattern.kind == SKIPPED:
            return [
                arm
                for arm in seen.by_arm
                if pattern.subject in seen.tools[arm] and self.showing(arm)
            ]
        return [arm for arm in seen.by_arm if pattern in seen.patterns[arm]]

    def splits(self, arm: str) -> dict[str, Split]:
        if arm not in self._splits:
            self._splits[arm] = {t: self._split(each) for t, each in self.seen.by_arm[arm].items()}
        return self._splits[arm]

    def _split(self, attempts: Sequence[Observed]) -> Split:
        showing = [each for each in attempts if self.seen.shows(each, self.pattern)]
        return Split(showing, [each for each in attempts if each not in showing])

    def showing(self, arm: str) -> list[Observed]:
        return [each for split in self.splits(arm).values() for each in split.showing]

    def tally(self, arm: str) -> Tally:
        showing, trials = self.showing(arm), sum(map(len, self.seen.by_arm[arm].values()))
        return Tally(trials, len(showing), sum(each.has_failed for each in showing))

    def more_than_in(self, arm: str, other: str) -> Test | None:
        """A test of whether `arm` shows the pattern more often than `other`.

        None if it shows it less often. Of a tie, only one of the two arms gets the test.
        """
        theirs = self.splits(other)
        excess = {t: s.share - theirs[t].share for t, s in self.splits(arm).items() if t in theirs}
        lean = sum(excess.values())
        # A tie still counts as one of the tests that were made, under one of the two arms.
        if lean < -1e-9 or (lean < 1e-9 and other in self.arms and arm < other):
            return None
        seen = self.seen
        test, pairs = above_zero(excess, seen.group_of).two_sided(), seen.pairs(arm, other, excess)
        return seen.with_rounds(test, pairs, lambda each: seen.shows(each, self.pattern))

    def gaps(self, arm: str, other: str) -> tuple[dict[str, float], dict[str, float]]:
        """`arm`'s mean score minus `other`'s, by task: with the pattern, and without it."""
        theirs, where, elsewhere = self.seen.by_arm[other], {}, {}
        for task, split in self.splits(arm).items():
            if task in theirs and split.showing:
                where[task] = mean_of(split.showing) - mean_of(theirs[task])
            elif task in theirs:
                elsewhere[task] = mean_of(split.others) - mean_of(theirs[task])
        return where, elsewhere

    def tests_of_failure(self) -> Iterator[Test]:
        """Yields statistical tests of whether the pattern goes with failure.

        Each compares trials of one task, so that hard tasks alone cannot make a pattern look bad.
        """
        group_of = self.seen.group_of
        within: defaultdict[str, float] = defaultdict(float)
        for arm in self.arms:
            for task, split in self.splits(arm).items():
                if split.showing and split.others:
                    within[task] += mean_of(split.others) - mean_of(split.showing)
        yield above_zero(within, group_of)
        for arm in self.arms:
            for other in self.seen.references(arm):
                yield from self._tests_against(arm, other)

    def _tests_against(self, arm: str, other: str) -> Iterator[Test]:
        (where, elsewhere), group_of = self.gaps(arm, other), self.seen.group_of
        if not (where and elsewhere):
            return
        # The arm loses where it shows the pattern, and more often than it does elsewhere.
        losses = ({task: gap < 0 for task, gap in side.items()} for side in (where, elsewhere))
        yield all_of(
            above_zero({task: -gap for task, gap in where.items()}, group_of),
            more_often(next(losses), next(losses), group_of),
        )
        # Or it wins elsewhere, but where it shows the pattern it fails and wins less often.
        wins = ({task: gap > 0 for task, gap in side.items()} for side in (elsewhere, where))
        splits = self.splits(arm)
        fails = (
            {task: mean_of(splits[task].showing or splits[task].others) < 0.5 for task in side}
            for side in (where, elsewhere)
        )
        yield all_of(
            above_zero(elsewhere, group_of),
            more_often(next(wins), next(wins), group_of),
            more_often(next(fails), next(fails), group_of),
        )

    def passes_lost(self, arm: str, other: str | None) -> float:
        """Estimates the passes that the pattern cost the arm, from similar trials without it."""
        where, elsewhere = self.gaps(arm, other) if other else ({}, {})
        usual_lead = max(0.0, sum(elsewhere.values()) / len(elsewhere)) if elsewhere else 0.0
        lost = 0.0
        for task, split in self.splits(arm).items():
            if split.showing:
                own = mean_of(split.showing)
                if split.others:
                    lost += len(split.showing) * (mean_of(split.others) - own)
                elif task in where:
                    lost += len(split.showing) * min(1 - own, usual_lead - where[task])
        return max(0.0, lost)
