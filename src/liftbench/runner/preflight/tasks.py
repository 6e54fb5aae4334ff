"""Finds out whether the tasks can be set up and graded at all."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from liftbench.core.errors import PreflightError, TrialError, UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.grading import Work
from liftbench.core.journal import Journal
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.core.workspace import Workspace
from liftbench.core.world import World, WorldCheck
from liftbench.runner.grading import check_reference, grading_for
from liftbench.runner.local import ImagePrefetcher, images_ahead
from liftbench.runner.plan import in_order
from liftbench.runner.services import Prepared, Services
from liftbench.sandboxes import changes
from liftbench.sandboxes.builds import is_shortage

_REFERENCES_TRIED = 3
_SPARE_GB = 2.0


def refuse_cluster(experiment: Experiment) -> None:
    is_local = any(not task.world.runs_on_clusters for task in experiment.tasks)
    if experiment.execution.infrastructure and is_local:
        raise UsageError(
            f"{experiment.design.benchmark} cannot run on a cluster, as its state is kept from this machine"
        )


def one_at_a_time_if_needed(prepared: Prepared) -> Prepared:
    experiment = prepared.experiment
    is_exclusive = any(task.world.is_exclusive for task in experiment.tasks)
    if experiment.execution.max_concurrent == 1 or not is_exclusive:
        return prepared
    prepared.services.warnings.append(
        "Trials run one at a time, as some change what the others would see."
    )
    return replace(prepared, experiment=experiment.with_execution(max_concurrent=1))


async def choose_sample(prepared: Prepared, *, may_fetch: bool) -> Task:
    """The task on which sandboxes, agents and servers are tried."""
    experiment, services = prepared.experiment, prepared.services
    if not experiment.tasks[0].world.captures_patch:
        return experiment.tasks[0]
    # A repository's image is large, so it is the one that the first trial needs anyway.
    task, images = in_order(experiment)[0], services.sandboxes.images
    if may_fetch or not task.workspace or (images and await images.is_here(task.workspace)):
        return task
    services.settings.say("A dry run fetches no task's environment, so none was tried.")
    return task.with_workspace(Workspace())


async def try_set_up(prepared: Prepared, sample: Task) -> None:
    sandboxes, is_repository = prepared.services.sandboxes, sample.world.captures_patch
    if not sandboxes.backend or (is_repository and sample.workspace == Workspace()):
        return
    try:
        async with sandboxes.open(sample.workspace) as sandbox:
            if is_repository:
                await changes.mark_start(sandbox)
        for image in sample.grader.needs.images:
            async with sandboxes.open(None, for_grading=True, image=image):
                pass
    except TrialError as error:
        raise PreflightError(f"task {sample.id} cannot be set up: {error}") from error


async def check_worlds(prepared: Prepared, *, dry_run: bool) -> None:
    by_type: defaultdict[type[World], dict[str, World]] = defaultdict(dict)
    for task in prepared.experiment.tasks:
        by_type[type(task.world)][task.id] = task.world
    grading_sandbox = partial(prepared.services.sandboxes.open, for_grading=True)
    for kind, worlds in by_type.items():
        await kind.check(worlds, WorldCheck(prepared.experiment.arms, dry_run, grading_sandbox))


async def try_references(prepared: Prepared, sample: Task) -> bool:
    """Whether the grader runs and passes one of the first tasks' own solutions, if it needs to."""
    if not sample.grader.needs.passing_reference:
        return False
    services, tasks = prepared.services, prepared.experiment.tasks[:_REFERENCES_TRIED]
    faults = {}

    async def passes(task: Task) -> bool:
        try:
            work, grading = Work(task.reference or ""), grading_for(task, services, Journal())
            return (await task.grader.grade(work, grading)).passed and bool(task.reference)
        except TrialError as error:
            faults[task.id] = f"task {task.id}: {error}"
            return False

    if await passes(tasks[0]):
        return True
    # Once it is known to run, tasks without a reference can show no more.
    others = tasks[1:] if faults or any(task.reference for task in tasks) else ()
    if any(await asyncio.gather(*map(passes, others))):
        return True
    if len(faults) == len(tasks):
        raise PreflightError(faults[tasks[0].id])
    services.warnings.append(
        "The script passed no reference answer, so a broken script cannot be told from a wrong "
        "answer. Name a column of passing replies in reference_field."
    )
    return False


