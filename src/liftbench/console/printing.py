"""Printing."""

import sys
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.text import Text

_WIDTH_OF_A_LOG = 200


def console(*, stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, highlight=False, width=None if is_terminal else _WIDTH_OF_A_LOG)


def show(parts: Iterable[RenderableType], on: Console | None = None) -> None:
    on = on or console()
    for part in parts:
        # In a log, a sentence stays on one line for grep.
        on.print(part, soft_wrap=isinstance(part, Text) and not on.is_terminal)
