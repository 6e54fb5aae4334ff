"""Which trials a run has, in which order, and which of them earlier runs already paid for."""

from collections import Counter
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Literal

from liftbench.agents import AGENTS
from liftbench.analysis import detectable_lift
from liftbench.core.arm import Arm, Step
from liftbench.core.experiment import Experiment
from liftbench.core.plan import ArmPlan, Plan, ServerPlan, StepPlan
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.runner import identity
from liftbench.runner.bench import Bench, ReadyAgent, ReadyArm
from liftbench.runner.spoiled_trials import last_spoiled_ids
from liftbench.store import RunKey, Store, Ungraded
from liftbench.tasks.sampling import lottery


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
    """Its trials are listed only on first use, since a plan can be shown from their number."""

    source: str
    arm_keys: dict[str, str]
    list_slots: Callable[[], list[PlannedTrial]]
    trials_of_each_arm: int | None = None
    """None where the arms may differ in it."""
    resumes: str | None = None
    family: str | None = None
    adopted: dict[int, int] = field(default_factory=dict)
    """Position in the plan to the id of a stored trial."""
    taken: Counter[tuple[str, Literal["resumed", "reused"]]] = field(default_factory=Counter)
    skipped_copies: int = 0
    _to_run: list[PlannedTrial] | None = None
    _digest: str = ""

    @property
    def to_run(self) -> list[PlannedTrial]:
        return self._listed()

    @to_run.setter
    def to_run(self, slots: list[PlannedTrial]) -> None:
        self._listed()
        self._to_run = slots

    @property
    def key(self) -> RunKey:
        """Of all planned trials, whichever of them are still to run."""
        self._listed()
        return RunKey(self.source, self._digest)

    def count_to_run(self) -> Counter[str]:
        if self._to_run is None and self.trials_of_each_arm is not None:
            return Counter(dict.fromkeys(self.arm_keys, self.trials_of_each_arm))
        return Counter(slot.arm for slot in self.to_run)

    def _listed(self) -> list[PlannedTrial]:
        if self._to_run is None:
            self._to_run, digest = self.list_slots(), sha256()
            for slot in self._to_run:
                digest.update(slot.fingerprint.encode())
            self._digest = digest.hexdigest()
        return self._to_run


def schedule(bench: Bench) -> Schedule:
    experiment, tasks = bench.experiment, bench.in_order()
    arm_keys = {name: _arm_key(bench, ready) for name, ready in bench.arms.items()}
    return Schedule(
        str(experiment.source),
        arm_keys,
        lambda: list(_slots(experiment, tasks, arm_keys)),
        len(tasks) * experiment.design.attempts,
    )


def _arm_key(bench: Bench, ready: ReadyArm) -> str:
    code = {source.launch.server.name: proof.version for source, proof in ready.servers}
    if digests := [agent.code for agent in ready.agents if agent.code]:
        code["agent's files"] = " ".join(digests)
    if kits := _kits(ready):
        code["agent's kits"] = " ".join(kits)
    return identity.arm_key(bench.experiment, ready.arm, bench.sandbox_name, code)


def _kits(ready: ReadyArm) -> tuple[str, ...]:
    agent_install = (each for agent in ready.agents for each in agent.agent_install.values())
    return tuple(sorted({kit.name for each in agent_install for kit in each.kits}))


def _slots(
    experiment: Experiment, tasks: list[Task], arm_keys: dict[str, str]
) -> Iterator[PlannedTrial]:
    """Tasks in random order, each with its arms side by side and none always first."""
    seed, position = experiment.design.seed, 0
    for task in tasks:
        task_key = identity.task_key(task)
        for attempt in range(1, experiment.design.attempts + 1):
            for arm in sorted(arm_keys, key=lambda arm: lottery(seed, task.id, attempt, arm)):
                yield PlannedTrial(
                    position, task, arm, attempt, f"{arm_keys[arm]}.{task_key}.{attempt}"
                )
                position += 1


def adopt_resumed(schedule: Schedule, bench: Bench, store: Store) -> None:
    assert schedule.resumes and schedule.family
    earlier, planned = (
        store.results(schedule.family),
        {slot.fingerprint for slot in schedule.to_run},
    )
    to_run, spoiled = [], 0
    last_spoiled = last_spoiled_ids(bench, schedule.arm_keys, store)
    for slot in schedule.to_run:
        stored = earlier.get(slot.fingerprint)
        if stored and stored.id <= last_spoiled[slot.arm]:
            spoiled += stored.scored
            to_run.append(slot)
        elif stored and stored.scored:
            schedule.adopted[slot.position] = stored.id
            schedule.taken[slot.arm, "resumed"] += 1
        elif stored and stored.gradable and not slot.ungraded:
            to_run.append(replace(slot, ungraded=store.ungraded(stored.id)))
        else:
            to_run.append(slot)
    # Trials that ended in errors go last, so that they cannot stop the run at the same place again.
    schedule.to_run = sorted(to_run, key=lambda slot: slot.fingerprint in earlier)
    if spoiled:
        bench.warnings.append(
            f"Not resumed: {count(spoiled, 'finished trial')}, whose server was then found to "
            "show answers or other trials' state."
        )
    if dropped := sum(stored.scored and mark not in planned for mark, stored in earlier.items()):
        bench.warnings.append(
            f"Not resumed: {count(dropped, 'finished trial')}. Their task, prompt, model, limits, "
            "server code or tool list changed, or they are no longer planned."
        )


