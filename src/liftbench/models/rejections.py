"""Avoids what providers are known to reject, and finds out what else one of them objects to."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as chat
from pydantic_ai.tools import ToolDefinition

from liftbench.core.errors import TrialError
from liftbench.models.faults import RefusedToolError

Tools = Sequence[ToolDefinition]
Probe = Callable[[Sequence[chat.ModelMessage], Tools], Awaitable[TrialError | None]]
"""Makes a request outside any trial, and returns the provider's rejection if there is one."""

PLAIN_PROMPT = (chat.ModelRequest.user_text_prompt("Reply with the word OK."),)
PLAIN_TOOL = ToolDefinition(
    name="look_up",
    description="Look up a word.",
    parameters_json_schema={"type": "object", "properties": {"word": {"type": "string"}}},
    strict=False,
)
Schema = dict[str, Any]
_UNIONS = ("anyOf", "oneOf")
_REJECTED_AT_ROOT = (*_UNIONS, "allOf", "not", "enum")
_MAX_DEPTH = 8


async def are_results_rejected(
    probe: Probe, messages: Sequence[chat.ModelMessage], tools: Tools
) -> bool:
    """Whether the request is accepted once the tools' latest results are replaced by a word."""
    *earlier, last = messages
    results = [part for part in last.parts if isinstance(part, chat.ToolReturnPart)]
    harmless = chat.ModelRequest(
        parts=[chat.ToolReturnPart(part.tool_name, "OK", part.tool_call_id) for part in results]
    )
    return bool(results) and not await probe([*earlier, harmless], tools)


async def require_tools_accepted(probe: Probe, tools: Tools) -> None:
    """Raises TrialError if the provider rejects these tools, any tool, or any request."""
    if not (rejection := await probe(PLAIN_PROMPT, tools)):
        return
    if outage := (await probe(PLAIN_PROMPT, ()) if tools else rejection):
        # Some gateways answer 400 to everything when they are down or out of credit.
        raise TrialError("provider_error", f"rejects even a plain request: {outage}")
    if await probe(PLAIN_PROMPT, [PLAIN_TOOL]):
        raise TrialError("tools_refused", f"it rejects any request that has tools: {rejection}")
    if tool := await _rejected_tool(probe, tools):
        raise RefusedToolError(tool.name, rejection)
    raise TrialError(
        "tools_refused",
        f"it rejects these {len(tools)} tools together, and `tools` can choose fewer: {rejection}",
    )


async def _rejected_tool(probe: Probe, tools: Tools) -> ToolDefinition | None:
    """Halves a rejected list until one tool is left. None if both halves are accepted."""
    if len(tools) == 1:
        return tools[0]
    middle = len(tools) // 2
    for half in (tools[:middle], tools[middle:]):
        if await probe(PLAIN_PROMPT, half):
            return await _rejected_tool(probe, half)
    return None


def with_object_root(tool: ToolDefinition) -> ToolDefinition:
    """The new schema takes all that the old one did, and the description states the old rule."""
    schema = tool.parameters_json_schema
    rule = {key: schema[key] for key in _REJECTED_AT_ROOT if key in schema}
    if not rule:
        return tool
    properties, required = _fields(schema, schema, _MAX_DEPTH)
    flat = {key: value for key, value in schema.items() if key not in rule}
    flat |= {"type": "object", "properties": properties, "required": sorted(required)}
    note = f"The arguments must also match this JSON Schema: {json.dumps(rule, ensure_ascii=False)}"
    description = "\n\n".join(filter(None, [tool.description, note]))
    return replace(tool, description=description, parameters_json_schema=flat)


def _fields(schema: object, root: Schema, depth: int) -> tuple[Schema, set[str]]:
    """The properties that a schema or any of its branches has, and those that it always needs."""
    if not (isinstance(schema, dict) and depth):
        return {}, set()
    properties = dict(own) if isinstance(own := schema.get("properties"), dict) else {}
    required = {name for name in _items(schema, "required") if isinstance(name, str)}
    for part in (_target(schema.get("$ref"), root), *_items(schema, "allOf")):
        more, needed = _fields(part, root, depth - 1)
        properties, required = more | properties, required | needed
    for union in _UNIONS:
        branches = [_fields(each, root, depth - 1) for each in _items(schema, union)]
        if branches:
            required |= set.intersection(*(needed for _, needed in branches))
            properties = _merged([more for more, _ in branches]) | properties
    return properties, required


def _merged(branches: list[Schema]) -> Schema:
    choices: dict[str, list[Any]] = {}
    for properties in branches:
        for name, schema in properties.items():
            if schema not in choices.setdefault(name, []):
                choices[name].append(schema)
    return {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()}


def _items(schema: Schema, key: str) -> list[Any]:
    return items if isinstance(items := schema.get(key), list) else []


def _target(reference: object, root: Schema) -> object:
    """What a reference within the schema points to."""
    if not (isinstance(reference, str) and reference.startswith("#/")):
        return None
    found: object = root
    for step in reference.split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        found = found.get(name) if isinstance(found, dict) else None
    return found
