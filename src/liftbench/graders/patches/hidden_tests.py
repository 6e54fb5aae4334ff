"""Grades a patch by the tests of the change that a task was made from, then by the other tests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

from liftbench.core.grading import SUITE_SECONDS, Grading, SuitePart
from liftbench.core.patch import paths_of
from liftbench.core.sandbox import Command, Sandbox
from liftbench.graders.patches.grader import (
    DEFAULT_SECONDS,
    TEST_PATCH_NOT_APPLIED,
    PatchGrader,
    Protection,
    TestOutcome,
)
from liftbench.graders.runners.runner import TestRun
from liftbench.graders.runners.running import run_tests
from liftbench.graders.runners.suite import RunPart, find_guards, rest_of_suite, results_of
from liftbench.sandboxes import changes, files

SET_UP_FAILED = "tests_set_up_failed"
_SLOWER_MACHINE_FACTOR = 2


@dataclass(frozen=True, kw_only=True)
class HiddenTests(PatchGrader):
    command: str
    runner: str | None
    setup: tuple[str, ...] = ()
    fail_to_pass: tuple[str, ...] = ()
    """The tests that the fix makes pass. If there are none, the command's exit code decides."""
    pass_to_pass: tuple[str, ...] = ()
    inputs: str = ""
    """A digest of all that the proof rests on, the Dockerfile included."""
    suite: tuple[SuitePart, ...] = ()
    suite_is_known: bool = False
    """Whether the task's proof lists the other tests. If not, they are found when first needed."""
    suite_seconds: float = SUITE_SECONDS
    """The time in which the other tests ran with the fix."""
    allowed_hosts: tuple[str, ...] = ()
    """The only hosts that the tests can reach."""

    def count_guards(self) -> int:
        suite = self.suite or self._found.suite or ()
        return len({*self.pass_to_pass, *(name for part in suite for name in part.tests)})

    @cached_property
    def _found(self) -> "_FoundSuite":
        return _FoundSuite()

    def __getstate__(self) -> dict[str, Any]:
        """The lock is left out, since it cannot be copied to a cluster's worker."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def open_sandbox(self, grading: Grading) -> AbstractAsyncContextManager[Sandbox]:
        if self.allowed_hosts:
            return grading.fresh_sandbox(for_grading=True, allowed_hosts=self.allowed_hosts)
        return super().open_sandbox(grading)

    async def prepare(self, sandbox: Sandbox, seconds: float) -> TestOutcome | None:
        """Put the hidden tests in place. If that fails, the result says why."""
        if self.test_patch and not (applying := await changes.apply(sandbox, self.test_patch)).ok:
            return TestOutcome(log=applying.text, trouble=TEST_PATCH_NOT_APPLIED)
        for step in self.setup:
            if not (done := await sandbox.run(Command(["sh", "-c", step], timeout=seconds))).ok:
                return TestOutcome(log=f"{done.text}\n`{step}` failed", trouble=SET_UP_FAILED)
        return None

    async def test(
        self, patch: str, grading: Grading, guard: Protection | None = None
    ) -> TestOutcome:
        own = await super().test(patch, grading, guard)
        if not (own.resolved and (suite := await self._suite(grading, own))):
            return own
        others = _OtherTests(**{**self.__getstate__(), "suite": suite})
        rest = await others.test_once(patch, grading)
        if not rest.resolved:
            # Among so many tests a few are flaky, so one counts as broken only if it fails twice.
            rest = _best_of(rest, await others.test_once(patch, grading))
        return replace(
            rest,
            log=f"{own.log}\n{rest.log}",
            fail_to_pass=own.fail_to_pass,
            pass_to_pass=rest.pass_to_pass | own.pass_to_pass,
            may_be_drift=not rest.resolved,
        )

    async def _suite(self, grading: Grading, own: TestOutcome) -> tuple[SuitePart, ...]:
        if self.suite_is_known:
            return self.suite
        async with self._found.turn:
            if self._found.suite is None:
                async with self.open_sandbox(grading) as sandbox:
                    listing = await sandbox.run(Command(["git", "ls-files", "-z"], timeout=600))
                    files.require(listing, "listing the repository's files")
                rest = rest_of_suite(
                    self.runner,
                    self.command,
                    tree=set(listing.stdout.decode(errors="replace").split("\0")[:-1]),
                    test_paths=paths_of(self.test_patch),
                    fixed_paths=paths_of(self.fix),
                    own_results=[*own.fail_to_pass, *own.pass_to_pass],
                )
                runner = partial(self.suite_runner, grading)
                parts, _ = await find_guards(rest, self.suite_seconds, 1, runner)
                self._found.suite = tuple(parts)
        return self._found.suite

    @asynccontextmanager
    async def suite_runner(self, grading: Grading, fixed: bool) -> AsyncIterator[RunPart]:
        """Open a sandbox with or without the fix. If the build fails there, no test passes."""
        async with self.open_sandbox(grading) as sandbox:
            is_ready = not (fixed and self.fix) or (await changes.apply(sandbox, self.fix)).ok
            side = self if fixed else replace(self, test_patch="")
            is_ready = is_ready and not await side.prepare(sandbox, DEFAULT_SECONDS)

            async def passing(command: str, seconds: float) -> frozenset[str]:
                if not is_ready:
                    return frozenset()
                run = await run_tests(sandbox, command, self.runner, seconds)
                results = results_of(run, command)
                return frozenset(name for name, result in results.items() if result == "passed")

            yield passing

    async def run_tests(self, sandbox: Sandbox, seconds: float, changed: set[str]) -> TestOutcome:
        if failure := await self.prepare(sandbox, seconds):
            return failure
        run = await run_tests(sandbox, self.command, self.runner, seconds)
        to_fix, to_keep = (
            {name: str(run.tests.get(name, "missing")) for name in names}
            for names in (self.fail_to_pass, self.pass_to_pass)
        )
        trouble = _trouble_in(run)
        if self.fail_to_pass:
            passes = {*to_fix.values(), *to_keep.values()} == {"passed"}
        else:
            has_evidence = run.having("passed") and not run.having("failed")
            passes = run.exit_code == 0 and bool(has_evidence or not run.structured)
        return TestOutcome(
            passes and not trouble, run.log, to_fix, to_keep, trouble, test_output=run.log
        )


class _FoundSuite:
    """Caches a task's other tests once they are found, with a lock so that one trial searches."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.suite: tuple[SuitePart, ...] | None = None


