"""Tar archives of the host's files, which is how everything gets into a container."""

import io
import os
import posixpath
import re
import stat
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from hashlib import file_digest
from pathlib import Path, PurePosixPath

from liftbench.core.errors import TrialError
from liftbench.core.workspace import Workspace
from liftbench.sandboxes.layout import HOME

MAX_COPY_BYTES = 512 * 2**20
_NO_TIME = 946_684_800  # In 2000: zip files, and so wheels, cannot hold a time before 1980.
_BUILT_FOR_THE_HOST = {".git", ".venv", "node_modules", "__pycache__"}
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/dev", "/proc", "/sys")
_SHARED = ("/", "/tmp", "/var", "/var/tmp", "/run", "/opt")
_SOURCES = ("/usr/src", "/usr/local/src")
_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

Skip = Callable[[Path], bool]


class Archive(tarfile.TarFile):
    """A tar archive with a fixed owner and time by default, so equal files give equal bytes."""

    copied = 0

    def folder(self, name: str, mode: int = 0o755, owner: tuple[int, int] = (0, 0)) -> None:
        entry = tarfile.TarInfo(name.lstrip("/"))
        entry.type, entry.mode, (entry.uid, entry.gid) = tarfile.DIRTYPE, mode, owner
        self.addfile(entry)

    def file(
        self,
        name: str,
        content: bytes,
        mode: int = 0o644,
        owner: tuple[int, int] = (0, 0),
        modified: int = 0,
    ) -> None:
        entry = tarfile.TarInfo(name.lstrip("/"))
        entry.size, entry.mode, (entry.uid, entry.gid) = len(content), mode, owner
        entry.mtime = modified
        self.addfile(entry, io.BytesIO(content))

    def tree(
        self, root: Path, name: str, skip: Skip, *, writable: bool = False, limit: int | None = None
    ) -> None:
        """Adds a folder, readable by whatever user the sandbox has. Links in it stay links."""
        real = root.resolve()
        for path in _walk(real, skip):
            entry = tarfile.TarInfo(str(PurePosixPath(name, path.relative_to(real))).lstrip("/"))
            status, entry.mtime = path.lstat(), _NO_TIME
            entry.mode = (0o755 if status.st_mode & 0o100 else 0o644) | (0o022 if writable else 0)
            if stat.S_ISLNK(status.st_mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
                self.addfile(entry)
            elif stat.S_ISDIR(status.st_mode):
                entry.type = tarfile.DIRTYPE
                self.addfile(entry)
            elif stat.S_ISREG(status.st_mode):
                entry.size = status.st_size
                self.copied += entry.size
                if limit and self.copied > limit:
                    detail = f"{root} is too large to copy into Docker: over {limit // 2**20} MB"
                    raise TrialError("sandbox_error", detail)
                with path.open("rb") as file:
                    self.addfile(entry, file)

    def in_place(
        self, paths: Iterable[Path], hidden: Iterable[Path], *, under: str = "", writable: bool
    ) -> None:
        """Adds the user's own files, at the paths that they have on the host."""
        paths = sorted(filter(is_copied, set(paths)))
        skip = either(hiding(hidden), _built_for_the_host)
        if any(path.is_relative_to("/root") for path in paths):
            self.folder(f"{under}/root")  # Images close it to other users.
        for path in paths:
            if not any(up in paths for up in path.parents):
                self.tree(path, f"{under}{path}", skip, writable=writable, limit=MAX_COPY_BYTES)


def write(path: Path, fill: Callable[[Archive], None]) -> str:
    """Writes an archive and returns its digest. Blocks."""
    try:
        with Archive(path, "w") as archive:
            fill(archive)
    except OSError as error:
        raise TrialError("sandbox_error", f"cannot copy into Docker: {error}") from error
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _walk(path: Path, skip: Skip, *, is_root: bool = True) -> Iterator[Path]:
    if skip(path) and not (is_root and path.is_dir()):
        return
    yield path
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from _walk(child, skip, is_root=False)


def either(first: Skip, second: Skip) -> Skip:
    return lambda path: first(path) or second(path)


def _built_for_the_host(path: Path) -> bool:
    return path.name in _BUILT_FOR_THE_HOST or os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110


def hiding(hidden: Iterable[Path]) -> Skip:
    """A filter that skips exactly these paths, so a program in a hidden folder is still copied."""
    return {path.resolve() for path in hidden}.__contains__


def is_copied(path: Path) -> bool:
    """Whether a file or folder of the host may be copied into a container.

    The host's system and temporary folders may not, as they would overwrite the image's.
    """
    if not (path.is_file() or path.is_dir()) or str(path) in _SHARED:
        return False
    return any(map(path.is_relative_to, _SOURCES)) or not any(map(path.is_relative_to, _SYSTEM))


def first_files(workspace: Workspace, workdir: str, owner: tuple[int, int]) -> bytes:
    """A tar archive of a new sandbox's own folders and the workspace's files."""
    buffer = io.BytesIO()
    with Archive(fileobj=buffer, mode="w") as archive:
        if not workspace.stack:  # A stack's folders stay as its image has them.
            archive.folder("/tmp", 0o1777, owner)
            archive.folder(workdir, owner=owner)
        archive.folder(HOME, owner=owner)
        parents = {up for name in workspace.files for up in PurePosixPath(workdir, name).parents}
        inside = {up for up in parents if up.is_relative_to(workdir)}
        for folder in sorted(inside - {PurePosixPath(workdir)}):
            archive.folder(str(folder), owner=owner)
        for name, content in workspace.files.items():
            mode = 0o755 if name in workspace.executable else 0o644
            archive.file(f"{workdir}/{name}", content, mode, owner, int(time.time()))
    return buffer.getvalue()


def ignored_in(folder: Path) -> Skip:
    """A filter that skips what the folder's `.dockerignore` lists, as the engine does not."""
    root, listing = folder.resolve(), folder / ".dockerignore"
    lines = listing.read_text("utf-8-sig", "replace").splitlines() if listing.is_file() else []
    rules = [
        (line.startswith("!"), _pattern(line.removeprefix("!").strip(), f"{listing}:{number}"))
        for number, line in enumerate(map(str.strip, lines), 1)
        if line and not line.startswith("#")
    ]
    has_exceptions = any(keeps for keeps, _ in rules)

    def is_ignored(path: Path) -> bool:
        name = path.relative_to(root).as_posix()
        matching = [keeps for keeps, pattern in rules if pattern.fullmatch(name)]
        if name == "Dockerfile" or not matching or matching[-1]:
            return False
        if has_exceptions and path.is_dir() and not path.is_symlink():
            return all(map(is_ignored, path.iterdir()))
        return True

    return is_ignored


def _pattern(glob: str, place: str) -> re.Pattern[str]:
    def translate(match: re.Match[str]) -> str:
        part = match[0]
        return _WILDCARDS.get(part) or (part if len(part) > 2 else re.escape(part[-1]))

    cleaned = posixpath.normpath(glob).lstrip("/")
    try:
        return re.compile(re.sub(r"\*\*/?|\[\^?[\w.-]+\]|\\?.", translate, cleaned) + "(/.*)?")
    except re.error as error:
        raise TrialError("sandbox_error", f"{place}: not a valid pattern: {error.msg}") from None
