"""bubblewrap arguments that let a program write to the host's folders without changing them.

An overlay does that at no cost. It takes bubblewrap 0.11, a file system that allows it, and a
folder with no other mount inside. Any other folder is copied, as far as that is cheap.
"""

import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path

import psutil

from liftbench.core.sandbox import Writes
from liftbench.sandboxes.bubblewrap import executable

MAX_COPY = (20_000, 512 * 2**20)
"""Files and bytes of a folder that is copied whole for each trial."""
_SMALL_COPY = (200, 16 * 2**20)
_MAX_MOUNTS_IN_A_FOLDER = 200


@dataclass
class PrivateWrites:
    """Builds bubblewrap's arguments that keep a program's writes from the host's folders.

    Outer folders come first. Its methods may block to copy files.
    """

    namespace: tuple[str, ...]
    """The arguments that make the namespace, on which it depends whether overlays work."""
    writes: Writes
    hidden: Collection[Path]
    args: list[str] = field(default_factory=list)
    replaced: list[Path] = field(default_factory=list)
    """The folders that the program no longer shares with the host."""

    @cached_property
    def _above_mounts(self) -> set[Path]:
        return {up for m in psutil.disk_partitions(all=True) for up in Path(m.mountpoint).parents}

    def overlay(self, folder: Path, at: str | None = None) -> bool:
        """Puts an overlay on a folder. False if it cannot have one."""
        real, writes = folder.resolve(), self.writes
        # An overlay would hide a mount inside the folder, and a user namespace forbids that.
        if writes.are_shared or real in self._above_mounts:
            return False
        if not _can_overlay(self.namespace, real):
            return False
        if writes.are_kept and not can_keep(self.namespace):
            return False
        self.args += ["--overlay-src", str(real)]
        # The kernel refuses two read-only layers of which one lies inside the other.
        if writes.earlier and not writes.earlier.is_relative_to(real):
            earlier = _own_folder(writes.earlier, folder) / "upper"
            self.args += ["--overlay-src", str(earlier)] if earlier.is_dir() else []
        if writes.are_kept:
            own = _own_folder(writes.folder, folder)
            for name in ("upper", "work"):
                (own / name).mkdir(parents=True, exist_ok=True)
            self.args += ["--overlay", str(own / "upper"), str(own / "work"), str(folder)]
        else:
            self.args += ["--tmp-overlay", at or str(folder)]
        self.replaced.append(folder)
        return True

    def folder(self, folder: Path) -> bool:
        """Overlays or copies a folder. Returns whether all that is in it is now writable."""
        if self.overlay(folder) or self._copy(folder, MAX_COPY):
            return True
        self.top_level(folder)
        return False

    def top_level(self, folder: Path, *, is_shared: bool = False) -> None:
        """Lets new files be made in a folder. Large entries that are there stay read-only.

        In a folder that other programs share, such as /tmp, all that is there is read-only.
        """
        own, is_new = self._own_copy(folder)
        for entry in _newest_entries(folder):
            path = Path(entry.path)
            with suppress(OSError):
                if entry.is_symlink():
                    if is_new:
                        (own / entry.name).symlink_to(path.readlink())
                elif is_shared or not self._make_writable(path, own / entry.name):
                    self.args += ["--ro-bind-try", str(path), str(path)]

    def file(self, path: Path) -> None:
        """Copies a lone file into a private folder, where a database has room for its journal."""
        own = self._own_copy(path.parent)[0] / path.name
        if path.exists() and not own.exists() and path.resolve() not in self.hidden:
            shutil.copy2(path, own)

    def _make_writable(self, path: Path, own: Path) -> bool:
        if path in self.hidden:
            return False
        if path.is_dir():
            return self.overlay(path) or self._copy(path, _SMALL_COPY, into=own)
        if not own.exists() and path.is_file() and path.stat().st_size <= MAX_COPY[1]:
            shutil.copy2(path, own)
        return own.exists()

    def _copy(self, folder: Path, limit: tuple[int, int], into: Path | None = None) -> bool:
        if not fits(folder, limit, self.hidden):
            return False
        own, is_new = (into, not into.exists()) if into else self._own_copy(folder)
        if is_new:
            copy_folder(folder, own, self.hidden)
        return True

    def _own_copy(self, folder: Path) -> tuple[Path, bool]:
        """A folder's private copy, and whether it is new: an earlier start may have made it."""
        own = _own_folder(self.writes.folder, folder) / "copy"
        is_new = not own.exists()
        own.mkdir(parents=True, exist_ok=True)
        if folder not in self.replaced:
            self.args += ["--bind", str(own), str(folder)]
            self.replaced.append(folder)
        return own, is_new


