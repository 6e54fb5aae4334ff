"""Finds the tasks in a folder, whole or not, so that none goes missing without a word."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

Layout = Literal["harbor", "terminal-bench-1", "description", "neither"]
_MAX_DEPTH = 3  # Harbor's cache has ORG/NAME/DIGEST.
_DESCRIPTION = ".task.yaml"
_OF_HARBOR = ("task.toml", "instruction.md", "tests/test.sh", "solution/solve.sh")


def _layout(folder: Path) -> Layout | None:
    if any((folder / name).exists() for name in _OF_HARBOR[:2]):
        return "harbor"
    # `liftbench task` writes a task.yaml too, but no instruction in it.
    if (file := folder / "task.yaml").is_file():
        with file.open("rb") as text:
            if b"\ninstruction:" in b"\n" + text.read(2**16).removeprefix(b"\xef\xbb\xbf"):
                return "terminal-bench-1"
    if (folder / "run-tests.sh").exists() and (file.exists() or any(folder.glob("solution.*"))):
        return "terminal-bench-1"
    return "harbor" if all((folder / name).exists() for name in _OF_HARBOR[2:]) else None


def find(folder: Path, depth: int = 0) -> Iterator[tuple[Path, Layout]]:
    """Yields each task at or under the folder, with its layout.

    A folder that lies beside tasks and holds none is yielded as `neither`.
    """
    if layout := _layout(folder):
        yield folder, layout
        return
    entries = sorted(each for each in folder.iterdir() if not each.name.startswith((".", "__")))
    folders = [each for each in entries if each.is_dir() and depth < _MAX_DEPTH]
    inner = {each: list(find(each, depth + 1)) for each in folders}
    has_tasks = any(found[0][0] == each for each, found in inner.items() if found)
    for each in entries:
        if each.name.endswith(_DESCRIPTION):
            yield each, "description"
        elif inner.get(each):
            yield from inner[each]
        elif each in inner and has_tasks:
            yield each, "neither"


def name_of(path: Path) -> str:
    return path.name.removesuffix(_DESCRIPTION)


def holds_tasks(path: Path) -> bool:
    """Whether it holds task folders. A project of `liftbench task` never counts, whatever it holds."""
    try:
        is_project = any((path / name).is_dir() for name in (".liftbench", ".ber"))
        return path.is_dir() and not is_project and any(find(path))
    except OSError:
        return False
