"""A conversation so far, and a model's next move in it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Call:
    tool: str
    arguments: dict[str, Any] | str
    """The model's own text, where that is not a JSON object."""
    offered: bool = True


@dataclass(frozen=True, slots=True)
class Turn:
    role: Literal["user", "assistant", "tool"]
    text: str
    call: Call | None = None
    """For the role `tool`: the call whose result `text` is."""


@dataclass(frozen=True, slots=True)
class NextAction:
    """Stored as its trial's reply: add fields only with a default."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    cut_off: bool = False

    def as_reply(self) -> str:
        calls = [
            {"tool": call.tool, "arguments": call.arguments, "offered": call.offered}
            for call in self.calls
        ]
        move = {"text": self.text, "calls": calls, "cut_off": self.cut_off}
        return json.dumps(move, ensure_ascii=False)

    @classmethod
    def from_reply(cls, reply: str) -> "NextAction":
        """A trial that ended before the model moved counts as cut off."""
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
