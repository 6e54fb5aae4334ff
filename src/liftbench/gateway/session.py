"""The gateway's state for one trial: its policy, its open requests, and its transcript."""

import asyncio
import time
from collections.abc import Coroutine, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from liftbench.core.errors import TrialError, describe
from liftbench.core.gateway import GatewayAccess, GatewayPolicy
from liftbench.core.journal import Journal
from liftbench.core.shapes import Json, encode, text_of
from liftbench.core.text import encodable, map_text, printable, shorten
from liftbench.core.tool import MAX_RESULT_CHARACTERS
from liftbench.core.trial import Tokens, ToolCall
from liftbench.gateway.dialects import Dialect, ReplyContent, ToolCallSeen

if TYPE_CHECKING:  # Each is slow to import, and an arm may have no model or no server.
    from liftbench.gateway.mcp_proxy import McpProxy
    from liftbench.gateway.route import Route

MAX_REFUSALS = 1000
T = TypeVar("T")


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
        answers = {
            key: each
            for each in dialect.answers(body)
            for key in (each.call_id, each.place or each.call_id)
        }
        for call_id, answer in answers.items():
            if waiting := self._waiting.pop(call_id, None):
                content = answer.content
                text = encode(content).decode() if isinstance(content, dict) else text_of(content)
                self._note_tool(waiting, text, answer.error)

    def take_request(self, body: Json, dialect: Dialect, subagent: str | None) -> None:
        for mcp_proxy in self._mcp_proxies:
            mcp_proxy.see_request(body)
        self._journal.see_request(body)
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


@dataclass
class ModelTurn:
    """One model call of a sealed agent, with its retries."""

    fault: str | None = None
    """The provider's fault on this call, if no later try succeeded."""


@dataclass
class GatewaySession:
    access: GatewayAccess
    policy: GatewayPolicy
    journal: Journal
    routes: "Mapping[str, Route]"
    mcp_proxies: "Mapping[str, McpProxy]"
    """By the key in their URLs."""

    def __post_init__(self) -> None:
        self.conversation = TranscriptWriter(self.journal, self.mcp_proxies.values())
        self.broken_streams = 0
        """The number of streams in a row that broke off."""
        self._turns = 0
        self._last_begun = self._last_ended = ModelTurn()
        self._open: set[asyncio.Task[Any]] = set()

    def refuse(self, what: str) -> None:
        what = printable(what[:260])
        if what not in self.journal.refused and len(self.journal.refused) < MAX_REFUSALS:
            self.journal.refused.add(what)
            self.journal.note("refusal", what=what)

    def begin_turn(self) -> ModelTurn:
        if self._turns >= self.policy.max_calls:
            raise TrialError("max_iterations", f"still calling the model after {self._turns} calls")
        self._turns += 1
        self._last_begun = ModelTurn()
        return self._last_begun

    def end_turn(self, turn: ModelTurn, *, counts: bool) -> None:
        self._last_ended = turn
        if not counts:
            self._turns -= 1

    async def run(self, work: Coroutine[Any, Any, T]) -> T | None:
        """Run one request's work. Returns None if the trial ended first, or if the work raised."""
        task = asyncio.create_task(work)
        self._open.add(task)
        task.add_done_callback(self._finished)
        await asyncio.wait([task])
        return None if task.cancelled() or task.exception() else task.result()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._open.remove(task)
        error = None if task.cancelled() else task.exception()
        # An agent may hang up. Any other fault is ours, and must not pass for the agent's.
        if error and not isinstance(error, ConnectionError):
            self.access.end(TrialError("internal_error", f"in the gateway: {describe(error)}"))

    async def close(self) -> None:
        for task in self._open:
            task.cancel()
        if self._open:
            await asyncio.wait(self._open)
        self.conversation.close()
        # Where calls overlap, either of these can be the one that the agent gave up on.
        if fault := self._last_ended.fault or self._last_begun.fault:
            self.access.end(TrialError("provider_error", f"the last model call failed: {fault}"))
