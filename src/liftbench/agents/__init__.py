"""What an agent is, and what it is given."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from liftbench.core.arm import Arm
from liftbench.core.conversation import Session
from liftbench.core.experiment import Limits
from liftbench.core.gateway import GatewayAccess
from liftbench.core.guidance import NO_GUIDANCE, Guidance
from liftbench.core.journal import Journal
from liftbench.core.sandbox import NO_INSTALL, AgentInstall, Platform, Sandbox
from liftbench.core.task import Task
from liftbench.core.tool import Tool
from liftbench.models.ledger import Ledger

if TYPE_CHECKING:
    from liftbench.models.client import ModelClient


@dataclass(frozen=True)
class Job:
    """All that one agent needs for its part of a trial."""

    task: Task
    arm: Arm
    prompt: str
    """The first message."""
    limits: Limits
    """They hold for all messages of the session together."""
    journal: Journal
    sandbox: Sandbox | None
    end_set_up: Callable[[], Awaitable[None]]
    """An agent with set-up of its own calls it afterwards, so that the set-up is not graded."""
    apply_reference: Callable[[Sequence[Tool]], Awaitable[str]]
    """Does what the task's own solution does. Only the agent `reference` calls it."""
    model: "ModelClient | None" = None
    ledger: Ledger = field(default_factory=Ledger)
    """For an agent whose model calls pass neither `model` nor the gateway, and are not counted there."""
    server_tools: Sequence[Tool] = ()
    server_instructions: Sequence[str] = ()
    gateway: GatewayAccess | None = None
    """A sealed agent's way to its model, its servers and the allowed hosts."""
    agent_install: AgentInstall = NO_INSTALL
    step: int | None = None
    """The number of its step in a workflow, from 1."""
    guidance: Guidance = NO_GUIDANCE
    """The arm's skills and instruction files."""
    workspace_instructions: Mapping[str, str] = field(default_factory=dict)
    """With the option `instruction_files`: the text of each such file, by its path."""


@dataclass(frozen=True)
class InstallRequest:
    """What an agent is told when it is asked to fetch its program, before the trials."""

    arm: Arm
    platform: Platform
    home: Path
    """liftbench's own state, where downloads are kept."""
    environ: Mapping[str, str]
    say: Callable[[str], None]
    hidden: Sequence[Path] = ()
    """Answers and keys, which no shared folder may hold."""


async def _nothing_to_try(arm: Arm, sandbox: Sandbox, agent_install: AgentInstall) -> None:
    pass


@dataclass(frozen=True)
class Agent:
    """A kind of agent: how to install and start it, and what it can do.

    What it can do is stated as data, so that an impossible setup is refused before any spend.
    """

    summary: str
    solve: Callable[[Job], Awaitable[None]] | None = None
    """Answers `job.prompt`, and leaves the reply in `job.journal`. It takes no second message."""
    start_session: Callable[[Job], Session] | None = None
    """An agent that takes more messages has this in place of `solve`."""
    uses_model: bool = False
    reads_messages: bool = True
    """If False, it acts alike whatever it is told, so no model is paid to play its user."""
    sealed: bool = False
    """Whether it runs in a sandbox, and reaches models, servers and hosts only through the gateway."""
    fetch_install: Callable[[InstallRequest], AgentInstall] = lambda request: NO_INSTALL
    """It may block while it downloads. Its shared folders' names are part of a trial's fingerprint."""
    try_out: Callable[[Arm, Sandbox, AgentInstall], Awaitable[None]] = _nothing_to_try
    """Raises TrialError if it cannot start in this sandbox. Calls no model."""
    secrets: Callable[[Arm], Sequence[str]] = lambda arm: ()
    """The secrets besides `env` that it hands its sandbox. They are never stored."""
    login_hosts: Callable[[Arm], tuple[str, ...]] = lambda arm: ()
    """The hosts that it calls directly and unmetered, if the arm gives it a login of its own."""
    parses_result_text: bool = False
    """Whether it takes a result's text for missing structuredContent, and fails unless that is an object."""
    options: type[BaseModel] | None = None
    check: Callable[[Arm, Sequence[Task]], None] = lambda arm, tasks: None
    """Raises UsageError if it cannot do these tasks as this arm."""

    def session(self, job: Job) -> Session:
        if self.start_session:
            return self.start_session(job)
        assert self.solve, "an agent needs `solve` or `start_session`"
        return OneMessage(self.solve, job)


@dataclass(frozen=True)
class OneMessage(Session):
    """The session of an agent that answers the prompt and takes no further message."""

    solve: Callable[[Job], Awaitable[None]]
    job: Job

    async def send(self, message: str) -> str:
        await self.solve(self.job)
        return self.job.journal.reply
