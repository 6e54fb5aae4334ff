"""One trial, from its empty sandbox to its grade."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from liftbench.core.conversation import BETWEEN_REPLIES, Conversation
from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Work
from liftbench.core.sandbox import Command, WorkArea
from liftbench.core.text import fill
from liftbench.core.trial import Message
from liftbench.core.world import OpenWorld, TrialContext
from liftbench.replies.thinking import without_thinking
from liftbench.runner import grading
from liftbench.runner.grading import as_graded
from liftbench.runner.record import TrialRecord
from liftbench.runner.services import install_for_arm
from liftbench.runner.session import ArmSession
from liftbench.runner.trial_servers import TrialServers
from liftbench.runner.user_model import user_model_for


@dataclass(frozen=True)
class Queues:
    """The queues in which a trial waits before its agent works and before it is graded.

    They let spare trials set up and grade while only `max_concurrent` agents work.
    """

    for_agent: Callable[[str], AbstractAsyncContextManager[object]] = lambda arm: nullcontext()
    for_grading: AbstractAsyncContextManager[object] = grading.NO_QUEUE


async def run_trial(trial: TrialRecord, queues: Queues) -> None:
    """Open the world, connect the servers, run the conversation, capture the work and grade it.

    Everything that happens is written to `trial` at once, so that nothing paid for is lost.
    """
    task, arm, services = trial.task, trial.ready.arm, trial.services
    async with _work_area(trial) as area:
        context = grading.context_for(task, arm, services, area.sandbox, trial.journal)
        async with task.world.open(context) as world:
            if world.placeholders:
                area = replace(area, placeholders={**area.placeholders, **world.placeholders})
            async with queues.for_agent(arm.name), TrialServers(trial, area) as servers:
                trial.require_unchanged_agents()
                await servers.connect()
                await world.end_set_up(context)

                await _converse(trial, servers, world, context)
                servers.check()
                await world.before_servers_stop(context)
            await _remove_agents_own_files(context, is_patch=task.world.captures_patch)
            work = Work(trial.journal.reply, await world.capture(context))
    await _grade(trial, work, queues)


async def _converse(
    trial: TrialRecord, servers: TrialServers, world: OpenWorld, context: TrialContext
) -> None:
    user, ask = trial.task.user, user_model_for(trial)
    first = await user.first_message(ask) if ask else None
    async with trial.meter.working(), ArmSession(trial, servers, world, context, first) as session:
        grade_so_far = partial(_grade_so_far, trial, world, context)
        talk = Conversation(
            session.prompt, context, session.can_go_on, grade_so_far, ask_user_model=ask
        )
        # The arm's own prompt is kept from the user, who must be the same for all arms.
        said: str | None = first or trial.task.prompt
        while said is not None:
            filled = fill(said, world.placeholders) if user.keeps_session else said
            talk.messages.append(said)
            trial.conversation.append(Message("user", said))
            talk.replies.append(await session.send(filled if talk.replies else talk.prompt))
            trial.conversation.append(Message("agent", talk.replies[-1]))
            said = None if session.ending else await user.respond(talk)
        # An agent that reached a limit is still graded on what it left.
        trial.ending = await session.finish()
    if user.all_replies_count:
        trial.journal.reply = BETWEEN_REPLIES.join(
            filter(None, map(without_thinking, talk.replies))
        )


async def try_trial(trial: TrialRecord, queues: Queues) -> None:
    """Run it, or only grade it if its agent has been paid before. Faults go into the record."""
    with trial.recording_faults():
        if work := trial.restore_earlier_work():
            await _grade(trial, work, queues)
        else:
            await run_trial(trial, queues)


@asynccontextmanager
async def _work_area(trial: TrialRecord) -> AsyncIterator[WorkArea]:
    task, ready, sandboxes = trial.task, trial.ready, trial.services.sandboxes
    has_server_inside = any(source.launch.sandboxed for source, _ in ready.servers)
    sandboxed = has_server_inside or ready.needs_sandbox(task)
    has_own_servers = any(not each.shared or each.setup_command for each in ready.arm.servers)
    if not (sandboxed or has_own_servers or "{workdir}" in f"{ready.arm.prompt}{task.prompt}"):
        yield WorkArea(sandboxes.settings.scratch.unmade_folder, task.placeholders)
        return
    install = await install_for_arm(ready, task, trial.services)
    opening = sandboxes.work_area(task, install, sandboxed=sandboxed)
    async with trial.meter.work_area(opening) as area:
        trial.journal.flags |= await sandboxes.environment_flags(task)
        yield area


async def _remove_agents_own_files(context: TrialContext, *, is_patch: bool) -> None:
    """Delete the files that the arm's custom agents exclude from grading.

    Not if the work is a patch, which leaves them out by itself and would show their removal as a
    change.
    """
    if context.sandbox and not is_patch and (paths := context.arm.excluded_paths):
        await context.sandbox.run(Command(["rm", "-rf", "--", *paths]))


async def _grade_so_far(
    trial: TrialRecord, world: OpenWorld, context: TrialContext
) -> tuple[Work, Grade]:
    work = as_graded(Work(trial.journal.reply, await world.capture(context)), trial.task)
    return work, await grading.grade(trial.task, work, trial.services, trial.judge_journal)


async def _grade(trial: TrialRecord, work: Work, queues: Queues) -> None:
    task, services = trial.task, trial.services
    trial.keep_work(work)
    if not trial.prepared.experiment.execution.grade:
        raise TrialError("not_graded", "grade it with `liftbench regrade`")
    with trial.saved_while_grading():
        grade = await grading.grade(task, work, services, trial.judge_journal, queues.for_grading)
    trial.keep_grade(grade)
    if grade.tests and grade.tests.log:
        trial.grading_flags |= await services.sandboxes.environment_flags(task)
