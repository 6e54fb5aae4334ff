"""The files that commands look for and write."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from liftbench.core.earlier_outputs import is_earlier_output, would_lose_content
from liftbench.core.errors import UsageError

if TYPE_CHECKING:
    from liftbench.store import Store

DEFAULT_FILE = Path("liftbench.yaml")
_LOOKED_FOR = (DEFAULT_FILE.name, "liftbench.yml", "mcpbr.yaml")


def find_experiment(given: Path | None) -> Path | None:
    if given and given.is_file():
        return given
    folder = given or Path()
    found = next((folder / name for name in _LOOKED_FOR if (folder / name).is_file()), None)
    if given and not found:
        raise UsageError(f"there is no experiment file {given}; `liftbench init` writes one")
    return found


def store_folder() -> Path:
    from liftbench.config.layers import read_environment
    from liftbench.store import home

    return home(read_environment(Path.cwd(), []))


def open_store() -> "Store":
    from liftbench.store import Store

    return Store(store_folder())


def inputs_among(private_files: Iterable[Path]) -> list[Path]:
    """Earlier results are kept from servers as well, but new results may replace them."""
    return [path for path in private_files if path.is_file() and not is_earlier_output(path)]


def check_output(path: Path, inputs: Iterable[Path] = (), hint: str = "") -> None:
    """A result may take the place of an earlier result, and of no other file."""
    check_writable(path, inputs)
    if would_lose_content(path):
        raise UsageError(
            f"{path} is not an earlier output of liftbench, and will not be overwritten. "
            f"{hint or 'Name another file, or remove this one.'}"
        )


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Found before the run, not after it has been paid for."""
    from liftbench.sandboxes.runtime import SCRIPT_SUFFIXES

    try:
        _probe(path)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None
    if path.resolve() in {each.resolve() for each in inputs}:
        raise UsageError(f"{path} is one of the experiment's own files")
    if path.is_file() and path.suffix.lower() in SCRIPT_SUFFIXES:
        raise UsageError(f"{path} is a program, and will not be overwritten")


def _probe(path: Path) -> None:
    """Tries it and changes nothing, as permissions do not tell what a file system will refuse."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        folder = path.resolve().parent
        if not path.is_symlink():  # Only then are missing folders made.
            folder = next(each for each in path.resolve().parents if each.exists())
        TemporaryFile(dir=folder).close()
        for name in path.resolve().relative_to(folder).parts:
            with suppress(FileNotFoundError):  # A name that is too long fails otherwise.
                (folder / name).stat()
        return
    if S_ISREG(mode) or S_ISDIR(mode):  # To open a pipe would end its reader.
        os.close(os.open(path, os.O_WRONLY))