class _OtherTests(HiddenTests):
    """Runs `suite` in place of the task's own command."""

    async def run_tests(self, sandbox: Sandbox, seconds: float, changed: set[str]) -> TestOutcome:
        if failure := await self.prepare(sandbox, seconds):
            return failure
        results: dict[str, str] = {}
        logs, trouble = [], None
        # A time limit that was chosen for the task's own tests may be too short for these.
        seconds = max(seconds, _SLOWER_MACHINE_FACTOR * self.suite_seconds)
        for part in self.suite:
            run = await run_tests(sandbox, part.command, self.runner, seconds)
            found = results_of(run, part.command)
            absent = "missing" if run.structured else "failed"
            results |= {name: found.get(name, absent) for name in part.tests}
            logs.append(run.log)
            if trouble := _trouble_in(run):
                break
        log = "\n".join(logs)
        resolved = not trouble and set(results.values()) == {"passed"}
        return TestOutcome(resolved, log, {}, results, trouble, test_output=log)


def _trouble_in(run: TestRun) -> str | None:
    if run.limit:
        return f"tests_{run.limit}"
    return "no_test_results" if run.structured and not (run.finished and run.tests) else None


def _best_of(first: TestOutcome, second: TestOutcome) -> TestOutcome:
    passed = {name: end for name, end in first.pass_to_pass.items() if end == "passed"}
    results = second.pass_to_pass | passed
    resolved = not second.trouble and set(results.values()) == {"passed"}
    return replace(second, resolved=resolved, pass_to_pass=results)
