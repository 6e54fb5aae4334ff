"""Runs one task's tests for its proof, with and without the fix, and says what it is doing."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from liftbench.console.printing import say
from liftbench.core.grading import Grading, SuitePart
from liftbench.core.sandbox import Sandbox
from liftbench.core.task import Task
from liftbench.graders.patches.hidden_tests import SET_UP_FAILED, HiddenTests
from liftbench.graders.runners.runner import TestRun
from liftbench.graders.runners.running import run_tests
from liftbench.graders.runners.suite import RunPart, Suite, find_guards
from liftbench.sandboxes import changes

_FIRST_PROGRESS_SECONDS, _PROGRESS_SECONDS = 5.0, 30.0


class InvalidTaskError(Exception):
    def __init__(self, diagnosis: str, detail: str, log: str = "") -> None:
        super().__init__(detail)
        self.diagnosis, self.detail, self.log = diagnosis, detail, log


class TaskRuns:
    """Runs one task's tests, with or without its fix, to validate it."""

    def __init__(self, task: Task, grading: Grading, seconds: float) -> None:
        assert isinstance(task.grader, HiddenTests)
        self._id, self._grader, self._grading = task.id, task.grader, grading
        self._seconds = seconds

    async def own_tests(self, *, fixed: bool, seconds: float) -> tuple[TestRun, float]:
        """Runs the task's hidden tests, with or without the fix. Also returns their seconds."""
        side = "with" if fixed else "without"
        try:
            async with (
                self._progress(f"its tests {side} the fix", seconds),
                self._prepared(self._grader, fixed=fixed) as sandbox,
            ):
                began = time.monotonic()
                run = await run_tests(sandbox, self._grader.command, self._grader.runner, seconds)
                return run, time.monotonic() - began
        except InvalidTaskError as error:
            if fixed or error.diagnosis != "setup_failed":
                raise
            # The setup may be a build that works only with the fix.
            return TestRun({}, (), False, 1, None, error.log, structured=False), 0

    async def broken_by_fix(self, command: str, seconds: float) -> list[str]:
        """The tests that an agent sees passing, and that the fix makes fail."""
        after = await self.untouched_tests(command, seconds, fixed=True)
        if not (after and after.having("failed")):
            return []
        before = await self.untouched_tests(command, seconds)
        return sorted(after.having("failed") & before.having("passed")) if before else []

    async def untouched_tests(
        self, command: str, seconds: float, *, fixed: bool = False
    ) -> TestRun | None:
        """Runs the tests as they were before the change. None if they cannot be set up."""
        try:
            async with (
                self._progress("the tests from before the change", seconds),
                self._prepared(replace(self._grader, test_patch=""), fixed=fixed) as sandbox,
            ):
                return await run_tests(sandbox, command, self._grader.runner, seconds)
        except InvalidTaskError:
            return None

    async def other_tests(
        self, suite: Suite, seconds: float, repeats: int
    ) -> tuple[list[SuitePart], int]:
        """Returns the tests that pass before and after the change, and how many are left out."""

        @asynccontextmanager
        async def open_runner(fixed: bool) -> AsyncIterator[RunPart]:
            async with (
                self._progress(
                    f"the other tests {'with' if fixed else 'without'} the fix", seconds
                ),
                self._grader.suite_runner(self._grading, fixed) as run,
            ):
                yield run

        return await find_guards(suite, seconds, repeats, open_runner)

    @asynccontextmanager
    async def _prepared(self, grader: HiddenTests, *, fixed: bool) -> AsyncIterator[Sandbox]:
        async with grader.open_sandbox(self._grading) as sandbox:
            if fixed and grader.fix and not (done := await changes.apply(sandbox, grader.fix)).ok:
                raise InvalidTaskError("patch_conflict", done.text)
            if failure := await grader.prepare(sandbox, self._seconds):
                diagnosis = "setup_failed" if failure.trouble == SET_UP_FAILED else "patch_conflict"
                raise InvalidTaskError(diagnosis, failure.log, failure.log)
            yield sandbox

    @asynccontextmanager
    async def _progress(self, what: str, limit: float) -> AsyncIterator[None]:
        async def report() -> None:
            began = time.monotonic()
            await asyncio.sleep(_FIRST_PROGRESS_SECONDS)
            while True:
                spent = time.monotonic() - began
                say(f"{self._id}: running {what}, {spent:.0f} s of at most {limit:.0f}")
                await asyncio.sleep(_PROGRESS_SECONDS)

        reporting = asyncio.create_task(report())
        try:
            yield
        finally:
            reporting.cancel()
