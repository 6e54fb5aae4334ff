"""Runs commands in a sandbox's container, holds them to their limits and ends their processes."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from shlex import join, quote

from liftbench.core.experiment import Limits
from liftbench.core.sandbox import Command, Limit, Outcome
from liftbench.sandboxes.disk import DiskWatch
from liftbench.sandboxes.docker.engine import STDOUT, Channel, Engine, EngineError
from liftbench.sandboxes.docker.supervisor import Sight, Supervisor

_WATCH_SECONDS = 0.1
_DISK_SECONDS = 0.5
_START_SECONDS = 120
_ENDING_SECONDS = 30
_PAUSE_SECONDS = 0.005
_LAST_OUTPUT_SECONDS = 5
_KILLED = 137


class _Output:
    """A command's streams. The first line is not the command's: it is its process id."""

    def __init__(self, command: Command) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.pid = 0
        self.overflowed = False
        self.begun = asyncio.Event()
        self._command = command

    async def collect(self, channel: Channel) -> None:
        try:
            while piece := await channel.read():
                stream, data = piece
                if stream == STDOUT and not self.begun.is_set():
                    first, _, rest = data.partition(b"\n")
                    self.pid, data = (int(first), rest) if first.isdigit() else (0, data)
                    self.begun.set()
                self._keep(stream, data)
        finally:
            self.begun.set()

    def _keep(self, stream: int, data: bytes) -> None:
        room = self._command.max_output - len(self.stdout) - len(self.stderr)
        self.overflowed |= len(data) > room
        (self.stdout if stream == STDOUT else self.stderr).extend(data[:room])
        if stream == STDOUT and self._command.on_stdout and data[:room]:
            self._command.on_stdout(data[:room])


class _Execution:
    def __init__(self, engine: Engine, command: Command) -> None:
        self.output = _Output(command)
        self.reading: asyncio.Task[None] | None = None
        self._engine = engine
        self._command = command
        self._channel: Channel | None = None
        self._id = ""

    async def start(self, container: str, user: str, workdir: str) -> None:
        command, engine = self._command, self._engine
        feed = bool(command.stdin) and not engine.can_close_input
        # The shell enters the workspace, so that one made unusable is the command's failure.
        run = f'head -c {len(command.stdin)} | "$@"' if feed else 'exec "$@"'
        config = {
            "Cmd": ["/bin/sh", "-c", f"echo $$; cd {quote(workdir)} && {run}", "sh", *command.argv],
            "Env": [f"{name}={value}" for name, value in command.env.items()],
            "User": user,
            "AttachStdin": bool(command.stdin),
            "AttachStdout": True,
            "AttachStderr": True,
        }
        self._id = (await engine.call("POST", f"containers/{container}/exec", config))["Id"]
        start = json.dumps({"Detach": False, "Tty": False}).encode()
        self._channel = await engine.attach(f"exec/{self._id}/start", start)
        self.reading = asyncio.create_task(self.output.collect(self._channel))
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                await self.output.begun.wait()
        if not self.output.pid:
            why = (self.output.stdout + self.output.stderr).decode(errors="replace").strip()
            raise EngineError(f"a command could not be started: {why or 'no reason given'}")
        if command.stdin:
            self._channel.write(command.stdin)
            if not feed:
                self._channel.close()

    async def leave_streams(self) -> None:
        """A process that it left may hold them open."""
        assert self.reading
        if not (await asyncio.wait([self.reading], timeout=_LAST_OUTPUT_SECONDS))[0]:
            self.reading.cancel()

    async def exit_code(self) -> int:
        """Call it when its processes are gone."""
        assert self.reading and self._channel
        try:
            async with asyncio.timeout(_ENDING_SECONDS):
                while not (await asyncio.wait([self.reading], timeout=_PAUSE_SECONDS))[0]:
                    self._channel.drop_unread_input()
                if not self.reading.cancelled():
                    self.reading.result()
                while (state := await self._engine.call("GET", f"exec/{self._id}/json"))["Running"]:
                    await asyncio.sleep(_PAUSE_SECONDS)
        except TimeoutError as error:
            raise EngineError("a command did not end when it was killed") from error
        return int(state["ExitCode"])

    def disconnect(self) -> None:
        if self.reading:
            self.reading.cancel()
        if self._channel:
            self._channel.disconnect()


class _Room:
    """Watches the engine's disk during one command."""

    def __init__(self, engine: Engine, keeper: Supervisor, *folders: str) -> None:
        self._engine, self._keeper, self._folders = engine, keeper, ("/", *folders)
        self._times_full = engine.times_seen_full
        self._disk = DiskWatch()
        self._looked_at = time.monotonic()

    async def look_if_due(self) -> None:
        """Each look starts a process, so a disk with plenty of room gets fewer."""
        pause = _WATCH_SECONDS if self._disk.is_tight else _DISK_SECONDS
        if time.monotonic() - self._looked_at >= pause:
            await self._look()

    async def require(self, output: _Output | None = None) -> None:
        """What other sandboxes saw counts too, as one that filled the disk is soon gone."""
        await self._look()
        if output:
            self._disk.note_output(output.stdout, output.stderr)
        if self._engine.times_seen_full > self._times_full or self._disk.was_briefly_full:
            raise EngineError("the engine's disk is full")

    async def _look(self) -> None:
        if await self._keeper.is_full(self._disk, *self._folders):
            self._engine.times_seen_full += 1
        self._looked_at = time.monotonic()


