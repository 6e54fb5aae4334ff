"""Gemini's generateContent, which Vertex AI also speaks."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic_ai.usage import RequestUsage

from liftbench.core.profile import IMAGE_CHARACTERS
from liftbench.core.shapes import Json, encode, number, record, records, string
from liftbench.gateway.dialects import Dialect, Reply, ReplyContent, ToolCallSeen, ToolResultSeen

# Google keeps adding hosted tools, so a kind stays only if it is known to have no web access.
_KEPT_TOOLS = ("functionDeclarations", "computerUse", "fileSearch")
_RETRY_DELAY = re.compile(rb'"retryDelay":\s*"(\d{1,9}(?:\.\d+)?)s"')


def _camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name)


def _field(holder: object, name: str) -> Any:
    """A field's value, whether the request spells its name in camel case or with underscores."""
    return record(holder).get(_camel(name), record(holder).get(name))


def _repeated(value: object) -> list[Json]:
    """The value as a list of objects, since a request may give one item in place of a list."""
    return records(value if isinstance(value, list) else [value])


def _parts(contents: object) -> Iterator[Json]:
    for content in _repeated(contents):
        yield from _repeated(content.get("parts"))


def _with_places(parts: Iterator[Json] | list[Json], kind: str) -> Iterator[tuple[str, Json]]:
    """Each call or result of this `kind`, with an id made of its tool's name and its number.

    A call often has no id of its own, so its result is matched to it by name and order.
    """
    seen: Counter[str] = Counter()
    for part in parts:
        if inner := record(_field(part, kind)):
            seen[name := string(inner.get("name"))] += 1
            yield f"{name}-{seen[name]}", inner


class GeminiReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._parts: list[Json] = []

    def take_event(self, event: Json) -> None:
        self.id = self.id or string(event.get("responseId"))
        self.model = string(event.get("modelVersion")) or self.model
        self.usage |= record(event.get("usageMetadata"))  # The counts are running totals.
        self.service_tier = string(self.usage.get("serviceTier")).lower() or None
        self.error = event.get("error")
        is_blocked = bool(record(event.get("promptFeedback")).get("blockReason"))
        self.finished = self.finished or is_blocked
        for candidate in records(event.get("candidates")):
            self.finished = self.finished or bool(candidate.get("finishReason"))
            if not candidate.get("index"):
                self._parts += _parts(candidate.get("content"))

    def take_whole(self, body: Json) -> None:
        self.take_event(body)
        self.closed = self.finished or bool(self._parts)

    def content(self) -> ReplyContent:
        text = "".join(string(part.get("text")) for part in self._parts if not part.get("thought"))
        thinking = "".join(string(part.get("text")) for part in self._parts if part.get("thought"))
        calls = [
            ToolCallSeen(
                string(call.get("id")) or place, string(call.get("name")), record(call.get("args"))
            )
            for place, call in _with_places(self._parts, "function_call")
        ]
        return ReplyContent(text, thinking, calls)

    def bills(self) -> Iterator[tuple[str, RequestUsage]]:
        """The reply's usage, read by the model library as it is for the built-in agent.

        Thoughts count as output, and audio has a rate of its own.
        """
        usage = RequestUsage()
        if number(self.usage.get("promptTokenCount")):
            reply = {"modelVersion": self.model, "usageMetadata": self.usage}
            usage = usage.extract(reply, provider="google", provider_url="", provider_fallback="")
        yield "", usage


class Gemini(Dialect):
    reply = GeminiReply

    def system_prompts(self, body: Json) -> Iterator[str]:
        parts = _parts(_field(body, "system_instruction"))
        yield "\n".join(string(part.get("text")) for part in parts)

    def answers(self, body: Json) -> Iterator[ToolResultSeen]:
        for content in _repeated(body.get("contents")):
            for place, answer in _with_places(_parts(content), "function_response"):
                result = record(answer.get("response"))
                texts = [each for each in result.values() if isinstance(each, str)]
                shown = texts[0] if len(texts) == len(result) == 1 else result
                yield ToolResultSeen(string(answer.get("id")), shown, "error" in result, place)

    def tool_holders(self, body: Json) -> list[Json]:
        groups = _repeated(body.get("tools"))
        return [{"tools": _repeated(_field(group, "function_declarations"))} for group in groups]


def history_sizes(body: Json) -> tuple[int, int]:
    """The characters of the earlier calls' arguments, and of all else but results, for --profile."""
    arguments = other = 0
    for part in (*_parts(_field(body, "system_instruction")), *_parts(body.get("contents"))):
        if call := record(_field(part, "function_call")):
            arguments += len(string(call.get("name"))) + len(encode(record(call.get("args"))))
        other += IMAGE_CHARACTERS if _field(part, "inline_data") else len(string(part.get("text")))
    return arguments, other


def remove_web_tools(body: Json) -> list[str]:
    """Remove the request's web tools and linked files, and return their names and URLs."""
    groups = _repeated(body.pop("tools", None))
    removed = [kind for group in groups for kind in group if _camel(kind) not in _KEPT_TOOLS]
    kept = ({kind: group[kind] for kind in group if kind not in removed} for group in groups)
    if tools := list(filter(None, kept)):
        body["tools"] = tools
    # Google would download a file that a message or a tool's result gives by its address.
    for part in _parts(body.get("contents")):
        if url := _linked_url(part):
            part.clear()
            part["text"] = f"[{url} was not fetched: this task has no web access]"
            removed.append(url.partition("?")[0])
        answer = record(_field(part, "function_response"))
        if urls := list(filter(None, map(_linked_url, inner := _repeated(answer.get("parts"))))):
            answer["parts"] = [each for each in inner if not _linked_url(each)]
            removed += [url.partition("?")[0] for url in urls]
    return removed


def _linked_url(part: Json) -> str:
    return string(_field(_field(part, "file_data"), "file_uri"))


def retry_delay(error: bytes) -> float | None:
    """The seconds to wait, which Google gives in the error's body and not in a header."""
    return float(found[1]) if (found := _RETRY_DELAY.search(error)) else None
