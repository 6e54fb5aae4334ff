"""The agents' `options`."""

import datetime
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError

from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError, suggest

FOR_SUITES = ("assistant", "date", "distractors")


def _named_by_themselves(names: Any) -> Any:
    names = [names] if isinstance(names, str) else names
    return {str(name): name for name in names} if isinstance(names, list) else names


def _text_as_description(value: Any) -> Any:
    return {"description": value} if isinstance(value, str) else value


def _calendar_day(value: Any) -> Any:
    """Parse a string as an ISO date. Pydantic alone would read 20260301 as a Unix time."""
    try:
        return datetime.date.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        raise PydanticCustomError("day", "must be a day such as 2026-03-01") from None


Day = Annotated[datetime.date, BeforeValidator(_calendar_day)]
Distractors = Annotated[dict[str, str], BeforeValidator(_named_by_themselves)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class ExampleCall(_Strict):
    tool: str = Field(description="The tool's name.")
    arguments: dict[str, Any] = Field({}, description="Its arguments.")
    result: str = Field(description="What it returned.")


class Example(_Strict):
    user: str = Field(description="The user's message.")
    tool_calls: list[ExampleCall] = Field([], description="Shown only to arms with the tool.")
    assistant: str = Field(description="The reply.")


class ToolWording(_Strict):
    description: str | None = Field(None, description="The tool's description.")
    parameters: dict[str, str] = Field({}, description="Descriptions of its arguments.")


class WordingOptions(_Strict):
    """The options of every agent that can use a server."""

    tool_descriptions: (
        dict[str, Annotated[ToolWording, BeforeValidator(_text_as_description)]] | None
    ) = Field(None, description="Shown in place of the server's own.")
    server_instructions: dict[str, str] | None = Field(
        None, description="By server, in place of its own. An empty text removes them."
    )


class GuidanceOptions(_Strict):
    skills: list[Path] = Field([], description="Folders, each a skill or a folder of skills.")
    instructions: list[Path] = Field([], description="Instruction files, such as an AGENTS.md.")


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


class BuiltinOptions(NativeToolOptions, WordingOptions, GuidanceOptions):
    system_prompt: str | None = Field(None, description="It goes before the servers' instructions.")
    instruction_files: bool | None = Field(
        None, description="Read the task's AGENTS.md or CLAUDE.md. Off unless set."
    )
    examples: list[Example] = Field([], description="Worked examples, sent as earlier turns.")
    temperature: float | None = Field(None, ge=0, description="Sent if the provider takes it.")
    top_p: float | None = Field(None, gt=0, le=1, description="Sent if the provider takes it.")
    max_tokens: int | None = Field(None, gt=0, description="Output tokens for each reply.")
    seed: int | None = Field(None, description="Sent if the provider takes it.")
    thinking_budget: int | None = Field(None, ge=1024, description="Anthropic only.")
    cache: bool | None = Field(None, description="Ask for prompt caching. On for Claude.")
    extra_body: dict[str, Any] | None = Field(None, description="Added to each request.")
    assistant: str | None = Field(None, description="For a suite: a profile's name or file.")
    date: Day | None = Field(None, description="For a suite: what the model is told today is.")
    distractors: Distractors | None = Field(None, description="For a suite: other tools to offer.")


class SealedOptions(WordingOptions, GuidanceOptions):
    """The options of every agent that runs in a sandbox."""

    pre: list[str] = Field([], description="Shell commands to run before the agent.")
    post: list[str] = Field([], description="Shell commands to run after it, if it ends by itself.")


class ProgramOptions(NativeToolOptions, SealedOptions):
    """The options of every agent that liftbench installs."""

    version: str | None = Field(
        None,
        pattern=r"^(latest|\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?)$",
        description="An exact version, or latest.",
    )
    instruction_files: bool = Field(True, description="Read the task's AGENTS.md or CLAUDE.md.")
    system_prompt: str | None = Field(None, description="Appended to the agent's own.")
    args: list[str] = Field([], description="More arguments for the agent's command.")

    @property
    def subscription(self) -> bool:
        return False

    @property
    def plugin_folders(self) -> list[Path]:
        return []

    def require_tool(self, name: str, option: str) -> None:
        if not self.has_tool(name):
            raise UsageError(f"{option} would have no effect without the native tool '{name}'")


class CliOptions(ProgramOptions):
    plugins: list[Path] = Field([], description="Folders, each a plugin.")
    defer_tools: bool | None = Field(
        None, description="Whether the agent may keep MCP tools behind a search tool."
    )
    login: Literal["gateway", "subscription"] = Field(
        "gateway", description="subscription hands the agent your login, unmetered."
    )

    @property
    def subscription(self) -> bool:
        return self.login == "subscription"

    @property
    def plugin_folders(self) -> list[Path]:
        return self.plugins

    @property
    def has_plugins(self) -> bool:
        """Whether the arm has plugins: its own, or some in the image that `args` or `pre` turn on."""
        by_command = any(re.search(r"\b(claude|codex|copilot) plugin\b", line) for line in self.pre)
        return bool(self.plugins) or by_command or self.has_flag("--plugin-dir")

    def has_flag(self, *flags: str) -> bool:
        return any(arg.partition("=")[0] in flags for arg in self.args)


class ClaudeCodeOptions(CliOptions):
    thinking_budget: int | None = Field(None, ge=1024, description="Tokens for each reply.")


class QwenCodeOptions(ProgramOptions):
    defer_tools: bool | None = Field(
        None, description="Whether the agent may keep MCP tools behind a search tool."
    )


class CodexOptions(CliOptions):
    login_file: Path | None = Field(None, description="The auth.json of a subscription.")


def check_effort(arm: Arm) -> None:
    """Raise UsageError if the arm's Claude model does not support the arm's effort.

    The CLIs drop a setting that a Claude model lacks, which would leave two arms the same.
    """
    if not arm.effort or (profile := _profile(arm)) is None:
        return
    if not profile.get("anthropic_supports_effort"):
        raise UsageError(f"{arm.model} has no effort levels that liftbench knows of")
    if not profile.get(f"anthropic_supports_{arm.effort}_effort", True):
        raise UsageError(f"{arm.model} has no effort '{arm.effort}'")


def check_thinking_budget(arm: Arm) -> None:
    if (_profile(arm) or {}).get("anthropic_disallows_budget_thinking"):
        raise UsageError(f"{arm.model} takes no thinking_budget; give it an effort")


def _profile(arm: Arm) -> Mapping[str, Any] | None:
    from pydantic_ai.profiles.anthropic import anthropic_model_profile

    assert arm.model
    _, claude, rest = arm.model.name.partition("claude-")  # Bedrock's names have a prefix.
    return anthropic_model_profile(claude + rest.replace(".", "-")) if claude else None
