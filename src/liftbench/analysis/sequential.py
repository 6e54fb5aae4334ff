"""Decides where each arm of a sequential run stops, for the scheduler and for reports.

docs/statistics.md gives the method.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from typing import Any

from liftbench.analysis.betting import AnytimeTest
from liftbench.analysis.history import (
    EQUAL,
    HistoryOrder,
    Weight,
    orders_of,
    stored_orders,
    weights_of,
)
from liftbench.analysis.ratios import Prices, is_cheaper
from liftbench.analysis.summaries import Pair, is_cut_short, mean_score, scored, task_of
from liftbench.analysis.these_tasks import attempt_pairs
from liftbench.analysis.uneven_errors import extreme_pairs
from liftbench.analysis.verdicts import confidence
from liftbench.core.causes import MAX_ERROR_RATE
from liftbench.core.plan import HistoryUse
from liftbench.core.trial import Run, Trial

KEY = "sequential"
"""The key in a run's metadata."""
SKIPPED_COPIES = "identical_tasks_skipped"
"""In a sequential run's metadata: how many sampled tasks it left out for repeating another."""


@dataclass(frozen=True)
class TaskSequence:
    """The plan of a sequential run: the order of its tasks, and when an arm may stop."""

    order: Sequence[str]
    """Every planned task, in the order in which evidence is read."""
    left_out: Sequence[str] = ()
    """The extended fixed-size run's tasks. Testing them twice would raise false positives."""
    extends: str | None = None
    in_rounds: bool = False
    """Whether every task gets one attempt before any gets the next."""
    rounds_before: int = 0
    """The attempts of the extended run, if it was not in rounds. No arm stops among those."""
    stops_if_cheaper: bool = False
    """Whether "as good, and cheaper" stops an arm too, and not only a verdict."""
    history: Sequence[HistoryOrder] = ()
    """The parts of `order` that history chose, so that their tasks are no plain random sample."""

    @property
    def history_use(self) -> HistoryUse | None:
        sources = tuple(dict.fromkeys(name for order in self.history for name in order.sources))
        known = sum(order.known for order in self.history)
        return HistoryUse(sources, known, len(self.order)) if self.history else None

    def as_metadata(self) -> dict[str, Any]:
        own = {**asdict(self), "order": list(self.order), "left_out": list(self.left_out)}
        del own["history"]
        return {KEY: own, **stored_orders(self.history)}


