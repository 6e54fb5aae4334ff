"""Applies the keys that say where repository tasks get their code and images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from liftbench.config.document import YamlScalar, key_of
from liftbench.config.schema import ExperimentFile, RepositoryKeys
from liftbench.core.task import Task
from liftbench.graders.patches.grader import PatchGrader
from liftbench.store import home
from liftbench.tasks import Benchmark, Sources, remote

# Writing a patch takes far longer than answering a question.
DEFAULT_LIMITS = {"timeout_seconds": 1800.0, "max_iterations": 150}


def locate(
    benchmark: Benchmark,
    tasks: Sequence[Task],
    file: ExperimentFile,
    environ: Mapping[str, str],
    warnings: list[str],
) -> list[Task]:
    assert benchmark.locate
    if file.images != "official" and not file.use_prebuilt_images:
        warnings.append("'images' has no effect, as no prebuilt image is used")
    sources = Sources(
        home(environ),
        prebuilt=file.use_prebuilt_images,
        images=file.images,
        task_repository=file.task_repository and folder_or_address(file.task_repository),
        git_url=folder_or_address(file.git_url) if file.git_url else remote.GITHUB,
    )
    for tag in file.filter_tags[:1]:
        warnings.append(f"{tag.place}: 'filter_tags' has no effect on these tasks")
    for pattern in file.grading_network:
        if not any(fnmatchcase(task.id, pattern) for task in tasks):
            warnings.append(f"grading_network names '{pattern}', which is no task of this run")
    return [_with_network(task, file.grading_network) for task in benchmark.locate(tasks, sources)]


def _with_network(task: Task, patterns: Sequence[str]) -> Task:
    if isinstance(task.grader, PatchGrader) and any(fnmatchcase(task.id, p) for p in patterns):
        return replace(task, grader=replace(task.grader, network=True))
    return task


def folder_or_address(place: YamlScalar) -> str:
    if "://" in place:
        return place.rstrip("/")
    if not place.path().is_dir():
        raise place.error(f"there is no folder {place.path()}")
    return str(place.path().resolve())


def refuse_keys(
    file: ExperimentFile, unused: dict[str, Any], warnings: list[str], *, for_patches: bool
) -> None:
    """Refuses, or warns of, the keys that only SWE-bench's tasks use."""
    if not (file.grade or for_patches):
        raise key_of(unused, "grade").error(
            "only patches can be kept ungraded, and these tasks have none"
        )
    for name in (name for name in RepositoryKeys.model_fields if unused.get(name) is not None):
        warnings.append(f"{key_of(unused, name).place}: '{name}' has no effect on these tasks")
