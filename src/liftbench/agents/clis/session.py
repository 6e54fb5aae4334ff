"""One trial's use of a CLI: its folder and settings, and a session that resumes it for each message."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from posixpath import dirname
from typing import Any, Generic, TypeVar

from liftbench.agents import Job
from liftbench.agents.clis.packages import CA_ROOTS, NpmPackage
from liftbench.agents.options import CliOptions, ProgramOptions
from liftbench.agents.sealed import SealedProgram
from liftbench.core.errors import TrialError
from liftbench.core.journal import Usage, add_costs
from liftbench.core.sandbox import AgentInstall, Command, Outcome, Sandbox, SharedFolder
from liftbench.core.shapes import parse
from liftbench.core.text import encodable, shorten, slug
from liftbench.core.trial import Tokens
from liftbench.models.faults import NOT_SERVED, meaning_of_cli_error
from liftbench.sandboxes import files

Options = TypeVar("Options", bound=ProgramOptions)
FullOptions = TypeVar("FullOptions", bound=CliOptions)
Event = dict[str, Any]

# The gateway enforces a server's time limits and records that, so the CLI's must be longer.
_SPARE_SECONDS = 10
_STEP_SECONDS = 120


@dataclass(frozen=True)
class CliCommand:
    args: Sequence[str]
    env: Mapping[str, str]


@dataclass(frozen=True)
class ProxiedServer:
    url: str
    headers: Mapping[str, str] = field(repr=False)
    start_seconds: int
    call_seconds: int


@dataclass(frozen=True)
class CliError:
    """A fatal error as a CLI reports it."""

    message: str
    status: int | None = None
    """The provider's HTTP status, if it is known."""
    cause: str | None = None
    """A key of `CAUSES`, where the CLI's message leaves no doubt."""


class InstalledCli(ABC, Generic[Options]):
    """One trial's use of a program that liftbench installs: its folder, settings and servers."""

    folder_name: str
    """The CLI's own folder, under the sandbox's home."""
    folder_variable: str
    """The variable that points the CLI at that folder, whatever the image says."""
    instructions_name = "AGENTS.md"
    """The file in that folder that it reads as the user's own instructions."""
    usage_path: str | None = None
    """Where in that folder it records its usage, unless it only prints it."""

    def __init__(self, job: Job, options: Options, package: NpmPackage) -> None:
        assert job.gateway and job.sandbox and job.arm.model
        self.job, self.options = job, options
        self.gateway, self.sandbox, self.model = job.gateway, job.sandbox, job.arm.model
        self.shared = self.sandbox.shared_folder_path(job.agent_install.shared_folders[0])
        self.start = start_of(package, self.sandbox, job.agent_install)
        self.program = self.start[-1]
        self.ca_roots = f"{self.shared}/{CA_ROOTS}"
        self.folder = f"{self.sandbox.home}/{self.folder_name}"
        self.web = job.task.allows_web
        self._launch: CliCommand

    @abstractmethod
    async def send(self, message: str) -> str: ...

    @abstractmethod
    async def finish(self) -> None: ...

    @abstractmethod
    async def prepare(self) -> CliCommand:
        """Write the CLI's settings, and return the arguments and variables to start it with."""

    async def _set_up(self) -> SealedProgram:
        if self.job.step and self.job.step > 1:  # An earlier step's settings are not this one's.
            await self.step(["rm", "-rf", self.folder])
        elif self.options.subscription and self.usage_path:  # Nor is an earlier try's usage.
            await self.step(["rm", "-rf", f"{self.folder}/{self.usage_path}"])
        await self.copy_in("skills", f"{self.folder}/skills")
        if instructions := self.job.guidance.instructions_text:
            await self.write(self.instructions_name, f"{instructions}\n")
        self._launch = await self.prepare()
        env = {self.folder_variable: self.folder, **self._launch.env}
        return SealedProgram(self.job, env, dirname(self.program))

    @property
    def servers(self) -> dict[str, ProxiedServer]:
        return proxied_servers(self.job)

    def shared_folder_of(self, kind: str) -> SharedFolder | None:
        folders = self.job.agent_install.shared_folders
        return next((each for each in folders if each.name.startswith(f"{kind}-")), None)

    async def copy_in(self, kind: str, target: str) -> None:
        if shared := self.shared_folder_of(kind):
            script = 'mkdir -p "$2" && cp -R "$1/." "$2"'
            argv = ["sh", "-c", script, "sh", self.sandbox.shared_folder_path(shared), target]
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


