"""Finds and reads a repository's project: `.liftbench/`, or BERBench's `.ber/bench/`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from liftbench.config import document
from liftbench.config.validation import validate
from liftbench.core.errors import UsageError
from liftbench.features.repository.languages import preset
from liftbench.features.repository.project_schema import (
    HarvestSettings,
    ProjectFile,
    SourceKeys,
    UserFile,
)

Generation = Literal["liftbench", "g1", "g2"]
"""g1 is BERBench 0.1, with challenges and experiments; g2 is 0.2, with tasks and evaluations."""

OUR_FOLDER = ".liftbench"
BERBENCH_FOLDER = ".ber/bench"
CONFIG = "config.yaml"
_G1_FOLDERS = ("challenges", "experiments")
_G2_FOLDERS = ("tasks", "evaluations")
SHARED_ENVIRONMENTS = "commits with the same dependency files share an environment"
_KEYS_FROM_VARIABLES = "keys come from the usual variables; see `liftbench providers`"
_WITHOUT_EFFECT = {
    "results": "runs are stored under LIFTBENCH_HOME",
    "docker.image_mode": SHARED_ENVIRONMENTS,
    "docker.env_commit": SHARED_ENVIRONMENTS,
}


@dataclass(frozen=True)
class Defaults:
    attempts: int = 1
    concurrency: int = 1
    timeout_seconds: float = 1200.0
    """The agent's time in one trial."""
    cpus: float | None = None
    memory_mb: int | None = None
    max_processes: int | None = None


@dataclass(frozen=True)
class Project:
    root: Path
    folder: Path
    generation: Generation
    user_folder: Path
    """Holds the user's own config.yaml, pricing.yaml and tools/, if it exists."""
    dockerfile: Path
    """The file need not exist, since only Docker uses it."""
    defaults: Defaults
    source: SourceKeys
    harvest: HarvestSettings
    allow_hosts: tuple[str, ...]
    preset: str | None
    setup: tuple[str, ...]
    """Shell steps that build the environment once, with network, for the local sandbox."""
    dependency_files: tuple[str, ...]
    """Globs. Commits in which these files are equal share an environment."""
    runner: str | None
    verify_command: str | None
    """A shell line that may hold {tests}."""
    suite_seconds: float
    """The time for the tests that a change does not touch, in each run."""
    warnings: tuple[str, ...]

    @property
    def config_file(self) -> Path:
        return self.folder / CONFIG

    @property
    def tasks_folder(self) -> Path:
        return self.folder / ("challenges" if self.generation == "g1" else "tasks")

    @property
    def evaluations_folder(self) -> Path:
        return self.folder / ("experiments" if self.generation == "g1" else "evaluations")

    @property
    def tools_folder(self) -> Path:
        return self.folder / "tools"


def find_project(start: Path | None = None) -> Project | None:
    """The nearest project at or above `start`, inside its repository."""
    for root in _up_to_the_repository(start):
        for name in (OUR_FOLDER, BERBENCH_FOLDER):
            if (root / name / CONFIG).is_file():
                return _read(root, root / name)
    return None


def load_project(start: Path | None = None, *, or_defaults: bool = False) -> Project:
    """The nearest project at or above `start`. Raises UsageError if there is none.

    With `or_defaults`, a git repository without a config.yaml counts as having an empty one.
    """
    if project := find_project(start):
        return project
    *_, top = _up_to_the_repository(start)
    if not (top / ".git").exists():
        raise UsageError(f"{start or Path.cwd()} is not inside a git repository")
    if not or_defaults:
        raise UsageError(f"{top} has no {OUR_FOLDER}/{CONFIG}; `liftbench init --repo` writes one")
    is_berbench = (top / BERBENCH_FOLDER).is_dir() and not (top / OUR_FOLDER).is_dir()
    return _read(top, top / (BERBENCH_FOLDER if is_berbench else OUR_FOLDER))


def without_effect(data: dict[str, Any], reasons: Mapping[str, str]) -> Iterator[str]:
    """A warning for each dotted key of `reasons` that `data`, which is valid, sets."""
    for dotted, reason in reasons.items():
        section, _, name = dotted.rpartition(".")
        keys = (data.get(section) or {}) if section else data
        if keys.get(name):
            yield f"{document.key_of(keys, name).place}: {dotted} has no effect: {reason}"


