"""OpenAI's Codex CLI."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from liftbench.agents.clis.cli import Cli, Login
from liftbench.agents.clis.packages import NpmPackage, plugin_name
from liftbench.agents.clis.session import (
    CliCommand,
    CliError,
    CliSession,
    Event,
    events_in,
    tokens_in,
)
from liftbench.agents.options import CodexOptions
from liftbench.core.arm import Arm
from liftbench.core.errors import TrialError, UsageError, describe
from liftbench.core.journal import Usage
from liftbench.core.sandbox import Platform
from liftbench.core.task import Task
from liftbench.sandboxes import files

# Codex has no list of tools to narrow, only a setting for each kind.
_SWITCHES = {
    "shell": "features.shell_tool",
    "view_image": "features.view_image",
    "image_generation": "features.image_generation",
    "subagents": "agents.enabled",
    "goals": "features.goals",
    "update_plan": "tools.update_plan.enabled",
}
# These tools can be turned off only by a field in its catalog of models.
_CATALOG_SWITCHES: dict[str, Mapping[str, Any]] = {
    "apply_patch": {"apply_patch_tool_type": None},
    "extras": {"experimental_supported_tools": []},
}
_QUIET = {
    "check_for_update_on_startup": False,
    "analytics.enabled": False,
    "features.apps": False,  # Apps are the connectors of a subscription's account.
    "features.api_key_model_discovery": False,  # It waits 5 s for a list that is not there.
    "features.unbounded_connection_retries": False,  # An outage would look like a slow agent.
}
# Codex takes plugins only from a marketplace, so the arm's are made into one.
MARKET = "arm"
_PLACES = (".codex-plugin", ".claude-plugin")
_SERVERS = ".mcp.json"
SANDBOX_FLAGS = ("-s", "--sandbox")
NO_OWN_SANDBOX = "Codex's own sandbox cannot start inside the trial's"
_USAGE_KEYS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")


class CodexSession(CliSession[CodexOptions]):
    folder_name, folder_variable = ".codex", "CODEX_HOME"
    usage_path = "sessions"
    _completed = False

    async def prepare(self) -> CliCommand:
        options, arm = self.options, self.job.arm
        config = {
            **_QUIET,
            **self._endpoint(),
            **await self._tools(),
            "model": self.model.name,
            "model_reasoning_effort": arm.effort,
            "agents.default_subagent_model": arm.other_models[0].name if arm.other_models else None,
            "developer_instructions": options.system_prompt,
            "project_doc_max_bytes": None if options.instruction_files else 0,
            "features.plugins": options.has_plugins,
            "mcp_servers": self._mcp_config(),
        }
        await self.write("config.toml", "".join(f"{line}\n" for line in _toml(config)))
        if options.plugins:
            await self._add_plugins()
        if options.login_file:
            await self.write("auth.json", _read_login(options.login_file))
            env = {"SSL_CERT_FILE": self.ca_roots}
        else:
            env = {"CODEX_API_KEY": self.gateway.token}
        args = ["exec", "--json", "--strict-config", "--skip-git-repo-check"]
        args += ["--dangerously-bypass-hook-trust"] if options.has_plugins else []
        return CliCommand([*args, "--dangerously-bypass-approvals-and-sandbox"], env)

    def message_args(self) -> list[str]:
        self._completed = False
        return ["resume", self.session_id, "-"] if self.session_id else []

    def _endpoint(self) -> dict[str, Any]:
        if self.options.subscription:
            return {}
        provider = {
            # Under this name its requests are those that it would send to OpenAI itself.
            "name": "OpenAI" if self.model.provider == "openai" else self.model.provider,
            "base_url": f"{self.gateway.url}/v1",
            "env_key": "CODEX_API_KEY",
            "wire_api": "responses",
            "request_max_retries": 1,  # The gateway retries failed calls.
        }
        return {"model_provider": "gateway", "model_providers.gateway": provider}

    async def _tools(self) -> dict[str, Any]:
        has = self.options.has_tool
        config: dict[str, Any] = {key: False for tool, key in _SWITCHES.items() if not has(tool)}
        config["web_search"] = "live" if self.web and has("web_search") else "disabled"
        if not has("extras"):
            config["features.sleep_tool"] = False
            config["tools.experimental_request_user_input.enabled"] = False
        if changes := [fields for tool, fields in _CATALOG_SWITCHES.items() if not has(tool)]:
            catalog = json.loads(await self._codex("debug", "models", "--bundled"))
            for model in catalog["models"]:
                for fields in changes:
                    model.update(fields)
            config["model_catalog_json"] = await self.write("catalog.json", catalog)
        return config

    def _mcp_config(self) -> dict[str, Any]:
        return {
            name: {
                "url": server.url,
                "http_headers": server.headers,
                # Without this, a server that starts slowly is left out without a word.
                "required": True,
                "startup_timeout_sec": server.start_seconds,
                "tool_timeout_sec": server.call_seconds,
                "omit_tools_from": ["deferred"] if self.options.defer_tools is False else None,
            }
            for name, server in self.servers.items()
        }

    async def _add_plugins(self) -> None:
        shared = self.shared_folder_of("plugins")
        assert shared
        await self.copy_in("plugins", f"{self.folder}/{MARKET}")
        for name, content in market_files(shared.folder).items():
            await self.write(f"{MARKET}/{name}", content)
        await self._codex("plugin", "marketplace", "add", f"{self.folder}/{MARKET}")
        for plugin in self.options.plugins:
            await self._codex("plugin", "add", f"{name_of(shared.folder / plugin.name)}@{MARKET}")

    async def _codex(self, *args: str) -> bytes:
        outcome = await self.step([self.program, *args])
        files.require(outcome, f"codex {' '.join(args)}")
        return outcome.stdout

    def read(self, event: Event) -> None:
        match event:
            case {"type": "thread.started", "thread_id": thread}:
                self.session_id = thread
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                self.replied(text)
            case {"type": "item.completed", "item": {"type": "error", "message": message}}:
                if message.startswith("Model metadata for"):
                    self.job.journal.flags.add("unknown_model")
                elif re.search("code.mode.host", message, re.IGNORECASE):
                    # It would go on without a working tool, and exit with 0.
                    self.gateway.end(TrialError("sandbox_error", message))
            case {"type": "turn.completed"}:
                self._completed, self.fault = True, None
            case {"type": "turn.failed", "error": {"message": message}}:
                # For a status of 400 it prints only the response's body.
                if message.startswith("{"):
                    self.fault = CliError(message, 400)
                else:
                    status = re.search(r"(?:unexpected|last) status:? (\d{3})", message)
                    self.fault = CliError(message, int(status[1]) if status else None)

    def read_stderr(self, text: str) -> None:
        if found := re.search(r"(required MCP servers? failed|MCP server unavailable).*", text):
            raise TrialError("server_start", f"the agent reports: {found[0]}")

    async def own_usage(self) -> tuple[Usage, bool]:
        """The usage is read from its logs, since the closing event leaves subagents out."""
        search = ["grep", "-rhF", '"type":"token_usage_record"', f"{self.folder}/sessions"]
        # A subagent's log may begin with a copy of its parent's.
        calls = {
            record["payload"]["response_id"]: record["payload"]["usage"]
            for record in events_in((await self.step(search)).stdout)
            if record["type"] == "token_usage_record"
        }
        tokens = tokens_in(calls.values(), _USAGE_KEYS, input_has_cache=True)
        return Usage(tokens, None, len(calls)), self._completed and bool(calls)


def name_of(plugin: Path) -> str:
    return plugin_name(plugin, _PLACES)


def market_files(plugins: Path) -> dict[str, dict[str, Any]]:
    """The files that turn a copy of this folder of plugins into a marketplace, by their paths."""
    folders = sorted(plugins.iterdir())
    listed = [{"name": name_of(folder), "source": f"./{folder.name}"} for folder in folders]
    changed = {".claude-plugin/marketplace.json": {"name": MARKET, "plugins": listed}}
    for folder in folders:
        for name in (_SERVERS, *(f"{place}/plugin.json" for place in _PLACES)):
            if content := _with_servers_required(folder / name):
                changed[f"{folder.name}/{name}"] = content
    return changed


def _with_servers_required(path: Path) -> dict[str, Any] | None:
    """Mark a plugin's servers as required, or Codex would silently go on without a dead one."""
    with suppress(FileNotFoundError, ValueError, AttributeError, TypeError):
        content: dict[str, Any] = json.loads(path.read_bytes())
        servers = content.get("mcpServers", content if path.name == _SERVERS else {})
        for server in servers.values():
            server["required"] = True
        return content if servers else None
    return None


