"""Summarises each arm on its own."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from statistics import fmean

from liftbench.analysis.history import Weights, weights_in
from liftbench.analysis.task_identity import copies_as_attempts
from liftbench.core.causes import CAUSES, LEAK_REASONS, MAX_ERROR_RATE
from liftbench.core.comparison import ArmSummary
from liftbench.core.trial import Run, Tokens, Trial

_RUN_STOPPERS = {reason for reason, cause in CAUSES.items() if cause.stops_run}
Pair = tuple[Sequence[Trial], Sequence[Trial]]
"""The arm's attempts at one task, and the control's."""


def summarize_arms(run: Run) -> dict[str, ArmSummary]:
    run = copies_as_attempts(run)
    return {
        arm: _summarize(arm, trials, run.attempts, weights_in(run, trials))
        for arm, trials in trials_by_arm(run).items()
    }


def trials_by_arm(run: Run) -> dict[str, list[Trial]]:
    by_arm: dict[str, list[Trial]] = {arm: [] for arm in run.arms}
    for trial in run.trials:
        if trial.arm in by_arm:
            by_arm[trial.arm].append(trial)
    return by_arm


def by_task(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    grouped = defaultdict(list)
    for trial in trials:
        grouped[trial.task].append(trial)
    return dict(grouped)


def paired(arm: Iterable[Trial], control: Iterable[Trial]) -> dict[str, Pair]:
    """The arm's and the control's trials by task, for the tasks that both have.

    They are sorted by task, so that a report does not depend on the order in which trials ended.
    """
    ours, theirs = by_task(arm), by_task(control)
    return {task: (ours[task], theirs[task]) for task in sorted(ours) if task in theirs}


def task_of(pair: Pair) -> str:
    return pair[0][0].task


def scored(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.status != "error"]


def mean_score(trials: Sequence[Trial], error_score: float = 0.0) -> float:
    total = sum(score_of(trial, error_score) for trial in trials)
    return min(1.0, max(0.0, total / len(trials)))  # The interval relies on these bounds.


def score_over_tasks(trials: Iterable[Trial], weights: Weights) -> float:
    """The mean of each task's mean score. There is at least one trial, and an error scores 0."""
    task_of = attrgetter("task")  # Sorting takes far less memory than a list for each task.
    scores, shares = [], []
    for task, attempts in groupby(sorted(trials, key=task_of), task_of):
        scores.append(mean_score(list(attempts)))
        shares.append(weights[task].in_mean)
    return fmean(scores, shares)


def score_of(trial: Trial, error_score: float = 0.0) -> float:
    if trial.status == "error":
        return error_score
    return float(trial.status == "passed") if trial.score is None else trial.score


def is_cut_short(trial: Trial) -> bool:
    """Whether the trial ended because the whole run stopped, which says nothing about its arm."""
    return trial.status == "error" and trial.reason in _RUN_STOPPERS


def leak_in(trials: Iterable[Trial]) -> str | None:
    """Describes the first leak that these trials show, or returns None.

    A leak that was seen once has likely helped other trials too, so it invalidates the whole arm.
    """
    for trial in trials:
        if trial.reason in LEAK_REASONS:
            return CAUSES[trial.reason].meaning
        if trial.status == "passed" and "fix_leaked" in trial.flags:
            return "a server gave the agent the reference fix"
    return None


def error_rate(trials: Sequence[Trial]) -> float:
    errors = [trial for trial in trials if trial.status == "error"]
    cut_short = sum(map(is_cut_short, errors))
    return (len(errors) - cut_short) / max(1, len(trials) - cut_short)


def is_valid(trials: Sequence[Trial], counted: Sequence[Trial]) -> bool:
    """Whether an arm's trials show no leak, and those that count have few enough errors."""
    return error_rate(counted) <= MAX_ERROR_RATE and not leak_in(trials)


def _summarize(name: str, trials: Sequence[Trial], attempts: int, weights: Weights) -> ArmSummary:
    statuses = Counter(trial.status for trial in trials)
    tries = Counter(trial.task for trial in scored(trials))
    passes = Counter(trial.task for trial in trials if trial.status == "passed")
    tallies: dict[tuple[int, int], float] = defaultdict(float)
    for task, count in tries.items():
        tallies[passes[task], count] += weights[task].in_mean
    failures = {(count - passed, count): n for (passed, count), n in tallies.items()}
    ks = range(1, min(attempts, max(tries.values(), default=0)) + 1)
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    return ArmSummary(
        name=name,
        passed=statuses["passed"],
        failed=statuses["failed"],
        errors=statuses["error"],
        rate=_chance_that_all(1, tallies) if tallies else None,
        cost_usd=math.fsum(costs) if len(costs) == len(trials) else None,
        tokens=sum((trial.tokens for trial in trials), Tokens()),
        seconds=math.fsum(trial.seconds for trial in trials),
        pass_at_k={k: 1 - _chance_that_all(k, failures) for k in ks},
        pass_all_k={k: _chance_that_all(k, tallies) for k in ks},
        error_rate=error_rate(trials),
        score=score_over_tasks(scored(trials), weights) if tries else None,
    )


def _chance_that_all(k: int, tallies: Mapping[tuple[int, int], float]) -> float:
    """The chance that k of a task's attempts are all hits. `tallies` counts (hits, attempts)."""
    eligible = [(hits, attempts) for hits, attempts in tallies if attempts >= k]
    return fmean(
        [math.comb(hits, k) / math.comb(attempts, k) for hits, attempts in eligible],
        [tallies[tally] for tally in eligible],
    )