class ArmProgress:
    """One arm's test against the control, on the planned tasks up to the first unfinished one."""

    def __init__(self, sequence: TaskSequence, comparisons: int, margin: float) -> None:
        self.evidence = AnytimeTest(comparisons, margin)
        self.tasks = 0
        """How many tasks were read, including those that errors left without a pair."""
        self.attempts = 0
        """How many attempts at each of them were read."""
        self.is_decided = False
        self._sequence = sequence
        self._weights = weights_of(sequence.history, sequence.order) if sequence.history else {}
        self._comparisons = comparisons
        self._margin = margin
        self._errors = [0, 0]
        self._with_errors: list[Pair] = []
        self._without_errors = self.evidence
        """The test on the tasks without errors. It becomes a separate copy at the first error."""
        self._prices = Prices() if sequence.stops_if_cheaper else None
        """None once they have had their one look, since their interval allows no more."""
        self._repeats: tuple[Sequence[Pair], float] | None = None
        self._passes_any = False

    def read_task(self, arm: Sequence[Trial], control: Sequence[Trial]) -> None:
        self.tasks, self.attempts = self.tasks + 1, len(arm)
        errors = [len(side) - len(scored(side)) for side in (arm, control)]
        self._errors = [before + new for before, new in zip(self._errors, errors, strict=True)]
        pair = scored(arm), scored(control)
        if any(errors):
            if not self._with_errors:
                self._without_errors = deepcopy(self.evidence)
            self._with_errors.append((arm, control))
        elif self._with_errors:
            self._add(pair, self._without_errors)
        if all(pair):
            self._add(pair, self.evidence)
            self._note(pair)
        self._look(map(self._test_with, extreme_pairs(self._with_errors)))

    def read_round(self, pairs: Sequence[Pair]) -> None:
        """Tests anew on every task's attempts so far, since copies show only among all of them."""
        self.tasks, self.attempts = len(pairs), len(pairs[0][0])
        self._errors = [sum(len(p[side]) - len(scored(p[side])) for p in pairs) for side in (0, 1)]
        usable = [pair for pair in ((scored(a), scored(c)) for a, c in pairs) if all(pair)]
        if usable:
            found, terms = attempt_pairs(usable), (self._comparisons, self._margin)
            self.evidence, self._repeats = found.anytime_test(*terms), found.repeats
            self._prices = self._prices and Prices()
            for pair in usable:
                self._note(pair)
            self._look(attempt_pairs(case).anytime_test(*terms) for case in extreme_pairs(pairs))

    def _note(self, pair: Pair) -> None:
        if self._prices:
            self._prices.add(pair)
            self._passes_any = self._passes_any or mean_score(pair[0]) > 0

    def _add(self, pair: Pair, evidence: AnytimeTest) -> None:
        # Where the run will stop is not known yet, so the running lift goes by the test's weights.
        weight = self._weights.get(task_of(pair), EQUAL)
        weight = Weight(weight.in_test, weight.most, in_mean=weight.in_test)
        evidence.add(mean_score(pair[0]) - mean_score(pair[1]), weight=weight)

    def _test_with(self, pairs: Iterable[Pair]) -> AnytimeTest:
        evidence = deepcopy(self._without_errors)
        for pair in pairs:
            self._add(pair, evidence)
        return evidence

    def _look(self, cases: Iterable[AnytimeTest]) -> None:
        """Marks the arm as decided if the evidence so far allows it, and all `cases` agree.

        `cases` are the tests if uneven errors had gone against the arm, or for it.
        """
        # Stopping with too many errors would make the run invalid, when more trials could save it.
        if max(self._errors) > MAX_ERROR_RATE * self.tasks * self.attempts:
            return
        if (verdict := self.evidence.verdict) != "inconclusive":
            self.is_decided = all(case.verdict == verdict for case in cases)
        elif self._prices and self._is_as_good() and all(case.is_as_good for case in cases):
            weights = weights_of(self._sequence.history, self._sequence.order[: self.tasks])
            price = self._prices.ratio(confidence(self._comparisons), self._repeats, weights)
            self.is_decided, self._prices = is_cheaper(price), None

    def _is_as_good(self) -> bool:
        """Whether the arm passes something, is as good, and leads by at most the margin.

        An arm with a larger lead runs on, as it is about to be shown better.
        """
        return self._passes_any and self.evidence.is_as_good and self.evidence.lift <= self._margin


