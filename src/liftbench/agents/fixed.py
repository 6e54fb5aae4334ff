"""Agents that need no model. A sound task passes with the first and fails with the second."""

from collections.abc import Sequence

from liftbench.agents import Agent, Job
from liftbench.core.arm import Arm
from liftbench.core.errors import TrialError, UsageError
from liftbench.core.task import Task
from liftbench.sandboxes import changes


async def _give_reference(job: Job) -> None:
    reference = job.task.reference or ""
    tools = {tool.name: tool for tool in job.server_tools}
    for name, arguments in job.task.grader.reference_calls(tools):
        with job.journal.calling(name, tools[name].server, arguments) as call:
            call.result = await tools[name].call(arguments)
    if not job.sandbox:
        job.journal.reply = reference
    elif not job.task.grader.takes_patch:
        job.journal.reply = await job.task.grader.act_out(reference, job.sandbox)
    elif not (applying := await changes.apply(job.sandbox, reference, loosely=True)).ok:
        raise TrialError("broken_task", f"its patch does not apply: {applying.text[-500:]}")


def _require_references(arm: Arm, tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.reference is None:
            raise UsageError(f"task {task.id} has no reference solution; see reference_field")


async def _do_nothing(job: Job) -> None:
    job.journal.reply = ""


REFERENCE = Agent("gives the task's own solution", _give_reference, check=_require_references)
NOOP = Agent("does nothing", _do_nothing)
