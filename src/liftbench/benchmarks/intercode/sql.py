"""InterCode's SQL tasks, judged by the rows that the query gives and their order."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from shlex import quote

from sortedcontainers import SortedList

from liftbench.benchmarks.intercode.shared import (
    MAKERS,
    NO_FEEDBACK,
    SOURCE,
    HandedIn,
    grade_of,
    handed_in,
    reader,
)
from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.task import Task
from liftbench.tasks import Benchmark, Card, machines
from liftbench.tasks.machines import DatabaseOptions
from liftbench.tasks.programming import fenced
from liftbench.tasks.rows import Row
from liftbench.worlds import database
from liftbench.worlds.files import ANSWER_FILE, AnswerFile

_SQL_PROMPT = f"""\
{{query}}

{{database}} Look at the tables and try out whatever you like. Then give one SQL query whose \
result answers the question, in the last code block of your reply or in {ANSWER_FILE}. It will be \
run on a fresh copy of the database."""


@dataclass(frozen=True)
class SameRows(Grader):
    """Scores the agent's query by how closely its rows and their order match the reference's."""

    database: str
    query: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (query := handed_in(work.reply)):
            return Grade(False, "no_answer")
        async with grading.fresh_sandbox() as sandbox:
            try:  # The reference runs first, as the answer may change the tables.
                wanted = await database.query(sandbox, self.database, self.query, grading.timeout)
            except database.QueryError as error:
                raise TrialError("broken_task", f"the reference query fails: {error}") from None
            try:
                rows = await database.query(sandbox, self.database, query, grading.timeout)
            except database.QueryError as error:
                return grade_of(0, query, f"the query fails: {error}")
        if rows is None:
            return grade_of(0, query, "the statement is not a query")
        detail = f"rows: {len(rows)}, and {len(wanted or [])} from the reference"
        return grade_of(sql_reward(rows, wanted or []), query, detail)


def sql_reward(rows: Sequence[str], wanted: Sequence[str]) -> float:
    shared, union = Counter(rows) & Counter(wanted), Counter(rows) | Counter(wanted)
    if not union:
        return 1.0
    overlap = shared.total() / union.total()
    tau = _kendall_tau(_first_of(rows, shared.copy()), _first_of(wanted, shared.copy()))
    return overlap if tau is None else round(tau * overlap, 2)


def _first_of(rows: Sequence[str], left: Counter[str]) -> list[str]:
    kept = []
    for row in rows:
        if left[row]:
            left[row] -= 1
            kept.append(row)
    return kept


def _tied(values: Iterable[Hashable]) -> int:
    return sum(math.comb(n, 2) for n in Counter(values).values())


def _kendall_tau(first: Sequence[str], second: Sequence[str]) -> float | None:
    """Tau-b of two orders of the same rows. None where all are alike."""
    if not (untied := math.comb(len(first), 2) - _tied(first)):
        return None
    pairs, seen, discordant = sorted(zip(first, second, strict=True)), SortedList(), 0
    for _, value in pairs:
        discordant += len(seen) - seen.bisect_right(value)
        seen.add(value)
    return (untied - _tied(second) + _tied(pairs) - 2 * discordant) / untied


@lru_cache(maxsize=1)
def _databases(dump: str) -> dict[str, bytes]:
    parts = re.split(r"(?m)^(?=CREATE DATABASE\b)", dump)[1:]
    lenient = "SET foreign_key_checks=0, sql_mode='NO_AUTO_VALUE_ON_ZERO';\n"
    named = ((re.match(r"[^`\n]*`([^`]+)`", part), part) for part in parts)
    return {name[1].lower(): (lenient + part).encode() for name, part in named if name}


def _sql_task(row: Row, options: DatabaseOptions) -> Task:
    name, gold = row.text("db").strip().lower(), row.text("gold")
    dump = machines.beside(row, [row.raw("file").parent], "ic_spider_dbs.sql")
    if not (tables := _databases(dump).get(name)):
        raise row.error(f"ic_spider_dbs.sql has no database `{name}`")
    how = machines.HAS_DATABASE.format(quote(name))
    return Task(
        f"intercode_sql_{row.index}",
        _SQL_PROMPT.format(query=row.text("query").strip(), database=how),
        HandedIn(SameRows(name, gold)),
        fenced(gold, "sql"),
        AnswerFile(workspace=machines.database(options, tables, fold_names=True)),
    )


SQL = Benchmark(
    name="intercode-sql",
    summary="InterCode's 1,034 Spider questions, on a live MariaDB server",
    dataset=f"{SOURCE}/data/sql/spider",
    columns=("query", "gold", "db"),
    read=reader("ic_spider_dev.json", "data/sql/spider"),
    to_task=_sql_task,
    options=DatabaseOptions,
    has_broken_tasks=True,
    filters={"difficulty": "hardness", "category": "db"},
    card=Card(
        makers=f"{MAKERS}; the questions are from Yale's Spider",
        size="1,034 on 20 databases",
        metric="The makers' reward: intersection over union with the reference's rows, times "
        "Kendall's tau for their order. A pass is 1",
        licence="MIT; Spider is CC BY-SA 4.0",
        checked="On all real rows: 1,028 references pass and no empty answer does. The other 6 "
        "have syntax errors, and are set aside. The reward agrees with the makers' code on 499 of "
        "500 random cases; the other differs by 0.01 in rounding",
        needs=("Docker",),
        departures=(
            NO_FEEDBACK,
            f"{machines.ON_MARIADB} It holds only the task's database.",
            "The query that the agent hands in is run on a fresh copy, in place of its last one.",
            "A reward below 0, which a reversed order earns, counts as 0.",
        ),
    ),
)
