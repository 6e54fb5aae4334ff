"""Starts a process, holds it to its limits and ends its whole tree.

Free disk space is watched too, as a command that meets a full disk fails just like a wrong one.
"""

import asyncio
import os
import re
import shutil
import signal
import time
from asyncio.subprocess import SubprocessStreamProtocol
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import cast

import psutil

from liftbench.core.errors import TrialError
from liftbench.core.experiment import Limits
from liftbench.core.profile import MemorySample
from liftbench.core.sandbox import Command, Limit, Outcome, Process
from liftbench.sandboxes.scratch import LABEL, kill_labelled

_CHUNK = 2**16
_WATCH_SECONDS = 0.1
LEAST_FREE_BYTES = 2**20
_TIGHT_BYTES = 2 * 2**30
_BYTES_BETWEEN_LOOKS = 128 * 2**20
"""About how much can be written between two checks."""
_NO_SPACE = re.compile(rb"[Nn]o space left on device")
_WRAPPERS = ("bwrap", "sh", "bash", "dash")
"""They end when their program does. Ended first, they would take it along before it is done."""
_seen_full: Counter[int] = Counter()
"""Counts per device, as one sandbox can fill a disk and be gone between another's checks."""


class _Protocol(SubprocessStreamProtocol):
    """Signals the process's exit at once, even if its pipes are still open.

    asyncio's own wait() also waits for the pipes, which a stray child can hold for ever.
    """

    def __init__(self) -> None:
        super().__init__(limit=_CHUNK, loop=asyncio.get_running_loop())
        self.exited = asyncio.Event()

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()


class HostProcess:
    def __init__(self, transport: asyncio.SubprocessTransport, protocol: _Protocol) -> None:
        self._transport = transport
        self._exited = protocol.exited
        self.pid = transport.get_pid()
        self.label: str | None = None
        self.stdin = cast(asyncio.StreamWriter, protocol.stdin)
        self.stdout = cast(asyncio.StreamReader, protocol.stdout)
        self.stderr = cast(asyncio.StreamReader, protocol.stderr)

    async def wait(self) -> int:
        await self._exited.wait()
        return cast(int, self._transport.get_returncode())

    def tree(self) -> list[psutil.Process]:
        if not self._exited.is_set():
            with suppress(psutil.Error):
                root = psutil.Process(self.pid)
                return [root, *root.children(recursive=True)]
        return []

    async def footprint(self) -> MemorySample:
        return await RunningProcesses([self]).footprint()

    async def terminate(self) -> None:
        for process in self.tree():
            with suppress(psutil.Error):
                if process.name() not in _WRAPPERS:
                    process.terminate()

    def kill(self) -> None:
        for process in self.tree():
            with suppress(psutil.Error):
                process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        if self.label:
            kill_labelled(self.label)
            self.label = None


class RunningProcesses(set[HostProcess]):
    """The commands that a sandbox is running now, for --profile."""

    async def finish(self, process: HostProcess, command: Command, limits: Limits) -> Outcome:
        self.add(process)
        try:
            return await finish(process, command, limits)
        finally:
            self.remove(process)

    async def footprint(self) -> MemorySample:
        """The memory that the processes and their descendants use.

        It runs in a thread, as finding children reads every process and would delay timed calls.
        """

        def measure(roots: list[HostProcess]) -> MemorySample:
            total = MemorySample()
            for process in (process for root in roots for process in root.tree()):
                with suppress(psutil.Error):
                    info = process.memory_info()
                    total += MemorySample(info.rss, info.vms)
            return total

        return await asyncio.to_thread(measure, list(self))


@asynccontextmanager
async def started(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: Path | None = None,
    label: str | None = None,
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[HostProcess]:
    """Starts a process, and kills it and its descendants when the context ends.

    A sandbox with a process namespace needs no `label`: its tree ends with it.
    """
    spawn = asyncio.get_running_loop().subprocess_exec(
        _Protocol,
        *argv,
        env={**env, LABEL: label} if label else env,
        cwd=cwd,
        start_new_session=True,
        pass_fds=pass_fds,
    )
    # Cancelled, asyncio would kill the process alone, then wait for pipes that its children hold.
    spawning, cancelled = asyncio.create_task(spawn), None
    while not spawning.done():
        try:
            await asyncio.wait([spawning])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled and (spawning.cancelled() or spawning.exception()):
        raise cancelled
    transport, protocol = spawning.result()
    process = HostProcess(transport, protocol)
    process.label = label
    try:
        if cancelled:
            raise cancelled
        yield process
    finally:
        process.kill()
        try:
            async with asyncio.timeout(5):
                await process.wait()
        finally:
            transport.close()


class CappedOutput:
    """A command's two streams, which together hold at most its `max_output`."""

    def __init__(self, command: Command, on_overflow: Callable[[], None] = lambda: None) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.overflowed = False
        self._command, self._on_overflow = command, on_overflow

    def keep(self, data: bytes, *, is_stdout: bool) -> None:
        kept = data[: self._command.max_output - len(self.stdout) - len(self.stderr)]
        (self.stdout if is_stdout else self.stderr).extend(kept)
        if is_stdout and kept and self._command.on_stdout:
            self._command.on_stdout(kept)
        if len(kept) < len(data):
            self.overflowed = True
            self._on_overflow()

    async def read_from(self, process: Process) -> None:
        async def read(stream: asyncio.StreamReader) -> None:
            while chunk := await stream.read(_CHUNK):
                self.keep(chunk, is_stdout=stream is process.stdout)

        await asyncio.gather(read(process.stdout), read(process.stderr))

    def outcome(self, exit_code: int, limit: Limit | None) -> Outcome:
        limit = limit or ("output" if self.overflowed else None)
        return Outcome(exit_code, bytes(self.stdout), bytes(self.stderr), limit)


async def finish(process: HostProcess, command: Command, limits: Limits) -> Outcome:
    """Feeds a process, collects its output and ends it at the first limit that it passes."""
    passed: list[Limit] = []

    def stop(limit: Limit) -> None:
        if not passed:
            passed.append(limit)
            process.kill()

    async def watch() -> None:
        while not passed:
            await asyncio.sleep(_WATCH_SECONDS)
            if limit := _passed_limit(_recent_tree(process.pid), limits):
                stop(limit)

    if command.on_start:
        command.on_start(process.stdin)
    else:
        process.stdin.write(command.stdin)
        process.stdin.close()
    output = CappedOutput(command, lambda: stop("output"))
    reader = asyncio.create_task(output.read_from(process))
    watcher = asyncio.create_task(watch())
    try:
        try:
            async with asyncio.timeout(command.timeout):
                await process.wait()
        except TimeoutError:
            stop("timeout")
        exit_code = await process.wait()
        process.kill()
        await asyncio.wait([reader], timeout=5)
    finally:
        for task in (reader, watcher):
            task.cancel()
    return output.outcome(exit_code, passed[0] if passed else None)


@lru_cache(maxsize=1)
def _children(tick: int) -> dict[int, list[psutil.Process]]:
    """The machine's processes by parent id, cached for a `tick` so that all watchers share them."""
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process)
    return children


