"""Errors are left out of the pairs, which favours an arm if they fell on tasks that it would lose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from liftbench.analysis.summaries import Pair, mean_score, scored
from liftbench.analysis.verdicts import verdict_of
from liftbench.core.comparison import Estimate
from liftbench.core.trial import Status, Trial


@dataclass(frozen=True)
class TaskDifference:
    """An arm's score less the control's, on a task that both have tried."""

    scored: float | None
    """The difference without the errors. None if that leaves either side with no attempt."""
    least: float
    """The difference if the arm's errors had been failures, and the control's passes."""
    most: float
    more_errors: int
    """The arm's errors less the control's."""


def task_difference(arm: Sequence[Trial], control: Sequence[Trial]) -> TaskDifference:
    ours, theirs = scored(arm), scored(control)
    return TaskDifference(
        scored=mean_score(ours) - mean_score(theirs) if ours and theirs else None,
        least=mean_score(arm, error_score=0) - mean_score(control, error_score=1),
        most=mean_score(arm, error_score=1) - mean_score(control, error_score=0),
        more_errors=(len(arm) - len(ours)) - (len(control) - len(theirs)),
    )


def extreme_pairs(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    """The scored pairs if one side's surplus of errors had gone against the arm, then for it."""
    for favours_arm, to_fill in _tasks_to_fill([task_difference(*pair) for pair in pairs]):
        cases = (
            (_filled(arm, passed=favours_arm), _filled(control, passed=not favours_arm))
            if place in to_fill
            else (scored(arm), scored(control))
            for place, (arm, control) in enumerate(pairs)
        )
        yield [(arm, control) for arm, control in cases if arm and control]


def _tasks_to_fill(tasks: Sequence[TaskDifference]) -> Iterator[tuple[bool, set[int]]]:
    """Picks the tasks whose errors are given an outcome: against the arm, then in its favour.

    Only one side's surplus of errors is filled in, on the tasks where it matters most. Errors that
    hit both sides as often look like an outage, and filling in all of those would leave a large run
    with a few of them unable to show anything.
    """
    surplus = sum(task.more_errors for task in tasks)
    for favours_arm in (False, True) if surplus else ():
        left, to_fill, effect = abs(surplus), set(), _gain if favours_arm else _loss
        for place, task in sorted(enumerate(tasks), key=lambda at: effect(at[1]), reverse=True):
            if left > 0 and task.more_errors * surplus > 0:
                left -= abs(task.more_errors)
                to_fill.add(place)
        yield favours_arm, to_fill


def _filled(trials: Sequence[Trial], *, passed: bool) -> list[Trial]:
    status: Status = "passed" if passed else "failed"
    return [replace(t, status=status, score=None) if t.status == "error" else t for t in trials]


def _gain(task: TaskDifference) -> float:
    return task.most - (task.scored or 0)


def _loss(task: TaskDifference) -> float:
    return (task.scored or 0) - task.least


def is_held_back(estimate: Estimate, margin: float) -> bool:
    """Whether the scored trials alone give a verdict, which uneven errors could overturn."""
    if estimate.verdict != "inconclusive" or estimate.low is None or estimate.high is None:
        return False
    return verdict_of(estimate.low, estimate.high, margin) != "inconclusive"
