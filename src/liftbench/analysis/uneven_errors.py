"""Errors are left out of the pairs, which favours an arm if they fell on tasks that it would lose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from liftbench.analysis.summaries import mean_score, scored
from liftbench.analysis.verdicts import verdict_of
from liftbench.core.comparison import Comparison
from liftbench.core.trial import Trial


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


def extreme_cases(tasks: Sequence[TaskDifference]) -> Iterator[list[float]]:
    """The differences if one side's surplus of errors had gone against the arm, then for it.

    Only the surplus is filled in. Errors that hit both sides as often look like an outage, and
    filling in all of those would leave a large run with a few of them unable to show anything.
    """
    surplus = sum(task.more_errors for task in tasks)
    for favours_arm in (False, True) if surplus else ():
        left, differences = abs(surplus), []
        for task in sorted(tasks, key=_gain if favours_arm else _loss, reverse=True):
            if left > 0 and task.more_errors * surplus > 0:
                left -= abs(task.more_errors)
                differences.append(task.most if favours_arm else task.least)
            elif task.scored is not None:
                differences.append(task.scored)
        yield differences


def _gain(task: TaskDifference) -> float:
    return task.most - (task.scored or 0)


def _loss(task: TaskDifference) -> float:
    return (task.scored or 0) - task.least


def awaits_retries(comparison: Comparison, margin: float) -> bool:
    """Whether the scored tasks alone give a verdict, which uneven errors could overturn."""
    if comparison.low is None or comparison.high is None:
        return False
    has_verdict = verdict_of(comparison.low, comparison.high, margin) != "inconclusive"
    is_open = comparison.verdict == "inconclusive"
    return is_open and has_verdict and comparison.errors_could_change_verdict
