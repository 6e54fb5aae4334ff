"""Proves, before anything is paid, that each part of an experiment works."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from liftbench.core.experiment import Experiment
from liftbench.core.guidance import GuidanceReader
from liftbench.core.registry import feature
from liftbench.runner.extensions import CHECK_SUITE
from liftbench.runner.preflight import agents, sandbox, servers, tasks
from liftbench.runner.services import Prepared, Services
from liftbench.state.copies import tear_down_leftovers


async def check_setup(experiment: Experiment, services: Services, *, dry_run: bool) -> Prepared:
    """The checks that need no sandbox and start no server."""
    return await agents.connect_models(_check_arms(experiment, services), need_keys=not dry_run)


def _check_arms(experiment: Experiment, services: Services) -> Prepared:
    tasks.refuse_cluster(experiment)
    arms, reader = {}, GuidanceReader([*services.settings.hidden, services.settings.home])
    for arm in experiment.arms:
        arms[arm.name] = agents.check(arm, experiment.tasks, reader)
        services.warnings.extend(agents.skills_without_a_shell(arms[arm.name], experiment.tasks))
        servers.check(arms[arm.name], experiment, services.warnings)
    if experiment.execution.grade or experiment.execution.check_reference:
        for task in experiment.tasks:
            task.grader.check()
    return Prepared(experiment, services, arms)


async def preflight(experiment: Experiment, services: Services, *, dry_run: bool) -> Prepared:
    """Check that each part of the experiment works, and return it ready to run.

    Cheap checks come first, so that a typo is not found after a download.
    """
    await tear_down_leftovers(services.host)
    prepared = _check_arms(experiment, services)
    if not agents.can_connect_late(prepared):
        prepared = await agents.connect_models(prepared, need_keys=not dry_run)
        return await _try_parts(prepared, dry_run=dry_run)

    async def try_parts() -> Prepared:
        try:
            return await _try_parts(prepared, dry_run=dry_run)
        finally:
            services.server_started.set()  # Even if none did, the models are still checked.

    connected, tried = await _at_once([partial(agents.connect_models_late, prepared), try_parts], 2)
    arms = {n: replace(ready, servers=tried.arms[n].servers) for n, ready in connected.arms.items()}
    return Prepared(tried.experiment, tried.services, arms, tried.set_aside)


async def _try_parts(prepared: Prepared, *, dry_run: bool) -> Prepared:
    """Starts the sandboxes, worlds, agents and servers once each."""
    experiment = prepared.experiment
    prepared = replace(prepared, services=await sandbox.choose(prepared))
    await tasks.check_disk(prepared)
    has_state = any(task.world.has_state for task in experiment.tasks)
    if has_state and experiment.execution.only_grades:
        return prepared  # The state was captured, so none of the user's commands needs to run.
    if has_state:
        from liftbench.runner.preflight import state_routes, state_tasks

        prepared = await state_routes.check(prepared)
    elif experiment.execution.check_reference:
        prepared = await tasks.set_aside_broken(prepared, may_run=not dry_run)
    prepared = tasks.one_at_a_time_if_needed(prepared)
    sample = await tasks.choose_sample(prepared, may_fetch=not dry_run)

    sealed = [ready for ready in prepared.arms.values() if ready.always_needs_sandbox]
    _, references_pass, *_ = await _at_once(
        [
            partial(tasks.try_set_up, prepared, sample),
            partial(tasks.try_references, prepared, sample),
            partial(tasks.check_worlds, prepared, dry_run=dry_run),
            partial(agents.try_out, sealed, sample, prepared.services),
        ],
        prepared.experiment.execution.max_concurrent,
    )
    arms = {
        name: replace(ready, servers=await servers.prove_all(prepared, ready, sample))
        for name, ready in prepared.arms.items()
    }
    services = replace(prepared.services, references_pass=references_pass)
    prepared = replace(prepared, services=services, arms=arms)
    await servers.check_tools(prepared, sample)
    if has_state:
        state_routes.check_expected_calls(prepared)
        prepared = await state_tasks.check(prepared)
    if experiment.design.suite:
        await feature(CHECK_SUITE)(prepared)
    return prepared


async def _at_once(checks: Sequence[Callable[[], Awaitable[Any]]], most: int) -> list[Any]:
    """Run the checks concurrently, `most` at a time, since each may start a container.

    If several fail, the error raised is that of the first one in the list.
    """
    turns = asyncio.Semaphore(most)

    async def run(check: Callable[[], Awaitable[Any]]) -> Any:
        async with turns:
            return await check()

    running = [asyncio.create_task(run(check)) for check in checks]
    try:
        return [await each for each in running]
    finally:
        for each in running:
            each.cancel()
        await asyncio.gather(*running, return_exceptions=True)
