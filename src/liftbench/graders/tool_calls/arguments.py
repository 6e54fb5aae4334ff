"""Whether a call's arguments are the expected ones, and if not, how they differ."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

MISSING: Any = object()
_REGEX_SECONDS = 2
_SHOWN_CHARACTERS = 120

Kind = Literal["equals", "regex", "contains", "one_of", "range", "unordered", "absent", "judged"]


@dataclass(frozen=True, slots=True)
class Matcher:
    argument: str
    """A name, or a path such as `filter.tags.0`."""
    kind: Kind
    wanted: Any


def equal(first: Any, second: Any) -> bool:
    """As JSON values: 5 equals 5.0, but neither "5" nor, as in Python, 1 equals true."""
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
    """`wanted` may list several things, which must all be there."""
    parts = wanted if isinstance(wanted, list) else [wanted]
    if isinstance(value, str):
        texts = (part if isinstance(part, str) else json.dumps(part) for part in parts)
        return all(text.casefold() in value.casefold() for text in texts)
    return isinstance(value, list) and all(any(equal(p, item) for item in value) for p in parts)


def _same_items(wanted: list[Any], items: list[Any]) -> bool:
    if len(wanted) != len(items):
        return False
    left = list(items)
    for each in wanted:
        index = next((n for n, item in enumerate(left) if equal(each, item)), None)
        if index is None:
            return False
        del left[index]
    return True
