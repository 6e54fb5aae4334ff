"""Serves one trial's connection to an MCP server to a sealed agent, and records its use.

Every server looks the same to the agent: streamable HTTP, with no secret of the server's in it.
"""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any, Literal

from aiohttp import web
from mcp import MCPError, types

from liftbench.core.journal import Journal
from liftbench.core.shapes import record, records, string
from liftbench.core.text import map_text, slug
from liftbench.core.tool import ToolResult
from liftbench.servers.connection import Connection
from liftbench.servers.tools import call_tool
from liftbench.servers.wording import AS_SENT, Wording

_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_OF_RESOURCES = ("resources/list", "resources/templates/list", "resources/read")
_GROUPS_OF_TOOLS = ("tools", "functionDeclarations", "function_declarations")
_KEEP_ALIVE_SECONDS = 15
# Agents cut a name to the 64 characters that providers take, and may end it with a hash.
_SHORTENED_LENGTH, _SURVIVES_SHORTENING = 60, 30


class McpProxy:
    def __init__(
        self,
        connection: Connection,
        journal: Journal,
        wording: Wording = AS_SENT,
        *,
        agent_parses_text: bool = False,
    ) -> None:
        """`agent_parses_text` is the agent's `Agent.parses_result_text`."""
        self._agent_parses_text = agent_parses_text
        self.key = slug(connection.server.name)
        self.listed = False
        self._connection = connection
        self._journal = journal
        self._wording = wording
        self._tools: list[types.Tool] = []
        self._names: set[str] = set()
        self._spellings: set[str] = set()
        self._offer: Literal["withheld", "deferred", "shown"] | None = None
        self._working: dict[str, asyncio.Task[dict[str, Any]]] = {}
        self._note_tools()

    @property
    def deferred(self) -> bool:
        """Whether the model first had to search for the tools."""
        return self._offer == "deferred"

    @property
    def withheld(self) -> bool:
        """Whether no request showed the model the tools, or a way to find them."""
        return self._offer == "withheld"

    def owns(self, tool_name: str) -> bool:
        """Whether the tool is this server's. Each agent joins server and tool names in its own way."""
        name = _loose(tool_name)
        if tool_name in self._names or {name, name.removeprefix("mcp")} & self._spellings:
            return True
        stem = name.removeprefix("mcp")[:_SURVIVES_SHORTENING]
        is_long = len(tool_name) >= _SHORTENED_LENGTH
        return is_long and any(spelling.startswith(stem) for spelling in self._spellings)

    def see_request(self, body: dict[str, Any]) -> None:
        if self._offer in ("deferred", "shown"):
            return
        tools = records(body.get("tools"))
        # In Codex's code mode, tools are declared inside the description of one that runs code.
        code_mode = [i for i in records(body.get("input")) if i.get("type") == "additional_tools"]
        declared = any(map(self.owns, re.findall(r"mcp__\w+", json.dumps(code_mode))))
        if declared or any(map(self._is_shown, tools)):
            self._offer = "shown"
        else:
            self._offer = "deferred" if code_mode or any(map(_is_search, tools)) else "withheld"

    def _is_shown(self, tool: dict[str, Any]) -> bool:
        name = _name(tool)
        inner = (each for key in _GROUPS_OF_TOOLS for each in records(tool.get(key)))
        nested = ({**each, "name": name + _name(each)} for each in inner)
        is_here = self.owns(name) or any(map(self._is_shown, nested))
        return is_here and not tool.get("defer_loading")

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.method != "POST":  # There are no sessions, and no stream of the server's own.
            return web.Response(status=405)
        try:
            body = map_text(json.loads(await request.read()))
            messages = [
                {**each, "params": dict(each.get("params") or {})}
                for each in (body if isinstance(body, list) else [body])
            ]
        except (ValueError, TypeError, AttributeError, RecursionError):
            reply = _reply(None, _error(types.PARSE_ERROR, "not JSON-RPC"))
            return web.json_response(reply, status=400)
        for each in messages:
            if each.get("method") == "notifications/cancelled":
                self._cancel(each["params"].get("requestId"))
        asked = [each for each in messages if each.get("method") and "id" in each]
        if not asked:
            return web.Response(status=202)
        if any(each["method"] == "tools/call" for each in asked):
            return await self._stream(request, asked)
        replies = [await self._respond(each) for each in asked]
        return web.json_response(replies if isinstance(body, list) else replies[0])

    def _cancel(self, number: object) -> None:
        if working := self._working.get(json.dumps(number)):
            working.cancel()

    async def _respond(self, message: dict[str, Any]) -> dict[str, Any]:
        return _reply(message["id"], await self._answer(message["method"], message["params"]))

    async def _answer(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        connection = self._connection
        if method == "initialize":
            asked = params.get("protocolVersion")
            result: dict[str, Any] = {
                "protocolVersion": asked if asked in _REVISIONS else _REVISIONS[0],
                "capabilities": {
                    "tools": {"listChanged": True},
                    **({"resources": {}} if connection.has_resources else {}),
                },
                "serverInfo": {"name": connection.server.name, "version": "0"},
            }
            instructions = self._wording.instructions(
                connection.server.name, connection.instructions
            )
            return {"result": result | ({"instructions": instructions} if instructions else {})}
        if method == "tools/call":
            return {"result": await self._call(str(params.get("name")), params.get("arguments"))}
        if method == "tools/list":
            self.listed = True
            return {"result": {"tools": [self._definition(tool) for tool in connection.tools]}}
        if method in _OF_RESOURCES and connection.has_resources:
            try:
                return {"result": _dump(await connection.resources(method, params))}
            except MCPError as error:  # Its code tells a missing resource from a broken server.
                return _error(error.code, str(error))
            except Exception as error:
                return _error(types.INTERNAL_ERROR, str(error))
        # After this error for server/discover, a client falls back to the handshake.
        return {"result": {}} if method == "ping" else _error(types.METHOD_NOT_FOUND, method)

    def _definition(self, tool: types.Tool) -> dict[str, Any]:
        definition, rendering = _dump(self._wording.tool(tool)), self._connection.server.render
        # A client that is promised structuredContent refuses a rendered result, which has none.
        is_rendered = rendering and rendering.covers(tool.name)
        # Before the stateless revision, it had to be an object, and so is wrapped in one.
        if is_rendered or record(tool.output_schema).get("type") != "object":
            definition.pop("outputSchema", None)
        return definition

    async def _stream(
        self, request: web.Request, asked: list[dict[str, Any]]
    ) -> web.StreamResponse:
        """Answer with a stream, since clients give up on an HTTP reply that is silent for long."""
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        tasks = {json.dumps(each["id"]): asyncio.create_task(self._respond(each)) for each in asked}
        self._working |= tasks
        try:
            while (await asyncio.wait(tasks.values(), timeout=_KEEP_ALIVE_SECONDS))[1]:
                await response.write(b": working\n\n")
        finally:
            for number, task in tasks.items():
                self._working.pop(number, None)
                task.cancel()
            await asyncio.wait(tasks.values())
        # A cancelled request gets no reply.
        events = [task.result() for task in tasks.values() if not task.cancelled()]
        if self._note_tools():
            events.insert(0, {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        for event in events:
            await response.write(f"event: message\ndata: {json.dumps(event)}\n\n".encode())
        return response

    def _note_tools(self) -> bool:
        """Take the server's current list of tools, and return whether it has changed."""
        before, self._tools = self._tools, self._connection.tools
        if self._tools == before:
            return False
        self._names |= {tool.name for tool in self._tools}
        self._spellings = {_loose(self.key + name) for name in self._names}
        return True

    async def _call(self, name: str, arguments: Any) -> dict[str, Any]:
        server, raw = self._connection.server.name if name in self._names else None, None
        with self._journal.calling(name, server, arguments) as call:
            if server is not None:
                call.result, raw = await call_tool(
                    self._connection,
                    name,
                    arguments or {},
                    self._journal.clock,
                    keeps_structured=self._agent_parses_text,
                )
            else:
                call.result = ToolResult(f"There is no tool named {name!r}.", error=True)
        if raw is None:
            return {"content": [{"type": "text", "text": call.result.text}], "isError": True}
        result = _dump(raw)
        if not isinstance(result.get("structuredContent", {}), dict):
            result["structuredContent"] = {"result": result["structuredContent"]}
        if self._agent_parses_text and _is_bare_json(result):
            self._journal.flags.add("result_refused")
        return result


def _is_bare_json(result: dict[str, Any]) -> bool:
    """Whether a result has no structuredContent, and its first text is JSON but not an object."""
    first = next(iter(records(result.get("content"))), {})
    with suppress(ValueError, RecursionError):
        value = json.loads(string(first.get("text")))
        return "structuredContent" not in result and not isinstance(value, dict)
    return False


def _name(tool: dict[str, Any]) -> str:
    return string(record(tool.get("function")).get("name") or tool.get("name") or tool.get("type"))


def _is_search(tool: dict[str, Any]) -> bool:
    return bool(tool.get("defer_loading")) or "toolsearch" in _loose(_name(tool))


def _loose(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _dump(model: Any) -> dict[str, Any]:
    fields = model.model_dump(by_alias=True, mode="json", exclude_none=True)
    # These belong to the stateless revision, which the server may speak but this proxy does not.
    return {k: v for k, v in fields.items() if k not in ("resultType", "ttlMs", "cacheScope")}


def _error(code: int, message: str) -> dict[str, Any]:
    return {"error": {"code": code, "message": message}}


def _reply(number: object, outcome: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": number, **outcome}
