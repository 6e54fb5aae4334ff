"""A new world with its grader and its benchmark, as a user's package would add them."""

import json
import sqlite3
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from liftbench.core.grading import Grade, Grader
from liftbench.core.task import Task
from liftbench.core.world import OpenWorld, World
from liftbench.tasks import Benchmark


@dataclass(frozen=True)
class Ledger(World):
    """A SQLite file of balances, made anew for each trial. Servers get its path as {ledger}."""

    opening_balance: int

    placeholder_names = ("ledger",)

    @asynccontextmanager
    async def open(self, trial):
        with TemporaryDirectory() as folder:
            path = Path(folder, "ledger.db")
            with closing(sqlite3.connect(path, isolation_level=None)) as database:
                database.execute(
                    "CREATE TABLE account AS SELECT ? AS balance", [self.opening_balance]
                )
                yield OpenLedger(path, database)


@dataclass
class OpenLedger(OpenWorld):
    path: Path
    database: sqlite3.Connection

    @property
    def placeholders(self):
        return {"ledger": str(self.path)}

    async def apply_reference(self, trial, tools):
        self.database.execute(trial.reference)
        return "Done."

    async def capture(self, trial):
        return json.dumps(self.database.execute("SELECT balance FROM account").fetchone()).encode()


@dataclass(frozen=True)
class HasBalance(Grader):
    wanted: int

    async def grade(self, work, grading):
        (balance,) = json.loads(work.files)
        passed = balance == self.wanted
        return Grade(passed, None if passed else "wrong_balance", extracted=str(balance))


def to_task(row):
    opening, amount, wanted = (int(row.text(name)) for name in ("opening", "amount", "wanted"))
    reference = f"UPDATE account SET balance = balance + {amount}"
    return Task(row.text("id"), f"Pay in {amount}", HasBalance(wanted), reference, Ledger(opening))


PAYMENTS = Benchmark(
    "payments", "payments to make", "", ("id", "opening", "amount", "wanted"), to_task
)