def _up_to_the_repository(start: Path | None) -> Iterator[Path]:
    folder = (start or Path.cwd()).resolve()
    for each in (folder, *folder.parents):
        yield each
        if (each / ".git").exists():
            return


def _read(root: Path, folder: Path) -> Project:
    user_folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "ber", "bench")
    user_data, data = _settings(user_folder / CONFIG), _settings(folder / CONFIG)
    user = validate(UserFile, user_data, str(user_folder / CONFIG))
    own = validate(ProjectFile, data, str(folder / CONFIG))
    generation = _generation(folder, own)
    usual = f"{OUR_FOLDER}/Dockerfile" if generation == "liftbench" else "Dockerfile.berbench"
    setup, dependency_files = _environment(own)
    return Project(
        root=root,
        folder=folder,
        generation=generation,
        user_folder=user_folder,
        dockerfile=root / os.path.expanduser(own.dockerfile or usual),  # noqa: PTH111
        defaults=_defaults(user, own),
        source=own.source,
        harvest=own.harvest,
        allow_hosts=tuple(dict.fromkeys([*user.agent.allow_hosts, *own.agent.allow_hosts])),
        preset=own.environment.preset,
        setup=setup,
        dependency_files=dependency_files,
        runner=own.verify.runner,
        verify_command=own.verify.command,
        suite_seconds=own.verify.suite_seconds,
        warnings=(
            *without_effect(user_data, _WITHOUT_EFFECT),
            *without_effect(data, _WITHOUT_EFFECT),
            *_unread(root, folder, user_folder, generation),
        ),
    )


def _environment(file: ProjectFile) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The set-up steps and the dependency files: the project's own, or else its preset's."""
    keys = file.environment
    steps, files = keys.setup, keys.dependency_files
    if keys.preset:
        usual = preset(keys.preset, file.verify.runner)
        steps = [step.script for step in usual.local_steps] if steps is None else steps
        files = list(usual.dependency_files) if files is None else files
    return (*keys.before_setup, *(steps or ()), *keys.after_setup), tuple(files or ())


def _settings(path: Path) -> dict[str, Any]:
    """A config file's keys, or {} if it is absent or has only comments, as no key is required."""
    return document.read_file(path, may_be_empty=True) if path.is_file() else {}


def _defaults(user: UserFile, own: ProjectFile) -> Defaults:
    below, above = user.defaults, own.defaults
    return Defaults(
        attempts=above.attempts or below.attempts or Defaults.attempts,
        concurrency=above.concurrency or below.concurrency or Defaults.concurrency,
        timeout_seconds=above.cell_timeout or below.cell_timeout or Defaults.timeout_seconds,
        cpus=above.resources.cpus or below.resources.cpus,
        memory_mb=above.resources.memory or below.resources.memory,
        max_processes=above.resources.pids or below.resources.pids,
    )


def _generation(folder: Path, file: ProjectFile) -> Generation:
    if folder.name == OUR_FOLDER:
        return "liftbench"
    has_g1, has_g2 = (
        any((folder / name).is_dir() for name in names) for names in (_G1_FOLDERS, _G2_FOLDERS)
    )
    return "g2" if file.apiVersion or (has_g2 and not has_g1) else "g1"


def _unread(root: Path, folder: Path, user_folder: Path, generation: Generation) -> Iterator[str]:
    if generation == "liftbench" and (root / BERBENCH_FOLDER / CONFIG).is_file():
        yield f"{root / BERBENCH_FOLDER} is not read, because {OUR_FOLDER} comes first"
    names = (_G1_FOLDERS, _G2_FOLDERS) if generation == "g1" else (_G2_FOLDERS, _G1_FOLDERS)
    for used, other in zip(*names, strict=True):
        if (folder / other).is_dir():
            yield f"{folder / other} is not read; move what it holds to {used}/"
    if (user_folder / "credentials.yaml").is_file():
        yield f"{user_folder / 'credentials.yaml'} is not read: {_KEYS_FROM_VARIABLES}"
