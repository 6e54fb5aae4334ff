"""Finds the tables of a SQLite or CSV fixture, and what each column is good for in a task."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from random import Random
from typing import Any

from liftbench.core.errors import UsageError
from liftbench.core.text import is_secret_name
from liftbench.replies.phrases import mentions
from liftbench.state import sqlite
from liftbench.state.fixture import Fixture
from liftbench.state.sqlite import quoted

_MAX_CATEGORIES = 50
_MAX_VALUE_CHARACTERS = 60
_ROWS_SAMPLED = 200
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,11})(\.\d+)?")
_NOT_A_QUANTITY = re.compile(
    r"(?i:(^|[_ ])(id|year|date|time|at|zip|code|phone|no|number))$|[a-z](Id|ID|Code|Date|Year)$"
)
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum):?\s*", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}")
_NAME_LIKE = re.compile(r"name|title|email|label|sku", re.IGNORECASE)


class NoFitError(Exception):
    """The table, or the row that was drawn, does not fit this kind of task."""


@dataclass(frozen=True)
class Link:
    """A column that holds the key of a row in another table."""

    column: str
    parent: "Table"
    parent_column: str


@dataclass(eq=False)
class Table:
    connection: sqlite3.Connection
    """It is to a throwaway copy, and may be written to."""
    file: str
    name: str
    title: str
    """How a task names it."""
    links: list[Link] = field(default_factory=list)
    is_parent: bool = False

    @property
    def sql(self) -> str:
        return quoted(self.name)

    def ask(self, sql: str, *values: object) -> list[Any]:
        return self.connection.execute(sql, values).fetchall()

    @cached_property
    def columns(self) -> list[str]:
        return [name for (name,) in self.ask("SELECT name FROM pragma_table_info(?)", self.name)]

    @cached_property
    def keys(self) -> list[str]:
        return [n for (n,) in self.ask("SELECT name FROM pragma_table_info(?) WHERE pk", self.name)]

    @cached_property
    def sample(self) -> list[dict[str, Any]]:
        """Rows from all over the table."""
        step = max(1, self._size // _ROWS_SAMPLED)
        listed = ", ".join(map(quoted, self.columns))
        rows = enumerate(self.connection.execute(f"SELECT {listed} FROM {self.sql}"))
        return [dict(zip(self.columns, row, strict=True)) for n, row in rows if n % step == 0]

    @cached_property
    def _size(self) -> int:
        return int(self.ask(f"SELECT count(*) FROM {self.sql}")[0][0])

    @cached_property
    def _distinct(self) -> dict[str, int]:
        """How many different values each usable column has.

        A column is left out if two of its values differ only in letter case or surrounding spaces.
        """
        counts: dict[str, int] = {}
        for column in (each for each in self.columns if each.strip() and not is_secret_name(each)):
            values = f"SELECT DISTINCT {quoted(column)} COLLATE BINARY AS v FROM {self.sql}"
            counted = f"SELECT count(*), count(DISTINCT as_read(CAST(v AS BLOB))) FROM ({values})"
            exact, loose = self.ask(f"{counted} WHERE v != ''")[0]
            # With both "paid" and "Paid", a task about either would have two right answers.
            counts |= {column: exact} if exact == loose else {}
        return counts

    @cached_property
    def _plain(self) -> list[str]:
        linked = {link.column for link in self.links}
        return [each for each in self._distinct if each not in linked and each not in self.keys]

    @cached_property
    def quantities(self) -> list[str]:
        """Columns of numbers that it makes sense to add up."""
        named = (each for each in self._plain if not _NOT_A_QUANTITY.search(each))
        return [each for each in named if self._distinct[each] > 2 and self._has_numbers(each)]

    def _has_numbers(self, column: str) -> bool:
        values = self.connection.execute(f"SELECT DISTINCT {quoted(column)} FROM {self.sql}")
        return all(isinstance(value, int | float | None) for (value,) in values)

    @cached_property
    def categories(self) -> list[str]:
        """Columns with a few values that recur, such as a status."""
        most = min(_MAX_CATEGORIES, self._size - 1)
        recurring = (each for each in self._plain if 1 < self._distinct[each] <= most)
        return [each for each in recurring if each not in self.quantities]

    @cached_property
    def label(self) -> str | None:
        """The column by which a person would name one row: a unique name, or else its id."""
        unique = [each for each, number in self._distinct.items() if number == self._size]
        fitting = (each for each in unique if each not in self.quantities or each in self.keys)
        return min(fitting, key=lambda each: not _NAME_LIKE.search(each), default=None)

    def require_distinct(self, label: object) -> None:
        """Raises NoFitError if another row's label contains this one.

        An answer of "Lamp" could not be told from the wrong one, "Lamp XL".
        """
        column = quoted(self.label or "")
        longer = f"instr(lower({column}), lower(?1)) AND {column} != ?1"
        found = self.connection.execute(f"SELECT {column} FROM {self.sql} WHERE {longer}", [label])
        if any(mentions(str(other), str(label)) for (other,) in found):
            raise NoFitError

    def draw(self, chance: Random, column: str) -> Any:
        """One of the column's values that a task can quote."""
        return require_quotable(choose(chance, self.sample)[column])

    def fresh(self, chance: Random, column: str) -> Any:
        """A value for a new row: one that others have, unless every row has its own."""
        if column not in self._distinct:
            raise NoFitError
        value = self.draw(chance, column)
        is_unique = self._distinct[column] == self._size and column not in self.quantities
        if not is_unique or any(link.column == column for link in self.links):
            return value
        if _DATE.match(str(value)):
            return value
        if not str(value).isdigit():
            return f"new-{value}" if isinstance(value, str) else value
        highest = self.ask(f"SELECT max(CAST({quoted(column)} AS INTEGER)) FROM {self.sql}")[0][0]
        return type(value)(highest + chance.randint(1, 20))


