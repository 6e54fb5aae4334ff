"""The `options` of the coding CLIs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from liftbench.agents.options import NativeToolOptions, SealedOptions
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError


class CliOptions(NativeToolOptions, SealedOptions):
    version: str | None = Field(
        None,
        pattern=r"^(latest|\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?)$",
        description="An exact version, or latest.",
    )
    instruction_files: bool = Field(True, description="Read the task's AGENTS.md or CLAUDE.md.")
    plugins: list[Path] = Field([], description="Folders, each a plugin.")
    skills: list[Path] = Field([], description="Folders, each a skill or a folder of skills.")
    system_prompt: str | None = Field(None, description="Appended to the agent's own.")
    defer_tools: bool | None = Field(
        None, description="Whether the agent may keep MCP tools behind a search tool."
    )
    args: list[str] = Field([], description="More arguments for the agent's command.")
    login: Literal["gateway", "subscription"] = Field(
        "gateway", description="subscription hands the agent your login, unmetered."
    )

    @property
    def subscription(self) -> bool:
        return self.login == "subscription"

    @property
    def has_plugins(self) -> bool:
        """Whether the arm has plugins: its own, or some in the image that `args` or `pre` turn on."""
        by_command = any(re.search(r"\b(claude|codex|copilot) plugin\b", line) for line in self.pre)
        return bool(self.plugins) or by_command or self.has_flag("--plugin-dir")

    def has_flag(self, *flags: str) -> bool:
        return any(arg.partition("=")[0] in flags for arg in self.args)

    def require_tool(self, name: str, option: str) -> None:
        if not self.has_tool(name):
            raise UsageError(f"{option} would have no effect without the native tool '{name}'")


class ClaudeCodeOptions(CliOptions):
    thinking_budget: int | None = Field(None, ge=1024, description="Tokens for each reply.")


class CodexOptions(CliOptions):
    login_file: Path | None = Field(None, description="The auth.json of a subscription.")


def check_effort(arm: Arm) -> None:
    """The CLIs drop a setting that a Claude model lacks, which would leave two arms the same."""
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
