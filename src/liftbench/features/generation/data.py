"""Reads a copy of the data with SQL and edits it, by a route that passes through no server.

Its methods block, and raise DataError for whatever a model got wrong.
"""

import json
import re
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from liftbench.core.errors import UsageError, describe
from liftbench.core.text import shorten
from liftbench.state.fixture import entry_of, walk
from liftbench.state.postgres import NAME as POSTGRES
from liftbench.state.postgres import Postgres, StatementError
from liftbench.state.records import cell
from liftbench.state.reference import Edit
from liftbench.state.sqlite import execute, is_csv, load_csv, quoted

MAX_TEXT_BYTES = 128 * 2**20
"""The limit for all text files together. Further ones are listed without their text."""
MAX_ROWS = 100
_SECONDS = 30
_MAX_DESCRIPTION_CHARACTERS = 30_000
_MAX_FILES_LISTED = 50
_FILE_TABLES = """\
state_files(path, bytes, text): every other file. The text of a binary one is NULL.
state_lines(path, number, text): the lines of those that hold JSON Lines.
A CSV file is a table too. Read JSON with json_each and json_extract."""
_COLUMNS_IN_POSTGRES = """
    SELECT table_schema || '.' || table_name || '('
        || string_agg(column_name || ' ' || data_type, ', ' ORDER BY ordinal_position) || ')'
    FROM information_schema.columns WHERE table_schema NOT IN ('pg_catalog', 'information_schema')
    GROUP BY table_schema, table_name ORDER BY 1"""
_TEXT_OR_COMMENT = re.compile(r"""'[^'\\]*'|"[^"\\]*"|--[^\n\r]*""")


class DataError(Exception):
    pass


class Data:
    """A copy of the state's files and databases, to query with SQL and to edit."""

    def __init__(self, folder: Path, postgres: Postgres | None = None) -> None:
        self.folder, self._postgres = folder, postgres
        files = dict(sorted(walk(folder)))
        entries = {name: entry_of(folder / name, status) for name, status in files.items()}
        self._sqlite = [name for name, entry in entries.items() if entry.is_database]
        journals = {name + end for name in self._sqlite for end in ("", "-wal", "-journal")}
        self._others = [n for n, e in entries.items() if e.kind == "file" and n not in journals]
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    @property
    def databases(self) -> list[str]:
        """The databases that SQL can change, by the names that a row's `database` takes."""
        if self._postgres:
            return [POSTGRES]
        return self._sqlite or (self._others if all(map(is_csv, self._others)) else [])

    @property
    def is_empty(self) -> bool:
        return not (self.databases or self._others)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def describe(self) -> str:
        if self._postgres:
            tables = [row[0] for row in self._postgres.run(_COLUMNS_IN_POSTGRES, may_write=False)]
            return shorten("\n".join(["PostgreSQL:", *tables]), _MAX_DESCRIPTION_CHARACTERS)
        lines = ["SQLite:"]
        with self._connected() as connection:
            for _, schema, path in connection.execute("PRAGMA database_list").fetchall():
                lines += [f"The database {Path(path).name}, as {schema}:"] * bool(path)
                wanted = "type IN ('table', 'view') AND name NOT GLOB 'state_[fl]i[ln]es'"
                query = f"SELECT sql FROM {quoted(schema)}.sqlite_master WHERE {wanted}"
                lines += [sql for (sql,) in connection.execute(query)]
        if self._others:
            lines += [_FILE_TABLES, f"Files include: {', '.join(self._others[:_MAX_FILES_LISTED])}"]
        return shorten("\n".join(lines), _MAX_DESCRIPTION_CHARACTERS)

    def query(self, sql: str, *, backwards: bool = False) -> list[list[Any]]:
        """Runs one SELECT, and returns at most MAX_ROWS + 1 rows.

        `backwards` has SQLite scan in reverse where the query asks for no order.
        """
        _require_one(sql, ("select", "with"))
        if self._postgres:
            with _as_data_error():
                return self._postgres.run(sql, may_write=False)[: MAX_ROWS + 1]
        with self._connected() as connection, _as_data_error():
            connection.execute(f"PRAGMA reverse_unordered_selects = {int(backwards)}")
            with _limited(connection):
                return list(map(list, connection.execute(sql).fetchmany(MAX_ROWS + 1)))

    def values_around(self, text: str) -> list[str]:
        """Other values that contain `text`, from the columns and JSON fields that have it."""
        wanted, fields = text.casefold(), defaultdict(set)
        # JSON may escape any other character, and SQLite knows the letter case of no others.
        plain_part = max(re.findall("[a-z0-9 ]+", text.lower()), key=len, default="")
        for place, stored in self._cells_with(plain_part):
            for field, value in _texts_in(cell(stored.lstrip()), ""):
                if wanted in value.casefold():
                    fields[place, field].add(value.strip())
        return sorted(
            {each for found in fields.values() if text in found for each in found} - {text}
        )

    def _cells_with(self, part: str) -> Iterator[tuple[str, str]]:
        """Yields the place and text of each cell that contains `part`, which is in lower case.

        For PostgreSQL it yields whole rows, as JSON.
        """
        if self._postgres:
            yield from (each for each in self._postgres.rows() if part in each[1].lower())
            return
        with self._connected() as connection, _as_data_error():
            for table, column in _columns(connection):
                holding = f"SELECT {column} FROM {table} WHERE instr(lower({column}), ?)"
                for (value,) in connection.execute(holding, [part]):
                    yield f"{table}.{column}", str(value)

    def execute(self, statements: Sequence[str], database: str | None) -> None:
        """Runs statements that insert, update or delete rows in one of the databases.

        Only rows can be changed, so no statement reaches another database or file.
        """
        if (database := database or self.databases[0]) not in self.databases:
            raise DataError(f"the database must be one of {', '.join(self.databases)}")
        for sql in statements:
            _require_one(sql, ("insert", "update", "delete", "replace", "with"))
        self.close()
        with _as_data_error():
            if self._postgres:
                self._postgres.run("\n;\n".join(statements), may_write=True)
                return
            # On a CSV file this is only a trial run, which shows that the statements end in time.
            path = self.folder / database
            with (
                closing(sqlite3.connect("" if is_csv(database) else path)) as connection,
                connection,
            ):
                if is_csv(database):
                    load_csv(connection, path, path.stem)
                _limit_time(connection)
                for sql in statements:
                    connection.execute(sql)
            if is_csv(database):
                execute(path, "\n;\n".join(statements))

    def edit(self, edit: Edit) -> None:
        self.close()
        with _as_data_error():
            edit.apply(self.folder)
        self._others = sorted(n for n, _ in walk(self.folder) if (self.folder / n).is_file())

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            self._connection = self._connection or self._connect()
            yield self._connection

    def _connect(self) -> sqlite3.Connection:
        """Opens a database that attaches the SQLite files read-only, and has the others as tables.

        Its empty name makes it a temporary database, which spills to disk as it grows.
        """
        connection = sqlite3.connect("", uri=True, check_same_thread=False)
        connection.text_factory = lambda text: text.decode(errors="backslashreplace")
        if len(self._sqlite) > (most := connection.getlimit(sqlite3.SQLITE_LIMIT_ATTACHED)):
            raise UsageError(f"the data has over {most} databases, which is the limit; use a part")
        for number, name in enumerate(self._sqlite, 1):
            address = f"{(self.folder / name).absolute().as_uri()}?mode=ro"
            connection.execute(f"ATTACH ? AS db{number}", [address])
        connection.executescript(
            "CREATE TABLE state_files (path, bytes, text);"
            "CREATE TABLE state_lines (path, number, text)"
        )
        room = MAX_TEXT_BYTES
        for name in self._others:
            path, text = self.folder / name, None
            if (size := path.stat().st_size) <= room:
                with suppress(UnicodeDecodeError):
                    text, room = path.read_text(encoding="utf-8-sig"), room - size
            connection.execute("INSERT INTO state_files VALUES (?, ?, ?)", [name, size, text])
            if text and path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
                lines = ((name, n, line) for n, line in enumerate(text.split("\n"), 1))
                objects = (each for each in lines if each[2].startswith("{") and "}" in each[2])
                connection.executemany("INSERT INTO state_lines VALUES (?, ?, ?)", objects)
            elif text and is_csv(name):
                with suppress(sqlite3.Error):  # A file that is no table is still in state_files.
                    # Under a name that a database has, it would hide that table from every query.
                    is_taken = connection.execute("SELECT 1 FROM pragma_table_info(?)", [path.stem])
                    load_csv(connection, path, name if is_taken.fetchall() else path.stem)
        connection.commit()
        return connection


