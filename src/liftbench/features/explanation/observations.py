"""Reads a run's trials once, and keeps only what each of them shows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from heapq import nsmallest
from itertools import chain
from typing import TYPE_CHECKING, Any
from zlib import crc32

from liftbench.analysis.rounds import has_rounds_apart, p_of_rounds
from liftbench.analysis.summaries import score_of
from liftbench.analysis.task_identity import COPIES
from liftbench.core.task import RELATED_TASKS
from liftbench.core.trial import Trial
from liftbench.features.explanation.chance import Test
from liftbench.features.explanation.patterns import CALLED, SKIPPED, Mark, Pattern, patterns_in
from liftbench.features.explanation.steps import Step, course_of, outline_of
from liftbench.reports.record import RunRecord

if TYPE_CHECKING:
    from liftbench.features.explanation.arguments import ArgumentCheck

MOST_TRIALS_IN_A_REPORT = 2_000
MOST_BYTES_IN_A_REPORT = 20 * 2**20
_FEWEST_TASKS = 30
_BYTES_FOR_A_CALL = 1_000
BYTES_PER_TOKEN = 4


@dataclass(frozen=True, slots=True, eq=False)
class Observed:
    """One scored trial, with the patterns that it shows and where its tokens went."""

    trial: Trial
    score: float
    marks: Mapping[Pattern, Mark]
    first_request: int | None
    result_tokens: Mapping[str, float]
    """By tool, roughly how many input tokens were its results, counting each time they were sent."""

    @property
    def has_failed(self) -> bool:
        return self.trial.status != "passed"


Attempts = Sequence[Observed]
AttemptPair = tuple[Attempts, Attempts]
Measure = Callable[[Observed], float]


@dataclass(frozen=True)
class Observations:
    record: RunRecord
    by_arm: Mapping[str, Mapping[str, Sequence[Observed]]]
    """The scored trials by arm and then by task. Arms that have none are left out."""
    tasks_read: int
    tasks: int

    def of_arm(self, arm: str) -> list[Observed]:
        return [each for attempts in self.by_arm[arm].values() for each in attempts]

    def references(self, arm: str) -> list[str]:
        """The arms that this arm is compared with: the control, or for the control all others."""
        control = self.record.run.arms[0]
        return [other for other in self.by_arm if (other == control) != (arm == control)]

    def has_verdict(self, *arms: str) -> bool:
        """Whether none of these arms has an invalid comparison with the control.

        An invalid one, as after a server leaked the answers, has no gain to explain.
        """
        return not any(
            each.verdict == "invalid" and each.arm in arms for each in self.record.comparisons
        )

    def pairs(self, arm: str, other: str, tasks: Iterable[str]) -> Iterator[AttemptPair]:
        return ((self.by_arm[arm][task], self.by_arm[other][task]) for task in tasks)

    def group_of(self, task: str) -> str:
        """The id that a task shares with its copies and related tasks, which count only once."""
        facts = self.record.run.metadata
        task = (facts.get(COPIES) or {}).get(task, task)
        return str((facts.get(RELATED_TASKS) or {}).get(task, task))

    def with_rounds(self, test: Test, pairs: Iterable[AttemptPair], measure: Measure) -> Test:
        """The test with its p raised, if need be, for the variation between imported rounds.

        The test is of whether the first side of each pair has more of the measure.
        """
        if test.p == 1 or not has_rounds_apart(self.record.run):
            return test
        pairs = list(pairs)
        values = {id(each.trial): measure(each) for pair in pairs for each in chain(*pair)}
        trials = [([each.trial for each in a], [each.trial for each in b]) for a, b in pairs]
        return test._replace(p=max(test.p, p_of_rounds(trials, lambda trial: values[id(trial)])))

    def shows(self, seen: Observed, pattern: Pattern) -> bool:
        if pattern.kind != SKIPPED:
            return pattern in seen.marks
        tool = pattern.subject
        return (CALLED, tool) not in seen.marks and tool in self.tools[seen.trial.arm]

    @cached_property
    def patterns(self) -> dict[str, set[Pattern]]:
        return {arm: {p for seen in self.of_arm(arm) for p in seen.marks} for arm in self.by_arm}

    @cached_property
    def tools(self) -> dict[str, set[str]]:
        """Each arm's tools. An agent's own, and all those of an imported run, are known by use."""
        return {
            arm: {each.subject for each in patterns if each.kind == CALLED}
            | {tool for server in self.record.servers(arm) for tool in server.get("tools", ())}
            for arm, patterns in self.patterns.items()
        }


def observe(record: RunRecord, *, whole: bool) -> Observations:
    """Reads the run's scored trials, and finds the patterns in each.

    Unless `whole` is set, a large run is read only in part, so that its report stays quick.
    """
    tasks = {trial.task for trial in record.run.trials if trial.status != "error"}
    chosen = tasks if whole else _sample(record, tasks)
    schemas = _Schemas(record)
    by_arm: dict[str, dict[str, list[Observed]]] = {}
    for arm, trials in record.trials.items():
        scored = (each for each in trials if each.task in chosen and each.status != "error")
        for trial in sorted(scored, key=lambda trial: (trial.task, trial.attempt)):
            seen = _observed(record, trial, schemas)
            by_arm.setdefault(arm, {}).setdefault(trial.task, []).append(seen)
    return Observations(record, by_arm, len(chosen), len(tasks))


def _sample(record: RunRecord, tasks: set[str]) -> set[str]:
    """Chooses as many whole tasks as a report has room for, by a hash of their ids.

    The choice thus has nothing to do with their outcomes or their alphabetical order.
    """
    trials = record.run.trials
    most = max(_FEWEST_TASKS, MOST_TRIALS_IN_A_REPORT * len(tasks) // max(1, len(trials)))
    order = nsmallest(most, tasks, key=lambda task: (crc32(task.encode(errors="replace")), task))
    sizes = dict.fromkeys(order, 0)
    for trial in trials:
        if trial.task in sizes:
            sizes[trial.task] += sum(call.text_bytes + _BYTES_FOR_A_CALL for call in trial.calls)
    chosen: set[str] = set()
    room = MOST_BYTES_IN_A_REPORT
    for task, size in sizes.items():
        if room < 0 and len(chosen) >= _FEWEST_TASKS:
            break
        chosen.add(task)
        room -= size
    return chosen


def _observed(record: RunRecord, trial: Trial, schemas: "_Schemas") -> Observed:
    course = course_of(record, trial) if trial.calls else outline_of(trial)
    marks = patterns_in(trial, course.steps, partial(schemas.fault_in, trial))
    tokens: defaultdict[str, float] = defaultdict(float)
    for step in course.steps:
        tokens[step.tool] += step.size / BYTES_PER_TOKEN * step.later_requests
    return Observed(trial, score_of(trial), marks, course.first_request, tokens)


def definitions_in(server: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A server's stored tool list. Early and imported runs have none, and files can be edited."""
    listed = server.get("definitions")
    return [
        each
        for each in (listed if isinstance(listed, list | tuple) else ())
        if isinstance(each, dict)
        and isinstance(each.get("name"), str)
        and isinstance(each.get("inputSchema"), dict)
    ]


def definition_tokens(server: Mapping[str, Any]) -> dict[str, int]:
    """By tool, the same estimate as `ablate` gives."""
    sizes = zip(server.get("tools", ()), server.get("tool_bytes") or (), strict=False)
    return {tool: size // BYTES_PER_TOKEN for tool, size in sizes}


class _Schemas:
    """Checks the arguments of a run's calls against the tool schemas that the run stored."""

    def __init__(self, record: RunRecord) -> None:
        self._schemas = {
            (arm, server["name"], tool["name"]): tool["inputSchema"]
            for arm in record.run.arms
            for server in record.servers(arm)
            for tool in definitions_in(server)
        }
        self._checks: dict[tuple[str, str | None, str], ArgumentCheck] = {}

    def fault_in(self, trial: Trial, step: Step) -> str | None:
        key = (trial.arm, step.server, step.tool)
        # After a server has changed its list, the stored schema may not be the one that was offered.
        if step.result is None or key not in self._schemas or "tools_changed" in trial.flags:
            return None
        if key not in self._checks:
            from liftbench.features.explanation.arguments import ArgumentCheck

            self._checks[key] = ArgumentCheck(self._schemas[key])
        return self._checks[key].fault_in({} if step.arguments is None else step.arguments)
