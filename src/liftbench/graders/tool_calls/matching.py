"""Compares a model's next action with what a case expects, by mcp-eval's rules and a few more."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from liftbench.core.next_action import Call, NextAction
from liftbench.graders.tool_calls.arguments import (
    MISSING,
    Matcher,
    differences,
    lookup,
    objection,
    shown,
)


@dataclass(frozen=True, slots=True)
class ExpectedCall:
    tool: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """These arguments must be equal. Any others are free."""
    matchers: tuple[Matcher, ...] = ()


@dataclass(frozen=True, slots=True)
class Expectation:
    calls: tuple[ExpectedCall, ...] | None
    """Any one of these calls passes. An empty tuple allows no call at all, and None allows anything."""
    forbidden: tuple[str, ...] = ()
    any_position: bool = False


@dataclass(frozen=True, slots=True)
class Outcome:
    failure: Literal["message", "tool", "parameters"] | None
    call: Call | None = None
    """The call that was graded."""
    differences: tuple[str, ...] = ()
    to_judge: tuple[tuple[Matcher, Any], ...] = ()
    """It passes only if a judge accepts each of these values."""


def outcomes(expectation: Expectation, action: NextAction) -> list[Outcome]:
    """One outcome for each pair of a call and an expected one, closest first. There is at least one."""
    for call in action.calls:
        if call.tool in expectation.forbidden:
            return [Outcome("tool", call, (f"called {call.tool}, which is forbidden",))]
    first = action.calls[0] if action.calls else None
    if first and expectation.calls == ():
        return [Outcome("tool", first, (f"expected no call, got {first.tool}",))]
    # The call that must not be made may have been about to come.
    if action.cut_off and (expectation.forbidden or not expectation.calls):
        return [Outcome("message", None, ("the model did not finish its move",))]
    if not expectation.calls:
        return [Outcome(None, first)]
    wanted = " or ".join(dict.fromkeys(each.tool for each in expectation.calls))
    if first is None:
        return [
            Outcome("message", None, (f"expected {wanted}, got the text {shown(action.text)}",))
        ]
    pairs = [
        compare(expected, call)
        for call in (action.calls if expectation.any_position else [first])
        for expected in expectation.calls
        if call.offered and call.tool == expected.tool
    ]
    if not pairs:
        remark = "" if first.offered else ", which was not offered"
        return [Outcome("tool", first, (f"expected {wanted}, got {first.tool}{remark}",))]
    return sorted(pairs, key=lambda each: (len(each.differences), len(each.to_judge)))


def compare(expected: ExpectedCall, call: Call) -> Outcome:
    """Compare only the arguments of the two calls."""
    if isinstance(arguments := call.arguments, str):
        fault = f"the arguments are not a JSON object: {shown(arguments)}"
        return Outcome("parameters", call, (fault,))
    if found := tuple(_differences(expected, arguments)):
        return Outcome("parameters", call, found)
    judged = (matcher for matcher in expected.matchers if matcher.kind == "judged")
    return Outcome(None, call, (), tuple((m, lookup(arguments, m.argument)) for m in judged))


def _differences(expected: ExpectedCall, arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, value in expected.parameters.items():
        yield from differences(name, value, arguments.get(name, MISSING))
    for matcher in expected.matchers:
        if fault := objection(matcher, lookup(arguments, matcher.argument)):
            yield fault
