"""What a trial left, stored as the blocks in which its files differ from the fixture.

So a row that changed in a large database takes a few kilobytes, and `regrade` can rebuild it all.
"""

import io
import json
import os
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import astuple, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from liftbench.state.fixture import (
    MAX_FILES,
    SQLITE_JOURNALS,
    Entry,
    Fixture,
    Stamp,
    clone,
    entry_of,
    make_writable,
    parents_first,
    stamp_of,
    walk,
)

MAX_BYTES = 256 * 2**20
"""The limit for all that a trial changed."""
_MAX_GROWTH = 4 * 2**30
_BLOCK = 4096  # This is the usual size of an SQLite page.


class StateTooLargeError(Exception):
    """The state, or a trial's changes to it, exceed a size limit."""


@dataclass(frozen=True)
class Change:
    """How one file, folder or link differs from the fixture."""

    entry: Entry | None
    """None if it was deleted."""
    base: str | None = None
    """The fixture's file that supplies all other blocks."""
    blocks: tuple[tuple[int, int], ...] = ()
    """For each block that differs, its number in the file and its number in the evidence."""


Changes = dict[str, Change]


@dataclass
class Evidence:
    """All that a trial is graded on: its changes to the state, its calls and its messages."""

    fixture: str
    """The digest of the fixture that the changes apply to."""
    before: Changes = field(default_factory=dict)
    """The state when set-up was done and the servers had started."""
    after: Changes = field(default_factory=dict)
    blocks: list[bytes] = field(default_factory=list)
    postgres: dict[str, list[tuple[str, int]]] = field(default_factory=dict)
    """For each table, the rows as JSON, each with how many were added. Removed ones count below 0."""
    postgres_start: int = 0
    """A checksum of all its rows before the agent worked."""
    postgres_keys: dict[str, list[str]] = field(default_factory=dict)
    damage: str = ""
    """Why the state could no longer be read, if the agent caused that."""
    probes: dict[str, Any] = field(default_factory=dict)
    """The results of the queries and scripts that had to run before teardown."""
    calls: list[dict[str, Any]] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    replies: list[str] = field(default_factory=list)
    reference: str = ""
    """The digest of the reference that `target` came from."""
    target: bytes = b""
    """The evidence of the task's reference, in this same format."""

    def to_bytes(self) -> bytes:
        """A line of JSON, then the blocks and the target. Uncompressed, so secrets can be found."""
        parts = [*self.blocks, self.target]
        header = {
            **{k: v for k, v in vars(self).items() if k not in ("blocks", "target")},
            "before": {name: astuple(change) for name, change in self.before.items()},
            "after": {name: astuple(change) for name, change in self.after.items()},
            "sizes": list(map(len, parts)),
        }
        return b"".join([json.dumps(header, default=str).encode(), b"\n", *parts])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Evidence":
        stream = io.BytesIO(data)
        header = json.loads(stream.readline())
        *blocks, target = map(stream.read, header.pop("sizes"))
        for moment in ("before", "after"):
            header[moment] = {
                name: Change(entry and Entry(*entry), base, tuple(map(tuple, numbers)))
                for name, (entry, base, numbers) in header[moment].items()
            }
        return cls(**header, blocks=blocks, target=target)


