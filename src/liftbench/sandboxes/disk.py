"""Watches free disk space, as a command that meets a full disk fails just like a wrong one."""

import asyncio
import re
import shutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from liftbench.core.errors import TrialError

LEAST_FREE_BYTES = 2**20
_TIGHT_BYTES = 2 * 2**30
_BYTES_BETWEEN_LOOKS = 128 * 2**20
"""About how much can be written between two checks."""
_NO_SPACE = re.compile(rb"[Nn]o space left on device")
_WATCH_SECONDS = 0.1
_seen_full: Counter[int] = Counter()
"""Counts per device, as one sandbox can fill a disk and be gone between another's checks."""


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
        """Returns whether it is full. Some file systems report no size."""
        if total and free < _TIGHT_BYTES:
            change = abs(self._last_free.get(total, free) - free)
            self.is_tight = True
            self.was_nearly_full |= free < max(_BYTES_BETWEEN_LOOKS, 2 * change)
        self._last_free[total] = free
        return free < LEAST_FREE_BYTES < total

    def note_output(self, *streams: bytes | bytearray) -> None:
        """The message alone is no proof, since a command may only be showing a file that has it."""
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
