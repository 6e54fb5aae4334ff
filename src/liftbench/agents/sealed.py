"""Runs an agent's own program in its sandbox, with the gateway as its only way out."""

import asyncio
import shlex
import time
from collections.abc import Callable, Mapping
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
    if stack := job.task.stack:
        if stack.online:  # It has a network of its own, as its task expects.
            return {}
        direct = [name for each in stack.sidecars for name in stack.host_names(each)]
    return proxy_variables(job.gateway.token, job.gateway.proxy_port, direct)


class SealedProgram:
    """An agent's program, with the arm's `pre` commands before it and its `post` commands after."""

    def __init__(self, job: Job, env: Mapping[str, str], folder: str | None = None) -> None:
        """`folder` goes on the PATH of `pre` and `post`, so that they can call the program too."""
        assert job.gateway and job.sandbox
        self._job, self._gateway, self._sandbox = job, job.gateway, job.sandbox
        self._env = {**_proxy_variables(job), **env, **job.arm.env}
        self._ports = (job.gateway.port, job.gateway.proxy_port)
        self._path = f'PATH={shlex.quote(folder)}:"$PATH"; ' if folder else ""

    async def run_pre(self) -> None:
        await self._run_commands("pre")
        if self._job.arm.options.get("pre"):
            with self._job.journal.clock.paused(since=time.monotonic()):
                await self._job.end_set_up()

    async def run_post(self) -> None:
        await self._run_commands("post")

    async def run(self, command: Command, on_line: Callable[[bytes], None]) -> Outcome:
        """Run the program, and pass each line of its stdout to `on_line`.

        Its stdout is kept as the trial's raw events, even past a time limit. A refusal by the
        gateway or a sandbox's limit is raised. The caller judges the exit code.
        """
        journal, output = self._job.journal, _Lines(on_line)
        command = replace(
            command,
            env=self._env,
            reach=self._ports,
            on_stdout=output.feed,
            max_output=MAX_EVENT_BYTES,
        )
        running = asyncio.create_task(self._sandbox.run(command))
        refused = asyncio.create_task(self._gateway.ended.wait())
        try:
            await asyncio.wait([running, refused], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([running], timeout=_SECONDS_TO_WIND_UP)
        finally:
            refused.cancel()
            running.cancel()
            await asyncio.wait([running])
            output.close()
            journal.note("raw_events", artifact=journal.attach(bytes(output.data), ".log"))
        if self._gateway.ending:
            raise self._gateway.ending
        outcome = running.result()
        stderr = shorten(outcome.stderr.decode(errors="replace").strip(), 4000)
        journal.note("exit", exit_code=outcome.exit_code, stderr=stderr)
        if outcome.limit:
            raise TrialError(outcome.limit, f"the agent was stopped at its {outcome.limit} limit")
        return outcome

    async def _run_commands(self, key: str) -> None:
        journal = self._job.journal
        for line in self._job.arm.options.get(key, ()):
            argv = ["sh", "-c", self._path + line.replace("{workdir}", self._sandbox.workdir)]
            command = Command(argv, timeout=STEP_SECONDS, env=self._env, reach=self._ports)
            with journal.clock.paused(since=time.monotonic()):
                outcome = await self._sandbox.run(command)
            text = shorten(outcome.text, 2000)
            journal.note(key, command=line, exit_code=outcome.exit_code, text=text)
            # Without its set-up, the arm is not what the user meant it to be.
            if not outcome.ok and key == "pre":
                raise TrialError("sandbox_error", f"the pre command `{line}` failed: {text}")
            if not outcome.ok:
                journal.flags.add("post_failed")


class _Lines:
    """Collects chunks of output, and passes each complete line to a callback."""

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