class ChangeFinder:
    """Finds how one trial's folder differs from the fixture. Its methods block."""

    def __init__(self, fixture: Fixture, original: Path, evidence: Evidence) -> None:
        self._fixture, self._original, self._blocks = fixture, original, evidence.blocks
        self._numbers: dict[bytes, int] = {}
        self._bytes_kept = 0
        self._stamps: dict[str, Stamp] = {}
        self._by_digest = {e.digest: name for name, e in fixture.entries.items() if e.size}

    def note_fresh_copy(self, folder: Path) -> None:
        """Note the file stamps of a fresh copy, so that files which keep them are never read."""
        self._stamps = {name: stamp_of(status) for name, status in walk(folder)}

    def changes(self, folder: Path) -> Changes:
        try:
            return self._changes(folder)
        except PermissionError:  # The agent has taken the rights to a file away.
            make_writable(folder)
            return self._changes(folder)

    def _changes(self, folder: Path) -> Changes:
        entries = self._fixture.entries
        changes: Changes = dict.fromkeys(entries, Change(None))
        room = sum(entry.size for entry in entries.values()) + _MAX_GROWTH
        is_there = folder.is_dir() and not folder.is_symlink()
        for number, (name, status) in enumerate(walk(folder) if is_there else ()):
            if number > 2 * MAX_FILES or (room := room - status.st_size) < 0:
                raise StateTooLargeError
            changes.pop(name, None)
            if self._stamps.get(name) != stamp_of(status):
                with suppress(FileNotFoundError):  # A running server's temporary file is gone.
                    change = self._change(folder / name, name, status)
                    changes |= {name: change} if change.entry != entries.get(name) else {}
        return changes

    def _change(self, path: Path, name: str, status: os.stat_result) -> Change:
        entry = entry_of(path, status)
        if entry.kind != "file":
            return Change(entry)
        if same := self._by_digest.get(entry.digest):  # It was moved, copied or only touched.
            return Change(entry, same)
        base = name if self._fixture.entries.get(name, Entry("folder")).kind == "file" else None
        with ExitStack() as files:
            new = files.enter_context(path.open("rb"))
            old = files.enter_context((self._original / base).open("rb")) if base else io.BytesIO()
            numbered = enumerate(iter(lambda: new.read(_BLOCK), b""))
            blocks = [(n, self._keep(block)) for n, block in numbered if block != old.read(_BLOCK)]
        return Change(entry, base, tuple(blocks))

    def _keep(self, block: bytes) -> int:
        if block not in self._numbers:
            self._bytes_kept += len(block)
            if self._bytes_kept > MAX_BYTES:
                raise StateTooLargeError
            self._numbers[block] = len(self._blocks)
            self._blocks.append(block)
        return self._numbers[block]


@dataclass(frozen=True)
class Version:
    """A trial's files at one moment. A changed file is rebuilt when it is asked for, which blocks."""

    fixture: Fixture
    original: Path
    changes: Mapping[str, Change]
    blocks: list[bytes]
    scratch: Path
    """Versions that share this folder share their rebuilt files."""

    def entry(self, name: str) -> Entry | None:
        change = self.changes.get(name)
        return change.entry if change else self.fixture.entries.get(name)

    def entries(self) -> dict[str, Entry]:
        names = {*self.fixture.entries, *self.changes}
        return {name: entry for name in names if (entry := self.entry(name))}

    def content_id(self, name: str) -> tuple[tuple[str, str] | None, ...]:
        """A value that is equal in two versions if the file and its SQLite journals match."""
        parts = (self.entry(name + ending) for ending in ("", *SQLITE_JOURNALS))
        return tuple((part.kind, part.digest) if part else None for part in parts)

    def file(self, name: str) -> Path | None:
        """A path with this file's content, or None if there is no plain file of that name."""
        if not (entry := self.entry(name)) or entry.kind != "file":
            return None
        if name not in self.changes:
            return self.original / name
        if not (path := self.scratch / entry.digest).exists():
            self._rebuild(name, path)
        return path

    def database(self, name: str) -> Path | None:
        """The file, with its journals beside it. Only a database that has some is a copy."""
        journals = [ending for ending in SQLITE_JOURNALS if self.file(name + ending)]
        if not (journals and self.file(name)):
            return self.file(name)
        path = self.scratch / sha256(ascii(self.content_id(name)).encode()).hexdigest()
        if not path.exists():
            for ending in ("", *journals):
                self._rebuild(name + ending, Path(f"{path}{ending}"))
        return path

    def _rebuild(self, name: str, path: Path) -> None:
        change = self.changes.get(name) or Change(self.fixture.entries[name], name)
        assert change.entry
        if change.base:
            clone(self.original / change.base, path)
        path.touch()
        with path.open("r+b") as file:
            for position, number in change.blocks:
                file.seek(position * _BLOCK)
                file.write(self.blocks[number])
            file.truncate(change.entry.size)

    def archive(self) -> bytes:
        """All of its files as a tar archive."""
        entries, buffer = self.entries(), io.BytesIO()
        if sum(entry.size for entry in entries.values()) > MAX_BYTES:
            raise StateTooLargeError
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for name, member in _members(entries):
                if path := self.file(name):
                    with path.open("rb") as file:
                        tar.addfile(member, file)
                else:
                    tar.addfile(member)
        return buffer.getvalue()


def _members(entries: Mapping[str, Entry]) -> Iterator[tuple[str, tarfile.TarInfo]]:
    for name in parents_first(entries):
        entry, member = entries[name], tarfile.TarInfo(name)
        member.size = entry.size
        member.mode = 0o755 if entry.is_executable or entry.kind == "folder" else 0o644
        if entry.kind == "folder":
            member.type = tarfile.DIRTYPE
        elif entry.kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, entry.digest
        yield name, member
