"""Proves, before anything is paid, that each part of an experiment works."""

from liftbench.agents import agent_of
from liftbench.agents.command import code_digest
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError
from liftbench.features.suites import preflight as cases
from liftbench.runner import task_tools
from liftbench.runner.bench import Bench, ReadyAgent, ReadyArm
from liftbench.runner.preflight import models, sandbox, servers, stages, tasks


async def check_setup(bench: Bench, *, dry_run: bool) -> None:
    """All that needs no sandbox and starts no server."""
    stages.refuse_cluster(bench.experiment)
    for arm in bench.experiment.arms:
        ready = bench.arms[arm.name] = ReadyArm(arm, [_checked(bench, arm, s) for s in arm.setups])
        try:
            servers.check(bench, ready)
        except UsageError as error:
            raise UsageError(f"arm {arm.name}: {error}") from None
    if bench.experiment.execution.grade or bench.experiment.execution.check_reference:
        for task in bench.experiment.tasks:
            task.grader.check()
    await models.connect(bench, need_keys=not dry_run)


async def preflight(bench: Bench, *, dry_run: bool) -> None:
    """Cheap checks come first, so that a typo is not found after a download."""
    await check_setup(bench, dry_run=dry_run)
    if sandbox.is_needed(bench):
        await sandbox.choose(bench)
        await tasks.check_disk(bench)
    if bench.experiment.execution.check_reference:
        await tasks.set_aside_broken(bench, may_run=not dry_run)
    if bench.backend:
        bench.specimen = await tasks.choose_specimen(bench, may_fetch=not dry_run)
        await tasks.try_out(bench)
    async with stages.rehearsed(bench, dry_run=dry_run):
        for ready in bench.arms.values():
            if ready.always_needs_sandbox:
                await sandbox.fetch_install(bench, ready)
            for server in ready.arm.servers:
                await servers.prove(bench, ready, server)
    await task_tools.check(bench)
    await cases.check(bench)


def _checked(bench: Bench, arm: Arm, setup: Arm) -> ReadyAgent:
    label = f"arm {arm.name}" + (f", step {setup.name}" if arm.steps else "")
    ready = ReadyAgent(setup, agent_of(setup), label)
    ready.code = code_digest(setup.custom) if setup.custom else None
    try:
        ready.agent.check(setup, bench.experiment.tasks)
    except UsageError as error:
        raise UsageError(f"{label}: {error}") from None
    return ready
