"""Runs each task's hidden tests with and without its fix, and writes down what that proves."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

import click

from liftbench.config.layers import read_environment
from liftbench.console.printing import say
from liftbench.core.errors import PreflightError, TrialError, UsageError
from liftbench.core.experiment import Design, Execution, Experiment, Limits
from liftbench.core.journal import Journal, artifact_name
from liftbench.core.patch import files_of
from liftbench.core.task import Task
from liftbench.core.text import printable
from liftbench.features.repository.command import ValidationFlags
from liftbench.features.repository.evidence import (
    DIAGNOSES,
    fault_of,
    invalid,
    judge_runs,
    named_in,
)
from liftbench.features.repository.harvest.leaks import find_leaks
from liftbench.features.repository.harvest.paths import compile_globs
from liftbench.features.repository.harvest.repository import LocalClone
from liftbench.features.repository.harvest.solvable import additions_in, completed, is_harvested
from liftbench.features.repository.own_tasks import build_place, to_task
from liftbench.features.repository.proofs import (
    BuildPlace,
    Proof,
    inputs_of,
    proof_status,
    write_proof,
)
from liftbench.features.repository.symptoms import symptoms_of
from liftbench.features.repository.task_files import RepositoryTask, read_task, replace_file
from liftbench.features.repository.task_runs import InvalidTaskError, TaskRuns
from liftbench.graders.patches.hidden_tests import HiddenTests
from liftbench.graders.runners.invocations import command_for, runner_of_package
from liftbench.graders.runners.runner import TestRun, json_object
from liftbench.graders.runners.suite import rest_of_suite
from liftbench.runner.grading import grading_for
from liftbench.runner.local import sandboxes_that_fit
from liftbench.runner.preflight import sandbox as sandboxing
from liftbench.runner.services import Services, open_services
from liftbench.sandboxes.builds import BuildError, without_passwords

_NODE_RUNNERS = ("jest", "vitest", "mocha", "node")
_HANG_FACTOR, _HANG_SECONDS = 3, 30


def prove_all(
    repo: LocalClone,
    tasks: Sequence[RepositoryTask],
    how: ValidationFlags,
    *,
    reuse: bool,
    err: bool,
) -> dict[str, Proof]:
    """Validates the tasks, and returns each one's proof by its id.

    Prints each verdict, to standard error if `err`. `reuse` keeps proofs that are current.
    """
    proofs: dict[str, Proof] = {}
    first_with_fault: dict[str | None, str] = {}

    def report(task: RepositoryTask, proof: Proof) -> None:
        proofs[task.id] = proof
        verdict = _verdict(proof, first_with_fault.get(fault := _fault_key(proof)))
        if fault:
            first_with_fault.setdefault(fault, task.id)
        click.echo(printable(f"[{len(proofs)}/{len(tasks)}] {task.id}: {verdict}"), err=err)

    async def run() -> None:
        async with open_sandboxes(repo, tasks[0], how, len(tasks)) as (services, place, at_once):
            validator, queue = _Validator(repo, services, how, place), iter(tasks)

            async def work() -> None:
                for task in queue:
                    stored = proof_status(repo.project, task, place) if reuse else None
                    proof = stored.proof if stored and stored.state != "stale" else None
                    if proof is None or _asks_more(how, proof):
                        proof = await validator.validate(task)
                    report(task, proof)

            await asyncio.gather(*(work() for _ in range(at_once)))

    if tasks:
        asyncio.run(run())
    return {task.id: proofs[task.id] for task in tasks}


class SandboxChoice(NamedTuple):
    """The services that open sandboxes, where those are built, and how many to use at once."""

    services: Services
    place: BuildPlace
    at_once: int


@asynccontextmanager
async def open_sandboxes(
    repo: LocalClone, sample: RepositoryTask, how: ValidationFlags, tasks: int
) -> AsyncIterator[SandboxChoice]:
    """Chooses the kind of sandbox, and how many of them to use at once for so many tasks."""
    first = to_task(repo.project, sample, empty_proof(repo, sample, "local", how))
    experiment = _experiment(repo, first, how)
    async with open_services(experiment, say) as opened:
        services, place = await _choose_place(repo, opened, how)
        at_once = await sandboxes_that_fit(experiment, services, min(how.at_once, tasks))
        yield SandboxChoice(services, place, at_once)


def _asks_more(how: ValidationFlags, proof: Proof) -> bool:
    if proof.diagnosis == "environment_failed":
        return True  # The cause may lie outside the project, such as a network that was down.
    if proof.diagnosis:
        return proof.diagnosis == "timeout" and how.timeout_seconds > proof.timeout_seconds
    return how.repeats > proof.repeats or proof.suite_seconds is None


def _experiment(repo: LocalClone, task: Task, how: ValidationFlags) -> Experiment:
    project, usual = repo.project, repo.project.defaults
    limits = Limits(
        memory_mb=usual.memory_mb or Limits.memory_mb,
        max_processes=usual.max_processes or Limits.max_processes,
        cpus=usual.cpus,
    )
    environ = read_environment(project.root, [])
    design = Design("", "", "", (task,), (), limits=limits)
    return Experiment(project.config_file, design, Execution(environ=environ, rebuild=how.rebuild))


async def _choose_place(
    repo: LocalClone, services: Services, how: ValidationFlags
) -> tuple[Services, BuildPlace]:
    project = repo.project
    if place := build_place(how.sandbox):
        return await sandboxing.use(services, how.sandbox), place
    if project.dockerfile.is_file():
        try:
            return await sandboxing.use(services, "docker"), "docker"
        except PreflightError as error:
            if not project.setup:
                raise
            say(f"Using the local sandbox, as {error}")
    elif not project.setup:
        raise UsageError(f"there is no {project.dockerfile}; `liftbench init --repo` writes one")
    return await sandboxing.use(services, "local"), "local"


def empty_proof(
    repo: LocalClone, task: RepositoryTask, place: BuildPlace, how: ValidationFlags
) -> Proof:
    return Proof(
        at=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        inputs=inputs_of(repo.project, task, place),
        place=place,
        environment_commit=task.base_commit,
        command="",
        repeats=how.repeats,
        timeout_seconds=how.timeout_seconds,
    )


def environment_commit(repo: LocalClone, base: str, tree: Iterable[str]) -> str:
    """The commit that last changed the dependency files, where the environment is built.

    It is never later than the base, so the build holds no harvested fix.
    """
    if not (needs := sorted(filter(compile_globs(repo.project.dependency_files).fullmatch, tree))):
        return base
    asked = ("--literal-pathspecs", "rev-list", "-1", "--first-parent", base)
    return repo.git.run(*asked, "--", *needs).decode().strip() or base


def runner_of(repo: LocalClone, task: RepositoryTask) -> tuple[str | None, str | None]:
    """The runner and its command. Node projects change theirs, so the commit's own is used."""
    project = repo.project
    if project.runner in _NODE_RUNNERS and not (task.runner or task.verify_command):
        asked = ("cat-file", "blob", f"{task.base_commit}:package.json")
        manifest = repo.git.on_objects(*asked, may_fail=True).decode("utf-8-sig", "replace")
        if (own := runner_of_package(json_object(manifest))) and own[0] != project.runner:
            return own
    return task.runner or project.runner, task.verify_command or project.verify_command


