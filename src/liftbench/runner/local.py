"""Runs trials in this process: how many at once, and with their Docker images fetched ahead."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial

from liftbench.core.causes import CAUSES
from liftbench.core.errors import TrialError
from liftbench.core.experiment import Experiment
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.runner.plan import PlannedTrial
from liftbench.runner.record import TrialRecord
from liftbench.runner.services import Services
from liftbench.runner.trial import Queues, try_trial
from liftbench.runner.workers import Executor, Workers

_FOR_THE_ENGINE_MB = 512


class LocalExecutor(Executor):
    _queues = Queues()
    _images: "ImagePrefetcher"

    async def begin(self, trials: Sequence[PlannedTrial], workers: Workers) -> int:
        experiment, services = workers.prepared.experiment, workers.prepared.services
        self._images = ImagePrefetcher(experiment, services, (each.task for each in trials))
        size = experiment.execution.max_concurrent
        if not services.sandboxes.backend:
            return size
        # Spare workers make the next sandboxes ready, and grade, while the others' agents work.
        for_agent, spare = partial(_agents_turn, asyncio.Semaphore(size), workers), size // 2
        fitting = await sandboxes_that_fit(experiment, services, size, spare)
        arms = workers.prepared.arms.values()
        if any(ready.needs_sandbox(task) for ready in arms for task in experiment.tasks):
            self._queues = Queues(for_agent)
            return fitting
        self._queues = Queues(for_agent, for_grading=asyncio.Semaphore(fitting))
        return size + spare

    def reserve(self, task: Task) -> AbstractAsyncContextManager[None]:
        return self._images.using(task)

    async def run(self, trial: TrialRecord) -> None:
        await try_trial(trial, self._queues)


@asynccontextmanager
async def _agents_turn(turns: asyncio.Semaphore, workers: Workers, arm: str) -> AsyncIterator[None]:
    async with turns:
        if not workers.wants(arm):
            raise TrialError("interrupted", "no longer needed")
        try:
            yield
        except TrialError as error:
            # The next agent has its turn before this trial has been cleared away and stored.
            if CAUSES[error.cause].stops_run:
                workers.stop(error)
            raise


async def sandboxes_that_fit(
    experiment: Experiment, services: Services, asked: int, spare: int = 0
) -> int:
    """How many of `asked` and `spare` together the Docker engine's memory can hold.

    If their limits added up to more, the kernel would kill commands that kept to their own limit.
    """
    images = services.sandboxes.images
    if not (images and (total := await images.engine_memory_mb())):
        return asked + spare
    each = max(_memory_of(task, experiment.design.limits.memory_mb) for task in experiment.tasks)
    fitting = max(1, (total - _FOR_THE_ENGINE_MB) // each)
    if fitting < asked:
        services.settings.say(
            f"Running {fitting} at once instead of {asked}: Docker has {total:,} MB of "
            f"memory, and each may use {each:,} MB. Give Docker more, or lower memory_mb."
        )
    return min(asked + spare, fitting)


def _memory_of(task: Task, usual: int) -> int:
    """The memory in MB that a task's containers may use, where `usual` is the default limit.

    Sidecars count only with limits of their own, since most need little.
    """
    if not (stack := task.stack):
        return usual
    return (stack.main.memory_mb or usual) + sum(each.memory_mb or 0 for each in stack.sidecars)


def images_ahead(experiment: Experiment) -> int:
    """How many images are fetched before their turn."""
    return max(2, experiment.execution.max_concurrent // 2)


class ImagePrefetcher:
    """Has each task's image ready before its trials, and drops it after them if asked to."""

    def __init__(self, experiment: Experiment, services: Services, uses: Iterable[Task]) -> None:
        """`uses` has a task once for each trial, in the order in which they begin."""
        self._experiment = experiment
        self._resources = services.resources
        self._images = services.sandboxes.images
        wanted = [task.workspace for task in uses if task.workspace] if self._images else []
        self._uses_left = Counter(workspace.environment for workspace in wanted)
        self._order = list({workspace.environment: workspace for workspace in wanted}.values())
        self._places = {each.environment: number for number, each in enumerate(self._order)}
        self._fetching: dict[int, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def using(self, task: Task) -> AsyncIterator[None]:
        if not (self._images and (workspace := task.workspace)):
            yield
            return
        first = self._places[workspace.environment] + 1
        for place in range(first, min(first + images_ahead(self._experiment), len(self._order))):
            if place not in self._fetching:
                self._fetching[place] = asyncio.create_task(self._fetch(place))
                self._resources.callback(self._fetching[place].cancel)
        yield
        self._uses_left[workspace.environment] -= 1
        if self._experiment.execution.drop_images and not self._uses_left[workspace.environment]:
            if fetching := self._fetching.get(first - 1):
                await fetching
            await self._images.drop(workspace)
            for image in task.grader.needs.images:
                await self._images.drop(Workspace(image=image))

    async def _fetch(self, place: int) -> None:
        assert self._images
        with suppress(TrialError, OSError):  # The trial tries again, and records the fault.
            await self._images.image(self._order[place])
