"""GitHub's Copilot CLI."""

import json
import mmap
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from liftbench.agents import Job
from liftbench.agents.clis.cli import Cli, Login
from liftbench.agents.clis.packages import NpmPackage, plugin_name
from liftbench.agents.clis.session import CliCommand, CliError, CliSession, Event, tokens_in
from liftbench.agents.options import CliOptions, check_effort
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError
from liftbench.core.journal import Usage
from liftbench.core.sandbox import Platform
from liftbench.core.task import Task
from liftbench.sandboxes import files
from liftbench.sandboxes.tars import tarfile

_TOOLS = (
    "bash", "read_bash", "stop_bash", "list_bash", "view", "create", "edit", "apply_patch", "grep",
    "rg", "glob", "skill", "sql", "session_store_sql", "task", "read_agent", "list_agents",
    "write_agent", "fetch_copilot_cli_documentation", "semantic_code_search",
)  # fmt: skip
_WEB_TOOLS = ("web_fetch", "web_search")
_ALWAYS = (
    "--output-format=json",
    "--allow-all",
    "--no-ask-user",
    "--no-auto-update",
    "--no-remote-export",
    "--disable-client-telemetry",
    "--disable-builtin-mcps",
    "--allow-all-mcp-server-instructions",
)
_MANIFESTS = (".plugin", ".", ".github/plugin", ".claude-plugin")
_USAGE_KEYS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
_UNPACKED = "unpacked/package"
# The name of an asset in a Node executable, its length, and the start of a gzip stream.
_ARCHIVE = re.compile(rb"copilot\.tgz.{8}(\x1f\x8b\x08)", re.DOTALL)


class CopilotSession(CliSession[CliOptions]):
    folder_name, folder_variable = ".copilot", "COPILOT_HOME"
    instructions_name = "copilot-instructions.md"
    usage_path = "usage.json"

    def __init__(self, job: Job, options: CliOptions, package: NpmPackage) -> None:
        super().__init__(job, options, package)
        self._replies = 0
        self._known_servers: set[str] = set()

    async def prepare(self) -> CliCommand:
        options = self.options
        args = [*_ALWAYS, *self._tools(), *(f"--plugin-dir={path}" for path in self.plugins)]
        args += ["--additional-mcp-config", f"@{await self.write('mcp.json', self._mcp_config())}"]
        if effort := self.job.arm.effort:
            args += ["--reasoning-effort", effort]
        if not options.instruction_files:
            args.append("--no-custom-instructions")
        if options.system_prompt:
            texts = filter(None, [options.system_prompt, self.job.guidance.instructions_text])
            await self.write(self.instructions_name, "\n\n".join(texts))
        args += ["--usage-output-file", f"{self.folder}/usage.json"]
        # It does not start without CA roots, even for plain HTTP.
        env = {"SSL_CERT_FILE": self.ca_roots, **self._endpoint()}
        env |= _point_at_unpacked(self.job.agent_install.shared_folders[0].folder, self.shared)
        return CliCommand(args, env)

    def message_args(self) -> list[str]:
        return [f"--resume={self.session_id}"] if self.session_id else []

    def _endpoint(self) -> dict[str, str]:
        # Its catalog, which picks the prompt and limits, writes the version 5-5 as 5.5.
        name = self.model.name.removeprefix("anthropic/").removeprefix("openai/")
        listed = re.sub(r"^(claude-[a-z]+-\d+)-(\d\d?)(-\d{8})?$", r"\1.\2", name)
        if self.options.subscription:
            return {"COPILOT_MODEL": listed}
        messages = self.model.provider == "anthropic"
        env = {
            "COPILOT_OFFLINE": "false" if self.web else "true",  # Offline, it has no web tools.
            "COPILOT_PROVIDER_TYPE": "anthropic" if messages else "openai",
            "COPILOT_PROVIDER_BASE_URL": self.gateway.url if messages else f"{self.gateway.url}/v1",
            "COPILOT_PROVIDER_API_KEY": self.gateway.token,
            "COPILOT_PROVIDER_MODEL_ID": listed,
            "COPILOT_PROVIDER_WIRE_MODEL": self.model.name,
        }
        if self.model.provider in ("openai", "azure"):
            env["COPILOT_PROVIDER_WIRE_API"] = "responses"
        return env

    def _tools(self) -> list[str]:
        options = self.options
        denied = [*options.disallowed_native_tools]
        if options.subscription and not self.web:
            denied += _WEB_TOOLS
        if (kept := options.kept_tools) is not None:  # This list, if given, is all that counts.
            return ["--available-tools", "mcp:*", *(name for name in kept if name not in denied)]
        return ["--excluded-tools", *denied] if denied else []

    def _mcp_config(self) -> dict[str, Any]:
        defer = self.options.defer_tools
        if defer is None:
            defer = self.options.kept_tools != []
        servers = {
            name: {
                "type": "http",
                "url": server.url,
                "headers": server.headers,
                "tools": ["*"],
                "timeout": 1000 * max(server.start_seconds, server.call_seconds),
                "deferTools": "auto" if defer else "never",
            }
            for name, server in self.servers.items()
        }
        return {"mcpServers": servers}

    def read(self, event: Event) -> None:
        data = event.get("data", {})
        match event.get("type"):
            case "session.mcp_server_tools_loaded":
                self._known_servers.add(data["serverName"])
            case "session.mcp_servers_loaded" if not self.has_replied:
                self.check_servers(list(filter(self._must_be_connected, data["servers"])))
            case "assistant.message":
                self._replies, self.has_replied = self._replies + 1, True
                if not (event.get("agentId") or data.get("parentToolCallId")):
                    self.fault = None
                    self.replied(data["content"])
            case "result":
                self.session_id = event.get("sessionId")
            case "session.error" if not event.get("agentId"):
                self.fault = CliError(data["message"], data.get("statusCode"))

    def _must_be_connected(self, server: Event) -> bool:
        """Whether the server must be connected by now. Copilot's built-in ones are disabled.

        Started again, Copilot offers a server's tools from its cache while it is still connecting.
        """
        is_cached = server["status"] == "pending" and server["name"] in self._known_servers
        return server["status"] != "disabled" and not is_cached

    async def own_usage(self) -> tuple[Usage, bool]:
        """Read the whole session's usage from usage.json, which Copilot writes only as it exits."""
        outcome = await files.read_file(self.sandbox, f"{self.folder}/usage.json")
        if not outcome.ok:
            return Usage(cost_usd=None, replies=self._replies), False
        totals = [model["usage"] for model in json.loads(outcome.stdout)["modelMetrics"].values()]
        tokens = tokens_in(totals, _USAGE_KEYS, input_has_cache=True)
        return Usage(tokens, None, self._replies), True


