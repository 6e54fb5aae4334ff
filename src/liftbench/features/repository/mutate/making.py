"""Tries faults until there are enough tasks, and writes each as soon as it is proven."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256

from liftbench.console.printing import say
from liftbench.core.errors import PreflightError, TrialError, UsageError
from liftbench.core.journal import Journal
from liftbench.core.text import count
from liftbench.features.repository.command import ValidationFlags
from liftbench.features.repository.harvest.leaks import find_leaks, redact
from liftbench.features.repository.harvest.repository import LocalClone
from liftbench.features.repository.mutate.candidates import LostError, Noticed, Prover
from liftbench.features.repository.mutate.coverage import Coverage, measure
from liftbench.features.repository.mutate.faults import Fault
from liftbench.features.repository.mutate.flags import MutationFlags
from liftbench.features.repository.mutate.prompt import prompt_for
from liftbench.features.repository.mutate.scratch_copy import ScratchCopy
from liftbench.features.repository.mutate.sources import Sources
from liftbench.features.repository.mutate.spread import spread_out
from liftbench.features.repository.own_tasks import to_task
from liftbench.features.repository.proofs import Proof, inputs_of, write_proof
from liftbench.features.repository.task_files import RepositoryTask, load_task, task_ids, write_task
from liftbench.features.repository.task_runs import TaskRuns
from liftbench.features.repository.validate import (
    empty_proof,
    environment_commit,
    open_sandboxes,
    runner_of,
)
from liftbench.graders.runners.suite import Suite, Target, rest_of_suite
from liftbench.runner.grading import grading_for


@dataclass
class Tally:
    """The counts and the tasks of one `task mutate`, for its summary."""

    covered_functions: int = 0
    candidates: int = 0
    losses: Counter[str] = field(default_factory=Counter)
    """How many candidates were lost for each cause."""
    seconds: float = 0.0
    """The time spent on candidates, summed over the sandboxes."""
    tasks: list[RepositoryTask] = field(default_factory=list)

    @property
    def survived(self) -> int:
        return self.candidates - self.losses.total()

    @property
    def combined(self) -> int:
        return sum(len(task.mutated) > 1 for task in self.tasks)


async def make_tasks(
    repo: LocalClone, wanted: MutationFlags, how: ValidationFlags, paths: Sequence[str]
) -> Tally:
    project = repo.project
    if not (commit := repo.git.commit_of("HEAD")):
        raise UsageError(f"{project.root} has no commit yet")
    sources = Sources(repo, commit, paths)
    if not sources.files:
        where = f"in {', '.join(paths)}" if paths else "at HEAD"
        raise UsageError(f"there is no function in Python, JavaScript, TypeScript or Go {where}")
    # It has no fault, but its sandbox is like that of a task which has one.
    blank = RepositoryTask(
        id="mutate",
        folder=project.tasks_folder,
        base_commit=commit,
        prompt="",
        prompt_source="failing_tests",
        tests_patch=b"",
        reference_patch=b"",
        mutated=("",),
    )
    runner, template = runner_of(repo, blank)
    suite = _suite(runner, template, sources)
    async with open_sandboxes(repo, blank, how, wanted.count) as opened, AsyncExitStack() as stack:
        proof = replace(
            empty_proof(repo, blank, opened.place, how),
            environment_commit=environment_commit(repo, commit, sources.tree),
            runner=runner,
        )
        task = to_task(project, blank, proof)
        grading = grading_for(task, opened.services, Journal())
        try:
            copies = []
            for _ in range(opened.at_once):
                sandbox = await stack.enter_async_context(grading.fresh_sandbox(for_grading=True))
                copies.append(ScratchCopy(sandbox, sources, runner))
            say(f"Finding the code that is covered by {count(len(suite.targets), 'test file')}.")
            coverage = await measure(sources, suite, copies, how.timeout_seconds)
            seconds = project.suite_seconds
            runs = TaskRuns(task, grading, how.timeout_seconds)
            guards, left_out = await runs.other_tests(suite, seconds, how.repeats)
            proof = replace(proof, suite=tuple(guards), suite_seconds=seconds)
            prover = Prover(suite, replace(proof, suite_left_out=left_out))
            maker = _FaultTaskMaker(repo, blank, sources, coverage, prover, wanted)
            await asyncio.gather(*map(maker.work, copies))
        except TrialError as error:
            raise PreflightError(str(error)) from None
    return maker.tally


def _suite(runner: str | None, template: str | None, sources: Sources) -> Suite:
    if template and "{tests}" not in template:  # Such a command makes its own selection.
        return Suite(template, (Target("", "", (0, "")),))
    suite = rest_of_suite(
        runner,
        template,
        tree=sources.tree,
        test_paths=(),
        fixed_paths=sources.files,
        own_results=(),
    )
    if not suite.targets:
        raise UsageError(
            "no test file was found; `liftbench init --repo` writes a config.yaml with verify.runner"
        )
    return suite


class _FaultTaskMaker:
    """Tries faults, and writes a task for each proven one or pair, until there are enough."""

    def __init__(
        self,
        repo: LocalClone,
        blank: RepositoryTask,
        sources: Sources,
        coverage: Coverage,
        prover: Prover,
        wanted: MutationFlags,
    ) -> None:
        self._repo, self._blank, self._sources = repo, blank, sources
        self._coverage, self._prover, self._wanted = coverage, prover, wanted
        self._used: Counter[str] = Counter()
        """How many tasks each function has."""
        self._known: set[bytes] = set()
        """The changed lines of each fault that has been tried, or that a task has."""
        for name in task_ids(repo.project):
            with suppress(UsageError):
                earlier = load_task(repo.project, name)
                self._used.update(earlier.mutated)
                self._known.update(_changes(earlier.reference_patch))
        self._waiting = spread_out(coverage, self._used, wanted.seed)
        self._held: Noticed | None = None
        """A fault that waits for a second one to be combined with."""
        self.tally = Tally(len({fault.function for fault in coverage}))

    @property
    def _is_done(self) -> bool:
        return len(self.tally.tasks) >= self._wanted.count

    async def work(self, copy: ScratchCopy) -> None:
        while not self._is_done and (fault := next(filter(self._is_new, self._waiting), None)):
            began, changed = time.monotonic(), self._sources.with_faults([fault])
            self.tally.candidates += 1
            try:
                noticed = await self._prover.notice(copy, fault, changed, self._coverage[fault])
            except LostError as lost:
                self.tally.losses.update(lost.args)
            else:
                await self._make(copy, self._partners(noticed))
            self.tally.seconds += time.monotonic() - began
        held, self._held = self._held, None
        await self._make(copy, [held] if held else [])

    def _is_new(self, fault: Fault) -> bool:
        changes = _changes(self._sources.fix_for(self._sources.with_faults([fault])))
        is_new = self._known.isdisjoint(changes) and not self._sources.has_copy(fault)
        self._known.update(changes)
        return is_new

    def _partners(self, noticed: Noticed) -> list[Noticed]:
        """The next task's faults: `noticed` alone, a pair, or none while it awaits a second.

        Only functions without a task are combined, or chains of them would all become related.
        """
        tally, held = self.tally, self._held
        is_due = tally.combined + 1 <= self._wanted.combined * (len(tally.tasks) + 1) + 1e-9
        is_free = not self._used[noticed.fault.function]
        self._used[noticed.fault.function] += 1
        if not (is_due and is_free):
            return [noticed]
        if not held:
            self._held = noticed
            return []
        if not _fit_together(held, noticed):
            return [noticed]
        self._held = None
        return [held, noticed]

    async def _make(self, copy: ScratchCopy, parts: Sequence[Noticed]) -> None:
        if not parts or self._is_done:
            return
        faults = [part.fault for part in parts]
        changed = self._sources.with_faults(faults)
        try:
            proof, run = await self._prover.prove(copy, parts, changed)
        except LostError as lost:
            self.tally.losses.update(lost.args * len(parts))
            return
        if self._is_done:  # Another sandbox was quicker.
            return
        fix = self._sources.fix_for(changed)
        name = f"fault-{sha256(fix).hexdigest()[:10]}"
        task = replace(
            self._blank,
            id=name,
            folder=self._blank.folder / name,
            prompt=prompt_for(faults, proof, run),
            reference_patch=fix,
            verify_command=proof.command,
            mutated=tuple(fault.function for fault in faults),
        )
        self.tally.tasks.append(self._write(task, proof))
        failing = count(len(proof.fail_to_pass), "failing test")
        say(f"[{len(self.tally.tasks)}/{self._wanted.count}] {name}: {failing}")

    def _write(self, task: RepositoryTask, proof: Proof) -> RepositoryTask:
        project = self._repo.project
        task = replace(task, prompt=redact(task.prompt, find_leaks(task, self._repo.roles)))
        task = write_task(task, project.generation)
        own = {*proof.fail_to_pass, *proof.pass_to_pass, *proof.not_reached, *proof.flaky}
        others = (replace(p, tests=tuple(t for t in p.tests if t not in own)) for p in proof.suite)
        suite = tuple(part for part in others if part.tests)
        inputs = inputs_of(project, task, proof.place)
        write_proof(project, task, replace(proof, inputs=inputs, suite=suite))
        return task


def _fit_together(first: Noticed, second: Noticed) -> bool:
    """Whether one command can run both their tests, and neither function is inside the other."""
    one, other = first.fault, second.fault
    overlap = one.path == other.path and max(one.body[0], other.body[0]) < min(
        one.body[1], other.body[1]
    )
    return first.file.target.group == second.file.target.group and not overlap


def _changes(patch: bytes) -> set[bytes]:
    """Each change with the line above it, by which a fault is known again at a later commit."""
    return set(re.findall(rb"(?m)^ .*\n(?:[+-].*\n)+", patch))
