"""Reads rows from JSON Lines, JSON, CSV, Excel and Parquet files, gzipped or not."""

import ast
import csv
import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from io import BytesIO
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from liftbench.core.errors import UsageError, describe, suggest
from liftbench.core.reading import decode, not_utf8, read_bytes, read_stream
from liftbench.core.text import encodable
from liftbench.tasks.cells import Cell, RegionalCell, SpelledNumber, UnusableCell
from liftbench.tasks.workbooks import Sheet, visible_sheets

MAX_LINE_CHARACTERS = 64 * 2**20
MAX_WHOLE_BYTES = 512 * 2**20
"""The limit for a file that is read at once, after it is unpacked."""
MAX_COLUMNS = 20_000
MAX_ROWS = 2_000_000
_HEADER_WITHIN_LINES = 30
_SEPARATORS = ",;\t|"
_TOTAL = re.compile(r"\0*(?:grand )?total:? *\0[-\d.,\0 ]*", re.IGNORECASE)
_QUOTING = "quote the whole cell and double the quotes in it"
# Exports write ="007" to keep a spreadsheet from dropping the zeros.
_TEXT_FORMULA = re.compile(r'\A="([^"]*)"\Z')
_PARQUET_ROWS_AT_ONCE = 16  # A row may hold megabytes of images or tests.

Record = tuple[str, Any]
"""A place in a file, for messages, and the value that stands there."""


@lru_cache(maxsize=1024, typed=True)
def column_key(name: Hashable) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip()).casefold()


@dataclass(frozen=True)
class Row:
    place: str
    index: int
    values: Mapping[str, Any]
    """The row's cells, by the `column_key` of their columns' names."""
    folder: Path
    """The folder that paths in the row are relative to."""

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.place}: {problem}")

    def raw(self, column: str) -> Any:
        key = column_key(column)
        if key not in self.values:
            raise self.error(f"there is no column '{column}'; {suggest(key, self.values)}")
        if isinstance(value := self.values[key], UnusableCell):
            raise self.error(f"'{column}' {value}")
        return value

    def optional_text(self, column: str) -> str:
        value = self.raw(column)
        if value is None or value != value:  # NaN is how pandas writes an empty cell.
            return ""
        if isinstance(value, bytes):  # Parquet's text, where its writer did not mark it as such.
            return value.decode(errors="replace")
        if isinstance(value, bool | list | dict):
            value = json.dumps(value, ensure_ascii=False, default=str)
        return encodable(str(value))

    def text(self, column: str) -> str:
        if not (text := self.optional_text(column)).strip():
            raise self.error(f"'{column}' is empty")
        return text

    def digest(self, columns: Iterable[str]) -> str:
        """A digest of these cells, which is the same in any order of columns and any format of file."""
        keys = sorted({column_key(name) for name in columns} & self.values.keys())
        cells = [" ".join(self.optional_text(key).split()) for key in keys]
        return sha256(json.dumps(cells).encode()).hexdigest()[:16]

    def parsed(self, column: str) -> Any:
        """A cell's value. Text is read as JSON or as Python, if it is either."""
        value = self.raw(column)
        for parse in (json.loads, ast.literal_eval):
            if isinstance(value, str):
                with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                    value = parse(value.strip())
        return value

    def texts(self, column: str, part: str | None = None) -> list[str]:
        """A column's list of text or, with `part`, the list under that key of its object."""
        value = self.parsed(column)
        if part:
            value = value.get(part) if isinstance(value, dict) else None
        if not isinstance(value, list) or any(isinstance(v, list | dict | None) for v in value):
            verb = f"have {part!r}," if part else "be"
            raise self.error(f"'{column}' must {verb} a list of text")
        return [encodable(str(each)) for each in value]


_JSON = json.JSONDecoder(strict=False, parse_float=SpelledNumber)


def to_rows(records: Iterable[Record], folder: Path) -> Iterator[Row]:
    index = 0
    for number, (place, record) in enumerate(records, 1):
        if number > MAX_ROWS:
            raise UsageError(
                f"{place}: there are over {MAX_ROWS:,} rows, which is the limit; use a part of them"
            )
        if not isinstance(record, dict):
            raise UsageError(f"{place}: a row must be an object with named fields")
        if any(value not in (None, "") for value in record.values()):
            values = {column_key(name): value for name, value in record.items()}
            if len(values) < len(record):
                raise UsageError(f"{place}: two fields differ only in letter case or spacing")
            yield Row(place, index, values, folder)
            index += 1


