"""An MCP server with one request's APIs, which passes their calls on to a ToolBench service."""

import asyncio
import json
import os
import sys
from typing import Any

import httpx2
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from liftbench.worlds.tool_calls import OUTAGE

_SECONDS = 60
_NOT_THE_CALLS_FAULT = (401, 403, 404, 405, 429, 502, 503, 504)
_RESULT_CHARACTERS = 1024  # The makers' limit.


async def _call(client: httpx2.AsyncClient, url: str, body: dict[str, str]) -> tuple[str, bool]:
    """Return the result's text, and whether it is an error."""
    try:
        response = await client.post(url, json=body)
        if response.status_code in _NOT_THE_CALLS_FAULT:
            return f"{OUTAGE} (HTTP {response.status_code}).", True
        if response.status_code != 200:
            return f"The service answered with HTTP {response.status_code}.", True
        result = response.json()
    except (httpx2.NetworkError, httpx2.ConnectTimeout, httpx2.RemoteProtocolError) as error:
        return f"{OUTAGE} ({type(error).__name__}).", True
    except (httpx2.HTTPError, ValueError) as error:
        return f"The service gave no result ({type(error).__name__}).", True
    text = json.dumps(result)
    cut = text[:_RESULT_CHARACTERS] + "..." * (len(text) > _RESULT_CHARACTERS)
    return cut, not isinstance(result, dict) or bool(result.get("error"))


async def serve(url: str, key: str, tools: dict[str, Any]) -> None:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        listed = [
            types.Tool(name=name, description=tool["description"], input_schema=tool["schema"])
            for name, tool in tools.items()
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        text, failed = f"There is no tool {params.name}.", True
        if tool := tools.get(params.name):
            given = {"tool_input": json.dumps(params.arguments or {}), "strip": "truncate"}
            body = {**tool["route"], **given, "toolbench_key": key}
            text, failed = await _call(client, url, body)
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

    async with httpx2.AsyncClient(timeout=_SECONDS, headers={"toolbench_key": key}) as client:
        try:  # Any answer shows that the service is up. If it is not, no model should be paid.
            await client.head(url)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            sys.exit(f"service_url cannot be reached: {error or type(error).__name__}")
        server = Server[Any]("apis", on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())


if __name__ == "__main__":
    named = {tool["name"]: tool for tool in json.loads(os.environ["TOOLS"])}
    asyncio.run(serve(os.environ["SERVICE_URL"], os.environ["TOOLBENCH_KEY"], named))
