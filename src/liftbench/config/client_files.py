"""Reads the MCP servers out of another client's settings, as the keys of an experiment file."""

import io
import json
import re
import shlex
import tomllib
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from liftbench.core.errors import UsageError
from liftbench.core.reading import parse_json, read_text
from liftbench.core.text import map_text

_STRING = r'("(?:\\.|[^"\\\n])*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_SERVER_LIST_PATHS = (
    ("mcpServers",),
    ("servers",),  # VS Code's mcp.json
    ("mcp", "servers"),  # VS Code's settings.json
    ("mcp.servers",),
    ("settings", "mcp", "servers"),  # A .code-workspace file
    ("customizations", "vscode", "mcp", "servers"),  # devcontainer.json
    ("context_servers",),  # Zed
    ("mcp_servers",),  # Codex
    ("mcp",),  # opencode
)
_KEY_ALIASES = {
    "httpUrl": "url",  # Gemini CLI
    "serverUrl": "url",  # Windsurf
    "environment": "env",
    "http_headers": "headers",
    "includeTools": "tools",
    "enabled_tools": "tools",
    "excludeTools": "hide_tools",
    "disabledTools": "hide_tools",
    "disabled_tools": "hide_tools",
}
_STDIO_KEYS = {"command": str, "args": list, "env": dict, "cwd": str}
_REMOTE_KEYS = {"url": str, "headers": dict}
_COMMON_KEYS = {"tools": list, "hide_tools": list}
_SHAPES: dict[type, str] = {str: "text", list: "a list of text", dict: "names with their text"}
_TRANSPORT_KEYS = ("type", "transport", "transportType")
_CLIENTS_FOLDERS = (".vscode", ".cursor", ".gemini", ".zed", ".codex", ".roo", ".devcontainer")
_EDITORS_VARIABLES = {
    "${workspaceFolder}": ".",  # The server starts there.
    "${workspaceRoot}": ".",
    "${userHome}": "${HOME}",
    "${pathSeparator}": "/",
    "${/}": "/",
}


class _MalformedServerError(Exception):
    """One server's entry is malformed. The other servers can still be read."""


def project_folder(path: Path) -> Path:
    """Where a client starts this file's servers: the file's folder, or that above a client's own.

    A client's own folder is one such as `.cursor`.
    """
    folder = path.absolute().parent
    return folder.parent if folder.name in _CLIENTS_FOLDERS else folder


def read_servers(path: Path, notes: list[str]) -> dict[str, dict[str, Any]]:
    servers, faults = {}, []
    for name, entry in _entries(path).items():
        if isinstance(entry, dict) and (entry.get("disabled") or entry.get("enabled") is False):
            continue
        try:
            servers[name], left_out = _server(entry, project_folder(path))
        except _MalformedServerError as error:
            faults.append(f"server '{name}' {error}")
        else:
            notes += [f"Server {name}: '{key}' was not copied." for key in left_out]
    if not servers:
        raise UsageError(f"{path}: {faults[0] if faults else 'there is no enabled server in it'}")
    notes += [f"Left out: {fault}." for fault in faults]
    return servers


def variable_name(name: str) -> str:
    return name if re.fullmatch(r"[A-Z_][A-Z\d_]*", name) else re.sub(r"(?a)\W", "_", name).upper()


def _entries(path: Path) -> dict[str, Any]:
    data = _parsed(path)
    # Claude Code keeps the servers of each project in the user's ~/.claude.json.
    of_this_project = _at(data, ("projects", str(Path.cwd()), "mcpServers")) or {}
    found = next(filter(None, (_at(data, place) for place in _SERVER_LIST_PATHS)), {})
    if entries := {**found, **of_this_project}:
        return entries
    # A plugin's .mcp.json, like many a README, has the servers at its top.
    at_top = (_at(data, ()) or {}).values()
    if any(isinstance(each, dict) and ("command" in each or "url" in each) for each in at_top):
        return dict(data)
    raise UsageError(f"{path}: there is no `mcpServers` object with a server in it")


def _at(data: Any, keys: tuple[str, ...]) -> dict[str, Any] | None:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else None


