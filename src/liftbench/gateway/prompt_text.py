"""The text of a sealed agent's request that its model must be shown, in any dialect."""

from collections.abc import Iterator

from liftbench.gateway.shapes import Json, encode, record, records, string
from liftbench.models.truncation import PromptText

_EDIT_OF_THINKING = "clear_thinking"
"""Anthropic's one context edit that touches nothing but the model's own turns."""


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
