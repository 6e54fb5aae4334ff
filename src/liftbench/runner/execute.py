"""An experiment from preflight to its stored run."""

import secrets
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from liftbench.analysis.task_identity import COPIES, ROW_DIGESTS
from liftbench.core.experiment import Experiment
from liftbench.core.plan import Plan
from liftbench.core.text import Redactor, count, keys_among, map_text
from liftbench.core.trial import Run
from liftbench.core.version import VERSION
from liftbench.runner import plan as planning
from liftbench.runner import regrade, stopping
from liftbench.runner.bench import Bench
from liftbench.runner.earlier_hosts import keep_earlier_hosts
from liftbench.runner.identical_tasks import find_copies
from liftbench.runner.interrupts import run_until_interrupted
from liftbench.runner.observer import Observer
from liftbench.runner.preflight import preflight
from liftbench.runner.versions import versions
from liftbench.runner.workers import Workers
from liftbench.servers.secrets import without_secrets
from liftbench.store import Store, home


@dataclass(frozen=True)
class Mode:
    resume: bool = False
    reuse: bool = False
    dry_run: bool = False
    given: regrade.WorkToGrade | None = None
    """Work to grade, in place of having the agents do any."""
    extend: bool = False
    """The experiment has the last run's tasks and more."""


def execute(experiment: Experiment, mode: Mode, observer: Observer) -> Run | None:
    """None after a dry run, or if the observer does not approve the plan."""
    with Store(home(experiment.execution.environ)) as store:
        run_id = run_until_interrupted(_execute(experiment, mode, observer, store))
        return store.load(run_id) if run_id else None


async def _execute(
    experiment: Experiment, mode: Mode, observer: Observer, store: Store
) -> str | None:
    async with Bench(experiment, observer.say) as bench:
        bench.enter_context(library_warnings(bench.warnings))
        if experiment.design.until_decided or mode.extend:
            stopping.refuse_unfit(experiment)
        if not await _get_ready(bench, observer, dry_run=mode.dry_run):
            return None
        given = mode.given
        schedule = regrade.schedule(bench.experiment, given) if given else planning.schedule(bench)
        sequence = None
        if mode.extend:
            sequence = stopping.extend(bench, schedule, store)
        elif not given:
            sequence = stopping.begin(bench, schedule, store, resume=mode.resume)
        if mode.resume:
            _resume(bench, schedule, store)
        if mode.reuse:
            planning.adopt_reused(schedule, bench, store)
        copies = _copies(bench)
        plan = planning.describe(schedule, bench, store, copies)
        if sequence:
            plan = replace(plan, until_decided=True, detectable_lift=None)
        if not observer.approves(plan) or mode.dry_run:
            return None
        run = _new_run(bench, plan, schedule.resumes, copies)
        if sequence:  # Nothing after an error can be read until it has been tried again.
            schedule.to_run.sort(key=lambda slot: slot.position)
            facts = {**sequence.as_metadata(), stopping.SKIPPED_COPIES: schedule.skipped_copies}
            run = replace(run, metadata={**run.metadata, **facts})
        if given:
            planned = len(schedule.to_run) + len(schedule.adopted)
            run = replace(run, planned=planned, metadata={**run.metadata, **given.metadata})
        if schedule.family is None:
            store.enter_context(store.claim(run.id))
        store.reserve_room()
        store.begin(run, schedule.key, schedule.family or run.id, schedule.adopted)
        keep_earlier_hosts(bench, store.trajectories(run.id))
        stopper = stopping.Stopping(run, store, observer.say)
        workers = Workers(bench, store, run.id, observer, stopper)
        await workers.run(schedule.to_run)
        store.release_room()
        stopped, hosts = workers.stopped, bench.models and bench.models.hosts
        bench.warnings += bench.models.limits_met() if bench.models else []
        run = replace(
            run,
            metadata={**run.metadata, **({"hosts": hosts} if hosts else {})},
            warnings=tuple(dict.fromkeys(map(bench.redact, bench.warnings))),
            stopped=stopped.cause if stopped else None,
            stopped_detail=bench.redact(str(stopped)) if stopped else None,
        )
        store.end(stopper.ended(run, store))
        return run.id


