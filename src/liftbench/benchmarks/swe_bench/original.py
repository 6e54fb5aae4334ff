"""SWE-bench's own sets: Lite, Verified, the full one, and any with the same columns."""

import asyncio
import posixpath
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata, resources
from typing import Any

from liftbench.benchmarks.swe_bench import shared
from liftbench.core.errors import UsageError, missing_extra, suggest
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.task import Task
from liftbench.core.workspace import Checkout, Recipe, Workspace
from liftbench.graders.patches import forgery
from liftbench.graders.patches.forgery import END, START
from liftbench.graders.patches.grader import (
    MAX_LOG_BYTES,
    TEST_PATCH_NOT_APPLIED,
    PatchGrader,
    TestOutcome,
)
from liftbench.sandboxes import downloads, files
from liftbench.tasks import Benchmark, Sources
from liftbench.tasks.rows import Row

WORKDIR = "/testbed"
_FIRST_RELEASE = 5
_HOOKS = "liftbench-hooks"
_WITHOUT_A_REPORT = ("parse_log_django", "parse_log_sympy")
_ONLY_IN_AN_IMAGE = re.compile(
    rf"cd {WORKDIR}|source /opt/miniconda3/|conda activate|sed .*locale-gen"
)
_NEEDS_A_BUILD = re.compile(r"\.(c|cc|cpp|cxx|h|hpp|pyx|pxd|pxi|tp|f|f90)$|(^|/)setup[^/]*\.py$")
_RUNS_PYTEST = re.compile(r"(pytest|tox .* --) [^;&|<>]*")
_TEST_PATCH_FAILS = re.compile(r"^\+ git apply -v -\n(?:(?!\+ ).*\n)*?(error: .*)", re.MULTILINE)
STARTER = (
    "scikit-learn__scikit-learn-10949",
    "scikit-learn__scikit-learn-13241",
    "pytest-dev__pytest-5103",
    "pytest-dev__pytest-5227",
    "sphinx-doc__sphinx-8273",
)
"""The instances that the eforge benchmarks start with."""

_SINCE_VERSION_5 = ("image", "eval_script", "log_parser", "eval_type")
_TASK_REPOSITORY = downloads.SWE_BENCH_TASKS
_EPOCHS_IMAGE = "ghcr.io/epoch-research/swe-bench.eval.x86_64.{}:latest"
# Epoch AI measured Verified's 500 images, with shared layers counted once: 189 and 30 GiB.
_IMAGE_GB = {"official": 0.37, "epoch": 0.06}
# The agent can work without them, and the reference patch shows whether the tests can.
_GENERIC_STEPS = ("python -m pip install -e . || true", "python -m pip install pytest || true")


