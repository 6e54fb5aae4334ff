"""Builds a trajectory, in the events of liftbench's own trials, from another tool's messages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from liftbench.core.journal import Event
from liftbench.core.text import shorten
from liftbench.core.tool import MAX_RESULT_CHARACTERS
from liftbench.core.trial import NO_TOKENS, Tokens, ToolCall, Trial


class Call(NamedTuple):
    id: str | None
    name: str
    arguments: Any


class Transcript:
    def __init__(self, at: float, model: str | None) -> None:
        self.at = at
        """The time of the next event. Where a file has no finer times, it stays the trial's start."""
        self.events: list[Event] = []
        self._model = model
        self._calls: list[ToolCall] = []
        self._turns = 0
        self._reply = ""

    def message(self, text: str, *, is_system: bool = False) -> None:
        self._note("system" if is_system else "prompt", text=text)

    def reply(
        self,
        text: str,
        tokens: Tokens = NO_TOKENS,
        cost_usd: float | None = None,
        thinking: str | None = None,
        calls: Sequence[Call] = (),
    ) -> None:
        self._turns += 1
        self._reply = text or self._reply
        self._note(
            "model",
            text=text,
            thinking=thinking,
            tool_calls=[call._asdict() for call in calls],
            model=self._model,
            tokens=asdict(tokens),
            cost_usd=cost_usd,
        )

    def result(self, call: Call, text: str, seconds: float = 0.0, *, error: bool = False) -> None:
        self._calls.append(ToolCall(call.name, None, seconds, error, len(text.encode())))
        self._note(
            "tool",
            call_id=call.id,
            tool=call.name,
            server=None,
            arguments=call.arguments,
            result=shorten(text, MAX_RESULT_CHARACTERS),
            images=[],
            error=error,
            seconds=seconds,
        )

    def added_to(self, trial: Trial) -> Trial:
        return replace(
            trial,
            reply=trial.reply or self._reply,
            turns=self._turns,
            calls=tuple(self._calls),
            tool_usage=dict(Counter(call.tool for call in self._calls)),
        )

    def _note(self, kind: str, **fields: Any) -> None:
        self.events.append({"type": kind, "at": self.at, **fields})
