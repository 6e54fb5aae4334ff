"""Reads SQLite databases that a trial has left, and runs the SQL of a task's set-up or reference."""

import csv
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

from liftbench.core.errors import TrialError
from liftbench.state import csv_files
from liftbench.state.csv_files import CsvTable
from liftbench.state.evidence import StateTooLargeError
from liftbench.state.records import TableChange, cell, changed_rows

SCHEMA = "(schema)"
"""The definitions of a database count as the rows of a table with this name."""
MAX_ROWS = 2_000_000
_QUERY_SECONDS = 60


class DamagedDatabaseError(Exception):
    """The file is a corrupt SQLite database, or not a database at all."""


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def execute(path: Path, script: str) -> None:
    """Run an SQL script on an SQLite database, or on a CSV file as a table.

    A database that is not there yet is made. Raises sqlite3.Error.
    """
    if not is_csv(path.name):
        with closing(sqlite3.connect(path, timeout=30)) as connection:
            connection.executescript(script)
            connection.commit()
        return
    with closing(sqlite3.connect("")) as connection:
        table = load_csv(connection, path, path.stem)
        # A cell that is not changed keeps its spelling, such as 12.50 or NA.
        _, before = _cells(connection, path.stem)
        pairs = zip(chain.from_iterable(before), chain(*table.rows), strict=True)
        spelled = {each: text for each, text in pairs if text != _as_text(each.value)}
        connection.executescript(script)
        names, found = _cells(connection, path.stem)
        rows = [[spelled.get(each) or _as_text(each.value) for each in row] for row in found]
        columns = [name if name in table.columns else name.strip() for name in names]
        replace(table, columns=columns, rows=rows).write(path)


class _Cell(NamedTuple):
    rowid: int
    column: str
    value: object


def _cells(connection: sqlite3.Connection, table: str) -> tuple[list[str], Iterator[list[_Cell]]]:
    """The names of its columns, and its rows."""
    found = connection.execute(f"SELECT _rowid_, * FROM {quoted(table)} ORDER BY 1")
    names = [each[0] for each in found.description[1:]]
    return names, (list(map(_Cell, repeat(rowid), names, row)) for rowid, *row in found)


def _as_text(value: object) -> str:
    return "" if value is None else str(value)


def is_csv(name: str) -> bool:
    return name.lower().endswith(csv_files.SUFFIXES)


def load_csv(connection: sqlite3.Connection, path: Path, name: str) -> CsvTable:
    """Makes it the table `name`. A missing number is NULL. Raises sqlite3.Error."""
    try:
        table = CsvTable.read(path)
    except (OSError, ValueError, csv.Error) as error:
        raise sqlite3.DataError(f"it cannot be read as a table: {error}") from None
    if wide := next((row for row in table.rows if len(row) > len(table.columns)), None):
        raise sqlite3.DataError(
            f"the row that begins with {wide[0][:40]!r} is wider than the header"
        )
    # A spreadsheet saves columns without names, which SQLite can tell apart only by spaces.
    names = (column or " " * number for number, column in enumerate(table.columns, 1))
    types = list(map(table.sql_type, range(len(table.columns))))
    columns = ", ".join(f"{quoted(each)} {kind}" for each, kind in zip(names, types, strict=True))
    connection.execute(f"CREATE TABLE {quoted(name)} ({columns})")
    marks = ", ".join(
        f"?{n}" if kind == "TEXT" else f"CASE WHEN ?{n} NOT IN {csv_files.MISSING} THEN ?{n} END"
        for n, kind in enumerate(types, 1)
    )
    connection.executemany(f"INSERT INTO {quoted(name)} VALUES ({marks})", table.rows)
    connection.commit()
    return table


def _address(path: Path | None) -> str:
    """The URI to open the database by: immutable, unless it has a journal.

    One with a journal is a copy, which SQLite may repair. None gives an empty database in memory.
    """
    if path is None:
        return "file::memory:"
    has_journal = any(Path(f"{path}{ending}").exists() for ending in ("-wal", "-journal"))
    return path.absolute().as_uri() + ("" if has_journal else "?immutable=1")


@contextmanager
def reading(path: Path | None) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(_address(path), uri=True)) as connection:
        connection.text_factory = lambda text: text.decode(errors="backslashreplace")
        connection.execute("PRAGMA query_only = ON")
        yield connection


def query(path: Path, name: str, sql: str) -> list[list[Any]]:
    """Run a query on an SQLite database or a CSV file, and return its rows.

    `name` is the file's in the state. Raises sqlite3.Error, also if it takes too long or writes.
    """
    deadline = time.monotonic() + _QUERY_SECONDS
    with closing(sqlite3.connect("")) if is_csv(name) else reading(path) as connection:
        if is_csv(name):
            load_csv(connection, path, Path(name).stem)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        return [list(row) for row in connection.execute(sql).fetchmany(MAX_ROWS)]


def changes(before: Path | None, after: Path | None) -> dict[str, TableChange]:
    """The rows added and removed between two databases, by table.

    None stands for a database that does not exist. Raises DamagedDatabaseError.
    """
    try:
        return {} if before == after else _changes(before, after)
    except sqlite3.Error as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise DamagedDatabaseError from None
        raise TrialError("grader_error", f"the database cannot be compared: {error}") from None


def _changes(before: Path | None, after: Path | None) -> dict[str, TableChange]:
    with reading(after) as connection:
        connection.execute("ATTACH ? AS old", [_address(before)])
        old, new = _tables(connection, "old"), _tables(connection, "main")
        schemas = (_schema(connection, *each) for each in (("old", old), ("main", new)))
        found = {SCHEMA: changed_rows(*schemas)}
        for name in sorted(old.keys() | new.keys()):
            found[name] = _table_change(connection, name, old.get(name, {}), new.get(name, {}))
    return {name: change for name, change in found.items() if change.rows}


