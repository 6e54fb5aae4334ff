"""An experiment from preflight to its stored run."""

import asyncio
import signal
import threading
import time
import warnings
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any, Self, TypeVar, cast

from liftbench.analysis.sequential import SKIPPED_COPIES, TaskSequence
from liftbench.core.experiment import Experiment
from liftbench.core.registry import feature
from liftbench.core.text import count
from liftbench.core.trial import Run
from liftbench.runner import earlier_trials, plan, regrade, stopping
from liftbench.runner.extensions import JOIN_CLUSTER
from liftbench.runner.identity import find_copies
from liftbench.runner.local import LocalExecutor
from liftbench.runner.observer import Observer
from liftbench.runner.plan import new_run
from liftbench.runner.preflight import preflight
from liftbench.runner.services import Prepared, Services, open_services
from liftbench.runner.treatment_check import TreatmentCheck
from liftbench.runner.workers import Executor, Workers
from liftbench.store import Store, home

_WARNINGS_OF_RUN: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_SECONDS_TO_END_IN_ORDER = 2
Handler = Callable[[int, FrameType | None], object]
T = TypeVar("T")


@dataclass(frozen=True)
class Mode:
    """How to start a run: afresh, from earlier trials, as a dry run, or only to grade."""

    resume: bool = False
    reuse: bool = False
    dry_run: bool = False
    given: regrade.WorkToGrade | None = None
    """Work to grade, in place of having the agents do any."""
    extend: bool = False
    """Whether the experiment is the last run's, with more tasks or more attempts."""
    history: Mapping[str, Run] = field(default_factory=dict)
    """Earlier results that choose the order of a sequential run, by the names that the user gave."""


def execute(experiment: Experiment, mode: Mode, observer: Observer) -> Run | None:
    """Run one experiment on an event loop of its own, which Ctrl-C ends in order."""
    with Runner() as runner:
        return run_until_interrupted(runner.run(experiment, mode, observer))


class Runner(ExitStack):
    """Runs any number of experiments, in turn or at once, on the caller's event loop.

    Each run has services of its own. The runner holds what only a whole process can have.
    """

    def __enter__(self) -> Self:
        self.enter_context(_WARNING_HOOK.installed())
        return self

    async def run(self, experiment: Experiment, mode: Mode, observer: Observer) -> Run | None:
        """Run one experiment and return its stored run.

        Returns None after a dry run, or if the observer does not approve the plan. Cancelling it
        once trials have begun stores the run as interrupted, and returns that.
        """
        if experiment.design.until_decided or mode.extend:
            stopping.refuse_unfit(experiment)
        folder = home(experiment.execution.environ)
        # Until it is closed, the connection that wrote a long run holds copies of its record.
        with Store(folder) as reader:
            with Store(folder) as store:
                run_id = await _run_into(store, experiment, mode, observer)
            return reader.load(run_id) if run_id else None


async def _run_into(
    store: Store, experiment: Experiment, mode: Mode, observer: Observer
) -> str | None:
    async with open_services(experiment, observer.say) as services:
        with warning_into(services.warnings):
            ready = await _get_ready(experiment, services, observer, dry_run=mode.dry_run)
            return ready and await _plan_and_run(*ready, mode, observer, store)


@contextmanager
def warning_into(kept: list[str]) -> Iterator[None]:
    """Inside a `Runner`, collect the Python warnings of this task and those that it starts."""
    token = _WARNINGS_OF_RUN.set(kept)
    try:
        yield
    finally:
        _WARNINGS_OF_RUN.reset(token)


