"""What the answer in a row of the user's data means, after the programs that it has been through."""

import ast
import datetime
import re
import struct
from contextlib import suppress
from typing import Literal

from liftbench.tasks.cells import Cell, SpelledNumber
from liftbench.tasks.rows import Row

ListAnswers = Literal["any_of", "literal"] | None

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# A list of texts as Python, JSON and NumPy write one. NumPy puts no commas.
_LIST_OF_TEXT = re.compile(rf"\[\s*(?:{_QUOTED}[,\s]*+)++\]", re.DOTALL)
_SHORTENED = re.compile(r"-?\d(?:[.,](\d{1,5}))?E\+(?:1[1-9]|[2-9]\d)")
_ADDED_BY_PANDAS = re.compile(r"(-?\d+)\.0|(\d{4}-\d\d-\d\d) 00:00:00")


def known_answers(row: Row, column: str, lists: ListAnswers) -> list[str]:
    """The row's right answers, any one of which passes."""
    value = row.raw(column)
    if isinstance(value, dict) or (isinstance(value, list) and lists is None):
        hint = "; if any item is right, set list_answers: any_of" * isinstance(value, list)
        raise row.error(f"'{column}' must be one value, not a list or an object{hint}")
    text = written_answer(row, column)
    if lists == "literal" or not (isinstance(value, list) or _LIST_OF_TEXT.fullmatch(text)):
        return [text]
    if lists is None:
        raise row.error(
            f"the answer {text[:60]} is a list. Set list_answers: any_of if any of its items is "
            "right, or list_answers: literal if the reply must be that list"
        )
    items = row.texts(column) if isinstance(value, list) else _items(row, text)
    if not (answers := [item.strip() for item in items if item.strip()]):
        raise row.error(f"'{column}' is empty")
    return answers


def written_answer(row: Row, column: str) -> str:
    value, text = row.raw(column), row.text(column).strip()
    if isinstance(value, datetime.datetime):
        return text.removesuffix(" 00:00:00")
    if isinstance(value, float):
        # pandas turns a column of whole numbers into 7.0 and the like if one cell is empty.
        return (text if isinstance(value, SpelledNumber) else _shortest(value)).removesuffix(".0")
    return text


def spellings(row: Row, column: str, answer: str) -> list[str]:
    """The ways in which an answer may be meant: in a table, 7.0 is a version or what pandas made of
    7.
    """
    added = isinstance(row.raw(column), Cell) and _ADDED_BY_PANDAS.fullmatch(answer)
    return [answer, added[1] or added[2]] if added else [answer]


def refuse_shortened(row: Row, column: str, *, least_decimals: int = 0) -> None:
    """Refuse a number that Excel has cut to six digits, as it does when it saves a long one to CSV."""
    cell = row.raw(column)
    found = isinstance(cell, Cell) and _SHORTENED.fullmatch(cell.strip())
    if found and len(found[1] or "") >= least_decimals:
        raise row.error(
            f"the answer {found[0]} looks like a long number that a spreadsheet cut short. "
            f"Write all of its digits, or {found[0].lower()} if that is what you mean"
        )


def _items(row: Row, text: str) -> list[str]:
    try:
        return [ast.literal_eval(item) for item in re.findall(_QUOTED, text, re.DOTALL)]
    except (ValueError, SyntaxError):
        raise row.error(f"the list {text[:60]} has a bad escape or line break") from None


def _shortest(value: float) -> str:
    """The shortest spelling of a value. A column of 32-bit numbers gives 0.1 as 0.10000000149011612."""
    short = float(f"{value:.7g}")
    with suppress(OverflowError):
        if struct.unpack("f", struct.pack("f", short))[0] == value and not value.is_integer():
            return str(short)
    return str(value)