@dataclass(frozen=True, kw_only=True)
class SweBench(PatchGrader):
    """Grades a patch by the row's own script, whose log the official package reads."""

    instance_id: str
    repo: str
    version: str
    eval_script: str
    log_parser: str
    eval_type: str
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]

    is_official = True
    applies_loosely = True

    def check(self) -> None:
        if self.log_parser not in (known := _parsers()):
            hint = suggest(self.log_parser, known)
            raise UsageError(
                f"task {self.instance_id}: there is no log_parser '{self.log_parser}'; {hint}"
            )

    def count_guards(self) -> int:
        return len(self.pass_to_pass)

    async def run_tests(self, sandbox: Sandbox, seconds: float, changed: set[str]) -> TestOutcome:
        script, report = f"{sandbox.tmpdir}/eval.sh", f"{sandbox.tmpdir}/liftbench-junit.xml"
        text, has_report = self.script(sandbox.workdir, report)
        files.require(await files.write_file(sandbox, script, text.encode()), "writing the script")
        is_hooked = self.log_parser in _WITHOUT_A_REPORT and not has_report
        if is_hooked:
            hook = resources.files("liftbench.graders.runners") / "hooks/swe_bench_startup.py"
            own = {f"{_HOOKS}/sitecustomize.py": hook.read_bytes(), f"{_HOOKS}/results": b""}
            await files.overwrite(sandbox, own, sandbox.tmpdir)
        # The scripts call pip, and carry on when it fails, as it does without its build tools.
        env = {} if self.network else {"PIP_RETRIES": "0"}
        builds_offline = not self.network and any(map(_NEEDS_A_BUILD.search, changed))
        if builds_offline:
            env["PIP_NO_BUILD_ISOLATION"] = "0"  # To pip, this turns the isolation off.
        argv = ["sh", "-c", 'exec bash "$1" 2>&1', "sh", script]
        outcome = await sandbox.run(Command(argv, b"", seconds, env, MAX_LOG_BYTES))
        if outcome.limit:
            return TestOutcome(log=outcome.text, trouble=f"tests_{outcome.limit}")
        junit = (await files.read_file(sandbox, report)).stdout if has_report else None
        tested = await asyncio.to_thread(self.read, outcome.text, junit)
        if is_hooked and tested.resolved:
            results = await files.read_file(sandbox, f"{sandbox.tmpdir}/{_HOOKS}/results")
            shown = tested.fail_to_pass | tested.pass_to_pass
            passed = [name for name, result in shown.items() if result == "passed"]
            signs = forgery.signs_in_results(results.stdout, passed, self.fail_to_pass)
            tested = replace(tested, doubts=(*tested.doubts, *signs))
        if builds_offline and "Successfully installed" not in outcome.text.partition(START)[0]:
            return replace(tested, flags=("not_rebuilt",))
        return tested

    def _spec(self) -> Any:
        from swebench.harness.utils import make_test_spec

        lists = {"FAIL_TO_PASS": list(self.fail_to_pass), "PASS_TO_PASS": list(self.pass_to_pass)}
        return make_test_spec({**vars(self), **lists, "image": ""})

    def script(self, workdir: str, report: str) -> tuple[str, bool]:
        """The official script with a runner that also writes a report, and whether it is pytest."""
        hooks = shlex.quote(f"{posixpath.dirname(report)}/{_HOOKS}")
        lines, has_report, is_set_up = self._spec().eval_script.split("\n"), False, False
        for number, line in enumerate(lines):
            is_set_up |= line.startswith("git apply")
            if workdir != WORKDIR and not is_set_up and _ONLY_IN_AN_IMAGE.match(line):
                lines[number] = ""
            if START in lines[number - 1] and _RUNS_PYTEST.fullmatch(line):
                lines[number], has_report = f"{line} --junitxml={report}", True
            elif START in lines[number - 1] and self.log_parser in _WITHOUT_A_REPORT:
                search_path = f"PYTHONPATH={hooks}${{PYTHONPATH:+:$PYTHONPATH}}"
                lines[number] = f"export LIFTBENCH_RESULTS={hooks}/results {search_path}; {line}"
        return "\n".join(lines), has_report

    def read(self, log: str, junit: bytes | None = None) -> TestOutcome:
        from swebench.harness import grading

        spec = self._spec()
        with tempfile.NamedTemporaryFile("w", errors="replace", newline="") as file:
            file.write(log)
            file.flush()
            statuses, is_readable = grading.get_logs_eval(spec, file.name)
        lists = {"FAIL_TO_PASS": spec.FAIL_TO_PASS, "PASS_TO_PASS": spec.PASS_TO_PASS}
        kind = grading.EvalType(self.eval_type)
        report = grading.get_eval_tests_report(statuses, lists, eval_type=kind)
        resolved = is_readable and grading.get_resolution_status(report) == "RESOLVED_FULL"

        def results(key: str) -> dict[str, str]:
            good = set(report[key]["success"]) if is_readable else set()
            return {name: _result(statuses.get(name), name in good) for name in lists[key]}

        set_up, _, output = log.partition(START)
        to_fix, to_keep = map(results, lists)
        tested = TestOutcome(resolved, log, to_fix, to_keep, test_output=output.rpartition(END)[0])
        if failure := _TEST_PATCH_FAILS.search(set_up):
            # The official harness runs whatever tests are there, so `resolved` stays as it is.
            doubts = ("the hidden tests were not applied",) * resolved
            return replace(
                tested, trouble=TEST_PATCH_NOT_APPLIED, test_output=failure[1], doubts=doubts
            )
        parser = _parsers()[self.log_parser]
        if parser.__module__.endswith(".python"):
            passed = [name for name, result in (to_fix | to_keep).items() if result == "passed"]
            if not is_readable:  # A log that was refused as a whole may still show what was tried.
                shown = parser(output, spec)
                passed = [name for name in self.fail_to_pass if shown.get(name) == "PASSED"]
            signs = forgery.signs(output, lambda text: parser(text, spec), passed, junit, resolved)
            tested = replace(tested, doubts=signs)
        return tested if is_readable else replace(tested, trouble="no_test_results")