def fits(folder: Path, limit: tuple[int, int], hidden: Collection[Path]) -> bool:
    files, size = limit
    for entry in _walk(folder, hidden):
        with suppress(OSError):
            files, size = files - 1, size - entry.stat(follow_symlinks=False).st_size
        if files < 0 or size < 0:
            return False
    return True


def copy_folder(source: Path, target: Path, hidden: Collection[Path]) -> None:
    """Copies a folder, less the `hidden` paths, unreadable files, sockets and pipes."""
    target.mkdir(parents=True, exist_ok=True)
    for entry in _walk(source, hidden):
        copy = target / Path(entry.path).relative_to(source)
        with suppress(PermissionError, FileNotFoundError):
            if entry.is_dir(follow_symlinks=False):
                copy.mkdir()
            elif entry.is_symlink() or entry.is_file():
                shutil.copy2(entry.path, copy, follow_symlinks=False)


def _walk(folder: Path, hidden: Collection[Path]) -> Iterator[os.DirEntry[str]]:
    pending = [folder]
    while pending:
        for entry in _entries(pending.pop()):
            if Path(entry.path) not in hidden:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    pending.append(Path(entry.path))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        return list(os.scandir(folder))
    return []


def _newest_entries(folder: Path) -> list[os.DirEntry[str]]:
    """The folder's most recently modified entries, up to the limit on mounts in a folder.

    bubblewrap takes a limited number of arguments, and each mount slows the next.
    """

    def modified(entry: os.DirEntry[str]) -> float:
        with suppress(OSError):
            return entry.stat(follow_symlinks=False).st_mtime
        return 0

    return sorted(_entries(folder), key=modified)[-_MAX_MOUNTS_IN_A_FOLDER:]


def _own_folder(writes: Path, place: Path) -> Path:
    return writes / sha256(os.fsencode(place)).hexdigest()[:16]


def socket_arguments(replaced: Sequence[Path], namespace: Sequence[str]) -> list[str]:
    """Arguments that mount the host's Unix sockets again inside the `replaced` folders.

    A socket cannot be reached through an overlay or a copy.
    """
    try:
        lines = Path("/proc/net/unix").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
    paths = {Path(words[7]) for line in lines if len(words := line.split(None, 7)) == 8}
    inside = (path for path in sorted(paths) if any(map(path.is_relative_to, replaced)))
    is_confined_root = os.geteuid() == 0 and "--unshare-user" in namespace
    sockets = (path for path in inside if _can_mount(path, is_confined_root))
    return [word for path in sockets for word in ("--bind-try", str(path), str(path))]


def _can_mount(path: Path, is_confined_root: bool) -> bool:
    """Whether the path is a socket that bubblewrap can reach.

    In a user namespace, root cannot enter another user's private folder, and bubblewrap fails.
    """
    with suppress(OSError):
        folders = (folder.stat() for folder in path.parents if is_confined_root)
        is_open = all(each.st_uid == 0 or each.st_mode & stat.S_IXOTH for each in folders)
        return is_open and path.is_socket()
    return False


_overlay_works_on: dict[tuple[tuple[str, ...], int], bool] = {}


def _can_overlay(namespace: tuple[str, ...], folder: Path) -> bool:
    if not os.access(folder, os.R_OK | os.X_OK):
        return False
    key = (namespace, folder.stat().st_dev)
    if key not in _overlay_works_on:
        overlay = ("--overlay-src", str(folder), "--tmp-overlay", str(folder))
        _overlay_works_on[key] = starts([*namespace, "--ro-bind", "/", "/", *overlay])
    return _overlay_works_on[key]


@cache
def can_keep(namespace: tuple[str, ...]) -> bool:
    """Whether the temporary folder can hold an overlay's writes. Not every file system can."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as made:
        upper, work = Path(made, "upper"), Path(made, "work")
        upper.mkdir()
        work.mkdir()
        overlay = ("--overlay-src", made, "--overlay", str(upper), str(work), made)
        return starts([*namespace, "--ro-bind", "/", "/", *overlay])


def starts(args: Sequence[str]) -> bool:
    argv, env = [executable(), *args, "true"], {"PATH": os.defpath}
    return subprocess.run(argv, capture_output=True, check=False, env=env).returncode == 0
