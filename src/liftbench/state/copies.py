"""A run's copies of state, and the teardowns that it still owes.

They lie in liftbench's home, which no server sees and which outlasts a restart of the machine. So
the next run can do the teardowns of one that was killed.
"""

import asyncio
import json
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from liftbench.core.text import is_secret_name
from liftbench.core.world import Host
from liftbench.sandboxes.scratch import remove_folder
from liftbench.state.commands import HostCommand, failure_of
from liftbench.state.fixture import Fixture
from liftbench.state.threads import in_thread

_TEARDOWN = ".teardown"
_MAX_TRIES = 4


class Copies(ExitStack):
    """A run's copies of fixtures, its trials' folders, and the teardowns that are still to run."""

    def __init__(self, host: Host) -> None:
        super().__init__()
        self._host = host
        (host.home / "states").mkdir(parents=True, exist_ok=True)
        self._root = Path(tempfile.mkdtemp(dir=host.home / "states")).resolve()
        self.enter_context(FileLock(self._root / "lock"))
        (self._root / "locked").touch()
        self.callback(clear_away, self._root, host.environ, host.warn)
        self._originals: dict[str, asyncio.Future[None]] = {}
        self._failed: list[Path] = []

    @classmethod
    def of(cls, host: Host) -> "Copies":
        if cls not in host.cache:
            host.cache[cls] = host.resources.enter_context(cls(host))
        copies: Copies = host.cache[cls]
        return copies

    async def original(self, fixture: Fixture) -> Path:
        """The run's own copy, which nothing changes. Trials' copies can share its data."""
        folder = self._root / fixture.digest
        if fixture.digest not in self._originals:
            copying = in_thread(fixture.copy_to, folder)
            self._originals[fixture.digest] = asyncio.ensure_future(copying)
        await asyncio.shield(self._originals[fixture.digest])
        return folder

    @asynccontextmanager
    async def folder(self) -> AsyncIterator[Path]:
        """A new folder for one trial, which is removed afterwards.

        Its name is unique, and is legal for a database, a bucket or a container.
        """
        folder = self._root / f"lb{secrets.token_hex(8)}"
        folder.mkdir()
        try:
            yield folder
        finally:
            await in_thread(remove_folder, folder)

    def owe(self, trial: str, teardown: HostCommand) -> None:
        """Record a trial's teardown on disk, so that it is run even if this run is killed.

        Secret variables are not written down. A later run supplies them from its own.
        """
        environ = {k: v for k, v in teardown.environ.items() if not is_secret_name(k)}
        record = {**vars(teardown), "folder": str(teardown.folder), "environ": environ, "tries": 0}
        _write(self._root / f"{trial}{_TEARDOWN}", record)

    async def tear_down(self, trial: str) -> None:
        """Run the trial's recorded teardown, to its end even if the trial is cancelled.

        A failure is tried again later.
        """
        record, host = self._root / f"{trial}{_TEARDOWN}", self._host
        if await in_thread(_try, record, host.environ, host.warn):
            self._failed.append(record)

    async def repeat_failed_teardowns(self) -> str | None:
        """Says what went wrong if one fails again."""
        while self._failed:
            record, host = self._failed.pop(), self._host
            if failure := await in_thread(_try, record, host.environ, host.warn):
                return failure
        return None


def _write(path: Path, record: Mapping[str, object]) -> None:
    """Write the record atomically, so that a killed run never leaves half of one."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(record))
    draft.replace(path)


def _try(path: Path, environ: Mapping[str, str], warn: Callable[[str], None]) -> str | None:
    """Runs a recorded teardown, and says what went wrong, if anything."""
    record = json.loads(path.read_bytes())
    keys = {name: value for name, value in environ.items() if is_secret_name(name)}
    folder, values = Path(record["folder"]), record["values"]
    command = HostCommand(record["line"], folder, keys | record["environ"], values)
    try:
        outcome = command.run_blocking()
        failure = None if outcome.ok else failure_of(outcome)
    except OSError as error:
        failure = f"{folder}: {error.strerror}"
    tries = record["tries"] + 1
    if failure and tries < _MAX_TRIES:
        _write(path, {**record, "tries": tries})
        return failure
    path.unlink()
    if failure:
        warn(f"The teardown of {path.stem} in {folder} is given up after {tries} tries: {failure}")
    return failure


def clear_away(root: Path, environ: Mapping[str, str], warn: Callable[[str], None]) -> None:
    """Does the teardowns that a run owes, and removes its copies. Blocks."""
    records = sorted(root.glob(f"*{_TEARDOWN}"))
    failures = [_try(record, environ, warn) for record in records]
    if not (left := [each.stem for each in records if each.exists()]):
        remove_folder(root)
        return
    warn(
        f"The teardown of {', '.join(left[:5])}{' and others' * (len(left) > 5)} failed, and is "
        f"tried again at the next run: {next(filter(None, failures))}"
    )
    for folder in filter(Path.is_dir, root.iterdir()):
        remove_folder(folder)


async def tear_down_leftovers(host: Host) -> None:
    """Does the teardowns that a killed run still owed."""
    for folder in dead_runs(host.home):
        await in_thread(clear_away, folder, host.environ, host.warn)


def dead_runs(home: Path) -> Iterator[Path]:
    """The folders of runs that are over. Each is locked until the next one is asked for."""
    for marker in sorted(home.glob("states/*/locked")):
        with suppress(Timeout, OSError), FileLock(marker.with_name("lock"), timeout=0):
            if marker.exists():
                yield marker.parent
