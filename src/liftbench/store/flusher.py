"""Gets the store's commits onto the disk, in the background."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

_SECONDS_BETWEEN_FLUSHES = 0.05  # A flush holds up the writes of other trials.


class Flusher(ExitStack):
    """Flushes SQLite's write-ahead log in a thread, so that no trial waits for the disk.

    This flush is all that `synchronous = FULL` would add to a commit.
    """

    def __init__(self, log: Path) -> None:
        super().__init__()
        self.fault: OSError | None = None
        # Closing a file releases the process's locks on it, but SQLite holds none on this one.
        self._log = self.enter_context(log.open("rb", buffering=0))
        self._thread = self.enter_context(ThreadPoolExecutor(1))
        self._last: Future[None] | None = None
        self._is_ending = threading.Event()

    def request(self) -> None:
        """Schedule a flush, unless one is yet to begin, which will cover all commits so far."""
        if not self._last or self._last.running() or self._last.done():
            self._last = self._thread.submit(self._flush)

    def wait(self) -> None:
        self._is_ending.set()
        if self._last:
            self._last.result()

    def _flush(self) -> None:
        try:
            os.fsync(self._log)
        except OSError as error:
            self.fault = error
        self._is_ending.wait(_SECONDS_BETWEEN_FLUSHES)
