"""Compares text files by their content: JSON, JSON Lines, CSV, or else lines."""

import csv
import json
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import repeat, takewhile
from pathlib import PurePosixPath
from typing import Any, TypeVar

from liftbench.state import csv_files
from liftbench.state.csv_files import CsvTable
from liftbench.state.records import Comparer, Difference, TableChange, plain_text

T = TypeVar("T", bound=Hashable)


def differences(name: str, texts: list[str | None], comparer: Comparer) -> list[Difference]:
    """The differences between a found text file and the expected one, by the file's format.

    `texts` are the found file before and after, then the expected one before and after. None is no
    file.
    """
    start, found, other_start, expected = texts
    suffix = PurePosixPath(name).suffix.lower()
    if suffix == ".json" and found and expected:
        with suppress(ValueError):
            ours, theirs = json.loads(found), json.loads(expected)
            first = _json_if_any(start)
            other_first = first if start == other_start else _json_if_any(other_start)
            return list(comparer.documents(name, [first, ours, other_first, theirs]))
    if change := _ROW_CHANGES.get(suffix):
        with suppress(ValueError, csv.Error):
            pairs = (texts[:2], texts[2:])
            own, other = (change(a or "", b or "") if a != b else TableChange() for a, b in pairs)
            found_in_rows = list(comparer.tables(name, (PurePosixPath(name).stem,), own, other))
            # Two that began differently have done different things to end alike.
            is_alike = start != other_start and not change(expected or "", found or "").rows
            return [] if is_alike else found_in_rows
    if found is None or expected is None:
        return [Difference(name, _file_with(found), _file_with(expected))]
    ours, theirs = _lines(found), _lines(expected)
    if start != other_start and _edit(start, ours) == _edit(other_start, theirs):
        return []  # They differ only by what a set-up or a server wrote at the start.
    return [] if ours == theirs else [_in_lines(name, ours, theirs)]


def _lines(text: str | None) -> list[str]:
    return kept.split("\n") if (kept := (text or "").rstrip("\n")) else []


def _edit(before: str | None, after: list[str]) -> tuple[list[str], list[str]]:
    """The lines that were replaced, and those that took their place."""
    return _without_shared_ends(_lines(before), after)[1:]


def _surplus(before: list[T], after: list[T]) -> list[tuple[T, int]]:
    """Each item whose count differs between the lists, with how much it grew or shrank.

    Only those items then need to be parsed, and they are seldom many.
    """
    old, new = map(Counter, _without_shared_ends(before, after)[1:])
    differing = {each for each, _ in old.items() ^ new.items()}
    return [(each, new[each] - old[each]) for each in differing]


def _change_of_json_lines(before: str, after: str) -> TableChange:
    for text in filter(str.strip, (before, after)):
        json.loads(text.lstrip().partition("\n")[0])  # A document of several lines fails here.
    lines = _surplus(before.split("\n"), after.split("\n"))
    return TableChange([(json.loads(line), number) for line, number in lines if line.strip()])


def _change_of_csv(before: str, after: str) -> TableChange:
    """The rows added and removed between two versions of a CSV file.

    The header counts as a row too, or an empty table would have no content.
    """
    tables = [CsvTable.parse(text) for text in (before, after)]
    old, new = (list(zip(repeat(tuple(t.columns)), map(tuple, t.rows))) for t in tables)
    rows = [(_by_name(*each), number) for each, number in _surplus(old, new)]
    headers = zip(tables, (-1, 1), strict=True)
    return TableChange(
        [*rows, *(([t.title, sorted(t.columns)], n) for t, n in headers if t.columns)]
    )


def _by_name(columns: tuple[str, ...], row: tuple[str, ...]) -> dict[str, str]:
    """The row's cells by column name, or by number where a column has no name of its own."""
    named: dict[str, str] = {}
    for number, value in enumerate(row):
        name = columns[number] if number < len(columns) else ""
        key = name if name and name not in named else f"column {number + 1}"
        named[key] = plain_text(value)
    return named


# The memory server keeps JSON Lines in a file that is named .json.
_ROW_CHANGES: dict[str, Callable[[str, str], TableChange]] = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _change_of_json_lines),
    **dict.fromkeys(csv_files.SUFFIXES, _change_of_csv),
}


def _json_if_any(text: str | None) -> Any:
    with suppress(ValueError):
        return json.loads(text or "")
    return None


def _file_with(text: str | None) -> str | None:
    return None if text is None else f"a file with {json.dumps(text, ensure_ascii=False)}"


def _in_lines(name: str, found: list[str], expected: list[str]) -> Difference:
    """One difference from the first differing line to the last. A finer diff is quadratic."""
    first, *parts = _without_shared_ends(found, expected)
    ours, theirs = (json.dumps("\n".join(p), ensure_ascii=False) if p else None for p in parts)
    return Difference(f"{name}, line {first + 1}", ours, theirs)


def _without_shared_ends(one: list[T], other: list[T]) -> tuple[int, list[T], list[T]]:
    """How many items they begin with alike, and what lies between those and their shared end."""
    first = sum(takewhile(bool, map(operator.eq, one, other)))
    one, other = one[first:], other[first:]
    last = sum(takewhile(bool, map(operator.eq, reversed(one), reversed(other))))
    return first, one[: len(one) - last], other[: len(other) - last]
