"""Runs trials on a cluster's workers. To the run's scheduler they look like local ones."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from liftbench.core.causes import CAUSES, MAX_ERROR_RATE
from liftbench.core.errors import TrialError, UsageError
from liftbench.core.task import Task
from liftbench.core.trial import Trial
from liftbench.core.workspace import Workspace
from liftbench.features.cluster import messages as m
from liftbench.features.cluster.file_transfer import pack
from liftbench.features.cluster.fleet import Fleet
from liftbench.features.cluster.link import Link
from liftbench.features.cluster.worker_setup import portable
from liftbench.runner.plan import PlannedTrial
from liftbench.runner.record import TrialRecord
from liftbench.runner.workers import Executor, Workers
from liftbench.store import Ungraded

_SECONDS_TO_STOP = 30
_TEST_TRIES = 3
_NO_FAULT = ("not_graded", "budget", "interrupted")
_numbers = count()


def image_of(task: Task) -> Hashable:
    workspace = task.workspace
    return workspace.environment if workspace and any(workspace.environment) else None


class _RemoteRecord(TrialRecord):
    """A try as its worker has reported it so far."""

    reported: Trial | None = None
    is_complete = False

    def take(self, record: m.Record) -> None:
        self.reported, self.is_complete = record.trial, record.is_last
        self.work = record.work or self.work
        self.journal.events = record.events
        self.journal.artifacts |= record.artifacts

    def cut_short(self, why: TrialError) -> None:
        if not (self.is_complete and self.reported and self.reported.reason != "interrupted"):
            super().cut_short(why)

    def to_trial(self) -> Trial:
        trial, ending, redact = self.reported, self.ending, self.services.redact
        if not trial:
            self.journal.flags.add("partial_usage")  # A call may have been under way.
            return super().to_trial()
        if ending:
            trial = replace(
                trial, status="error", score=None, reason=ending.cause, detail=str(ending)
            )
        # A worker knows only the secrets that it was sent.
        detail = trial.detail and redact(trial.detail)
        return replace(trial, reply=redact(trial.reply), detail=detail)


class Cluster(Executor):
    record_type = _RemoteRecord

    def __init__(self, fleet: Fleet, *, test_first: bool) -> None:
        """With `test_first`, trials run one at a time until one of them has ended without fault."""
        self._fleet = fleet
        self._is_testing = test_first
        self._worker_of: dict[asyncio.Task[Any] | None, Link] = {}
        self._image_uses_left: Counter[Hashable] = Counter()
        self._tests = self._sound = 0
        self._failed: set[int] = set()
        """The positions of the trials whose last try was an error."""
        self._stopped: TrialError | None = None
        self._workers: Workers

    def has_failed(self) -> bool:
        if self._stopped:
            return self._stopped.cause != "interrupted"
        return len(self._failed) > MAX_ERROR_RATE * (len(self._failed) + self._sound)

    async def begin(self, trials: Sequence[PlannedTrial], workers: Workers) -> int:
        def abort_once(why: TrialError) -> None:
            if not self._stopped:  # Every worker reports a hung provider.
                self._stopped = why
                workers.abort(why)

        experiment, self._workers = workers.prepared.experiment, workers
        self._fleet.abort = abort_once
        self._fleet.placement.limit(1 if self._is_testing else None)
        if experiment.execution.drop_images:
            self._image_uses_left.update(image_of(each.task) for each in trials)
        # With as many trials waiting as running, a worker can pick one whose image it has.
        choice = 2 if any(map(image_of, experiment.tasks)) else 1
        return max(1, len(self._fleet.inboxes)) * experiment.execution.max_concurrent * choice

    @asynccontextmanager
    async def reserve(self, task: Task) -> AsyncIterator[None]:
        try:
            await self._worker_for(task)
            yield
        finally:
            if link := self._worker_of.pop(asyncio.current_task(), None):
                self._fleet.placement.leave(link)
        if (image := image_of(task)) and image in self._image_uses_left:
            self._image_uses_left[image] -= 1
            if not self._image_uses_left[image]:
                of_grader = (Workspace(image=name) for name in task.grader.needs.images)
                unused = pack([portable(task).workspace, *of_grader]).packed
                for link in self._fleet.placement.forget(image):
                    link.send(m.DropImages(unused))

    async def run(self, trial: TrialRecord) -> None:
        assert isinstance(trial, _RemoteRecord)
        if earlier := trial.planned.ungraded:
            trial.reported, trial.work = earlier.trial, earlier.work
            trial.journal.events = list(earlier.trajectory)
        try:
            await self._run_until_reported(trial)
        except asyncio.CancelledError:
            interrupted = TrialError("interrupted", "interrupted")
            self._stopped = self._stopped or self._workers.stopped or interrupted
            raise
        if not trial.ending or trial.ending.cause != "worker_lost":
            self._count(trial.planned.position, trial.to_trial())

    async def _run_until_reported(self, trial: _RemoteRecord) -> None:
        """Runs the trial on a worker. If that is lost during grading, grades it on another.

        Once the agent's work has reached this machine it is paid for, so it is not done again.
        """
        for _ in range(1 + CAUSES["worker_lost"].retries):
            link = await self._worker_for(trial.task)
            try:
                await self._run_on(link, trial)
            except UsageError as error:
                trial.ending = TrialError("sandbox_error", str(error))
                return
            if trial.is_complete:
                trial.ending = None
                return
            trial.ending = TrialError("worker_lost", f"worker {link.address} was lost")
            if not trial.work:
                return

    async def _worker_for(self, task: Task) -> Link:
        """The worker that the caller has reserved, or a new one if that is lost."""
        caller = asyncio.current_task()
        while not (link := self._worker_of.get(caller)) or link.is_lost:
            if link:
                self._fleet.placement.leave(self._worker_of.pop(caller))
            self._worker_of[caller] = await self._fleet.placement.take(image_of(task))
        return link

    async def _run_on(self, link: Link, trial: _RemoteRecord) -> None:
        planned, journal = replace(trial.planned, task=portable(trial.task)), trial.journal
        if trial.reported and trial.work:
            ungraded = Ungraded(trial.reported, journal.events, trial.work)
            planned = replace(planned, ungraded=ungraded)
        sent, number, ended = pack(planned), next(_numbers), asyncio.Event()
        await link.send_files(sent.needs)
        if (inboxes := self._fleet.inboxes.get(link)) is None:
            return

        def receive(message: m.TrialEvent | m.Record | None) -> None:
            if isinstance(message, m.TrialEvent):
                journal.usage = message.usage
                journal.events.append(message.event)
                journal.watch(message.event)
            elif message:
                trial.take(message)
                if not message.is_last:
                    trial.save(trial, message.trial)
            if message is None or trial.is_complete:
                ended.set()

        inboxes[number] = receive
        link.send(m.Begin(number, trial.run_id, sent.packed))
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

    def _count(self, position: int, trial: Trial) -> None:
        if is_fault := trial.status == "error" and trial.reason not in _NO_FAULT:
            self._failed.add(position)
        else:
            self._failed.discard(position)
            self._sound += 1
        self._tests += self._is_testing
        if self._is_testing and not is_fault:
            self._is_testing = False
            self._fleet.placement.limit(None)
        elif self._is_testing and self._tests >= _TEST_TRIES:
            self._fleet.abort(TrialError("cluster_error", f"the test task failed: {trial.detail}"))
