"""The tokens and bytes of one result, as sent and in a rendering."""

import json
from dataclasses import dataclass
from typing import Any

from liftbench.core.rendering import Rendering
from liftbench.core.text import encodable
from liftbench.features.tokens.counting import Tokenizer
from liftbench.responses.renderings import Result, render, render_result, texts_of, with_text
from liftbench.responses.values import RenderError, levels

_ROWS_TRIED = (*range(1, 11), 15, 20, 30, 50, 100)
_LAYOUTS: tuple[dict[str, Any], ...] = (
    {"separators": (",", ":")},
    {},
    {"indent": 1},
    {"indent": 2},
    {"indent": 4},
)


@dataclass(frozen=True)
class Size:
    bytes: int = 0
    tokens: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(self.bytes + other.bytes, self.tokens + other.tokens)


@dataclass(frozen=True)
class Sizes:
    response: Size
    text: Size
    converted: bool = False
    problem: str | None = None
    """Why its JSON stayed as it was."""
    break_even_rows: int | None = None


def size_of(text: str, tokenizer: Tokenizer) -> Size:
    return Size(len(text.encode()), tokenizer.count(text))


def on_the_wire(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def without_binary(result: Result) -> tuple[Result, int]:
    """Base64 is no text to a model. Also gives the bytes that it stood for."""
    encoded: list[str] = []

    def emptied(holder: dict[str, Any], key: str) -> dict[str, Any]:
        if key not in holder:
            return holder
        encoded.append(holder[key])
        return {**holder, key: ""}

    blocks = [
        {**block, "resource": emptied(block["resource"], "blob")}
        if "resource" in block
        else emptied(block, "data")
        for block in result["content"]
    ]
    stripped = {**result, "content": blocks}
    if "structuredContent" in result:  # It may hold the same data again.
        wire = on_the_wire(result["structuredContent"])
        for data in filter(None, encoded):
            wire = wire.replace(json.dumps(data), '""')
        stripped["structuredContent"] = json.loads(wire)
    return stripped, sum(len(data.rstrip("=")) * 3 // 4 for data in encoded)


def text_of(result: Result) -> str:
    return "\n".join(texts_of(with_text(result)))


def as_sent(result: Result, tokenizer: Tokenizer) -> Sizes:
    return Sizes(size_of(on_the_wire(result), tokenizer), size_of(text_of(result), tokenizer))


def in_rendering(
    result: Result, tool: str, sent: Sizes, rendering: Rendering, tokenizer: Tokenizer
) -> Sizes:
    try:
        rendered = render_result(result, tool, rendering)
    except RenderError as error:
        return Sizes(sent.response, sent.text, problem=str(error))
    if rendered is None:
        return sent
    new = as_sent(rendered, tokenizer)
    saves = new.text.tokens < sent.text.tokens
    rows = _break_even(text_of(result), rendering, tokenizer) if saves else None
    return Sizes(new.response, new.text, converted=True, break_even_rows=rows)


def count_rows(text: str) -> int | None:
    return len(_read(text)[1]) or None


def _read(text: str) -> tuple[Any, list[Any]]:
    """The data, and its records: the longest of the lists that are nearest the top."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None, []
    for level in levels(value):
        if lists := [each for each in level if isinstance(each, list) and each]:
            return value, max(lists, key=len)
    return value, []


def _break_even(text: str, rendering: Rendering, tokenizer: Tokenizer) -> int | None:
    """Cuts the captured list short, so that every size sees the same data."""
    value, rows = _read(text)
    if not rows:
        return None

    def written(layout: dict[str, Any]) -> str:
        return json.dumps(value, ensure_ascii=text.isascii(), **layout)

    layout = min(_LAYOUTS, key=lambda each: abs(len(written(each)) - len(text)))
    whole = rows[:]
    for size in (size for size in _ROWS_TRIED if size < len(whole)):
        rows[:] = whole[:size]
        shorter = encodable(written(layout))
        try:
            rendered = render(shorter, rendering)
        except RenderError:
            return None
        if rendered and tokenizer.count(rendered) < tokenizer.count(shorter):
            return size
    return len(whole)
