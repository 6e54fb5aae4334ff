"""A trial as a list of tool calls, from as much as was kept of it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from liftbench.core.errors import UsageError
from liftbench.core.trial import Tokens, Trial
from liftbench.reports.record import RunRecord, key_of


@dataclass(frozen=True, slots=True)
class Step:
    """One tool call of a trial, with its result."""

    tool: str
    server: str | None
    error: bool
    size: int
    """The bytes of its result's text."""
    later_requests: int
    """How many model calls came after it, each of which was sent its result."""
    arguments: Any = None
    result: str | None = None
    """None if the trajectory was not kept. The arguments are then unknown too."""

    @property
    def request(self) -> tuple[str, str]:
        return self.tool, json.dumps(self.arguments, sort_keys=True, ensure_ascii=False)


@dataclass(frozen=True)
class Course:
    """A trial's prompt and its tool calls, in order."""

    steps: Sequence[Step]
    prompt: str = ""
    first_request: int | None = None
    """The tokens that the first model call was sent."""


def course_of(record: RunRecord, trial: Trial) -> Course:
    events = record.trajectory(trial)
    steps: list[Step] = []
    try:
        usages = [Tokens(**event["tokens"]) for event in events if event["type"] == "model"]
        prompt = next((str(event["text"]) for event in events if event["type"] == "prompt"), "")
        later = len(usages)
        for event in events:
            later -= event["type"] == "model"
            if event["type"] == "tool":
                result = str(event["result"])
                size = len(result.encode(errors="replace"))
                called = (str(event["tool"]), event["server"], bool(event["error"]))
                steps.append(Step(*called, size, later, event["arguments"], result))
        first = usages[0].total - usages[0].output if usages else 0
    except (KeyError, TypeError):  # A run directory can be edited.
        raise UsageError(f"the log of {key_of(record.run, trial)} has a malformed event") from None
    return Course(steps or outline_of(trial).steps, prompt, first or None)


def outline_of(trial: Trial) -> Course:
    """A trial's calls without their arguments and results, which a results file does not have."""
    steps = [
        Step(call.tool, call.server, call.error, call.text_bytes, max(1, trial.turns - number))
        for number, call in enumerate(trial.calls, 1)
    ]
    is_one_request = trial.turns == 1 and trial.tokens.total
    return Course(steps, "", trial.tokens.total - trial.tokens.output if is_one_request else None)


def parting_step(one: Sequence[Step], other: Sequence[Step]) -> int:
    """The number, from 1, of the first step at which two trials differ.

    Results often differ by a time or an id, so they decide only if all the calls are the same.
    """
    both = list(enumerate(zip(one, other, strict=False), 1))
    calls = next((n for n, (a, b) in both if (a.request, a.error) != (b.request, b.error)), None)
    results = next((n for n, (a, b) in both if (a.result, a.size) != (b.result, b.size)), None)
    return calls or results or len(both) + 1
