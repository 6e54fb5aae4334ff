"""A workflow's steps, in order, in one sandbox and within the trial's limits."""

import re
import tarfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from liftbench.agents import Job
from liftbench.core.arm import Step
from liftbench.core.errors import TrialError
from liftbench.core.experiment import Limits
from liftbench.core.journal import Journal
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.text import encodable, fill
from liftbench.core.trial import StepResult
from liftbench.runner.services import ReadyAgent, ReadyArm
from liftbench.sandboxes.files import plain_files

_VARIABLES = ("LIFTBENCH_HANDOVER", "BERBENCH_HANDOVER")

RunStep = Callable[[ReadyAgent, Job], Awaitable[TrialError | None]]
MAX_HANDOVER_BYTES = 16 * 2**20
_SECONDS = 120


async def run_steps(ready: ReadyArm, whole: Job, run_step: RunStep) -> TrialError | None:
    """Run a workflow's steps in order. Stops at the first failure, and returns it.

    `whole` is the trial's job, of which each step gets a part.
    """
    assert whole.sandbox
    handover = Handover(whole.sandbox)
    for number, (step, agent) in enumerate(zip(ready.arm.steps, ready.agents, strict=True), 1):
        job = _job_of_step(whole, step, number, handover.folder)
        journal, handed = job.journal, {}
        # A cancelled step is recorded too.
        ending: TrialError | None = TrialError("interrupted", "interrupted")
        try:
            journal.note("step", name=step.arm.name, text=step.arm.name)
            await handover.make()
            ending = used_up(job, "the earlier steps") or await run_step(agent, job)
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


def limits_left(job: Job) -> Limits:
    limits, used = job.limits, job.journal
    return replace(
        limits,
        timeout_seconds=limits.timeout_seconds - used.clock.seconds,
        max_iterations=limits.max_iterations - used.usage.replies,
    )


def used_up(job: Job, by: str) -> TrialError | None:
    """The error to end with if the job has no time or model calls left, else None.

    An agent with nothing left is not started, or it would look like a broken one. `by` names what
    used the limit up.
    """
    if job.limits.timeout_seconds <= 0:
        cause = "timeout"
    elif job.arm.model and job.limits.max_iterations <= 0:
        cause = "max_iterations"
    else:
        return None
    job.journal.flags.add(cause)
    return TrialError(cause, f"{by} used up the trial's limit")


def _job_of_step(whole: Job, step: Step, number: int, handover: str) -> Job:
    assert whole.sandbox
    used, left = whole.journal, limits_left(whole)
    seconds = min(step.timeout_seconds or left.timeout_seconds, left.timeout_seconds)
    values = {"prompt": whole.prompt, "workdir": whole.sandbox.workdir, "handover": handover}
    template = step.prompt or whole.arm.prompt
    env = {**step.arm.env, **dict.fromkeys(_VARIABLES, handover)}
    return replace(
        whole,
        step=number,
        arm=replace(step.arm, env=env, servers=whole.arm.servers, prompt=template),
        prompt=fill(step.prompt or "{prompt}", values),
        limits=replace(left, timeout_seconds=seconds),
        journal=Journal(used.watch, tally=used.tally),
    )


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


class Handover:
    """A folder for the steps' notes. It is outside the workspace, so it is in no patch."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.folder = f"{sandbox.tmpdir}/berbench/handover"
        self._sandbox = sandbox
        self._seen: dict[str, bytes] = {}

    async def make(self) -> None:
        """Create the folder. If a step has put something else in its place, that stays."""
        await self._sandbox.run(Command(["mkdir", "-p", self.folder], timeout=_SECONDS))

    async def keep_changes(self, journal: Journal) -> dict[str, str]:
        """Store each new or changed file as an artifact. Returns the artifacts' names by file name."""
        pack = ["tar", "-C", self.folder, "-cf", "-", "."]
        packed = await self._sandbox.run(
            Command(pack, timeout=_SECONDS, max_output=MAX_HANDOVER_BYTES)
        )
        files = None
        with suppress(tarfile.TarError):
            files = None if packed.limit else _files_in(packed.stdout)
        if files is None:
            journal.flags.add("handover_not_kept")
            return {}
        changed = {name: data for name, data in files.items() if self._seen.get(name) != data}
        self._seen = files
        return {name: journal.attach(data, _suffix(name)) for name, data in sorted(changed.items())}


def _files_in(packed: bytes) -> dict[str, bytes]:
    """The archive's files by name, without those whose paths are absolute or have `..`.

    The names become paths in an export.
    """
    return {
        encodable(name.removeprefix("./")): content
        for name, content in plain_files(packed)
        if not name.startswith("/") and ".." not in name.split("/")
    }


def _suffix(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,8}", suffix) else ""
