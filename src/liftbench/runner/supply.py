"""Has each task's image ready before its trials, and drops it after them if asked to."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from liftbench.core.errors import TrialError
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.runner.bench import Bench


def ahead(bench: Bench) -> int:
    """How many images are fetched before their turn."""
    return max(2, bench.experiment.execution.max_concurrent // 2)


class ImagePrefetcher:
    def __init__(self, bench: Bench, uses: Iterable[Task]) -> None:
        """`uses` has a task once for each trial, in the order in which they begin."""
        self._bench = bench
        wanted = [task.workspace for task in uses if task.workspace and bench.images]
        self._left = Counter(workspace.environment for workspace in wanted)
        self._order = list({workspace.environment: workspace for workspace in wanted}.values())
        self._places = {each.environment: number for number, each in enumerate(self._order)}
        self._fetching: dict[int, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def using(self, task: Task) -> AsyncIterator[None]:
        images, workspace = self._bench.images, task.workspace
        if not (images and workspace):
            yield
            return
        first = self._places[workspace.environment] + 1
        for place in range(first, min(first + ahead(self._bench), len(self._order))):
            if place not in self._fetching:
                self._fetching[place] = asyncio.create_task(self._fetch(place))
                self._bench.callback(self._fetching[place].cancel)
        yield
        self._left[workspace.environment] -= 1
        if self._bench.experiment.execution.drop_images and not self._left[workspace.environment]:
            if fetching := self._fetching.get(first - 1):
                await fetching
            await images.drop(workspace)
            for image in task.grader.images:
                await images.drop(Workspace(image=image))

    async def _fetch(self, place: int) -> None:
        assert self._bench.images
        with suppress(TrialError, OSError):  # The trial tries again, and records the fault.
            await self._bench.images.image(self._order[place])
