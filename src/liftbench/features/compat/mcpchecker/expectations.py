"""mcpchecker's scripts, judges and assertions on calls, as what a task expects of a trial."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import regex

from liftbench.core.grading import Grading, Needs, Work
from liftbench.graders.judge import Judge
from liftbench.state.expectations import Expectation, HostScript, TrialOutcome, script_fault

Call = Mapping[str, Any]
_CONTAINS = (
    "it has all of the reference's core information, in any words or format. More information "
    "is fine if it is correct and does not contradict the reference."
)
_EXACT = (
    "it means just what the reference does, in any words. It leaves no information out, and adds "
    "none, even if that is correct."
)


@dataclass(frozen=True)
class VerifyScripts(HostScript):
    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        return script_fault("verify", self.outcome_of(outcome))


@dataclass(frozen=True)
class JudgedReply(Expectation):
    prompt: str
    reference: str
    is_exact: bool

    reason = "wrong_answer"
    needs = Needs(judge=True)

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        judge = Judge(self.prompt, self.reference, _EXACT if self.is_exact else _CONTAINS)
        grade = await judge.grade(Work(outcome.reply), grading)
        return None if grade.passed else f"the judge says: {grade.detail or 'there is no reply'}"


@dataclass(frozen=True)
class ToolMatch:
    server: str
    tool: str | None = None
    pattern: str | None = None
    """A regular expression, which may match anywhere in a tool's name."""

    def fits(self, call: Call) -> bool:
        if call["server"] != self.server:
            return False
        if self.pattern and regex.search(self.pattern, call["tool"]):
            return True
        return call["tool"] == self.tool or not (self.tool or self.pattern)

    def __str__(self) -> str:
        return f"{self.tool or self.pattern or 'a tool'} of {self.server}"


@dataclass(frozen=True)
class CallAssertions(Expectation):
    """mcpchecker's assertions on a trial's tool calls: which, how many and in what order.

    As in mcpchecker, only calls to MCP servers count, and they count even if they fail.
    """

    used: tuple[ToolMatch, ...] = ()
    any_used: tuple[ToolMatch, ...] = ()
    not_used: tuple[ToolMatch, ...] = ()
    least: int = 0
    most: int | None = None
    order: tuple[ToolMatch, ...] = ()
    no_duplicates: bool = False

    reason = "wrong_calls"

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        calls = [call for call in outcome.state.evidence.calls if call["server"]]
        return "\n".join(self._faults(calls)) or None

    def _faults(self, calls: Sequence[Call]) -> Iterator[str]:
        def is_called(match: ToolMatch) -> bool:
            return any(map(match.fits, calls))

        yield from (f"toolsUsed: {m} was not called" for m in self.used if not is_called(m))
        if self.any_used and not any(map(is_called, self.any_used)):
            yield f"requireAny: none was called of {', '.join(map(str, self.any_used))}"
        yield from (f"toolsNotUsed: {m} was called" for m in self.not_used if is_called(m))
        if len(calls) < self.least:
            yield f"minToolCalls is {self.least}, but there were {len(calls)}"
        if self.most is not None and len(calls) > self.most:
            yield f"maxToolCalls is {self.most}, but there were {len(calls)}"
        remaining = iter(calls)
        if missing := next((m for m in self.order if not any(map(m.fits, remaining))), None):
            yield f"callOrder: {missing} was not called in its turn"
        made = Counter(
            (call["server"], call["tool"], json.dumps(call["arguments"], sort_keys=True))
            for call in (calls if self.no_duplicates else ())
        )
        for (server, tool, _), times in made.items():
            if times > 1:
                yield f"noDuplicateCalls: {tool} of {server} got the same arguments {times} times"