def _parsed(path: Path) -> Any:
    text = read_text(path)
    if path.suffix.lower() == ".toml":
        try:
            return tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{path}: not valid TOML: {error}") from None
    # VS Code and Cursor allow comments and trailing commas.
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    text = _TRAILING_COMMA.sub(lambda found: found[1] or "", text)
    return parse_json(text.encode(), path, "valid JSON")


def _server(entry: Any, project: Path) -> tuple[dict[str, Any], list[str]]:
    """Returns the server's keys, and the client's keys that have no equivalent here."""
    given = entry.items() if isinstance(entry, dict) else ()
    keys = _with_plain_command(
        {_KEY_ALIASES.get(k) or str(k): value for k, value in given if value}
    )
    if not (keys.get("command") or keys.get("url")):
        raise _MalformedServerError("has neither a command nor a url")
    kinds = {str(keys.pop(key)).lower() for key in _TRANSPORT_KEYS if key in keys}
    is_remote = "url" in keys and not ("command" in keys and kinds <= {"stdio", "local"})
    shapes = {**(_REMOTE_KEYS if is_remote else _STDIO_KEYS), **_COMMON_KEYS}
    server = {key: _checked(key, keys.pop(key), shapes[key]) for key in shapes if key in keys}
    server = map_text(server, _with_our_variables)
    if is_remote:
        _connect_by_url(server, keys, is_sse="sse" in kinds)
    elif "envFile" in keys:
        server["env"] = {**_env_file(keys.pop("envFile"), project), **server.get("env", {})}
    return server, sorted(keys.keys() - {"enabled"})


def _with_plain_command(keys: dict[str, Any]) -> dict[str, Any]:
    command = keys.get("command")
    if isinstance(command, dict):  # Zed nests the command.
        inner = {"command" if key == "path" else key: v for key, v in command.items() if v}
        return {**keys, "command": None, **inner}
    # Cursor takes a whole command line, but a path may hold a space as well.
    if isinstance(command, str) and re.match(r"[\w.-]+ ", command) and "args" not in keys:
        try:
            command = shlex.split(command)
        except ValueError:
            raise _MalformedServerError("has a quote in its command that is never closed") from None
    if isinstance(command, list):  # opencode gives one list.
        return {**keys, "command": command[0], **({"args": command[1:]} if command[1:] else {})}
    return keys


def _checked(key: str, value: Any, shape: type) -> Any:
    items = value.values() if isinstance(value, dict) else value if shape is list else ()
    if not isinstance(value, shape) or any(isinstance(item, list | dict) for item in items):
        raise _MalformedServerError(f"must have {_SHAPES[shape]} in {key}")
    if isinstance(value, dict):
        return {name: _as_text(item) for name, item in value.items() if item is not None}
    return list(map(_as_text, value)) if isinstance(value, list) else value


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _with_our_variables(text: str) -> str:
    for theirs, ours in _EDITORS_VARIABLES.items():
        text = text.replace(theirs, ours)
    text = re.sub(r"\A(Bearer )?\$([A-Z_][A-Z\d_]*)\Z", r"\1${\2}", text)  # Gemini CLI
    text = re.sub(r"\$?\{env:(\w+)\}", r"${\1}", text)
    return re.sub(r"\$\{(?:env|input):([^{}]+)\}", lambda m: f"${{{variable_name(m[1])}}}", text)


def _connect_by_url(server: dict[str, Any], others: dict[str, Any], *, is_sse: bool) -> None:
    if not re.match(r"https?://|\$\{", server["url"].strip(), re.IGNORECASE):
        raise _MalformedServerError("has a url that starts with neither http:// nor https://")
    if is_sse:
        server["transport"] = "sse"
    if variable := others.pop("bearer_token_env_var", None):  # Codex
        server.setdefault("headers", {})["Authorization"] = f"Bearer ${{{variable}}}"


def _env_file(name: Any, project: Path) -> dict[str, str]:
    try:
        text = read_text(project / _with_our_variables(str(name)))
    except UsageError as error:
        raise _MalformedServerError(f"has an envFile that cannot be used: {error}") from None
    values = dotenv_values(stream=io.StringIO(text))
    return {key: value for key, value in values.items() if value is not None}
