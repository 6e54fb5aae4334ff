"""SWE-bench Pro. Its rows are on the hub, and each task's scripts in its makers' repository."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from liftbench.benchmarks.swe_bench import shared
from liftbench.core.errors import PreflightError, TrialError, UsageError
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.graders.patches.grader import (
    MAX_LOG_BYTES,
    TEST_PATCH_NOT_APPLIED,
    PatchGrader,
    TestOutcome,
)
from liftbench.sandboxes import downloads, files
from liftbench.tasks import Benchmark, Sources
from liftbench.tasks.rows import Row

_FOLDER = "/workspace"
_STEP_SECONDS = 600
_RESULTS = {"PASSED": "passed", "SKIPPED": "skipped"}
_TASK_REPOSITORY = (
    "https://raw.githubusercontent.com/scaleapi/SWE-bench_Pro-os/"
    "ca10a60a5fcae51e6948ffe1485d4153d421e6c5"
)
_DOWNLOADS_AT_ONCE = 8
_PARTS = {"problem_statement": "", "requirements": "Requirements:\n", "interface": "Interfaces:\n"}


@dataclass(frozen=True, kw_only=True)
class SweBenchPro(PatchGrader):
    place_tests: str
    test_files: tuple[str, ...]
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    run_script: bytes = b""
    parser: bytes = b""

    is_official = True

    def count_guards(self) -> int:
        return len(self.pass_to_pass)

    async def run_tests(self, sandbox: Sandbox, seconds: float, changed: set[str]) -> TestOutcome:
        place_tests = Command(["bash", "-c", self.place_tests], timeout=_STEP_SECONDS)
        if not (placing := await sandbox.run(place_tests)).ok:
            return TestOutcome(log=placing.text, trouble=TEST_PATCH_NOT_APPLIED)
        await files.overwrite(sandbox, {"run_script.sh": self.run_script}, _FOLDER)
        # The official harness leaves the joined names to the shell, which splits them at spaces.
        argv = ["bash", f"{_FOLDER}/run_script.sh", *",".join(self.test_files).split()]
        run = await sandbox.run(Command(argv, timeout=seconds, max_output=MAX_LOG_BYTES))
        if run.limit:
            return TestOutcome(log=run.text, trouble=f"tests_{run.limit}")
        if not (results := await self._parse(sandbox, run.stdout, run.stderr)):
            return TestOutcome(log=run.text, trouble="no_test_results")
        statuses = dict(sorted(results, key=lambda result: result[1] == "PASSED"))
        to_fix, to_keep = (
            {n: _RESULTS.get(statuses[n], "failed") if n in statuses else "missing" for n in names}
            for names in (self.fail_to_pass, self.pass_to_pass)
        )
        resolved = {*to_fix.values(), *to_keep.values()} <= {"passed"}
        # The makers' parsers take the last line about a test, so the first is checked as well.
        if resolved:
            backwards = (b"\n".join(out.split(b"\n")[::-1]) for out in (run.stdout, run.stderr))
            results += await self._parse(sandbox, *backwards)
        failed = {name for name, status in results if status != "PASSED" and name in to_fix}
        doubts = tuple(
            f"{name} is also shown as failed or skipped" for name in sorted(failed) if resolved
        )
        return TestOutcome(resolved, run.text, to_fix, to_keep, None, doubts, run.text)

    async def _parse(self, sandbox: Sandbox, stdout: bytes, stderr: bytes) -> list[tuple[str, str]]:
        """Runs the task's parser on the logs, and returns each test's name and status.

        The parser is written only now, when the code under test has ended.
        """
        logs = {"stdout.log": stdout, "stderr.log": stderr}
        given = {"parser.py": self.parser, **logs, "output.json": b""}
        await files.overwrite(sandbox, given, _FOLDER)
        paths = [f"{_FOLDER}/{name}" for name in given]
        await sandbox.run(Command(["python", *paths], timeout=_STEP_SECONDS))
        try:
            tests = json.loads((await files.read_file(sandbox, paths[-1])).stdout)["tests"]
            return [(test["name"], test["status"]) for test in tests]
        except (ValueError, LookupError, TypeError):
            return []


def _task(row: Row) -> Task:
    facts = shared.facts(row)
    parts = (title + row.optional_text(column).strip() for column, title in _PARTS.items())
    grader = SweBenchPro(
        fix=shared.patch(row, "patch"),
        test_patch=row.optional_text("test_patch"),
        place_tests=row.text("before_repo_set_cmd").strip().splitlines()[-1],
        test_files=shared.names(row, "selected_test_files_to_run"),
        fail_to_pass=shared.names(row, "fail_to_pass"),
        pass_to_pass=shared.names(row, "pass_to_pass"),
    )
    if not grader.fail_to_pass:
        raise row.error("'fail_to_pass' is empty, so any patch would pass")
    workspace = Workspace(
        setup_commands=(f"git reset -q --hard {facts['base_commit']}",),
        image=f"jefzda/sweap-images:{row.text('dockerhub_tag').strip()}",
        workdir="/app",
        needs_root=True,
        image_gb=0.5,
    )
    return shared.issue_task(row, "\n\n".join(parts), grader, workspace)


def _locate(tasks: Sequence[Task], sources: Sources) -> list[Task]:
    if not sources.prebuilt or sources.images != "official":
        raise UsageError("swe-bench-pro runs only in its makers' prebuilt images")

    def script(task: Task, name: str) -> bytes:
        place = f"{sources.task_repository or _TASK_REPOSITORY}/run_scripts/{task.id}/{name}"
        if (content := downloads.read(place, sources.home)) is None:
            raise UsageError(f"task {task.id} needs {place}, which is not there")
        return content

    def with_scripts(task: Task) -> Task:
        assert isinstance(task.grader, SweBenchPro)
        run_script, parser = script(task, "run_script.sh"), script(task, "parser.py")
        return replace(task, grader=replace(task.grader, run_script=run_script, parser=parser))

    try:
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            return list(pool.map(with_scripts, tasks))
    except TrialError as error:
        advice = "To work offline, set `task_repository:` to a clone."
        raise PreflightError(f"{error}\n{advice}") from None


PRO = Benchmark(
    name="swe-bench-pro",
    summary="731 longer issues in Python, Go and JavaScript projects",
    dataset="ScaleAI/SWE-bench_Pro",
    columns=("instance_id", "repo", "base_commit", "problem_statement", "patch", "dockerhub_tag"),
    to_task=_task,
    limits={"memory_mb": 30_720, "max_processes": 2048, "eval_timeout_seconds": 3600.0},
    locate=_locate,
    card=replace(
        shared.CARD,
        makers="Scale AI",
        size="731 issues",
        licence="See its page on the hub; the code keeps its projects' licences",
        checked="On small cases of our own in its form only",
        needs=("Docker",),
    ),
)