@dataclass(frozen=True)
class _TaskLayout:
    """What a task's patches touch, and how its tests are started."""

    base_tree: frozenset[str]
    tree: frozenset[str]
    """Every file's path once both patches are applied."""
    test_paths: list[str]
    fixed_paths: list[str]
    runner: str | None
    template: str | None


class _Validator:
    def __init__(
        self, repo: LocalClone, services: Services, how: ValidationFlags, place: BuildPlace
    ) -> None:
        self._repo, self._services, self._how, self._place = repo, services, how, place
        self._build_locks: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._build_faults: dict[object, TrialError | None] = {}

    async def validate(self, folder: RepositoryTask) -> Proof:
        project = self._repo.project
        proof = empty_proof(self._repo, folder, self._place, self._how)
        try:
            proof, layout = await asyncio.to_thread(self._planned, folder, proof)
            proof = await self._prove(folder, proof, layout)
        except InvalidTaskError as error:
            proof = self._with_log(invalid(proof, error.diagnosis, error.detail), error.log)
        except (TrialError, OSError) as error:
            detail = without_passwords(str(error), self._services.settings.environ)
            log = error.log if isinstance(error, BuildError) else detail
            proof = self._with_log(invalid(proof, "environment_failed", detail), log)
            if proof_status(project, folder).state == "validated":
                return proof  # The fault may be temporary, so the earlier proof stays.
        write_proof(project, folder, proof)
        return proof

    def _with_log(self, proof: Proof, log: str) -> Proof:
        if not log.strip():
            return proof
        settings = self._services.settings
        content = without_passwords(log, settings.environ).encode(errors="replace")
        path = settings.home / "validation-logs" / artifact_name(content, ".log")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return replace(proof, log=str(path))

    def _planned(self, task: RepositoryTask, proof: Proof) -> tuple[Proof, _TaskLayout]:
        git = self._repo.git
        if leaks := find_leaks(task, self._repo.roles):
            raise InvalidTaskError("prompt_leaks", f"line {leaks[0].line}: {leaks[0].what}")
        if not git.commit_of(task.base_commit):
            raise TrialError("sandbox_error", f"this clone lacks {task.base_commit}; fetch it")
        listing = git.on_objects("ls-tree", "-rz", "--name-only", task.base_commit)
        base_tree = tree = frozenset(os.fsdecode(listing).split("\0")[:-1])
        built_at = environment_commit(self._repo, task.base_commit, tree)
        tests, fix = files_of(task.tests_patch), files_of(task.reference_patch)
        for section in (*tests, *fix):
            is_deleted = any(line.startswith("deleted file") for line in section.lines[:3])
            tree = tree - section.paths if is_deleted else tree | section.paths
        touched, fixed = (
            [path for section in patch for path in sorted(section.paths)] for patch in (tests, fix)
        )
        runner, template = runner_of(self._repo, task)
        if not (command := command_for(runner, touched, tree, template)):
            raise InvalidTaskError("tests_not_collected", "its patch leads to no test file")
        layout = _TaskLayout(base_tree, tree, touched, fixed, runner, template)
        return replace(proof, environment_commit=built_at, command=command, runner=runner), layout

    async def _prove(self, folder: RepositoryTask, proof: Proof, layout: _TaskLayout) -> Proof:
        task = to_task(self._repo.project, folder, proof)
        await self._build(task)
        grading = grading_for(task, self._services, Journal())
        runs = TaskRuns(task, grading, self._how.timeout_seconds)
        proof, with_fix, without_fix = await self._compare_sides(task, proof, layout, runs)
        if proof.diagnosis:
            return self._with_log(proof, with_fix.log)
        if is_harvested(folder):
            proof = await self._complete_prompt(folder, proof, layout, runs, without_fix)
        if proof.diagnosis:
            return proof
        suite = rest_of_suite(
            layout.runner,
            layout.template,
            tree=layout.tree,
            test_paths=layout.test_paths,
            fixed_paths=layout.fixed_paths,
            own_results=with_fix.tests,
        )
        seconds = self._repo.project.suite_seconds
        parts, left_out = await runs.other_tests(suite, seconds, self._how.repeats)
        return replace(proof, suite=tuple(parts), suite_seconds=seconds, suite_left_out=left_out)

    async def _complete_prompt(
        self,
        folder: RepositoryTask,
        proof: Proof,
        layout: _TaskLayout,
        runs: TaskRuns,
        without_fix: TestRun,
    ) -> Proof:
        """Adds to the prompt what its hidden tests need, or sets the task aside."""
        outdated: list[str] = []
        edits_tests = any(section.removed for section in files_of(folder.tests_patch))
        if edits_tests and (earlier := _earlier_command(layout)):
            outdated = await runs.broken_by_fix(earlier, self._how.timeout_seconds)
        symptoms = symptoms_of(without_fix, proof.fail_to_pass)
        try:
            prompt = await asyncio.to_thread(completed, self._repo, folder, symptoms, outdated)
        except InvalidTaskError as error:
            return invalid(proof, error.diagnosis, error.detail)
        if prompt != folder.prompt:
            replace_file(folder.prompt_file, prompt.encode())
        inputs = inputs_of(self._repo.project, read_task(folder.folder), self._place)
        return replace(proof, inputs=inputs, added_to_prompt=additions_in(prompt))

    async def _compare_sides(
        self, task: Task, proof: Proof, layout: _TaskLayout, runs: TaskRuns
    ) -> tuple[Proof, TestRun, TestRun]:
        """Runs the hidden tests with and without the fix, and fills in the proof from the results.

        Also returns the first run with the fix, and the first without it.
        """
        assert isinstance(task.grader, HiddenTests)
        tests_patch, limit = task.grader.test_patch, self._how.timeout_seconds
        fixed: list[TestRun] = []
        unfixed: list[TestRun] = []
        for _ in range(self._how.repeats):
            run, seconds = await runs.own_tests(fixed=True, seconds=limit)
            fixed.append(run)
            if not unfixed and (fault := fault_of(run)):
                raise InvalidTaskError(*fault, run.log)
            # If the bug is a hang, there is no need to wait for the whole time limit.
            hang_limit = min(limit, _HANG_FACTOR * seconds + _HANG_SECONDS)
            run, _ = await runs.own_tests(fixed=False, seconds=hang_limit)
            unfixed.append(run)
            is_surely_hung = hang_limit >= 2 * seconds or named_in(
                tests_patch, run.having("failed")
            )
            if run.limit == "timeout" and not is_surely_hung:
                detail = f"they take {seconds:.0f} s with the fix, so {limit:g} s shows no hang"
                raise InvalidTaskError("timeout", detail, run.log)
            if (judged := judge_runs(proof, fixed, unfixed, tests_patch)).diagnosis:
                break
        if judged.diagnosis and judged.still_failing:
            earlier = _earlier_command(layout)
            untouched = await runs.untouched_tests(earlier, hang_limit) if earlier else None
            judged = judge_runs(proof, fixed, unfixed, tests_patch, untouched)
        return judged, fixed[0], unfixed[0]

    async def _build(self, task: Task) -> None:
        """Builds the task's environment. A failed build is not retried for other tasks."""
        assert task.workspace
        key = task.workspace.environment
        async with self._build_locks[key]:
            if key not in self._build_faults:
                bare = replace(task.workspace, checkout=None, setup_commands=())
                try:
                    async with self._services.sandboxes.open(bare, for_grading=True):
                        self._build_faults[key] = None
                except TrialError as error:
                    self._build_faults[key] = error
        if fault := self._build_faults[key]:
            raise fault


