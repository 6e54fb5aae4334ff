"""A run's events as they happen, for `tail -f` and for what a killed run was doing."""

import json
from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path

from liftbench.core.journal import Event

TrialKey = tuple[str, str, int]
"""The task, arm and attempt."""


class LiveLog(ExitStack):
    """The file is removed when the run ends normally, as the store then holds every event."""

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
