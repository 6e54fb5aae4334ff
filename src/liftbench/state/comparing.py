"""Finds the differences between what two trials did to the same starting state."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from liftbench.core.text import shorten
from liftbench.state import postgres, sqlite, text_files
from liftbench.state.evidence import MAX_BYTES, Changes, Evidence, Version
from liftbench.state.fixture import SQLITE_JOURNALS, Entry, Fixture
from liftbench.state.records import (
    NOTHING,
    Comparer,
    Difference,
    Ignored,
    TableChange,
    cell,
)

_SHOWN_DIFFERENCES = 12
_SHOWN_CHARACTERS = 300


@dataclass(frozen=True)
class EndState:
    """A trial's evidence, with what is needed to read its files."""

    evidence: Evidence
    fixture: Fixture
    original: Path
    scratch: Path

    @cached_property
    def before(self) -> Version:
        return self._version(self.evidence.before)

    @cached_property
    def after(self) -> Version:
        return self._version(self.evidence.after)

    def _version(self, changes: Changes) -> Version:
        return Version(self.fixture, self.original, changes, self.evidence.blocks, self.scratch)

    def untouched(self) -> "EndState":
        """The end state that the trial would have left had the agent done nothing."""
        evidence = replace(self.evidence, after=self.evidence.before, postgres={})
        return replace(self, evidence=evidence)

    def has_changed(self, name: str) -> bool:
        return self.before.content_id(name) != self.after.content_id(name)


def differences(
    found: EndState,
    expected: EndState,
    ignored: Ignored,
    *,
    has_fixed_ids: bool,
    may_reuse_ids: bool,
) -> Iterator[Difference]:
    """Each difference between two end states, in their files and in PostgreSQL. It blocks.

    What the servers wrote as they started is not held against either side.
    """
    versions = (found.before, found.after, expected.before, expected.after)
    names = {_owner(name, versions) for version in versions for name in version.changes}
    for name in sorted(names):
        is_touched = found.has_changed(name) or expected.has_changed(name)
        is_alike = found.after.content_id(name) == expected.after.content_id(name)
        if is_touched and not is_alike and not ignored.has_file(name):
            same_ids = has_fixed_ids or _began_alike(name, found, expected)
            in_content = _in_file(name, found, expected, Comparer(ignored, same_ids, may_reuse_ids))
            yield from in_content or _in_existence(name, found, expected)
    ours, theirs = (_postgres_changes(each.evidence) for each in (found, expected))
    same_ids = found.evidence.postgres_start == expected.evidence.postgres_start
    yield from _in_tables(postgres.NAME, ours, theirs, Comparer(ignored, same_ids))


def _began_alike(name: str, found: EndState, expected: EndState) -> bool:
    return found.before.content_id(name) == expected.before.content_id(name)


def describe(found: Iterator[Difference]) -> str:
    """The first differences, a line each. It is empty if there are none."""
    return _listed(found, "{place}: has {found}, but should have {expected}",
                   "{place}: should not have {found}", "{place}: lacks {expected}")  # fmt: skip


def describe_changes(found: Iterator[Difference], most: int = _SHOWN_DIFFERENCES) -> str:
    """Lists the first differences from an untouched state, worded as changes, a line each."""
    return _listed(found, "{place}: {expected} became {found}",
                   "{place}: added {found}", "{place}: removed {expected}", most)  # fmt: skip


def _listed(
    found: Iterator[Difference],
    other: str,
    extra: str,
    missing: str,
    most: int = _SHOWN_DIFFERENCES,
) -> str:
    lines = []
    for each in islice(found, most):
        line = missing if each.found is None else extra if each.expected is None else other
        parts = {k: shorten(v or "", _SHOWN_CHARACTERS) for k, v in vars(each).items()}
        lines.append(line.format(**parts).replace("\n", " "))
    more = sum(1 for _ in found)
    return "\n".join([*lines, *[f"and {more:,} more"] * bool(more)])


def _owner(name: str, versions: tuple[Version, ...]) -> str:
    """The name of the database if `name` is one of its SQLite journals, else `name` itself."""
    for database in (name.removesuffix(each) for each in SQLITE_JOURNALS if name.endswith(each)):
        entries = filter(None, (version.entry(database) for version in versions))
        if any(entry.is_database or not entry.size for entry in entries):
            return database
    return name


