"""A patch as text, split by file. It reads git's format and plain unified diffs."""

import codecs
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from liftbench.core.trial import PatchSize

MAX_PATCH_BYTES = 64 * 2**20
_GIT_HEADER = "diff --git "
_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_NAME = re.compile(r"(?:(---|\+\+\+)|(?:rename|copy) (?:from|to)) ([^\t\r\n]+)")
_TWO_NAMES = re.compile(r'("(?:[^"\\]|\\.)*"|\S+) (.*)')


@dataclass
class FileDiff:
    """One file's changes, or the text before the first file."""

    lines: list[str] = field(default_factory=list)
    paths: set[str] = field(default_factory=set)
    added: list[str] = field(default_factory=list)
    old: list[str] = field(default_factory=list)
    """The lines removed, and those around the change."""
    removed: int = 0
    is_new: bool = False
    has_file_lines: bool = False

    @property
    def path(self) -> str:
        """The file's path. If the patch renames the file, it is one of its two paths."""
        return min(self.paths, default="")

    @property
    def text(self) -> str:
        return "".join(self.lines)


def split(patch: str) -> list[FileDiff]:
    """Split a patch by file. The sections' texts, joined again, are the whole patch."""
    sections, old, new = [FileDiff()], 0, 0
    lines = re.findall(r"[^\n]*\n|[^\n]+", patch)
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        section = sections[-1]
        if (old > 0 or new > 0) and line[0] in " +-\\\r\n":
            old -= line[0] not in "+\\"
            new -= line[0] not in "-\\"
            section.removed += line[0] == "-"
            section.added += [line[1:]] * (line[0] == "+")
            section.old += [line[1:]] * (line[0] in " -")
        elif hunk := _HUNK.match(line):
            old, new = (int(size or 1) for size in hunk.groups())
        else:
            old = new = 0
            is_plain_header = line.startswith("--- ") and following.startswith("+++ ")
            is_taken = section.has_file_lines or not section.paths
            if line.startswith(_GIT_HEADER) or (is_plain_header and is_taken):
                sections.append(section := FileDiff())
            section.paths.update(_paths_in(line))
            section.has_file_lines |= is_plain_header
            section.is_new |= line.startswith(("new file", "--- /dev/null", "rename to", "copy to"))
        section.lines.append(line)
    return [section for section in sections if section.lines]


def _paths_in(line: str) -> Iterator[str]:
    if line.startswith(_GIT_HEADER):
        names = line.removeprefix(_GIT_HEADER).rstrip("\r\n")
        first, second = names[: len(names) // 2], names[len(names) // 2 + 1 :]
        # Git does not quote spaces in paths.
        if first.partition("/")[2] == second.partition("/")[2]:
            yield _path(first, has_prefix=True)
        elif both := _TWO_NAMES.match(names):
            yield from (_path(name, has_prefix=True) for name in both.groups())
    elif (named := _NAME.match(line)) and not named[2].startswith("/dev/null"):
        yield _path(named[2], has_prefix=bool(named[1]))


def _path(name: str, *, has_prefix: bool) -> str:
    if name.startswith('"'):
        escaped = re.sub(rb"\\(?![0-3][0-7]{2}|[abtnvfr\"\\])", b"", name[1:-1].encode())
        name = codecs.decode(escaped + b" ", "unicode_escape")[:-1]
        name = name.encode("latin-1").decode(errors="replace")
    return posixpath.normpath(name.partition("/")[2] or name if has_prefix else name)


def as_git_wrote(patch: bytes) -> bytes:
    """Undo what an editor or a checkout on Windows does to a patch, after which git refuses it."""
    patch = patch.removeprefix(codecs.BOM_UTF8)
    if not re.search(rb"^@@ -|^diff --git ", patch, re.MULTILINE):
        return patch
    # Git ends its own lines in LF, even in a patch of files whose lines end in CRLF.
    if patch.count(b"\n") == patch.count(b"\r\n"):
        patch = patch.replace(b"\r\n", b"\n")
    return patch + b"\n" * patch.rpartition(b"\n")[2].startswith((b" ", b"+", b"-"))


def paths_of(patch: str) -> set[str]:
    return {path for section in split(patch) for path in section.paths}


def files_of(patch: bytes) -> list[FileDiff]:
    return [section for section in split(patch.decode(errors="replace")) if section.paths]


def size_of(patch: bytes) -> PatchSize:
    files = files_of(patch)
    added, removed = sum(len(each.added) for each in files), sum(each.removed for each in files)
    return PatchSize(len(patch), len(files), added, removed)
