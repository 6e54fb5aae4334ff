"""An experiment as plain data: tasks x arms x attempts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from liftbench.core.arm import Arm, Model, Price
from liftbench.core.comparison import Scope
from liftbench.core.task import Task


@dataclass(frozen=True)
class Limits:
    """The limits of each trial. They are the same for every arm."""

    timeout_seconds: float = 600.0
    max_iterations: int = 50
    eval_timeout_seconds: float | None = None
    memory_mb: int = 4096
    max_processes: int = 256
    cpus: float | None = None
    gpus: int = 0
    """-1 means all of the machine's GPUs."""


@dataclass(frozen=True)
class DockerSettings:
    image: str = "python:3.12-slim"
    """The image for tasks without their own, for servers and for the relay. It needs Python."""
    node_image: str = "node:22-slim"
    """The image for servers that `npx` or `node` starts."""
    platform: str | None = None
    user: str | None = None
    """None means a user other than root, where the image allows one."""


@dataclass(frozen=True)
class Infrastructure:
    """Where trials run, if not on this machine."""

    mode: str
    workers: int
    """The number of workers that the run waits for."""
    wait_seconds: float
    variables: tuple[str, ...]
    files: tuple[Path, ...]
    """Files to send to the workers, besides those that the experiment names."""
    keys: tuple[Path, ...]
    """Key files, which are never sent to a worker."""
    options: Mapping[str, Any]
    """The settings under the mode's own key in the file, with their defaults filled in."""


@dataclass(frozen=True)
class Design:
    """What is compared, on which tasks and under which conditions. It decides the results."""

    benchmark: str
    dataset: str
    revision: str
    tasks: tuple[Task, ...] = field(repr=False)
    arms: tuple[Arm, ...]
    """The first is the control."""
    attempts: int = 1
    seed: int = 0
    margin: float = 0.05
    until_decided: bool = False
    limits: Limits = Limits()
    sandbox: str = "auto"
    docker: DockerSettings = DockerSettings()
    judge: Model | None = None
    suite: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """If the benchmark is a tool-call suite: all its cases, as reports need them."""
    reference_arm: str | None = None
    """The arm whose servers take the tasks' reference calls. None means each that has the tools."""
    chosen_scope: Scope | None = None
    tasks_available: int = 0
    """How many tasks the sample was drawn from. When taking the first ones, at least this many."""
    is_public: bool = False
    """Whether the tasks are those of a built-in benchmark, rather than the user's own."""
    user_model: Model | None = None
    """It plays the simulated users, in all arms."""
    generated_by: str | None = None
    """What made the tasks, if no person wrote them."""

    @property
    def has_all_own_tasks(self) -> bool:
        return not self.is_public and len(self.tasks) >= self.tasks_available

    @property
    def scope(self) -> Scope:
        """Whether the verdict is about these very tasks or about similar ones.

        Unless the user chose, it is these tasks when all of the user's own tasks are run more than
        once.
        """
        is_repeated = self.has_all_own_tasks and self.attempts > 1
        return self.chosen_scope or ("these_tasks" if is_repeated else "similar_tasks")


@dataclass(frozen=True)
class Execution:
    """How the trials are run. None of it is part of a trial's fingerprint."""

    max_concurrent: int = 4
    provider_silence_seconds: float = 45.0
    budget: float | None = None
    prices: Mapping[str, Price | None] = field(default_factory=dict)
    """None makes a model's price unknown, whatever the price list says."""
    grade: bool = True
    check_reference: bool = False
    drop_images: bool = False
    rebuild: bool = False
    profile: bool = False
    only_grades: bool = False
    """Whether the work is given, so that no agent runs and no world is opened."""
    infrastructure: Infrastructure | None = None
    private_files: tuple[Path, ...] = ()
    """Answers and keys: hidden even from a server that may read their folder."""
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The process's variables, laid over those of `.env`."""
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    key_advice: tuple[str, ...] = ()
    """Lines to add to the error when a model's key is missing."""


@dataclass(frozen=True)
class Outputs:
    """What a run writes besides its trials, and where."""

    output_dir: Path | None = None
    disable_logs: bool = False
    has_predictions: bool = False
    """Whether its patches are exported for the benchmark's own harness."""
    evaluation: str | None = None
    """The name of the evaluation that the experiment was made from."""
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The file's keys with the flags laid over them, and without secrets."""
    task_keys: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The file's keys that say what the tasks are and how they are graded, for `regrade`."""
    command: tuple[str, ...] | None = field(default=None, repr=False)
    """The words after `liftbench run` that made it, for reports to repeat. None if `run` did not."""
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """More keys for the run's metadata, from the command that the run is a part of."""


@dataclass(frozen=True)
class Experiment:
    source: Path
    """The file that it was read from. `--resume` looks for earlier runs of the same one."""
    design: Design
    execution: Execution = Execution()
    outputs: Outputs = Outputs()
    warnings: tuple[str, ...] = ()

    def __repr__(self) -> str:
        size = f"{len(self.tasks)} tasks x {len(self.arms)} arms x {self.design.attempts} attempts"
        return f"<Experiment on {self.design.benchmark}: {size}>"

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.design.tasks

    @property
    def arms(self) -> tuple[Arm, ...]:
        return self.design.arms

    @property
    def models(self) -> list[Model]:
        """The judge's, the simulated user's, and those of all arms."""
        of_arms = (model for arm in self.arms for model in arm.models)
        return list(filter(None, [self.design.judge, self.design.user_model, *of_arms]))

    def with_design(self, **changes: Any) -> "Experiment":
        return replace(self, design=replace(self.design, **changes))

    def with_execution(self, **changes: Any) -> "Experiment":
        return replace(self, execution=replace(self.execution, **changes))
