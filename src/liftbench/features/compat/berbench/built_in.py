"""The tools that an evaluation can name, with BERBench's model keys and options."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from liftbench.features.compat.berbench.schema import Effects, ModelEntry, WorkflowStep
from liftbench.models.names import ALIASES

USE_BEDROCK = "CLAUDE_CODE_USE_BEDROCK"


@dataclass(frozen=True)
class Option:
    default: str | None
    values: Mapping[str, Effects]
    """Empty takes any value."""
    args: tuple[str, ...] = ()
    native: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By value: the agent's own options that carry it out."""
    is_count: bool = False


@dataclass(frozen=True)
class Tool:
    agent: str
    provider: str | None = None
    """None goes by each model's id."""
    models: Mapping[str, ModelEntry] = field(default_factory=dict)
    options: Mapping[str, Option] = field(default_factory=dict)
    version: str | None = None
    steps: tuple[WorkflowStep, ...] = ()


_EFFORTS = ["low", "medium", "high", "xhigh", "max"]
_BEFORE_XHIGH = [effort for effort in _EFFORTS if effort != "xhigh"]
_CLAUDES = {
    **dict.fromkeys(("sonnet-5", "opus-5", "fable-5", "opus-4-8", "opus-4-7"), _EFFORTS),
    **dict.fromkeys(("opus-4-6", "sonnet-4-6"), _BEFORE_XHIGH),
    **dict.fromkeys((name.removeprefix("claude-") for name in ALIASES.values()), _EFFORTS),
}
_GPTS = ("gpt-5.6-terra", "gpt-5.6-sol", "gpt-5.6-luna")
_REMOVE_INSTRUCTIONS = (
    r"find . -name .git -prune -o ! -type d \( -name CLAUDE.md -o -name AGENTS.md \) "
    "-exec rm -f {} +"
)


def _claudes(key: str = "{}", id: str = "claude-{}") -> dict[str, ModelEntry]:
    return {key.format(k): ModelEntry(id=id.format(k), effort=e) for k, e in _CLAUDES.items()}


def _gpts(efforts: list[str]) -> dict[str, ModelEntry]:
    return {name: ModelEntry(id=name, effort=efforts) for name in _GPTS}


def _removable(none: Effects, **native: Any) -> Option:
    return Option("default", {"default": Effects(), "none": none}, native={"none": native})


def _plain(*values: str, flag: str | None = None) -> Option:
    return Option(values[0], dict.fromkeys(values, Effects()), (flag, "{value}") if flag else ())


_CLAUDE_DOC = _removable(Effects(pre=[_REMOVE_INSTRUCTIONS]), instruction_files=False)
_UNREAD_DOC = _removable(Effects(), instruction_files=False)
_SOURCES = {"none": "", "project": "project", "all": "user,project,local"}
_CLAUDE_OPTIONS = {
    "project_doc": _CLAUDE_DOC,
    "agents_md": _CLAUDE_DOC,
    "user_settings": Option(
        "project",
        {name: Effects(args=["--setting-sources", each]) for name, each in _SOURCES.items()},
    ),
    "skills": _removable(Effects(args=["--disable-slash-commands"])),
    "system_prompt": _removable(Effects(args=["--system-prompt", ""])),
    "plugins": _removable(Effects()),  # A trial's home has none to take away.
    "max_turns": Option(None, {}, ("--max-turns", "{value}"), is_count=True),
}
_PROVIDER = Option(
    "anthropic", {"anthropic": Effects(), "bedrock": Effects(env={USE_BEDROCK: "1"})}
)
_CODEX_OPTIONS = {
    "project_doc": _UNREAD_DOC,
    "agents_md": _UNREAD_DOC,
    "sandbox": _plain("danger-full-access", "workspace-write", "read-only", flag="--sandbox"),
    "approval": _plain("never", "on-failure", "on-request", "untrusted"),
    "system_prompt": _removable(Effects(args=["-c", 'instructions=""'])),
}
_US_PROFILES = {
    "sonnet-4.6-us": ModelEntry(id="us.anthropic.claude-sonnet-4-6", effort=_BEFORE_XHIGH),
    "opus-4.6-us": ModelEntry(id="us.anthropic.claude-opus-4-6-v1", effort=_BEFORE_XHIGH),
}

TOOLS = {
    "claude-code": Tool(
        "claude-code",
        "anthropic",
        _claudes() | _claudes("bedrock/{}", "anthropic.claude-{}"),
        {**_CLAUDE_OPTIONS, "provider": _PROVIDER},
    ),
    "claude-code-bedrock": Tool("claude-code", "bedrock", _US_PROFILES, _CLAUDE_OPTIONS),
    "codex": Tool("codex", "openai", _gpts([*_EFFORTS, "ultra"]), _CODEX_OPTIONS),
    "copilot": Tool(
        "copilot", None, _claudes() | _gpts(_EFFORTS), {"custom_instructions": _UNREAD_DOC}
    ),
    "builtin": Tool("builtin", None, _claudes() | _gpts(_EFFORTS)),
    "reference": Tool("reference"),
    "noop": Tool("noop"),
}
