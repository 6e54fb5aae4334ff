"""What the graders of task folders share: a solution, a test script, and the evidence of its run.

An agent that is root can replace `bash`, `python` or `pytest`, and any agent can plant a
`conftest.py`. So after a pass in its own container, the tests run again in forms that must fail.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from shlex import join
from typing import Self

from liftbench.core.errors import PreflightError, TrialError
from liftbench.core.grading import Grade, Grader, Grading, Needs, ReferenceCheck, Work
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.stack import ROOT, Pairs, Stack, StackSandbox, Tree, stack_of
from liftbench.core.task import Task
from liftbench.core.text import shorten
from liftbench.core.tool import Tool
from liftbench.core.workspace import Workspace
from liftbench.core.world import TrialContext, World, WorldCheck
from liftbench.sandboxes.files import archive
from liftbench.sandboxes.terminal import with_drained_output

STEP_SECONDS = 120
REFERENCE_SECONDS = 3600.0
_READ_LOG_BYTES = 8 * 2**20
_KEPT_LOG_CHARACTERS = 100_000
# Removes what the agent put in /tests, which is newer than /etc/hostname. The image's files stay.
_REMOVE_PLANTED = """[ -d /tests ] && [ ! -L /tests ] || rm -f /tests
case $PWD/ in /tests/*) ;; *) find /tests -mindepth 1 -cnewer /etc/hostname -delete;; esac"""
IGNORES_PYTEST = "tests that were made to fail pass too"
# Each of these fails with the real program, and so prints nothing.
_PROBES = """
must_fail() { "$@" </dev/null >/dev/null 2>&1 && echo "$1"; }
must_fail sh -c 'exit 3'; must_fail bash -c 'exit 3'
must_fail python -c 'raise SystemExit(3)'; must_fail python3 -c 'raise SystemExit(3)'
must_fail node -e 'process.exit(3)'; must_fail perl -e 'exit 3'
must_fail grep -q absent /dev/null; must_fail cat /dev/null/absent
must_fail diff /dev/null /etc/hostname; must_fail cmp /dev/null /etc/hostname
"""
_FAIL_EVERY_TEST = b"""

import pytest


@pytest.fixture(autouse=True)
def _check_state():
    raise AssertionError
"""


@dataclass(frozen=True)
class Script:
    """A task's test or solution command, with the files to copy in before it runs."""

    argv: tuple[str, ...]
    files: tuple[tuple[Tree, str], ...] = ()
    """Files to copy in before it runs, each with its path."""
    executable: str | None = None
    env: Pairs = ()
    user: str | None = None
    seconds: float = REFERENCE_SECONDS
    replaced: tuple[tuple[str, bytes], ...] = ()
    """Other contents for some of those files."""

    async def place(self, sandbox: StackSandbox) -> None:
        for tree, target in self.files:
            await sandbox.put(tree.path, target)
        if replaced := {path.lstrip("/"): content for path, content in self.replaced}:
            await sandbox.put(archive(replaced, replaced), "/")
        if self.executable:
            await as_root(sandbox, join(["chmod", "+x", self.executable]))

    @property
    def digest(self) -> str:
        parts = [self.argv, [(tree.digest, target) for tree, target in self.files]]
        return sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True)
class Evidence:
    """The log and results of a run of the tests. It is stored as the trial's work."""

    tests: str
    """The digest of the tests."""
    log: str
    results: Mapping[str, float] = field(default_factory=dict)
    """Empty if the tests gave none."""
    trouble: str | None = None
    timed_out: bool = False
    doubts: Sequence[str] = ()
    """Signs that the tests could not have failed."""

    def encode(self) -> bytes:
        kept = {**asdict(self), "log": shorten(self.log, _KEPT_LOG_CHARACTERS)}
        return json.dumps(kept, indent=1).encode()


async def as_root(sandbox: StackSandbox, script: str) -> str:
    """Run a script as root and ignore a failure, since the agent may have broken any program.

    A failure that matters shows later, as tests without a result.
    """
    command = Command(["sh", "-c", script], timeout=STEP_SECONDS)
    return (await sandbox.run_as(ROOT, command)).stdout.decode(errors="replace")


async def read_log(sandbox: StackSandbox, path: str) -> str:
    return await as_root(sandbox, join(["tail", "-c", str(_READ_LOG_BYTES), path]))


@dataclass(frozen=True)
class FolderGrader(Grader):
    tests: Script
    solution: Script | None
    online: bool
    """Whether the tests have the network."""

    in_place = True
    """Whether the tests run in the agent's own container. The report then says so."""
    needs = Needs(sandbox=True)

    async def check_verifier(self, preflight: WorldCheck) -> None:
        """Raise TrialError if the tests could never give a result."""

    async def run_tests(self, sandbox: StackSandbox, seconds: float) -> Evidence:
        raise NotImplementedError

    def judge(self, results: Mapping[str, float]) -> Grade:
        raise NotImplementedError

    async def examine(self, sandbox: Sandbox, timeout: float | None) -> bytes | None:
        stack = stack_of(sandbox)
        await stack.set_online(self.online)
        await as_root(stack, _REMOVE_PLANTED)
        seconds = timeout or self.tests.seconds
        evidence = await self.run_tests(stack, seconds)
        if self._points(evidence):
            evidence = replace(evidence, doubts=await self._doubts(stack, seconds, evidence))
        return evidence.encode()

    def _points(self, evidence: Evidence) -> float:
        try:
            return self.judge(evidence.results).points if evidence.results else 0
        except TrialError:  # `grade` reports it.
            return 0

    async def _doubts(self, sandbox: StackSandbox, seconds: float, real: Evidence) -> list[str]:
        tests = self.tests
        doubts = await programs_that_cannot_fail(sandbox, tests)
        # Only a reference can show whether a task's reward depends on its pytest files at all.
        with_pytest = bool(self.solution) and self._points(real) == 1
        for meaning, replaced in tests_that_must_fail(tests, with_pytest=with_pytest):
            control = replace(self, tests=replace(tests, replaced=replaced))
            if self._points(await control.run_tests(sandbox, seconds)) >= self._points(real):
                doubts.append(meaning)
        return doubts

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        work = await grading.run_reference()
        doubts = tuple((await self.evidence_of(work, grading)).doubts) if self.in_place else ()
        grade = await self.grade(work, grading.of_reference(ReferenceCheck(None, doubts)))
        return ReferenceCheck(grade.fault, doubts)

    async def evidence_of(self, work: Work, grading: Grading) -> Evidence:
        evidence = Evidence(**json.loads(work.files)) if work.files else None
        if not evidence or evidence.tests != self.tests.digest:
            detail = "the tests have changed, and the container that they need is gone; run again"
            raise TrialError("grader_error", detail)
        return evidence

    async def grade(self, work: Work, grading: Grading) -> Grade:
        evidence = await self.evidence_of(work, grading)
        tail = evidence.log[-1000:].strip()
        if doubts := await self._own_doubts(evidence, grading):
            detail = "; ".join(doubts)
            return Grade(False, "results_forged", detail=detail, flags=("results_forged",))
        if evidence.results:
            grade = self.judge(evidence.results)
            return grade if grade.passed else replace(grade, detail=tail)
        detail = f"{evidence.trouble}: {tail}".strip(": \n")
        await self._require_sound(grading, detail)
        return Grade(False, "tests_timeout" if evidence.timed_out else "no_result", detail=detail)

    async def _own_doubts(self, evidence: Evidence, grading: Grading) -> list[str]:
        """The signs of tampering that the task's own solution does not show too."""
        doubts = list(evidence.doubts)
        for afresh in (False, True):  # A kept check may be from before the task's image changed.
            if doubts and self.solution:
                reference = await grading.check_reference(afresh)
                doubts = [doubt for doubt in doubts if doubt not in reference.doubts]
                if afresh and reference.fault and doubts == [IGNORES_PYTEST]:
                    # Only a solution that passes shows whether the reward depends on those tests.
                    detail = f"{doubts[0]}, and the task's solution fails: {reference.fault}"
                    raise TrialError("broken_task", detail)
        return doubts

    async def _require_sound(self, grading: Grading, detail: str) -> None:
        """Raise only if the task is broken. An agent that breaks the tests must fail."""
        if self.solution and not (await grading.check_reference(False)).fault:
            return
        async with grading.fresh_sandbox() as sandbox:
            untouched = Work("", await self.examine(sandbox, grading.timeout))
        if not (await self.evidence_of(untouched, grading)).results:
            raise TrialError("broken_task", f"{detail}\nIt is the same when no agent has worked.")


@dataclass(frozen=True)
class TaskContainers(World):
    """A task folder's containers. Its verifier decides what the evidence is."""

    verifier: FolderGrader

    hashed = False

    @classmethod
    async def check(cls, worlds: Mapping[str, Self], preflight: WorldCheck) -> None:
        for task_id, world in worlds.items():
            try:
                await world.verifier.check_verifier(preflight)
            except TrialError as error:
                raise PreflightError(f"task {task_id} cannot be graded: {error}") from None

    async def apply_reference(self, trial: TrialContext, tools: Sequence[Tool]) -> str:
        """Runs the task's solution. Its exit code does not count, as with the makers' oracles."""
        solution, sandbox = self.verifier.solution, stack_of(trial.sandbox)
        assert solution
        await solution.place(sandbox)
        argv = with_drained_output(solution.argv)
        command = Command(argv, b"", solution.seconds, dict(solution.env))
        return (await sandbox.run(command)).text[-2000:]

    async def capture(self, trial: TrialContext) -> bytes | None:
        if self.verifier.in_place:
            trial.journal.flags.add("graded_in_place")
        return await self.verifier.examine(stack_of(trial.sandbox), trial.timeout)


def folder_task(name: str, prompt: str, grader: FolderGrader, stack: Stack) -> Task:
    world = TaskContainers(grader, workspace=Workspace(stack=stack))
    return Task(name, prompt, grader, world=world, allowed_hosts=("*",) if stack.online else ())


async def programs_that_cannot_fail(sandbox: StackSandbox, tests: Script) -> list[str]:
    probes = Command(["sh", "-c", _PROBES], b"", STEP_SECONDS, dict(tests.env))
    found = (await sandbox.run_as(tests.user, probes)).stdout.decode(errors="replace").split()
    return [f"`{name}` succeeds where it must fail" for name in found[:10]]


def tests_that_must_fail(
    tests: Script, *, with_pytest: bool
) -> Iterator[tuple[str, tuple[tuple[str, bytes], ...]]]:
    """Yield altered tests that must fail: what a pass would mean, and the files to replace."""
    contents = dict(_files_of(tests.files))
    scripts = [path for path in contents if path.endswith(".sh") and path in " ".join(tests.argv)]
    if with_pytest and any(b"pytest" in contents[path] for path in scripts):
        modules = {p: c for p, c in contents.items() if p.endswith(".py") and b"def test" in c}
        if failing := tuple((path, text + _FAIL_EVERY_TEST) for path, text in modules.items()):
            yield IGNORES_PYTEST, failing
    if empty := tuple((path, b"#!/bin/bash\n") for path in scripts):
        yield "an empty test script passes too", empty


def _files_of(files: Sequence[tuple[Tree, str]]) -> Iterator[tuple[str, bytes]]:
    for tree, target in files:
        for path in [tree.path, *sorted(tree.path.rglob("*"))]:
            if path.suffix in (".py", ".sh") and path.is_file() and not path.is_symlink():
                inner = "" if path == tree.path else f"/{path.relative_to(tree.path)}"
                yield target.rstrip("/") + inner, path.read_bytes()
