"""The session of an ACP agent. A subclass says how its program is set up and started."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from liftbench.agents.clis.session import InstalledCli, Options
from liftbench.core.sandbox import Command

if TYPE_CHECKING:  # The protocol's SDK is slow to import.
    from liftbench.agents.acp.client import AcpClient


class AcpSession(AbstractAsyncContextManager[None]):
    _client: "AcpClient | None" = None

    @abstractmethod
    async def connect(self) -> "AcpClient": ...

    async def send(self, message: str) -> str:
        self._client = self._client or await self.connect()
        return await self._client.send(message)

    async def finish(self) -> None:
        if self._client:
            await self._client.finish()

    async def __aexit__(self, *exception: object) -> None:
        """Stop the agent, which may still be running if the trial ended between messages."""
        if self._client:
            await self._client.close(seconds=0)


class KnownAgentSession(AcpSession, InstalledCli[Options]):
    """The session of an agent that liftbench installs.

    The protocol cannot pass a server's time limits, so each gets its servers in its settings.
    """

    def client_class(self) -> "type[AcpClient]":
        from liftbench.agents.acp.client import AcpClient

        return AcpClient

    async def connect(self) -> "AcpClient":
        sealed = await self._set_up()
        command = Command([*self.start, *self._launch.args, *self.options.args])
        return self.client_class()(self.job, sealed, command, passes_servers=False)

    async def first_in_workspace(self, *names: str) -> str | None:
        """The path of the first of these files that the workspace has."""
        script = 'for name; do if test -f "$name"; then printf %s "$name"; break; fi; done'
        found = (await self.step(["sh", "-c", script, "sh", *names])).stdout.decode()
        return f"{self.sandbox.workdir}/{found}" if found else None

    async def add_system_prompt_to_instructions(self) -> None:
        """Write the arm's system prompt at the top of the agent's user-level instruction file.

        This is for an agent that lets nothing but that file into its system prompt.
        """
        if self.options.system_prompt:
            texts = filter(None, [self.options.system_prompt, self.job.guidance.instructions_text])
            await self.write(self.instructions_name, "\n\n".join(texts))

    def tools_to_remove(self, own: Sequence[str], for_web: Sequence[str]) -> list[str]:
        names = [name for name in (*own, *for_web) if not self.options.has_tool(name)]
        return [*names, *self.options.disallowed_native_tools, *(() if self.web else for_web)]

    def servers_by_http_url(self) -> dict[str, Any]:
        """The `mcpServers` of Gemini CLI's settings, and of Qwen Code's, which began as a copy."""
        return {
            name: {
                "httpUrl": server.url,
                "headers": server.headers,
                "timeout": 1000 * max(server.start_seconds, server.call_seconds),
            }
            for name, server in self.servers.items()
        }

    def only_these_servers(self) -> list[str]:
        """The flags that limit Gemini CLI or Qwen Code to the arm's servers, not a repository's.

        Without any such flag all servers are allowed, so an arm that has none names a dummy.
        """
        return [f"--allowed-mcp-server-names={name}" for name in self.servers or ["(none)"]]
