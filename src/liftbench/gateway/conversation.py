"""Writes what passes between an agent and its models into the journal, alike for all providers."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from liftbench.core.journal import Journal
from liftbench.core.text import encodable, map_text, shorten
from liftbench.core.tool import MAX_RESULT_CHARACTERS
from liftbench.core.trial import Tokens, ToolCall
from liftbench.gateway.dialects import Dialect, ReplyContent, ToolCallSeen
from liftbench.gateway.shapes import Json, encode, text_of

if TYPE_CHECKING:  # It is slow to import, and an arm without servers has none.
    from liftbench.gateway.mcp_proxy import McpProxy


@dataclass(frozen=True)
class _PendingCall:
    call: ToolCallSeen
    since: float
    delivered: bool
    """False if its reply broke off: the agent may or may not have made the call."""


class TranscriptWriter:
    def __init__(self, journal: Journal, mcp_proxies: "Iterable[McpProxy]") -> None:
        self._journal = journal
        self._mcp_proxies = list(mcp_proxies)
        self._system_prompts = {""}
        self._offered: dict[str | None, set[str]] = {}
        self._waiting: dict[str, _PendingCall] = {}

    def take_answers(self, body: Json, dialect: Dialect) -> None:
        # Some local models use an id again, and then the latest result is the one.
        answers = {each.call_id: each for each in dialect.answers(body)}
        for call_id, answer in answers.items():
            if waiting := self._waiting.pop(call_id, None):
                content = answer.content
                text = encode(content).decode() if isinstance(content, dict) else text_of(content)
                self._note_tool(waiting, text, answer.error)

    def take_request(self, body: Json, dialect: Dialect, subagent: str | None) -> None:
        for mcp_proxy in self._mcp_proxies:
            mcp_proxy.see_request(body)
        for prompt in dialect.system_prompts(body):
            if prompt not in self._system_prompts:
                self._system_prompts.add(prompt)
                self._note("system", text=prompt)
        names = set(dialect.tool_names(body))
        # A side call, such as one for a title, offers none and changes nothing.
        if names and names != self._offered.get(subagent, self._offered.get(None)):
            self._offered[subagent] = names
            self._note("tools", names=sorted(names), subagent=subagent)

    def take_reply(
        self, content: ReplyContent, tokens: Tokens, *, is_whole: bool, **fields: str | float | None
    ) -> None:
        self._note(
            "model",
            text=content.text,
            thinking=content.thinking or None,
            tool_calls=[vars(call) for call in content.calls],
            tokens=asdict(tokens),
            **fields,
        )
        for call in content.calls:
            if not any(mcp_proxy.owns(call.name) for mcp_proxy in self._mcp_proxies):
                self._give_up_on(call.id)
                self._waiting[call.id] = _PendingCall(call, time.monotonic(), is_whole)

    def close(self) -> None:
        for call_id in list(self._waiting):
            self._give_up_on(call_id)

    def _give_up_on(self, call_id: str) -> None:
        waiting = self._waiting.pop(call_id, None)
        if waiting and waiting.delivered:
            self._note_tool(waiting, "No result was sent to the model.", error=True)

    def _note_tool(self, waiting: _PendingCall, text: str, error: bool) -> None:
        call, seconds = waiting.call, round(time.monotonic() - waiting.since, 4)
        size = len(text.encode(errors="replace"))
        self._journal.calls.append(ToolCall(encodable(call.name), None, seconds, error, size))
        self._note(
            "tool",
            call_id=call.id,
            tool=call.name,
            server=None,
            arguments=call.arguments,
            result=shorten(text, MAX_RESULT_CHARACTERS),
            error=error,
            seconds=seconds,
        )

    def _note(self, kind: str, **fields: Any) -> None:
        self._journal.note(kind, **map_text(fields))
