"""Which trials a run has and in which order, and the description that is stored with the run."""

import platform
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sized
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Literal

from liftbench.analysis.next_step import TASKS_AVAILABLE
from liftbench.analysis.planning import (
    detectable_lift,
    detectable_lift_on_these,
    recommended_attempts,
)
from liftbench.analysis.task_identity import COPIES, ROW_DIGESTS
from liftbench.core.arm import Step
from liftbench.core.experiment import Design, Experiment
from liftbench.core.fingerprint import digest
from liftbench.core.journal import add_costs
from liftbench.core.plan import ArmPlan, BetterDesign, Plan, ServerPlan, StepPlan
from liftbench.core.task import NO_CHANGE_TASKS, RELATED_TASKS, TASK_TITLES, Task, find_related
from liftbench.core.text import Redactor, keys_among, map_text
from liftbench.core.trial import Run
from liftbench.core.version import VERSION
from liftbench.runner import differences, identity
from liftbench.runner.identity import REVISION
from liftbench.runner.provenance import commit_facts, task_titles
from liftbench.runner.services import Prepared, ReadyAgent, ReadyArm
from liftbench.servers.secrets import without_secrets
from liftbench.store import RunKey, Store, Ungraded, home
from liftbench.tasks.sampling import random_key

_PACKAGES = ("mcp", "pydantic-ai-slim", "anthropic", "openai", "genai-prices", "swebench")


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

    @cached_property
    def _planned(self) -> list[PlannedTrial]:
        return self.list_trials()

    @cached_property
    def to_run(self) -> list[PlannedTrial]:
        """The trials still to run: all, until resuming, reusing or extending sets fewer."""
        return list(self._planned)

    @cached_property
    def key(self) -> RunKey:
        """The run's source and a digest of all planned trials, even those that need not run."""
        fingerprints = "".join(trial.fingerprint for trial in self._planned)
        return RunKey(self.source, sha256(fingerprints.encode()).hexdigest())

    def count_to_run(self) -> Counter[str]:
        if "to_run" not in vars(self) and self.trials_of_each_arm is not None:
            return Counter(dict.fromkeys(self.arm_keys, self.trials_of_each_arm))
        return Counter(trial.arm for trial in self.to_run)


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
    if ready.arm.commit:  # Not all of a server's code can be found by following its imports.
        code["commit"] = ready.arm.commit
    if any(guidance := list(map(_guidance_not_installed, ready.agents))):
        code["guidance"] = digest(guidance)
    return identity.arm_key(prepared.experiment, ready.arm, prepared.services.sandboxes.name, code)


def _guidance_not_installed(agent: ReadyAgent) -> list[str]:
    """The skills' versions and instruction texts that the arm's fingerprint still has to cover.

    A CLI's skills and plugins are among its shared folders, whose names are hashed already.
    """
    is_cli = agent.agent.sealed and not agent.arm.custom
    skills = [] if is_cli else [skill.version for skill in agent.guidance.skills]
    return [*skills, *agent.guidance.instructions.values()]


def _installed(ready: ReadyArm) -> tuple[str, ...]:
    installs = (each for agent in ready.agents for each in agent.installs.values())
    return tuple(sorted({folder.name for each in installs for folder in each.shared_folders}))


def _planned_trials(
    experiment: Experiment, tasks: list[Task], arm_keys: dict[str, str]
) -> Iterator[PlannedTrial]:
    """Tasks in random order, each with its arms side by side and none always first."""
    seed, position = experiment.design.seed, 0
    for task in tasks:
        task_key = identity.task_key_in(experiment, task)
        for attempt in range(1, experiment.design.attempts + 1):
            for arm in sorted(arm_keys, key=lambda arm: random_key(seed, task.id, attempt, arm)):
                fingerprint = f"{arm_keys[arm]}.{task_key}.{attempt}"
                yield PlannedTrial(position, task, arm, attempt, fingerprint)
                position += 1


