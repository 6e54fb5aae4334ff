"""The files that every trial's state starts from."""

import os
import stat
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Literal

from liftbench.core.errors import TrialError, UsageError

MAX_FILES = 200_000
MAX_BYTES = 16 * 2**30
SQLITE_JOURNALS = ("-wal", "-journal")
"""The files beside a database that hold a part of its content."""
_SQLITE_HEADER = b"SQLite format 3\0"

Stamp = tuple[int, int, int, int]
"""A file's inode, size and times. No write leaves all of them as they were."""


@dataclass(frozen=True, slots=True)
class Entry:
    """The kind, size and digest of one file, folder or link of the state."""

    kind: Literal["file", "folder", "link"]
    digest: str = ""
    """A file's SHA-256, or the path that a link holds."""
    size: int = 0
    is_executable: bool = False
    is_database: bool = False


class Fixture:
    """A folder, a single file or nothing. In a fingerprint only its content counts."""

    def __init__(self, path: Path | None = None) -> None:
        """Reads every file once. Raises UsageError if they cannot be copied for trials."""
        self.path = path and path.resolve()
        self.entries: dict[str, Entry] = {}
        self._stamps: dict[str, Stamp] = {}
        try:
            listed = self._within_limits()
            for name, status in listed.items():
                self.entries[name] = entry_of(self._folder / name, status)
                self._stamps[name] = stamp_of(status)
        except OSError as error:
            raise UsageError(f"{error.filename} cannot be read: {error.strerror}") from None
        self._refuse_links_out()
        described = sorted((name, each.kind, each.digest) for name, each in self.entries.items())
        self.digest = sha256(ascii(described).encode()).hexdigest()[:20]

    def __str__(self) -> str:
        return self.digest

    @property
    def databases(self) -> list[str]:
        return sorted(name for name, entry in self.entries.items() if entry.is_database)

    @property
    def _folder(self) -> Path:
        assert self.path
        return self.path if self.path.is_dir() else self.path.parent

    def _listing(self) -> Iterator[tuple[str, os.stat_result]]:
        if self.path and self.path.is_dir():
            yield from walk(self.path)
        elif self.path:
            for each in (Path(f"{self.path}{ending}") for ending in ("", *SQLITE_JOURNALS)):
                if each.exists():
                    yield each.name, each.lstat()

    def _within_limits(self) -> dict[str, os.stat_result]:
        listed, size = {}, 0
        for name, status in self._listing():
            listed[name], size = status, size + status.st_size
            if len(listed) > MAX_FILES or size > MAX_BYTES:
                raise UsageError(
                    f"{self.path} holds over {MAX_FILES:,} files or {MAX_BYTES // 2**30} GB, which "
                    "is the limit for state; use a part of it"
                )
        return listed

    def _refuse_links_out(self) -> None:
        """A server could write through such a link to files that all trials share."""
        for name, entry in self.entries.items():
            if entry.kind == "link":
                target = Path(os.path.normpath(Path(name).parent / entry.digest))
                is_inside = (self._folder / name).resolve().is_relative_to(self._folder)
                if target.is_absolute() or ".." in target.parts or not is_inside:
                    raise UsageError(
                        f"{self._folder / name} is a link that would lead out of a trial's copy; "
                        "put the file itself there"
                    )

    def copy_to(self, folder: Path) -> None:
        """Blocks. The copy is writable even if the fixture is not."""
        folder.mkdir()
        if self.path and self.path.is_dir():
            clone(self.path, folder)
        else:
            for name in self.entries:
                clone(self._folder / name, folder / name)
        make_writable(folder)
        if {name: stamp_of(status) for name, status in self._listing()} != self._stamps:
            raise TrialError("code_changed", f"{self.path} was changed while it was being read")


def walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Its files, folders and links, by relative path. No link is followed."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        found = {
            each.name: each.stat(follow_symlinks=False) for each in os.scandir(folder / prefix)
        }
        for name, status in found.items():
            if stat.S_ISDIR(status.st_mode):
                pending.append(f"{prefix}{name}/")
            elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                continue
            # SQLite makes this index anew, and even a reader changes it.
            if not (name.endswith("-shm") and name.removesuffix("-shm") in found):
                yield prefix + name, status


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def entry_of(path: Path, status: os.stat_result) -> Entry:
    if stat.S_ISDIR(status.st_mode):
        return Entry("folder")
    if stat.S_ISLNK(status.st_mode):
        return Entry("link", str(path.readlink()))
    with path.open("rb") as file:
        is_database = file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
        file.seek(0)
        digest = file_digest(file, "sha256").hexdigest()
    return Entry("file", digest, status.st_size, bool(status.st_mode & 0o100), is_database)


def parents_first(entries: Mapping[str, object]) -> list[str]:
    return sorted(entries, key=lambda name: name.split("/"))


def clone(source: Path, target: Path) -> None:
    """Copies a file, or a folder's content. On Btrfs, XFS and APFS the data is shared, not copied."""
    sharing = "-c" if sys.platform == "darwin" else "--reflink=auto"
    _run(["cp", "-RPp", sharing, f"{source}/." if source.is_dir() else str(source), str(target)])


def make_writable(folder: Path) -> None:
    _run(["chmod", "-R", "u+rwX", str(folder)])


def _run(argv: list[str]) -> None:
    done = subprocess.run(argv, capture_output=True, check=False)
    if done.returncode:
        why = done.stderr.decode(errors="replace")[-500:].strip()
        raise TrialError("sandbox_error", f"the state cannot be copied: {why}")
