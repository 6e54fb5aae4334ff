"""Anthropic Messages, which Bedrock also carries."""

from collections import defaultdict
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
    system_messages,
)

_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# Claude Code opens its system prompt with this line, which can differ in every request.
_BILLING_LINE = "x-anthropic-billing-header:"


class MessagesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}
        self._deltas: defaultdict[int, list[str]] = defaultdict(list)

    def take_event(self, event: Json) -> None:
        index, delta = number(event.get("index")), record(event.get("delta"))
        match event.get("type"):
            case "content_block_delta":
                piece = delta.get("text") or delta.get("thinking") or delta.get("partial_json")
                self._deltas[index].append(string(piece))
            case "content_block_start":
                self._blocks[index] = record(event.get("content_block"))
            case "message_start":
                self._take_message(record(event.get("message")))
            case "message_delta":
                self._update_usage(record(event.get("usage")))
                self.finished = self.finished or bool(delta.get("stop_reason"))
            case "message_stop":
                self.closed = True
            case _:
                self.error = event.get("error")

    def take_whole(self, body: Json) -> None:
        self._take_message(body)
        self.error = body.get("error")
        self.closed = "content" in body

    def _take_message(self, message: Json) -> None:
        self.id = string(message.get("id"))
        self.model = string(message.get("model"))
        self.host = string(message.get("provider"))
        self.usage = record(message.get("usage"))
        self._blocks = dict(enumerate(records(message.get("content"))))

    def _update_usage(self, usage: Json) -> None:
        """Merge an event's usage, whose counts are running totals, into the reply's.

        Prompt counts that are all zero are ignored: some servers put zeros for those they do not
        repeat.
        """
        skipped = () if any(usage.get(name) for name in _PROMPT_COUNTS) else _PROMPT_COUNTS
        self.usage |= {k: v for k, v in usage.items() if v is not None and k not in skipped}

    def content(self) -> ReplyContent:
        texts, thoughts, calls = [], [], []
        for index, block in self._blocks.items():
            streamed = "".join(self._deltas[index])
            if block.get("type") == "text":
                texts.append(string(block.get("text")) + streamed)
            elif block.get("type") == "thinking":
                thoughts.append(string(block.get("thinking")) + streamed)
            elif block.get("type") == "tool_use":
                arguments = arguments_of(streamed or block.get("input"))
                call_id, name = string(block.get("id")), string(block.get("name"))
                calls.append(ToolCallSeen(call_id, name, arguments))
        return ReplyContent("".join(texts), "\n\n".join(thoughts), calls)

    def bills(self) -> Iterator[tuple[str, RequestUsage]]:
        """The usage of the model that answered, then of each other step that is billed apart.

        The reply's totals cover only the model that answered.
        """
        steps = records(self.usage.get("iterations"))
        fallbacks = (step.get("model") for step in steps if step.get("type") == "fallback_message")
        fallback = next(fallbacks, None)
        yield string(fallback), _usage(self.usage)
        for step in steps:
            # Whether a model that declined before any output is billed depends on its reason.
            has_declined = fallback and step.get("model") != fallback and step.get("output_tokens")
            if has_declined or step.get("type") in ("compaction", "advisor_message"):
                yield string(step.get("model")), _usage(step)


def _usage(usage: Json) -> RequestUsage:
    fresh, read, written = (number(usage.get(name)) for name in _PROMPT_COUNTS)
    for_an_hour = number(record(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return RequestUsage(
        input_tokens=fresh + read + written,
        output_tokens=number(usage.get("output_tokens")),
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(for_an_hour, written),
        web_searches=number(record(usage.get("server_tool_use")).get("web_search_requests")),
    )


class Messages(Dialect):
    reply = MessagesReply

    def system_prompts(self, body: Json) -> Iterator[str]:
        system = body.get("system")
        blocks = [b for b in records(system) if not string(b.get("text")).startswith(_BILLING_LINE)]
        yield string(system) or text_of(blocks)
        yield from system_messages(body.get("messages"))

    def answers(self, body: Json) -> Iterator[ToolResultSeen]:
        for message in records(body.get("messages")):
            for block in records(message.get("content")):
                if block.get("type") == "tool_result":
                    call_id = string(block.get("tool_use_id"))
                    yield ToolResultSeen(call_id, block.get("content"), bool(block.get("is_error")))