async def check_disk(prepared: Prepared) -> None:
    images, experiment = prepared.services.sandboxes.images, prepared.experiment
    workspaces = (task.workspace for task in experiment.tasks)
    large = [workspace for workspace in workspaces if workspace and workspace.image_gb]
    if not (images and large):
        return
    distinct = {workspace.environment: workspace for workspace in large}.values()
    missing = [each.image_gb for each in distinct if not await images.is_here(each)]
    if experiment.execution.drop_images:
        missing = missing[: experiment.execution.max_concurrent + images_ahead(experiment)]
    needed, free = sum(missing) + _SPARE_GB, await images.free_gb()
    if free is None:
        prepared.services.warnings.append(
            f"Docker's free space is unknown; the run needs {needed:.0f} GB or more."
        )
    elif free < needed:
        advice = "" if experiment.execution.drop_images else ", or add --drop-images"
        raise PreflightError(
            f"Docker has {free:.0f} GB free, and this run needs at least {needed:.0f} GB, with "
            f"{count(len(missing), 'image')} still to fetch. Make room, run fewer tasks{advice}."
        )


async def set_aside_broken(prepared: Prepared, *, may_run: bool) -> Prepared:
    """Leave out the tasks whose reference fails. A dry run goes by earlier outcomes alone."""
    faults = await _find_broken(prepared.experiment, prepared.services, may_run=may_run)
    return set_aside(prepared, faults, "reference solution")


def set_aside(prepared: Prepared, faults: Mapping[str, str], check: str) -> Prepared:
    """Return `prepared` without the tasks in `faults`, and warn of them.

    `faults` says what is wrong with each, by its id. Raises PreflightError if no task is left.
    """
    experiment, services = prepared.experiment, prepared.services
    if not (faults := dict(sorted(faults.items()))):
        return prepared
    sound = tuple(task for task in experiment.tasks if task.id not in faults)
    if not sound:
        name, fault = next(iter(faults.items()))
        raise PreflightError(f"the {check} of every task fails. For {name}: {fault}")
    services.warnings.append(
        f"Set aside, as the {check} fails or cannot be run ({count(len(faults), 'task')}): "
        f"{', '.join(faults)}. The results' metadata says why; --rebuild checks again."
    )
    return replace(prepared, experiment=experiment.with_design(tasks=sound), set_aside=faults)


async def _find_broken(
    experiment: Experiment, services: Services, *, may_run: bool
) -> dict[str, str]:
    tasks, say = in_order(experiment), services.settings.say
    known = {t.id: not services.settings.rebuild and services.references.stored(t) for t in tasks}
    faults = {name: check.fault for name, check in known.items() if check and check.fault}
    unknown = [task for task in tasks if not known[task.id] and task.reference is not None]
    if unknown:
        tense = "Checking" if may_run else "A real run would first check"
        say(f"{tense} the reference solution of {count(len(unknown), 'task')}.")
    images, queue = ImagePrefetcher(experiment, services, unknown), iter(unknown if may_run else ())

    async def work() -> None:
        for task in queue:
            async with images.using(task):
                fault = await _fault_of(task, services)
            if fault:
                faults[task.id] = fault
                say(f"Setting {task.id} aside: {' '.join(fault.split())[:200]}")

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(experiment.execution.max_concurrent):
                workers.create_task(work())
    except* PreflightError as stopped:
        raise stopped.exceptions[0] from None
    return faults


async def _fault_of(task: Task, services: Services) -> str | None:
    with suppress(TrialError):  # A sandbox that fails to start gets a second try.
        return (await check_reference(task, services, afresh=True)).fault
    try:
        return (await check_reference(task, services, afresh=True)).fault
    except TrialError as error:
        # These befall every task, so they are no reason to set this one aside.
        if is_shortage(error) or "connection failed" in str(error).lower():
            raise PreflightError(f"task {task.id} cannot be checked: {error}") from None
        return f"it cannot be set up: {error}"
