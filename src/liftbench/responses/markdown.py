"""JSON to Markdown and back. docs/tokens.md describes the format.

An object is a list of `- path: value` lines, and each array of objects a section with a table.
A column that has one value throughout is said once, above the table.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from liftbench.responses.values import compact, parse

_SHARED = "In every row:"
# Past these limits, Markdown would be longer than the JSON, so the value stays JSON.
_LONGEST_PATH = 120
_CELLS_PER_VALUE = 8

_BARE_KEY = r"[\w$@+-](?:[\w$@+/ -]*[\w$@+/-])?"
_KEY = re.compile(rf'{_BARE_KEY}|"(?:\\.|[^"\\])*+"')
_PATH = rf"(?:{_KEY.pattern})(?:\.(?:{_KEY.pattern}))*"
_LINE = re.compile(rf"- ({_PATH}): (.*)")
_HEADING = re.compile(rf"## (?:({_PATH}): )?(\d+) rows?")
_CELL = re.compile(r"((?:\\.|[^|\\])*+)\|")
_READ_AS_JSON = re.compile(r'["\[{].*|true|false|null|NaN|-?Infinity|-?\d+(\.\d+)?([eE][-+]?\d+)?')
_ESCAPE_OR_QUOTE = re.compile(r'\\.|"')


def encode(value: Any) -> str:
    if not (isinstance(value, dict) and value):
        return _section(None, value) or compact(value)
    lines, sections = [], []
    for path, leaf in _leaves(value):
        if section := _section(path, leaf):
            sections.append(section)
        else:
            lines.append(f"- {path}: {_spell(leaf)}")
    return "\n\n".join(filter(None, ["\n".join(lines), *sections]))


def _leaves(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        path = prefix + (key if re.fullmatch(_BARE_KEY, key) else compact(key))
        if isinstance(value, dict) and value and len(path) <= _LONGEST_PATH:
            yield from _leaves(value, f"{path}.")
        else:
            yield path, value


def _spell(value: Any) -> str:
    """A value as compact JSON. A string loses its quotes unless it could then be misread."""
    spelled = compact(value)
    if not isinstance(value, str) or not value or value != value.strip():
        return spelled
    bare = spelled[1:-1].replace('\\"', '"')
    return spelled if _READ_AS_JSON.fullmatch(bare) else bare


def _section(path: str | None, value: Any) -> str | None:
    if not (isinstance(value, list) and value and all(isinstance(row, dict) for row in value)):
        return None
    rows = [{column: _spell(leaf) for column, leaf in _leaves(row)} for row in value]
    filled = Counter(column for row in rows for column in row)
    if len(filled) * len(rows) > _CELLS_PER_VALUE * filled.total():
        return None
    shared = {
        column: cell
        for column, cell in rows[0].items()
        if all(row.get(column) == cell for row in rows)
    }
    lines = [f"## {f'{path}: ' if path else ''}{len(rows)} row{'s' * (len(rows) > 1)}"]
    if shared and len(rows) > 1:
        lines.append(_SHARED)
    lines += [f"- {column}: {cell}" for column, cell in shared.items()]
    if columns := [column for column in filled if column not in shared]:
        lines += [""] * bool(shared)
        lines += [_row(columns), _row(["-"] * len(columns))]
        lines += [_row([row.get(column, "") for column in columns]) for row in rows]
    return "\n".join(lines)


def _row(cells: list[str]) -> str:
    return "|" + "|".join(cell.replace("|", "\\|") for cell in cells) + "|"


def decode(text: str) -> Any:
    """The inverse of `encode`, up to the order of keys."""
    if not text.startswith(("- ", "## ")):
        return parse(text)
    head, *sections = re.split(r"^(?=## )", text, flags=re.MULTILINE)
    record = _record(_pairs(head.split("\n")))
    for section in sections:
        first, *lines = section.split("\n")
        if not (heading := _HEADING.fullmatch(first)):
            raise ValueError(f"not a heading: {first[:80]}")
        rows = _rows(lines, int(heading[2]))
        if heading[1] is None:
            return rows
        _put(record, _keys(heading[1]), rows)
    return record


def _pairs(lines: list[str]) -> list[tuple[list[str], str]]:
    return [(_keys(found[1]), found[2]) for found in map(_LINE.fullmatch, lines) if found]


def _rows(lines: list[str], count: int) -> list[dict[str, Any]]:
    shared = _pairs(lines)
    table = [_cells(line) for line in lines if line.startswith("|")] or [[]] * (count + 2)
    columns = list(map(_keys, table[0]))
    return [_record([*shared, *zip(columns, cells, strict=True)]) for cells in table[2:]]


def _cells(line: str) -> list[str]:
    return [cell.replace("\\|", "|") for cell in _CELL.findall(line, 1)]


def _keys(path: str) -> list[str]:
    return [parse(key) if key.startswith('"') else key for key in _KEY.findall(path)]


def _record(pairs: list[tuple[list[str], str]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for keys, cell in pairs:
        if cell:  # An empty cell is a key that this row lacks.
            _put(record, keys, _read(cell))
    return record


def _put(record: dict[str, Any], keys: list[str], value: Any) -> None:
    for key in keys[:-1]:
        record = record.setdefault(key, {})
    record[keys[-1]] = value


def _read(cell: str) -> Any:
    if _READ_AS_JSON.fullmatch(cell):
        return parse(cell)
    escaped = _ESCAPE_OR_QUOTE.sub(lambda found: '\\"' if found[0] == '"' else found[0], cell)
    return parse(f'"{escaped}"')