class CliSession(InstalledCli[FullOptions]):
    """A session with a CLI that is started anew for each message and resumes by its id.

    The message comes on stdin, as it may be too long for an argument.
    """

    def __init__(self, job: Job, options: FullOptions, package: NpmPackage) -> None:
        super().__init__(job, options, package)
        self.fault: CliError | None = None
        """The error that ended the CLI's work."""
        self.session_id: str | None = None
        """The CLI's own id for the conversation, from its events."""
        self.has_replied = False
        """Whether the model has replied since the CLI was last started."""
        self._usage_before = replace(job.journal.usage)
        """What the sessions of the task's earlier tries used."""
        self._sealed: SealedProgram | None = None

    async def send(self, message: str) -> str:
        job, is_first = self.job, self._sealed is None
        if not (is_first or self.session_id):
            detail = f"{job.arm.agent} gave no id to resume its session by"
            raise TrialError("sandbox_error", detail)
        sealed = self._sealed = self._sealed or await self._set_up()
        argv = [self.program, *self._launch.args, *self.options.args, *self.message_args()]
        # A CLI takes a leading slash for a command. An arm's prompt may mean that, but no task.
        if message.startswith("/") and not (is_first and (job.arm.prompt or "").startswith("/")):
            message = f"\n{message}"
        self.has_replied = False
        replies_before = 0 if is_first else job.journal.usage.replies
        try:
            if is_first:
                await sealed.run_pre()
            outcome = await sealed.run(Command(argv, encodable(message).encode()), self.read_line)
        finally:
            if self.options.subscription:
                await self._keep_own_usage()
        try:
            self._require_finished(outcome, has_answered=job.journal.usage.replies > replies_before)
        except TrialError:
            await sealed.run_post()  # The agent is still graded on what it has left.
            raise
        return job.journal.reply

    async def finish(self) -> None:
        if self._sealed:
            await self._sealed.run_post()

    async def _keep_own_usage(self) -> None:
        """Record the usage that the CLI reports, as calls on a subscription bypass the gateway."""
        journal, before, is_whole = self.job.journal, self._usage_before, False
        journal.flags.add("self_reported")
        journal.usage.cost_usd = None  # It was not free, even if the account cannot be read.
        try:
            own, is_whole = await self.own_usage()
            cost = add_costs(before.cost_usd, own.cost_usd)
            journal.usage = Usage(before.tokens + own.tokens, cost, before.replies + own.replies)
        except (TrialError, AttributeError, LookupError, TypeError, ValueError):
            journal.flags.add("unread_events")
        finally:
            if not is_whole:
                journal.flags.add("partial_usage")

    def _require_finished(self, outcome: Outcome, *, has_answered: bool) -> None:
        job, fault = self.job, self.fault
        stderr = outcome.stderr.decode(errors="replace").strip()
        self.read_stderr(stderr)
        if fault and (cause := cause_of(job, fault)):
            raise TrialError(cause, shorten(fault.message, 1000))
        said = fault.message if fault else stderr
        detail = f"exit code {outcome.exit_code}" + (f": {shorten(said, 1000)}" if said else "")
        if not has_answered:  # It cannot run or resume here, which is no measure of the arm.
            detail = f"{job.arm.agent} ended before any model reply, {detail}"
            raise TrialError("sandbox_error", detail)
        if fault or outcome.exit_code:
            raise TrialError("agent_exit", detail)

    @abstractmethod
    def message_args(self) -> list[str]:
        """The last arguments of this start. Once there is a `session_id`, they resume it."""

    @abstractmethod
    def read(self, event: Event) -> None: ...

    @abstractmethod
    async def own_usage(self) -> tuple[Usage, bool]:
        """What the CLI says that it has used for all messages so far, and whether that is all of it."""

    def read_stderr(self, text: str) -> None:
        """Raise TrialError for a fault that the CLI reports only there."""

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
        """Stop the trial if a server is not connected, or the CLI would work on without it."""
        for server in reported:
            if server["status"] != "connected":
                detail = f"the agent reports the server '{server['name']}' as {server['status']}"
                self.gateway.end(TrialError("server_start", detail))

    @property
    def plugins(self) -> list[str]:
        """The plugins' folders in the sandbox."""
        shared = self.shared_folder_of("plugins")
        root = shared and self.sandbox.shared_folder_path(shared)
        return [f"{root}/{plugin.name}" for plugin in self.options.plugins]


def start_of(package: NpmPackage, sandbox: Sandbox, installed: AgentInstall) -> list[str]:
    """The words that start the program in a sandbox."""
    build, *others = map(sandbox.shared_folder_path, installed.shared_folders)
    if not package.node:
        return [f"{build}/{package.program}"]
    # A copy of Node may look for OpenSSL's settings in its old folder, and stops if that is closed.
    return [f"{others[0]}/bin/node", "--openssl-config=/dev/null", f"{build}/{package.program}"]


def proxied_servers(job: Job) -> dict[str, ProxiedServer]:
    assert job.gateway
    return {
        slug(server.name): ProxiedServer(
            job.gateway.mcp_urls[server.name],
            {"Authorization": f"Bearer {job.gateway.token}"},
            int(server.startup_timeout) + _SPARE_SECONDS,
            int(server.tool_timeout) + _SPARE_SECONDS,
        )
        for server in job.arm.servers
        if server.name in job.gateway.mcp_urls
    }


def events_in(data: bytes) -> Iterator[Event]:
    """Read JSON lines. A line that was cut short, or that a hook printed, is passed over."""
    for line in data.splitlines():
        if (event := parse(line.decode(errors="replace"))) is not None:
            yield event


def tokens_in(
    usages: Iterable[Event], keys: Sequence[str], *, input_has_cache: bool = False
) -> Tokens:
    """Add up the usages. `keys` are a CLI's names for input, output, cache reads and cache writes."""
    total = Tokens()
    for usage in usages:
        sent, output, read, written = (int(usage.get(key) or 0) for key in keys)
        fresh = max(sent - read - written, 0) if input_has_cache else sent
        total += Tokens(fresh, output, read, written)
    return total


def cause_of(job: Job, fault: CliError) -> str | None:
    if fault.cause:
        return fault.cause
    if rejection := job.journal.last_rejection:  # The gateway saw the provider's own words.
        return rejection.cause
    meaning = meaning_of_cli_error(fault.status, fault.message)
    if meaning is NOT_SERVED and not job.journal.usage.replies:
        return "provider_down"
    return meaning.cause if meaning else None
