"""The leaderboard: every arm on the same tasks, and each against the leader."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import mul
from statistics import fmean

from liftbench.analysis.betting import judge_anytime
from liftbench.analysis.history import Weight, weights_in
from liftbench.analysis.interval import Differences
from liftbench.analysis.related_tasks import TaskGroups
from liftbench.analysis.rounds import allowing_for_rounds, has_rounds_apart, rate_reach
from liftbench.analysis.sequential import sequence_of, shared_part
from liftbench.analysis.summaries import (
    Pair,
    by_task,
    is_valid,
    mean_score,
    paired,
    scored,
    task_of,
    trials_by_arm,
)
from liftbench.analysis.task_identity import copies_as_attempts
from liftbench.analysis.uneven_errors import extreme_pairs
from liftbench.analysis.verdicts import Finding, critical_z, in_units
from liftbench.core.comparison import Entry, Leaderboard
from liftbench.core.trial import Run, Trial

Attempts = Sequence[Sequence[Trial]]
"""An arm's scored trials, task by task."""


def leaderboard(run: Run) -> Leaderboard:
    run = copies_as_attempts(run)
    anytime = sequence_of(run) is not None
    tried = {trial.task for trial in run.trials if trial.arm in run.arms}
    trials = trials_by_arm(shared_part(run) if anytime else run)
    valid = {arm: scored(own) for arm, own in trials.items() if is_valid(own, own)}
    sound = {arm: by_task(own) for arm, own in valid.items() if own}
    tasks = sorted(tried.intersection(*sound.values())) if sound else []
    attempts = {arm: [own[task] for task in tasks] for arm, own in sound.items() if tasks}
    weights = weights_in(run, (trial for own in trials.values() for trial in own))
    in_order = [weights[task] for task in tasks]
    groups = TaskGroups.of(run)
    worth = groups.worth(tasks)
    entries = sorted(
        (_unranked_entry(arm, own, in_order, anytime, worth) for arm, own in attempts.items()),
        key=_sort_key,
    )
    if are_apart := has_rounds_apart(run):
        entries = [_widened(entry, rate_reach(attempts[entry.arm])) for entry in entries]
    # The data picked the leader, so any pair of arms could have been the one tested.
    comparisons = math.comb(len(entries), 2)

    def test(pairs: Sequence[Pair]) -> Finding:
        differences = [mean_score(ahead) - mean_score(own) for ahead, own in pairs]
        names, terms = list(map(task_of, pairs)), (comparisons, run.margin)
        if anytime:
            found = judge_anytime(differences, *terms, [weights[task] for task in names])
        else:
            found = groups.judge(names, differences, *terms)
        return allowing_for_rounds(found, pairs, *terms) if are_apart else found

    placed = [
        replace(
            _compared_with_leader(entry, entries, attempts, trials, test),
            rank=1 + sum(other.rate > entry.rate for other in entries),
            on_frontier=_is_on_frontier(entry, entries),
        )
        for entry in entries
    ]
    unranked = tuple(arm for arm in run.arms if arm not in sound)
    return Leaderboard(len(tasks), len(tried) - len(tasks), tuple(placed), unranked)


def rate_interval(
    shares: Sequence[float], attempts: int, worth: float | None = None
) -> tuple[float, float]:
    """A 95% interval from each task's mean score. With one attempt, it is Wilson's, corrected.

    `worth` is the number of independent tasks, if some are related.
    """
    tasks = worth or len(shares)
    stretched = Differences(Counter(2 * share - 1 for share in shares))
    stretched.step = 2 / attempts
    reaches = (stretched.reach(side, tasks, critical_z(1), least_share=1) for side in (-1, 1))
    below, above = (reach / 2 for reach in reaches)
    rate = fmean(shares)
    return max(0.0, rate - below), min(1.0, rate + above)


def _anytime_rate_interval(
    shares: Sequence[float], weights: Sequence[Weight]
) -> tuple[float, float]:
    stretched = judge_anytime((2 * share - 1 for share in shares), 1, margin=0, weights=weights)
    return (stretched.low + 1) / 2, (stretched.high + 1) / 2


def _mean(
    attempts: Attempts, weights: Sequence[float], measure: Callable[[Trial], float | None]
) -> float | None:
    """The weighted mean of each task's mean measure. None if it is unknown for any trial."""
    means = []
    for trials in attempts:
        known = [amount for amount in map(measure, trials) if amount is not None]
        if len(known) < len(trials):
            return None
        means.append(fmean(known))
    return float(f"{fmean(means, weights):.12g}")  # Rounded, so that equal costs compare equal.


def _unranked_entry(
    arm: str, attempts: Attempts, weights: Sequence[Weight], anytime: bool, worth: float
) -> Entry:
    shares = [mean_score(trials) for trials in attempts]
    most = max(map(len, attempts))
    low, high = (
        _anytime_rate_interval(shares, weights) if anytime else rate_interval(shares, most, worth)
    )
    in_mean = [weight.in_mean for weight in weights]
    mean = partial(_mean, attempts, in_mean)
    return Entry(
        arm=arm,
        rank=1,
        # In whole units, so that equal rates are equal numbers.
        rate=math.fsum(map(mul, map(in_units, shares), in_mean))
        / (math.fsum(in_mean) * in_units(1)),
        low=low,
        high=high,
        cost_usd=mean(lambda trial: trial.cost_usd),
        tokens=mean(lambda trial: trial.tokens.total) or 0.0,
        patch_lines=mean(lambda t: t.patch.added + t.patch.removed if t.patch else None),
        seconds=mean(lambda trial: trial.seconds) or 0.0,
        standing="leader",
        p_value=None,
        errors_could_change_standing=False,
        on_frontier=None,
    )


def _widened(entry: Entry, reach: float) -> Entry:
    low, high = min(entry.low, entry.rate - reach), max(entry.high, entry.rate + reach)
    return replace(entry, low=max(0.0, low), high=min(1.0, high))


def _sort_key(entry: Entry) -> list[float]:
    spent = (entry.cost_usd, entry.tokens, entry.patch_lines, entry.seconds)
    return [-entry.rate, *(math.inf if amount is None else amount for amount in spent)]


def _compared_with_leader(
    entry: Entry,
    entries: Sequence[Entry],
    attempts: Mapping[str, Attempts],
    trials: Mapping[str, Sequence[Trial]],
    test: Callable[[Sequence[Pair]], Finding],
) -> Entry:
    leader = entries[0]
    if entry is leader:
        return entry
    finding = test(list(zip(attempts[leader.arm], attempts[entry.arm], strict=True)))
    if finding.verdict != "helps":
        return replace(entry, standing="not_told_apart", p_value=finding.p_value)
    cases = extreme_pairs(list(paired(trials[leader.arm], trials[entry.arm]).values()))
    is_shaky = any(test(case).verdict != "helps" for case in cases)
    return replace(
        entry,
        standing="not_told_apart" if is_shaky else "behind",
        p_value=finding.p_value,
        errors_could_change_standing=is_shaky,
    )


def _is_on_frontier(entry: Entry, entries: Sequence[Entry]) -> bool | None:
    if entry.cost_usd is None:
        return None
    return not any(
        other.cost_usd is not None
        and other.rate >= entry.rate
        and other.cost_usd <= entry.cost_usd
        and (other.rate, other.cost_usd) != (entry.rate, entry.cost_usd)
        for other in entries
    )
