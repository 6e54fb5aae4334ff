"""Allows for rounds of attempts that each ran at a time of their own.

liftbench runs a task's arms together, so a model's good or bad hour touches them alike. Other tools
run one arm's first attempt at every task, then its second, and the other arm on another occasion.
The luck of an hour is then shared by a whole round, and more tasks do not average it out.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from liftbench.analysis.student import student_p, student_t
from liftbench.analysis.summaries import Pair, score_of, scored
from liftbench.analysis.verdicts import Finding, confidence, verdict_of
from liftbench.core.trial import Run, Trial

Measure = Callable[[Trial], float]


def has_rounds_apart(run: Run) -> bool:
    return run.metadata.get("imported_from") not in (None, "liftbench")


def allowing_for_rounds(
    finding: Finding, pairs: Sequence[Pair], comparisons: int, margin: float
) -> Finding:
    """The finding, made no surer than a t-test whose observations are the rounds' mean scores."""
    error, degrees = _standard_error(zip(*pairs, strict=True), score_of)
    if not error:
        return finding
    lift, level = finding.lift, confidence(comparisons)
    reach = student_t(level, degrees) * error
    low, high = max(-1.0, min(finding.low, lift - reach)), min(1.0, max(finding.high, lift + reach))
    at_least = max(low, min(finding.at_least, lift - student_t(2 * level - 1, degrees) * error))
    p = max(finding.p_unadjusted, student_p(lift / error, degrees))
    verdict, p_value = verdict_of(low, high, margin), min(1.0, p * comparisons)
    return Finding(verdict, lift, low, high, p_value, p, at_least)


def more_rounds(pairs: Sequence[Pair], comparisons: int, margin: float, most: int) -> int | None:
    """How many more rounds like these the t-test needs for a verdict. None if over `most`."""
    error, degrees = _standard_error(zip(*pairs, strict=True), score_of)
    lift = _lead(pairs, score_of)
    rounds = max(len(side) for pair in pairs for side in pair)
    for more in range(1, most + 1):
        smaller = error * math.sqrt(rounds / (rounds + more))
        reach = student_t(confidence(comparisons), degrees + 2 * more) * smaller
        if verdict_of(lift - reach, lift + reach, margin) != "inconclusive":
            return more
    return None


def rate_reach(attempts: Sequence[Sequence[Trial]]) -> float:
    """The half-width of a 95% t-interval of one arm's rate, from the variation between rounds.

    `attempts` holds the arm's trials, task by task.
    """
    error, degrees = _standard_error([attempts], score_of)
    return student_t(confidence(1), degrees) * error if error else 0.0


def p_of_rounds(pairs: Sequence[Pair], measure: Measure) -> float:
    """The two-sided p of the first arm's lead in the measure, by a t-test over the rounds.

    It is 0 if the rounds do not vary, as with only one. Otherwise it is 1 if that arm has no lead.
    """
    error, degrees = _standard_error(zip(*pairs, strict=True), measure)
    if not error:
        return 0.0
    return student_p(max(0.0, _lead(pairs, measure)) / error, degrees)


def _lead(pairs: Sequence[Pair], measure: Measure) -> float:
    return fmean(fmean(map(measure, ours)) - fmean(map(measure, theirs)) for ours, theirs in pairs)


def _standard_error(
    arms: Iterable[Sequence[Sequence[Trial]]], measure: Measure
) -> tuple[float, int]:
    """The standard error between rounds, with its degrees of freedom. 0 with only one round.

    It is that of one arm's mean, or of the gap between two arms' means. Each arm's trials are given
    task by task.
    """
    variance, degrees = 0.0, 0
    for tasks in arms:
        # Values are taken relative to their task's mean, since errors leave gaps in a round.
        shifts: defaultdict[int, float] = defaultdict(float)
        for attempts in filter(None, map(scored, tasks)):
            values = list(map(measure, attempts))
            mean, weight = fmean(values), 1 / len(attempts) / len(tasks)
            for trial, value in zip(attempts, values, strict=True):
                shifts[trial.attempt] += (value - mean) * weight
        if (rounds := len(shifts)) > 1:
            variance += math.fsum(shift**2 for shift in shifts.values()) * rounds / (rounds - 1)
            degrees += rounds - 1
    return math.sqrt(variance), degrees
