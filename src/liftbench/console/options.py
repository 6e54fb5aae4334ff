"""Flags that several commands share. Each is named for the experiment's key that it sets."""

from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import click

FILE = click.Path(path_type=Path, readable=False)


Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def together(*options: Decorator) -> Decorator:
    """Several options as one, shown in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def switch(flag: str, key: str, value: object, help: str) -> Callable[..., Any]:
    """Without the flag, the file decides."""
    return click.option(
        flag, key, is_flag=True, callback=lambda _, __, on: value if on else None, help=help
    )


environment_options = together(
    click.option("--output-dir", type=FILE, help="Write a run directory, with any predictions."),
    click.option("--split", help="The hub dataset's split, if not test."),
    click.option("--images", help="Whose prebuilt images: official or epoch."),
    click.option(
        "--grading-network",
        multiple=True,
        metavar="TASK",
        help="Grade it with network. Patterns work.",
    ),
    switch("--no-prebuilt", "use_prebuilt_images", False, "Build each task's image."),
    switch("--drop-images", "drop_images", True, "Remove each fetched image when it is done with."),
    switch("--rebuild", "rebuild", True, "Build, install and check again what is cached."),
    switch(
        "--check-reference",
        "check_reference",
        True,
        "Set aside tasks whose own solution fails.",
    ),
)


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value is not None and value != ()}
