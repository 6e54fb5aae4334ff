"""For tasks that allow another try, in which the agent is told how its last one failed."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from liftbench.agents import Job
from liftbench.core.errors import TrialError
from liftbench.core.grading import Grading, Work
from liftbench.graders.graded_reply import as_graded

Solve = Callable[[Job], Awaitable[TrialError | None]]


async def until_passed(job: Job, solve: Solve, grading: Grading) -> TrialError | None:
    """The tries share the trial's limits. The last one's work is graded like any other."""
    grader, journal, limits = job.task.grader, job.journal, job.limits
    ending = await solve(job)
    for _ in range(1, grader.tries):
        seconds = limits.timeout_seconds - journal.clock.seconds
        turns = limits.max_iterations - journal.usage.replies
        if ending or not job.sandbox or seconds <= 0 or turns <= 0:
            break
        work = as_graded(Work(journal.reply, await grader.capture(job.sandbox)), job.task)
        try:
            grade = await grader.grade(work, grading)
        except TrialError as error:
            if error.cause == "broken_task":  # No further try is worth paying for.
                break
            raise
        if grade.passed:
            break
        prompt = f"{job.prompt}\n\n{await grader.feedback(work, grade, job.sandbox)}"
        journal.flags.add("tried_again")
        journal.reply = ""
        # A workflow takes off what was used by itself.
        left = replace(limits, timeout_seconds=seconds, max_iterations=turns)
        ending = await solve(replace(job, prompt=prompt, limits=limits if job.arm.steps else left))
    return ending
