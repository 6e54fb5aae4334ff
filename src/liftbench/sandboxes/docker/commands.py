"""Runs commands in a sandbox's container, holds them to their limits and ends their processes."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from shlex import join, quote

from liftbench.core.experiment import Limits
from liftbench.core.sandbox import Command, Limit, Outcome
from liftbench.sandboxes.docker.container import Container
from liftbench.sandboxes.docker.engine import (
    KILLED,
    POLL_SECONDS,
    STDOUT,
    Channel,
    Engine,
    EngineError,
)
from liftbench.sandboxes.docker.supervisor import ProcessState, Supervisor
from liftbench.sandboxes.process import CappedOutput, DiskWatch

_WATCH_SECONDS = 0.1
_DISK_SECONDS = 0.5
_START_SECONDS = 120
_ENDING_SECONDS = 30
_LAST_OUTPUT_SECONDS = 5


class _Output(CappedOutput):
    """A command's output, less the first line of stdout, which gives its process id."""

    def __init__(self, command: Command) -> None:
        super().__init__(command)
        self.pid = 0
        self.begun = asyncio.Event()

    async def collect(self, channel: Channel) -> None:
        try:
            while piece := await channel.read():
                stream, data = piece
                if stream == STDOUT and not self.begun.is_set():
                    first, _, rest = data.partition(b"\n")
                    self.pid, data = (int(first), rest) if first.isdigit() else (0, data)
                    self.begun.set()
                self.keep(data, is_stdout=stream == STDOUT)
        finally:
            self.begun.set()


class _Execution:
    """One command that is being run in a container through `docker exec`."""

    def __init__(self, engine: Engine, command: Command, container: str, user: str, workdir: str):
        self.output = _Output(command)
        self.reading: asyncio.Task[None] | None = None
        self._engine = engine
        self._channel: Channel | None = None
        self._id = ""
        # Not cancelled with us: the engine would start it after we had tried to kill it.
        self.starting = asyncio.create_task(self._start(command, container, user, workdir))

    async def _start(self, command: Command, container: str, user: str, workdir: str) -> None:
        engine = self._engine
        feed = bool(command.stdin) and not engine.can_close_input
        # The shell enters the workspace, so that one made unusable is the command's failure.
        run = f'head -c {len(command.stdin)} | "$@"' if feed else 'exec "$@"'
        argv = ["/bin/sh", "-c", f"echo $$; cd {quote(workdir)} && {run}", "sh", *command.argv]
        self._id, self._channel = await engine.start_exec(
            container, argv, user, command.env, has_input=bool(command.stdin or command.on_start)
        )
        self.reading = asyncio.create_task(self.output.collect(self._channel))
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                await self.output.begun.wait()
        if not self.output.pid:
            why = (self.output.stdout + self.output.stderr).decode(errors="replace").strip()
            raise EngineError(f"a command could not be started: {why or 'no reason given'}")
        if command.on_start:
            command.on_start(self._channel)
        elif command.stdin:
            self._channel.write(command.stdin)
            if not feed:
                self._channel.close()

    async def leave_streams(self) -> None:
        """Stops reading after a while, as a background process may hold the streams open."""
        assert self.reading
        if not (await asyncio.wait([self.reading], timeout=_LAST_OUTPUT_SECONDS))[0]:
            self.reading.cancel()

    async def exit_code(self) -> int:
        """Waits for the last output, and returns the exit code. The processes must be gone."""
        assert self.reading and self._channel
        try:
            async with asyncio.timeout(_ENDING_SECONDS):
                while not (await asyncio.wait([self.reading], timeout=POLL_SECONDS))[0]:
                    self._channel.drop_unread_input()
                if not self.reading.cancelled():
                    self.reading.result()
                return await self._engine.exec_exit_code(self._id)
        except TimeoutError as error:
            raise EngineError("a command did not end when it was killed") from error

    def disconnect(self) -> None:
        if self.reading:
            self.reading.cancel()
        if self._channel:
            self._channel.disconnect()


class _DiskCheck:
    """Watches the engine's disk during one command."""

    def __init__(self, engine: Engine, shell: Supervisor, *folders: str) -> None:
        self._engine, self._shell, self._folders = engine, shell, ("/", *folders)
        self._times_full = engine.times_seen_full
        self._disk = DiskWatch()
        self._checked_at = time.monotonic()

    async def check_if_due(self) -> None:
        """Checks the disk if it is time: less often with ample room, as it starts a process."""
        pause = _WATCH_SECONDS if self._disk.is_tight else _DISK_SECONDS
        if time.monotonic() - self._checked_at >= pause:
            await self._check()

    async def require(self, output: _Output | None = None) -> None:
        """Raises if any sandbox saw the disk full, as the one that filled it may be gone."""
        await self._check()
        if output:
            self._disk.note_output(output.stdout, output.stderr)
        if self._engine.times_seen_full > self._times_full or self._disk.was_briefly_full:
            raise EngineError("the engine's disk is full")

    async def _check(self) -> None:
        if await self._shell.is_full(self._disk, *self._folders):
            self._engine.times_seen_full += 1
        self._checked_at = time.monotonic()