class _WarningHook(ExitStack):
    """Intercepts Python's warnings for as long as any `Runner` is open.

    The model library tells of a setting that it has dropped only by a Python warning. A process has
    one hook, and its runners may end in any order, so the last one removes it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._runners = threading.Lock(), 0

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self._lock:
            if not self._runners:
                self.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("always", category=UserWarning, append=True)
                warnings.showwarning = partial(_keep_warning, warnings.showwarning)
            self._runners += 1
        try:
            yield
        finally:
            with self._lock:
                self._runners -= 1
                if not self._runners:
                    self.close()


_WARNING_HOOK = _WarningHook()


def _keep_warning(
    show: Callable[..., None], message: Warning | str, category: type[Warning], *rest: Any
) -> None:
    kept = _WARNINGS_OF_RUN.get()
    if kept is None:  # It comes from the rest of the program that called liftbench.
        show(message, category, *rest)
    elif issubclass(category, UserWarning) and str(message) not in kept:
        kept.append(str(message))


async def _get_ready(
    experiment: Experiment, services: Services, observer: Observer, *, dry_run: bool
) -> tuple[Prepared, Executor] | None:
    if experiment.execution.infrastructure:
        joining = feature(JOIN_CLUSTER)(experiment, services, observer, dry_run=dry_run)
        return cast(tuple[Prepared, Executor] | None, await joining)
    return await preflight(experiment, services, dry_run=dry_run), LocalExecutor()


async def _plan_and_run(
    prepared: Prepared, executor: Executor, mode: Mode, observer: Observer, store: Store
) -> str | None:
    schedule, sequence = _schedule(prepared, mode, store)
    if schedule.tasks:  # Leaving tasks out must not change the default scope.
        scope = prepared.experiment.design.scope
        experiment = prepared.experiment.with_design(tasks=schedule.tasks, chosen_scope=scope)
        prepared = replace(prepared, experiment=experiment)
    copies = _copies(prepared)
    described = plan.describe(schedule, prepared, store, copies)
    if sequence:
        described = replace(
            described,
            until_decided=True,
            detectable_lift=None,
            better_design=None,
            history=sequence.history_use,
        )
    if not observer.approves(described) or mode.dry_run:
        return None

    run = new_run(prepared, described, schedule.resumes, copies)
    if sequence:  # Nothing after an error can be read until it has been tried again.
        schedule.to_run.sort(key=lambda each: (sequence.in_rounds and each.attempt, each.position))
        facts = {**sequence.as_metadata(), SKIPPED_COPIES: schedule.skipped_copies}
        run = replace(run, metadata={**run.metadata, **facts})
    if mode.given:
        planned = len(schedule.to_run) + len(schedule.adopted)
        run = replace(run, planned=planned, metadata={**run.metadata, **mode.given.metadata})
    if schedule.family is None:
        store.enter_context(store.claim(run.id))
    store.reserve_room()
    store.begin(run, schedule.key, schedule.family or run.id, schedule.adopted)
    earlier_trials.keep_earlier_hosts(prepared, store.trajectories(run.id))

    stopper = stopping.Stopping(run, store, observer.say)
    treatments = TreatmentCheck(run, prepared.experiment, partial(store.load, run.id))
    workers = Workers(prepared, executor, store, run.id, observer, stopper, treatments)
    await workers.run(schedule.to_run)
    store.release_room()
    store.end(stopper.ended(_as_ended(run, prepared.services, workers), store))
    return run.id


def _schedule(
    prepared: Prepared, mode: Mode, store: Store
) -> tuple[plan.Schedule, TaskSequence | None]:
    """The run's trials, with those that it resumes or reuses, and the order of its tasks.

    The order is None unless the run stops as soon as it has a verdict.
    """
    given, sequence = mode.given, None
    schedule = regrade.schedule(prepared.experiment, given) if given else plan.schedule(prepared)
    if mode.extend and not given:
        sequence = stopping.extend(prepared, schedule, store, mode.history)
    elif not given:
        sequence = stopping.begin(prepared, schedule, store, mode.history, resume=mode.resume)
    if mode.resume:
        earlier_trials.resume(schedule, prepared, store)
    if mode.reuse:
        earlier_trials.reuse(schedule, prepared, store)
    return schedule, sequence


def _copies(prepared: Prepared) -> dict[str, str]:
    if copies := find_copies(prepared.experiment):
        copy, original = next(iter(copies.items()))
        prepared.services.warnings.append(
            f"Counted as further attempts, since they repeat another task: {count(len(copies), 'task')}, "
            f"such as {copy}, which is {original} again."
        )
    return copies


def _as_ended(run: Run, services: Services, workers: Workers) -> Run:
    stopped, models, redact = workers.stopped, services.models, services.redact
    hosts, limits_met = (models.hosts, models.limits_met()) if models else ({}, [])
    return replace(
        run,
        metadata={**run.metadata, **({"hosts": hosts} if hosts else {})},
        warnings=tuple(dict.fromkeys(map(redact, [*services.warnings, *limits_met]))),
        stopped=stopped.cause if stopped else None,
        stopped_detail=redact(str(stopped)) if stopped else None,
    )


def run_until_interrupted(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, which cancels the work at the first Ctrl-C, but deaf to a quick second.

    At the second, asyncio raises KeyboardInterrupt wherever it happens to be, and hangs for ever
    if that was in the start of a process. A later Ctrl-C still ends a run that is slow to stop.
    """
    before = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and before is signal.default_int_handler):  # Else asyncio leaves Ctrl-C alone.
        return asyncio.run(work)

    async def guarded() -> T:
        if callable(of_asyncio := signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, _without_a_quick_repeat(of_asyncio))
        return await work

    try:
        return asyncio.run(guarded())
    finally:
        signal.signal(signal.SIGINT, before)


def _without_a_quick_repeat(handler: Handler) -> Handler:
    first: float | None = None

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal first
        if first is None or time.monotonic() - first > _SECONDS_TO_END_IN_ORDER:
            first = first or time.monotonic()
            handler(number, frame)

    return handle
