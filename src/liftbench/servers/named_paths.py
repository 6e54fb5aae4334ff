"""The files and folders that a server's settings point it at.

Where a server cannot be isolated, each trial gets copies of them.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from liftbench.core.sandbox import Program
from liftbench.sandboxes.private_writes import MAX_COPY, copy_folder, fits
from liftbench.sandboxes.runtime import SCRIPT_SUFFIXES

CONTAINER_PROGRAMS = ("docker", "podman")
_CODE_FLAGS = {"--directory", "--project", "--prefix", "--from", "--with", "--with-editable", "-C",
               "-m", "--python", "--manifest-path", "--env-file", "--with-requirements"}  # fmt: skip
_NOT_DATA = re.compile(r".*PATH|HOME|TMPDIR|VIRTUAL_ENV|.*_HOME|.*(CERT|CA_BUNDLE).*")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "CLASSPATH", "LD_LIBRARY_PATH")
_DATA_SUFFIXES = {".db", ".sqlite", ".sqlite3", ".duckdb", ".json", ".jsonl", ".csv"}
_OUTPUT_SUFFIXES = {*_DATA_SUFFIXES, ".log", ".txt", ".tsv", ".ndjson", ".pkl", ".pickle"}
# `serve` and `--mode test` name no folder, even where the project has one of that name.
_SUBCOMMANDS = {"mcp", "serve", "server", "start", "stdio"}
_TAKES_A_WORD = re.compile(
    r"(.*[-_])?(env|environment|mode|level|name|user|profile|transport|format|type|schema|tools"
    r"|toolsets|context)",
    re.IGNORECASE,
)
_AS_URL = re.compile(r"(?:(?:sqlite|duckdb)[\w+]*:///|file:(?://)?)([^?]+)")
_MOUNT_SOURCE = re.compile(r"(?:^|,)(?:src|source)=([^,]+)")
_BESIDE_A_DATABASE = ("", "-wal", "-shm", ".wal")


@dataclass(frozen=True)
class NamedPath:
    """A path that one of a server's arguments or variables names."""

    word: str
    """The whole argument, or the variable's value."""
    text: str
    """The part of it that names the path."""
    path: Path
    """It need not exist, since the server may be meant to make it."""

    def with_path(self, other: Path) -> str:
        # The search starts after the flag or scheme, where a short name such as `db` may occur too.
        start = self.word.find("=") + 1 if self.word.startswith("-") else 0
        start = max(start, self.word.find("://") + 1)
        return self.word[:start] + self.word[start:].replace(self.text, str(other), 1)


def data_paths(
    program: Path, args: Sequence[str], env: Mapping[str, str], folder: Path, *, is_package: bool
) -> list[NamedPath]:
    """The data paths in a server's settings, without its own code and what a placeholder names."""
    if program.name in CONTAINER_PROGRAMS:
        named = list(_in_container_mounts(args))
    else:
        named = [*_in_arguments(args, is_package=is_package), *_in_variables(env)]
    found = (_located(word, text, folder) for word, text in named if text and "{" not in text)
    return [each for each in found if each]


def _in_arguments(args: Sequence[str], *, is_package: bool) -> Iterator[tuple[str, str]]:
    for before, word in pairwise(["", *args]):
        flag, value = word.partition("=")[::2] if word.startswith("-") else (before, word)
        # An interpreter's first argument is code, as in `node .` and `go run .`.
        is_code = flag in _CODE_FLAGS or (flag in ("", "run") and not is_package)
        if (not is_code or Path(value).suffix in _DATA_SUFFIXES) and not _is_a_word(flag, value):
            yield word, value


def _is_a_word(label: str, value: str) -> bool:
    """Whether `value` is a subcommand or an option's keyword, and so not a path.

    `label` is the flag, the variable or the argument that comes before the value.
    """
    return value in _SUBCOMMANDS or (value.isalnum() and bool(_TAKES_A_WORD.fullmatch(label)))


def _in_variables(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in env.items():
        is_file = Path(value).suffix in _DATA_SUFFIXES
        is_of_a_runtime = _NOT_DATA.fullmatch(name) and not name.endswith("_PATH")
        if name in _SEARCH_PATHS or _is_a_word(name, value):
            continue
        if is_file or not is_of_a_runtime:
            yield value, value


def _in_container_mounts(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    for before, word in pairwise(["", *args]):
        flag, value = word.partition("=")[::2] if word.startswith("-") else (before, word)
        if flag in ("-v", "--volume") and "/" in (source := value.partition(":")[0]):
            yield word, source
        elif flag == "--mount" and (found := _MOUNT_SOURCE.search(value)) and "/" in found[1]:
            yield word, found[1]


def _located(word: str, text: str, folder: Path) -> NamedPath | None:
    text = found[1] if (found := _AS_URL.match(text)) else text
    with suppress(OSError, ValueError, RuntimeError):
        path = Path(os.path.normpath(folder / Path(text).expanduser()))
        will_be_made = path.suffix in _OUTPUT_SUFFIXES and path.parent.is_dir()
        if path.suffix not in SCRIPT_SUFFIXES and (path.is_file() or path.is_dir() or will_be_made):
            return NamedPath(word, text, path)
    return None


def too_large(named: Sequence[NamedPath], hidden: Collection[Path]) -> Path | None:
    folders = (each.path for each in named if each.path.is_dir())
    return next((path for path in folders if not fits(path.resolve(), MAX_COPY, hidden)), None)


def make_copies(
    named: Sequence[NamedPath], into: Path, hidden: Collection[Path]
) -> dict[Path, Path]:
    """Returns the copy of each path. Copies that exist already stay as they are. This blocks."""
    copies: dict[Path, Path] = {}
    for number, path in enumerate(sorted({each.path for each in named})):
        if outer := next((up for up in path.parents if up in copies), None):
            copies[path] = copies[outer] / path.relative_to(outer)
            continue
        copy = copies[path] = into / str(number) / path.name
        if copy.parent.exists():
            continue
        copy.parent.mkdir(parents=True)
        if path.is_dir():
            copy_folder(path.resolve(), copy, hidden)
        elif path.resolve() not in hidden:
            for ending in _BESIDE_A_DATABASE:
                if Path(f"{path}{ending}").exists():
                    shutil.copy2(f"{path}{ending}", f"{copy}{ending}")
    return copies


def pointed_at(program: Program, named: Sequence[NamedPath], copies: dict[Path, Path]) -> Program:
    words = {each.word: each.with_path(copies[each.path]) for each in named}
    return replace(
        program,
        argv=[words.get(word, word) for word in program.argv],
        env={name: words.get(value, value) for name, value in program.env.items()},
    )