def _columns(connection: sqlite3.Connection) -> Iterator[tuple[str, str]]:
    """Yields each table and column, quoted for SQL. It skips virtual tables (no root page)."""
    for _, schema, _ in connection.execute("PRAGMA database_list").fetchall():
        listing = (
            f"SELECT t.name, c.name FROM {quoted(schema)}.sqlite_master t, "
            "pragma_table_info(t.name, ?) c WHERE t.type = 'table' AND t.rootpage"
        )
        for table, column in connection.execute(listing, [schema]).fetchall():
            yield f"{quoted(schema)}.{quoted(table)}", quoted(column)


def _texts_in(value: Any, field: str) -> Iterator[tuple[str, str]]:
    """Yields the nearest key and the text of each string in a JSON value, and each key too.

    The keys above the nearest are left out, since they are often the records' ids.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"keys of {field}", key
            yield from _texts_in(cell(item), key)
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item, field)
    elif isinstance(value, str):
        yield field, value


def _require_one(sql: str, verbs: tuple[str, ...]) -> None:
    """Raises DataError unless `sql` is one statement that begins with one of `verbs`.

    Where quoting differs between databases, it errs on the side of seeing a second statement.
    """
    is_plain = not re.search(r"[\\$`\[]|/\*", sql)
    code = (_TEXT_OR_COMMENT.sub(" ", sql) if is_plain else sql).strip().rstrip(";")
    if ";" in code or not code.lower().startswith(verbs):
        raise DataError(f"give one statement that begins with {' or '.join(map(str.upper, verbs))}")


def _limit_time(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _SECONDS
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_TEXT_BYTES)


@contextmanager
def _limited(connection: sqlite3.Connection) -> Iterator[None]:
    _limit_time(connection)
    connection.execute("PRAGMA query_only = ON")
    try:
        yield
    finally:
        connection.set_progress_handler(None, 0)


@contextmanager
def _as_data_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(error.strerror) from None
    except (sqlite3.Error, StatementError, ValueError) as error:
        raise DataError(describe(error)) from None


def shown(rows: Sequence[Sequence[Any]]) -> str:
    lines = [json.dumps(row, ensure_ascii=False, default=str) for row in rows[:MAX_ROWS]]
    return "\n".join([*lines, *["(There are more rows.)"] * (len(rows) > MAX_ROWS)]) or "(No rows.)"
