"""Weighs the parts of a sealed agent's model call, in any dialect, for --profile."""

from collections.abc import Iterator

from liftbench.core.profile import IMAGE_CHARACTERS, TokenTally, Weights
from liftbench.core.trial import Tokens
from liftbench.gateway.admission import UpstreamRequest
from liftbench.gateway.dialects import Dialect, ReplyContent, tool_name
from liftbench.gateway.shapes import Json, encode, record, records, string


def tally_call(
    tally: TokenTally, outgoing: UpstreamRequest, content: ReplyContent, tokens: Tokens
) -> None:
    if outgoing.subagent:
        tally.add_subagent(tokens.total)
    else:
        weights = weigh(outgoing.body, outgoing.api.dialect, content)
        tally.add(weights, tokens.total - tokens.output, tokens.output)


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
