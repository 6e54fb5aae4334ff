"""The agents that an evaluation can name, which BERBench calls tools, and their overlays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from liftbench.config import document
from liftbench.config.document import YamlScalar, key_of
from liftbench.config.validation import validate
from liftbench.core.errors import suggest
from liftbench.features.compat.berbench.schema import (
    ModelEntry,
    OptionEffects,
    OptionEntry,
    ToolFile,
    WorkflowStep,
)
from liftbench.features.repository.project import Project
from liftbench.models.names import ALIASES

USE_BEDROCK = "CLAUDE_CODE_USE_BEDROCK"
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
_SOURCES = {"none": "", "project": "project", "all": "user,project,local"}
_US_PROFILES = {
    "sonnet-4.6-us": ModelEntry(id="us.anthropic.claude-sonnet-4-6", effort=_BEFORE_XHIGH),
    "opus-4.6-us": ModelEntry(id="us.anthropic.claude-opus-4-6-v1", effort=_BEFORE_XHIGH),
}
_REFUSED_KEYS = ("install", "invoke", "auth", "network", "artifacts")
_OVERLAY_KEYS = ("extends", "version", "models", "options")


@dataclass(frozen=True)
class ToolOption:
    default: str | None
    values: Mapping[str, OptionEffects]
    """If this is empty, any value is accepted."""
    args: tuple[str, ...] = ()
    native: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each value, the agent's own options that have its effect."""
    is_count: bool = False


@dataclass(frozen=True)
class ToolDefinition:
    agent: str
    provider: str | None = None
    """If None, the provider is taken from each model's id."""
    models: Mapping[str, ModelEntry] = field(default_factory=dict)
    options: Mapping[str, ToolOption] = field(default_factory=dict)
    version: str | None = None
    steps: tuple[WorkflowStep, ...] = ()


def _claudes(key: str = "{}", id: str = "claude-{}") -> dict[str, ModelEntry]:
    return {key.format(k): ModelEntry(id=id.format(k), effort=e) for k, e in _CLAUDES.items()}


def _gpts(efforts: list[str]) -> dict[str, ModelEntry]:
    return {name: ModelEntry(id=name, effort=efforts) for name in _GPTS}


def _removable(none: OptionEffects, **native: Any) -> ToolOption:
    return ToolOption(
        "default", {"default": OptionEffects(), "none": none}, native={"none": native}
    )


def _plain(*values: str, flag: str | None = None) -> ToolOption:
    return ToolOption(
        values[0], dict.fromkeys(values, OptionEffects()), (flag, "{value}") if flag else ()
    )


_CLAUDE_DOC = _removable(OptionEffects(pre=[_REMOVE_INSTRUCTIONS]), instruction_files=False)
_UNREAD_DOC = _removable(OptionEffects(), instruction_files=False)
_CLAUDE_OPTIONS = {
    "project_doc": _CLAUDE_DOC,
    "agents_md": _CLAUDE_DOC,
    "user_settings": ToolOption(
        "project",
        {name: OptionEffects(args=["--setting-sources", each]) for name, each in _SOURCES.items()},
    ),
    "skills": _removable(OptionEffects(args=["--disable-slash-commands"])),
    "system_prompt": _removable(OptionEffects(args=["--system-prompt", ""])),
    "plugins": _removable(OptionEffects()),  # A trial's home has no plugins to remove.
    "max_turns": ToolOption(None, {}, ("--max-turns", "{value}"), is_count=True),
}
_PROVIDER = ToolOption(
    "anthropic", {"anthropic": OptionEffects(), "bedrock": OptionEffects(env={USE_BEDROCK: "1"})}
)
_CODEX_OPTIONS = {
    "project_doc": _UNREAD_DOC,
    "agents_md": _UNREAD_DOC,
    "sandbox": _plain("danger-full-access", "workspace-write", "read-only", flag="--sandbox"),
    "approval": _plain("never", "on-failure", "on-request", "untrusted"),
    "system_prompt": _removable(OptionEffects(args=["-c", 'instructions=""'])),
}

