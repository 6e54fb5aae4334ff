"""A CSV file of the state as a table, so that it can be compared by content and changed by SQL."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from liftbench.state.records import NUMBER

SUFFIXES = (".csv", ".tsv")
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "-")
"""How programs and people write that there is no number."""
_HEADER_WITHIN_LINES = 30
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class CsvTable:
    title: list[list[str]]
    """The rows above the header."""
    columns: list[str]
    rows: list[list[str]]
    """Each has at least a cell for every column. Empty rows are left out."""
    separator: str

    @classmethod
    def parse(cls, text: str) -> "CsvTable":
        """Read CSV text, guessing its separator and its header row. Raises csv.Error."""
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        first = list(filter(str.strip, islice(io.StringIO(text), _HEADER_WITHIN_LINES)))
        separator = max(",;\t|", key=lambda each: _fit(first, each))
        lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [row for row in lines if any(map(str.strip, row))]
        # A spreadsheet pads a title to the table's width, so empty cells do not count.
        least = min(2, _fit(first, separator)[1])
        # The last row is never the header, as one row of data is likelier than a title and none.
        start = next((n for n, row in enumerate(rows[:-1]) if _names_in(row) >= least), 0)
        columns = rows[start] if rows else []
        padded = [row + [""] * (len(columns) - len(row)) for row in rows[start + 1 :]]
        return cls(rows[:start], columns, padded, separator)

    @classmethod
    def read(cls, path: Path) -> "CsvTable":
        return cls.parse(path.read_text(encoding="utf-8-sig"))

    def sql_type(self, column: int) -> str:
        """The column's SQL type: INTEGER or REAL if it clearly holds numbers, else TEXT.

        As text, 99 would be more than 100, and an empty cell would count as 0 in an average.
        """
        cells = {row[column] for row in self.rows} - {*MISSING}
        if not (cells and all(map(NUMBER.fullmatch, cells))):  # 007 may be a code.
            return "TEXT"
        if not (dotted := [each for each in cells if "." in each]):
            return "INTEGER"
        # Where a comma is not the separator it may be the decimal mark, and then 1.234 is 1234.
        is_unclear = self.separator != "," and all(map(_THOUSANDS.fullmatch, dotted))
        return "TEXT" if is_unclear else "REAL"

    def write(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.separator, lineterminator="\n")
            writer.writerows([*self.title, self.columns, *self.rows])


def _names_in(row: list[str]) -> int:
    """How many columns the row would name if it were the header.

    pandas and R leave the first of two columns unnamed, as it holds the index.
    """
    return 2 if len(row) == 2 and row[1] else len(list(filter(None, row)))


def _fit(lines: list[str], separator: str) -> tuple[int, int]:
    """How many lines the separator splits into the usual number of cells, and that number.

    A character that only the cells hold, as in `red|green|blue`, does not split the header.
    """
    widths = sorted(
        len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
    )
    # Of two lines, the narrower counts: the separator must be in both.
    usual = widths[len(widths) // 2 if widths[2:] else 0] if widths else 0
    return widths.count(usual) if usual > 1 else 0, usual
