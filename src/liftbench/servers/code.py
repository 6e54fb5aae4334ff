"""Finds the files that make up a server, so that a change to any of them is noticed.

The whole folder would not do: an edit to an unrelated script in it would make finished trials
run again. So the search starts at the entry file and follows what each file names.
"""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from liftbench.sandboxes import runtime

_MAX_SOURCE_BYTES = 4 * 2**20
_MAX_FILES = 5_000
_NOT_SOURCE = re.compile(r"\..*|node_modules|venv|env|tests?|__pycache__|target")
_COMPILED = {".go": "go.mod", ".rs": "Cargo.toml"}
_QUOTED = re.compile(r"""["'`]([\w./@ -]{1,200})["'`]""")
_SHELL_WORD = re.compile(r"[\w./-]{1,200}")
_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts")
_LOADS_BY_NAME = re.compile(
    r"import_module\(|__import__\(|iter_modules\(|spec_from_file_location\("
)


def find_entry_files(program: Path, args: Sequence[str], folder: Path) -> list[Path]:
    """The code that the command line names."""
    # A script may be named inside an argument, as in `sh -c "..."`.
    words = [*args, *(word for arg in args for word in arg.split())]
    folders = [*filter(Path.is_dir, runtime.named_paths(words, folder)), folder]
    named = {path for each in folders for path in runtime.named_paths(words, each)}
    if scripts := sorted(path for path in named if path.suffix in runtime.SCRIPT_SUFFIXES):
        return scripts
    if "-m" in args[:-1]:
        module = args[args.index("-m") + 1].partition(".")[0]
        bases = [base / module for each in folders for base in (each, each / "src")]
        return [path for base in bases for path in (base.with_suffix(".py"), *_sources(base))]
    for each in folders:
        if suffixes := [suffix for suffix, mark in _COMPILED.items() if (each / mark).exists()]:
            return [program, *_sources(each, suffixes)]
    # `npm start`, `node .` and `uv run NAME` name no file, so the whole project stands for it.
    projects = [each for each in folders if runtime.is_project(each)]
    return [program, *(_sources(projects[0]) if projects else ())]


def files_used_by(entry_files: Sequence[Path], folder: Path, roots: Sequence[Path]) -> list[Path]:
    """The user's own modules that they import, and the files that any of those name.

    `folder` is where the server starts, and `roots` is where else Python finds modules.
    """
    pending = [path.resolve() for path in entry_files if path.is_file()]
    places = [*(path.parent for path in pending[:1]), folder, folder / "src", *roots]
    search = list(dict.fromkeys(places))
    entries, seen = set(pending), set(pending)
    while pending and len(seen) < _MAX_FILES:
        for path in _used_by(pending.pop(), folder, search):
            with suppress(OSError):
                if path.is_file() and (path := path.resolve()) not in seen:
                    seen.add(path)
                    pending.append(path)
    return sorted(seen - entries)


def _used_by(path: Path, folder: Path, search: Sequence[Path]) -> Iterator[Path]:
    is_code = path.suffix in (*runtime.SCRIPT_SUFFIXES, "") and "node_modules" not in path.parts
    if not is_code or path.stat().st_size > _MAX_SOURCE_BYTES:
        return
    text = path.read_text(errors="replace")
    if path.suffix == ".py" or re.match(r"#!.*python", text):
        yield from _python_modules(text, path, [path.parent, *search])
        yield from _sources(path.parent, [".py"]) if _LOADS_BY_NAME.search(text) else ()
    elif not (path.suffix or text.startswith("#!")):
        return  # It is a compiled program.
    is_shell = path.suffix == ".sh" or re.match(r"#!.*sh\b", text)
    for name in {*(_SHELL_WORD if is_shell else _QUOTED).findall(text)}:
        if name.startswith(("./", "../")) and path.suffix in _JAVASCRIPT:
            yield from _javascript_files(path.parent / name)
        if Path(name).suffix not in ("", ".log"):  # A log changes whenever the server is used.
            yield from (base / name.lstrip("/") for base in (path.parent, folder))
            if Path(name).is_relative_to(folder):
                yield Path(name)


def _python_modules(text: str, path: Path, search: Sequence[Path]) -> Iterator[Path]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):  # It may be for a later Python than ours.
        yield from _sources(path.parent, [".py"])
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(alias.name, search)
        elif isinstance(node, ast.ImportFrom):
            bases = path.parents[node.level - 1 : node.level] if node.level else search
            for alias in node.names:
                yield from _module_files(f"{node.module or ''}.{alias.name}".lstrip("."), bases)


def _module_files(name: str, bases: Iterable[Path]) -> Iterator[Path]:
    for place in bases:
        for part in name.split("."):
            place /= part
            yield from (place.with_name(f"{part}.py"), place / "__init__.py")
            if not place.is_dir():
                break


def _javascript_files(named: Path) -> Iterator[Path]:
    """The files that an import may mean: `./logic.js` can be `logic.ts`, and the ending is optional."""
    stem = str(named).removesuffix(named.suffix) if named.suffix in _JAVASCRIPT else str(named)
    for ending in (*_JAVASCRIPT, ".json"):
        yield from (Path(stem + ending), named / f"index{ending}")


def _sources(folder: Path, suffixes: Iterable[str] = runtime.SCRIPT_SUFFIXES) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _NOT_SOURCE.fullmatch(name))
        found += [Path(parent, name) for name in sorted(names)]
    wanted = set(suffixes)
    return [path for path in found if path.suffix in wanted]
