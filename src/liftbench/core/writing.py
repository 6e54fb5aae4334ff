"""Writes a file that the user asked for, without ever leaving half of one."""

import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile

from liftbench.core.earlier_outputs import is_standard_stream
from liftbench.core.errors import LiftbenchError


def write_output(path: Path, content: bytes | Iterable[bytes]) -> None:
    pieces = [content] if isinstance(content, bytes) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_standard_stream(path):  # The shell may be appending it to a log.
            _write(path, pieces, "ab")
        elif path.is_file() and path.stat().st_size and _can_be_swapped(path.resolve()):
            _replace(path.resolve(), pieces)
        else:
            _write(path, pieces, "wb")
    except BrokenPipeError:
        return  # The reader has closed the pipe, as `head` does.
    except OSError as error:
        raise LiftbenchError(f"{path} cannot be written: {error.strerror}") from None


def _write(path: Path, pieces: Iterable[bytes], mode: str) -> None:
    with path.open(mode) as file:
        file.writelines(pieces)


def _can_be_swapped(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def _replace(path: Path, pieces: Iterable[bytes]) -> None:
    """Overwrite a file by writing a temporary one and renaming it.

    The earlier file, which may be a baseline, stays whole if the disk fills up meanwhile.
    """
    with ExitStack() as tidying:
        with NamedTemporaryFile(dir=path.parent, prefix=".liftbench-", delete=False) as file:
            whole = Path(file.name)
            tidying.callback(whole.unlink, missing_ok=True)
            file.writelines(pieces)
        shutil.copymode(path, whole)
        try:
            whole.replace(path)
        except OSError:  # A file that is mounted into a container by itself cannot be renamed over.
            shutil.copyfile(whole, path)
