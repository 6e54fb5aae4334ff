"""OpenCode."""

from collections.abc import Sequence
from typing import Any

from liftbench.agents.acp.session import KnownAgentSession
from liftbench.agents.clis.cli import Cli
from liftbench.agents.clis.packages import NpmPackage
from liftbench.agents.clis.session import CliCommand
from liftbench.agents.options import ProgramOptions, check_effort
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError
from liftbench.core.sandbox import Platform
from liftbench.core.task import Task
from liftbench.sandboxes import files

# These are its permissions' names. `edit` covers the tools write and apply_patch too.
_TOOLS = ("bash", "read", "edit", "glob", "grep", "skill", "task", "todowrite")
_WEB_TOOLS = ("webfetch", "websearch")
_OFF = (
    "AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS",
    "PROJECT_CONFIG",  # A repository's settings could add servers, or name another model.
)  # fmt: skip
# For each provider: OpenCode's name for it, which picks the model's limits, and its library.
_PROVIDERS = {
    "anthropic": ("anthropic", "@ai-sdk/anthropic"),
    "openai": ("openai", "@ai-sdk/openai"),
    "azure": ("openai", "@ai-sdk/openai"),
    "gemini": ("google", "@ai-sdk/google"),
    "ollama": ("compatible", "@ai-sdk/openai-compatible"),
    "openrouter": ("openrouter", "@openrouter/ai-sdk-provider"),
    "openai-compatible": ("compatible", "@ai-sdk/openai-compatible"),
}
# It would download ripgrep from GitHub, and a package for plugins from npm unless that seems done.
_AVOID_DOWNLOADS = """bin=${XDG_CACHE_HOME:-$HOME/.cache}/opencode/bin
mkdir -p "$bin" "$1/node_modules" && ln -sf "$2" "$bin/rg" &&
echo '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}' > "$1/package-lock.json"
"""


class OpenCodeSession(KnownAgentSession[ProgramOptions]):
    folder_name, folder_variable = ".config/opencode", "OPENCODE_CONFIG_DIR"
    instructions_name = "AGENTS.md"

    async def prepare(self) -> CliCommand:
        argv = ["sh", "-c", _AVOID_DOWNLOADS, "sh", self.folder, f"{self.shared}/rg"]
        files.require(await self.step(argv), "setting OpenCode up")
        config = {
            **self._models(),
            "share": "disabled",
            "snapshot": False,  # It copies the workspace at every step, for an undo command.
            "permission": self._permissions(),
            "instructions": await self._instructions(),
            "mcp": self._mcp_config(),
        }
        await self.write("opencode.json", config)
        env = {f"OPENCODE_DISABLE_{name}": "1" for name in _OFF}
        return CliCommand(["acp"], env)

    def _models(self) -> dict[str, Any]:
        provider, library = _PROVIDERS[self.model.provider]
        others = [model.name for model in self.job.arm.other_models]
        # Without a variant of this name it takes a model's first, which is the lowest effort.
        models = {
            name: {"variants": {"default": self._effort()}} for name in (*others, self.model.name)
        }
        version = "v1beta" if provider == "google" else "v1"
        endpoint = {"baseURL": f"{self.gateway.url}/{version}", "apiKey": self.gateway.token}
        subagent = {"model": f"{provider}/{others[0]}"} if others else {}
        return {
            "provider": {provider: {"npm": library, "options": endpoint, "models": models}},
            "enabled_providers": [provider],
            "model": f"{provider}/{self.model.name}",
            "small_model": f"{provider}/{self.model.name}",
            "agent": {"title": {"disable": True}, "general": subagent, "explore": subagent},
        }

    def _effort(self) -> dict[str, Any]:
        if not (effort := self.job.arm.effort):
            return {}
        if self.model.provider == "anthropic":
            return {"effort": effort}
        if self.model.provider == "gemini":
            return {"thinkingConfig": {"thinkingLevel": effort, "includeThoughts": True}}
        if self.model.provider == "openrouter":
            return {"reasoning": {"effort": effort}}
        return {"reasoningEffort": effort}

    def _permissions(self) -> dict[str, str]:
        """The settings that deny the tools to remove, which OpenCode then hides from the model."""
        return dict.fromkeys(self.tools_to_remove(_TOOLS, _WEB_TOOLS), "deny")

    async def _instructions(self) -> list[str]:
        """The paths of the workspace's instruction file and of the arm's system prompt.

        With project settings off, OpenCode overlooks a project's instructions unless they are
        named.
        """
        paths = [await self.first_in_workspace("AGENTS.md", "CLAUDE.md", "CONTEXT.md")]
        if text := self.options.system_prompt:
            paths.append(await self.write("system.md", text))
        return [path for path in paths if path]

    def _mcp_config(self) -> dict[str, Any]:
        return {
            name: {
                "type": "remote",
                "url": server.url,
                "headers": server.headers,
                "oauth": False,
                "timeout": 1000 * max(server.start_seconds, server.call_seconds),
            }
            for name, server in self.servers.items()
        }


def _build(platform: Platform, version: str) -> str:
    # The plain x64 build needs AVX2, which emulators lack, as on a Mac that runs x64 images.
    kinds = ["baseline"] * (platform.cpu == "x64") + ["musl"] * (platform.libc == "musl")
    return "-".join(["opencode", platform.os, platform.cpu, *kinds]) + f"@{version}"


def _check(arm: Arm, options: ProgramOptions, tasks: Sequence[Task]) -> None:
    check_effort(arm)
    if not options.instruction_files:
        raise UsageError("opencode cannot be kept from the AGENTS.md beside a file that it reads")
    if options.skills:
        options.require_tool("skill", "skills")


OPENCODE = Cli(
    name="opencode",
    summary="OpenCode, in the sandbox",
    package=NpmPackage("opencode-ai", "1.19.5", _build, "bin/opencode", needs_ripgrep=True),
    options=ProgramOptions,
    session=OpenCodeSession,
    providers=tuple(_PROVIDERS),
    efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max"),
    native_tools=_TOOLS,
    web_tools=_WEB_TOOLS,
    check_more=_check,
).agent()
