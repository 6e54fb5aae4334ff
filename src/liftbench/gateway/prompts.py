"""Reads a sealed agent's prompt in any dialect: its text, and its parts' sizes for --profile."""

from collections.abc import Iterator

from liftbench.core.profile import IMAGE_CHARACTERS, Weights
from liftbench.core.shapes import Json, encode, record, records, string
from liftbench.gateway.dialects import Dialect, ReplyContent, tool_name
from liftbench.models.truncation import PromptText

_EDIT_OF_THINKING = "clear_thinking"
"""Anthropic's one context edit that touches nothing but the model's own turns."""


def weigh(body: Json, dialect: Dialect, content: ReplyContent) -> Weights:
    answers = [answer.content for answer in dialect.answers(body)]
    weights = Weights(
        definitions=sum(map(_json_size, _shown_tools(body, dialect, answers))),
        results=sum(map(_content_size, answers)),
        other=_content_size(body.get("system") or body.get("instructions")),
        new_arguments=sum(len(call.name) + _json_size(call.arguments) for call in content.calls),
    )
    history = body.get("messages") or body.get("input")
    weights.other += len(string(history))
    for item in records(history):
        if item.get("role") != "tool":
            weights.other += _content_size(item.get("content"))
        for call in _calls(item):
            given = call.get("arguments", call.get("input"))
            weights.arguments += len(string(call.get("name"))) + _json_size(given)
    return weights


def _shown_tools(body: Json, dialect: Dialect, answers: list[object]) -> Iterator[Json]:
    """A deferred tool is in the request, but the model reads it only once a search found it."""
    found = {string(part.get("tool_name")) for content in answers for part in records(content)}
    for holder in dialect.tool_holders(body):
        is_search_result = holder.get("type") == "tool_search_output"
        for group in records(holder.get("tools")):
            for tool in records(group.get("tools")) or [group]:
                if is_search_result or not tool.get("defer_loading") or tool_name(tool) in found:
                    yield tool


def _calls(item: Json) -> Iterator[Json]:
    yield from (record(call.get("function")) for call in records(item.get("tool_calls")))
    yield from (part for part in records(item.get("content")) if part.get("type") == "tool_use")
    if string(item.get("type")).endswith("_call"):
        yield item


def _content_size(content: object) -> int:
    return _json_size(content) + sum(
        IMAGE_CHARACTERS
        if "image" in string(part.get("type"))
        else len(string(part.get("text") or part.get("thinking")))
        for part in records(content)
    )


def _json_size(value: object) -> int:
    return len(encode(value).decode()) if isinstance(value, dict) else len(string(value))


def prompt_text(body: Json) -> PromptText:
    """The result is empty if the agent has asked the provider to shorten the prompt."""
    edits = body.get("context_management")
    asks_for_cuts = body.get("truncation") == "auto" or any(
        not string(edit.get("type")).startswith(_EDIT_OF_THINKING)
        for edit in records(record(edits).get("edits") or edits)
    )
    if asks_for_cuts:
        return PromptText()
    shown = (tool for tool in records(body.get("tools")) if not tool.get("defer_loading"))
    tools = [record(tool.get("function")) or tool for tool in shown]
    schemas = (record(tool.get("parameters") or tool.get("input_schema")) for tool in tools)
    return PromptText(
        tools=" ".join(f"{string(t.get('name'))} {string(t.get('description'))}" for t in tools),
        schemas="".join(encode(schema).decode() for schema in schemas),
        messages=list(_messages(body)),
    )


def _messages(body: Json) -> Iterator[str]:
    yield from _texts(body.get("system") or body.get("instructions"))
    history = body.get("messages") or body.get("input")
    for item in records(history) or [{"content": history}]:
        if item.get("role") != "assistant" and item.get("type") != "reasoning":
            yield from _texts(item.get("content") or item.get("output"))


def _texts(content: object) -> Iterator[str]:
    """An image counts as the name of its type, so a prompt differs once the agent has removed one."""
    if isinstance(content, str):
        yield content
    for part in records(content):
        yield from _texts(part.get("text") or part.get("content") or part.get("type"))
