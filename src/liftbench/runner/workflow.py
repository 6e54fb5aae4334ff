"""A workflow's steps, in order, in one sandbox and within the trial's limits."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from liftbench.agents import Job
from liftbench.core.arm import Step
from liftbench.core.errors import TrialError
from liftbench.core.journal import Journal
from liftbench.core.text import fill
from liftbench.core.trial import StepResult
from liftbench.runner.bench import ReadyAgent, ReadyArm
from liftbench.runner.handover import Handover

_VARIABLES = ("LIFTBENCH_HANDOVER", "BERBENCH_HANDOVER")

RunAgent = Callable[[ReadyAgent, Job], Awaitable[TrialError | None]]


async def run_steps(ready: ReadyArm, whole: Job, run_agent: RunAgent) -> TrialError | None:
    """`whole` is the trial's job, of which each step gets a part. Stops at the first failure."""
    assert whole.sandbox
    handover = Handover(whole.sandbox)
    for number, (step, agent) in enumerate(zip(ready.arm.steps, ready.agents, strict=True), 1):
        job = _part(whole, step, number, handover.folder)
        journal, handed = job.journal, {}
        # A cancelled step is recorded too.
        ending: TrialError | None = TrialError("interrupted", "interrupted")
        try:
            journal.note("step", name=step.arm.name, text=step.arm.name)
            await handover.make()
            ending = _spent(job) or await run_agent(agent, job)
            handed = await handover.keep_changes(journal)
        except TrialError as error:
            ending = error
            raise _of_step(step, error) from error
        finally:
            whole.journal.absorb(journal)
            whole.journal.steps.append(_result(step, journal, ending, handed))
        if ending:
            return _of_step(step, ending)
    return None


def _part(whole: Job, step: Step, number: int, handover: str) -> Job:
    assert whole.sandbox
    used, limits = whole.journal, whole.limits
    seconds_left = limits.timeout_seconds - used.clock.seconds
    values = {"prompt": whole.prompt, "workdir": whole.sandbox.workdir, "handover": handover}
    template = step.prompt or whole.arm.prompt
    env = {**step.arm.env, **dict.fromkeys(_VARIABLES, handover)}
    return replace(
        whole,
        step=number,
        arm=replace(step.arm, env=env, servers=whole.arm.servers, prompt=template),
        prompt=fill(step.prompt or "{prompt}", values),
        limits=replace(
            limits,
            timeout_seconds=min(step.timeout_seconds or seconds_left, seconds_left),
            max_iterations=limits.max_iterations - used.usage.replies,
        ),
        journal=Journal(used.watch, tally=used.tally),
    )


def _spent(job: Job) -> TrialError | None:
    """Not starting keeps a step that could do nothing from looking like a broken one."""
    if job.limits.timeout_seconds <= 0:
        cause = "timeout"
    elif job.arm.model and job.limits.max_iterations <= 0:
        cause = "max_iterations"
    else:
        return None
    job.journal.flags.add(cause)
    return TrialError(cause, "the earlier steps used up the trial's limit")


def _of_step(step: Step, error: TrialError) -> TrialError:
    return TrialError(error.cause, f"step {step.arm.name}: {error}")


def _result(
    step: Step, journal: Journal, ending: TrialError | None, handed: dict[str, str]
) -> StepResult:
    latest = {event["type"]: event for event in journal.events}
    return StepResult(
        name=step.arm.name,
        agent=step.arm.agent,
        model=str(step.arm.model) if step.arm.model else None,
        effort=step.arm.effort,
        reason=ending.cause if ending else None,
        exit_code=latest.get("exit", {}).get("exit_code"),
        reply=journal.reply,
        seconds=round(journal.clock.seconds, 4),
        cost_usd=journal.usage.cost_usd,
        tokens=journal.usage.tokens,
        turns=journal.usage.replies,
        log=latest.get("raw_events", {}).get("artifact"),
        handover=handed,
    )
