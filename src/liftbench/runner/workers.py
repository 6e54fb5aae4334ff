"""Runs the planned trials, a few at once, and stores each the moment it ends."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from liftbench.core.causes import CAUSES
from liftbench.core.errors import LiftbenchError, TrialError
from liftbench.core.journal import Event, Journal
from liftbench.core.text import map_text
from liftbench.core.trial import Trial
from liftbench.runner.bench import Bench
from liftbench.runner.engine_memory import agents_use_sandboxes, sandboxes_that_fit
from liftbench.runner.head_start import HeadStart
from liftbench.runner.observer import Observer
from liftbench.runner.plan import PlannedTrial
from liftbench.runner.stopping import Stopping
from liftbench.runner.supply import ImagePrefetcher
from liftbench.runner.trial import TrialTry
from liftbench.store import LiveLog, Store

MAX_ERRORS_IN_A_ROW = 25
_SECONDS_BETWEEN_STARTS = 0.005  # About what a trial takes of the event loop.


def _staggered(starts: int) -> list[float]:
    """Delays of a second at most. Trials that start together queue for the loop at every step."""
    return [place * min(_SECONDS_BETWEEN_STARTS, 1 / starts) for place in range(starts)]


class Workers:
    def __init__(
        self, bench: Bench, store: Store, run_id: str, observer: Observer, stopping: Stopping
    ) -> None:
        self.stopped: TrialError | None = None
        self._bench = bench
        self._store = store
        self._run_id = run_id
        self._observer = observer
        self._stopping = stopping
        self._live = store.enter_context(LiveLog(store.path.parent, run_id))
        self._head_start = HeadStart((), ())
        self._tasks: list[asyncio.Task[None]] = []
        self._errors_in_a_row: Counter[str] = Counter()

    async def run(self, slots: Sequence[PlannedTrial]) -> None:
        """Cancelling it stops the trials and returns, so that the run can still be recorded."""
        self._bench.ledger.on_charge = self._charge
        self._head_start = HeadStart(slots, self._bench.experiment.arms)
        queue, supply = (
            self._head_start.slots,
            ImagePrefetcher(self._bench, (slot.task for slot in slots)),
        )
        if cluster := self._bench.cluster:
            cluster.begin(slots, self._abort)
        size = self._bench.experiment.execution.max_concurrent
        if self._bench.backend and not cluster:
            # The spare ones make the next sandboxes ready, and grade, while the others work.
            self._bench.turn = partial(self._turn, asyncio.Semaphore(size))
            fitting = await sandboxes_that_fit(self._bench, size, spare=size // 2)
            if agents_use_sandboxes(self._bench):
                size = fitting
            else:
                size += size // 2
                self._bench.grading_turn = asyncio.Semaphore(fitting)
        self._tasks = [
            asyncio.create_task(self._work(queue, supply, delay))
            for delay in _staggered(min(size, len(slots)))
        ]
        if self._bench.models:
            self._bench.models.watch(self._abort)
        while not all(task.done() for task in self._tasks):
            try:
                await asyncio.wait(self._tasks)
            except asyncio.CancelledError:
                self.stopped = None
                self._abort(TrialError("interrupted", "interrupted"))
        for task in self._tasks:
            if not task.cancelled():
                task.result()
        # The last trial's flush ends after that trial, so no later one would see it fail.
        self._store.finish_flushing()
        if fault := self._store.flush_fault:
            self.stopped = self.stopped or TrialError("store_error", fault)

    def _abort(self, why: TrialError) -> None:
        self.stopped = self.stopped or why
        for task in self._tasks:
            task.cancel()

    def _wants(self, arm: str) -> bool:
        return not self.stopped and self._stopping.wants(arm)

    @asynccontextmanager
    async def _turn(self, turns: asyncio.Semaphore, arm: str) -> AsyncIterator[None]:
        async with turns:
            if not self._wants(arm):
                raise TrialError("interrupted", "no longer needed")
            try:
                yield
            except TrialError as error:
                # The next agent has its turn before this trial has been cleared away and stored.
                if CAUSES[error.cause].stops_run:
                    self.stopped = self.stopped or error
                raise

    async def _work(
        self, queue: Iterator[PlannedTrial], supply: ImagePrefetcher, delay: float
    ) -> None:
        await asyncio.sleep(delay)
        try:
            while not (self.stopped or self._stopping.is_over) and (slot := next(queue, None)):
                async with (self._bench.cluster or supply).using(slot.task):
                    await self._head_start.wait(slot)
                    if self._wants(slot.arm):
                        await self._run_slot(slot)
                    self._head_start.release(slot)
                await asyncio.sleep(0)  # An agent that never waits would keep Ctrl-C out.
        except LiftbenchError as error:  # The store has failed: spend no more.
            self._abort(TrialError("store_error", str(error)))

    async def _run_slot(self, slot: PlannedTrial) -> None:
        tries = 0
        new_try = self._bench.cluster.new_try if self._bench.cluster else TrialTry
        while True:
            attempt = new_try(self._bench, slot, Journal(partial(self._watch, slot)))
            self._observer.started()
            try:
                await attempt.run(partial(self._save_ungraded, slot, attempt), self._run_id)
            except asyncio.CancelledError:
                attempt.cut_short(self.stopped or TrialError("interrupted", "interrupted"))
                self._keep(slot, attempt, attempt.record(self._run_id), final=True)
                raise
            trial = attempt.record(self._run_id)
            cause = CAUSES[trial.reason or ""] if trial.status == "error" else None
            tries += 1
            # An agent that worked without its server would do so again, at the same price.
            is_paid_for = attempt.work or (trial.reason == "server_start" and trial.turns)
            final = bool(not cause or is_paid_for or tries > cause.retries or self.stopped)
            self._keep(slot, attempt, trial, final=final)
            if trial.reason == "interrupted" and not self._wants(slot.arm):
                return None
            if final:
                self._stopping.take(trial)
                return self._stop_if_needed(trial)

    def _keep(self, slot: PlannedTrial, attempt: TrialTry, trial: Trial, *, final: bool) -> None:
        stopped_at_once = trial.reason in ("budget", "interrupted", "code_changed", "store_error")
        never_began = stopped_at_once and not trial.turns and not attempt.work
        if not never_began:
            self._write(partial(self._save, slot, attempt, trial, final=final))
        if fault := self._store.flush_fault:  # It still takes those that are under way.
            self.stopped = self.stopped or TrialError("store_error", fault)
        ledger = self._bench.ledger
        spent = None if ledger.unmetered else ledger.spent
        self._observer.ended(trial if final and not never_began else None, spent)

    def _write(self, write: Callable[[], None]) -> None:
        """After a first failure, the store's reserve takes what is paid for, and no more is spent."""
        try:
            write()
        except LiftbenchError as error:
            self._store.release_room()
            self._abort(TrialError("store_error", str(error)))
            write()

    def _save(self, slot: PlannedTrial, attempt: TrialTry, trial: Trial, *, final: bool) -> None:
        journal, redact = attempt.journal, self._bench.redact
        self._store.add_artifacts(
            {n: a if n == trial.work else redact.data(a) for n, a in journal.artifacts.items()}
        )
        needs_exact_copy = trial.status == "error" or "patch_redacted" in trial.flags
        self._store.add(
            self._run_id,
            slot.position if final else None,
            trial,
            slot.fingerprint,
            map_text(journal.events, redact),
            attempt.work.files if attempt.work and needs_exact_copy else None,
        )

    def _save_ungraded(self, slot: PlannedTrial, attempt: TrialTry, trial: Trial) -> None:
        with suppress(LiftbenchError):  # The final record meets the same fault, and stops the run.
            self._save(slot, attempt, trial, final=True)

    def _charge(self, cost_usd: float | None) -> None:
        with suppress(LiftbenchError):  # It has stopped the run.
            self._write(partial(self._store.charge, self._run_id, cost_usd))

    def _stop_if_needed(self, trial: Trial) -> None:
        if trial.status != "error" or trial.reason == "not_graded":
            self._errors_in_a_row[trial.arm] = 0
            return
        self._errors_in_a_row[trial.arm] += 1
        if CAUSES[trial.reason or ""].stops_run:
            # Trials under way may end without another call, so they are left to.
            self.stopped = self.stopped or TrialError(trial.reason or "", trial.detail or "")
        elif self._errors_in_a_row[trial.arm] >= MAX_ERRORS_IN_A_ROW:
            self.stopped = self.stopped or TrialError("errors", f"{trial.arm}: {trial.detail}")

    def _watch(self, slot: PlannedTrial, event: Event) -> None:
        self._head_start.see(slot, event)
        event = map_text(event, self._bench.redact)
        self._live.write({"task": slot.task.id, "arm": slot.arm, "attempt": slot.attempt, **event})
        self._observer.event(slot.task.id, slot.arm, event)
