"""What liftbench knows of a test runner: which tests a patch touches, and what a report says."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from posixpath import basename, dirname
from typing import Any, Literal

from liftbench.core.sandbox import Limit

Status = Literal["passed", "failed", "skipped"]
WORST_FIRST: tuple[Status, ...] = ("failed", "skipped", "passed")
_SNAPSHOT = re.compile(r"__snapshots__/([^/]+)\.snap$")


@dataclass
class RunnerReport:
    """The results of one start of one runner. Its ids may still hold the workspace's path."""

    tests: list[tuple[str, Status]] = field(default_factory=list)
    unloadable: list[str] = field(default_factory=list)
    finished: bool = False
    log: str = ""
    """Output that went to the report and not to the terminal."""
    messages: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TestRun:
    __test__ = False  # This keeps pytest from collecting the class because of its name.

    tests: Mapping[str, Status]
    """A test that never ended is absent or failed."""
    unloadable: tuple[str, ...]
    """Files, modules or packages that failed to import or compile."""
    finished: bool
    """Whether every runner that started reported its own end, within all limits."""
    exit_code: int
    limit: Limit | None
    log: str
    structured: bool
    """False for an unknown runner, where only the exit code is known."""
    messages: Mapping[str, str] = field(default_factory=dict)
    """What each failed test said, where its runner tells."""

    def having(self, status: Status) -> frozenset[str]:
        return frozenset(name for name, found in self.tests.items() if found == status)


def json_object(text: str) -> dict[str, Any]:
    """Parse a JSON object. Anything else, such as a line that was cut short, gives an empty one."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        yield from (item for item in value if isinstance(item, dict))


def read_events(text: str) -> RunnerReport:
    report = RunnerReport()
    started = ended = 0
    running: set[str] = set()
    for event in map(json_object, text.split("\n")):
        kind, name = event.get("event"), str(event.get("id"))
        started += kind == "start"
        ended += kind == "end"
        if kind == "unloadable":
            report.unloadable.append(name)
        elif kind == "running":
            running.add(name)
        elif kind in WORST_FIRST:
            running.discard(name)
            report.tests.append((name, kind))
            if message := event.get("message"):
                report.messages.setdefault(name, str(message))
    report.finished = started == ended > 0
    if not report.finished:  # These hung, or ended the runner's process.
        report.tests += [(name, "failed") for name in sorted(running)]
    return report


@dataclass(frozen=True)
class TouchedFiles:
    touched: Sequence[str]
    """The test paths of a patch, deleted ones included."""
    tree: Collection[str]
    """Every file's path once the patch is applied."""
    template: str


@dataclass(frozen=True)
class Selection:
    """The arguments and folder for one start of the runner."""

    arguments: Sequence[str]
    folder: str = ""


@dataclass(frozen=True)
class Runner:
    """How to recognise and start one test runner, such as pytest, and how to read its report."""

    name: str
    call: str
    """A pattern for the words that start the runner, each cut to its last path component."""
    template: str | None
    select: Callable[[TouchedFiles], list[Selection]]
    read: Callable[[str], RunnerReport]
    launch: str = '"$@"'
    """A shell line that runs "$@" so that it fills the file $report. $hooks is the hooks' folder."""
    hooks: tuple[tuple[str, str], ...] = ()
    """Each file of the hooks folder that it needs, and the name that it needs it under."""
    flags: tuple[str, ...] = ()
    """Flags to put after the words that start it. They may hold {report} and {hooks}."""
    dropped_options: tuple[str, ...] = ()
    """Options with a value that would work against `flags`."""
    dropped_switches: tuple[str, ...] = ()
    needs_flags: bool = False
    """Whether it reports only if given `flags`. If not, it also reports from inside a Makefile."""
    configuration: tuple[str, ...] = ()
    """Globs for the names of files that only configure tests."""

    def words_of_call(self, words: Sequence[str]) -> int:
        """How many of the first words start this runner, or 0."""
        names = [basename(word) for word in words[:2]]
        for length in range(len(names), 0, -1):
            if re.fullmatch(self.call, " ".join(names[:length])):
                return length
        return 0


def folders_above(path: str) -> Iterator[str]:
    """The folders that hold the path, nearest first. The last is the root, written as ''."""
    while path.strip("/"):
        path = dirname(path)
        yield path


def inside(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def test_files(change: TouchedFiles, pattern: str) -> list[str]:
    """The test files that the change touches, or else those near its fixtures and helpers."""
    is_test = re.compile(pattern).search
    touched = {_SNAPSHOT.sub(r"\1", path) for path in change.touched}
    if direct := [path for path in touched if is_test(path) and path in change.tree]:
        return sorted(direct)
    known = [path for path in change.tree if is_test(path)]
    found: set[str] = set()
    for support in {dirname(path): path for path in touched if not is_test(path)}.values():
        for folder in folders_above(support):
            if near := [path for path in known if path.startswith(inside(folder, ""))]:
                found.update(near)
                break
    return sorted(found)


def as_argument(path: str) -> str:
    """Prefixes ./ where a path would be read as an option, or as pytest's file of arguments."""
    return f"./{path}" if path.startswith(("-", "@")) else path


def by_file(pattern: str) -> Callable[[TouchedFiles], list[Selection]]:
    def select(change: TouchedFiles) -> list[Selection]:
        files = test_files(change, pattern)
        return [Selection([as_argument(path) for path in files])] if files else []

    return select
