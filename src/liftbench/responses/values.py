"""JSON read and written without loss: a number keeps its spelling."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MAX_DEPTH = 100
_HALF_OF_A_PAIR = re.compile("[\ud800-\udfff]")
_quote = json.JSONEncoder(ensure_ascii=False).encode


class RenderError(Exception):
    """The JSON cannot be converted, and stays as it was sent."""


@dataclass(frozen=True, slots=True)
class Number:
    """A JSON number, kept as the text that spelled it."""

    text: str


def parse(text: str) -> Any:
    """Parses JSON, and keeps each number's spelling. Raises ValueError if it is not JSON.

    NaN is accepted, as Python servers send it.
    """
    try:
        value = _DECODER.decode(text)
        if all(depth <= MAX_DEPTH for depth, _ in enumerate(levels(value))):
            return value
    except RecursionError:
        pass
    raise RenderError(f"it is nested deeper than {MAX_DEPTH} levels")


def levels(value: Any) -> Iterator[list[Any]]:
    """Yields the values at each depth of nesting, from the top down."""
    level = [value]
    while level:
        yield level
        level = [
            child
            for each in level
            if isinstance(each, dict | list)
            for child in (each.values() if isinstance(each, dict) else each)
        ]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise RenderError("an object has the same key twice")
    return members


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=Number, parse_float=Number, parse_constant=Number
)


def compact(value: Any) -> str:
    if isinstance(value, str):
        return _HALF_OF_A_PAIR.sub(lambda half: f"\\u{ord(half[0]):x}", _quote(value))
    if isinstance(value, Number):
        return value.text
    if isinstance(value, dict):
        return "{" + ",".join(f"{compact(k)}:{compact(item)}" for k, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(compact, value)) + "]"
    return _quote(value)
