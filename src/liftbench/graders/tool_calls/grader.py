"""Compares a model's next action with what a case expects, by mcp-eval's rules and a few more."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.next_action import Call, NextAction
from liftbench.graders.judge import Judge

MISSING: Any = object()
_REGEX_SECONDS = 2
_SHOWN_CHARACTERS = 120

Kind = Literal["equals", "regex", "contains", "one_of", "range", "unordered", "absent", "judged"]
_MAX_DIFFERENCES = 20
_MAX_JUDGED_CALLS = 5


@dataclass(frozen=True, slots=True)
class Matcher:
    """A rule that one argument of a tool call must meet."""

    argument: str
    """A name, or a path such as `filter.tags.0`."""
    kind: Kind
    wanted: Any


def equal(first: Any, second: Any) -> bool:
    """Compares as JSON values: 5 equals 5.0, but 5 is not "5", and 1 is not true."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(equal(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(equal, first, second))
    return isinstance(first, bool) == isinstance(second, bool) and bool(first == second)


def lookup(arguments: Mapping[str, Any], path: str) -> Any:
    if path in arguments:
        return arguments[path]
    value: Any = arguments
    for step in path.split("."):
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(step, MISSING) if isinstance(value, dict) else MISSING
    return value


def shown(value: Any) -> str:
    text = "nothing" if value is MISSING else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def differences(path: str, expected: Any, actual: Any) -> Iterator[str]:
    """One line for each innermost value that is not equal."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in {**expected, **actual}:
            pair = expected.get(key, MISSING), actual.get(key, MISSING)
            yield from differences(f"{path}.{key}", *pair)
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from differences(f"{path}.{index}", *pair)
    elif not equal(expected, actual):
        yield f"{path}: expected {shown(expected)}, got {shown(actual)}"


def objection(matcher: Matcher, value: Any) -> str | None:
    """Say why the value does not match, or return None. A judged argument only has to be there."""
    if _accepts(matcher, value):
        return None
    wanted = shown(matcher.wanted)
    words = {
        "equals": wanted,
        "regex": f"text that matches {wanted}",
        "contains": f"it to contain {wanted}",
        "one_of": f"one of {wanted}",
        "range": f"a number in {wanted}",
        "unordered": f"{wanted} in any order",
        "absent": "nothing" if matcher.wanted else "a value",
        "judged": "a value",
    }
    return f"{matcher.argument}: expected {words[matcher.kind]}, got {shown(value)}"


def _accepts(matcher: Matcher, value: Any) -> bool:
    wanted = matcher.wanted
    match matcher.kind:
        case "equals":
            return equal(wanted, value)
        case "regex":
            return isinstance(value, str) and _searches(wanted, value)
        case "contains":
            return _contains(value, wanted)
        case "one_of":
            return any(equal(each, value) for each in wanted)
        case "range":
            low, high = wanted
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            return is_number and (low is None or low <= value) and (high is None or value <= high)
        case "unordered":
            return isinstance(value, list) and _same_items(wanted, value)
        case "absent":
            return (value is MISSING) == bool(wanted)
        case "judged":
            return value is not MISSING


def _searches(pattern: str, text: str) -> bool:
    import regex

    try:
        return regex.search(pattern, text, timeout=_REGEX_SECONDS) is not None
    except TimeoutError:
        return False


def _contains(value: Any, wanted: Any) -> bool:
    """Whether a text or a list contains `wanted`, or all of its items if `wanted` is a list."""
    parts = wanted if isinstance(wanted, list) else [wanted]
    if isinstance(value, str):
        texts = (part if isinstance(part, str) else json.dumps(part) for part in parts)
        return all(text.casefold() in value.casefold() for text in texts)
    return isinstance(value, list) and all(any(equal(p, item) for item in value) for p in parts)


def _same_items(wanted: list[Any], items: list[Any]) -> bool:
    left = list(items)
    for each in wanted:
        index = next((n for n, item in enumerate(left) if equal(each, item)), None)
        if index is None:
            return False
        del left[index]
    return not left


@dataclass(frozen=True, slots=True)
class ExpectedCall:
    tool: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """These arguments must be equal. Any others are free."""
    matchers: tuple[Matcher, ...] = ()


@dataclass(frozen=True, slots=True)
class Expectation:
    """The tool calls that a case accepts as the model's next action, and the tools it forbids."""

    calls: tuple[ExpectedCall, ...] | None
    """Any one of these calls passes. An empty tuple allows no call at all, and None allows anything."""
    forbidden: tuple[str, ...] = ()
    any_position: bool = False