def _as_read(value: bytes) -> str:
    """The value normalised, in lower case and stripped, so that look-alike values are equal."""
    return unicodedata.normalize("NFKC", value.decode(errors="backslashreplace")).casefold().strip()


def choose(chance: Random, choices: list[Any]) -> Any:
    if not choices:
        raise NoFitError
    return chance.choice(choices)


def require_quotable(value: Any) -> Any:
    is_text = isinstance(value, str) and value == value.strip() and value.isprintable()
    is_short = is_text and 0 < len(value) <= _MAX_VALUE_CHARACTERS and not {*value} & {*'{}["'}
    if not (is_short or (isinstance(value, int | float) and _NUMBER.fullmatch(str(value)))):
        raise NoFitError
    return value


def open_tables(fixture: Fixture, copy: Path, stack: ExitStack) -> list[Table]:
    """Opens the fixture's SQLite and CSV tables that have rows, in its throwaway copy `copy`."""
    tables: list[Table] = []
    files = sorted(name for name, entry in fixture.entries.items() if entry.kind == "file")
    for file in (name for name in files if name in fixture.databases or sqlite.is_csv(name)):
        address = "" if sqlite.is_csv(file) else copy / file
        connection = stack.enter_context(closing(sqlite3.connect(address)))
        connection.text_factory = lambda text: text.decode(errors="surrogateescape")
        connection.create_function("as_read", 1, _as_read)
        try:
            connection.execute("PRAGMA foreign_keys = ON")
            tables += _tables_in(connection, copy, file, len(fixture.databases))
        except sqlite3.Error as error:
            raise UsageError(f"{file}: {error}") from None
    return [table for table in tables if table.sample]


def _tables_in(
    connection: sqlite3.Connection, copy: Path, file: str, databases: int
) -> list[Table]:
    if sqlite.is_csv(file):
        name = PurePosixPath(file).stem
        if not (copy / file).stat().st_size:
            return []
        rows = sqlite.load_csv(connection, copy / file, name).rows
        if rows and _TOTAL.fullmatch(first := next(filter(str.strip, rows[-1]))):
            raise UsageError(f"{file}: its last row, {first!r}, would count as a record; remove it")
        return [Table(connection, file, name, file)]
    names = connection.execute(
        "SELECT name FROM sqlite_master t WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND NOT EXISTS"
        " (SELECT 1 FROM sqlite_master v WHERE v.sql LIKE 'CREATE VIRTUAL%' AND t.name LIKE v.name || '%')"
        " ORDER BY name"
    ).fetchall()
    where = f" of {file}" * (databases > 1)
    tables = {n.lower(): Table(connection, file, n, f"the table {n}{where}") for (n,) in names}
    for table in tables.values():
        table.links += _links(table, tables)
        for link in table.links:
            link.parent.is_parent = True
    return list(tables.values())


def _links(table: Table, tables: dict[str, Table]) -> Iterator[Link]:
    """Yields the table's foreign keys of one column.

    Many databases declare no foreign keys, so a name such as `customer_id` counts as one too.
    """
    declared = table.ask(
        'SELECT "from", lower("table"), "to" FROM pragma_foreign_key_list(?) '
        "GROUP BY id HAVING count(*) = 1",
        table.name,
    )
    known = {column: (parent, key) for column, parent, key in declared}
    for column in table.columns:
        stem = re.sub(r"_?id$", "", column.lower())
        guesses = (name for name in (stem, f"{stem}s") if name in tables and stem != column.lower())
        name, key = known.get(column) or (next(guesses, ""), None)
        parent = tables.get(name)
        if parent and (parent is not table or column in known) and len(parent.keys) == 1:
            yield Link(column, parent, key or parent.keys[0])
