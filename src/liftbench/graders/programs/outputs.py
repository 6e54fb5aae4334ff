"""When a program's output counts as the expected one, by each benchmark's own rules."""

import ast
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

_TOKEN = re.compile(rb"[^ \n\t\r\v]+")


def same_tokens(output: str, expected: str) -> bool:
    """CodeContests' rule: word for word in any letter case, with numbers less than 1e-5 apart."""
    ours, theirs = (_TOKEN.findall(t.encode(errors="replace").lower()) for t in (output, expected))
    return ours == theirs or (len(ours) == len(theirs) and all(map(_same_token, ours, theirs)))


def _same_token(ours: bytes, theirs: bytes) -> bool:
    if b"_" not in ours + theirs:  # Only Python reads 1_0 as a number.
        with suppress(ValueError):
            return abs(float(ours) - float(theirs)) < 1e-5
    return ours == theirs


def same_lines(output: str, expected: str) -> bool:
    """APPS's rule for stdout. Its last resort ignores the order of lines and of the words in them."""
    lines = output.splitlines()
    if expected.strip() in ("\n".join(each).strip() for each in (lines, map(str.strip, lines))):
        return True
    ours = [line for line in lines if line]
    theirs = [line.strip() for line in expected.split("\n") if line]
    if ours == theirs:
        return True
    with suppress(ValueError):
        pairs = zip(map(float, ours), map(float, theirs), strict=True)
        if all(a == b or abs(a - b) <= 1e-8 + 1e-5 * abs(b) < float("inf") for a, b in pairs):
            return True
    ours = [line for line in ours if line.strip()]
    with suppress(ValueError):
        return any(_bags(ours, read) == _bags(theirs, read) for read in (str, _rounded))
    return False


def _bags(lines: Iterable[str], read: Callable[[str], object]) -> set[frozenset[object]]:
    return {frozenset(map(read, line.split())) for line in lines}


def _rounded(word: str) -> float:
    return round(float(word), 3)


def same_value(literal: str, expected: Any) -> bool:
    """APPS's rule for a function's result. The expected value may be wrapped in a list."""
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return False
    value = list(value) if isinstance(value, tuple) else value
    if isinstance(expected, dict):
        with suppress(ValueError):
            expected = [_number_keys(expected)]
    expected = with_number_keys(expected)
    if value == expected:
        return True
    if not (isinstance(expected, list) and expected):
        return False
    with suppress(TypeError):
        if isinstance(value, list) and value and isinstance(value[0], tuple):
            value = [list(each) for each in value]
    return bool(value == expected[0])


def with_number_keys(values: Any) -> Any:
    """JSON's keys are text. APPS turns those of a leading dict back, and drops what follows it."""
    if isinstance(values, list) and values and isinstance(values[0], dict):
        with suppress(ValueError):
            return [_number_keys(values[0])]
    return values


def _number_keys(mapping: dict[Any, Any]) -> dict[int, Any]:
    return {int(key): value for key, value in mapping.items()}
