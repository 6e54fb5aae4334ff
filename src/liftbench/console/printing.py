"""Prints results and messages. Rich is imported late, so that --help stays quick."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from liftbench.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_LOG_WIDTH = 200


def say(line: str) -> None:
    """Prints to standard error, which keeps standard output for the result."""
    click.echo(printable(line), err=True)


def say_next(what: str, command: str) -> None:
    """Prints the suggested next command to standard error, so a piped result stays as it is."""
    say(f"Next, {what}: {command}")


def warn(*warnings: str) -> None:
    for warning in warnings:
        click.echo(f"{click.style('Warning:', fg='yellow')} {printable(warning)}", err=True)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, highlight=False, width=None if is_terminal else _LOG_WIDTH)


def show(parts: "Iterable[RenderableType]", on: "Console | None" = None) -> None:
    from rich.text import Text

    on = on or console()
    for part in parts:
        # In a log, a sentence stays on one line so that grep finds it. A headline does so in a
        # terminal too, since it may end in a command to copy.
        is_unbroken = isinstance(part, Text) and (part.style == "bold" or not on.is_terminal)
        on.print(part, soft_wrap=is_unbroken)