@cache
def _parsers() -> Mapping[str, Any]:
    with suppress(metadata.PackageNotFoundError):
        if int(metadata.version("swebench").partition(".")[0]) >= _FIRST_RELEASE:
            from swebench.harness.log_parsers import PARSER_REGISTRY

            return dict(PARSER_REGISTRY)
    raise missing_extra("swebench", "Grading SWE-bench")


def _result(status: str | None, is_good: bool) -> str:
    if status == "SKIPPED":
        return "skipped"
    return "passed" if is_good else "failed" if status else "missing"


def _task(row: Row) -> Task:
    if missing := [name for name in _SINCE_VERSION_5 if not row.values.get(name)]:
        likely = "swe-bench-verified" if "difficulty" in row.values else "swe-bench-lite or -full"
        raise row.error(
            f"there is no '{missing[0]}', which SWE-bench's rows have had since its version 5. "
            f"Remove `dataset` and write `benchmark: {likely}`, with `task_ids` to choose tasks."
        )
    name, facts = shared.instance_id(row), shared.facts(row)
    grader = SweBench(
        fix=shared.patch(row, "patch"),
        test_patch=shared.patch(row, "test_patch"),
        instance_id=name,
        repo=facts["repo"],
        version=row.optional_text("version").strip(),
        eval_script=row.text("eval_script"),
        log_parser=row.text("log_parser").strip().lower(),
        eval_type=row.text("eval_type").strip().lower(),
        fail_to_pass=shared.names(row, "FAIL_TO_PASS"),
        pass_to_pass=shared.names(row, "PASS_TO_PASS"),
    )
    if grader.eval_type not in ("pass_and_fail", "fail_only"):
        raise row.error(f"'eval_type' must be pass_and_fail or fail_only, not {grader.eval_type!r}")
    if not grader.fail_to_pass:
        raise row.error("'FAIL_TO_PASS' is empty, so any patch would pass")
    activate = "source /opt/miniconda3/bin/activate && conda activate testbed"
    workspace = Workspace(image=row.text("image").strip(), workdir=WORKDIR, activate=activate)
    return shared.issue_task(row, row.text("problem_statement").strip(), grader, workspace)


def _locate(tasks: Sequence[Task], sources: Sources) -> list[Task]:
    located = []
    for task in tasks:
        assert task.workspace
        image = task.workspace.image
        if sources.images == "epoch":
            image = _EPOCHS_IMAGE.format(task.id.lower())
        recipe = Recipe(
            Checkout(f"{sources.git_url}/{task.facts['repo']}", task.facts["base_commit"]),
            _GENERIC_STEPS,
            published=f"{sources.task_repository or _TASK_REPOSITORY}/tasks/{task.id}/Dockerfile",
        )
        workspace = replace(
            task.workspace,
            image=image if sources.prebuilt else None,
            recipe=recipe,
            image_gb=_IMAGE_GB[sources.images],
        )
        located.append(task.with_workspace(workspace))
    return located


LITE = Benchmark(
    name="swe-bench-lite",
    summary="300 real GitHub issues in Python projects, graded by their tests in Docker",
    dataset="SWE-bench/SWE-bench_Lite",
    columns=("instance_id", "repo", "base_commit", "problem_statement", "patch", "test_patch"),
    to_task=_task,
    limits={"memory_mb": 16_384, "max_processes": 1024},  # The official harness sets none.
    locate=_locate,
    card=shared.CARD,
)
VERIFIED = replace(
    LITE,
    name="swe-bench-verified",
    summary="500 such issues that people checked; the default",
    dataset="SWE-bench/SWE-bench_Verified",
    caveat="Models have seen SWE-bench Verified in training, so its pass rates run high.",
    card=replace(shared.CARD, makers=f"{shared.CARD.makers}, with OpenAI", size="500 issues"),
)
FULL = replace(
    LITE,
    name="swe-bench-full",
    summary="all 2,294 such issues",
    dataset="SWE-bench/SWE-bench",
    card=replace(shared.CARD, size="2,294 issues"),
)
ANY = replace(
    VERIFIED,
    name="swe-bench",
    summary="any `dataset` with SWE-bench's columns",
    card=replace(shared.CARD, size="That of `dataset`"),
)
