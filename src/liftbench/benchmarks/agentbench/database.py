"""AgentBench's database environment, by Liu et al. (Tsinghua)."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from liftbench.benchmarks.agentbench import operating_system as shared
from liftbench.core.grading import Grade, Grader, Grading, Needs, ReferenceCheck, Work
from liftbench.core.task import Task
from liftbench.graders.answers import FILE_HINT
from liftbench.tasks import Benchmark, Card, machines
from liftbench.tasks.rows import Record, Row, read_records
from liftbench.worlds.database import Database, bare_digest
from liftbench.worlds.files import AnswerFile

_COLUMNS = ("description", "label", "table", "type")
_SCHEMA = "agentbench"
_NOTHING = {"", "none", "null", "undefined", "nan", "inf", "infinity", "-inf", "-infinity"}
_HOW = f"""\
{machines.HAS_DATABASE.format(_SCHEMA)} If you are asked to change the data, change it \
there. If you are asked a question, end your reply with a line that has the exact values as a JSON \
list, as in: Answer: ["first", "second"]
{FILE_HINT}"""


def _plain(value: object) -> str:
    text = str(value).strip().strip("'\"").strip()
    if text.endswith("%"):
        return text[:-1].strip()
    if not (text.startswith("[") or text.endswith("]")):
        text = text.replace(",", "")
    return "0" if text.lower() in _NOTHING else text


def same_values(given: list[object], wanted: list[object]) -> bool:
    """Whether two lists match: numbers in pairs within 0.01 or, if any is text, as sets."""
    ours, theirs = list(map(_plain, given)), list(map(_plain, wanted))
    try:
        numbers, left = list(map(float, ours)), list(map(float, theirs))
    except ValueError:
        return set(ours) == set(theirs)
    for number in numbers:
        if (near := next((each for each in left if abs(each - number) <= 0.01), None)) is None:
            return False
        left.remove(near)
    return not left


@dataclass(frozen=True)
class SameValues(Grader):
    """Passes if the values that the reply states match those of the row's label."""

    label: tuple[str, ...]

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (answer := shared.stated(work.reply)):
            return Grade(False, "no_answer")
        values = None
        with suppress(ValueError, RecursionError):
            values = json.loads(answer, parse_float=str, parse_int=str)
        values = values if isinstance(values, list) else [answer]
        return shared.answer_verdict(same_values(values, [*self.label]), answer)


@dataclass(frozen=True)
class SameTables(Grader):
    """Passes if the hash of the tables, as the agent left them, is the expected one.

    The agent never learns the hash, so it gains nothing by tampering with its own server.
    """

    tables: tuple[tuple[str, str], ...]
    """The name and the list of columns of each table, as SQL."""
    digest: str

    needs = Needs(sandbox=True)

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        database = Database(_SCHEMA, self.tables)
        async with grading.fresh_sandbox() as sandbox:
            if await database.digest(sandbox) == self.digest:
                return ReferenceCheck("the table has the wanted hash before any change")
            fault = await database.execute(sandbox, reference)
            if await database.digest(sandbox) == self.digest:
                return ReferenceCheck(None)
        return ReferenceCheck(fault or "its statement gives another hash")

    async def grade(self, work: Work, grading: Grading) -> Grade:
        digest = (work.files or b"").decode()
        return shared.answer_verdict(
            digest == self.digest, digest, "the table is not as it should be"
        )


class _Column(BaseModel):
    name: str


class _Contents(BaseModel):
    columns: list[_Column] = Field(min_length=1)
    rows: list[list[Any]]


class _Table(BaseModel):
    table_name: str
    table_info: _Contents

    @property
    def names(self) -> list[str]:
        return [_name(column.name) for column in self.table_info.columns]

    @property
    def sql(self) -> str:
        """The SQL that creates and fills the table. Every column is TEXT, whatever the row says."""
        name, columns = _name(self.table_name), ", ".join(f"{each} TEXT" for each in self.names)
        rows = ", ".join(f"({', '.join(map(_value, row))})" for row in self.table_info.rows)
        filling = f"INSERT INTO {name} VALUES {rows};\n" if rows else ""
        return f"CREATE TABLE {name} ({columns});\n{filling}"


_TABLES = TypeAdapter(list[_Table])


def _name(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _value(value: object) -> str:
    return f"x'{str(value).encode(errors='replace').hex()}'"


def _read(path: Path) -> Iterable[Record]:
    inside = machines.within(path, "data/dbbench") / "standard.jsonl"
    return read_records(inside if path.is_dir() else path, _COLUMNS)


def _kind(row: Row) -> str:
    return next(iter(row.texts("type")), "")


def _task(row: Row, options: machines.DatabaseOptions) -> Task:
    given = row.raw("table")
    try:
        tables = _TABLES.validate_python(given if isinstance(given, list) else [given])
    except ValidationError:
        raise row.error("'table' needs table_name, and table_info with columns and rows") from None
    if row.values.get("user_sqlite"):
        raise row.error("rows for SQLite are training data, which the makers cannot grade whole")
    notes = [row.text(each) for each in ("evidence", "add_description") if row.values.get(each)]
    prompt = "\n\n".join([*notes, row.text("description"), _HOW])
    start = f"CREATE DATABASE {_SCHEMA}; USE {_SCHEMA};\n"
    workspace = machines.database(options, "".join([start, *(t.sql for t in tables)]).encode())
    name, label = f"agentbench_db_{row.index}", row.texts("label")
    if _kind(row) not in ("INSERT", "UPDATE", "DELETE"):
        grader = shared.Answered(SameValues(tuple(label)))
        world = AnswerFile(workspace=workspace)
        return Task(name, prompt, grader, f"Answer: {json.dumps(label)}", world)
    hashed = tuple((_name(each.table_name), ", ".join(each.names)) for each in tables)
    changed = SameTables(hashed, bare_digest(row.text("answer_md5")))
    database = Database(_SCHEMA, hashed, workspace=workspace)
    return Task(name, prompt, changed, next(iter(label), None), database)


DATABASE = Benchmark(
    name="agentbench-db",
    summary="AgentBench's 300 database tasks, on a live MariaDB server",
    dataset=f"{shared.SOURCE}/data/dbbench/standard.jsonl",
    columns=_COLUMNS,
    read=_read,
    to_task=_task,
    options=machines.DatabaseOptions,
    has_broken_tasks=True,
    filters={"category": _kind},
    card=Card(
        makers=shared.MAKERS,
        size="300: 100 questions, 100 inserts and 100 updates",
        metric="Success rate. An answer matches the label as a set, with numbers within 0.01. A "
        "change gives the table the makers' hash",
        licence="Apache-2.0",
        checked="On real rows: 197 of the 200 reference statements give the makers' hash, and no "
        "untouched table does. Two fail on MariaDB and one gives another hash, so they are set "
        "aside. In whole trials of the 60 dev rows, 59 references pass and doing nothing passes "
        "none; the other has a column without a name, and is set aside. Matching agrees with the "
        "makers' code on 5,000 random cases",
        needs=("Docker",),
        departures=(
            machines.ON_MARIADB,
            "The agent has a shell and the experiment's limits, in place of an SQL tool with "
            "results cut at 800 characters and 15 rounds.",
            "An empty answer fails. The makers read it as 0.",
        ),
    ),
)
