"""What `init` can offer: templates, the servers that clients know, models, and a server's data."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from liftbench.config.client_files import project_folder, read_servers
from liftbench.core.errors import UsageError
from liftbench.core.text import map_text
from liftbench.features.starter.experiment import ModelChoice
from liftbench.models.names import PROVIDERS
from liftbench.servers.named_paths import NamedPath, data_paths

TEMPLATES: dict[str, dict[str, Any]] = {
    "filesystem": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", "{workdir}"]},
    "memory": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"],
               "env": {"MEMORY_FILE_PATH": "{workdir}/memory.jsonl"}},
    "sequential-thinking": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-sequential-thinking"]},
    "time": {"command": "uvx", "args": ["mcp-server-time"]},
    "python": {"command": "python3", "args": ["server.py"]},
    "node": {"command": "node", "args": ["build/index.js"]},
    "http": {"url": "http://localhost:8000/mcp", "headers": {"Authorization": "Bearer ${MCP_TOKEN}"}},
}  # fmt: skip
BENCHMARK_OF_TEMPLATE = {"sequential-thinking": "gsm8k"}
"""A server that has no data and is meant to help with reasoning."""

_IN_A_PROJECT = (
    *(".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".gemini/settings.json"),
    *(".codex/config.toml", ".zed/settings.json", "opencode.json"),
)
_IN_THE_HOME = (
    *(".claude.json", ".cursor/mcp.json", ".codex/config.toml", ".gemini/settings.json"),
    *(
        ".codeium/windsurf/mcp_config.json",
        ".config/zed/settings.json",
        ".config/opencode/opencode.json",
    ),
    *(
        f"{folder}/{name}"
        for folder in ("Library/Application Support", ".config")
        for name in ("Claude/claude_desktop_config.json", "Code/User/mcp.json")
    ),
)
_MODEL_OF_PROVIDER = {
    "anthropic": "sonnet",
    "openai": "openai/gpt-5",
    "openrouter": "openrouter/openai/gpt-5",
    "gemini": "gemini/gemini-3.8-flash",
}
_LOCAL_PORTS = (11434, 1234, 8080)
"""The defaults of Ollama, LM Studio and llama.cpp."""
_MAX_MODELS_OF_AN_ENDPOINT = 8
_TABLE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".csv", ".tsv")


@dataclass(frozen=True)
class KnownServer:
    """A server that was found in an MCP client's config file."""

    name: str
    keys: dict[str, Any]
    file: Path
    project: Path
    notes: list[str]


def known_servers() -> list[KnownServer]:
    """The servers in the usual MCP clients' config files. A file that cannot be read has none."""
    files = {Path(name).absolute(): project_folder(Path(name)) for name in _IN_A_PROJECT}
    for name in _IN_THE_HOME:  # A client starts these in whichever project is open.
        files.setdefault(Path.home() / name, Path.cwd())
    found: list[KnownServer] = []
    for file in filter(Path.is_file, files):
        notes: list[str] = []
        with suppress(UsageError):
            for name, keys in read_servers(file, notes).items():
                own = [note for note in notes if note.startswith(f"Server {name}:")]
                if all(each.keys != keys for each in found):
                    found.append(KnownServer(name, keys, file, files[file], own))
    return found


def models_with_a_key(environ: Mapping[str, str]) -> dict[ModelChoice, str]:
    """A model for each provider whose key is set, with the variable that holds that key."""
    variables = {name: PROVIDERS[each].key_variable for each, name in _MODEL_OF_PROVIDER.items()}
    return {ModelChoice(n): variable for n, variable in variables.items() if environ.get(variable)}


def local_models() -> list[ModelChoice]:
    with ThreadPoolExecutor() as pool:
        return [each for found in pool.map(_models_at, _LOCAL_PORTS) for each in found]


def _models_at(port: int) -> list[ModelChoice]:
    """The first few models that an OpenAI-compatible server on this loopback port lists.

    Anything may listen on such a port, so it is sent no key, and any other answer means none.
    """
    import httpx2

    url = f"http://127.0.0.1:{port}/v1"
    with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
        listed = httpx2.get(f"{url}/models", timeout=1, trust_env=False).json()["data"]
        names = [name for each in listed if "embed" not in (name := str(each["id"])).lower()]
        return [
            ModelChoice(f"openai-compatible/{n}", url) for n in names[:_MAX_MODELS_OF_AN_ENDPOINT]
        ]
    return []


def named_data(keys: Mapping[str, Any], project: Path) -> Iterator[NamedPath]:
    """The files and folders that a server's settings point it at, and that exist."""
    folder = project / os.path.expanduser(keys.get("cwd", ""))  # noqa: PTH111
    program, args, env = Path(keys.get("command", "")), keys.get("args", []), keys.get("env", {})
    found = data_paths(program, args, env, folder, is_package=program.name in ("npx", "uvx"))
    return (each for each in found if each.path.exists())


def has_tables(path: Path) -> bool:
    paths = path.glob("*") if path.is_dir() else [path]
    return any(each.suffix.lower() in _TABLE_SUFFIXES for each in paths)


def is_data_file(path: Path) -> bool:
    """Whether the path is a file whose suffix marks it as a table, a database or JSON Lines.

    Other files and folders may be a server's settings or code, or all of the user's home.
    """
    return path.is_file() and path.suffix.lower() in (*_TABLE_SUFFIXES, ".jsonl")


def pointed_at_state(keys: dict[str, Any], project: Path, state: Path) -> dict[str, Any]:
    """The server with each trial's copy in place of the data itself."""
    root = state.resolve() if state.is_dir() else state.resolve().parent
    words = {
        each.word: each.with_path(Path("{state}", each.path.resolve().relative_to(root)))
        for each in named_data(keys, project)
        if each.path.resolve().is_relative_to(state.resolve())
    }

    def pointed(word: str) -> str:
        return words.get(word, word).replace("{workdir}", "{state}")

    return keys | {key: map_text(keys[key], pointed) for key in ("args", "env") if key in keys}
