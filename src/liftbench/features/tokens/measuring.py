"""Counts the tokens and bytes of captured results, as sent and in each rendering."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from liftbench.core.arm import Rendering
from liftbench.core.text import encodable
from liftbench.features.tokens.counting import CountError, Tokenizer
from liftbench.features.tokens.study import Capture, Captures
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
HEADLINE = "markdown"
_MEASUREMENT = (
    "response is the whole tools/call result as compact JSON with sorted keys, and text is its "
    "text alone. Base64 data is left out of both. json_ figures are of the result as sent."
)
Figures = dict[str, Any]


@dataclass(frozen=True)
class Size:
    bytes: int = 0
    tokens: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(self.bytes + other.bytes, self.tokens + other.tokens)


@dataclass(frozen=True)
class Sizes:
    """The sizes of one result, as sent or in one rendering: the whole response, and its text."""

    response: Size
    text: Size
    converted: bool = False
    problem: str | None = None
    """Why the JSON could not be converted."""
    break_even_rows: int | None = None


def size_of(text: str, tokenizer: Tokenizer) -> Size:
    return Size(len(text.encode()), tokenizer.count(text))


def wire_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def without_binary(result: Result) -> tuple[Result, int]:
    """Removes base64 data, which a model does not read as text. Also returns its size."""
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
        wire = wire_json(result["structuredContent"])
        for data in filter(None, encoded):
            wire = wire.replace(json.dumps(data), '""')
        stripped["structuredContent"] = json.loads(wire)
    return stripped, sum(len(data.rstrip("=")) * 3 // 4 for data in encoded)


def text_of(result: Result) -> str:
    return "\n".join(texts_of(with_text(result)))


def as_sent(result: Result, tokenizer: Tokenizer) -> Sizes:
    return Sizes(size_of(wire_json(result), tokenizer), size_of(text_of(result), tokenizer))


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


def _read(text: str) -> tuple[Any, list[Any]]:
    """Returns the parsed JSON and its records: the longest of the lists nearest the top."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None, []
    for level in levels(value):
        if lists := [each for each in level if isinstance(each, list) and each]:
            return value, max(lists, key=len)
    return value, []


def _break_even(text: str, rendering: Rendering, tokenizer: Tokenizer) -> int | None:
    """The fewest rows at which the rendering saves tokens, found by shortening the list."""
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


@dataclass(frozen=True)
class _Measured:
    """One captured result, with its sizes as sent and in each rendering."""

    capture: Capture
    sent: Sizes
    rendered: dict[str, Sizes]
    facts: Figures


def measure(
    captures: Captures, renderings: Mapping[str, Rendering], tokenizer: Tokenizer
) -> Figures:
    measured, errors = [], []
    for capture in captures.scenarios:
        error = capture.error
        try:
            if capture.result is not None:
                measured.append(_measure(capture, capture.result, renderings, tokenizer))
        except (CountError, RecursionError) as fault:
            error = f"the result was not counted: {fault}"
        if error:
            errors.append({"scenario": capture.scenario, "tool": capture.tool, "error": error})
    variables = captures.variables
    is_repository = {"owner", "repo"} <= variables.keys()
    return {
        "format": 1,
        "captured_at": captures.captured_at,
        "repository": f"{variables['owner']}/{variables['repo']}" if is_repository else None,
        "pull_number": variables.get("pull_number"),
        "per_page": variables.get("per_page"),
        "variables": variables,
        "measurement": _MEASUREMENT,
        "tokenizer": tokenizer.name,
        **_figures(measured, HEADLINE, prefix=HEADLINE),
        "renderings": {
            name: _figures(measured, name, prefix="rendered")
            for name in renderings
            if name != HEADLINE
        },
        "definitions": _definitions(captures, tokenizer, errors),
        "errors": errors,
        "warnings": list(captures.warnings),
    }


def _measure(
    capture: Capture,
    result: dict[str, Any],
    renderings: Mapping[str, Rendering],
    tokenizer: Tokenizer,
) -> _Measured:
    result, binary_bytes = without_binary(result)
    sent = as_sent(result, tokenizer)
    structured = result.get("structuredContent")
    facts = {
        "swept": capture.swept,
        "rows": len(_read(text_of(result))[1]) or None,
        "binary_bytes": binary_bytes,
        "structured_content_tokens": (
            0 if structured is None else tokenizer.count(wire_json(structured))
        ),
    }
    rendered = {
        name: in_rendering(result, capture.tool, sent, rendering, tokenizer)
        for name, rendering in renderings.items()
    }
    return _Measured(capture, sent, rendered, facts)


def _figures(measured: Sequence[_Measured], name: str, *, prefix: str) -> Figures:
    def saving(group: Sequence[_Measured], part: str) -> Figures:
        sent = sum((getattr(each.sent, part) for each in group), Size())
        rendered = sum((getattr(each.rendered[name], part) for each in group), Size())
        return {
            **_saving("bytes", sent.bytes, rendered.bytes, prefix),
            **_saving("tokens", sent.tokens, rendered.tokens, prefix),
        }

    def aggregate(group: Sequence[_Measured]) -> Figures:
        return {"scenarios": len(group), **saving(group, "response"), "text": saving(group, "text")}

    by_tool, by_sweep = defaultdict(list), defaultdict(list)
    for each in measured:
        by_tool[each.capture.tool].append(each)
        for variable, value in each.capture.swept.items():
            by_sweep[f"{variable}={value}"].append(each)
    return {
        "scenarios": [
            {
                "scenario": each.capture.scenario,
                "tool": each.capture.tool,
                "converted": each.rendered[name].converted,
                "response": saving([each], "response"),
                "text": saving([each], "text"),
                "break_even_rows": each.rendered[name].break_even_rows,
                "problem": each.rendered[name].problem,
                **each.facts,
            }
            for each in measured
        ],
        "aggregates": {
            "all": aggregate(measured),
            "converted": aggregate([each for each in measured if each.rendered[name].converted]),
            "by_tool": {tool: aggregate(group) for tool, group in by_tool.items()},
            "by_sweep": {setting: aggregate(group) for setting, group in by_sweep.items()},
        },
    }


def _saving(unit: str, sent: int, rendered: int, prefix: str) -> Figures:
    return {
        f"json_{unit}": sent,
        f"{prefix}_{unit}": rendered,
        f"{unit}_saved": sent - rendered,
        f"{unit}_saved_percent": round(100 * (sent - rendered) / sent, 1) + 0.0 if sent else 0.0,
    }


def _definitions(captures: Captures, tokenizer: Tokenizer, errors: list[Figures]) -> Figures | None:
    if not captures.tools:
        return None
    try:
        tools = [_definition(tool, tokenizer) for tool in captures.tools]
        instructions = tokenizer.count(captures.instructions) if captures.instructions else 0
    except CountError as fault:
        errors.append({"scenario": "tools/list", "tool": None, "error": f"not counted: {fault}"})
        return None
    return {
        "tokens": instructions + sum(tool["tokens"] for tool in tools),
        "instructions_tokens": instructions,
        "tools": sorted(tools, key=lambda tool: -tool["tokens"]),
    }


def _definition(tool: dict[str, Any], tokenizer: Tokenizer) -> Figures:
    size, description = size_of(wire_json(tool), tokenizer), tool.get("description")
    return {
        "tool": tool["name"],
        "tokens": size.tokens,
        "bytes": size.bytes,
        "description_tokens": tokenizer.count(description) if description else 0,
    }
