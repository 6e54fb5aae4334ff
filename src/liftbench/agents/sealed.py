"""Runs an agent's own program in its sandbox, with the gateway as its only way out."""

import asyncio
import shlex
import time
from collections.abc import Callable
from dataclasses import replace

from liftbench.agents import Job
from liftbench.core.errors import TrialError
from liftbench.core.gateway import proxy_variables
from liftbench.core.sandbox import Command, Outcome
from liftbench.core.text import shorten

STEP_SECONDS = 900
MAX_EVENT_BYTES = 256 * 2**20
# Once refused, an agent may still be writing a file. Left alone, some retry for minutes.
_SECONDS_TO_WIND_UP = 3


def _proxy_variables(job: Job) -> dict[str, str]:
    assert job.gateway
    direct = []
    if stack := job.task.workspace and job.task.workspace.stack:
        if stack.online:  # It has a network of its own, as its task expects.
            return {}
        direct = [name for each in stack.sidecars for name in stack.host_names(each)]
    return proxy_variables(job.gateway.token, job.gateway.proxy_port, direct)


async def run_sealed(
    job: Job,
    command: Command,
    on_line: Callable[[bytes], None] = lambda line: None,
    program_folder: str | None = None,
) -> Outcome:
    """Runs the arm's `pre` commands, the agent, then `post`, with `program_folder` on their PATH.

    Its stdout is kept as the trial's raw events, even past a time limit. A refusal by the
    gateway or a sandbox's limit is raised; the exit code is the caller's to judge.
    """
    assert job.gateway and job.sandbox
    gateway, sandbox = job.gateway, job.sandbox
    env = {**_proxy_variables(job), **command.env, **job.arm.env}
    command = replace(command, env=env, reach=(gateway.port, gateway.proxy_port))
    await _run_steps(job, "pre", command, program_folder)
    if job.arm.options.get("pre"):
        with job.journal.clock.paused(since=time.monotonic()):
            await job.end_set_up()
    output = _Lines(on_line)
    running = asyncio.create_task(
        sandbox.run(replace(command, on_stdout=output.feed, max_output=MAX_EVENT_BYTES))
    )
    refused = asyncio.create_task(gateway.ended.wait())
    try:
        await asyncio.wait([running, refused], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([running], timeout=_SECONDS_TO_WIND_UP)
    finally:
        refused.cancel()
        running.cancel()
        await asyncio.wait([running])
        output.close()
        job.journal.note("raw_events", artifact=job.journal.attach(bytes(output.data), ".log"))
    if gateway.ending:
        raise gateway.ending
    outcome = running.result()
    stderr = shorten(outcome.stderr.decode(errors="replace").strip(), 4000)
    job.journal.note("exit", exit_code=outcome.exit_code, stderr=stderr)
    if outcome.limit:
        raise TrialError(outcome.limit, f"the agent was stopped at its {outcome.limit} limit")
    await _run_steps(job, "post", command, program_folder)
    return outcome


async def _run_steps(job: Job, key: str, agent: Command, program_folder: str | None) -> None:
    assert job.sandbox
    path = f'PATH={shlex.quote(program_folder)}:"$PATH"; ' if program_folder else ""
    for step in job.arm.options.get(key, ()):
        argv = ["sh", "-c", path + step.replace("{workdir}", job.sandbox.workdir)]
        command = Command(argv, timeout=STEP_SECONDS, env=agent.env, reach=agent.reach)
        with job.journal.clock.paused(since=time.monotonic()):
            outcome = await job.sandbox.run(command)
        text = shorten(outcome.text, 2000)
        job.journal.note(key, command=step, exit_code=outcome.exit_code, text=text)
        if not outcome.ok and key == "pre":  # The arm is not what the user meant it to be.
            raise TrialError("sandbox_error", f"the pre command `{step}` failed: {text}")
        if not outcome.ok:
            job.journal.flags.add("post_failed")


class _Lines:
    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        self.data = bytearray()
        self._on_line = on_line
        self._start = 0

    def feed(self, chunk: bytes) -> None:
        self.data += chunk
        if b"\n" in chunk:
            end = self.data.rindex(b"\n")
            for line in bytes(self.data[self._start : end]).split(b"\n"):
                self._on_line(line)
            self._start = end + 1

    def close(self) -> None:
        if self._start < len(self.data):
            self._on_line(bytes(self.data[self._start :]))
