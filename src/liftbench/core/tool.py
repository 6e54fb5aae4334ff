"""A tool, whether a server's or the agent's own."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

MAX_RESULT_CHARACTERS = 200_000


@dataclass(frozen=True, slots=True)
class Image:
    data: bytes
    media_type: str


@dataclass(frozen=True)
class ToolResult:
    text: str
    images: tuple[Image, ...] = ()
    error: bool = False
    flag: str | None = None
    rendered: bool = False


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]
    call: Callable[[dict[str, Any]], Awaitable[ToolResult]]
    server: str | None = None
