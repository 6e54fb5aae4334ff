"""Decides where each arm of a sequential run stops, for the scheduler and for reports.

docs/early-stopping.md gives the method.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from liftbench.analysis.betting import AnytimeTest
from liftbench.analysis.summaries import is_cut_short, scored
from liftbench.analysis.uneven_errors import TaskDifference, extreme_cases, task_difference
from liftbench.core.causes import MAX_ERROR_RATE
from liftbench.core.trial import Run, Trial

KEY = "sequential"
"""The key in a run's metadata."""


@dataclass(frozen=True)
class TaskSequence:
    order: Sequence[str]
    """Every planned task, in the order in which evidence is read."""
    left_out: Sequence[str] = ()
    """The extended fixed-size run's tasks. Testing them twice would raise false positives."""
    extends: str | None = None

    def as_metadata(self) -> dict[str, Any]:
        lists = {"order": list(self.order), "left_out": list(self.left_out)}
        return {KEY: {**lists, "extends": self.extends}}


class ArmProgress:
    """One arm against the control, read as far as the tasks have ended without a gap."""

    def __init__(self, comparisons: int, margin: float) -> None:
        self.evidence = AnytimeTest(comparisons, margin)
        self.tasks = 0
        """How many tasks were read, including those that errors left without a pair."""
        self.is_decided = False
        self._errors = [0, 0]
        self._with_errors: list[TaskDifference] = []
        self._without_errors = self.evidence
        """The test on the tasks without errors. It becomes a separate copy at the first error."""

    def read(self, arm: Sequence[Trial], control: Sequence[Trial]) -> None:
        self.tasks += 1
        errors = [len(side) - len(scored(side)) for side in (arm, control)]
        self._errors = [before + new for before, new in zip(self._errors, errors, strict=True)]
        task = task_difference(arm, control)
        if any(errors):
            if not self._with_errors:
                self._without_errors = deepcopy(self.evidence)
            self._with_errors.append(task)
        elif self._with_errors and task.scored is not None:
            self._without_errors.add(task.scored)
        if task.scored is not None:
            self.evidence.add(task.scored)
        # Stopping with too many errors would make the run invalid, when more tasks could save it.
        is_sound = max(self._errors) <= MAX_ERROR_RATE * self.tasks * len(arm)
        has_verdict = is_sound and self.evidence.verdict != "inconclusive"
        self.is_decided = has_verdict and all(map(self._agrees, extreme_cases(self._with_errors)))

    def _agrees(self, differences: Iterable[float]) -> bool:
        evidence = deepcopy(self._without_errors)
        for difference in differences:
            evidence.add(difference)
        return evidence.verdict == self.evidence.verdict


class StoppingRule:
    """Takes trials in any order and reads them in the planned one, as failures often end first."""

    def __init__(
        self, order: Sequence[str], arms: Sequence[str], attempts: int, margin: float
    ) -> None:
        self.readings = {arm: ArmProgress(len(arms) - 1, margin) for arm in arms[1:]}
        self._order = order
        self._control = arms[0]
        self._attempts = attempts
        self._open = dict(self.readings)
        self._ended: dict[str, dict[str, list[Trial]]] = defaultdict(dict)
        self._forgotten = 0

    @property
    def is_over(self) -> bool:
        return not self._open

    def wants(self, arm: str) -> bool:
        return bool(self._open) if arm == self._control else arm in self._open

    def take(self, trial: Trial) -> list[str]:
        """Returns the arms that this trial decides."""
        if is_cut_short(trial) or not self.wants(trial.arm):
            return []
        attempts = self._ended[trial.task].setdefault(trial.arm, [])
        attempts.append(trial)
        if len(attempts) < self._attempts:
            return []
        attempts.sort(key=lambda each: each.attempt)
        concerned = list(self._open) if trial.arm == self._control else [trial.arm]
        decided = [arm for arm in concerned if self._read_on(arm)]
        self._forget()
        return decided

    def _read_on(self, arm: str) -> bool:
        reading = self._open[arm]
        while reading.tasks < len(self._order):
            ended = self._ended.get(self._order[reading.tasks], {})
            ours, theirs = ended.get(arm, ()), ended.get(self._control, ())
            if min(len(ours), len(theirs)) < self._attempts:
                break
            reading.read(ours, theirs)
            if reading.is_decided:
                del self._open[arm]
                break
        return reading.is_decided

    def _forget(self) -> None:
        """A long run must not hold all its trials in memory."""
        needed = min((reading.tasks for reading in self._open.values()), default=0)
        while self._forgotten < needed:
            del self._ended[self._order[self._forgotten]]
            self._forgotten += 1


def replay(run: Run) -> dict[str, ArmProgress]:
    sequence = sequence_of(run)
    assert sequence
    rule = StoppingRule(sequence.order, run.arms, run.attempts, run.margin)
    for trial in run.trials:
        rule.take(trial)
    return rule.readings


def among_first(run: Run, tasks: int, trials: Iterable[Trial]) -> list[Trial]:
    sequence = sequence_of(run)
    assert sequence
    first = set(sequence.order[:tasks])
    return [trial for trial in trials if trial.task in first]


def shared_part(run: Run) -> Run:
    """The first tasks of the order, as far as they were read for every arm."""
    tasks = min((reading.tasks for reading in replay(run).values()), default=0)
    return replace(run, trials=tuple(among_first(run, tasks, run.trials)))


def sequence_of(run: Run) -> TaskSequence | None:
    """None for a run of fixed size."""
    if not (stored := run.metadata.get(KEY)):
        return None
    return TaskSequence(stored["order"], stored["left_out"], stored["extends"])