def _build(platform: Platform, version: str) -> str:
    musl = "musl" if platform.libc == "musl" else ""
    return f"@github/copilot-{platform.os}{musl}-{platform.cpu}@{version}"


def _arrange(unpacked: Path) -> Path:
    """Unpack once the 235 MB that Copilot would unpack in every trial.

    That is done without running it, since the build may be for another platform.
    """
    with (unpacked / "copilot").open("rb") as program:
        with mmap.mmap(program.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = next((found.start(1) for found in _ARCHIVE.finditer(content)), None)
        if start is not None:  # A build of another layout is left to unpack itself.
            program.seek(start)
            with tarfile.open(fileobj=program, mode="r|gz") as tar:
                tar.extractall((unpacked / _UNPACKED).parent, filter="data")
    return unpacked


def _point_at_unpacked(build: Path, inside: str) -> dict[str, str]:
    return {"COPILOT_CLI_DIST_DIR": f"{inside}/{_UNPACKED}"} if (build / _UNPACKED).is_dir() else {}


def _check(arm: Arm, options: CliOptions, tasks: Sequence[Task]) -> None:
    check_effort(arm)
    if arm.other_models:
        raise UsageError("copilot cannot be pointed at other_models; its subagents use the arm's")
    if options.system_prompt and not options.instruction_files:
        raise UsageError("copilot takes system_prompt as an instruction file, so they must be on")
    if options.instructions and not options.instruction_files:
        raise UsageError("copilot reads no instructions at all with instruction_files: false")
    if options.subscription and any(task.is_repository for task in tasks):
        raise UsageError(
            "copilot's subscription needs GitHub's API, where the answer to a repository task "
            "may be read; use an API key"
        )
    for plugin in options.plugins:  # Copilot passes over a broken plugin without a word.
        plugin_name(plugin, _MANIFESTS)
    if options.skills:
        options.require_tool("skill", "skills")


COPILOT = Cli(
    name="copilot",
    summary="GitHub's Copilot CLI, in the sandbox",
    package=NpmPackage("@github/copilot", "1.0.102", _build, "copilot", _arrange),
    options=CliOptions,
    session=CopilotSession,
    providers=("anthropic", "azure", "ollama", "openai", "openai-compatible", "openrouter"),
    efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max"),
    native_tools=_TOOLS,
    web_tools=_WEB_TOOLS,
    login=Login(
        ("api.github.com:443", "*.githubcopilot.com:443"),
        ("anthropic", "openai"),
        "COPILOT_GITHUB_TOKEN",
    ),
    check_more=_check,
    start_variables=_point_at_unpacked,
    # Its loader answers the second in a tenth of the time. A build that lacks it stops at the first.
    version_flags=("--version", "--binary-version"),
).agent()
