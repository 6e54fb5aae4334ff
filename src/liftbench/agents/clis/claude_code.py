"""Claude Code."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from liftbench.agents import Job
from liftbench.agents.clis.cli import Cli, Login
from liftbench.agents.clis.packages import NpmPackage
from liftbench.agents.clis.session import CliCommand, CliError, CliSession, Event, tokens_in
from liftbench.agents.options import ClaudeCodeOptions, check_effort, check_thinking_budget
from liftbench.core.arm import Arm
from liftbench.core.errors import TrialError, UsageError
from liftbench.core.journal import Usage
from liftbench.core.sandbox import Platform
from liftbench.core.task import Task
from liftbench.sandboxes import files

_TOOLS = (
    "Agent", "Task", "Bash", "Read", "Edit", "Write", "Glob", "Grep", "NotebookEdit", "Skill",
    "ToolSearch", "Workflow", "Monitor", "ListAgents", "SendMessage", "ReportFindings",
    "ScheduleWakeup", "CronCreate", "CronDelete", "CronList", "EnterWorktree", "ExitWorktree",
    "TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TaskStop", "LSP",
    "ListMcpResourcesTool", "ReadMcpResourceTool", "ReadMcpResourceDirTool",
)  # fmt: skip
_WEB_TOOLS = ("WebSearch", "WebFetch")
_SEARCH = "ToolSearch"
_ALIASES = ("fable", "opus", "sonnet", "haiku")
_CAUSES = {
    "prompt_too_long": "context_window",
    "blocking_limit": "context_window",
    "max_turns": "max_iterations",
    "refusal": "refusal",
}
_TOTAL_KEYS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_CALL_KEYS = (
    "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens",
)  # fmt: skip
_QUIET = {
    "IS_SANDBOX": "1",  # Without this it refuses to run as root.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",  # These are the connectors of a subscription's account.
}


class ClaudeSession(CliSession[ClaudeCodeOptions]):
    folder_name, folder_variable = ".claude", "CLAUDE_CONFIG_DIR"
    instructions_name = "CLAUDE.md"

    def __init__(self, job: Job, options: ClaudeCodeOptions, package: NpmPackage) -> None:
        super().__init__(job, options, package)
        self._calls: dict[str, Event] = {}
        self._result: Event = {}

    async def prepare(self) -> CliCommand:
        options, arm = self.options, self.job.arm
        env = {**_QUIET, **self._endpoint(), **self._models(), **self._behaviour()}
        # The variables are repeated in the settings, which outrank those of a task's repository.
        settings: dict[str, Any] = {"env": {k: v for k, v in env.items() if k not in arm.env}}
        args = ["--print", "--output-format", "stream-json", "--verbose", *self._tools()]
        args += ["--mcp-config", await self.write("mcp.json", self._mcp_config())]
        if options.has_plugins:  # The strict flag would drop the plugins' servers too.
            settings["disabledMcpjsonServers"] = await self._repository_servers()
            args += [f"--plugin-dir={folder}" for folder in self.plugins]
        else:
            args.append("--strict-mcp-config")
        if options.instructions and not options.instruction_files:
            # Its switch for instruction files would turn off the arm's own too.
            settings["claudeMdExcludes"] = [f"{self.sandbox.workdir}/**"]
        args += ["--settings", await self.write("trial.json", settings)]
        if options.system_prompt:
            path = await self.write("system.md", options.system_prompt)
            args += ["--append-system-prompt-file", path]
        if arm.effort:
            args += ["--effort", arm.effort]
        args += ["--model", self.model.name, "--dangerously-skip-permissions"]
        return CliCommand(args, env)

    def message_args(self) -> list[str]:
        args = ["--resume", self.session_id] if self.session_id else []
        # The gateway cannot count the turns on a subscription.
        if self.options.subscription and not self.options.has_flag("--max-turns"):
            args += ["--max-turns", str(self.job.limits.max_iterations - len(self._calls))]
        self._result = {}
        return args

    def _endpoint(self) -> dict[str, str]:
        if self.options.subscription:
            return {}
        # The gateway retries failed calls. These few retries are for a stream that breaks off.
        env = {"CLAUDE_CODE_MAX_RETRIES": "4"}
        if self.model.provider != "bedrock":
            return env | {
                "ANTHROPIC_BASE_URL": self.gateway.url,
                "ANTHROPIC_API_KEY": self.gateway.token,
            }
        return env | {
            "CLAUDE_CODE_USE_BEDROCK": "1",
            "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
            "ANTHROPIC_BEDROCK_BASE_URL": self.gateway.url,
            "AWS_BEARER_TOKEN_BEDROCK": self.gateway.token,
            "AWS_REGION": "us-east-1",  # It needs a region. The gateway signs for the real one.
        }

    def _models(self) -> dict[str, str]:
        names = [model.name for model in (self.model, *self.job.arm.other_models)]
        env = {
            f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL": next(
                (name for name in names if alias in name), names[0]
            )
            for alias in _ALIASES
        }
        return env | ({"CLAUDE_CODE_SUBAGENT_MODEL": names[1]} if names[1:] else {})

    def _behaviour(self) -> dict[str, str]:
        options = self.options
        env = {"ENABLE_TOOL_SEARCH": str(self._defers()).lower()}
        if servers := self.servers.values():
            start = str(1000 * max(server.start_seconds for server in servers))
            call = str(1000 * max(server.call_seconds for server in servers))
            env |= {"MCP_TIMEOUT": start, "MCP_CONNECT_TIMEOUT_MS": start}
            env |= {"MCP_TOOL_TIMEOUT": call, "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": call}
        if not (options.instruction_files or options.instructions):
            env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
        if options.thinking_budget:
            env["MAX_THINKING_TOKENS"] = str(options.thinking_budget)
            env["CLAUDE_CODE_DISABLE_ADAPTIVE_THINKING"] = "1"
        # Without this, the effort is left out for a model that the CLI does not know.
        if self.job.arm.effort:
            env["CLAUDE_CODE_ALWAYS_ENABLE_EFFORT"] = "1"
        return env

    def _defers(self) -> bool:
        options = self.options
        if options.defer_tools is not None:
            return options.defer_tools
        if options.kept_tools == [] or _SEARCH in options.disallowed_native_tools:
            return False
        # Tool search answers with a kind of block that only Anthropic's own models take.
        return self.model.provider in ("anthropic", "bedrock")

    def _tools(self) -> list[str]:
        args = []
        if (kept := self.options.kept_tools) is not None:
            args += ["--tools", ",".join([*kept, *[_SEARCH] * self._defers()])]
        if denied := [*self.options.disallowed_native_tools, *(() if self.web else _WEB_TOOLS)]:
            args += ["--disallowedTools", ",".join(denied)]
        return args

    def _mcp_config(self) -> dict[str, Any]:
        servers = {
            name: {"type": "http", "url": server.url, "headers": server.headers}
            for name, server in self.servers.items()
        }
        return {"mcpServers": servers}

    async def _repository_servers(self) -> list[str]:
        with suppress(ValueError, LookupError, TypeError):
            config = await files.read_file(self.sandbox, ".mcp.json")
            return list(json.loads(config.stdout)["mcpServers"])
        return []

    def read(self, event: Event) -> None:
        match event:
            case {"type": "system", "subtype": "init"} if not self.has_replied:
                self.session_id = event.get("session_id")
                self.check_servers(event["mcp_servers"])
                if errors := event.get("plugin_errors"):
                    detail = f"a plugin did not load: {errors}"
                    self.gateway.end(TrialError("sandbox_error", detail))
            case {"type": "system", "subtype": "notification", "key": "plain-mode"}:
                self.job.journal.flags.add("plain_mode")
            # The CLI reports its own errors as messages from the model `<synthetic>`.
            case {"type": "assistant", "message": message} if message["model"] != "<synthetic>":
                # Each block of a reply is an event, and each repeats the reply's usage.
                self._calls[message["id"]] = message["usage"]
                self.has_replied = True
                if not event.get("parent_tool_use_id"):
                    self.replied("".join(block.get("text", "") for block in message["content"]))
            case {"type": "result"}:
                self._result = event
                self.fault = self._fault(event) if event["is_error"] else None
                if not self.fault:
                    self.replied(event.get("result") or "")

    def _fault(self, result: Event) -> CliError:
        reason, stop = result.get("terminal_reason", ""), result.get("stop_reason", "")
        cause = _CAUSES.get(reason) or _CAUSES.get(stop)
        message = result.get("result") or "; ".join(result.get("errors", [])) or result["subtype"]
        return CliError(message, result.get("api_error_status"), cause)

    async def own_usage(self) -> tuple[Usage, bool]:
        # `modelUsage` covers the whole session, with subagents and side calls. `usage` does not.
        if totals := self._result.get("modelUsage"):
            tokens = tokens_in(totals.values(), _TOTAL_KEYS)
            return Usage(tokens, self._result.get("total_cost_usd"), len(self._calls)), True
        return Usage(tokens_in(self._calls.values(), _CALL_KEYS), None, len(self._calls)), False


def _build(platform: Platform, version: str) -> str:
    musl = "-musl" if platform.libc == "musl" else ""
    return f"@anthropic-ai/claude-code-{platform.os}-{platform.cpu}{musl}@{version}"


def _check(arm: Arm, options: ClaudeCodeOptions, tasks: Sequence[Task]) -> None:
    check_effort(arm)
    if options.thinking_budget:
        check_thinking_budget(arm)
    if options.defer_tools and _SEARCH in options.disallowed_native_tools:
        raise UsageError(f"defer_tools needs {_SEARCH}, which is in disallowed_native_tools")
    if options.skills:
        options.require_tool("Skill", "skills")


CLAUDE_CODE = Cli(
    name="claude-code",
    summary="Anthropic's Claude Code, in the sandbox",
    package=NpmPackage("@anthropic-ai/claude-code", "2.1.358", _build, "claude"),
    options=ClaudeCodeOptions,
    session=ClaudeSession,
    providers=("anthropic", "bedrock", "ollama", "openai-compatible", "openrouter"),
    efforts=("low", "medium", "high", "xhigh", "max"),
    native_tools=_TOOLS,
    web_tools=_WEB_TOOLS,
    login=Login(("api.anthropic.com:443",), ("anthropic",), "CLAUDE_CODE_OAUTH_TOKEN"),
    check_more=_check,
).agent()
