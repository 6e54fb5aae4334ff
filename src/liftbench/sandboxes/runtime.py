"""Finds what a program of the user's needs to see in order to run inside a sandbox."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_PROJECT_MARKS = ("package.json", "pyproject.toml", "deno.json")
SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb", ".php"}
SCRIPT_SUFFIXES |= {".jar", ".dll"}


def find_program(command: str, folder: Path, search_path: str | None = None) -> Path | None:
    """The absolute path of a command's program, or None if it is not found.

    Links are not resolved: a virtual environment's Python must be called by its link.
    """
    name = os.path.expanduser(command)  # noqa: PTH111
    if os.sep in name:
        name = os.path.normpath(folder / name)
    found = shutil.which(name, path=search_path)
    return Path(found).absolute() if found else None


def runtime_of(program: Path, search_path: str | None = None) -> set[Path]:
    """The paths of a program's installation, following its links and its interpreter."""
    found: set[Path] = set()
    pending, seen = [program], set()
    while pending:
        path = pending.pop()
        if path in seen or not path.exists():
            continue
        seen.add(path)
        found.update(_installation(path))
        if path.is_symlink():
            pending.append(Path(os.path.normpath(path.parent / path.readlink())))
        elif interpreter := _interpreter(path, search_path):
            pending.append(interpreter)
    return found


def named_paths(args: Iterable[str], folder: Path) -> list[Path]:
    """The arguments, or `--flag=` values, that name something on this machine."""
    paths = []
    for arg in args:
        name = arg.partition("=")[2] if arg.startswith("-") else arg
        with suppress(OSError, ValueError):
            if name and (folder / name).exists():
                paths.append(Path(os.path.normpath(folder / name)))
    return paths


def with_project(path: Path) -> Path:
    """Widens a script's path to its project or its folder, unless that is a shared folder.

    A script needs the modules beside it, and `build/index.js` the node_modules above it.
    """
    if path.suffix not in SCRIPT_SUFFIXES:
        return path
    for folder in path.parents[:3]:
        if not _is_shared(folder) and is_project(folder):
            return folder
    return path if _is_shared(path.parent) else path.parent


def is_project(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _PROJECT_MARKS)


def _is_shared(folder: Path) -> bool:
    home = Path.home()
    return home.is_relative_to(folder) or folder in (home / ".local", Path("/tmp"))


def _installation(program: Path) -> Iterator[Path]:
    yield program
    if program.name == "uvx":  # It only calls the `uv` that lies beside it.
        yield program.with_name("uv")
    modules = [folder for folder in program.parents if folder.name == "node_modules"]
    prefix = program.parent.parent
    if modules:
        yield modules[-1]
    elif program.parent.name == "shims":  # pyenv, asdf, mise
        yield prefix
    elif program.parent.name == "bin":
        # Not the whole prefix: it may be the user's project, or ~/.cargo with its credentials.
        yield from (prefix / name for name in ("bin", "lib", "lib64", "libexec", "pyvenv.cfg"))
        if not _is_shared(prefix):
            yield from (prefix / name for name in ("share", "conf", "ssl"))
        yield from _python_sources(prefix)


def _python_sources(prefix: Path) -> Iterator[Path]:
    """A virtual environment's base Python, and the sources of its editable installs."""
    with suppress(OSError):
        for line in (prefix / "pyvenv.cfg").read_text(errors="replace").splitlines():
            key, _, value = line.partition("=")
            if key.strip() == "home":
                base = Path(value.strip()).parent
                yield from (base / "bin", base / "lib")
    for source in editable_sources(prefix):
        yield from python_code_in(source)


def python_code_in(source: Path) -> list[Path]:
    """The modules and packages in a folder if it is a whole project, or else the folder itself."""
    if is_project(source):
        return [*source.glob("*.py"), *(p.parent for p in source.glob("*/__init__.py"))]
    return [source]


def editable_sources(prefix: Path) -> Iterator[Path]:
    """The folders that `pip install -e` has added to a Python environment."""
    for listing in prefix.glob("lib/python*/site-packages/*.pth"):
        lines = listing.read_text(errors="replace").splitlines()
        yield from (Path(line.strip()) for line in lines if line.startswith("/"))
    # For a package outside `src`, setuptools writes a module that maps its name to its folder.
    for finder in prefix.glob("lib/python*/site-packages/__editable___*_finder.py"):
        if mapping := re.search(r"^MAPPING.*", finder.read_text(errors="replace"), re.MULTILINE):
            yield from {Path(path).parent for path in re.findall(r"'(/[^']+)'", mapping[0])}


def _interpreter(script: Path, search_path: str | None) -> Path | None:
    with suppress(OSError), script.open("rb") as file:
        line = file.readline(512)
        words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
        names = [word for word in words if Path(word).name != "env" and not word.startswith("-")]
        if names:
            return find_program(names[0], script.parent, search_path)
    return None
