"""One CLI in one trial: how it is started, and what is read from its events."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from liftbench.agents import Job
from liftbench.agents.clis.endings import Fault
from liftbench.agents.clis.options import CliOptions
from liftbench.agents.clis.packages import CA_ROOTS
from liftbench.core.errors import TrialError
from liftbench.core.journal import Usage
from liftbench.core.sandbox import Command, Outcome, SharedFolder
from liftbench.core.task import Task
from liftbench.core.text import encodable, slug
from liftbench.core.trial import Tokens
from liftbench.sandboxes import files

Options = TypeVar("Options", bound=CliOptions)
Event = dict[str, Any]

# The tap keeps a server's own time limits, and records it when one is reached. So it goes first.
_SPARE_SECONDS = 10
_STEP_SECONDS = 120


@dataclass(frozen=True)
class Launch:
    args: Sequence[str]
    env: Mapping[str, str]


@dataclass(frozen=True)
class McpServer:
    url: str
    headers: Mapping[str, str] = field(repr=False)
    start_seconds: int
    call_seconds: int


class Session(ABC, Generic[Options]):
    folder_name: str
    """The CLI's own folder, under the sandbox's home."""
    folder_variable: str
    """What tells the CLI so, whatever the image says."""

    def __init__(self, job: Job, options: Options, program: str) -> None:
        assert job.gateway and job.sandbox and job.arm.model
        self.job, self.options = job, options
        self.gateway, self.sandbox, self.model = job.gateway, job.sandbox, job.arm.model
        self.kit = self.sandbox.shared_folder_path(job.agent_install.kits[0])
        self.program = f"{self.kit}/{program}"
        self.ca_roots = f"{self.kit}/{CA_ROOTS}"
        self.folder = f"{self.sandbox.home}/{self.folder_name}"
        self.web = allows_web(job.task)
        self.fault: Fault | None = None
        """The error that ended the CLI's work."""
        """From a login's file. Those in the arm's `env` are already known to the store."""

    @abstractmethod
    async def prepare(self) -> Launch:
        """Write its settings. The prompt comes on stdin, as it may be too long for an argument."""

    @abstractmethod
    def read(self, event: Event) -> None: ...

    @abstractmethod
    async def own_usage(self) -> tuple[Usage, bool]:
        """What the CLI says that it used, and whether that is all of it."""

    def read_stderr(self, text: str) -> None:
        """For what a CLI leaves out of its events."""

    def read_line(self, line: bytes) -> None:
        for event in events_in(line):
            # An event of a shape that is new to us must not cost a paid trial.
            try:
                self.read(event)
            except (AttributeError, LookupError, TypeError):
                self.job.journal.flags.add("unread_events")

    def replied(self, text: str) -> None:
        if text.strip():
            self.job.journal.reply = encodable(text)

    def check_servers(self, reported: Sequence[Event]) -> None:
        """Stops the trial at once: the CLI would work on without them, and be paid for it."""
        for server in reported:
            if server["status"] != "connected":
                detail = f"the agent reports the server '{server['name']}' as {server['status']}"
                self.gateway.end(TrialError("server_start", detail))

    @property
    def prompt(self) -> str:
        """A CLI takes a leading slash for a command. An arm may mean that; a task never does."""
        prompt, meant = self.job.prompt, (self.job.arm.prompt or "").startswith("/")
        return encodable(f"\n{prompt}" if prompt.startswith("/") and not meant else prompt)

    @property
    def servers(self) -> dict[str, McpServer]:
        return {
            slug(server.name): McpServer(
                self.gateway.mcp_urls[server.name],
                {"Authorization": f"Bearer {self.gateway.token}"},
                int(server.startup_timeout) + _SPARE_SECONDS,
                int(server.tool_timeout) + _SPARE_SECONDS,
            )
            for server in self.job.arm.servers
            if server.name in self.gateway.mcp_urls
        }

    @property
    def plugins(self) -> list[str]:
        """Their folders in the sandbox."""
        kit = self.kit_of("plugins")
        root = kit and self.sandbox.shared_folder_path(kit)
        return [f"{root}/{plugin.name}" for plugin in self.options.plugins]

    def kit_of(self, kind: str) -> SharedFolder | None:
        kits = self.job.agent_install.kits
        return next((kit for kit in kits if kit.name.startswith(f"{kind}-")), None)

    async def copy_in(self, kind: str, target: str) -> None:
        if kit := self.kit_of(kind):
            script = 'mkdir -p "$2" && cp -R "$1/." "$2"'
            argv = ["sh", "-c", script, "sh", self.sandbox.shared_folder_path(kit), target]
            files.require(await self.step(argv), f"copying the {kind}")

    async def write(self, name: str, content: str | Mapping[str, Any]) -> str:
        """Put a file in the CLI's folder, and return its path."""
        path = f"{self.folder}/{name}"
        text = content if isinstance(content, str) else json.dumps(content)
        files.require(await files.write_file(self.sandbox, path, text.encode()), f"writing {name}")
        return path

    async def step(self, argv: Sequence[str]) -> Outcome:
        env = {self.folder_variable: self.folder}
        return await self.sandbox.run(Command(argv, timeout=_STEP_SECONDS, env=env))


def allows_web(task: Task) -> bool:
    """A web search could find a repository task's answer, and no proxy would see it."""
    return "*" in task.allowed_hosts and not task.is_repository


def events_in(data: bytes) -> Iterator[Event]:
    """JSON lines. A line that was cut short, or that a hook printed, is passed over."""
    for line in data.splitlines():
        with suppress(ValueError, RecursionError):
            if isinstance(event := json.loads(line.decode(errors="replace")), dict):
                yield event


def tokens_in(
    usages: Iterable[Event], keys: Sequence[str], *, input_has_cache: bool = False
) -> Tokens:
    """The sum. `keys` are a CLI's names for input, output, cache reads and cache writes."""
    total = Tokens()
    for usage in usages:
        sent, output, read, written = (int(usage.get(key) or 0) for key in keys)
        fresh = max(sent - read - written, 0) if input_has_cache else sent
        total += Tokens(fresh, output, read, written)
    return total
