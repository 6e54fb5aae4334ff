"""Reads what a task's PostgreSQL database starts with, which no file of the experiment shows."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from liftbench.core.arm import Arm
from liftbench.core.errors import TrialError
from liftbench.core.fingerprint import digest
from liftbench.core.journal import Journal
from liftbench.core.task import Task
from liftbench.runner.grading import context_for
from liftbench.runner.services import Services
from liftbench.state.world import State

_NO_ARM = Arm("preflight", "noop")


class StartingData:
    """Digests of the data that each task's PostgreSQL database starts with."""

    def __init__(self, services: Services, turns: asyncio.Semaphore) -> None:
        self._services, self._turns = services, turns
        self._by_start: dict[str, str] = {}
        self._by_task: dict[str, str] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def of(self, task: Task) -> str:
        """The digest of the task's starting data. It is empty without a PostgreSQL database."""
        return self._by_task.get(task.id, "")

    async def read(self, task: Task, world: State) -> None:
        """Set up the task's database and keep a digest of it, for `of`. Raises TrialError.

        Tasks with the same set-up are read once.
        """
        if not world.start.postgres:
            return
        start = replace(world.start, sql=None)  # The fingerprint has that SQL already.
        may_use_id = start.code or "instance_id" in f"{start.setup}{start.postgres}".lower()
        key = digest([start, task.id if may_use_id else None])
        async with self._locks[key]:
            if key not in self._by_start:
                self._by_start[key] = await self._digest(task, replace(world, start=start))
        self._by_task[task.id] = self._by_start[key]

    async def _digest(self, task: Task, world: State) -> str:
        """Set the database up twice, and digest only the checksums that both times have.

        What differs between them, such as times, would change the fingerprint in every run, so that
        no trial could be reused.
        """
        first = await self._checksums(task, world)
        await asyncio.sleep(1)  # Times are often stored to the second.
        return digest(sorted(first & await self._checksums(task, world)))

    async def _checksums(self, task: Task, world: State) -> set[str]:
        async def read() -> set[str]:
            context = context_for(task, _NO_ARM, self._services, None, Journal())
            async with self._turns, world.open(context) as opened:
                return await opened.postgres_checksums()

        with suppress(TrialError):  # A set-up that fails gets a second try.
            return await read()
        return await read()