@dataclass
class Commands:
    """Runs commands in one sandbox's container, under the supervisor and within the limits."""

    _engine: Engine
    _shell: Supervisor
    user: str
    workdir: str
    _limits: Limits

    def __post_init__(self) -> None:
        self._running = 0
        self._memory_kills = 0
        self._clearing = asyncio.Lock()

    async def run(self, command: Command, user: str | None = None) -> Outcome:
        disk = _DiskCheck(self._engine, self._shell, self.workdir)
        await disk.require()
        async with self._clearing:
            self._running += 1
        execution = self._begin(command, user)
        output, kills_before = execution.output, self._memory_kills
        try:
            try:
                await asyncio.shield(execution.starting)
                limit = await self._watch(execution, command.timeout, kills_before, disk)
            finally:
                await self._engine.shielded(self._end(execution))
            exit_code = await execution.exit_code()
        finally:
            execution.starting.add_done_callback(lambda _: execution.disconnect())
        await disk.require(output)
        if limit is None and self._memory_kills > kills_before:
            limit = "memory"
        return output.outcome(exit_code, limit)

    def _begin(self, command: Command, user: str | None) -> _Execution:
        return _Execution(self._engine, command, self._shell.name, user or self.user, self.workdir)

    async def create(self, path: str, content: bytes, owner: tuple[int, int]) -> bool:
        """Has the supervisor write a file. False if that fails, or if any command is running.

        The supervisor is root, so it writes only while no command could put a link there.
        """
        async with self._clearing:
            return not self._running and await self._shell.create(path, content, owner)

    async def remove(self, paths: Sequence[str]) -> None:
        """Removes paths as root, whoever the commands run as."""
        if complaint := await self._shell.ask(join(["rm", "-rf", "--", *paths])):
            raise EngineError(f"a copy of the project cannot be removed: {complaint[-300:]}")

    async def _watch(
        self, execution: _Execution, timeout: float | None, kills_before: int, disk: _DiskCheck
    ) -> Limit | None:
        """Waits until the command exits or passes a limit. Children may keep its streams open."""
        assert execution.reading
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    if (await asyncio.wait([execution.reading], timeout=_WATCH_SECONDS))[0]:
                        return None
                    if execution.output.overflowed:
                        return "output"
                    state = self._note(await self._shell.look(execution.output.pid))
                    if (limit := self._passed_limit(state, kills_before)) or not state.is_running:
                        return limit
                    await disk.check_if_due()
        return "timeout"

    def _passed_limit(self, state: ProcessState, kills_before: int) -> Limit | None:
        if state.memory_kills > kills_before:
            return "memory"
        return "processes" if state.processes > self._limits.max_processes else None

    async def _end(self, execution: _Execution) -> None:
        await asyncio.gather(execution.starting, return_exceptions=True)
        async with self._clearing:
            self._running -= 1
            if self._running:
                # A process that left its group cannot be told from those of other commands.
                if pid := execution.output.pid:
                    self._note(await self._shell.kill(pid))
                return
            await self.end_all()

    async def end_all(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENDING_SECONDS):
                while self._note(await self._shell.kill(None)).processes > 0:
                    await asyncio.sleep(POLL_SECONDS)

    def _note(self, state: ProcessState) -> ProcessState:
        self._memory_kills = state.memory_kills
        return state


class LastingCommands(Commands):
    """Commands whose background processes keep running, unless the command is cut short."""

    async def run(self, command: Command, user: str | None = None) -> Outcome:
        disk = _DiskCheck(self._engine, self._shell)  # A task's own tmpfs is the agent's to fill.
        execution = self._begin(command, user)
        output, kills_before, has_exited = execution.output, self._memory_kills, False
        try:
            try:
                await asyncio.shield(execution.starting)
                limit = await self._watch(execution, command.timeout, kills_before, disk)
                has_exited = limit is None
            finally:
                if not has_exited:
                    await self._engine.shielded(self._end(execution))
            await execution.leave_streams()
            exit_code = await execution.exit_code()
        finally:
            execution.starting.add_done_callback(lambda _: execution.disconnect())
        await disk.require(output)
        if has_exited and not output.overflowed and exit_code == KILLED:
            state = self._note(await self._shell.look(0))
            limit = "memory" if state.memory_kills > kills_before else None
        return output.outcome(exit_code, limit)

    async def create(self, path: str, content: bytes, owner: tuple[int, int]) -> bool:
        return False  # Something may always be running.

    def _passed_limit(self, state: ProcessState, kills_before: int) -> Limit | None:
        return None  # Other commands may hold the memory and processes, so the kernel limits them.

    async def _end(self, execution: _Execution) -> None:
        await asyncio.gather(execution.starting, return_exceptions=True)
        if pid := execution.output.pid:
            await self._shell.kill(pid)


@asynccontextmanager
async def started_inside(
    engine: Engine,
    container: str,
    argv: Sequence[str],
    user: str | None = None,
    env: Mapping[str, str] | None = None,
) -> AsyncIterator[Container]:
    """Starts an unsupervised program in a container. On exit only its streams are closed."""
    exec_id, channel = await engine.start_exec(container, argv, user, env or {})

    async def exit_code() -> int:
        await asyncio.wait([pumping])
        with suppress(EngineError, TypeError):
            return await engine.exec_exit_code(exec_id)
        return KILLED

    exited = asyncio.create_task(exit_code())
    process = Container(engine, container, channel, exited)
    pumping = asyncio.create_task(process.pump())
    try:
        yield process
    finally:
        exited.cancel()
        pumping.cancel()
        channel.disconnect()


async def execute(engine: Engine, container: str, command: Command, user: str | None) -> Outcome:
    """Runs a command in a container that has no supervisor, and perhaps no shell."""
    output = CappedOutput(command)
    async with started_inside(engine, container, command.argv, user, command.env) as process:
        process.stdin.write(command.stdin)
        if engine.can_close_input:
            process.stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(command.timeout):
                await output.read_from(process)
                return output.outcome(await process.wait(), None)
    return output.outcome(KILLED, "timeout")
