"""SWE-bench Pro. Its rows are on the hub, and each task's scripts in its makers' repository."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from liftbench.benchmarks.swe_bench import shared
from liftbench.benchmarks.swe_bench.pro_grader import SweBenchPro
from liftbench.core.errors import PreflightError, TrialError, UsageError
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.sandboxes import downloads
from liftbench.tasks import ISSUE_PROMPT, Benchmark, Sources
from liftbench.tasks.rows import Row
from liftbench.worlds.repository import Repository

_TASK_REPOSITORY = (
    "https://raw.githubusercontent.com/scaleapi/SWE-bench_Pro-os/"
    "ca10a60a5fcae51e6948ffe1485d4153d421e6c5"
)
_DOWNLOADS_AT_ONCE = 8
_PARTS = {"problem_statement": "", "requirements": "Requirements:\n", "interface": "Interfaces:\n"}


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
    return Task(
        id=shared.instance_id(row),
        prompt=ISSUE_PROMPT.format(issue="\n\n".join(parts)),
        grader=grader,
        reference=grader.fix,
        world=Repository(
            workspace=Workspace(
                setup_commands=(f"git reset -q --hard {facts['base_commit']}",),
                image=f"jefzda/sweap-images:{row.text('dockerhub_tag').strip()}",
                workdir="/app",
                needs_root=True,
                image_gb=0.5,
            )
        ),
        is_repository=True,
        facts=facts,
    )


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
        raise PreflightError(
            f"{error}\nTo work offline, set `task_repository:` to a clone."
        ) from None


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
        checked="On small cases of our own in its form only. No official image was pulled",
        needs=("Docker",),
    ),
)
