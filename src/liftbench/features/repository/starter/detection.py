"""Tells a repository's language and test runner from its files."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from liftbench.core.errors import UsageError
from liftbench.features.repository.starter.languages import GO, NODE, RUST, Language, python
from liftbench.features.repository.starter.remotes import git
from liftbench.graders.runners import runner_of_package
from liftbench.graders.runners.results import json_object

_MAX_READ_BYTES = 2**20
_MAX_TEST_FILES_READ = 20
_SUFFIXES = {
    "Python": (".py",),
    "Node": (".js", ".jsx", ".ts", ".tsx", ".mjs", ".cjs", ".mts", ".vue", ".svelte"),
    "Go": (".go",),
    "Rust": (".rs",),
}
_MANIFESTS = {
    "Python": ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "manage.py"),
    "Node": ("package.json",),
    "Go": ("go.mod",),
    "Rust": ("Cargo.toml",),
}
_PYTHON_SETTINGS = re.compile(
    r"pyproject\.toml|setup\.(?:py|cfg)|tox\.ini|noxfile\.py|Makefile|.*requirements.*\.(?:txt|in)"
)


@dataclass(frozen=True)
class Stack:
    language: Language
    runner: str | None
    command: str | None = None
    notes: tuple[str, ...] = ()


def detect(root: Path) -> Stack:
    listed = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    paths = [path for path in listed.split("\0") if "node_modules/" not in path]
    sizes = {name: sum(path.endswith(ends) for path in paths) for name, ends in _SUFFIXES.items()}
    declared = [name for name, files in _MANIFESTS.items() if set(files).intersection(paths)]
    # Python alone needs no manifest.
    if not declared and not 0 < sizes["Python"] == max(sizes.values()):
        raise UsageError(
            f"{root} has no pyproject.toml, package.json, go.mod or Cargo.toml at its top. "
            "For other projects, write .liftbench/config.yaml as in docs/test-runners.md"
        )
    name = max(declared, key=sizes.__getitem__, default="Python")
    if name == "Python":
        stack = _python(root, paths)
    elif name == "Node":
        stack = _node(root)
    else:
        stack = Stack(GO, "go") if name == "Go" else Stack(RUST, "cargo")
    notes = [f"It also has {other}, which is not set up." for other in declared if other != name]
    return replace(stack, notes=(*stack.notes, *notes))


def _read(path: Path) -> str:
    if not path.is_file():
        return ""
    try:
        with path.open("rb") as file:
            return file.read(_MAX_READ_BYTES).decode("utf-8-sig", "replace")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None


def _python(root: Path, paths: Sequence[str]) -> Stack:
    settings = "".join(_read(root / path) for path in paths if _PYTHON_SETTINGS.fullmatch(path))
    if "django" in _read(root / "tests/runtests.py"):
        return Stack(python(), "django", "python tests/runtests.py {tests}")
    if "pytest" in settings or any(re.search(r"(?:conftest\.py|pytest\.ini)$", p) for p in paths):
        return Stack(python("pytest"), "pytest")
    if "manage.py" in paths:
        return Stack(python(), "django")
    if script := next((path for path in paths if re.fullmatch(r"[\w.-]+/manage\.py", path)), None):
        return Stack(python(), "django", f"python {shlex.quote(script)} test --noinput {{tests}}")
    tests = [path for path in paths if re.search(r"(?:^|/)test[^/]*\.py$", path)]
    text = "\n".join(_read(root / path) for path in tests[:_MAX_TEST_FILES_READ])
    if "TestCase" in text and not re.search(r"^def test|\bpytest\b", text, re.MULTILINE):
        return Stack(python(), "unittest")
    return Stack(python("pytest"), "pytest")


def _node(root: Path) -> Stack:
    if not (manifest := json_object(text := _read(root / "package.json"))) and text.strip() != "{}":
        raise UsageError(f"{root / 'package.json'} is not a JSON object")
    if found := runner_of_package(manifest):
        return Stack(NODE, *found)
    note = "Only an exit code will be known, unless verify.command writes JUnit XML to {report}."
    return Stack(NODE, None, "npm test", (note,))
