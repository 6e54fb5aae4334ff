"""Values that remember what kind of file they came from, since that decides what they mean."""

import re


class Cell(str):
    """Text from a table, where a spreadsheet or pandas may have rewritten what was typed."""


class RegionalCell(Cell):
    """Text from a kind of file that spreadsheets write in countries whose decimal mark is a comma."""


class UnusableCell(Cell):
    """A cell without a value. Its text says why. That is a fault only if its column is used."""


class SpelledNumber(float):
    """A number that keeps its spelling, because 3.10 is not 3.1 to an exact match."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


_SPREADSHEET_ERROR = re.compile(
    r"#(?:N/A|(?:REF|DIV/0|VALUE|NUM|NULL|SPILL|CALC|ERROR|WERT|BEZUG|VALEUR)!|NAME\?|NV|#{4,})"
    r"|Err:\d{3}|<NA>|nan"
)
# In JSON and in YAML's double quotes, \b, \f and \t are control characters.
_SWALLOWED_COMMAND = re.compile(
    r"\x08(?:oxed|egin|inom|ar)\{|\x08eta\b|\x0crac[{\d]|\text\{|(?<=[\d$}] )\times\b|(?<=\$)\theta\b"
)


def damage_to(value: object, *, can_be_edited: bool) -> str | None:
    """Say how a program such as Excel has replaced what the user meant, if there is a sign of that."""
    if isinstance(value, Cell) and _SPREADSHEET_ERROR.fullmatch(value.strip()):
        return (
            f"holds {value.strip()}, which stands for a missing value. Fill it in, or remove the row. "
            "If that is the text you mean, keep the rows in JSON or YAML"
        )
    # One garbled formula is no reason to refuse a whole dataset that the user cannot mend.
    if can_be_edited and isinstance(value, str) and (found := _SWALLOWED_COMMAND.search(value)):
        command = repr(found[0])[1:-1].replace("x08", "b").replace("x0c", "f").rstrip("{")
        return f"has a control character where {command} was meant; write its backslash twice"
    return None