def _listed_children(pid: int) -> Iterator[int]:
    """A process's children from Linux's /proc, far cheaper than a scan of all processes."""
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                yield from map(int, (thread / "children").read_bytes().split())


def _recent_tree(pid: int) -> list[psutil.Process]:
    if not Path("/proc/thread-self/children").exists():
        return _tree_among_all(pid)
    tree, waiting = [], [pid]
    while waiting:
        with suppress(psutil.Error):
            tree.append(psutil.Process(waiting.pop()))
            waiting += _listed_children(tree[-1].pid)
    return tree


def _tree_among_all(pid: int) -> list[psutil.Process]:
    children = _children(int(time.monotonic() / _WATCH_SECONDS))
    tree = [each for each in children.get(os.getpid(), ()) if each.pid == pid]
    for process in tree:
        tree += children.get(process.pid, ())
    return tree


def _passed_limit(tree: Sequence[psutil.Process], limits: Limits) -> Limit | None:
    """The limit on processes or memory that the tree exceeds, if any.

    We check limits ourselves, as rlimits count per process, exempt root and break Node.
    """
    if len(tree) > limits.max_processes:
        return "processes"
    allowed = limits.memory_mb * 2**20
    # Resident sizes are quick to read but count shared pages once per process.
    if _memory(tree, exact=False) > allowed and _memory(tree, exact=True) > allowed:
        return "memory"
    return None


def _memory(tree: Iterable[psutil.Process], *, exact: bool) -> int:
    total = 0
    for process in tree:
        with suppress(psutil.Error):
            # Only Linux shares pages out, and macOS tells the details to root alone.
            info = process.memory_full_info() if exact and psutil.LINUX else process.memory_info()
            total += getattr(info, "pss", info.rss)
    return total


@dataclass
class DiskWatch:
    """What is known of a disk while one command runs."""

    is_tight: bool = False
    """Whether there is so little room that it needs frequent checks."""
    was_nearly_full: bool = False
    """Whether free space changed fast enough to have run out between two checks."""
    has_failed_write: bool = False
    _last_free: dict[int, int] = field(default_factory=dict)
    """Keyed by the disk's size, as a container's folders may be on several disks."""

    def note_space(self, free: int, total: int) -> bool:
        """Records the free space, and returns whether the disk is full.

        Some file systems report no size, and never count as full.
        """
        if total and free < _TIGHT_BYTES:
            change = abs(self._last_free.get(total, free) - free)
            self.is_tight = True
            self.was_nearly_full |= free < max(_BYTES_BETWEEN_LOOKS, 2 * change)
        self._last_free[total] = free
        return free < LEAST_FREE_BYTES < total

    def note_output(self, *streams: bytes | bytearray) -> None:
        """Records whether the output reports a full disk.

        The message alone is no proof, since a command may only be showing a file that has it.
        """
        self.has_failed_write |= any(map(_NO_SPACE.search, streams))

    @property
    def was_briefly_full(self) -> bool:
        return self.was_nearly_full and self.has_failed_write


@asynccontextmanager
async def needing_room(folder: Path) -> AsyncIterator[DiskWatch]:
    """Raises if the folder's disk was seen full, though it may have room again by the end."""
    device = folder.stat().st_dev
    before, watch = _seen_full[device], DiskWatch()

    def was_full() -> bool:
        with suppress(OSError):  # An agent on the host can delete its folder.
            disk = shutil.disk_usage(folder)
            _seen_full[device] += watch.note_space(disk.free, disk.total)
        return _seen_full[device] > before

    async def until_full() -> None:
        while not was_full():
            await asyncio.sleep(_WATCH_SECONDS)

    full = TrialError("sandbox_error", f"the disk of {folder} is full; TMPDIR chooses another")
    if was_full():
        raise full
    watching = asyncio.create_task(until_full())
    try:
        yield watch
    finally:
        watching.cancel()
        is_spoilt = was_full() or watch.was_briefly_full
    if is_spoilt:
        raise full
