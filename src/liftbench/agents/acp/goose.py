"""Goose."""

import json
from collections.abc import Sequence
from posixpath import dirname
from typing import Any

from liftbench.agents.acp.session import KnownAgentSession
from liftbench.agents.clis.cli import Cli
from liftbench.agents.clis.packages import NpmPackage
from liftbench.agents.clis.session import CliCommand
from liftbench.agents.options import ProgramOptions
from liftbench.core.arm import Arm
from liftbench.core.errors import PreflightError, UsageError
from liftbench.core.sandbox import Platform
from liftbench.core.task import Task
from liftbench.core.text import slug

# Its own tools come in these extensions, which are on by default.
_EXTENSIONS = ("developer", "analyze", "skills", "summon", "apps", "extensionmanager")
# For each provider: Goose's name for it, which also begins the names of its variables.
_PROVIDERS = {
    "anthropic": "anthropic",
    "azure": "openai",
    "gemini": "google",
    "ollama": "openai",
    "openai": "openai",
    "openai-compatible": "openai",
    "openrouter": "openai",
}


class GooseSession(KnownAgentSession[ProgramOptions]):
    folder_name, folder_variable = ".config/goose", "XDG_CONFIG_HOME"
    instructions_name = "instructions-of-the-user.md"

    async def prepare(self) -> CliCommand:
        await self.add_system_prompt_to_instructions()
        await self.write("config.yaml", {"extensions": self._extensions()})
        provider = _PROVIDERS[self.model.provider]
        names = [self.instructions_name]
        names += [".goosehints", "AGENTS.md"] * self.options.instruction_files
        env = {
            self.folder_variable: dirname(self.folder),
            "GOOSE_PROVIDER": provider,
            "GOOSE_MODEL": self.model.name,
            f"{provider.upper()}_HOST": self.gateway.url,
            f"{provider.upper()}_API_KEY": self.gateway.token,
            "GOOSE_MODE": "auto",
            "GOOSE_DISABLE_KEYRING": "1",
            "GOOSE_DISABLE_SESSION_NAMING": "true",
            "GOOSE_TELEMETRY_OFF": "1",
            "CONTEXT_FILE_NAMES": json.dumps(names),
            "SSL_CERT_FILE": self.ca_roots,
        }
        if others := self.job.arm.other_models:
            env["GOOSE_SUBAGENT_MODEL"] = others[0].name
        return CliCommand(["acp"], env)

    def _extensions(self) -> dict[str, Any]:
        # The model can turn an extension on again, so one that is off is also left without tools.
        off = {"enabled": False, "available_tools": ["(none)"]}
        own = {
            name: {"type": "platform", "name": name}
            | ({"enabled": True} if self.options.has_tool(name) else off)
            for name in _EXTENSIONS
        }
        servers = {
            name: {
                "type": "streamable_http",
                "name": name,
                "enabled": True,
                "uri": server.url,
                "headers": server.headers,
                "timeout": max(server.start_seconds, server.call_seconds),
            }
            for name, server in self.servers.items()
        }
        return own | servers


def _build(platform: Platform, version: str) -> str:
    if platform.libc == "musl":
        raise PreflightError("goose has no build on npm for an image with musl")
    return f"@aaif/goose-binary-{platform.os}-{platform.cpu}@{version}"


def _check(arm: Arm, options: ProgramOptions, tasks: Sequence[Task]) -> None:
    if taken := {slug(server.name) for server in arm.servers} & {*_EXTENSIONS}:
        raise UsageError(
            f"goose has an extension named '{min(taken)}'; give the server another name"
        )
    if options.skills:
        options.require_tool("skills", "skills")


GOOSE = Cli(
    name="goose",
    summary="Goose, in the sandbox",
    package=NpmPackage("@aaif/goose-binary-linux-x64", "1.52.0", _build, "bin/goose"),
    options=ProgramOptions,
    session=GooseSession,
    providers=tuple(_PROVIDERS),
    efforts=(),  # It would drop one without a word for every model that is not in its own list.
    native_tools=_EXTENSIONS,
    web_tools=(),
    check_more=_check,
).agent()
