"""Splits the tasks three ways, and says whether the sealed part is large enough to decide on."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from liftbench import analysis
from liftbench.core.comparison import Scope
from liftbench.core.errors import UsageError
from liftbench.core.fingerprint import digest
from liftbench.core.task import BY_ROW_NUMBER, Task, join_groups
from liftbench.core.text import count
from liftbench.core.trial import Run, Tokens, Trial
from liftbench.tasks.sampling import random_key
from liftbench.users.scripted import ScriptedUser
from liftbench.users.simulated import SimulatedUser

Goal = Literal["passes", "tokens"]
FEWEST_SEALED, FEWEST_OPEN = 8, 8
"""Six wins out of six are the least that can show a gain, so fewer sealed tasks would be futile."""
_MOST_FOR_VALIDATION = 30
_FEW_SEALED = 50
_MOST_ATTEMPTS = 10


@dataclass(frozen=True)
class Split:
    """The ids of the tasks in each part."""

    training: tuple[str, ...]
    validation: tuple[str, ...]
    sealed: tuple[str, ...]


def said_by_user(task: Task) -> list[str]:
    """What a task asks besides its prompt."""
    if isinstance(task.user, ScriptedUser):
        return list(task.user.turns)
    if isinstance(task.user, SimulatedUser):
        return [task.user.scenario]
    return [turn.text for turn in task.conversation if turn.role == "user"]


def mark_of(task: Task) -> str:
    """A digest that identifies a task even after it is renamed, moved or given another grader."""
    asked = [task.prompt, said_by_user(task), task.conversation, task.images]
    return digest([asked, task.workspace and task.workspace.files, task.reference])


def marks_to_spend(task: Task) -> set[str]:
    """The digests that record a task as used in a sealed test: its content's and its row's.

    The row's digest stays the same after a change to the prompt's template.
    """
    return {mark_of(task), *filter(None, [(task.row_digest or "").removeprefix(BY_ROW_NUMBER)])}


def related_groups(tasks: Sequence[Task]) -> list[list[Task]]:
    marks = {task.id: mark_of(task) for task in tasks}
    firsts = join_groups(
        (marks[t.id], f"group {t.group}" if t.group else marks[t.id]) for t in tasks
    )
    groups = defaultdict(list)
    for task in tasks:
        groups[firsts[marks[task.id]]].append(task)
    return list(groups.values())


def split_tasks(tasks: Sequence[Task], seed: int, spent: Collection[str]) -> Split:
    """Splits the tasks into training, validation and sealed ones. Up to half are sealed.

    Related tasks stay together. `spent` holds the digests of tasks that an earlier sealed test
    used, which may not be sealed again.
    """
    groups = sorted(related_groups(tasks), key=lambda group: random_key(seed, "tune", group[0].id))
    if len(groups) < (fewest := FEWEST_SEALED + FEWEST_OPEN):
        related = f", in {count(len(groups), 'related group')}" * (len(groups) < len(tasks))
        raise UsageError(
            f"too few tasks to tune on: there are {len(tasks):,}{related}. It takes {fewest} that "
            "are not related, and 40 or more to find all but a large gain. Nothing was spent. "
            "`liftbench task generate` makes more"
        )
    fresh = [
        group for group in groups if all(marks_to_spend(task).isdisjoint(spent) for task in group)
    ]
    if len(fresh) < FEWEST_SEALED:
        raise SealedTasksUsedError(FEWEST_SEALED - len(fresh))
    sealed = fresh[: len(groups) // 2]
    firsts = {group[0].id for group in sealed}
    rest = [group for group in groups if group[0].id not in firsts]
    middle = min(len(rest) // 2, _MOST_FOR_VALIDATION)
    parts = (rest[middle:], rest[:middle], sealed)
    return Split(*(tuple(task.id for group in part for task in group) for part in parts))


class SealedTasksUsedError(UsageError):
    """Earlier tunings were tested on these tasks, so too few unused ones are left to seal."""

    def __init__(self, missing: int) -> None:
        super().__init__(
            "these tasks' sealed split is spent: an earlier tuning has been tested on it, and trying "
            f"again until a test passes would prove nothing. Add at least {count(missing, 'new task')}. "
            "To finish that tuning or show its result again, add --resume"
        )


def sealed_attempts(goal: Goal, groups: int, given: int, scope: Scope, margin: float) -> int:
    """The attempts for the last test. It refuses a design in which no winner could be adopted."""
    least = max(given, 2 if groups < _FEW_SEALED else 1)
    choices = range(least, max(least, _MOST_ATTEMPTS) + 1) if scope == "these_tasks" else [least]
    for attempts in choices:
        if _could_adopt(goal, groups, attempts, scope, margin):
            return attempts
    sizes = (
        size for size in range(groups, 500, 5) if _could_adopt(goal, size, least, scope, margin)
    )
    more = f"at least {2 * size} tasks" if (size := next(sizes, None)) else "a wider `margin`"
    other = ", or --scope these_tasks to decide on just the sealed ones" * (scope != "these_tasks")
    raise UsageError(
        f"too few tasks to tune on: {groups:,} sealed ones could not show that even a perfect "
        f"rewrite is worth adopting. Nothing was spent. It takes {more}{other}"
    )


def _could_adopt(goal: Goal, groups: int, attempts: int, scope: Scope, margin: float) -> bool:
    """Whether the best possible result would be adopted: all won, or tied at half the tokens."""

    def best_case(task: int, attempt: int, arm: str) -> Trial:
        passed = goal == "tokens" or arm == "new"
        # Attempts that were alike in every way would count as one.
        tokens = Tokens(500 if goal == "tokens" and arm == "new" else 1000, attempt)
        status: Literal["passed", "failed"] = "passed" if passed else "failed"
        return Trial(str(task), arm, attempt, status, score=float(passed), tokens=tokens)

    arms = ("old", "new")
    trials = tuple(
        best_case(task, attempt, arm)
        for task in range(min(groups, 1000))
        for attempt in range(1, attempts + 1)
        for arm in arms
    )
    run = Run("", 0, arms, attempts, margin, len(trials), {"scope": scope}, trials=trials)
    return analysis.compare(run)[0].decision.choice == "adopt"
