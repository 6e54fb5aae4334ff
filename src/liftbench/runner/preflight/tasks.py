"""Finds out whether the tasks can be set up and graded at all."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from liftbench.core.errors import PreflightError, TrialError
from liftbench.core.grading import Work
from liftbench.core.journal import Journal
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.core.workspace import Workspace
from liftbench.runner import supply
from liftbench.runner.bench import Bench
from liftbench.sandboxes import changes
from liftbench.sandboxes.shortage import is_shortage

_REFERENCES_TRIED = 3
_SPARE_GB = 2.0


async def choose_specimen(bench: Bench, *, may_fetch: bool) -> Task:
    """The task on which sandboxes, agents and servers are tried: the first that will run."""
    task = (
        bench.in_order()[0]
        if bench.experiment.tasks[0].grader.takes_patch
        else bench.experiment.tasks[0]
    )
    if may_fetch or not (task.grader.takes_patch and task.workspace):
        return task
    if bench.images and await bench.images.is_here(task.workspace):
        return task
    bench.settings.say("A dry run fetches no task's environment, so none was tried.")
    return replace(task, workspace=Workspace())


async def try_out(bench: Bench) -> None:
    """Set up a task, and find out whether its grader runs and accepts a reference."""
    specimen = bench.specimen
    if specimen.grader.takes_patch and specimen.workspace == Workspace():
        return
    try:
        async with bench.sandbox(specimen.workspace) as sandbox:
            if specimen.grader.takes_patch:
                await changes.mark_start(sandbox)
        for image in specimen.grader.images:
            async with bench.sandbox(None, for_grading=True, image=image):
                pass
    except TrialError as error:
        raise PreflightError(f"task {specimen.id} cannot be set up: {error}") from error
    for task in bench.experiment.tasks:
        try:
            await task.grader.rehearse(bench.grading(task, Journal()))
        except TrialError as error:
            raise PreflightError(f"task {task.id} cannot be graded: {error}") from None
    if specimen.grader.checks_reference:
        await _try_references(bench)


async def _try_references(bench: Bench) -> None:
    tasks, faults = bench.experiment.tasks[:_REFERENCES_TRIED], []
    for task in tasks:
        try:
            if await _passes(bench, task, task.reference or "") and task.reference:
                bench.references_pass = True
                return
            if not any(each.reference for each in tasks):
                break  # It runs, and no more can be learned.
        except TrialError as error:
            faults.append(f"task {task.id}: {error}")
    if len(faults) == len(tasks):
        raise PreflightError(faults[0])
    bench.warnings.append(
        "The script passed no reference answer, so a broken script cannot be told from a wrong "
        "answer. Name a column of passing replies in reference_field."
    )


async def _passes(bench: Bench, task: Task, reply: str) -> bool:
    return (await task.grader.grade(Work(reply), bench.grading(task, Journal()))).passed


async def check_disk(bench: Bench) -> None:
    images, experiment = bench.images, bench.experiment
    large = [
        task.workspace for task in experiment.tasks if task.workspace and task.workspace.image_gb
    ]
    if not (images and large):
        return
    distinct = {workspace.environment: workspace for workspace in large}.values()
    missing = [each.image_gb for each in distinct if not await images.is_here(each)]
    if experiment.execution.drop_images:
        missing = missing[: experiment.execution.max_concurrent + supply.ahead(bench)]
    needed, free = sum(missing) + _SPARE_GB, await images.free_gb()
    if free is None:
        bench.warnings.append(
            f"Docker's free space is unknown; the run needs {needed:.0f} GB or more."
        )
    elif free < needed:
        advice = "" if experiment.execution.drop_images else ", or add --drop-images"
        raise PreflightError(
            f"Docker has {free:.0f} GB free, and this run needs at least {needed:.0f} GB, with "
            f"{count(len(missing), 'image')} still to fetch. Make room, run fewer tasks{advice}."
        )


async def _fault_of(bench: Bench, task: Task) -> str | None:
    with suppress(TrialError):
        return (await bench.references.check(task, afresh=True)).fault
    try:
        return (await bench.references.check(task, afresh=True)).fault
    except TrialError as error:
        # These befall every task, so they are no reason to set this one aside.
        if is_shortage(error) or "connection failed" in str(error).lower():
            raise PreflightError(f"task {task.id} cannot be checked: {error}") from None
        return f"it cannot be set up: {error}"


async def set_aside_broken(bench: Bench, *, may_run: bool) -> None:
    """Leave out the tasks whose reference fails. A dry run goes by earlier outcomes alone."""
    tasks, references = bench.in_order(), bench.references
    kept = {task.id: not bench.settings.rebuild and references.kept(task) for task in tasks}
    faults = {name: check.fault for name, check in kept.items() if check and check.fault}
    unknown = [task for task in tasks if not kept[task.id] and task.reference is not None]
    if unknown:
        tense = "Checking" if may_run else "A real run would first check"
        bench.settings.say(f"{tense} the reference solution of {count(len(unknown), 'task')}.")
    images, queue = supply.ImagePrefetcher(bench, unknown), iter(unknown if may_run else ())

    async def work() -> None:
        for task in queue:
            async with images.using(task):
                fault = await _fault_of(bench, task)
            if fault:
                faults[task.id] = fault
                bench.settings.say(f"Setting {task.id} aside: {' '.join(fault.split())[:200]}")

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(bench.experiment.execution.max_concurrent):
                workers.create_task(work())
    except* PreflightError as stopped:
        raise stopped.exceptions[0] from None
    bench.set_aside = dict(sorted(faults.items()))
    sound = tuple(task for task in bench.experiment.tasks if task.id not in faults)
    if not sound:
        name, fault = next(iter(bench.set_aside.items()))
        raise PreflightError(f"the reference solution of every task fails. For {name}: {fault}")
    if faults:
        bench.experiment = bench.experiment.with_design(tasks=sound)
        bench.warnings.append(
            f"Set aside, as the reference solution fails or cannot be run ({count(len(faults), 'task')}): "
            f"{', '.join(bench.set_aside)}. The results' metadata says why; --rebuild checks again."
        )
