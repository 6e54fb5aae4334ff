"""Qwen Code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from liftbench.agents.acp.session import KnownAgentSession
from liftbench.agents.clis.cli import Cli
from liftbench.agents.clis.packages import NpmPackage
from liftbench.agents.clis.session import CliCommand
from liftbench.agents.options import QwenCodeOptions, check_effort
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError
from liftbench.core.task import Task
from liftbench.models.names import SELF_HOSTED

if TYPE_CHECKING:
    from liftbench.agents.acp.qwen_client import QwenClient

_TOOLS = (
    "run_shell_command", "read_file", "write_file", "edit", "glob", "grep_search", "agent", "skill",
    "list_agents", "notebook_edit", "get_goal", "update_goal", "enter_plan_mode", "exit_plan_mode",
    "cron_create", "cron_delete", "cron_list", "enter_worktree", "exit_worktree", "loop_wakeup",
    "monitor", "record_artifact", "report_findings", "send_message", "task_stop", "zoom_image",
)  # fmt: skip
_WEB_TOOLS = ("web_fetch", "web_search")
_KEY = "LIFTBENCH_GATEWAY_TOKEN"
# For each provider: the protocol, and for OpenAI's, which of its two APIs.
_PROVIDERS = {
    "anthropic": ("anthropic", {}),
    "azure": ("openai", {"wireApi": "responses"}),
    "ollama": ("openai", {}),
    "openai": ("openai", {"wireApi": "responses"}),
    "openai-compatible": ("openai", {}),
    "openrouter": ("openai", {}),
}


class QwenSession(KnownAgentSession[QwenCodeOptions]):
    folder_name, folder_variable = ".qwen", "QWEN_HOME"
    instructions_name = "instructions-of-the-user.md"

    def client_class(self) -> "type[QwenClient]":
        from liftbench.agents.acp.qwen_client import QwenClient

        return QwenClient

    async def prepare(self) -> CliCommand:
        options = self.options
        names = [self.instructions_name, *["QWEN.md", "AGENTS.md"] * options.instruction_files]
        settings = {
            **self._models(),
            "general": {"enableAutoUpdate": False, "preventSystemSleep": False},
            "privacy": {"usageStatisticsEnabled": False},
            # These call the model after each reply, for the sake of later sessions or of a person.
            "memory": dict.fromkeys(
                ["enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"], False
            ),
            "ui": {"enableFollowupSuggestions": False},
            "context": {"fileName": names},
            "tools": self._tools(),
            "mcpServers": self.servers_by_http_url(),
        }
        env = {
            # The system's settings outrank a repository's, which could name another model.
            "QWEN_CODE_SYSTEM_SETTINGS_PATH": await self.write("trial.json", settings),
            "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",  # Otherwise it starts before its servers have.
            "QWEN_SERVE_NO_MCP_POOL": "1",  # Through its pool, a server's instructions are lost.
            "QWEN_CODE_NO_RELAUNCH": "true",
            _KEY: self.gateway.token,
        }
        args = ["--acp", "--approval-mode=yolo", *self.only_these_servers()]
        if options.system_prompt:
            args.append(f"--append-system-prompt={options.system_prompt}")
        return CliCommand(args, env)

    def _tools(self) -> dict[str, Any]:
        defer = self.options.defer_tools
        if defer is None:
            defer = self.options.kept_tools != []
        # Its questions would go to the client, where nobody is there to answer them.
        disabled = ["ask_user_question", *self.tools_to_remove(_TOOLS, _WEB_TOOLS)]
        return {"disabled": disabled, "toolSearch": {"enabled": defer}}

    def _models(self) -> dict[str, Any]:
        protocol, api = _PROVIDERS[self.model.provider]
        url = self.gateway.url + "/v1" * (protocol == "openai")
        effort = self.job.arm.effort
        model: dict[str, Any] = {"id": self.model.name, "baseUrl": url, "envKey": _KEY, **api}
        if effort and self.model.provider in SELF_HOSTED:
            # Its own form for an unknown model is OpenRouter's, which these would ignore.
            form = {"profile": "openai-effort", "efforts": [effort], "defaultEffort": effort}
            model["capabilities"] = {"reasoning": form}
        return {
            "modelProviders": {protocol: [model]},
            "security": {"auth": {"selectedType": protocol}},
            "model": {"name": self.model.name, **({"reasoningEffort": effort} if effort else {})},
        }


def _check(arm: Arm, options: QwenCodeOptions, tasks: Sequence[Task]) -> None:
    check_effort(arm)
    if arm.other_models:
        raise UsageError("qwen-code cannot be pointed at other_models; its subagents use the arm's")
    if options.skills:
        options.require_tool("skill", "skills")


def _build(platform: object, version: str) -> str:
    return f"@qwen-code/qwen-code@{version}"


QWEN_CODE = Cli(
    name="qwen-code",
    summary="Qwen Code, in the sandbox",
    package=NpmPackage("@qwen-code/qwen-code", "0.24.4", _build, "cli.js", node=22),
    options=QwenCodeOptions,
    session=QwenSession,
    providers=tuple(_PROVIDERS),
    efforts=("low", "medium", "high"),
    native_tools=_TOOLS,
    web_tools=_WEB_TOOLS,
    check_more=_check,
).agent()