def _toml(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Write a table as TOML lines with dotted keys. A value of None is left out."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _toml(value, f"{prefix}{key}.")
        elif value is not None:
            written = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
            yield f"{prefix}{key} = {written}"


def _read_login(path: Path) -> dict[str, Any]:
    """Read a ChatGPT login's auth.json, without its refresh token.

    That token's first use in a sandbox would end the user's own login.
    """
    try:
        tokens = json.loads(path.read_bytes())["tokens"]
        kept = {name: tokens[name] for name in ("access_token", "id_token", "account_id")}
    except OSError as error:
        raise UsageError(f"login_file: {describe(error)}") from error
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"login_file: {path} is not the auth.json of a ChatGPT login") from None
    now = datetime.now(UTC).isoformat()
    return {"auth_mode": "chatgpt", "tokens": {**kept, "refresh_token": ""}, "last_refresh": now}


def _login_tokens(arm: Arm) -> list[str]:
    if path := arm.options.get("login_file"):
        return [_read_login(Path(path))["tokens"][name] for name in ("access_token", "id_token")]
    return []


def _build(platform: Platform, version: str) -> str:
    # The build is static, so it suits any libc.
    return f"@openai/codex@{version}-{platform.os}-{platform.cpu}"


def _arrange(unpacked: Path) -> Path:
    # The whole folder is kept, since Codex runs the other programs in it.
    (target,) = (unpacked / "vendor").iterdir()
    return target


def _check(arm: Arm, options: CodexOptions, tasks: Sequence[Task]) -> None:
    if options.subscription != bool(options.login_file):
        raise UsageError("for codex, login: subscription and login_file go together")
    if options.has_flag(*SANDBOX_FLAGS):
        raise UsageError(f"args cannot choose a sandbox: {NO_OWN_SANDBOX}")
    if options.login_file:
        _read_login(options.login_file)
    for plugin in options.plugins:
        name_of(plugin)
    if options.skills:
        options.require_tool("shell", "skills")  # Codex reads a skill with a shell command.


CODEX = Cli(
    name="codex",
    summary="OpenAI's Codex CLI, in the sandbox",
    package=NpmPackage("@openai/codex", "0.177.3", _build, "bin/codex", _arrange),
    options=CodexOptions,
    session=CodexSession,
    providers=("azure", "ollama", "openai", "openai-compatible", "openrouter"),
    efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"),
    native_tools=(*_SWITCHES, *_CATALOG_SWITCHES),
    web_tools=("web_search",),
    login=Login(("chatgpt.com:443",), ("openai",), secrets=_login_tokens),
    check_more=_check,
).agent()
