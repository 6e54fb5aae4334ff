"""OpenAI chat completions, as OpenRouter and local servers also speak it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic_ai.usage import RequestUsage

from liftbench.core.shapes import Json, encode, number, record, records, string, text_of
from liftbench.gateway.dialects import (
    Dialect,
    Reply,
    ReplyContent,
    ToolCallSeen,
    ToolResultSeen,
    arguments_of,
    system_messages,
)
from liftbench.models.prices import openai_usage


@dataclass
class _OpenCall:
    """A tool call whose arguments may still be arriving in pieces."""

    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)


class ChatReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._calls: list[_OpenCall] = []
        self._by_index: dict[int, _OpenCall] = {}

    def take_event(self, event: Json) -> None:
        self.id = self.id or string(event.get("id"))
        self.model = string(event.get("model")) or self.model
        self.host = string(event.get("provider")) or self.host
        self.service_tier = event.get("service_tier") or self.service_tier
        self.usage = record(event.get("usage")) or self.usage
        self.error = event.get("error")
        for choice in records(event.get("choices")):
            if choice.get("finish_reason") == "error":
                self.error = self.error or choice.get("error") or "the reply broke off"
            self.finished = self.finished or bool(choice.get("finish_reason"))
            if not choice.get("index"):
                self._take_delta(record(choice.get("delta") or choice.get("message")))

    def take_whole(self, body: Json) -> None:
        self.take_event(body)
        self.closed = bool(records(body.get("choices")))

    def _take_delta(self, delta: Json) -> None:
        self._text.append(text_of(delta.get("content") or delta.get("refusal")))
        self._thinking.append(string(delta.get("reasoning_content") or delta.get("reasoning")))
        for position, piece in enumerate(records(delta.get("tool_calls"))):
            index, call_id = number(piece.get("index", position)), string(piece.get("id"))
            call = self._by_index.get(index)
            if call is None or call_id not in ("", call.id):  # Some servers number every call 0.
                call = self._by_index[index] = _OpenCall(call_id)
                self._calls.append(call)
            function = record(piece.get("function") or piece.get("custom"))
            call.name = call.name or string(function.get("name"))
            given = function.get("arguments") or function.get("input")
            call.pieces.append(encode(given).decode() if isinstance(given, dict) else string(given))

    def content(self) -> ReplyContent:
        calls = [ToolCallSeen(c.id, c.name, arguments_of("".join(c.pieces))) for c in self._calls]
        return ReplyContent("".join(self._text), "".join(self._thinking), calls)

    def bills(self) -> Iterator[tuple[str, RequestUsage]]:
        yield "", openai_usage(self.usage)


class Chat(Dialect):
    reply = ChatReply

    def system_prompts(self, body: Json) -> Iterator[str]:
        return system_messages(body.get("messages"))

    def answers(self, body: Json) -> Iterator[ToolResultSeen]:
        for message in records(body.get("messages")):
            if message.get("role") == "tool":
                yield ToolResultSeen(string(message.get("tool_call_id")), message.get("content"))


def force_usage(body: Json) -> bool:
    """Ask for usage, which a stream has only on request. Returns whether the agent had not asked."""
    options = record(body.get("stream_options"))
    if not body.get("stream") or options.get("include_usage"):
        return False
    body["stream_options"] = {**options, "include_usage": True}
    return True


def is_only_usage(event: Json) -> bool:
    return bool(event.get("usage")) and not event.get("choices")
