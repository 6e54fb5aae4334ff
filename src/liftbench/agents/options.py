"""The builtin agent's `options`."""

import datetime
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError

from liftbench.core.errors import UsageError, suggest

FOR_SUITES = ("assistant", "date", "distractors")


def _named_by_themselves(names: Any) -> Any:
    names = [names] if isinstance(names, str) else names
    return {str(name): name for name in names} if isinstance(names, list) else names


def _text_as_description(value: Any) -> Any:
    return {"description": value} if isinstance(value, str) else value


def _calendar_day(value: Any) -> Any:
    """Pydantic alone would read 20260301 as a Unix time."""
    try:
        return datetime.date.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        raise PydanticCustomError("day", "must be a day such as 2026-03-01") from None


Day = Annotated[datetime.date, BeforeValidator(_calendar_day)]
Distractors = Annotated[dict[str, str], BeforeValidator(_named_by_themselves)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class ExampleCall(_Strict):
    tool: str
    arguments: dict[str, Any] = {}
    result: str


class Example(_Strict):
    user: str
    tool_calls: list[ExampleCall] = Field([], description="Shown only to arms with the tool.")
    assistant: str


class Wording(_Strict):
    description: str | None = None
    parameters: dict[str, str] = Field({}, description="Descriptions of its arguments.")


class NativeToolOptions(_Strict):
    # An empty list would be dropped as unset, which means the opposite.
    native_tools: Annotated[list[str], Field(min_length=1)] | Literal["none"] | None = Field(
        None, description="The only tools of its own that the agent keeps, or none."
    )
    disallowed_native_tools: list[str] = Field([], description="Tools of its own to take away.")

    @property
    def kept_tools(self) -> list[str] | None:
        """The native tools that the agent keeps. None means all of them."""
        return [] if self.native_tools == "none" else self.native_tools

    def has_tool(self, name: str) -> bool:
        kept = self.kept_tools
        return (kept is None or name in kept) and name not in self.disallowed_native_tools

    def check_tool_names(self, agent: str, known: Sequence[str] | None) -> None:
        """Refuse a misspelt name, which would leave two arms the same. None allows any name."""
        kept = self.kept_tools or []
        for name in [*kept, *self.disallowed_native_tools]:
            if known is not None and name not in known:
                raise UsageError(f"{agent} has no tool '{name}'; {suggest(name, known)}")
        if both := [name for name in kept if name in self.disallowed_native_tools]:
            raise UsageError(f"'{both[0]}' is in both native_tools and disallowed_native_tools")


class BuiltinOptions(NativeToolOptions):
    system_prompt: str | None = None
    examples: list[Example] = Field([], description="Worked examples, sent as earlier turns.")
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: int | None = Field(None, gt=0, description="Output tokens for each reply.")
    seed: int | None = None
    thinking_budget: int | None = Field(None, ge=1024, description="Anthropic only.")
    cache: bool | None = Field(None, description="Ask for prompt caching. On for Claude.")
    extra_body: dict[str, Any] | None = Field(None, description="Added to each request.")
    tool_descriptions: (
        dict[str, Annotated[Wording, BeforeValidator(_text_as_description)]] | None
    ) = Field(None, description="Shown in place of the server's own.")
    assistant: str | None = Field(None, description="For a suite: a profile's name or file.")
    date: Day | None = Field(None, description="For a suite: what the model is told today is.")
    distractors: Distractors | None = Field(None, description="For a suite: other tools to offer.")


class SealedOptions(_Strict):
    """The options of every agent that runs in a sandbox."""

    pre: list[str] = Field([], description="Shell commands to run before the agent.")
    post: list[str] = Field([], description="Shell commands to run after it, if it ends by itself.")
