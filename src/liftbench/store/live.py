"""Follows a run while it is going: its events as they happen, and the store opened read-only."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path

from liftbench.core.errors import UsageError
from liftbench.core.journal import Event
from liftbench.store.sqlite import Store

TrialKey = tuple[str, str, int]
"""The task, arm and attempt."""


class LiveLog(ExitStack):
    """Appends a run's events to a JSON Lines file as they happen, for others to follow.

    The file is removed when the run ends, as the store then holds every event.
    """

    def __init__(self, home: Path, run_id: str) -> None:
        super().__init__()
        path = home / "live" / f"{run_id}.jsonl"
        self._file: FileIO | None = None
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            self._file = self.enter_context(path.open("ab", buffering=0))
            self.callback(path.unlink, missing_ok=True)

    def write(self, event: Event) -> None:
        if self._file:
            with suppress(OSError):  # A full disk is reported when the trial is stored.
                self._file.write(json.dumps(event).encode() + b"\n")


class LogTail:
    """Reads each line of a live log once."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self._events: dict[TrialKey, list[Event]] = defaultdict(list)

    def read(self, ended: Collection[TrialKey]) -> dict[TrialKey, list[Event]]:
        for key in [key for key in self._events if key in ended]:
            del self._events[key]
        with suppress(FileNotFoundError), self._path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):  # It is being written.
                    break
                self._offset += len(line)
                with suppress(ValueError):  # A full disk leaves half a line.
                    event = json.loads(line)
                    if (key := (event["task"], event["arm"], event["attempt"])) not in ended:
                        self._events[key].append(event)
        return dict(self._events)


class ReadOnlyStore(Store):
    """A store whose connection is read-only, so SQLite itself refuses any write."""

    def __init__(self, home: Path) -> None:
        ExitStack.__init__(self)
        self.path, self.artifacts = home / "store.sqlite", home / "artifacts"
        self._locks, self._live = home / "locks", home / "live"
        self._tails: dict[str, LogTail] = {}
        with self._reporting_errors():
            self._db = sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True, timeout=60)
            self.callback(self._db.close)
            self.is_made = self._db.execute("PRAGMA user_version").fetchone() != (0,)
            if self.is_made:
                self._prepare()

    def stamp(self, run_id: str) -> tuple[object, ...] | None:
        """A value that changes whenever the run does. None if there is no such run."""
        query = (
            "SELECT family, record, count(trial), max(trial) FROM runs"
            " LEFT JOIN results ON run = id WHERE id = ? GROUP BY id"
        )
        with self._reporting_errors():
            row = self._db.execute(query, (run_id,)).fetchone()
            return row and (*row, self.spent(row[0]), self.is_going(run_id))

    def is_going(self, run_id: str) -> bool:
        """Whether the run is in progress: it has a live log, and holds its family's lock.

        The log alone does not tell, since a killed run leaves it behind.
        """
        if not self._log(run_id).exists():
            return False
        query = (
            "SELECT id, family FROM runs WHERE family = (SELECT family FROM runs WHERE id = ?)"
            " ORDER BY rowid DESC"
        )
        newest, family = self._db.execute(query, (run_id,)).fetchone()
        if newest != run_id:
            return False
        with suppress(UsageError), self.claim(family):
            return False
        return True

    def log_size(self, run_id: str) -> int:
        with suppress(FileNotFoundError):
            return self._log(run_id).stat().st_size
        return 0

    def under_way(self, run_id: str, ended: Collection[TrialKey]) -> dict[TrialKey, list[Event]]:
        """The events so far of each trial that has begun and is not among `ended`."""
        return self._tails.setdefault(run_id, LogTail(self._log(run_id))).read(ended)

    def _log(self, run_id: str) -> Path:
        return self._live / f"{run_id}.jsonl"