def _tables(connection: sqlite3.Connection, side: str) -> dict[str, dict[str, bool]]:
    """For each table, its columns and whether each is in the primary key. Names are in lower case."""
    rows = connection.execute(
        f"SELECT name, sql LIKE 'CREATE VIRTUAL%' FROM {side}.sqlite_master "
        "WHERE type = 'table' AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
    ).fetchall()
    tables, readable_virtual = {}, []
    for name, is_virtual in rows:
        try:
            columns = connection.execute(
                "SELECT name, pk FROM pragma_table_info(?, ?)", [name, side]
            )
            tables[name] = {_folded(column): bool(key) for column, key in columns}
        except sqlite3.OperationalError:
            if not is_virtual:  # One whose module is missing is known by the tables that store it.
                raise
        else:
            readable_virtual += [name] * is_virtual
    # The tables in which a full-text index stores itself depend on the order of the writes.
    stores = "_(data|idx|content|docsize|config|segdir|segments|stat|node|parent|rowid)"
    inner = re.compile("|".join(re.escape(name) + stores for name in readable_virtual) or "(?!)")
    return {_folded(name): each for name, each in tables.items() if not inner.fullmatch(name)}


def _folded(name: str) -> str:
    """The name with only its ASCII letters in lower case, which is how SQLite compares names."""
    return name.encode().lower().decode()


def _table_change(
    connection: sqlite3.Connection, table: str, old: dict[str, bool], new: dict[str, bool]
) -> TableChange:
    """The rows that were added to one table and removed from it.

    SQLite sorts on disk, so memory grows only with the rows that changed.
    """
    columns = list(old | new)
    aliases = ", ".join(f"c{number}" for number in range(len(columns)))

    def select(side: str, own: dict[str, bool], sign: int) -> str:
        # The plus keeps SQLite from converting a value to the type of the other side's column.
        values = (f"+{quoted(name)} COLLATE BINARY" if name in own else "NULL" for name in columns)
        listed = ", ".join(f"{value} AS c{number}" for number, value in enumerate(values))
        return f"SELECT {listed}, {sign} AS sign FROM {side}.{quoted(table)}"

    sides = [select(*each) for each in (("old", old, -1), ("main", new, 1)) if each[1]]
    found = connection.execute(
        f"SELECT sum(sign), {aliases} FROM ({' UNION ALL '.join(sides)}) "
        f"GROUP BY {aliases} HAVING sum(sign) != 0"
    ).fetchmany(MAX_ROWS + 1)
    if len(found) > MAX_ROWS:
        raise StateTooLargeError
    rows = [
        ({name: cell(value) for name, value in zip(columns, row, strict=True)}, number)
        for number, *row in found
    ]
    change = TableChange(rows, tuple(name for name, is_key in (new or old).items() if is_key))
    return replace(change, freed_ids=frozenset(_freed_ids(connection, table, change)))


def _freed_ids(
    connection: sqlite3.Connection, table: str, change: TableChange
) -> Iterator[tuple[str, int]]:
    """The removed ids that SQLite may give to new rows, each with its column.

    Without AUTOINCREMENT, SQLite gives a new row the id after the highest that is left.
    """
    never_reuses = (
        "SELECT 1 FROM old.sqlite_master WHERE lower(name) = ? AND sql LIKE '%AUTOINCREMENT%'"
    )
    for column in change.key:
        removed: Counter[int] = Counter()
        for row, number in change.rows:
            if number < 0 and isinstance(row[column], int):
                removed[row[column]] -= number
        if removed and not connection.execute(never_reuses, [table]).fetchall():
            for value, number in connection.execute(
                f"SELECT {quoted(column)}, count(*) FROM old.{quoted(table)} "
                "GROUP BY 1 ORDER BY 1 DESC"
            ):
                if removed[value] != number:
                    break
                yield column, value


def _schema(
    connection: sqlite3.Connection, side: str, tables: dict[str, dict[str, bool]]
) -> Iterator[dict[str, Any]]:
    """What is defined, apart from the layout of its SQL and the names of indexes."""

    def ask(columns: str, pragma: str, name: str) -> list[Any]:
        sql = f"SELECT {columns} FROM pragma_{pragma}(?, ?)"
        return connection.execute(sql, [name, side]).fetchall()

    for table in tables:
        described = 'lower(name), lower(type), "notnull" OR pk, dflt_value, pk'
        for name, *facts in ask(described, "table_info", table):
            named = zip(("type", "not null", "default", "key"), facts, strict=True)
            yield {"table": table, "column": name, **{k: fact for k, fact in named if fact}}
        for name, is_unique in ask('name, "unique"', "index_list", table):
            columns = [column for (column,) in ask("lower(name)", "index_info", name)]
            yield {"table": table, "unique index" if is_unique else "index": columns}
        for column, other in ask('lower("from"), lower("table")', "foreign_key_list", table):
            yield {"table": table, "foreign key": column, "references": other}
    for kind, name, table, sql in connection.execute(
        f"SELECT type, lower(name), lower(tbl_name), sql FROM {side}.sqlite_master "
        "WHERE type IN ('view', 'trigger')"
    ):
        words = re.findall(r"'(?:[^']|'')*'|\w+|[^\s\"`;]", sql)
        written = " ".join(word if word[0] == "'" else word.lower() for word in words)
        yield {"table": table, kind: name, "sql": written}
