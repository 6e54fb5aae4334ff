"""Makes questions and edits from a fixture's own tables, with no model. SQL gives each answer."""

import itertools
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Any

from liftbench.core.errors import UsageError
from liftbench.features.generation.drafts import Draft, Dropped, UnfitDraftError
from liftbench.features.generation.screening import refuse_easy_answer
from liftbench.features.generation.tables import (
    NoFitError,
    Table,
    choose,
    open_tables,
    require_quotable,
)
from liftbench.state.fixture import Fixture
from liftbench.state.records import plain_number
from liftbench.state.sqlite import quoted

AUTHOR = "rules over the data's own tables"
_TRIES_FOR_EACH_KIND = 40
_MAX_ROWS_CHANGED = 50
_MAX_COLUMNS_INSERTED = 8


@dataclass(frozen=True)
class Rows:
    """A condition that selects rows of a table, in words and in SQL."""

    words: str
    """They follow "whose" in a sentence."""
    sql: str
    is_by_link: bool = False


def _literal(value: Any) -> str:
    return "'{}'".format(value.replace("'", "''")) if isinstance(value, str) else str(value)


def _said(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value).removesuffix(".0")


def _with(column: str, value: Any) -> Rows:
    return Rows(f"{column} is {_said(value)}", f"{quoted(column)} = {_literal(value)}")


def _one_row(table: Table, chance: Random) -> Rows:
    if not table.label:
        raise NoFitError
    return _with(table.label, table.draw(chance, table.label))


def _some_rows(table: Table, chance: Random, *, besides: str = "") -> Rows:
    """Draws one or two conditions that select rows, on any column but `besides`.

    A condition may lead through another table.
    """
    conditions: list[Rows] = []
    for column in (each for each in table.categories if each != besides):
        with suppress(NoFitError):
            conditions.append(_with(column, table.draw(chance, column)))
    for column in (each for each in table.quantities if each != besides):
        with suppress(NoFitError):
            limit, (word, sign) = (
                table.draw(chance, column),
                chance.choice([("above", ">"), ("below", "<")]),
            )
            conditions.append(
                Rows(f"{column} is {word} {limit}", f"{quoted(column)} {sign} {limit}")
            )
    for link in table.links:
        with suppress(NoFitError):
            if link.parent.label == link.parent_column:
                conditions.insert(0, _with(link.column, table.draw(chance, link.column)))
                continue
            parent, named = link.parent, _one_row(link.parent, chance)
            words = f"{link.column} refers to the row of {parent.title} whose {named.words}"
            keys = f"SELECT {quoted(link.parent_column)} FROM {parent.sql} WHERE {named.sql}"
            # It comes last in a sentence, where its own "whose" cannot be misread.
            conditions.append(Rows(words, f"{quoted(link.column)} IN ({keys})", is_by_link=True))
    if not conditions:
        raise NoFitError
    numbers = sorted(
        chance.sample(range(len(conditions)), min(chance.randint(1, 2), len(conditions)))
    )
    chosen = [conditions[number] for number in numbers]
    chosen = chosen[:1] if chosen[0].is_by_link else chosen
    words, sql = " and whose ".join(c.words for c in chosen), " AND ".join(c.sql for c in chosen)
    return Rows(words, sql, chosen[-1].is_by_link)


def _question(table: Table, text: str, sql: str, names_row_of: Table | None = None) -> Draft:
    if len(rows := table.ask(sql)) != 1:
        raise UnfitDraftError("unstable", "several rows tie") if rows else NoFitError
    value = rows[0][0]
    if isinstance(value, float):
        if abs(value) < 1:  # Two decimals of it would not tell a wrong answer from the right one.
            raise NoFitError
        value = format(Decimal(str(plain_number(value))), "f")
    row = {"question": text, "answer": str(require_quotable(value)), "no_change": True}
    if names_row_of and isinstance(value, str):
        names_row_of.require_distinct(value)
    return Draft(row, note=sql, solution=sql)


