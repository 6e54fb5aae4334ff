"""The store. A run never changes once it has ended: --resume starts one that adopts its trials."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from liftbench.core.errors import LiftbenchError, UsageError, suggest
from liftbench.core.grading import Work
from liftbench.core.journal import Event, add_costs
from liftbench.core.trial import Run, Trial
from liftbench.store.flusher import Flusher

FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    source TEXT NOT NULL,    -- the experiment file
    plan TEXT NOT NULL,      -- a digest of all its trials' fingerprints
    family TEXT NOT NULL,    -- the first of the runs that resume one another
    spent_usd REAL NOT NULL, -- add what `spending` holds for the run
    unmetered INTEGER NOT NULL,
    record TEXT NOT NULL
);
CREATE TABLE trials (        -- every try that was paid for, retried ones too
    id INTEGER PRIMARY KEY,
    run TEXT NOT NULL REFERENCES runs,
    fingerprint TEXT NOT NULL,
    status TEXT NOT NULL,
    spent_usd REAL,
    record TEXT NOT NULL,
    trajectory TEXT NOT NULL,
    ungraded BLOB            -- the workspace, if the agent was done but grading was not
);
CREATE INDEX trials_by_fingerprint ON trials (fingerprint);
CREATE TABLE results (       -- the trials that count in a run, in planned order
    run TEXT NOT NULL REFERENCES runs,
    position INTEGER NOT NULL,
    trial INTEGER NOT NULL REFERENCES trials,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# Spend is kept up call by call, so that a killed run's is known. It has a table of its own until
# the run ends, because SQLite reads all of a row to update it, and a run's row grows with its tasks.
_SPENDING = (
    "CREATE TABLE IF NOT EXISTS spending (run TEXT PRIMARY KEY, usd REAL, unmetered INTEGER)"
)
# The folder in which each run was started. It is no part of the run's record, which gets shared.
_FOLDERS = "CREATE TABLE IF NOT EXISTS folders (run TEXT PRIMARY KEY, folder BLOB)"
# Any commit survives a killed process. Surviving a power cut takes a disk flush, which would
# cost more than a trial that took less than this.
_WORTH_A_FLUSH_SECONDS = 0.25
_RESERVE_BYTES = 8 * 2**20

_RUN = TypeAdapter(Run)
_TRIAL = TypeAdapter(Trial)


class RunKey(NamedTuple):
    """What `--resume` finds a run by: its experiment file, and a digest of its planned trials."""

    source: str
    plan: str


@dataclass(frozen=True, slots=True)
class StoredTrial:
    id: int
    scored: bool
    gradable: bool


@dataclass(frozen=True)
class Ungraded:
    """A trial with its events and its agent's work, ready to be graded."""

    trial: Trial
    trajectory: list[Event]
    work: Work