TOOLS = {
    "claude-code": ToolDefinition(
        "claude-code",
        "anthropic",
        _claudes() | _claudes("bedrock/{}", "anthropic.claude-{}"),
        {**_CLAUDE_OPTIONS, "provider": _PROVIDER},
    ),
    "claude-code-bedrock": ToolDefinition("claude-code", "bedrock", _US_PROFILES, _CLAUDE_OPTIONS),
    "codex": ToolDefinition("codex", "openai", _gpts([*_EFFORTS, "ultra"]), _CODEX_OPTIONS),
    "copilot": ToolDefinition(
        "copilot", None, _claudes() | _gpts(_EFFORTS), {"custom_instructions": _UNREAD_DOC}
    ),
    "builtin": ToolDefinition("builtin", None, _claudes() | _gpts(_EFFORTS)),
    "reference": ToolDefinition("reference"),
    "noop": ToolDefinition("noop"),
}


def yaml_files(folder: Path) -> list[Path]:
    found = folder.iterdir() if folder.is_dir() else ()
    return sorted(p for p in found if p.suffix in (".yaml", ".yml") and p.name[0] != ".")


def read_tools(project: Project) -> dict[str, ToolDefinition]:
    tools = dict(TOOLS)
    for folder in (project.user_folder / "tools", project.tools_folder):
        seen: dict[str, Path] = {}
        for path in yaml_files(folder):
            file = _read(path)
            if (other := seen.setdefault(file.tool, path)) != path:
                raise file.tool.error(f"{other} defines '{file.tool}' too")
            is_workflow = file.type or file.kind == "Workflow"
            tools[str(file.tool)] = _workflow(file) if is_workflow else _overlaid(file, tools)
    return tools


def find_tool(name: YamlScalar, tools: dict[str, ToolDefinition]) -> ToolDefinition:
    if name not in tools:
        raise name.error(f"there is no tool '{name}'; {suggest(name, tools)}")
    return tools[name]


def _read(path: Path) -> ToolFile:
    data = document.read_file(path)
    for key in (key_of(data, name) for name in _REFUSED_KEYS if name in data):
        raise key.error(
            f"a tool's file cannot set '{key}'; to run a command of your own, "
            "put it under `agents:` in an experiment file"
        )
    return validate(ToolFile, data, str(path))


def _workflow(file: ToolFile) -> ToolDefinition:
    name = file.tool
    if name in TOOLS:
        raise name.error(f"'{name}' is a built-in tool; give the workflow another name")
    if not file.steps:
        raise name.error(f"the workflow '{name}' has no steps")
    for key in (key for key in _OVERLAY_KEYS if getattr(file, key)):
        raise name.error(f"a workflow cannot have '{key}'; its steps' tools have")
    return ToolDefinition(str(name), steps=tuple(file.steps))


def _overlaid(file: ToolFile, tools: dict[str, ToolDefinition]) -> ToolDefinition:
    name = file.tool
    if file.steps:
        raise name.error("a tool with steps needs `type: workflow`")
    if name not in TOOLS:
        raise name.error(f"there is no built-in tool '{name}' to extend; {suggest(name, TOOLS)}")
    below = tools[name]
    return replace(
        below,
        version=file.version or below.version,
        models={**below.models, **{str(key): entry for key, entry in file.models.items()}},
        options={
            **below.options,
            **{key: _option(key, each) for key, each in file.options.items()},
        },
    )


def _option(name: YamlScalar, entry: OptionEntry) -> ToolOption:
    if not (entry.values or entry.args):
        raise name.error(f"the option '{name}' needs values")
    if entry.values and entry.default and entry.default not in entry.values:
        hint = suggest(entry.default, entry.values)
        raise entry.default.error(f"the default '{entry.default}' is not among the values; {hint}")
    values = {str(value): effects for value, effects in entry.values.items()}
    return ToolOption(entry.default, values, tuple(entry.args))
