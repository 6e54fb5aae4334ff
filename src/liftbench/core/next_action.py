"""A conversation so far, and what a model does next in it. Tool-call suites grade that."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Call:
    tool: str
    arguments: dict[str, Any] | str
    """A JSON object, or else the text that the model wrote in its place."""
    offered: bool = True


@dataclass(frozen=True, slots=True)
class Turn:
    role: Literal["user", "assistant", "tool"]
    text: str
    call: Call | None = None
    """In a turn with the role `tool`, the call that `text` is the result of."""


@dataclass(frozen=True, slots=True)
class NextAction:
    """The model's text and tool calls. It is stored as the reply, so give new fields a default."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    cut_off: bool = False

    def as_reply(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False)

    @classmethod
    def from_reply(cls, reply: str) -> "NextAction":
        """Parse a trial's stored reply. One that cannot be parsed counts as cut off.

        That is what a trial leaves if it ends before the model has answered.
        """
        try:
            move = json.loads(reply)
            calls = tuple(Call(c["tool"], c["arguments"], c["offered"]) for c in move["calls"])
            return cls(move["text"], calls, move["cut_off"])
        except (ValueError, KeyError, TypeError):
            return cls(reply, cut_off=True)


def transcript(conversation: Iterable[Turn]) -> str:
    def speaker(turn: Turn) -> str:
        if turn.call is None:
            return turn.role
        return f"tool {turn.call.tool}({json.dumps(turn.call.arguments, ensure_ascii=False)})"

    return "\n".join(f"{speaker(turn)}: {turn.text}" for turn in conversation)