def read_records(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    """Yield a file's rows. `columns` is needed to tell a CSV file's header from a title above it."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in READERS:
        raise UsageError(f"{path}: cannot read '{suffix}' files; use {', '.join(READERS)}")
    with _reading(path):
        yield from READERS[suffix](path, columns)


def read_json(path: Path) -> Any:
    """Parse a whole file as one JSON value, for data that is not a list of rows."""
    with _reading(path):
        try:
            return _JSON.decode(decode(_whole(path), path))
        except ValueError as error:
            raise _not_json(path, error) from None


def _not_json(path: Path, error: ValueError) -> UsageError:
    cause, number = getattr(error, "msg", error), getattr(error, "lineno", 1)
    return UsageError(f"{path}:{number}: not valid JSON: {cause}")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{path}: cannot be read: {cause}") from None
    except RecursionError:
        raise UsageError(f"{path}: a row is nested too deeply") from None


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _lines(path: Path) -> Iterator[str]:
    opened, limit = gzip.open if _is_gzipped(path) else open, MAX_LINE_CHARACTERS
    # A strict decoder reads ahead, so it could not say which line is at fault.
    with opened(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: str(file.readline(limit)), ""), 1):
            if len(line) >= limit:
                raise UsageError(f"{path}:{number}: the line is longer than {limit // 2**20} MB")
            if encodable(line) != line:
                raise not_utf8(path, number)
            yield line


def _json_lines(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    first = next(filter(str.strip, _lines(path)), "")
    is_array = first.lstrip().startswith("[")
    return _json(path, columns) if is_array else parse_json_lines(str(path), _lines(path))


def parse_json_lines(path: str, lines: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield f"{path}:{number}", _JSON.decode(line)
            except ValueError as error:
                cause = getattr(error, "msg", error)
                raise UsageError(f"{path}:{number}: not one JSON object: {cause}") from None


def _whole(path: Path) -> bytes:
    if not _is_gzipped(path):
        return read_bytes(path, MAX_WHOLE_BYTES)
    with gzip.open(path) as file:
        return read_stream(file, path, MAX_WHOLE_BYTES)


def _json(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    try:
        data = _JSON.decode(decode(_whole(path), path))
    except ValueError as error:
        if getattr(error, "msg", "") == "Extra data":  # JSON Lines are often named .json.
            return parse_json_lines(str(path), _lines(path))
        raise _not_json(path, error) from None
    if isinstance(data, dict) and columns and _is_keyed_by_id(data, columns[0]):
        data = list(data.values())
    if isinstance(data, dict):
        are_columns = len(data) > 1 and all(isinstance(v, list | dict) for v in data.values())
        if are_columns and len(set(map(len, data.values()))) == 1:
            raise UsageError(f'{path}: holds columns, not rows; in pandas, use orient="records"')
        lists = [value for value in data.values() if isinstance(value, list)]
        is_row = column_key(columns[0]) in map(column_key, data) if columns else not lists
        data = [data] if is_row else lists[0] if len(lists) == 1 else None
    if not isinstance(data, list):
        raise UsageError(f"{path}: expected one list of rows")
    return ((f"{path}, row {number}", row) for number, row in enumerate(data, 1))


def _is_keyed_by_id(data: dict[str, Any], column: str) -> bool:
    return all(isinstance(row, dict) and row.get(column) == key for key, row in data.items())


def _csv(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    lines = _lines(path)
    top = list(islice(lines, _HEADER_WITHIN_LINES))
    skipped, separator, header = _find_header(path, top, columns)
    rows = _csv_rows(path, chain(top[skipped:], lines), skipped, separator, len(header))
    yield from _table(f"{path}:{skipped}", header, rows)


def _csv_rows(
    path: Path, lines: Iterable[str], skipped: int, separator: str, width: int
) -> Iterator[tuple[str, list[Any]]]:
    cell = Cell if separator == "," else RegionalCell
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        place = f"{path}:{skipped + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error:
            raise UsageError(f"{place}: a quote is misplaced or never closed; {_QUOTING}") from None
        if cells is None:
            return
        if separator == "\t" and _holds_other_rows(cells, width):
            raise UsageError(
                f"{place}: a quote makes one cell of several rows; {_QUOTING}, or separate the cells by commas"
            )
        if "".join(cells[width:]).strip():
            raise UsageError(f"{place}: more cells than columns; quote any that hold {separator!r}")
        yield place, [cell(_TEXT_FORMULA.sub(r"\1", text)) for text in cells]


def _holds_other_rows(cells: Sequence[str], width: int) -> bool:
    """Whether a quoted cell has swallowed other rows, as when tabs were written without quoting."""
    first, *others = "\t".join(cells).split("\n")
    is_row = width > 1 and first.count("\t") == width - 1
    # A cell of the last column may well have several lines, but not ones that look like rows.
    return is_row and any(re.match(r"[^\t]+\t", line) for line in others)


def _table(
    header_place: str, header: Sequence[str], rows: Iterable[tuple[str, list[Any]]]
) -> Iterator[Record]:
    named = [column_key(name) for name in header if name.strip()]
    if twice := next((name for name, times in Counter(named).items() if times > 1), None):
        raise UsageError(f"{header_place}: there are two columns named '{twice}'")
    total = None
    for place, cells in rows:
        texts = list(map(str, cells))
        if [column_key(text) for text in texts if text.strip()] not in ([], named):
            total = place if _TOTAL.fullmatch("\0".join(texts)) else None
            pairs = zip(header, chain(cells, repeat(Cell())), strict=False)
            yield place, {name: value for name, value in pairs if name.strip()}
    if total:
        raise UsageError(f"{total}: the last row looks like a sum; remove it, or move it up")


def _workbook(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    wanted = set(map(column_key, columns))
    with visible_sheets(_whole(path), path, MAX_WHOLE_BYTES) as sheets:
        headers = {sheet: _sheets_header(sheet, wanted) for sheet in sheets}
        present = {sheet: set(map(column_key, names)) for sheet, (_, names) in headers.items()}
        fitting = [sheet for sheet in sheets if present[sheet] and wanted <= present[sheet]]
        if len(fitting) > 1:
            names = " and ".join(f"'{sheet.name}'" for sheet in fitting[:2])
            raise UsageError(f"{path}: the sheets {names} both hold tasks; hide all but one")
        if not fitting:
            nearest = max(present.values(), key=lambda names: len(wanted & names), default=set())
            missing = min(wanted - nearest, default="question")
            hint = suggest(missing, sorted(nearest - {""}))
            raise UsageError(f"{path}: no sheet has a column '{missing}'; {hint}")
        (sheet,), (skipped, header) = fitting, headers[fitting[0]]
        where = f"{path}, sheet '{sheet.name}', row"
        rows = enumerate(islice(sheet.rows(), skipped, MAX_ROWS), skipped + 1)
        yield from _table(f"{where} {skipped}", header, ((f"{where} {n}", row) for n, row in rows))


def _sheets_header(sheet: Sheet, wanted: set[str]) -> tuple[int, list[str]]:
    """The number of the first row with the most of the wanted names, and its names."""
    top = enumerate(islice(sheet.rows(), _HEADER_WITHIN_LINES), 1)
    rows = [(number, list(map(str, row))) for number, row in top if any(map(str, row))]
    return max(rows, key=lambda row: len(wanted & set(map(column_key, row[1]))), default=(0, []))


def _find_header(
    path: Path, top: Sequence[str], columns: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Return the number of the header's last line, its separator and its names."""
    wanted = set(map(column_key, columns))
    candidates = _records_at_the_top(path, top)
    for number, line in enumerate(top, 1):  # A title may open a quote that it never closes.
        candidates += [(number, sep, names) for _, sep, names in _records_at_the_top(path, [line])]
    if not candidates:
        raise UsageError(f"{path}: the file is empty")
    best = max(candidates, key=lambda each: len(wanted & set(map(column_key, each[2]))))
    if len(best[2]) > MAX_COLUMNS:
        raise UsageError(f"{path}:{best[0]}: there are over {MAX_COLUMNS:,} columns")
    present = [column_key(name) for name in best[2]]
    if missing := sorted(wanted - set(present)):
        hint = suggest(missing[0], present)
        raise UsageError(f"{path}:{best[0]}: there is no column '{missing[0]}'; {hint}")
    return best


def _records_at_the_top(path: Path, top: Sequence[str]) -> list[tuple[int, str, list[str]]]:
    """Read the first lines with each separator, the one that makes most cells first."""
    # A file of one column has no separator, so only its name can decide.
    usual = "\t" if ".tsv" in path.name.lower() else ","
    found = []
    for separator in _SEPARATORS:
        reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for cells in reader:
                if "".join(cells).strip():
                    found.append((reader.line_num, separator, cells[: MAX_COLUMNS + 1]))
    return sorted(found, key=lambda each: (each[0], -len(each[2]), each[1] != usual))


def _parquet(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    from arro3.io import read_parquet

    number = 0
    with BytesIO(_whole(path)) if _is_gzipped(path) else path.open("rb") as file:
        file.seek(max(file.seek(0, 2) - 4, 0))
        if file.read() != b"PAR1":
            raise UsageError(f"{path}: not a readable Parquet file: it lacks Parquet's end mark")
        try:
            for batch in read_parquet(file, batch_size=_PARQUET_ROWS_AT_ONCE):
                for record in batch.to_struct_array().to_pylist():
                    number += 1
                    yield f"{path}, row {number}", record
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # A panic in the library's Rust is no Exception.
            raise UsageError(f"{path}: not a readable Parquet file: {describe(error)}") from None


READERS = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _csv,
    ".tsv": _csv,
    ".parquet": _parquet,
    ".xlsx": _workbook,
    ".xlsm": _workbook,
}
