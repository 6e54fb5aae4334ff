"""What a test runner's report says, how our hooks' reports are read, and what a whole run proves."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from liftbench.core.sandbox import Limit

Status = Literal["passed", "failed", "skipped"]
WORST_FIRST: tuple[Status, ...] = ("failed", "skipped", "passed")


@dataclass
class Report:
    """The results of one start of one runner. Its ids may still hold the workspace's path."""

    tests: list[tuple[str, Status]] = field(default_factory=list)
    unloadable: list[str] = field(default_factory=list)
    finished: bool = False
    log: str = ""
    """Output that went to the report and not to the terminal."""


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


def read_events(text: str) -> Report:
    report = Report()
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
    report.finished = started == ended > 0
    if not report.finished:  # These hung, or ended the runner's process.
        report.tests += [(name, "failed") for name in sorted(running)]
    return report
