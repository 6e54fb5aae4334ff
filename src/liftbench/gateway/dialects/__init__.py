"""What the gateway reads from each provider's requests and replies. It translates none."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from liftbench.core.shapes import Json, parse, record, records, string, text_of

if TYPE_CHECKING:
    from pydantic_ai.usage import RequestUsage


@dataclass(frozen=True)
class ToolCallSeen:
    id: str
    name: str
    arguments: Any


@dataclass(frozen=True)
class ToolResultSeen:
    call_id: str
    content: object
    error: bool = False
    place: str | None = None
    """What the call goes by if it had no id, in which case the agent may have made one up."""


@dataclass
class ReplyContent:
    text: str = ""
    thinking: str = ""
    calls: list[ToolCallSeen] = field(default_factory=list)


class Reply(ABC):
    """One reply, gathered from its events or read whole."""

    def __init__(self) -> None:
        self.id = ""
        self.model = ""
        self.host = ""
        """The host to which OpenRouter sent the request."""
        self.service_tier: object = None
        self.usage: Json = {}
        self.error: object = None
        self.finished = False
        """Whether the model has stopped. Its usage may be yet to come."""
        self.closed = False
        """Whether the stream's last event has come."""

    @abstractmethod
    def take_event(self, event: Json) -> None: ...

    @abstractmethod
    def take_whole(self, body: Json) -> None: ...

    @abstractmethod
    def content(self) -> ReplyContent: ...

    @abstractmethod
    def bills(self) -> "Iterator[tuple[str, RequestUsage]]":
        """Each part that is priced apart, with its model's name if that is not the request's."""


class Dialect(ABC):
    """One provider's API format: how to read prompts, tools and results from its requests."""

    reply: type[Reply]

    @abstractmethod
    def system_prompts(self, body: Json) -> Iterator[str]: ...

    @abstractmethod
    def answers(self, body: Json) -> Iterator[ToolResultSeen]: ...

    def tool_holders(self, body: Json) -> list[Json]:
        """The parts of a request whose `tools` are offered to the model."""
        return [body]

    def tool_names(self, body: Json) -> Iterator[str]:
        for holder in self.tool_holders(body):
            for tool in records(holder.get("tools")):
                if tool.get("type") == "namespace":
                    for inner in records(tool.get("tools")):
                        yield qualified(tool.get("name"), tool_name(inner))
                else:
                    yield tool_name(tool)


def tool_name(tool: Json) -> str:
    named = record(tool.get("function") or tool.get("custom")) or tool
    return string(named.get("name") or tool.get("type"))


def qualified(namespace: object, name: str) -> str:
    prefix = string(namespace).rstrip("_")
    return name if prefix in ("", "functions") else f"{prefix}__{name}"


def arguments_of(value: object) -> Any:
    """Arguments that are not a JSON object, such as a script or a cut-off one, stay text."""
    parsed = parse(value or "{}") if isinstance(value, str) else None
    return value if parsed is None else parsed


def system_messages(messages: object) -> Iterator[str]:
    for message in records(messages):
        if message.get("role") in ("system", "developer"):
            yield text_of(message.get("content"))