def _size_of(table: Table, rows: Rows) -> int:
    return int(table.ask(f"SELECT count(*) FROM {table.sql} WHERE {rows.sql}")[0][0])


def _several_rows(table: Table, chance: Random, *, besides: str = "") -> Rows:
    if _size_of(table, rows := _some_rows(table, chance, besides=besides)) < 2:
        raise NoFitError
    return rows


def _count(table: Table, chance: Random) -> Draft:
    rows = _several_rows(table, chance)
    text = f"How many rows does {table.title} have whose {rows.words}?"
    return _question(table, text, f"SELECT count(*) FROM {table.sql} WHERE {rows.sql}")


def _total(table: Table, chance: Random) -> Draft:
    column = choose(chance, table.quantities)
    rows = _several_rows(table, chance, besides=column)
    word, function = chance.choice([("total", "sum"), ("average", "avg")])
    text = (
        f"In {table.title}, take the rows whose {rows.words}. What is their {word} {column}, to two "
        "decimals? Leave out rows that have none."
    )
    sql = f"SELECT round({function}({quoted(column)}), 2) FROM {table.sql} WHERE {rows.sql}"
    return _question(table, text, sql)


def _extreme(table: Table, chance: Random) -> Draft:
    column = choose(chance, table.quantities)
    rows = _several_rows(table, chance, besides=column)
    if not table.label:
        raise NoFitError
    word, function = chance.choice([("highest", "max"), ("lowest", "min")])
    text = (
        f"In {table.title}, take the rows whose {rows.words}. What is the {table.label} of the one "
        f"with the {word} {column}? Leave out rows that have none."
    )
    among = f"FROM {table.sql} WHERE {rows.sql}"
    best = f"{quoted(column)} = (SELECT {function}({quoted(column)}) {among})"
    return _question(table, text, f"SELECT {quoted(table.label)} {among} AND {best}", table)


def _most_referred_to(table: Table, chance: Random) -> Draft:
    link, rows = choose(chance, table.links), _several_rows(table, chance)
    parent, column = link.parent, quoted(link.column)
    if not parent.label or rows.is_by_link or column in rows.sql:
        raise NoFitError
    text = (
        f"In {table.title}, take the rows whose {rows.words}. Which row of {parent.title} does "
        f"their {link.column} most often refer to? Give its {parent.label}."
    )
    counted = f"SELECT {column} AS k, count(*) AS n FROM {table.sql} WHERE {rows.sql} GROUP BY 1"
    sql = (
        f"WITH c AS ({counted}) SELECT p.{quoted(parent.label)} FROM c LEFT JOIN {parent.sql} p "
        f"ON p.{quoted(link.parent_column)} = c.k WHERE c.n = (SELECT max(n) FROM c) AND c.n > 1"
    )
    return _question(table, text, sql, parent)


def _edit(table: Table, text: str, sql: str) -> Draft:
    before = table.connection.total_changes
    try:
        changed = table.connection.execute(sql).rowcount
    except sqlite3.Error as error:
        raise UnfitDraftError("does not run", error) from None
    finally:
        table.connection.rollback()
    # A trigger may write the time, and whether a foreign key cascades depends on the connection.
    has_further_effects = table.connection.total_changes - before != changed
    if has_further_effects or not 0 < changed <= _MAX_ROWS_CHANGED:
        raise NoFitError
    row = {"question": f"{text} Change nothing else.", "database": table.file, "reference_sql": sql}
    return Draft(row, solution=sql)


def _set(table: Table, chance: Random, column: str, rows: Rows, noun: str) -> Draft:
    value = table.draw(chance, column)
    other = Rows("", f"{rows.sql} AND {quoted(column)} IS NOT {_literal(value)}")
    if not _size_of(table, other):
        raise NoFitError
    text = f"In {table.title}, set {column} to {_said(value)} for {noun} whose {rows.words}."
    sql = f"UPDATE {table.sql} SET {quoted(column)} = {_literal(value)} WHERE {rows.sql}"
    return _edit(table, text, sql)


