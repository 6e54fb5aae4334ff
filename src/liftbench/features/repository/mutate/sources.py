"""Reads a commit's source files, with the faults that could be put into each."""

import difflib
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import splitext
from typing import TYPE_CHECKING

from liftbench.features.repository.harvest.paths import compile_globs
from liftbench.features.repository.harvest.repository import LocalClone
from liftbench.features.repository.mutate.faults import Fault, edited, find_faults
from liftbench.features.repository.mutate.grammars import SUFFIXES, Grammar, parse

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_FILE_BYTES = 2**20
_NOT_WRITTEN_HERE = compile_globs(
    ("{vendor,_vendor,third_party,node_modules,dist,example,examples,benchmarks,migrations}/",
     "{*.d.ts,*.d.mts,*.d.cts,*.min.js,*.config.*,setup.py,noxfile.py}")
)  # fmt: skip
_GENERATED = re.compile(rb"(?i)@generated|generated.{0,80}do not edit")
# A patch would have to quote such a name.
_ODD_NAME = re.compile(r'["\\\x00-\x1f\udc80-\udcff]')
_SHORTEST_COPY = 60
"""Shorter bodies are often alike by chance, and tell an agent nothing."""


@dataclass(frozen=True)
class SourceFile:
    path: str
    content: bytes
    is_executable: bool
    grammar: Grammar
    root: "Node"
    faults: Sequence[Fault]


class Sources:
    """A commit's source files that faults can be put into."""

    def __init__(self, repo: LocalClone, commit: str, wanted: Sequence[str]) -> None:
        """`wanted` are globs for the files to use. Without any, all source files are used."""
        listing = os.fsdecode(repo.git.on_objects("ls-tree", "-rzl", commit)).split("\0")[:-1]
        entries = {path: head.split() for head, _, path in (e.partition("\t") for e in listing)}
        self.tree = frozenset(entries)
        code = {
            path: name
            for path, (mode, _, name, size) in entries.items()
            if mode.startswith("100")
            and splitext(path)[1] in SUFFIXES
            and int(size) <= MAX_FILE_BYTES
        }
        contents = dict(zip(code, _read(repo, code.values()), strict=True))
        self._squeezed = b"\0".join(map(_without_spaces, contents.values()))
        is_wanted = compile_globs(wanted or ["*"]).fullmatch
        self.files: dict[str, SourceFile] = {}
        for path, content in contents.items():
            if is_wanted(path) and repo.roles[path] == "source" and _is_own(path, content):
                suffix = splitext(path)[1]
                root, grammar = parse(suffix, content), SUFFIXES[suffix][0]
                if not root.has_error and (faults := find_faults(path, content, root, grammar)):
                    is_executable = entries[path][0] == "100755"
                    found = SourceFile(path, content, is_executable, grammar, root, faults)
                    self.files[path] = found

    def has_copy(self, fault: Fault) -> bool:
        """Whether the fault's function has a duplicate in the repository, showing the original."""
        body = _without_spaces(self.files[fault.path].content[slice(*fault.body)])
        return len(body) >= _SHORTEST_COPY and self._squeezed.count(body) > 1

    def with_faults(self, faults: Iterable[Fault]) -> dict[str, bytes]:
        """The new content of each file that the faults change, by path."""
        edits = defaultdict(list)
        for fault in faults:
            edits[fault.path].append(fault.edit)
        return {path: edited(self.files[path].content, edits[path]) for path in sorted(edits)}

    def fix_for(self, changed: Mapping[str, bytes]) -> bytes:
        """The patch that turns the changed files back into the repository's."""
        return b"".join(
            line
            for path in changed
            for line in _diff(path, changed[path], self.files[path].content)
        )


def _read(repo: LocalClone, names: Iterable[str]) -> Iterator[bytes]:
    asked = "".join(f"{name}\n" for name in names).encode()
    answers = io.BytesIO(repo.git.on_objects("cat-file", "--batch", stdin=asked))
    while header := answers.readline():
        yield answers.read(int(header.split()[-1]) + 1)[:-1]


def _is_own(path: str, content: bytes) -> bool:
    """Whether the project's authors wrote it, as UTF-8 text under a plain name."""
    if _NOT_WRITTEN_HERE.fullmatch(path) or _ODD_NAME.search(path):
        return False
    is_utf8 = content.decode(errors="replace").encode() == content
    return is_utf8 and not _GENERATED.search(content, 0, 1000)


def _without_spaces(content: bytes) -> bytes:
    return b"".join(content.split())


def _diff(path: str, old: bytes, new: bytes) -> Iterator[bytes]:
    before, after = f"a/{path}".encode(), f"b/{path}".encode()
    yield b"diff --git %s %s\n" % (before, after)
    sides = (list(io.BytesIO(old)), list(io.BytesIO(new)))
    for line in difflib.diff_bytes(difflib.unified_diff, *sides, before, after):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