class Store(ExitStack):
    _commits_flush: bool | None = None

    def __init__(self, home: Path) -> None:
        super().__init__()
        self.path = home / "store.sqlite"
        self.artifacts = home / "artifacts"
        self._locks = home / "locks"
        self._reserve = self.enter_context(ExitStack())
        with self._reporting_errors():
            home.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.artifacts.mkdir(exist_ok=True)
            self._locks.mkdir(exist_ok=True)
            # A store that is open for one run's record is closed by whichever thread frees that.
            self._db = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            self.callback(self._db.close)
            self._db.execute("PRAGMA cache_size = -512")  # In KB. The system caches the file too.
            # SQLite does not wait its turn to change the journal mode.
            with FileLock(self._locks / "schema"):
                self._prepare()
            log = Path(f"{self.path.resolve()}-wal")  # A store restored from a dump has none.
            self._flusher = self.enter_context(Flusher(log)) if log.exists() else None

    def _prepare(self) -> None:
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise UsageError(
                f"{self.path} has format {found}, and this liftbench reads up to {FORMAT}. "
                "Upgrade liftbench, or set LIFTBENCH_HOME to another folder."
            )
        if found == 0:
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(_SCHEMA)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LiftbenchError(f"cannot use the store {self.path}: {error}") from error

    @contextmanager
    def _transaction(self, *, flush: bool = True) -> Iterator[sqlite3.Connection]:
        with self._reporting_errors(), self._db:
            if flush != self._commits_flush:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
                self._commits_flush = flush
            yield self._db

    @contextmanager
    def claim(self, family: str) -> Iterator[None]:
        """Lock a family of runs that resume one another. Raises UsageError if it is locked.

        The lock is held while a run is going or being resumed, so that no trial is paid for twice.
        """
        lock = FileLock(self._locks / family, timeout=0)
        with self._reporting_errors():
            try:
                lock.acquire()
            except Timeout:
                raise UsageError(f"run {family} is still going, so it cannot be resumed") from None
        try:
            yield
        finally:
            lock.release()

    def reserve_room(self) -> None:
        """Sets disk space aside, so that paid trials can still be stored when the disk fills up."""
        with self._reporting_errors():
            file = self._reserve.enter_context(TemporaryFile(dir=self.path.parent))  # noqa: SIM115
            file.writelines([os.urandom(2**16)] * (_RESERVE_BYTES >> 16))  # Zeros may compress.

    def release_room(self) -> None:
        self._reserve.close()

    def begin(self, run: Run, key: RunKey, family: str, adopted: Mapping[int, int]) -> None:
        """Store a new run. `adopted` maps a position in its plan to the id of an earlier trial."""
        with self._transaction() as db:
            db.execute(_SPENDING)
            row = (run.id, *key, family, _RUN.dump_json(run).decode())
            db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, 0, 0, ?)", row)
            _note_folder(db, run.id)
            results = ((run.id, position, trial) for position, trial in adopted.items())
            db.executemany("INSERT INTO results VALUES (?, ?, ?)", results)

    def charge(self, run_id: str, cost_usd: float | None) -> None:
        with self._transaction(flush=False) as db:
            db.execute(
                "INSERT INTO spending VALUES (?1, ?2, ?3) ON CONFLICT (run)"
                " DO UPDATE SET usd = usd + ?2, unmetered = unmetered OR ?3",
                (run_id, cost_usd or 0.0, cost_usd is None),
            )

    def end(self, run: Run) -> None:
        with self._transaction() as db:
            record = _RUN.dump_json(run).decode()
            db.execute(
                "UPDATE runs SET record = ?1, (spent_usd, unmetered) = (SELECT total(usd),"
                " total(unmetered) > 0 FROM spending WHERE run = ?2) WHERE id = ?2",
                (record, run.id),
            )
            db.execute("DELETE FROM spending WHERE run = ?", (run.id,))

    def add(
        self,
        run_id: str,
        position: int | None,
        trial: Trial,
        fingerprint: str,
        trajectory: Sequence[Event],
        ungraded: bytes | None,
    ) -> None:
        """Store one try at a trial, as the result for `position` in the run's plan.

        A try without a `position` is to be retried: it is paid for but does not count.
        """
        spent = add_costs(add_costs(trial.cost_usd, trial.judge_cost_usd), trial.user_cost_usd)
        record, events = _TRIAL.dump_json(trial).decode(), json.dumps(trajectory)
        is_worth_a_flush = trial.seconds >= _WORTH_A_FLUSH_SECONDS
        with self._transaction(flush=is_worth_a_flush and not self._flusher) as db:
            row = db.execute(
                "INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                (run_id, fingerprint, trial.status, spent, record, events, ungraded),
            )
            if position is not None:
                _set_result(db, run_id, position, row.lastrowid)
        if is_worth_a_flush and self._flusher:
            self._flusher.request()

    def add_finished(self, run: Run, trajectory: Callable[[Trial], Sequence[Event]]) -> None:
        """Stores a whole run at once. Its trials have no fingerprint, so no run ever reuses them."""
        head = _RUN.dump_json(replace(run, trials=())).decode()
        spend = (run.spent_usd or 0.0, run.spent_usd is None)
        rows = (
            (run.id, t.status, _TRIAL.dump_json(t).decode(), json.dumps(trajectory(t)))
            for t in run.trials
        )
        with self._transaction() as db:
            db.execute(
                "INSERT INTO runs VALUES (?1, '', '', ?1, ?2, ?3, ?4)", (run.id, *spend, head)
            )
            _note_folder(db, run.id)
            (last,) = db.execute("SELECT coalesce(max(id), 0) FROM trials").fetchone()
            db.executemany("INSERT INTO trials VALUES (NULL, ?, '', ?, NULL, ?, ?, NULL)", rows)
            db.execute("INSERT INTO results SELECT run, id, id FROM trials WHERE id > ?", (last,))

    def finish_flushing(self) -> None:
        if self._flusher:
            self._flusher.wait()

    @property
    def flush_fault(self) -> str | None:
        """The error of a failed flush, after which committed trials may not be on the disk."""
        fault = self._flusher.fault if self._flusher else None
        return f"cannot flush the store {self.path}: {fault}" if fault else None

    def add_artifacts(self, artifacts: Mapping[str, bytes]) -> None:
        for name, data in artifacts.items():
            path = self.artifacts / name
            if not path.exists():
                with self._reporting_errors(), ExitStack() as tidying:
                    unfinished = path.with_suffix(f".{os.getpid()}.partial")
                    tidying.callback(unfinished.unlink, missing_ok=True)
                    unfinished.write_bytes(data)
                    unfinished.replace(path)

    def load(self, run_id: str) -> Run:
        with self._reporting_errors():
            # Parsing a long run's own record takes much memory, which its trials can then reuse.
            run, query = self.head(run_id), "SELECT family FROM runs WHERE id = ?"
            (family,) = self._db.execute(query, (run_id,)).fetchone()
            rows = self._counted(run_id, "record")
            trials = tuple(_with_values_shared(_TRIAL.validate_json(each)) for (each,) in rows)
        spent, complete = self.spent(family)
        complete &= all(trial.cost_usd is not None for trial in trials if trial.run == run_id)
        return replace(run, trials=trials, spent_usd=spent if complete else None)

    def head(self, run_id: str) -> Run:
        """A run without its trials and spend."""
        query = "SELECT record FROM runs WHERE id = ?"
        # For a run of many tasks, pydantic's own parser needs more memory.
        return _RUN.validate_python(json.loads(self._db.execute(query, (run_id,)).fetchone()[0]))

    def count_results(self, run_id: str) -> int:
        return int(self._counted(run_id, "count(*)").fetchone()[0])

    def find(self, run_id: str) -> Run:
        """Loads the run with an id that the user gave, which may be `latest`."""
        if not (known := self.run_ids()):
            raise UsageError(f"there is no run in {self.path}")
        if run_id not in (*known, "latest"):
            raise UsageError(f"there is no run '{run_id}'; {suggest(run_id, known[::-1])}")
        return self.load((self._latest_here() or known[-1]) if run_id == "latest" else run_id)

    def _latest_here(self) -> str | None:
        """One store holds all of a user's projects, and `latest` should not mean another one's run."""
        query = "SELECT id, source, NULL FROM runs"
        if self._has_table("folders"):
            query = "SELECT id, source, folder FROM runs LEFT JOIN folders ON run = id"
        with self._reporting_errors():
            here, runs = (
                Path.cwd(),
                self._db.execute(f"{query} ORDER BY runs.rowid DESC").fetchall(),
            )
        for run_id, *places in runs:
            if any(place and Path(os.fsdecode(place)).is_relative_to(here) for place in places):
                return str(run_id)
        return None

    def _has_table(self, name: str) -> bool:
        """A store in which only an earlier release has run lacks the later tables."""
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return self._db.execute(query, (name,)).fetchone() is not None

    def trajectories(self, run_id: str) -> Iterator[tuple[Trial, list[Event]]]:
        return ((trial, events) for _, trial, events in self.numbered(run_id))

    def numbered(self, run_id: str) -> Iterator[tuple[int, Trial, list[Event]]]:
        for number, record, events in self._counted(run_id, "id, record, trajectory"):
            yield number, _TRIAL.validate_json(record), json.loads(events)

    def trial_ids(self, run_id: str) -> dict[tuple[str, str, int], int]:
        """Maps the task, arm and attempt of each counted trial to its id."""
        columns = "id, json_extract(record, '$.task', '$.arm', '$.attempt')"
        return {tuple(json.loads(key)): number for number, key in self._counted(run_id, columns)}

    def trajectory(self, trial_id: int) -> list[Event]:
        query = "SELECT trajectory FROM trials WHERE id = ?"
        return list(json.loads(self._db.execute(query, (trial_id,)).fetchone()[0]))

    def _counted(self, run_id: str, columns: str) -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM results JOIN trials ON id = trial WHERE results.run = ?"
        return self._db.execute(f"{query} ORDER BY position", (run_id,))

    def run_ids(self) -> list[str]:
        return [run_id for (run_id,) in self._db.execute("SELECT id FROM runs ORDER BY rowid")]

    def origins(self) -> list[tuple[str, str, str | None, str | None]]:
        """Each run's id and family, the run that it extends, and the tuning that it is part of."""
        query = (
            "SELECT id, family, json_extract(record, '$.metadata.sequential.extends'),"
            " json_extract(record, '$.metadata.tuning.id') FROM runs ORDER BY rowid"
        )
        with self._reporting_errors():
            return self._db.execute(query).fetchall()

    def to_resume(self, key: RunKey) -> tuple[str, str] | None:
        """The id and family of this file's last run with the same plan, else of its last run."""
        query = "SELECT id, family FROM runs WHERE source = ? ORDER BY plan = ? DESC, rowid DESC"
        found: tuple[str, str] | None = self._db.execute(query, key).fetchone()
        return found

    def last_run_of(self, source: str) -> Run | None:
        """The latest run of this experiment file, without its trials."""
        query = "SELECT id FROM runs WHERE source = ? ORDER BY rowid DESC"
        found = self._db.execute(query, (source,)).fetchone()
        return self.head(found[0]) if found else None

    def run_before(self, run_id: str) -> Run | None:
        """The previous run of the same file. Imported runs have no file."""
        query = (
            "SELECT earlier.id FROM runs AS earlier JOIN runs AS this USING (source) WHERE this.id = ?"
            " AND source != '' AND earlier.rowid < this.rowid ORDER BY earlier.rowid DESC"
        )
        found = self._db.execute(query, (run_id,)).fetchone()
        return self.head(found[0]) if found else None

    def results(self, run_or_family: str) -> dict[str, StoredTrial]:
        """Maps each fingerprint to its trial that got furthest: scored, else gradable."""
        rows = self._db.execute(
            "SELECT fingerprint, trial, status != 'error', ungraded IS NOT NULL"
            " FROM runs JOIN results ON results.run = runs.id JOIN trials ON trials.id = trial"
            " WHERE ? IN (runs.id, family) ORDER BY 3, 4, 2",
            (run_or_family,),
        )
        return {mark: StoredTrial(number, bool(a), bool(b)) for mark, number, a, b in rows}

    def ungraded(self, trial_id: int) -> Ungraded:
        query = "SELECT record, trajectory, ungraded FROM trials WHERE id = ?"
        record, events, files = self._db.execute(query, (trial_id,)).fetchone()
        trial = _TRIAL.validate_json(record)
        return Ungraded(trial, json.loads(events), Work(trial.reply, files))

    def newest_scored(self, fingerprint: str) -> int | None:
        query = "SELECT max(id) FROM trials WHERE fingerprint = ? AND status != 'error'"
        found: int | None = self._db.execute(query, (fingerprint,)).fetchone()[0]
        return found

    def end_of_last_run_with(self, reasons: Iterable[str], arm_key: str) -> int:
        """The last trial's id in the last run where the arm had such an error, or 0."""
        query = (
            "SELECT max(id) FROM trials WHERE run IN (SELECT run FROM trials"
            " WHERE fingerprint >= ?1 AND fingerprint < ?1 || '~' AND status = 'error'"
            " AND json_extract(record, '$.reason') IN (SELECT value FROM json_each(?2)))"
        )
        return self._db.execute(query, (arm_key, json.dumps(list(reasons)))).fetchone()[0] or 0

    def has_trials_of(self, arm_key: str) -> bool:
        query = "SELECT 1 FROM trials WHERE fingerprint >= ?1 AND fingerprint < ?1 || '~' LIMIT 1"
        return self._db.execute(query, (arm_key,)).fetchone() is not None

    def has_runs_of(self, source: str) -> bool:
        """Whether this experiment file has any stored run.

        Ask this before `to_resume`, whose key is costly: it needs a list of every planned trial.
        """
        return self.to_resume(RunKey(source, "")) is not None

    def spent(self, family: str) -> tuple[float, bool]:
        """The known spend of runs that resume one another, and whether that is all of it."""
        rows = "SELECT family, spent_usd, unmetered FROM runs"
        if self._has_table("spending"):
            rows += (
                " UNION ALL SELECT family, usd, s.unmetered FROM spending s JOIN runs ON id = run"
            )
        query = f"SELECT total(spent_usd), max(unmetered) FROM ({rows}) WHERE family = ?"
        known, unmetered = self._db.execute(query, (family,)).fetchone()
        return known, not unmetered

    def mean_costs(
        self, prefixes: Iterable[str], within: Path | None
    ) -> tuple[float | None, float | None]:
        """The mean cost of a trial without its simulated user, and that user's.

        They are of the scored trials under the first of these fingerprint prefixes that has any.
        With `within`, only the experiments under that folder count.
        """
        start = str(within).rstrip(os.sep) + os.sep if within else ""
        for prefix in prefixes:
            mean, user = self._db.execute(
                "SELECT avg(spent_usd), avg(coalesce(json_extract(record, '$.user_cost_usd'), 0))"
                " FROM trials WHERE fingerprint >= ?1 AND fingerprint < ?1 || '~'"
                " AND status != 'error' AND spent_usd IS NOT NULL"
                " AND run IN (SELECT id FROM runs WHERE substr(source, 1, length(?2)) = ?2)",
                (prefix, start),
            ).fetchone()
            if mean is not None:
                return max(0.0, mean - user), user
        return None, None


def _set_result(db: sqlite3.Connection, run_id: str, position: int, trial_id: int | None) -> None:
    """Makes this trial the one that counts at a position in the run's plan."""
    result = (run_id, position, trial_id)
    if not db.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", result).rowcount:
        # An ungraded copy was stored before grading. This trial takes its place.
        db.execute(
            "UPDATE trials SET ungraded = NULL WHERE run = ?1"
            " AND id = (SELECT trial FROM results WHERE run = ?1 AND position = ?2)",
            (run_id, position),
        )
        db.execute("REPLACE INTO results VALUES (?, ?, ?)", result)


def _with_values_shared(trial: Trial) -> Trial:
    """Interns the trial's score, costs and tokens, which many trials repeat, to save memory."""
    for name in ("score", "cost_usd", "judge_cost_usd", "user_cost_usd", "tokens"):
        object.__setattr__(trial, name, _first_seen(getattr(trial, name)))
    return trial


@lru_cache(maxsize=1024, typed=True)
def _first_seen(value: object) -> object:
    return value


def _note_folder(db: sqlite3.Connection, run_id: str) -> None:
    db.execute(_FOLDERS)
    db.execute("INSERT INTO folders VALUES (?, ?)", (run_id, os.fsencode(Path.cwd())))