def _set_one(table: Table, chance: Random) -> Draft:
    column = choose(chance, [*table.categories, *table.quantities])
    return _set(table, chance, column, _one_row(table, chance), "the row")


def _set_several(table: Table, chance: Random) -> Draft:
    column = choose(chance, table.categories)
    return _set(table, chance, column, _several_rows(table, chance, besides=column), "every row")


def _raise(table: Table, chance: Random) -> Draft:
    column, step = choose(chance, table.quantities), chance.randint(2, 9)
    rows = _some_rows(table, chance, besides=column)
    # What a missing value plus a number should be is anybody's guess.
    if _size_of(table, Rows("", f"{rows.sql} AND {quoted(column)} IS NULL")):
        raise NoFitError
    text = f"In {table.title}, add {step} to the {column} of every row whose {rows.words}."
    change = f"{quoted(column)} = {quoted(column)} + {step}"
    return _edit(table, text, f"UPDATE {table.sql} SET {change} WHERE {rows.sql}")


def _delete(table: Table, chance: Random) -> Draft:
    if table.is_parent:  # What becomes of the rows that refer to it depends on the connection.
        raise NoFitError
    rows = _some_rows(table, chance)
    text = f"In {table.title}, delete every row whose {rows.words}."
    return _edit(table, text, f"DELETE FROM {table.sql} WHERE {rows.sql}")


def _insert(table: Table, chance: Random) -> Draft:
    """Drafts a task that adds one row to the table.

    Every value is given, so that no default and no new id can differ between two right routes.
    """
    if len(table.columns) > _MAX_COLUMNS_INSERTED or not table.label:
        raise NoFitError
    values = {column: table.fresh(chance, column) for column in table.columns}
    listed = ", ".join(f"{column} {_said(value)}" for column, value in values.items())
    columns, literals = ", ".join(map(quoted, values)), ", ".join(map(_literal, values.values()))
    sql = f"INSERT INTO {table.sql} ({columns}) VALUES ({literals})"
    return _edit(table, f"Add a row to {table.title}, with {listed}.", sql)


Kind = Callable[[Table, Random], Draft]
_KINDS: tuple[Kind, ...] = (
    *(_count, _set_one, _total, _set_several, _extreme),
    *(_delete, _most_referred_to, _raise, _insert),
)


def drafts_from(state: Path, wanted: int) -> tuple[list[Draft], list[Dropped]]:
    """Drafts up to `wanted` tasks from the state's tables. Also returns those that were dropped.

    The kinds of task take turns, and the same data always gives the same tasks.
    """
    fixture, chance = Fixture(state), Random(0)
    kept: list[Draft] = []
    dropped: dict[str, Dropped] = {}
    with ExitStack() as stack:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "state")
        fixture.copy_to(copy)
        if not (tables := open_tables(fixture, copy, stack)):
            raise UsageError(
                f"{state} holds no SQLite database or CSV file with rows in it; "
                "without --no-model, a model drafts tasks from any data"
            )
        misses = 0
        for kind in itertools.cycle(_KINDS):
            if len(kept) == wanted or misses > 3 * len(_KINDS):
                break
            draft = _next_draft(kind, tables, chance, kept, dropped)
            kept, misses = ([*kept, draft], 0) if draft else (kept, misses + 1)
    return kept, list(dropped.values())


def _next_draft(
    kind: Kind, tables: list[Table], chance: Random, kept: list[Draft], dropped: dict[str, Dropped]
) -> Draft | None:
    for _ in range(_TRIES_FOR_EACH_KIND):
        table, draft = chance.choice(tables), None
        try:
            draft = kind(table, chance)
            if any(draft.solution == each.solution for each in kept):
                continue
            if "answer" in draft.row:
                refuse_easy_answer(draft, kept)
        except NoFitError:
            continue
        except UnfitDraftError as error:
            dropped[draft.question if draft else str(len(dropped))] = error.of("")
        except sqlite3.Error as error:
            raise UsageError(f"{table.file}: {table.name}: {error}") from None
        else:
            return draft
    return None
