"""Remembers whether each task's own solution passes, in this run and for later ones."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from liftbench.core.fingerprint import digest
from liftbench.core.grading import ReferenceCheck
from liftbench.core.task import Task
from liftbench.runner import identity


class ReferenceCache:
    def __init__(self, folder: Path, conditions: object = None) -> None:
        """`conditions` is all besides the task that could change an outcome."""
        self._folder = folder
        self._conditions = conditions
        self._of_this_run: dict[str, ReferenceCheck] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def check(
        self, task: Task, run: Callable[[], Awaitable[ReferenceCheck]], afresh: bool
    ) -> ReferenceCheck:
        """The outcome of the task's reference check: a remembered one, or else that of `run`.

        An earlier run's failure is checked again, since it would void a paid trial.
        """
        async with self._locks[task.id]:
            known = self._of_this_run.get(task.id) or self.stored(task)
            if afresh or not known or (known.fault and task.id not in self._of_this_run):
                known = await run()
                if not known.is_transient:
                    self._of_this_run[task.id] = known
                    self._folder.mkdir(parents=True, exist_ok=True)
                    self._path(task).write_text(json.dumps(asdict(known)))
            return known

    def stored(self, task: Task) -> ReferenceCheck | None:
        with suppress(OSError, ValueError, LookupError):
            found = json.loads(self._path(task).read_bytes())
            return ReferenceCheck(found["fault"], tuple(found["doubts"]))
        return None

    def _path(self, task: Task) -> Path:
        return self._folder / f"{digest([identity.task_key(task), self._conditions])}.json"