class Commands:
    def __init__(
        self, engine: Engine, keeper: Supervisor, user: str, workdir: str, limits: Limits
    ) -> None:
        self.workdir = workdir
        self._engine = engine
        self._keeper = keeper
        self.user = user
        self._limits = limits
        self._running = 0
        self._memory_kills = 0
        self._clearing = asyncio.Lock()

    async def run(self, command: Command, user: str | None = None) -> Outcome:
        room = _Room(self._engine, self._keeper, self.workdir)
        await room.require()
        execution = _Execution(self._engine, command)
        output = execution.output
        async with self._clearing:
            self._running += 1
        kills_before = self._memory_kills
        # Not cancelled with us: the engine would start it after we had tried to kill it.
        starting = asyncio.create_task(
            execution.start(self._keeper.name, user or self.user, self.workdir)
        )
        try:
            try:
                await asyncio.shield(starting)
                limit = await self._watch(execution, command.timeout, kills_before, room)
            finally:
                await self._engine.to_the_end(self._end(starting, output))
            exit_code = await execution.exit_code()
        finally:
            starting.add_done_callback(lambda _: execution.disconnect())
        await room.require(output)
        if limit is None and self._memory_kills > kills_before:
            limit = "memory"
        elif limit is None and output.overflowed:
            limit = "output"
        return Outcome(exit_code, bytes(output.stdout), bytes(output.stderr), limit)

    async def create(self, path: str, content: bytes, owner: tuple[int, int]) -> bool:
        """The keeper is root, so only while nothing runs that could put a link in the way."""
        async with self._clearing:
            return not self._running and await self._keeper.create(path, content, owner)

    async def remove(self, paths: Sequence[str]) -> None:
        """As root, whoever the commands run as."""
        if complaint := await self._keeper.ask(join(["rm", "-rf", "--", *paths])):
            raise EngineError(f"a copy of the project cannot be removed: {complaint[-300:]}")

    async def _watch(
        self, execution: _Execution, timeout: float | None, kills_before: int, room: _Room
    ) -> Limit | None:
        """Until it exits or passes a limit. A child may hold its streams open for longer."""
        assert execution.reading
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    if (await asyncio.wait([execution.reading], timeout=_WATCH_SECONDS))[0]:
                        return None
                    if execution.output.overflowed:
                        return "output"
                    sight = self._note(await self._keeper.look(execution.output.pid))
                    if sight.memory_kills > kills_before:
                        return "memory"
                    if sight.processes > self._limits.max_processes:
                        return "processes"
                    if not sight.is_running:
                        return None
                    await room.look_if_due()
        return "timeout"

    async def _end(self, starting: asyncio.Task[None], output: _Output) -> None:
        await asyncio.gather(starting, return_exceptions=True)
        async with self._clearing:
            self._running -= 1
            if self._running:
                # What has left its group cannot be told from the other commands' processes.
                if output.pid:
                    self._note(await self._keeper.kill(output.pid))
                return
            await self.end_all()

    async def end_all(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENDING_SECONDS):
                while self._note(await self._keeper.kill(None)).processes > 0:
                    await asyncio.sleep(_PAUSE_SECONDS)

    def _note(self, sight: Sight) -> Sight:
        self._memory_kills = sight.memory_kills
        return sight


class LastingCommands(Commands):
    """What a command started runs on, unless the command is cut short."""

    async def run(self, command: Command, user: str | None = None) -> Outcome:
        execution = _Execution(self._engine, command)
        output, has_exited = execution.output, False
        room = _Room(self._engine, self._keeper)  # A task's own tmpfs is the agent's to fill.
        kills_before = self._memory_kills
        starting = asyncio.create_task(
            execution.start(self._keeper.name, user or self.user, self.workdir)
        )
        try:
            try:
                await asyncio.shield(starting)
                limit = await self._await_exit(execution, command.timeout, room)
                has_exited = limit is None
            finally:
                if not has_exited:
                    await self._engine.to_the_end(self._end(starting, output))
            await execution.leave_streams()
            exit_code = await execution.exit_code()
        finally:
            starting.add_done_callback(lambda _: execution.disconnect())
        await room.require(output)
        if has_exited and output.overflowed:
            limit = "output"
        elif has_exited and exit_code == _KILLED:
            sight = self._note(await self._keeper.look(0))
            limit = "memory" if sight.memory_kills > kills_before else None
        return Outcome(exit_code, bytes(output.stdout), bytes(output.stderr), limit)

    async def create(self, path: str, content: bytes, owner: tuple[int, int]) -> bool:
        return False  # Something may always be running.

    async def _await_exit(
        self, execution: _Execution, timeout: float | None, room: _Room
    ) -> Limit | None:
        """Memory and processes are the kernel's to limit: another command may be using them."""
        assert execution.reading
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (await asyncio.wait([execution.reading], timeout=_WATCH_SECONDS))[0]:
                    if execution.output.overflowed:
                        return "output"
                    if not self._note(await self._keeper.look(execution.output.pid)).is_running:
                        break
                    await room.look_if_due()
                return None
        return "timeout"

    async def _end(self, starting: asyncio.Task[None], output: _Output) -> None:
        await asyncio.gather(starting, return_exceptions=True)
        if output.pid:
            await self._keeper.kill(output.pid)
