"""SWE-bench's own sets: Lite, Verified, the full one, and any with the same columns."""

from collections.abc import Sequence
from dataclasses import replace

from liftbench.benchmarks.swe_bench import shared
from liftbench.benchmarks.swe_bench.grader import WORKDIR, SweBench
from liftbench.core.task import Task
from liftbench.core.workspace import Checkout, Recipe, Workspace
from liftbench.sandboxes import downloads
from liftbench.tasks import ISSUE_PROMPT, Benchmark, Sources
from liftbench.tasks.rows import Row
from liftbench.worlds.repository import Repository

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
    return Task(
        id=name,
        prompt=ISSUE_PROMPT.format(issue=row.text("problem_statement").strip()),
        grader=grader,
        reference=grader.fix,
        world=Repository(
            workspace=Workspace(
                image=row.text("image").strip(),
                workdir=WORKDIR,
                activate="source /opt/miniconda3/bin/activate && conda activate testbed",
            )
        ),
        is_repository=True,
        facts=facts,
    )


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