def adopt_reused(schedule: Schedule, bench: Bench, store: Store) -> None:
    reusable = set()
    for name, ready in bench.arms.items():
        if unpinned := _unpinned(ready.arm):
            bench.warnings.append(f"Arm {name} is not reused: {unpinned} is not pinned.")
        elif store.has_trials_of(schedule.arm_keys[name]):
            reusable.add(name)
    if not reusable:
        return
    to_run, last_spoiled = [], last_spoiled_ids(bench, schedule.arm_keys, store)
    for slot in schedule.to_run:
        found = store.newest_scored(slot.fingerprint) if slot.arm in reusable else None
        if found and found > last_spoiled[slot.arm]:
            schedule.adopted[slot.position] = found
            schedule.taken[slot.arm, "reused"] += 1
        else:
            to_run.append(slot)
    schedule.to_run = to_run


def _unpinned(arm: Arm) -> str | None:
    servers = (f"server {s.name}, without a `version:`," for s in arm.servers if not s.version)
    return next(filter(None, [*map(_unpinned_agent, arm.setups), *servers]), None)


def _unpinned_agent(arm: Arm) -> str | None:
    if arm.custom and not arm.custom.version:
        return f"agent {arm.agent}, without a `version:`,"
    if not arm.custom and not AGENTS.is_built_in(arm.agent):
        return f"the package behind agent {arm.agent}"
    if arm.options.get("plugins"):  # Its servers can change while its folder does not.
        return "its plugin"
    if any(
        word.startswith(("--plugin-dir", "--mcp-config")) for word in arm.options.get("args", ())
    ):
        return "the plugin or server in its args"
    if arm.options.get("pre") and arm.allowed_hosts:
        return "what its pre commands download"
    return None


def _settings(ready: ReadyAgent) -> dict[str, Any]:
    return dict(ready.model.settings if ready.model else ready.arm.options)


def _step_plan(step: Step, ready: ReadyAgent) -> StepPlan:
    arm = step.arm
    model = str(arm.model) if arm.model else None
    return StepPlan(arm.name, arm.agent, model, arm.effort, _settings(ready), step.timeout_seconds)


def describe(schedule: Schedule, bench: Bench, store: Store, copies: Sized) -> Plan:
    experiment = bench.experiment
    to_run = schedule.count_to_run()
    arms = []
    for name, ready in bench.arms.items():
        arm = ready.arm
        each = store.mean_cost([schedule.arm_keys[name], identity.family_key(experiment, arm)])
        servers = [
            ServerPlan(
                name=source.launch.server.name,
                place=source.launch.place,
                shared=source.launch.server.shared,
                protocol=proof.protocol,
                tools=proof.tools,
                definition_bytes=proof.definition_bytes,
                version=source.launch.server.version or source.launch.package_version,
                digest=proof.version,
                render=str(source.launch.server.render or "") or None,
                tool_bytes=proof.tool_bytes,
            )
            for source, proof in ready.servers
        ]
        arms.append(
            ArmPlan(
                name=name,
                agent=arm.agent,
                model=str(arm.model) if arm.model else None,
                effort=arm.effort,
                settings={} if arm.steps else _settings(ready.agents[0]),
                kits=_kits(ready),
                servers=tuple(servers),
                to_run=to_run[name],
                resumed=schedule.taken[name, "resumed"],
                reused=schedule.taken[name, "reused"],
                estimate_usd=0.0 if not to_run[name] else each and each * to_run[name],
                steps=tuple(map(_step_plan, arm.steps, ready.agents)),
            )
        )
    models = filter(
        None, [experiment.design.judge, *(m for arm in experiment.arms for m in arm.models)]
    )
    is_paid = bench.models is not None and any(map(bench.models.is_paid, models))
    return Plan(
        benchmark=experiment.design.benchmark,
        dataset=experiment.design.dataset,
        revision=experiment.design.revision,
        tasks=len(experiment.tasks),
        attempts=experiment.design.attempts,
        arms=tuple(arms),
        sandbox=bench.sandbox_name,
        sandbox_reason=bench.sandbox_reason,
        budget=experiment.execution.budget,
        spends=to_run.total() > 0 and is_paid,
        detectable_lift=(
            detectable_lift(
                len(experiment.tasks) - len(copies), experiment.design.attempts, len(arms) - 1
            )
            if len(arms) > 1
            else None
        ),
        warnings=tuple(map(bench.redact, bench.warnings)),
    )