class StoppingRule:
    """Decides when each arm of a sequential run stops.

    It takes trials in any order and reads them in the planned one, as failures often end first.
    """

    def __init__(
        self, sequence: TaskSequence, arms: Sequence[str], attempts: int, margin: float
    ) -> None:
        self.readings = {arm: ArmProgress(sequence, len(arms) - 1, margin) for arm in arms[1:]}
        self._sequence = sequence
        self._control = arms[0]
        self._attempts = attempts
        self._open = dict(self.readings)
        self._ended: dict[str, dict[str, dict[int, Trial]]] = defaultdict(dict)
        """The trials by task, arm and attempt."""
        self._complete = dict.fromkeys(self.readings, 0)
        """For each arm, how many tasks of the round that it reads next are known to have ended."""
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
        self._ended[trial.task].setdefault(trial.arm, {})[trial.attempt] = trial
        concerned = list(self._open) if trial.arm == self._control else [trial.arm]
        for arm in concerned:
            while self._read_next(arm):
                if self.readings[arm].is_decided:
                    del self._open[arm]
                    break
        if not self._sequence.in_rounds:
            self._forget()
        return [arm for arm in concerned if arm not in self._open]

    def _read_next(self, arm: str) -> bool:
        """Reads one more task, or one more round, if all of its trials have ended."""
        reading, order = self._open[arm], self._sequence.order
        in_rounds, before = self._sequence.in_rounds, self._sequence.rounds_before
        # The first round is a random sample of the tasks at every point, so it is read task by task.
        if reading.tasks < len(order) and not before:
            pair = self._pair(arm, order[reading.tasks], 1 if in_rounds else self._attempts)
            if pair:
                reading.read_task(*pair)
            return bool(pair)
        done = max(reading.attempts, before)
        # Each look reads all trials again, so they are spaced out in a long run.
        attempts = min(self._attempts, done + max(1, done // 10))
        if attempts <= reading.attempts:
            return False
        while self._complete[arm] < len(order):
            if not self._pair(arm, order[self._complete[arm]], attempts):
                return False
            self._complete[arm] += 1
        self._complete[arm] = 0
        reading.read_round([pair for task in order if (pair := self._pair(arm, task, attempts))])
        return True

    def _pair(self, arm: str, task: str, attempts: int) -> Pair | None:
        """The first attempts at a task, or None until all of them have ended on both sides."""
        ended, wanted = self._ended.get(task, {}), range(1, attempts + 1)
        ours, theirs = ended.get(arm, {}), ended.get(self._control, {})
        if all(attempt in ours and attempt in theirs for attempt in reversed(wanted)):
            return [ours[attempt] for attempt in wanted], [theirs[attempt] for attempt in wanted]
        return None

    def _forget(self) -> None:
        """Drops the trials that all undecided arms have read, to bound a long run's memory."""
        needed = min((reading.tasks for reading in self._open.values()), default=0)
        while self._forgotten < needed:
            del self._ended[self._sequence.order[self._forgotten]]
            self._forgotten += 1


def replay(run: Run) -> dict[str, ArmProgress]:
    sequence = sequence_of(run)
    assert sequence
    rule = StoppingRule(sequence, run.arms, run.attempts, run.margin)
    for trial in run.trials:
        rule.take(trial)
    return rule.readings


def trials_read(run: Run, reading: ArmProgress, trials: Iterable[Trial]) -> list[Trial]:
    """Those of the trials whose tasks and attempts an arm's test has read so far."""
    sequence = sequence_of(run)
    assert sequence
    first, attempts = set(sequence.order[: reading.tasks]), reading.attempts
    if sequence.rounds_before and not attempts:  # The extension has not finished a round yet.
        first, attempts = set(sequence.order), sequence.rounds_before
    return [trial for trial in trials if trial.task in first and trial.attempt <= attempts]


def extent(reading: ArmProgress) -> tuple[int, int]:
    """The numbers of tasks and attempts that were read, as a key for sorting arms by progress."""
    return reading.tasks, reading.attempts


def shared_part(run: Run) -> Run:
    """The run with only the trials of the tasks and attempts that were read for every arm."""
    least = min(replay(run).values(), key=extent, default=None)
    return replace(run, trials=tuple(trials_read(run, least, run.trials)) if least else ())


def tasks_had(run: Run) -> int:
    """The size of the run's sample, with the tasks that it then left out."""
    sequence, facts = sequence_of(run), run.metadata
    left_out = len(sequence.left_out if sequence else ()) + facts.get(SKIPPED_COPIES, 0)
    ran = facts.get("tasks") or len({trial.task for trial in run.trials})
    return int(ran + len(facts.get("set_aside", ())) + left_out)


def sequence_of(run: Run) -> TaskSequence | None:
    """A sequential run's stored plan. None for a run of fixed size."""
    stored = run.metadata.get(KEY)
    return TaskSequence(**stored, history=orders_of(run)) if stored else None
