"""Refuses links by which an untrusted folder could lead to the user's own files."""

import os
from collections.abc import Callable
from pathlib import Path

from liftbench.core.errors import UsageError


def is_inside(path: Path, folder: Path) -> bool:
    """Whether the path is in the folder once all links are followed. The path need not exist."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def require_inside(path: Path, folder: Path) -> None:
    if not is_inside(path, folder):
        raise UsageError(f"{path} leads out of {folder} by a link; put the file itself there")


def require_all_inside(folder: Path, skip: Callable[[Path], bool] = lambda _: False) -> None:
    """Raises if any link in the folder leads out of it. `skip` picks folders not to look into."""
    for parent, folders, files in os.walk(folder):
        if skip(Path(parent)):
            folders.clear()
            continue
        for path in filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *files))):
            require_inside(path, folder)