def _settings(ready: ReadyAgent) -> dict[str, Any]:
    return dict(ready.model.settings if ready.model else ready.arm.options)


def _step_plan(step: Step, ready: ReadyAgent) -> StepPlan:
    arm = step.arm
    model = str(arm.model) if arm.model else None
    return StepPlan(arm.name, arm.agent, model, arm.effort, _settings(ready), step.timeout_seconds)


def describe(schedule: Schedule, prepared: Prepared, store: Store, copies: Sized) -> Plan:
    experiment, services = prepared.experiment, prepared.services
    design, to_run, arms = experiment.design, schedule.count_to_run(), []
    user_estimate: float | None = 0.0
    control, redact = experiment.arms[0].name, services.redact
    of_control = differences.view_of(prepared.arms[control], redact)
    # Other projects have tasks and arms of the same names, since `init` chooses those.
    project = None if design.is_public else experiment.source.parent
    for name, ready in prepared.arms.items():
        arm, view = ready.arm, differences.view_of(ready, redact)
        alike = [schedule.arm_keys[name], identity.family_key(experiment, arm)]
        each, for_user = store.mean_costs(alike, project)
        if design.user_model and to_run[name]:
            user_estimate = add_costs(user_estimate, for_user and for_user * to_run[name])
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
                definitions=tuple(map_text(offer.definitions, services.redact)),
                instructions=services.redact(offer.instructions),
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
                compared_with=None if name == control else control,
                differences=tuple(differences.differences(of_control, view, redact)),
                treatments=differences.treatments_of(ready),
                reads_workspace=any(map(differences.reads_workspace, ready.agents)),
                rest=differences.rest_of(view),
            )
        )
    is_paid = services.models is not None and any(map(services.models.is_paid, experiment.models))
    distinct, others = len(experiment.tasks) - len(copies), len(arms) - 1
    is_on_these = design.scope == "these_tasks"
    detectable = detectable_lift_on_these if is_on_these else detectable_lift
    unrelated = distinct if is_on_these else max(1, distinct - len(find_related(experiment.tasks)))
    return Plan(
        benchmark=design.benchmark,
        dataset=design.dataset,
        revision=design.revision,
        tasks=len(experiment.tasks),
        attempts=design.attempts,
        arms=tuple(arms),
        sandbox=services.sandboxes.name,
        sandbox_reason=services.sandboxes.reason,
        budget=experiment.execution.budget,
        spends=to_run.total() > 0 and is_paid,
        detectable_lift=detectable(unrelated, design.attempts, others),
        warnings=tuple(map(services.redact, services.warnings)),
        scope=design.scope,
        set_aside=tuple(prepared.set_aside),
        better_design=_better_design(design, distinct, others),
        user_model=str(design.user_model) if design.user_model else None,
        user_estimate_usd=user_estimate if design.user_model else None,
    )


def _better_design(design: Design, tasks: int, comparisons: int) -> BetterDesign | None:
    """Suggests more attempts, if those would detect a smaller lift on these tasks.

    Someone who samples a benchmark, or asked about similar tasks, needs more tasks instead.
    """
    if not comparisons or (design.chosen_scope or "these_tasks") != "these_tasks":
        return None
    if not design.chosen_scope and len(design.tasks) < design.tasks_available:
        return None
    attempts = recommended_attempts(tasks, comparisons)
    lift = detectable_lift_on_these(tasks, attempts, comparisons)
    if attempts <= design.attempts or not lift:
        return None
    return BetterDesign(attempts, lift, replace(design, attempts=attempts).scope != "these_tasks")