def _earlier_command(layout: _TaskLayout) -> str | None:
    """The command for the task's test files as they were before the change."""
    return command_for(layout.runner, layout.test_paths, layout.base_tree, layout.template)


def _verdict(proof: Proof, first_with_fault: str | None) -> str:
    if proof.diagnosis and first_with_fault:
        return f"{proof.diagnosis}: the same as for {first_with_fault}"
    if proof.diagnosis:
        lines = (proof.detail or "").splitlines() + [f"Log: {proof.log}"] * bool(proof.log)
        return "\n    ".join([f"{proof.diagnosis}: {DIAGNOSES[proof.diagnosis]}", *lines])
    notes = {
        "flaky, not graded": len(proof.flaky),
        "failing even with the fix, not graded": len(proof.still_failing),
        "of the other test files left out": proof.suite_left_out,
    }
    rest = "".join(f"; {number:,} {what}" for what, number in notes.items() if number)
    guards = f"{len(proof.guards):,} must keep passing{rest}"
    if proof.added_to_prompt:
        guards += f"; added to the prompt: {', '.join(proof.added_to_prompt)}"
    if not proof.fail_to_pass:
        return f"valid, by its exit code alone, which is weaker; {guards}"
    return f"valid: {len(proof.fail_to_pass):,} fail to pass, {guards}"


def _fault_key(proof: Proof) -> str | None:
    """Identifies a build failure regardless of its times, commits and folders."""
    if proof.diagnosis not in ("environment_failed", "setup_failed"):
        return None
    return re.sub(
        r"/tmp/\S+|\b[0-9a-f]{10,}\b|[\d.]+ ?m?s\b", "", f"{proof.diagnosis}{proof.detail}"
    )
