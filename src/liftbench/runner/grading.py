"""Has a task's grader grade some work, and gives it the sandboxes and the judge that it needs."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial

from liftbench.core.arm import Arm
from liftbench.core.causes import CAUSES
from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, ReferenceCheck, Work
from liftbench.core.journal import Journal
from liftbench.core.sandbox import Sandbox
from liftbench.core.task import Task
from liftbench.core.world import TrialContext
from liftbench.graders.answers import AnyOf, Pattern
from liftbench.graders.judge import Judge
from liftbench.graders.script import Script
from liftbench.replies.thinking import names_thinking_tag, without_thinking
from liftbench.runner.services import Services

JUDGE_SECONDS = 600
NO_QUEUE = nullcontext()
_REFERENCE_ARM = Arm("reference", "reference")


async def grade(
    task: Task,
    work: Work,
    services: Services,
    judge_journal: Journal,
    queue: AbstractAsyncContextManager[object] = NO_QUEUE,
) -> Grade:
    """Grade the work, with retries after transient faults.

    A grader that needs a sandbox waits in `queue`.
    """
    work, tries = as_graded(work, task), 0
    while True:
        try:
            async with queue if task.grader.needs.sandbox else NO_QUEUE:
                return await task.grader.grade(work, grading_for(task, services, judge_journal))
        except TrialError as error:
            if CAUSES[error.cause].graded:  # It befell the judge, not the arm.
                raise TrialError("grader_error", f"the judge failed: {error}") from error
            if (tries := tries + 1) > CAUSES[error.cause].retries:
                raise
            await asyncio.sleep(0.1 * tries)


def grading_for(task: Task, services: Services, judge_journal: Journal) -> Grading:
    timeout = services.settings.limits.eval_timeout_seconds

    async def ask_judge(prompt: str) -> str:
        assert services.judge
        try:
            async with judge_journal.clock.running(timeout or JUDGE_SECONDS):
                return await services.judge.ask_text(prompt, judge_journal)
        except TimeoutError:
            raise TrialError("grader_error", "the judge did not answer in time") from None

    return Grading(
        fresh_sandbox=partial(services.sandboxes.open, task.workspace),
        other_sandbox=partial(services.sandboxes.open, for_grading=True),
        ask_judge=ask_judge,
        timeout=timeout,
        run_reference=partial(_run_reference, task, services),
        check_reference=partial(check_reference, task, services),
        reference=task.reference if services.references_pass else None,
        host=services.host,
    )


async def check_reference(task: Task, services: Services, afresh: bool) -> ReferenceCheck:
    grading = grading_for(task, services, Journal())
    run = partial(task.grader.try_reference, task.reference or "", grading)
    return await services.references.check(task, run, afresh)


async def _run_reference(task: Task, services: Services) -> Work:
    if task.world.reference_is_reply:
        return Work(task.reference or "")
    async with services.sandboxes.work_area(task, sandboxed=bool(task.workspace)) as area:
        context = context_for(task, _REFERENCE_ARM, services, area.sandbox, Journal())
        async with task.world.open(context) as world:
            await world.end_set_up(context)
            context.journal.reply = await world.apply_reference(context, ())
            await world.before_servers_stop(context)
            return Work(context.journal.reply, await world.capture(context))


def context_for(
    task: Task, arm: Arm, services: Services, sandbox: Sandbox | None, journal: Journal
) -> TrialContext:
    return TrialContext(
        task_id=task.id,
        reference=task.reference or "",
        arm=arm,
        sandbox=sandbox,
        journal=journal,
        timeout=services.settings.limits.eval_timeout_seconds,
        redact=services.redact,
        host=services.host,
    )


def as_graded(work: Work, task: Task) -> Work:
    """Take the model's thinking out of the reply, unless the user's own check is about its tags."""
    # A suite's reply is the model's next action as JSON, not its text.
    if task.conversation or (reply := without_thinking(work.reply)) == work.reply:
        return work
    if any(map(names_thinking_tag, _written_by_the_user(task.grader))):
        return work
    return replace(work, reply=reply)


def _written_by_the_user(grader: Grader) -> list[str]:
    match grader:
        case AnyOf():
            return _written_by_the_user(grader.graders[0])
        case Pattern():
            return [grader.pattern]
        case Judge():
            return [grader.rubric]
        case Script():
            files = grader.hidden_files.values()
            return [grader.script, *(each.decode(errors="replace") for each in files)]
    return []
