"""Counts each group of related tasks, such as faults in one function, as one piece of evidence.

An arm that is good at one task of a group tends to be good at the others. Taking them as
independent would make the interval for tasks like these too narrow.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from liftbench.analysis.planning import more_tasks, rounded_up
from liftbench.analysis.verdicts import Finding, in_units, judge_fixed_size
from liftbench.core.task import RELATED_TASKS
from liftbench.core.trial import Run


@dataclass(frozen=True)
class TaskGroups:
    first_of: Mapping[str, str] = field(default_factory=dict)
    """For each task that is related to an earlier one, the first task of its group."""

    @classmethod
    def of(cls, run: Run) -> "TaskGroups":
        return cls(run.metadata.get(RELATED_TASKS) or {})

    def totals(self, tasks: Iterable[str], values: Sequence[float]) -> Sequence[float]:
        """The sum of the tasks' values in each group."""
        if not self.first_of:
            return values
        sums: defaultdict[str, float] = defaultdict(float)
        for task, value in zip(tasks, values, strict=True):
            sums[self.first_of.get(task, task)] += value
        return list(sums.values())

    def worth(self, tasks: Sequence[str]) -> float:
        """Kish's effective number of tasks, if all tasks of a group have the same outcome."""
        sizes = self._sizes(tasks)
        return len(tasks) ** 2 / sum(size * size for size in sizes) if sizes else 0

    def judge(
        self, tasks: Sequence[str], differences: Sequence[float], comparisons: int, margin: float
    ) -> Finding:
        """The fixed-size test, on each group's total. Every task keeps its weight in the lift."""
        shrunk, scale = self._between_minus_one_and_one(tasks, differences)
        found = judge_fixed_size(shrunk, comparisons, margin / scale)
        if len(shrunk) == len(differences):
            return found
        return replace(
            found,
            lift=sum(map(in_units, differences)) / (len(differences) * in_units(1)),
            low=max(-1.0, found.low * scale),
            high=min(1.0, found.high * scale),
            at_least=max(-1.0, found.at_least * scale),
        )

    def more_tasks(
        self, tasks: Sequence[str], differences: Sequence[float], comparisons: int, margin: float
    ) -> int | None:
        """Further tasks until either verdict is reached, in groups like those so far."""
        shrunk, scale = self._between_minus_one_and_one(tasks, differences)
        found = judge_fixed_size(shrunk, comparisons, margin / scale)
        groups = more_tasks(found, len(shrunk), comparisons, margin / scale)
        return groups and rounded_up(groups * len(differences) / len(shrunk))

    def _between_minus_one_and_one(
        self, tasks: Sequence[str], differences: Sequence[float]
    ) -> tuple[Sequence[float], float]:
        """The groups' totals scaled to [-1, 1], and the factor from their mean to the lift."""
        if not self.first_of:
            return differences, 1.0
        largest = max(self._sizes(tasks))
        shrunk = [total / largest for total in self.totals(tasks, differences)]
        return shrunk, largest * len(shrunk) / len(differences)

    def _sizes(self, tasks: Sequence[str]) -> list[int]:
        return list(Counter(self.first_of.get(task, task) for task in tasks).values())


UNRELATED = TaskGroups()
