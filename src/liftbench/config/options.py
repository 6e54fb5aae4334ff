"""An arm's `options`, checked against its agent's own schema."""

from pathlib import Path
from typing import Any, get_args

from liftbench.agents import Agent
from liftbench.config.document import YamlScalar, typed
from liftbench.config.layers import merge
from liftbench.config.schema import ArmSection, ExperimentFile
from liftbench.config.validation import validate
from liftbench.core.errors import UsageError


def options_of(
    name: str,
    agent: Agent,
    file: ExperimentFile,
    section: ArmSection,
    known_to_some_arm: set[str],
    file_name: str,
) -> dict[str, Any]:
    fields = agent.options.model_fields if agent.options else {}
    shared: dict[str, Any] = {
        key: value
        for key, value in file.options.items()
        if key in fields or key not in known_to_some_arm
    }
    written = merge(shared, {key: value for key, value in section.options.items()})  # noqa: C416
    if agent.options is None:
        return {}
    data = {
        key: _paths(value) if key in fields and _takes_paths(fields[key].annotation) else value
        for key, value in _for_schema(written).items()
    }
    if file.thinking_budget and "thinking_budget" in fields:
        data.setdefault("thinking_budget", file.thinking_budget)
    if file.claude_code_version and name == "claude-code":
        data.setdefault("version", file.claude_code_version)
    options = validate(agent.options, data, file_name, written).model_dump(mode="json")
    _add_from_servers(options, section, name)
    return {key: value for key, value in options.items() if value not in (None, [])}


def _add_from_servers(options: dict[str, Any], section: ArmSection, agent: str) -> None:
    """mcpbr writes these two under the server."""
    for server in section.mcp_servers.values():
        if denied := server.disallowed_native_tools:
            own = _existing(options, "disallowed_native_tools", agent) or []
            options["disallowed_native_tools"] = [*own, *denied]
        if extra := server.system_prompt_append:
            before = _existing(options, "system_prompt", agent)
            options["system_prompt"] = f"{before}\n\n{extra}" if before else extra


def _existing(options: dict[str, Any], key: str, agent: str) -> Any:
    if key not in options:
        raise UsageError(f"the agent {agent} cannot be given {key}")
    return options[key]


def _takes_paths(annotation: Any) -> bool:
    return annotation is Path or any(map(_takes_paths, get_args(annotation)))


def _paths(value: Any) -> Any:
    if isinstance(value, list):
        return [_paths(item) for item in value]
    if isinstance(value, YamlScalar) and not value.path().exists():
        raise value.error(f"there is no {value.path()}")
    return value.path() if isinstance(value, YamlScalar) else value


def _for_schema(value: Any) -> Any:
    """Free-form parts get YAML's own types; the schema types the rest."""
    if isinstance(value, list):
        return [_for_schema(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: typed(item) if key in ("arguments", "extra_body") else _for_schema(item)
        for key, item in value.items()
    }
