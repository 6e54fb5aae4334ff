"""Says what failing tests saw, as a bug report would, and leaves out where the fault lies."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from liftbench.core.text import printable
from liftbench.graders.runners.runner import TestRun

_MOST_SHOWN, _MOST_LINES, _MOST_CHARACTERS = 3, 12, 240
_STACK_TRACE = re.compile(
    r"^\s*(?:at \S.*:\d+:\d+\)?$|goroutine \d+ \[|Traceback \(most|File \".*\", line \d|\[signal )",
    re.MULTILINE,
)
_RUNNERS_ADVICE = re.compile(r"use '?-v+'? to (?:get|show)", re.IGNORECASE)
# Go names a test after its package's address on a forge, and starts each message with its line.
_GO_PACKAGE = re.compile(r"^[\w-]+(?:\.[\w-]+)+/\S*?::(?=Test|Example|Fuzz)")
_GO_LINE = re.compile(r"^\s*\w+_test\.go:\d+: ?", re.MULTILINE)


@dataclass(frozen=True)
class Symptom:
    """A failing test and its message."""

    test: str
    message: str


def symptoms_of(run: TestRun, tests: Iterable[str]) -> list[Symptom]:
    messages = {test: _without_trace(run.messages.get(test, "")) for test in tests}
    return [Symptom(_GO_PACKAGE.sub("", test), message) for test, message in messages.items()]


def described(symptoms: Sequence[Symptom]) -> str:
    """A few symptoms that differ from each other, as Markdown. Those with a message come first."""
    by_message: dict[str, Symptom] = {}
    for each in sorted(symptoms, key=lambda each: not each.message):
        by_message.setdefault(each.message or each.test, each)
    shown = list(by_message.values())[:_MOST_SHOWN]
    parts = ("\n\n".join(filter(None, (_cut(each.test), _quoted(each.message)))) for each in shown)
    return printable("\n\n".join(parts))


def _without_trace(message: str) -> str:
    message = _GO_LINE.sub("", message)
    lines = textwrap.dedent(_STACK_TRACE.split(message, maxsplit=1)[0]).splitlines()
    kept = (line.rstrip() for line in lines if line.strip() and not _RUNNERS_ADVICE.search(line))
    return "\n".join(kept)


def _quoted(message: str) -> str:
    return "\n".join(f"    {_cut(line)}" for line in message.splitlines()[:_MOST_LINES])


def _cut(line: str) -> str:
    return line if len(line) <= _MOST_CHARACTERS else f"{line[:_MOST_CHARACTERS]}..."
