"""Google's Gemini CLI."""

from collections.abc import Sequence
from typing import Any

from liftbench.agents.acp.session import KnownAgentSession
from liftbench.agents.clis.cli import Cli
from liftbench.agents.clis.packages import NpmPackage
from liftbench.agents.clis.session import CliCommand
from liftbench.agents.options import ProgramOptions
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError
from liftbench.core.task import Task
from liftbench.models.names import OF_GOOGLE

_TOOLS = (
    "run_shell_command", "glob", "grep_search", "list_directory", "read_file", "replace",
    "write_file", "write_todos", "activate_skill", "invoke_agent", "update_topic",
    "list_background_processes", "read_background_output",
)  # fmt: skip
_WEB_TOOLS = ("google_web_search", "web_fetch")
# No setting keeps the default version from calling a newer model in place of these.
_REPLACED = ("gemini-3-flash", "gemini-3.5-flash", "gemini-3.1-flash-lite")
_VERSION = "0.72.0"
_SUBAGENTS = ("codebase_investigator", "cli_help", "generalist")


class GeminiSession(KnownAgentSession[ProgramOptions]):
    folder_name, folder_variable = ".gemini", "GEMINI_CLI_HOME"
    instructions_name = "GEMINI.md"

    async def prepare(self) -> CliCommand:
        await self.add_system_prompt_to_instructions()
        is_vertex = self.model.provider == "vertex"
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "vertex-ai" if is_vertex else "gemini-api-key"}},
            "advanced": {"ignoreLocalEnv": True},
            "context": {"fileName": ["GEMINI.md", "AGENTS.md"]},
            "tools": {"exclude": self.tools_to_remove(_TOOLS, _WEB_TOOLS)},
            "experimental": {"dynamicModelConfiguration": True},
            "modelConfigs": self._models(),
            "mcpServers": self.servers_by_http_url(),
        }
        await self.write("settings.json", settings)
        env = {
            self.folder_variable: self.sandbox.home,
            "GOOGLE_VERTEX_BASE_URL" if is_vertex else "GOOGLE_GEMINI_BASE_URL": self.gateway.url,
            "GOOGLE_API_KEY" if is_vertex else "GEMINI_API_KEY": self.gateway.token,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",  # Otherwise it connects no server.
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }
        args = ["--acp", "--approval-mode=yolo", f"--model={self.model.name}"]
        return CliCommand([*args, *self.only_these_servers()], env)

    def _models(self) -> dict[str, Any]:
        """The settings that keep Gemini CLI to the arm's models and effort.

        Left alone, it swaps a model for a newer one, and has others do its summaries.
        """
        name, others = self.model.name, [model.name for model in self.job.arm.other_models]
        by_scope = {"core": name, **dict.fromkeys(_SUBAGENTS, others[0] if others else name)}
        overrides: list[dict[str, Any]] = [
            {"match": {"overrideScope": scope}, "modelConfig": {"model": model}}
            for scope, model in by_scope.items()
        ]
        if effort := self.job.arm.effort:
            thinking = {"thinkingConfig": {"thinkingLevel": effort.upper()}}
            config = {"generateContentConfig": thinking}
            overrides.append({"match": {"model": name}, "modelConfig": config})
        as_named = {each: {"default": each, "contexts": []} for each in (name, *others)}
        return {"modelIdResolutions": as_named, "customOverrides": overrides}


def _check(arm: Arm, options: ProgramOptions, tasks: Sequence[Task]) -> None:
    assert arm.model
    if arm.model.name in _REPLACED and options.version in (None, _VERSION):
        raise UsageError(f"gemini-cli {_VERSION} would call a newer model in place of {arm.model}")
    if arm.effort and arm.model.name.startswith("gemini-2"):
        raise UsageError(f"{arm.model} has no effort levels in gemini-cli")
    if not options.instruction_files:
        raise UsageError("gemini-cli cannot be kept from a workspace's GEMINI.md")
    if options.skills:
        options.require_tool("activate_skill", "skills")


def _build(platform: object, version: str) -> str:
    return f"@google/gemini-cli@{version}"


GEMINI_CLI = Cli(
    name="gemini-cli",
    summary="Google's Gemini CLI, in the sandbox",
    package=NpmPackage("@google/gemini-cli", _VERSION, _build, "bundle/gemini.js", node=20),
    options=ProgramOptions,
    session=GeminiSession,
    providers=OF_GOOGLE,
    efforts=("minimal", "low", "medium", "high"),
    native_tools=_TOOLS,
    web_tools=_WEB_TOOLS,
    check_more=_check,
    parses_result_text=True,
    start_variables=lambda *_: {"GEMINI_CLI_NO_RELAUNCH": "true"},
).agent()
