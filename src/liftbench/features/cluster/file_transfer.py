"""Makes objects that name this machine's files usable on a worker with another file system.

A worker keeps its copies in two trees that mirror the client's paths. Tasks have their own tree, so
that a server which may read its folder finds no answers there.
"""

import io
import os
import pickle
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, Literal

import cloudpickle

from liftbench.core.errors import UsageError, describe
from liftbench.sandboxes.tars import tarfile

MAX_BYTES = 2**30
_NOT_FOR_SERVERS = (".git", ".env", "__pycache__")


@dataclass(frozen=True)
class RemotePath:
    """A path on this machine, which arrives on a worker as the path of the worker's copy."""

    path: Path
    tree: Literal["setup", "tasks"]
    prefix: str | None = None
    """If given, it arrives as text that begins with this."""


@dataclass(frozen=True)
class Packed:
    """A pickled value, and the task files that a worker needs in order to use it."""

    packed: bytes
    needs: tuple[RemotePath, ...]


def pack(value: object) -> Packed:
    """Pickle a value. A bare path counts as a task's file and is listed among the needed ones.

    The caller has to send the files of a `RemotePath` in the tree `setup` itself.
    """
    packer = _Packer(file := io.BytesIO())
    packer.dump(value)
    return Packed(file.getvalue(), tuple(packer.needs))


def unpack(packed: bytes, root: Path) -> Any:
    class Unpacker(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return partial(_locate, root=root) if found is _locate else found

    return Unpacker(io.BytesIO(packed)).load()


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.needs: dict[RemotePath, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            self.needs[value := RemotePath(value, "tasks")] = None
        if isinstance(value, RemotePath):
            if value.tree == "tasks":
                self.needs[RemotePath(value.path, "tasks")] = None
            return _locate, (_inner_name(value), value.prefix)
        if isinstance(value, str) and not isinstance(value, Enum):
            return str, (str(value),)  # Text from a file knows its folder, which is not needed.
        return super().reducer_override(value)


def _inner_name(place: RemotePath) -> str:
    return place.tree + os.path.abspath(place.path)  # noqa: PTH100


def _locate(name: str, prefix: str | None, root: Path = Path()) -> Path | str:
    if not (path := root / name).exists() and name.startswith("setup"):
        path.mkdir(parents=True)  # A server starts in its folder, even if it needs nothing there.
    return path if prefix is None else f"{prefix}{path}"


def archive(places: Iterable[RemotePath], private: Collection[Path] = ()) -> bytes:
    file, hidden = io.BytesIO(), {path.resolve() for path in private}
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
        for place in places:
            try:
                _add(tar, place, hidden)
            except OSError as error:
                raise UsageError(f"{place.path} cannot be sent: {describe(error)}") from None
    return file.getvalue()


def _add(tar: tarfile.TarFile, place: RemotePath, hidden: set[Path]) -> None:
    source, name, size = place.path.resolve(), _inner_name(place), 0

    def wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        path = source / Path(entry.name).relative_to(name)
        if place.tree == "setup" and path != source:
            is_virtualenv = entry.isdir() and (path / "pyvenv.cfg").exists()
            if path in hidden or path.name in _NOT_FOR_SERVERS or is_virtualenv:
                return None
        if (size := size + entry.size) > MAX_BYTES:
            raise UsageError(
                f"{place.path} is over the {MAX_BYTES >> 30} GiB that a worker is sent"
            )
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return None if entry.isdev() else entry

    if source.exists():
        tar.add(source, name, filter=wanted)


def extract(data: bytes, root: Path) -> None:
    """Unpacks a tar archive into `root`. Existing files stay, as a trial may be reading them."""
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        new = (entry for entry in tar if not os.path.lexists(root / entry.name))
        tar.extractall(root, new, filter="tar")