def _postgres_changes(evidence: Evidence) -> dict[str, TableChange]:
    def read(row: str) -> dict[str, Any]:
        return {column: cell(value) for column, value in json.loads(row).items()}

    keys = evidence.postgres_keys
    return {
        table: TableChange([(read(row), n) for row, n in rows], tuple(keys.get(table, ())))
        for table, rows in evidence.postgres.items()
    }


def _in_tables(
    place: str,
    found: Mapping[str, TableChange],
    expected: Mapping[str, TableChange],
    comparer: Comparer,
) -> Iterator[Difference]:
    for table in sorted(found.keys() | expected.keys()):
        ours, theirs = (each.get(table, TableChange()) for each in (found, expected))
        if table == sqlite.SCHEMA:
            ours, theirs = (
                _of_tables_that_count(each, comparer.ignored) for each in (ours, theirs)
            )
            whole = Comparer(NOTHING, comparer.has_fixed_ids)
            yield from whole.tables(f"{place}, definitions", (), ours, theirs)
        elif not comparer.ignored.has((table,)):
            yield from comparer.tables(f"{place}, table {table}", (table,), ours, theirs)


def _of_tables_that_count(schema: TableChange, ignored: Ignored) -> TableChange:
    return TableChange(
        [each for each in schema.rows if not ignored.has((each[0].get("table", ""),))]
    )


def _in_file(
    name: str, found: EndState, expected: EndState, comparer: Comparer
) -> list[Difference]:
    versions = (found.before, found.after, expected.before, expected.after)
    entries = [entry for version in versions if (entry := version.entry(name))]
    ours, theirs = found.after.entry(name), expected.after.entry(name)
    if all(entry.kind == "file" for entry in entries):
        # What is neither a sound database nor text is compared by its bytes.
        with suppress(sqlite.DamagedDatabaseError, ValueError, RecursionError):
            if any(entry.is_database for entry in entries):
                return _in_database(name, found, expected, comparer)
            if all(entry.size <= MAX_BYTES for entry in entries):
                texts = list(map(cache(_text), (version.file(name) for version in versions)))
                return text_files.differences(name, texts, comparer)
    alike = ours and theirs and (ours.kind, ours.digest) == (theirs.kind, theirs.digest)
    return [] if alike else [Difference(name, _summary(ours), _summary(theirs))]


def _in_existence(name: str, found: EndState, expected: EndState) -> list[Difference]:
    """A difference if a trial made or deleted the file, and only one side now has it.

    Comparing contents misses this, since a file without rows has the same content as no file.
    """
    ours, theirs = found.after.entry(name), expected.after.entry(name)
    is_made_or_deleted = any(
        bool(each.before.entry(name)) != bool(each.after.entry(name)) for each in (found, expected)
    )
    differs = is_made_or_deleted and bool(ours) != bool(theirs)
    return [Difference(name, _summary(ours), _summary(theirs))] if differs else []


def _in_database(
    name: str, found: EndState, expected: EndState, comparer: Comparer
) -> list[Difference]:
    ours, theirs = found.after.database(name), expected.after.database(name)
    # Each trial's own changes are needed only if they began differently, or to know the old ids.
    between = sqlite.changes(theirs, ours)
    if not between or (_began_alike(name, found, expected) and not comparer.ignored.names):
        return list(_in_tables(name, between, {}, comparer))
    own = sqlite.changes(found.before.database(name), ours)
    other = sqlite.changes(expected.before.database(name), theirs)
    own, other = ({table: each[table] for table in each.keys() & between} for each in (own, other))
    return list(_in_tables(name, own, other, comparer))


def _text(path: Path | None) -> str | None:
    """The file's text, or None without a path. Raises ValueError if the file is not text."""
    return path.read_text(encoding="utf-8-sig") if path else None


def _summary(entry: Entry | None) -> str | None:
    if entry is None:
        return None
    return {
        "file": f"a file of {entry.size:,} bytes (SHA-256 {entry.digest[:12]})",
        "folder": "a folder",
        "link": f"a link to {entry.digest}",
    }[entry.kind]
