"""Reads the sheets of an Excel workbook, with each cell as the spreadsheet shows it."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from io import BytesIO
from typing import Any
from zipfile import ZipFile

from liftbench.core.errors import UsageError, describe
from liftbench.core.reading import too_large
from liftbench.tasks.cells import Cell, SpelledNumber, UnusableCell

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_EXACT_DIGITS = 15
"""Excel turns any further digits of a number into zeros."""
_GUESSED_DATE = "d-mmm"
"""The format that Excel gives to 1/2 or 3-4 when they are typed."""


class Sheet:
    def __init__(self, values: Any, formulas: Any) -> None:
        self.name: str = values.title
        self._values, self._formulas = values, formulas
        # Some programs state a wrong size, and the rows beyond it would be left out.
        values.reset_dimensions()
        formulas.reset_dimensions()

    def rows(self) -> Iterator[list[Any]]:
        """All rows, even empty ones. Cells merged downwards all get the top one's value."""
        merged, above = self._merged_downwards(), dict[int, tuple[int, Any]]()
        for number, pair in enumerate(zip(self._values.rows, self._formulas.rows, strict=True), 1):
            cells = [_shown(*twins) for twins in zip(*pair, strict=True)]
            above = {column: each for column, each in above.items() if number <= each[0]}
            for column, (_, value) in above.items():
                cells += [Cell()] * (column + 1 - len(cells))
                cells[column] = value
            for column, last_row in merged.get(number, ()):
                if column < len(cells):
                    above[column] = last_row, cells[column]
            yield cells

    def _merged_downwards(self) -> dict[int, list[tuple[int, int]]]:
        """Each range that is merged downwards, by first row: its column from 0 and last row."""
        from openpyxl.worksheet.cell_range import CellRange

        # The library tells of merged cells only if it holds every cell in memory.
        with self._values._get_source() as source:
            ranges = [CellRange(each.decode()) for each in _MERGED.findall(source.read())]
        merged: dict[int, list[tuple[int, int]]] = {}
        for each in ranges:
            merged.setdefault(each.min_row, []).append((each.min_col - 1, each.max_row))
        return merged


@contextmanager
def visible_sheets(content: bytes, name: object, limit: int) -> Iterator[list[Sheet]]:
    from openpyxl import load_workbook

    try:
        with ZipFile(BytesIO(content)) as archive:
            if sum(each.file_size for each in archive.infolist()) > limit:
                raise too_large(name, limit)
        # The library warns of styles and extensions that it drops.
        with warnings.catch_warnings(action="ignore"):
            values = load_workbook(BytesIO(content), read_only=True, data_only=True)
            formulas = load_workbook(BytesIO(content), read_only=True)
        with closing(values), closing(formulas):
            pairs = zip(values.worksheets, formulas.worksheets, strict=True)
            yield [Sheet(*pair) for pair in pairs if pair[0].sheet_state == "visible"]
    except UsageError:
        raise
    except Exception as error:  # The library lets out whatever its parsers raise.
        raise UsageError(f"{name}: not a readable Excel workbook: {describe(error)}") from None


def _shown(cell: Any, formula: Any) -> Any:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        # A formula that gave empty text has the type of text.
        if formula.data_type == "f" and cell.data_type == "n":
            return UnusableCell("is a formula without a result; save the file from a spreadsheet")
        return Cell()
    if isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    if isinstance(value, datetime.datetime) and cell.number_format == _GUESSED_DATE:
        return UnusableCell(
            f"was turned into the date {value:%d-%b}; format the cell as text or as a whole date"
        )
    if isinstance(value, datetime.datetime | datetime.time):
        return Cell(str(value).removesuffix(" 00:00:00").removesuffix(":00"))
    return Cell(unescape(str(value)))


def _number(value: float, form: str) -> Any:
    """A number as its cell's format shows it, except that the format never rounds it.

    The format only adds zeros or a percent sign.
    """
    if abs(value) >= 10**_EXACT_DIGITS and "E" not in form:
        return UnusableCell(f"has over {_EXACT_DIGITS} digits, which Excel rounds; type it as text")
    if form.endswith("%") and not form.endswith("\\%"):
        return Cell(f"{value * 100:.{_EXACT_DIGITS}g}%")
    text = f"{value:.{_EXACT_DIGITS}g}"
    if zeros := re.fullmatch(r"(0+)(?:\.(0+))?", form):
        padded = f"{value:0{len(form)}.{len(zeros[2] or '')}f}"
        text = padded if float(padded) == float(text) else text
    return SpelledNumber(text)
