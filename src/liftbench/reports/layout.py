"""Text and tables for a terminal. Everything is wrapped in Text, so nothing is read as markup."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table
from rich.text import Text

from liftbench.core.text import in_quotes, printable

_MAX_LISTED = 8
_LONGEST_UNBROKEN = 30


@dataclass(frozen=True)
class Diff:
    """Lines that each begin with a plus, a minus or a space. Each report shows them in its own way."""

    lines: str

    def __rich__(self) -> Text:
        styles = {"+": "green", "-": "red"}
        lines = self.lines.split("\n")
        return Text("\n").join(text(line, styles.get(line[:1], "dim")) for line in lines)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style=style)


def warning(content: str) -> Text:
    return Text.assemble(("Warning: ", "yellow"), printable(content))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, left: int = 1) -> Table:
    """A terminal table whose first `left` columns hold words, and the others numbers."""
    rows = list(rows)
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    is_short = all(len(row[0]) <= _LONGEST_UNBROKEN for row in (headers, *rows))
    for number, header in enumerate(headers):
        grid.add_column(
            text(header),
            justify="left" if number < left else "right",
            overflow="fold",
            no_wrap=number == 0 and is_short,
        )
    for row in rows:
        grid.add_row(*map(text, row))
    return grid


def contents_of(grid: Table) -> tuple[list[str], list[tuple[str, ...]], list[bool]]:
    """Returns a table's headers, its rows, and which columns hold numbers."""
    return (
        [str(column.header) for column in grid.columns],
        list(zip(*(map(str, column.cells) for column in grid.columns), strict=True)),
        [column.justify == "right" for column in grid.columns],
    )


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def listed_arms(names: Iterable[str]) -> str:
    return listed([in_quotes(name) for name in names])
