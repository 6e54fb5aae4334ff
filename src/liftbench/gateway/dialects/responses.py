"""OpenAI Responses."""

from collections.abc import Iterator

from pydantic_ai.usage import RequestUsage

from liftbench.core.shapes import Json, number, record, records, string, text_of
from liftbench.gateway.dialects import (
    Dialect,
    Reply,
    ReplyContent,
    ToolCallSeen,
    ToolResultSeen,
    arguments_of,
    qualified,
    system_messages,
)
from liftbench.models.prices import openai_usage


class ResponsesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._unfinished_text: list[str] = []
        self._tool_usage: Json = {}

    def take_event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self._unfinished_text.append(string(event.get("delta")))
            case "response.output_item.done":
                self._items.append(record(event.get("item")))
                self._unfinished_text.clear()
            case "response.completed" | "response.incomplete":
                self.take_whole(record(event.get("response")))
                self.closed = True
            case "response.failed":
                self.take_whole({**record(event.get("response")), "status": "failed"})
            case "error":
                self.error = event.get("error") or event
            case _:
                self.error = event.get("error")

    def take_whole(self, body: Json) -> None:
        self.id = string(body.get("id"))
        self.model = string(body.get("model"))
        self.service_tier = body.get("service_tier")
        self.usage = record(body.get("usage"))
        self._tool_usage = record(body.get("tool_usage"))
        if items := records(body.get("output")):  # A stream's last event need not repeat them.
            self._items, self._unfinished_text = items, []
        self.error = body.get("error") or (body.get("status") == "failed" and "the reply failed")
        self.closed = "output" in body

    def content(self) -> ReplyContent:
        texts, thoughts, calls = [], [], []
        for item in self._items:
            kind = string(item.get("type"))
            if kind == "message" and item.get("role", "assistant") == "assistant":
                texts.append(text_of(item.get("content")))
            elif kind == "reasoning":
                thoughts.append(text_of(item.get("summary") or item.get("content")))
            elif kind.endswith("_call") and item.get("call_id"):
                calls.append(_called(item, kind))
        texts.append("".join(self._unfinished_text))
        text, thinking = ("\n\n".join(filter(None, parts)) for parts in (texts, thoughts))
        return ReplyContent(text, thinking, calls)

    def bills(self) -> Iterator[tuple[str, RequestUsage]]:
        yield "", openai_usage(self.usage, web_searches=self._web_searches())

    def _web_searches(self) -> int:
        """Count the searches, which have a fee, unlike opening a page. Older replies give no count."""
        calls = (item for item in self._items if item.get("type") == "web_search_call")
        seen = sum(record(call.get("action")).get("type") == "search" for call in calls)
        return number(record(self._tool_usage.get("web_search")).get("num_requests", seen))


def _called(item: Json, kind: str) -> ToolCallSeen:
    name = qualified(item.get("namespace"), string(item.get("name")) or kind.removesuffix("_call"))
    if "arguments" in item:
        arguments = arguments_of(item["arguments"])
    else:
        arguments = item.get("input") or item.get("action") or item.get("operation")
    return ToolCallSeen(string(item["call_id"]), name, arguments)


class Responses(Dialect):
    reply = ResponsesReply

    def system_prompts(self, body: Json) -> Iterator[str]:
        yield string(body.get("instructions"))
        yield from system_messages(body.get("input"))

    def answers(self, body: Json) -> Iterator[ToolResultSeen]:
        for item in records(body.get("input")):
            if string(item.get("type")).endswith("_output"):
                call_id = string(item.get("call_id"))
                content = item.get("output", item.get("tools"))
                yield ToolResultSeen(call_id, content, item.get("status") == "failed")

    def tool_holders(self, body: Json) -> list[Json]:
        """The request, and those of its input items that offer tools.

        Codex offers tools in input items too, and in code mode only there.
        """
        kinds = ("additional_tools", "tool_search_output")
        return [body, *(item for item in records(body.get("input")) if item.get("type") in kinds)]
