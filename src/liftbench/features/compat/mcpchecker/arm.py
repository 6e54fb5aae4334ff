"""An eval file's agent, judge and servers, as the keys of an experiment file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from liftbench.config.document import YamlScalar, key_of
from liftbench.config.validation import validate
from liftbench.core.errors import UsageError
from liftbench.features.compat.mcpchecker.schema import (
    AgentFile,
    AgentReference,
    Config,
    JudgeSection,
    ServerEntry,
    ServersFile,
    read_named,
    unsupported,
)

_TOOL_LOOPS = ("llm-agent", "openai-agent", "openai-acp")


def at(place: YamlScalar, text: str) -> YamlScalar:
    """`text` as a YAML value with the file and line of `place`, which its errors will name."""
    return YamlScalar.at(text, place.origin, place.line)


def agent_keys(
    config: Config, environ: Mapping[str, str], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """The experiment's keys for the eval file's agent and its model.

    An agent or a model that a flag replaces need not be supported.
    """
    named = config.agent
    if not named and config.agentFile:  # Older files have this key.
        named = AgentReference(type=at(config.agentFile, "file"), path=config.agentFile)
    if not named:
        return {}
    try:
        kind, model = _built_in(named, "choose an agent with --agent")
    except UsageError:
        if "agent" in overrides:
            return {}
        raise
    agent = at(named.type, kind if kind == "claude-code" else "builtin")
    if "model" in overrides or overrides.get("agent", agent) != agent:
        return {"agent": agent}
    if kind == "claude-code":
        return {"agent": agent, "model": model}
    return {"agent": agent, **_model(named.type, model, environ, "-m")}


def judge_keys(judge: JudgeSection, environ: Mapping[str, str]) -> dict[str, Any]:
    """The keys `model`, `base_url` and `api_key_env`."""
    if judge.ref:
        kind, model = _built_in(judge.ref, "name a model with --judge-model")
        if kind == "claude-code":
            raise unsupported(judge.ref.type, "Claude Code as a judge", "use --judge-model")
        return _model(judge.ref.type, model, environ, "--judge-model")
    if not (names := judge.env):
        return {}
    for name in (names.baseUrlKey, names.modelNameKey):
        if not environ.get(name):
            raise name.error(f"the judge needs the variable {name}, or else --judge-model")
    model = at(names.modelNameKey, environ[names.modelNameKey])
    if ":" in model and not model.startswith("openai:"):
        return _model(model, model, environ, "--judge-model")
    url = at(names.baseUrlKey, environ[names.baseUrlKey])
    return _compatible(at(model, model.removeprefix("openai:")), url, names.apiKeyKey)


def _built_in(named: AgentReference, advice: str) -> tuple[str, YamlScalar | None]:
    kind, model = named.type, named.model
    if kind == "file" and named.path:
        path, data = read_named(named.path)
        for key in (key for key in ("commands", "acp") if data.get(key)):
            raise unsupported(key_of(data, key), f"agent with '{key}'", advice)
        data.pop("skills", None)  # It says where skills would go, and an eval with any is refused.
        builtin = validate(AgentFile, data, str(path)).builtin
        kind, model = builtin.type, builtin.model
    if (name := kind.removeprefix("builtin.")) not in ("claude-code", *_TOOL_LOOPS):
        raise unsupported(kind, f"agent type '{kind}'", advice)
    return name, model


def _model(
    near: YamlScalar, model: YamlScalar | None, environ: Mapping[str, str], flag: str
) -> dict[str, Any]:
    if not model:
        raise near.error(f"{near} needs a `model`, such as openai:gpt-4o")
    provider, _, name = model.partition(":") if ":" in model else ("openai", "", model)
    if provider not in ("openai", "anthropic"):
        raise unsupported(model, f"provider '{provider}'", f"name a model with {flag}")
    if provider == "anthropic" and environ.get("ANTHROPIC_USE_VERTEX") == "1":
        raise unsupported(model, "ANTHROPIC_USE_VERTEX", f"name a model with {flag}")
    if provider == "openai" and (url := environ.get("OPENAI_BASE_URL")):
        key = "OPENAI_API_KEY" if environ.get("OPENAI_API_KEY") else None
        return _compatible(at(model, name), at(model, url), key)
    return {"model": at(model, f"{provider}/{name}")}


def _compatible(model: YamlScalar, url: YamlScalar, key: str | None) -> dict[str, Any]:
    """The keys for a model at the user's own endpoint, where mcpchecker uses chat completions."""
    return {"model": at(model, f"openai-compatible/{model}"), "base_url": url, "api_key_env": key}


def server_keys(name: YamlScalar) -> dict[YamlScalar, dict[str, Any]]:
    path, data = read_named(name)
    entries = validate(ServersFile, data, str(path)).mcpServers
    return {key: _server(key, entry) for key, entry in entries.items() if not entry.disabled}


def _server(name: YamlScalar, entry: ServerEntry) -> dict[str, Any]:
    if not (entry.enableAllTools or entry.alwaysAllow):
        raise name.error(f"server '{name}' allows no tool; set enableAllTools or alwaysAllow")
    tools = None if entry.enableAllTools else entry.alwaysAllow
    if entry.url and entry.type != "stdio":
        return {"url": entry.url, "headers": entry.headers, "transport": "http", "tools": tools}
    if not entry.command:
        raise name.error(f"server '{name}' needs a command or a url")
    # mcpchecker starts it in the current folder, not in that of the file which names it.
    here = replace(entry.command.origin, folder=Path.cwd())
    command = YamlScalar.at(entry.command, here, entry.command.line)
    return {"command": command, "args": entry.args, "env": entry.env, "tools": tools}
