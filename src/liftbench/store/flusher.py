"""Flushes SQLite's log to disk in a thread, so that no trial waits for another's flush."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path


class Flusher:
    """With a write-ahead log, this flush is all that `synchronous = FULL` adds to a commit."""

    def __init__(self, database: Path) -> None:
        self._log = Path(f"{database.resolve()}-wal")
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None
        self._fault: OSError | None = None

    def request(self) -> None:
        """A flush that is yet to begin covers all commits so far."""
        if not self._last or self._last.running() or self._last.done():
            self._last = self._thread.submit(self._flush)

    def check(self) -> None:
        """Raise the fault of an earlier flush, once."""
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    def close(self) -> None:
        self._thread.shutdown()

    def _flush(self) -> None:
        try:
            # SQLite has no lock on this file, which closing it here would release.
            with self._log.open("rb", buffering=0) as log:
                os.fsync(log)
        except FileNotFoundError:
            pass  # A store that was restored from a dump has none, and each commit flushes.
        except OSError as error:
            self._fault = error
