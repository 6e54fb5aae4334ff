"""Runs the planned trials, a few at once, and stores each the moment it ends."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Protocol

from liftbench.core.arm import Arm
from liftbench.core.causes import CAUSES
from liftbench.core.errors import LiftbenchError, TrialError
from liftbench.core.journal import Event
from liftbench.core.task import Task
from liftbench.core.text import map_text
from liftbench.core.trial import Trial
from liftbench.runner.observer import Observer
from liftbench.runner.plan import PlannedTrial
from liftbench.runner.record import TrialRecord, needs_exact_work
from liftbench.runner.services import Prepared
from liftbench.runner.stopping import Stopping
from liftbench.runner.treatment_check import TreatmentCheck
from liftbench.store import LiveLog, Store

MAX_ERRORS_IN_A_ROW = 25
_SECONDS_BETWEEN_STARTS = 0.003  # About what a trial takes of the event loop.
_SECONDS_FOR_A_REJECTION = 5
_MAX_WAIT_SECONDS = 30


class Executor(Protocol):
    """Where the trials run: in this process, or on a cluster."""

    record_type: type[TrialRecord] = TrialRecord

    async def begin(self, trials: Sequence[PlannedTrial], workers: "Workers") -> int:
        """Return how many trials may be under way at once."""

    def reserve(self, task: Task) -> AbstractAsyncContextManager[None]:
        """Hold what the task needs, such as its image, during all tries at one of its trials."""

    async def run(self, trial: TrialRecord) -> None:
        """Make one try. Only cancellation is raised; any other ending is in the record."""


@dataclass
class Workers:
    """Runs the planned trials concurrently, retries and stores them, and can stop the run early."""

    prepared: Prepared
    _executor: Executor
    _store: Store
    _run_id: str
    _observer: Observer
    _stopping: Stopping
    _treatments: TreatmentCheck
    stopped: TrialError | None = None
    """Why the run ends early, if it does."""

    def __post_init__(self) -> None:
        self._services = self.prepared.services
        self._live = self._store.enter_context(LiveLog(self._store.path.parent, self._run_id))
        self._tasks: list[asyncio.Task[None]] = []
        self._errors_in_a_row: Counter[str] = Counter()
        self._ended = 0

    async def run(self, trials: Sequence[PlannedTrial]) -> None:
        """Run the trials until all have ended or the run is stopped.

        Cancelling it stops the trials and returns, so that the run can still be recorded.
        """
        self._services.ledger.on_charge = self._charge
        self._head_start = HeadStart(trials, self.prepared.experiment.arms)
        size = min(await self._executor.begin(trials, self), len(trials))
        # Trials that start together would queue for the event loop at every step.
        delays = [place * min(_SECONDS_BETWEEN_STARTS, 1 / size) for place in range(size)]
        self._tasks = [asyncio.create_task(self._work(self._head_start.trials, d)) for d in delays]
        if self._services.models:
            self._services.models.watch(self.abort)
        while not all(task.done() for task in self._tasks):
            try:
                await asyncio.wait(self._tasks)
            except asyncio.CancelledError:
                self.stopped = None
                self.abort(TrialError("interrupted", "interrupted"))
        for task in self._tasks:
            if not task.cancelled():
                task.result()
        # A run that had nothing left to stop is whole. Its verdict tells of the treatment.
        if (
            self.stopped
            and self.stopped.cause == "treatment_missing"
            and self._ended == len(trials)
        ):
            self.stopped = None
        # The last trial's flush ends after that trial, so no later one would see it fail.
        self._store.finish_flushing()
        if fault := self._store.flush_fault:
            self.stop(TrialError("store_error", fault))

    def wants(self, arm: str) -> bool:
        return not self.stopped and self._stopping.wants(arm)

    def stop(self, why: TrialError) -> None:
        """Start no more trials. Those under way may still end without paying for another call."""
        self.stopped = self.stopped or why

    def abort(self, why: TrialError) -> None:
        """Start no more trials, and cancel those that are under way."""
        self.stop(why)
        for task in self._tasks:
            task.cancel()

    async def _work(self, queue: Iterator[PlannedTrial], delay: float) -> None:
        await asyncio.sleep(delay)
        try:
            while not (self.stopped or self._stopping.is_over) and (planned := next(queue, None)):
                async with self._executor.reserve(planned.task):
                    await self._head_start.wait(planned)
                    if self.wants(planned.arm):
                        await self._run_with_retries(planned)
                    self._head_start.release(planned)
                await asyncio.sleep(0)  # An agent that never waits would keep Ctrl-C out.
        except LiftbenchError as error:  # The store has failed: spend no more.
            self.abort(TrialError("store_error", str(error)))

    async def _run_with_retries(self, planned: PlannedTrial) -> None:
        tries, watch = 0, partial(self._watch, planned)
        while True:
            record = self._executor.record_type(
                self.prepared, planned, self._run_id, watch, self._save_ungraded
            )
            self._observer.started()
            try:
                await self._executor.run(record)
            except asyncio.CancelledError:
                record.cut_short(self.stopped or TrialError("interrupted", "interrupted"))
                self._keep(record, record.to_trial(), final=True)
                raise
            trial = record.to_trial()
            cause = CAUSES[trial.reason or ""] if trial.status == "error" else None
            tries += 1
            # An agent that worked without its server would do so again, at the same price.
            is_paid_for = record.work or (trial.reason == "server_start" and trial.turns)
            final = bool(not cause or is_paid_for or tries > cause.retries or self.stopped)
            self._keep(record, trial, final=final)
            if trial.reason == "interrupted" and not self.wants(planned.arm):
                return None
            if final:
                self._stopping.take(trial)
                return self._stop_if_needed(trial)

    def _keep(self, record: TrialRecord, trial: Trial, *, final: bool) -> None:
        stopped_at_once = trial.reason in ("budget", "interrupted", "code_changed", "store_error")
        never_began = stopped_at_once and not trial.turns and not record.work
        if not never_began:
            self._write(partial(self._save, record, trial, final=final))
        if fault := self._store.flush_fault:  # The store still takes the trials under way.
            self.stop(TrialError("store_error", fault))
        ledger = self._services.ledger
        spent = None if ledger.unmetered else ledger.spent
        self._observer.ended(trial if final and not never_began else None, spent)

    def _write(self, write: Callable[[], None]) -> None:
        """Write to the store. On failure, free the reserved disk space, abort the run and retry.

        So a trial that has been paid for is stored even if the disk is full.
        """
        try:
            write()
        except LiftbenchError as error:
            self._store.release_room()
            self.abort(TrialError("store_error", str(error)))
            write()

    def _save(self, record: TrialRecord, trial: Trial, *, final: bool) -> None:
        self._store.add_artifacts(record.redacted_artifacts(trial))
        self._store.add(
            self._run_id,
            record.planned.position if final else None,
            trial,
            record.planned.fingerprint,
            record.redacted_events(),
            record.work.files if record.work and needs_exact_work(trial) else None,
        )

    def _save_ungraded(self, record: TrialRecord, trial: Trial) -> None:
        with suppress(LiftbenchError):  # The final record meets the same fault, and stops the run.
            self._save(record, trial, final=True)

    def _charge(self, cost_usd: float | None) -> None:
        with suppress(LiftbenchError):  # `_write` has stopped the run.
            self._write(partial(self._store.charge, self._run_id, cost_usd))

    def _stop_if_needed(self, trial: Trial) -> None:
        self._ended += trial.reason != "interrupted"
        if not self.stopped and (missing := self._treatments.take(trial)):
            self.stop(missing)
        if trial.status != "error" or trial.reason == "not_graded":
            self._errors_in_a_row[trial.arm] = 0
            return
        self._errors_in_a_row[trial.arm] += 1
        if CAUSES[trial.reason or ""].stops_run:
            self.stop(TrialError(trial.reason or "", trial.detail or ""))
        elif self._errors_in_a_row[trial.arm] >= MAX_ERRORS_IN_A_ROW:
            self.stop(TrialError("errors", f"in '{trial.arm}', {trial.detail}"))

    def _watch(self, planned: PlannedTrial, event: Event) -> None:
        self._head_start.see(planned, event)
        task, event = planned.task.id, map_text(event, self._services.redact)
        self._live.write({"task": task, "arm": planned.arm, "attempt": planned.attempt, **event})
        self._observer.event(task, planned.arm, event)


class HeadStart:
    """Lets the arms with servers make a run's first calls, so that refused tools stop it unpaid.

    A provider rejects tools at once and for free, so the trials' own first calls are the check.
    """

    def __init__(self, trials: Iterable[PlannedTrial], arms: Sequence[Arm]) -> None:
        with_servers = {arm.name for arm in arms if arm.servers and arm.models}
        rest = iter(trials)
        first = sorted(islice(rest, len(arms)), key=lambda planned: planned.arm not in with_servers)
        self.trials: Iterator[PlannedTrial] = chain(first, rest)
        """All the trials, in the order in which they must be started."""
        self._leading = {planned.position for planned in first if planned.arm in with_servers}
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._over = asyncio.Event()

    async def wait(self, planned: PlannedTrial) -> None:
        if self._leading and planned.position not in self._leading:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), _MAX_WAIT_SECONDS)
            self._leading.clear()

    def see(self, planned: PlannedTrial, event: Event) -> None:
        if planned.position not in self._leading:
            return
        if event["type"] == "prompt" and planned.position not in self._timers:
            later = asyncio.get_running_loop().call_later
            self._timers[planned.position] = later(_SECONDS_FOR_A_REJECTION, self.release, planned)
        elif event["type"] == "model":
            self.release(planned)
        elif "cause" in event and planned.position in self._timers:
            self._timers[planned.position].cancel()  # It was rejected, and its ending will say why.

    def release(self, planned: PlannedTrial) -> None:
        """Let the other trials start without waiting for this one any longer."""
        self._leading.discard(planned.position)
        if not self._leading:
            self._over.set()
