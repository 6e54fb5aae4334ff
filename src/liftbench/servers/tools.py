"""A server's tools as an agent sees them."""

import asyncio
import base64
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcp import types

from liftbench.core.arm import Rendering
from liftbench.core.errors import describe
from liftbench.core.journal import Clock
from liftbench.core.text import map_text
from liftbench.core.tool import Image, Tool, ToolResult
from liftbench.responses.renderings import Result, render_result, repeats_its_text
from liftbench.servers.connection import (
    Connection,
    DisruptedCallError,
    LostCallError,
    RefusedCallError,
)
from liftbench.servers.repair_results import image_type
from liftbench.servers.wording import AS_SENT, Wording

_LOST = (
    "The connection was lost during this call, so it may or may not have taken effect. "
    "The server can be called again."
)


class CurrentTools(Sequence[Tool]):
    """The tools of some servers as they are now, since a server may change its list at any call."""

    def __init__(
        self, connections: Sequence[Connection], clock: Clock, wording: Wording = AS_SENT
    ) -> None:
        self._connections = connections
        self._clock = clock
        self._wording = wording

    def __iter__(self) -> Iterator[Tool]:
        return (
            tool
            for each in self._connections
            for tool in tools_of(each, self._clock, self._wording)
        )

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __len__(self) -> int:
        return sum(len(each.tools) for each in self._connections)


@dataclass(frozen=True)
class _Caller:
    """Calls one tool. Unlike a partial it compares by value, so an unchanged list equals the last."""

    connection: Connection
    tool: str
    clock: Clock | None

    async def __call__(self, arguments: dict[str, Any]) -> ToolResult:
        return (await call_tool(self.connection, self.tool, arguments, self.clock))[0]


def tools_of(
    connection: Connection, clock: Clock | None = None, wording: Wording = AS_SENT
) -> list[Tool]:
    return [
        Tool(
            name=tool.name,
            description=tool.description or "",
            schema=tool.input_schema,
            call=_Caller(connection, tool.name, clock),
            server=connection.server.name,
        )
        for tool in map(wording.tool, connection.tools)
    ]


async def call_tool(
    connection: Connection,
    tool: str,
    arguments: dict[str, Any],
    clock: Clock | None = None,
    *,
    keeps_structured: bool = False,
) -> tuple[ToolResult, types.CallToolResult | None]:
    """What a model would see of the result, and the result itself if there was one.

    With `keeps_structured`, a rendering empties structuredContent where it would remove it.
    """
    try:
        result = await connection.call(tool, arguments, clock)
    except TimeoutError:
        seconds = connection.server.tool_timeout
        return ToolResult(f"No result within {seconds:g} s.", error=True, flag="tool_timeout"), None
    except ConnectionError:
        return ToolResult("The server has stopped.", error=True, flag="server_crashed"), None
    except LostCallError:
        return ToolResult(_LOST, error=True, flag="call_lost"), None
    except DisruptedCallError:
        text = f"Server {connection.server.name} crashed or hung while it served several calls."
        return ToolResult(text, error=True, flag="server_disrupted"), None
    except RefusedCallError as error:
        text = f"Server {connection.server.name} refuses calls: {error}"
        return ToolResult(text, error=True, flag="server_refused"), None
    except Exception as error:  # A protocol error, or a result that is not MCP.
        return ToolResult(describe(error), error=True), None
    flag, rendered = None, None
    result = _without(connection.private_lines, result)
    try:
        rendered = await _rendered(result, tool, connection.server.render, keeps_structured)
    except Exception as error:  # No fault of a rendering may cost the trial.
        flag = "render_failed"
        connection.log.note(f"a result of {tool} went as sent, because {describe(error)}")
    result = rendered or result
    parts = list(_parts(result.content))
    texts = [part for part in parts if isinstance(part, str)]
    if _has_more_than_its_text(result, texts):
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    images = tuple(part for part in parts if isinstance(part, Image))
    seen = ToolResult("\n".join(texts), images, bool(result.is_error), flag, bool(rendered))
    return seen, result


def _without(private_lines: Sequence[str], result: types.CallToolResult) -> types.CallToolResult:
    def blanked(text: str) -> str:
        for line in private_lines:
            text = text.replace(line, f"{line.partition('=')[0]}=[secret]")
        return text

    if not private_lines:
        return result
    return types.CallToolResult.model_validate(map_text(as_sent(result), blanked))


def _has_more_than_its_text(result: types.CallToolResult, texts: Sequence[str]) -> bool:
    """Whether the result's structuredContent holds data that its text lacks.

    Some servers send a summary as the text, and the data only as structuredContent.
    """
    if result.structured_content is None:
        return False
    if not texts:
        return not result.content or not repeats_its_text(as_sent(result))
    if repeats_its_text(as_sent(result)):
        return False
    text, pending = "\n".join(texts), [result.structured_content]
    while pending:  # A table in Markdown repeats the data too, in another layout.
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif value is not None and not isinstance(value, bool) and str(value) not in text:
            return True
    return False


async def _rendered(
    result: types.CallToolResult, tool: str, rendering: Rendering | None, keeps_structured: bool
) -> types.CallToolResult | None:
    if rendering is None:
        return None
    sent = as_sent(result)
    if (rendered := await asyncio.to_thread(render_result, sent, tool, rendering)) is None:
        return None
    if repeats_its_text(sent):  # Some agents would show their model that copy, and not the text.
        rendered.pop("structuredContent", None)
        if keeps_structured and "structuredContent" in sent:
            rendered["structuredContent"] = {}
    return types.CallToolResult.model_validate(rendered)


def as_sent(result: types.CallToolResult) -> Result:
    """The result as the server sent it, without the defaults that the SDK fills in."""
    fields = result.model_dump(by_alias=True, exclude_unset=True, exclude={"structured_content"})
    if result.structured_content is not None:  # It may be nested deeper than pydantic goes.
        fields["structuredContent"] = result.structured_content
    return fields


def _parts(content: Iterable[types.ContentBlock]) -> Iterable[str | Image]:
    for block in content:
        if isinstance(block, types.TextContent):
            yield block.text
        elif isinstance(block, types.ImageContent | types.AudioContent):
            yield _binary(block.data, block.mime_type)
        elif isinstance(block, types.ResourceLink):
            about = "".join(f", {each}" for each in (block.description, block.mime_type) if each)
            yield f"[resource {block.name}: {block.uri}{about}]"
        elif isinstance(block.resource, types.TextResourceContents):
            yield block.resource.text
        else:
            yield _binary(block.resource.blob, block.resource.mime_type)


def _binary(encoded: str, media_type: str | None) -> str | Image:
    with suppress(ValueError):
        if data := base64.b64decode(encoded.rpartition("base64,")[2]):
            if actual := image_type(data):
                return Image(data, actual)
            if re.search(r"^text/|json|xml|yaml", media_type or ""):
                return data.decode(errors="replace")
    return f"[{media_type or 'binary'} data that cannot be shown]"
