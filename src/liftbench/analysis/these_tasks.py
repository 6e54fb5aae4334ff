"""Judges the lift on the very tasks that were run, where only the model's randomness is chance.

The unit is a pair of attempts rather than a task, so more attempts narrow the interval. Each of
the arm's attempts is set against each of the control's on the same task. The spread of those
differences bounds the chance variation whatever each task's own lift is, so an arm that gains on
some tasks and loses on others is judged rightly too.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from liftbench.analysis.betting import AnytimeTest, anytime_test
from liftbench.analysis.copied_attempts import independent_attempts
from liftbench.analysis.interval import Differences
from liftbench.analysis.summaries import Pair, mean_score, score_of
from liftbench.analysis.verdicts import Finding, critical_z, in_units, verdict_of
from liftbench.core.trial import Trial

STEADY_SHARE = 0.75
"""Tasks' own steady lifts are no chance, but are estimated roughly. This much of them is set aside."""


@dataclass(frozen=True)
class AttemptPairs:
    """The differences between the arm's and the control's attempts, on the tasks that were run."""

    per_task: list[float]
    shares: dict[float, float]
    """How often each difference occurs between two attempts. Every task weighs the same."""
    size: float
    """How many independent pairs of attempts the evidence is worth."""
    steady: float
    """The part of the differences' variance that comes from tasks' own lifts."""
    are_copies: bool = False
    repeats: tuple[Sequence[Pair], float] | None = None
    """The pairs, and the share of their attempts that count. Without any that are independent,
    this is None, and the two scopes have the same answer."""

    def anytime_test(self, comparisons: int, margin: float) -> AnytimeTest:
        if not self.repeats:
            return anytime_test(self.per_task, comparisons, margin)
        test = AnytimeTest(comparisons, margin)
        for difference, share in self.shares.items():
            test.add(difference, share * self.size)
        return test

    def judge(self, comparisons: int, margin: float, *, anytime: bool) -> Finding:
        """The finding for these very tasks. Needs `repeats`; else that for similar tasks stands."""
        lift = sum(map(in_units, self.per_task)) / (len(self.per_task) * in_units(1))
        if anytime:
            return replace(self.anytime_test(comparisons, margin).finding(), lift=lift)
        differences = Differences(self.shares, STEADY_SHARE * self.steady)
        differences.step *= 2  # One pass that changes sides moves the total by two steps.
        z = critical_z(comparisons)
        low = max(-1.0, lift - differences.reach(-1, self.size, z))
        high = min(1.0, lift + differences.reach(1, self.size, z))
        at_least = max(low, lift - differences.one_sided_reach(self.size, z))
        p = math.erfc(differences.deviations_from_zero(self.size) / math.sqrt(2))
        verdict = verdict_of(low, high, margin)
        return Finding(verdict, lift, low, high, min(1.0, p * comparisons), p, at_least)


def attempt_pairs(pairs: Sequence[Pair]) -> AttemptPairs:
    """Sets each of the arm's attempts against each of the control's on the same task.

    There must be at least one pair, and every trial in them must be scored.
    """
    per_task = [mean_score(arm) - mean_score(control) for arm, control in pairs]
    tasks = len(pairs)
    fewest = [min(len(arm), len(control)) for arm, control in pairs]
    if max(fewest) == 1:
        shares = {difference: n / tasks for difference, n in Counter(per_task).items()}
        return AttemptPairs(per_task, shares, tasks, 0.0)

    shares, squares, steady = defaultdict(float), [], 0.0
    worths = independent_attempts(pairs)
    for (arm, control), worth in zip(pairs, worths, strict=True):
        own = _differences(arm, control)
        for difference, share in own.items():
            shares[difference] += share / tasks
        squares.append(square := sum(d * d * share for d, share in own.items()))
        is_repeated = min(worth) > 1 and worth == (len(arm), len(control))
        within = _variance(arm) + _variance(control) if is_repeated else square
        steady += (square - within) / tasks

    attempts = [min(worth) for worth in worths]
    size = worth_in_all = tasks**2 / sum(1 / each for each in attempts)
    # If errors or copies fell mostly on the tasks that vary, those tasks decide the size.
    if spread := sum(square / each for square, each in zip(squares, attempts, strict=True)):
        size = min(size, tasks * sum(squares) / spread)
    lift = fmean(per_task)
    steady = max(0.0, steady - lift**2)
    full_size = tasks**2 / sum(1 / each for each in fewest)
    are_copies = worth_in_all - tasks < (full_size - tasks) / 4
    repeats = (pairs, size / full_size) if size > tasks * (1 + 1e-9) else None
    return AttemptPairs(per_task, dict(shares), size, steady, are_copies, repeats)


def _differences(arm: Sequence[Trial], control: Sequence[Trial]) -> dict[float, float]:
    shares: dict[float, float] = defaultdict(float)
    theirs = Counter(map(score_of, control))
    for score, times in Counter(map(score_of, arm)).items():
        for other, other_times in theirs.items():
            difference = max(-1.0, min(1.0, round(score - other, 12)))
            shares[difference] += times * other_times / len(arm) / len(control)
    return shares


def _variance(trials: Sequence[Trial]) -> float:
    scores = [score_of(trial) for trial in trials]
    mean = sum(scores) / len(scores)
    return sum((score - mean) ** 2 for score in scores) / (len(scores) - 1)