def new_run(prepared: Prepared, plan: Plan, resumes: str | None, copies: dict[str, str]) -> Run:
    experiment, started = prepared.experiment, time.time()
    moment = datetime.fromtimestamp(started, UTC)
    arms, commands = {arm.name: asdict(arm) for arm in plan.arms}, {}
    for arm in experiment.arms:
        for server in arm.servers:
            commands[server.name] = {
                "command": server.command and prepared.services.redact.setting(server.command),
                "args": without_secrets(list(map(prepared.services.redact.setting, server.args))),
            }
        for setup in (arms[arm.name], *arms[arm.name]["steps"]):
            setup["settings"] = map_text(setup["settings"], prepared.services.redact.setting)
        for described in arms[arm.name]["servers"]:  # Two arms' servers may share a name.
            described.update(commands.get(described["name"], {}))
    words = experiment.outputs.command
    # Work that is only graded now was made neither at this commit nor by the arms described here.
    only_grades = experiment.execution.only_grades
    unchanged = [task.id for task in experiment.tasks if task.expects_no_change]
    metadata = {
        "liftbench": VERSION,
        "timestamp": moment.isoformat(timespec="seconds"),
        "resumes": resumes,
        **({"only_graded": True} if only_grades else commit_facts(experiment.source.parent)),
        "benchmark": plan.benchmark,
        "dataset": plan.dataset,
        "revision": plan.revision,
        **({"generated_by": str(by)} if (by := experiment.design.generated_by) else {}),
        "evaluation": experiment.outputs.evaluation,
        "tasks": plan.tasks,
        TASKS_AVAILABLE: experiment.design.tasks_available,
        "scope": plan.scope,
        "command": words and without_secrets(list(map(prepared.services.redact.setting, words))),
        "seed": experiment.design.seed,
        "sandbox": plan.sandbox,
        "limits": asdict(experiment.design.limits),
        "budget": experiment.execution.budget,
        "judge": experiment.design.judge and str(experiment.design.judge),
        **({"user_model": plan.user_model} if plan.user_model else {}),
        "arms": arms,
        "server_commands": commands,
        "task_keys": dict(experiment.outputs.task_keys),
        "settings": dict(experiment.outputs.settings),
        "versions": _versions(experiment, plan.sandbox),
        "graded": experiment.execution.grade,
        "profiled": experiment.execution.profile,
        "set_aside": dict(prepared.set_aside),
        COPIES: copies,
        **({RELATED_TASKS: related} if (related := find_related(experiment.tasks)) else {}),
        **({NO_CHANGE_TASKS: unchanged} if unchanged else {}),
        TASK_TITLES: task_titles(experiment.design, prepared.services.redact),
        ROW_DIGESTS: {task.id: task.row_digest for task in experiment.tasks if task.row_digest},
        **({"suite": dict(experiment.design.suite)} if experiment.design.suite else {}),
        **experiment.outputs.metadata,
        "artifacts": str(home(experiment.execution.environ) / "artifacts"),
    }
    # The rest are liftbench's own facts, which stay readable even if an `env` value repeats one.
    redact = Redactor(keys_among(experiment.execution.secrets))
    # Trials refer to these, and an arm may well be called `postgres`, like its server's password.
    names = {*arms, *commands, *(task.id for task in experiment.tasks)}
    names.update(tool for arm in plan.arms for server in arm.servers for tool in server.tools)
    return Run(
        id=f"{moment:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        started=started,
        arms=tuple(prepared.arms),
        attempts=experiment.design.attempts,
        margin=experiment.design.margin,
        planned=plan.tasks * plan.attempts * len(plan.arms),
        metadata=map_text(metadata, lambda text: text if text in names else redact(text)),
        warnings=plan.warnings,
    )


@cache
def package_versions() -> dict[str, str]:
    """The libraries that decide what a model is sent, what a call costs and how work is graded."""
    found = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _versions(experiment: Experiment, sandbox: str | None) -> dict[str, Any]:
    docker = experiment.design.docker
    images = {"image": docker.image, "node_image": docker.node_image}
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "packages": package_versions(),
        "graders": ", ".join(sorted({type(task.grader).__name__ for task in experiment.tasks})),
        "grading": digest([REVISION, {task.id: task.grader for task in experiment.tasks}]),
        **({"docker": images} if sandbox == "docker" else {}),
    }
