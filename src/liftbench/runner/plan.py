"""Which trials a run has, in which order, and which of them earlier runs already paid for."""

from collections import Counter
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Literal

from liftbench.analysis import detectable_lift
from liftbench.core.arm import Step
from liftbench.core.experiment import Experiment
from liftbench.core.plan import ArmPlan, Plan, ServerPlan, StepPlan
from liftbench.core.task import Task
from liftbench.runner import identity
from liftbench.runner.services import Prepared, ReadyAgent, ReadyArm
from liftbench.store import RunKey, Store, Ungraded
from liftbench.tasks.sampling import random_key


@dataclass(frozen=True, slots=True)
class PlannedTrial:
    position: int
    task: Task
    arm: str
    attempt: int
    fingerprint: str
    ungraded: Ungraded | None = None


@dataclass
class Schedule:
    """The trials of a run. They are listed only on first use, as a plan needs just their number."""

    source: str
    arm_keys: dict[str, str]
    list_trials: Callable[[], list[PlannedTrial]]
    trials_of_each_arm: int | None = None
    """None if the arms may have different numbers of trials."""
    resumes: str | None = None
    family: str | None = None
    """The first of the runs that resume one another, and share their spending."""
    adopted: dict[int, int] = field(default_factory=dict)
    """The id of each stored trial that the run takes over, by its position in the plan."""
    taken: Counter[tuple[str, Literal["resumed", "reused"]]] = field(default_factory=Counter)
    skipped_copies: int = 0
    tasks: tuple[Task, ...] | None = None
    """Set where a sequential run has left out or reordered some of the experiment's tasks."""
    _to_run: list[PlannedTrial] | None = None
    _digest: str = ""

    @property
    def to_run(self) -> list[PlannedTrial]:
        return self._listed()

    @to_run.setter
    def to_run(self, trials: list[PlannedTrial]) -> None:
        self._listed()
        self._to_run = trials

    @property
    def key(self) -> RunKey:
        """It covers all planned trials, including those that need not run."""
        self._listed()
        return RunKey(self.source, self._digest)

    def count_to_run(self) -> Counter[str]:
        if self._to_run is None and self.trials_of_each_arm is not None:
            return Counter(dict.fromkeys(self.arm_keys, self.trials_of_each_arm))
        return Counter(trial.arm for trial in self.to_run)

    def _listed(self) -> list[PlannedTrial]:
        if self._to_run is None:
            self._to_run, digest = self.list_trials(), sha256()
            for trial in self._to_run:
                digest.update(trial.fingerprint.encode())
            self._digest = digest.hexdigest()
        return self._to_run


def in_order(experiment: Experiment) -> list[Task]:
    """The tasks in the seeded random order in which they are run."""
    seed = experiment.design.seed
    return sorted(experiment.tasks, key=lambda task: random_key(seed, "order", task.id))


def schedule(prepared: Prepared) -> Schedule:
    experiment, tasks = prepared.experiment, in_order(prepared.experiment)
    arm_keys = {name: _arm_key(prepared, ready) for name, ready in prepared.arms.items()}
    return Schedule(
        str(experiment.source),
        arm_keys,
        lambda: list(_planned_trials(experiment, tasks, arm_keys)),
        len(tasks) * experiment.design.attempts,
    )


def _arm_key(prepared: Prepared, ready: ReadyArm) -> str:
    code = {source.launch.server.name: offer.version for source, offer in ready.servers}
    if digests := [agent.code for agent in ready.agents if agent.code]:
        code["agent's files"] = " ".join(digests)
    if installed := _installed(ready):
        code["agent's kits"] = " ".join(installed)
    return identity.arm_key(prepared.experiment, ready.arm, prepared.services.sandboxes.name, code)


def _installed(ready: ReadyArm) -> tuple[str, ...]:
    installs = (each for agent in ready.agents for each in agent.installs.values())
    return tuple(sorted({folder.name for each in installs for folder in each.shared_folders}))


def _planned_trials(
    experiment: Experiment, tasks: list[Task], arm_keys: dict[str, str]
) -> Iterator[PlannedTrial]:
    """Tasks in random order, each with its arms side by side and none always first."""
    seed, position = experiment.design.seed, 0
    for task in tasks:
        task_key = identity.task_key(task)
        for attempt in range(1, experiment.design.attempts + 1):
            for arm in sorted(arm_keys, key=lambda arm: random_key(seed, task.id, attempt, arm)):
                yield PlannedTrial(
                    position, task, arm, attempt, f"{arm_keys[arm]}.{task_key}.{attempt}"
                )
                position += 1


def _settings(ready: ReadyAgent) -> dict[str, Any]:
    return dict(ready.model.settings if ready.model else ready.arm.options)


def _step_plan(step: Step, ready: ReadyAgent) -> StepPlan:
    arm = step.arm
    model = str(arm.model) if arm.model else None
    return StepPlan(arm.name, arm.agent, model, arm.effort, _settings(ready), step.timeout_seconds)


def describe(schedule: Schedule, prepared: Prepared, store: Store, copies: Sized) -> Plan:
    experiment = prepared.experiment
    to_run = schedule.count_to_run()
    arms = []
    for name, ready in prepared.arms.items():
        arm = ready.arm
        each = store.mean_cost([schedule.arm_keys[name], identity.family_key(experiment, arm)])
        servers = [
            ServerPlan(
                name=source.launch.server.name,
                place=source.launch.place,
                shared=source.launch.server.shared,
                protocol=offer.protocol,
                tools=offer.tools,
                definition_bytes=offer.definition_bytes,
                version=source.launch.server.version or source.launch.package_version,
                digest=offer.version,
                render=str(source.launch.server.render or "") or None,
                tool_bytes=offer.tool_bytes,
            )
            for source, offer in ready.servers
        ]
        arms.append(
            ArmPlan(
                name=name,
                agent=arm.agent,
                model=str(arm.model) if arm.model else None,
                effort=arm.effort,
                settings={} if arm.steps else _settings(ready.agents[0]),
                kits=_installed(ready),
                servers=tuple(servers),
                to_run=to_run[name],
                resumed=schedule.taken[name, "resumed"],
                reused=schedule.taken[name, "reused"],
                estimate_usd=0.0 if not to_run[name] else each and each * to_run[name],
                steps=tuple(map(_step_plan, arm.steps, ready.agents)),
            )
        )
    is_paid = prepared.services.models is not None and any(
        map(prepared.services.models.is_paid, experiment.models)
    )
    return Plan(
        benchmark=experiment.design.benchmark,
        dataset=experiment.design.dataset,
        revision=experiment.design.revision,
        tasks=len(experiment.tasks),
        attempts=experiment.design.attempts,
        arms=tuple(arms),
        sandbox=prepared.services.sandboxes.name,
        sandbox_reason=prepared.services.sandboxes.reason,
        budget=experiment.execution.budget,
        spends=to_run.total() > 0 and is_paid,
        detectable_lift=(
            detectable_lift(
                len(experiment.tasks) - len(copies), experiment.design.attempts, len(arms) - 1
            )
            if len(arms) > 1
            else None
        ),
        warnings=tuple(map(prepared.services.redact, prepared.services.warnings)),
    )
