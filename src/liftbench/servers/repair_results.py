"""Repairs the results of sloppy servers, which the SDK would otherwise refuse whole."""

import base64
import json
from contextlib import suppress
from typing import Any

from mcp import types
from mcp_types.methods import validate_server_result
from pydantic import TypeAdapter

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)
_LAST_HANDSHAKE_REVISION = "2025-11-25"
_IMAGE_STARTS = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


def to_message(data: dict[str, Any]) -> types.JSONRPCMessage:
    """Parse a JSON-RPC message from a server.

    A malformed reply becomes an error, so that its request does not wait out a timeout.
    """
    data = _without_nulls(data)
    try:
        return types.jsonrpc_message_adapter.validate_python(data, by_name=False)
    except ValueError:
        if "method" in data:
            raise
        error = types.ErrorData(code=types.PARSE_ERROR, message=f"malformed reply: {data}"[:500])
        return types.JSONRPCError(jsonrpc="2.0", id=data.get("id"), error=error)


async def repair(message: Any, call_next: Any) -> dict[str, Any]:
    """Middleware for the SDK, which repairs each result before the SDK validates it."""
    result: dict[str, Any] = await call_next(message)
    if message.method == "initialize":
        return _greeting(_without_nulls(result))
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        tools = filter(None, map(_tool, result["tools"]))
        return {**_without_nulls(result), "tools": list(tools)}
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        return _call_result(_without_nulls(result))
    return result


def image_type(data: bytes) -> str | None:
    """The type that the bytes really have. Providers refuse an image whose label says another."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _IMAGE_STARTS.items() if data.startswith(start)), None)


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _greeting(result: dict[str, Any]) -> dict[str, Any]:
    about, offers = (_object(result.get(key)) for key in ("serverInfo", "capabilities"))
    return {
        **result,
        "serverInfo": {key: str(about.get(key, "")) for key in ("name", "version")},
        # Some write `"tools": true`, and PHP writes an empty object as `[]`.
        "capabilities": {k: _object(v) for k, v in offers.items() if v not in (None, False)},
    }


def _object(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return _without_nulls(value) if isinstance(value, dict) else {}


def _tool(tool: Any) -> dict[str, Any] | None:
    """Repair a tool's definition, so that one odd field loses neither this tool nor the others."""
    if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
        return None
    schema = _input_schema(tool.get("inputSchema") or tool.get("input_schema"))
    whole = {**_without_nulls(tool), "inputSchema": schema}
    if _is_valid(whole):
        return whole
    least = {"name": tool["name"], "inputSchema": {"type": "object"}}
    return least | {key: value for key, value in whole.items() if _is_valid({**least, key: value})}


def _input_schema(given: Any) -> dict[str, Any]:
    schema = {"type": "object", **_object(given)} | {"type": "object"}
    if "properties" in schema:
        named = _object(schema["properties"]).items()
        schema["properties"] = {k: v if isinstance(v, dict | bool) else {} for k, v in named}
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    return schema


def _is_valid(tool: dict[str, Any]) -> bool:
    try:
        validate_server_result("tools/list", _LAST_HANDSHAKE_REVISION, {"tools": [tool]})
    except ValueError:
        return False
    return True


def _call_result(result: dict[str, Any]) -> dict[str, Any]:
    content = result.get("content")
    if content is None and "structuredContent" not in result:
        # The first revision had `toolResult`, and some servers return their data bare.
        rest = {k: v for k, v in result.items() if k not in ("_meta", "isError", "resultType")}
        content = rest.get("toolResult", rest)
        content = content.get("content", content) if isinstance(content, dict) else content
    if not isinstance(result.get("structuredContent", {}), dict) and "resultType" not in result:
        # Before the stateless revision, structured content had to be an object.
        result["structuredContent"] = {"result": result["structuredContent"]}
    blocks = content if isinstance(content, list) else [content]
    return {**result, "content": [_block(each) for each in blocks if each not in (None, "", {})]}


def _block(block: Any) -> Any:
    """Repair a block of content, so that one odd block does not lose the others."""
    if isinstance(block, dict):
        block = {name: value for name, value in block.items() if name != "annotations"}
        if block.get("type") == "image" and isinstance(block.get("data"), str):
            block = _image(block)
        with suppress(ValueError):
            _BLOCK.validate_python(block, by_name=False)
            return _without_nulls(block)
        block = block.get("text", block) if set(block) <= {"type", "text"} else block
    text = block if isinstance(block, str) else json.dumps(block, ensure_ascii=False)
    return {"type": "text", "text": text}


def _image(block: dict[str, Any]) -> dict[str, Any]:
    data = block["data"].rpartition("base64,")[2]  # Some send a whole data URL.
    with suppress(ValueError):
        if actual := image_type(base64.b64decode(data[:32])):
            return {**block, "data": data, "mimeType": actual}
    return block
