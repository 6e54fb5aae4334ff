"""Captured results to the figures that `liftbench tokens --out` writes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from liftbench.core.rendering import Rendering
from liftbench.features.tokens import sizes
from liftbench.features.tokens.counting import CountError, Tokenizer
from liftbench.features.tokens.sizes import Size, Sizes
from liftbench.features.tokens.study import Capture, Captures

HEADLINE = "markdown"
_MEASUREMENT = (
    "response is the whole tools/call result as compact JSON with sorted keys, and text is its "
    "text alone. Base64 data is left out of both. json_ figures are of the result as sent."
)

Figures = dict[str, Any]


@dataclass(frozen=True)
class _Measured:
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
    result, binary_bytes = sizes.without_binary(result)
    sent = sizes.as_sent(result, tokenizer)
    structured = result.get("structuredContent")
    facts = {
        "swept": capture.swept,
        "rows": sizes.count_rows(sizes.text_of(result)),
        "binary_bytes": binary_bytes,
        "structured_content_tokens": (
            0 if structured is None else tokenizer.count(sizes.on_the_wire(structured))
        ),
    }
    rendered = {
        name: sizes.in_rendering(result, capture.tool, sent, rendering, tokenizer)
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
    size, description = sizes.size_of(sizes.on_the_wire(tool), tokenizer), tool.get("description")
    return {
        "tool": tool["name"],
        "tokens": size.tokens,
        "bytes": size.bytes,
        "description_tokens": tokenizer.count(description) if description else 0,
    }