@dataclass(frozen=True, slots=True)
class CallMatch:
    """The outcome of comparing the model's next action with what was expected."""

    failure: Literal["message", "tool", "parameters"] | None
    call: Call | None = None
    """The call that was graded."""
    differences: tuple[str, ...] = ()
    to_judge: tuple[tuple[Matcher, Any], ...] = ()
    """It passes only if a judge accepts each of these values."""


def outcomes(expectation: Expectation, action: NextAction) -> list[CallMatch]:
    """One outcome for each pair of a call and an expected one, closest first. There is at least one."""
    for call in action.calls:
        if call.tool in expectation.forbidden:
            return [CallMatch("tool", call, (f"called {call.tool}, which is forbidden",))]
    first = action.calls[0] if action.calls else None
    if first and expectation.calls == ():
        return [CallMatch("tool", first, (f"expected no call, got {first.tool}",))]
    # The call that must not be made may have been about to come.
    if action.cut_off and (expectation.forbidden or not expectation.calls):
        return [CallMatch("message", None, ("the model did not finish its move",))]
    if not expectation.calls:
        return [CallMatch(None, first)]
    wanted = " or ".join(dict.fromkeys(each.tool for each in expectation.calls))
    if first is None:
        fault = f"expected {wanted}, got the text {shown(action.text)}"
        return [CallMatch("message", None, (fault,))]
    pairs = [
        compare(expected, call)
        for call in (action.calls if expectation.any_position else [first])
        for expected in expectation.calls
        if call.offered and call.tool == expected.tool
    ]
    if not pairs:
        remark = "" if first.offered else ", which was not offered"
        return [CallMatch("tool", first, (f"expected {wanted}, got {first.tool}{remark}",))]
    return sorted(pairs, key=lambda each: (len(each.differences), len(each.to_judge)))


def compare(expected: ExpectedCall, call: Call) -> CallMatch:
    """Compare only the arguments of the two calls."""
    if isinstance(arguments := call.arguments, str):
        fault = f"the arguments are not a JSON object: {shown(arguments)}"
        return CallMatch("parameters", call, (fault,))
    if found := tuple(_differences(expected, arguments)):
        return CallMatch("parameters", call, found)
    judged = (matcher for matcher in expected.matchers if matcher.kind == "judged")
    return CallMatch(None, call, (), tuple((m, lookup(arguments, m.argument)) for m in judged))


def _differences(expected: ExpectedCall, arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, value in expected.parameters.items():
        yield from differences(name, value, arguments.get(name, MISSING))
    for matcher in expected.matchers:
        if fault := objection(matcher, lookup(arguments, matcher.argument)):
            yield fault


@dataclass(frozen=True)
class NextMove(Grader):
    """Grades the model's next action, a tool call or text, against an `Expectation`."""

    expectation: Expectation
    conversation: str = ""
    """The conversation as a judge is told it. It is empty if nothing is judged."""

    async def grade(self, work: Work, grading: Grading) -> Grade:
        tried, action = [], NextAction.from_reply(work.reply)
        for outcome in outcomes(self.expectation, action)[:_MAX_JUDGED_CALLS]:
            tried.append(await self._judged(outcome, grading))
            if tried[-1].failure is None:
                break
        best = tried[0] if tried[-1].failure else tried[-1]
        return Grade(
            best.failure is None,
            best.failure,
            extracted=best.call.tool if best.call else None,
            detail="\n".join(best.differences[:_MAX_DIFFERENCES]) or None,
        )

    async def _judged(self, outcome: CallMatch, grading: Grading) -> CallMatch:
        for matcher, value in outcome.to_judge:
            assert outcome.call
            question = (
                f"{self.conversation}\n\nThe assistant now calls the tool {outcome.call.tool}. "
                f"Give the value of its argument {matcher.argument}, as JSON."
            )
            reply = Work(json.dumps(value, ensure_ascii=False))
            if not (await Judge(question, None, matcher.wanted).grade(reply, grading)).passed:
                fault = f"the judge rejected {shown(value)} for {shown(matcher.wanted)}"
                return CallMatch("parameters", outcome.call, (f"{matcher.argument}: {fault}",))
        return outcome
