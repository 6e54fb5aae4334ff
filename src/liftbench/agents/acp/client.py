"""One conversation with an agent over the Agent Client Protocol, version 1.

The agent is one process for all messages. It is offered no files or terminal of the client's, so
all that it does happens in its sandbox.
"""

import asyncio
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from typing import Any, ClassVar

from acp import AGENT_METHODS, CLIENT_METHODS, PROTOCOL_VERSION, RequestError, schema
from acp.connection import Connection
from pydantic import BaseModel

from liftbench.agents import Job
from liftbench.agents.acp.transport import SandboxTransport
from liftbench.agents.clis.session import CliError, ProxiedServer, cause_of, proxied_servers
from liftbench.agents.sealed import SealedProgram
from liftbench.core.errors import TrialError
from liftbench.core.sandbox import Command, Outcome
from liftbench.core.shapes import Json, parse, record, records, string
from liftbench.core.text import encodable, shorten
from liftbench.core.version import VERSION

_SECONDS_TO_EXIT = 2
_CAUSES_OF_STOPS = {
    "max_tokens": "max_tokens",
    "max_turn_requests": "max_iterations",
    "refusal": "refusal",
    "cancelled": "agent_exit",  # The client never cancels, so the agent gave up by itself.
}


class AcpClient:
    extensions: ClassVar[Json | None] = None
    """What a subclass asks of its agent beyond the protocol."""

    def __init__(
        self, job: Job, program: SealedProgram, command: Command, *, passes_servers: bool = True
    ) -> None:
        """Without `passes_servers`, the agent already has the arm's servers in its settings."""
        self._job, self._program, self._command = job, program, command
        self._servers = proxied_servers(job) if passes_servers else {}
        self._transport = SandboxTransport()
        self._connection = Connection(self._answer, self._transport)
        self._running: asyncio.Task[Outcome] | None = None
        self._session_id = ""
        self._is_prompted = False
        self._pieces: list[str] = []
        """The agent's latest text, as it came."""
        self._message_id: object = None
        self._has_text_ended = False
        self._replies_before = 0

    async def send(self, message: str) -> str:
        job, is_first = self._job, self._running is None
        # An agent takes a leading slash for a command. An arm's prompt may mean that, but no task.
        if message.startswith("/") and not (is_first and (job.arm.prompt or "").startswith("/")):
            message = f"(The message follows.)\n{message}"
        self._pieces, self._replies_before = [], job.journal.usage.replies
        if is_first:
            await self._program.run_pre()
        try:
            if is_first:
                await self._start()
            await self._prompt(encodable(message))
        except TrialError as error:
            await self.close()
            if error.cause in (*_CAUSES_OF_STOPS.values(), "context_window", "request_rejected"):
                await self._program.run_post()  # The agent is still graded on what it has left.
            raise
        except asyncio.CancelledError:
            await self.close(seconds=0)
            raise
        finally:
            self._keep_reply()
        return job.journal.reply

    async def finish(self) -> None:
        if self._running:
            with self._job.journal.clock.paused(since=time.monotonic()):
                await self.close()
            await self._program.run_post()

    async def close(self, seconds: float = _SECONDS_TO_EXIT) -> None:
        """End the agent's input, which is how the protocol ends it, and then stop it."""
        try:
            await self._connection.close()
            if self._running:
                await asyncio.wait([self._running], timeout=seconds)
        finally:
            if self._running:
                self._running.cancel()
                await asyncio.gather(self._running, return_exceptions=True)

    async def _start(self) -> None:
        assert self._job.sandbox
        command = replace(self._command, on_start=self._transport.attach)
        self._running = asyncio.create_task(self._program.run(command, self._read_line))
        self._running.add_done_callback(lambda _: self._transport.deliver(None))
        greeting = schema.InitializeRequest(
            protocol_version=PROTOCOL_VERSION,
            client_capabilities=schema.ClientCapabilities(),
            client_info=schema.Implementation(name="liftbench", version=VERSION),
            field_meta=self.extensions,
        )
        agent = await self._ask("initialize", greeting)
        if (version := agent.get("protocolVersion")) != PROTOCOL_VERSION:
            detail = (
                f"{self._job.arm.agent} speaks version {version} of ACP, not {PROTOCOL_VERSION}"
            )
            raise TrialError("sandbox_error", shorten(detail, 200))
        transports = record(record(agent.get("agentCapabilities")).get("mcpCapabilities"))
        servers = _over_http(self._servers) if transports.get("http") else await self._over_stdio()
        opening = schema.NewSessionRequest(cwd=self._job.sandbox.workdir, mcp_servers=servers)
        self._session_id = string((await self._ask("session_new", opening)).get("sessionId"))

    async def _over_stdio(self) -> list[Any]:
        if not self._servers:
            return []
        assert self._job.sandbox
        found = await self._job.sandbox.run(Command(["sh", "-c", "command -v python3"]))
        if not found.ok:
            why = "takes MCP servers only over stdio, which needs python3 in its sandbox"
            raise TrialError("server_start", f"{self._job.arm.agent} {why}")
        bridge = (files(__package__) / "stdio_bridge.py").read_text()
        return [
            schema.McpServerStdio(
                name=name,
                command=found.stdout.decode().strip(),
                args=["-I", "-c", bridge, server.url],
                env=[
                    schema.EnvVariable(name=k.upper(), value=v) for k, v in server.headers.items()
                ],
            )
            for name, server in self._servers.items()
        ]

    async def _prompt(self, message: str) -> None:
        text = schema.TextContentBlock(type="text", text=message)
        prompt = schema.PromptRequest(session_id=self._session_id, prompt=[text])
        self._is_prompted = True
        try:
            stop = string((await self._ask("session_prompt", prompt)).get("stopReason"))
            await self._wait_until_done()
        finally:
            self._is_prompted = False
        # Some agents report a failed model call as if it were their reply.
        if rejection := self._job.journal.last_rejection:
            self._pieces = []
            raise rejection
        self._drop_broken_tries()
        if not self._has_model_replied:
            raise self._fault(f"it said: {''.join(self._pieces)}")
        if cause := _CAUSES_OF_STOPS.get(stop):
            raise TrialError(cause, f"the agent stopped with {stop}")

    async def _wait_until_done(self) -> None:
        """A hook for agents that work on after answering the prompt. By the protocol, none does."""

    async def _ask(self, method: str, request: BaseModel) -> Json:
        assert self._running and self._job.gateway
        name = AGENT_METHODS[method]
        params = request.model_dump(mode="json", by_alias=True, exclude_none=True)
        try:
            result = record(await self._connection.send_request(name, params))
        except RequestError as error:
            data = f" {json.dumps(error.data, ensure_ascii=False)}" if error.data else ""
            raise self._fault(f"{name} failed: {error}{data}") from None
        except ConnectionError:
            outcome = await self._running  # It raises if a limit or the gateway ended the agent.
            said = outcome.stderr.decode(errors="replace").strip()[-1000:]
            raise self._fault(f"exit code {outcome.exit_code}: {said}".rstrip(": ")) from None
        if ending := self._job.gateway.ending:
            raise ending
        return result

    @property
    def _has_model_replied(self) -> bool:
        """Whether the model has replied to this message or, without one, a session has begun."""
        job = self._job
        has_replied = job.journal.usage.replies > self._replies_before
        return has_replied if job.arm.model else bool(self._session_id)

    def _fault(self, detail: str) -> TrialError:
        assert self._job.gateway
        detail = shorten(encodable(detail), 1000)
        if ending := self._job.gateway.ending:
            return ending
        if rejection := self._job.journal.last_rejection:
            return rejection
        if not self._has_model_replied:  # It cannot run here, which is no measure of the arm.
            detail = f"{self._job.arm.agent} ended before any model reply, {detail}"
            return TrialError("sandbox_error", detail)
        return TrialError(cause_of(self._job, CliError(detail)) or "agent_exit", detail)

    def _read_line(self, line: bytes) -> None:
        """Handle one line of the agent's output: take an update, or pass a message to the SDK.

        Updates are read here, in order, so that all are in before the answer that follows them.
        """
        if not (message := parse(line.decode(errors="replace"))):
            return  # Some agents print other things as well.
        if message.get("method") == CLIENT_METHODS["session_update"]:
            params = record(message.get("params"))
            if self._is_prompted and params.get("sessionId") == self._session_id:
                self._take_update(record(params.get("update")))
            return
        if "error" in message:
            message["error"] = record(message["error"]) or {"message": str(message["error"])}
        self._transport.deliver(message)

    def _take_update(self, update: Json) -> None:
        kind = update.get("sessionUpdate")
        if kind == "tool_call":
            self._has_text_ended = True
        elif kind == "agent_message_chunk" and (text := record(update.get("content")).get("text")):
            if self._has_text_ended or update.get("messageId") != self._message_id:
                self._keep_reply()
                self._pieces = []
            self._has_text_ended, self._message_id = False, update.get("messageId")
            self._pieces.append(string(text))

    def _drop_broken_tries(self) -> None:
        """After a retried model call, keep only the text of the try that succeeded.

        An agent cannot take back the text of a stream that broke off, and goes on after it.
        """
        calls = [each for each in self._job.journal.events if each["type"].startswith("model")]
        if [each["type"] for each in calls[-2:]] == ["model_fault", "model"]:
            whole = calls[-1]["text"]
            if whole and "".join(self._pieces).endswith(whole):
                self._pieces = [whole]

    def _keep_reply(self) -> None:
        if (text := "".join(self._pieces)).strip():
            self._job.journal.reply = encodable(text)

    async def _answer(self, method: str, params: Any, is_notification: bool) -> Json | None:
        """Answer a request from the agent: grant any permission, and refuse all other methods.

        Whatever the agent asks to do is allowed, since the sandbox is what limits it.
        """
        if is_notification:
            return None
        if method != CLIENT_METHODS["session_request_permission"]:
            raise RequestError.method_not_found(method)
        options = records(record(params).get("options"))
        with suppress(StopIteration):
            kinds = ("allow_once", "allow_always")
            allow = next(each for kind in kinds for each in options if each.get("kind") == kind)
            return {"outcome": {"outcome": "selected", "optionId": allow.get("optionId")}}
        return {"outcome": {"outcome": "cancelled"}}


def _over_http(servers: Mapping[str, ProxiedServer]) -> list[Any]:
    return [
        schema.HttpMcpServer(
            type="http",
            name=name,
            url=server.url,
            headers=[schema.HttpHeader(name=k, value=v) for k, v in server.headers.items()],
        )
        for name, server in servers.items()
    ]
