"""Runs a task's own solution, to tell a broken task from a wrong answer, and keeps the outcome."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from liftbench.core.grading import ReferenceCheck
from liftbench.core.task import Task
from liftbench.runner import identity


class References:
    def __init__(self, folder: Path, run: Callable[[Task], Awaitable[ReferenceCheck]]) -> None:
        self.place: object = None
        """All besides the task that could change an outcome."""
        self._folder = folder
        self._run = run
        self._of_this_run: dict[str, ReferenceCheck] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def check(self, task: Task, afresh: bool = False) -> ReferenceCheck:
        """An earlier run's failure is not trusted here, since it would void a paid trial."""
        async with self._turns[task.id]:
            known = self._of_this_run.get(task.id) or self.kept(task)
            if afresh or not known or (known.fault and task.id not in self._of_this_run):
                known = await self._run(task)
                if not known.is_transient:
                    self._of_this_run[task.id] = known
                    self._folder.mkdir(parents=True, exist_ok=True)
                    self._path(task).write_text(json.dumps(asdict(known)))
            return known

    def kept(self, task: Task) -> ReferenceCheck | None:
        with suppress(OSError, ValueError, LookupError):
            found = json.loads(self._path(task).read_bytes())
            return ReferenceCheck(found["fault"], tuple(found["doubts"]))
        return None

    def _path(self, task: Task) -> Path:
        return self._folder / f"{identity.digest([identity.task_key(task), self.place])}.json"
