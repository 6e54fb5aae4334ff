"""A try that runs on a worker, and looks to the run's scheduler like one that runs here."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from liftbench.core.causes import CAUSES, MAX_ERROR_RATE
from liftbench.core.errors import TrialError, UsageError
from liftbench.core.journal import Journal
from liftbench.core.task import Task
from liftbench.core.trial import Trial
from liftbench.core.workspace import Workspace
from liftbench.features.cluster import messages as m
from liftbench.features.cluster.file_transfer import pack
from liftbench.features.cluster.fleet import Fleet
from liftbench.features.cluster.link import Link
from liftbench.features.cluster.worker_setup import portable
from liftbench.runner.bench import Bench
from liftbench.runner.plan import PlannedTrial
from liftbench.runner.trial import TrialTry
from liftbench.store import Ungraded

_SECONDS_TO_STOP = 30
_TEST_TRIES = 3
_NO_FAULT = ("not_graded", "budget", "interrupted")
_numbers = count()


def image_of(task: Task) -> Hashable:
    workspace = task.workspace
    return workspace.environment if workspace and any(workspace.environment) else None


class Cluster:
    """Stands in for `Supply`: a trial's turn comes with a seat on a worker."""

    def __init__(self, bench: Bench, fleet: Fleet, *, test_first: bool) -> None:
        self.fleet = fleet
        self._bench = bench
        self._is_testing = test_first
        self._seated: dict[asyncio.Task[Any] | None, Link] = {}
        self._left: Counter[Hashable] = Counter()
        self._tests = self._sound = 0
        self._failed: set[int] = set()
        """The positions whose last try was an error."""
        self._stopped: TrialError | None = None

    @property
    def has_failed(self) -> bool:
        if self._stopped:
            return self._stopped.cause != "interrupted"
        return len(self._failed) > MAX_ERROR_RATE * (len(self._failed) + self._sound)

    def begin(self, slots: Sequence[PlannedTrial], abort: Callable[[TrialError], None]) -> None:
        def abort_once(why: TrialError) -> None:
            if not self._stopped:  # Every worker reports a hung provider.
                self._stopped = why
                abort(why)

        self.fleet.abort = abort_once
        self.fleet.seats.limit(1 if self._is_testing else None)
        if self._bench.experiment.execution.drop_images:
            self._left.update(image_of(slot.task) for slot in slots)

    @asynccontextmanager
    async def using(self, task: Task) -> AsyncIterator[None]:
        try:
            await self.seat(task)
            yield
        finally:
            if link := self._seated.pop(asyncio.current_task(), None):
                self.fleet.seats.leave(link)
        if (image := image_of(task)) and image in self._left:
            self._left[image] -= 1
            if not self._left[image]:
                unused = [
                    portable(task).workspace,
                    *(Workspace(image=n) for n in task.grader.images),
                ]
                for link in self.fleet.seats.forget(image):
                    link.send(m.DropImages(pack(unused).packed))

    async def seat(self, task: Task) -> Link:
        """The caller's own, or a new one if that worker is lost."""
        caller = asyncio.current_task()
        while not (link := self._seated.get(caller)) or link.is_lost:
            if link:
                self.fleet.seats.leave(self._seated.pop(caller))
            self._seated[caller] = await self.fleet.seats.take(image_of(task))
        return link

    def new_try(self, bench: Bench, slot: PlannedTrial, journal: Journal) -> TrialTry:
        return _RemoteTry(bench, slot, journal, self)

    def note(self, position: int, trial: Trial) -> None:
        if is_fault := trial.status == "error" and trial.reason not in _NO_FAULT:
            self._failed.add(position)
        else:
            self._failed.discard(position)
            self._sound += 1
        self._tests += self._is_testing
        if self._is_testing and not is_fault:
            self._is_testing = False
            self.fleet.seats.limit(None)
        elif self._is_testing and self._tests >= _TEST_TRIES:
            self.fleet.abort(TrialError("cluster_error", f"the test task failed: {trial.detail}"))

    def note_stop(self, why: TrialError) -> None:
        self._stopped = self._stopped or why


class _RemoteTry(TrialTry):
    def __init__(
        self, bench: Bench, slot: PlannedTrial, journal: Journal, cluster: Cluster
    ) -> None:
        super().__init__(bench, slot, journal)
        self._cluster = cluster
        self._trial: Trial | None = None
        self._is_whole = False

    async def run(self, save: Callable[[Trial], None], run_id: str) -> None:
        if earlier := self._slot.ungraded:
            self._trial, self.work = earlier.trial, earlier.work
            self.journal.events = list(earlier.trajectory)
        # Once the agent's work is here it is paid for, and only grading moves to another worker.
        for _ in range(1 + CAUSES["worker_lost"].retries):
            link = await self._cluster.seat(self._slot.task)
            try:
                await self._run_on(link, save, run_id)
            except UsageError as error:
                self._ending = TrialError("sandbox_error", str(error))
                break
            if self._is_whole:
                self._ending = None
                break
            self._ending = TrialError("worker_lost", f"worker {link.address} was lost")
            if not self.work:
                break
        if self._is_whole or not self._ending or self._ending.cause != "worker_lost":
            self._cluster.note(self._slot.position, self.record(run_id))

    async def _run_on(self, link: Link, save: Callable[[Trial], None], run_id: str) -> None:
        slot = replace(self._slot, task=portable(self._slot.task))
        if self._trial and self.work:
            slot = replace(slot, ungraded=Ungraded(self._trial, self.journal.events, self.work))
        parcel, number, ended = pack(slot), next(_numbers), asyncio.Event()
        await link.send_files(parcel.needs)
        if (inboxes := self._cluster.fleet.inboxes.get(link)) is None:
            return

        def hear(message: m.Step | m.Record | None) -> None:
            if isinstance(message, m.Step):
                self.journal.usage = message.usage
                self.journal.events.append(message.event)
                self.journal.watch(message.event)
            elif message:
                self._take(message)
                if not message.is_last:
                    save(message.trial)
            if message is None or self._is_whole:
                ended.set()

        inboxes[number] = hear
        link.send(m.Begin(number, run_id, parcel.packed))
        try:
            await ended.wait()
        except asyncio.CancelledError:
            link.send(m.Cancel(number))
            timer = asyncio.get_running_loop().call_later(_SECONDS_TO_STOP, ended.set)
            await ended.wait()
            timer.cancel()
            raise
        finally:
            del inboxes[number]

    def _take(self, record: m.Record) -> None:
        self._trial, self._is_whole = record.trial, record.is_last
        self.work = record.work or self.work
        self.journal.events = record.events
        self.journal.artifacts |= record.artifacts

    def cut_short(self, error: TrialError) -> None:
        self._cluster.note_stop(error)
        if not (self._is_whole and self._trial and self._trial.reason != "interrupted"):
            super().cut_short(error)

    def record(self, run_id: str) -> Trial:
        trial, ending, redact = self._trial, self._ending, self._bench.redact
        if not trial:
            self.journal.flags.add("partial_usage")  # A call may have been under way.
            return super().record(run_id)
        if ending:
            trial = replace(
                trial, status="error", score=None, reason=ending.cause, detail=str(ending)
            )
        # A worker knows only the secrets that it was sent.
        return replace(
            trial, reply=redact(trial.reply), detail=trial.detail and redact(trial.detail)
        )