async def _get_ready(bench: Bench, observer: Observer, *, dry_run: bool) -> bool:
    if bench.experiment.execution.infrastructure:
        from liftbench.features.cluster.joining import join

        return await join(bench, observer, dry_run=dry_run)
    await preflight(bench, dry_run=dry_run)
    return True


def _copies(bench: Bench) -> dict[str, str]:
    if copies := find_copies(bench.experiment):
        copy, original = next(iter(copies.items()))
        bench.warnings.append(
            f"Counted as further attempts, since they repeat another task: {count(len(copies), 'task')}, "
            f"such as {copy}, which is {original} again."
        )
    return copies


def _resume(bench: Bench, schedule: planning.Schedule, store: Store) -> None:
    earlier = store.to_resume(schedule.key) if store.has_runs_of(schedule.source) else None
    if earlier is None:
        bench.warnings.append("There was no earlier run of this experiment to resume.")
        return
    schedule.resumes, schedule.family = earlier
    store.enter_context(store.claim(schedule.family))
    planning.adopt_resumed(schedule, bench, store)
    bench.ledger.spent, _ = store.spent(schedule.family)


@contextmanager
def library_warnings(into: list[str]) -> Iterator[None]:
    """The model library tells of a setting that it dropped only by a warning."""

    def keep(message: Warning | str, category: type[Warning], *_: Any) -> None:
        if issubclass(category, UserWarning) and str(message) not in into:
            into.append(str(message))

    with warnings.catch_warnings():
        warnings.showwarning = keep  # type: ignore[assignment]
        yield


def _new_run(bench: Bench, plan: Plan, resumes: str | None, copies: dict[str, str]) -> Run:
    experiment, started = bench.experiment, time.time()
    moment = datetime.fromtimestamp(started, UTC)
    arms, commands = {arm.name: asdict(arm) for arm in plan.arms}, {}
    for arm in experiment.arms:
        for server in arm.servers:
            commands[server.name] = {
                "command": server.command and bench.redact.setting(server.command),
                "args": without_secrets(list(map(bench.redact.setting, server.args))),
            }
        for setup in (arms[arm.name], *arms[arm.name]["steps"]):
            setup["settings"] = map_text(setup["settings"], bench.redact.setting)
        for described in arms[arm.name]["servers"]:  # Two arms' servers may share a name.
            described.update(commands.get(described["name"], {}))
    metadata = {
        "liftbench": VERSION,
        "timestamp": moment.isoformat(timespec="seconds"),
        "resumes": resumes,
        "benchmark": plan.benchmark,
        "dataset": plan.dataset,
        "revision": plan.revision,
        "evaluation": experiment.outputs.evaluation,
        "tasks": plan.tasks,
        "seed": experiment.design.seed,
        "sandbox": plan.sandbox,
        "limits": asdict(experiment.design.limits),
        "budget": experiment.execution.budget,
        "judge": experiment.design.judge and str(experiment.design.judge),
        "arms": arms,
        "server_commands": commands,
        "task_keys": dict(experiment.outputs.task_keys),
        "settings": dict(experiment.outputs.settings),
        "versions": versions(experiment, plan.sandbox),
        "graded": experiment.execution.grade,
        "profiled": experiment.execution.profile,
        "set_aside": bench.set_aside,
        COPIES: copies,
        ROW_DIGESTS: {task.id: task.row_digest for task in experiment.tasks if task.row_digest},
        **({"suite": dict(experiment.design.suite)} if experiment.design.suite else {}),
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
        arms=tuple(bench.arms),
        attempts=experiment.design.attempts,
        margin=experiment.design.margin,
        planned=plan.tasks * plan.attempts * len(plan.arms),
        metadata=map_text(metadata, lambda text: text if text in names else redact(text)),
        warnings=plan.warnings,
    )
