"""Agents: each takes a job and leaves its reply in the job's journal."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from liftbench.core.arm import Arm
from liftbench.core.experiment import Limits
from liftbench.core.gateway import GatewayAccess
from liftbench.core.journal import Journal
from liftbench.core.registry import Registry
from liftbench.core.sandbox import AgentInstall, Platform, Sandbox
from liftbench.core.task import Task
from liftbench.core.tool import Tool

if TYPE_CHECKING:
    from liftbench.models.client import ModelClient


async def _nothing() -> None:
    """Only a patch needs a start."""


@dataclass(frozen=True)
class Job:
    task: Task
    arm: Arm
    prompt: str
    limits: Limits
    journal: Journal
    sandbox: Sandbox | None
    model: "ModelClient | None"
    server_tools: Sequence[Tool]
    server_instructions: Sequence[str]
    gateway: GatewayAccess | None = None
    """For a sealed agent."""
    agent_install: AgentInstall = field(default_factory=AgentInstall)
    end_set_up: Callable[[], Awaitable[None]] = _nothing
    """For an agent that has set-up of its own: what has changed so far is not its work."""
    step: int | None = None
    """Its place in a workflow, from 1."""


@dataclass(frozen=True)
class InstallRequest:
    """What an agent is told when it is asked for its equipment, before the trials."""

    arm: Arm
    platform: Platform
    home: Path
    """liftbench's own state, where downloads are kept."""
    environ: Mapping[str, str]
    say: Callable[[str], None]
    hidden: Sequence[Path] = ()
    """Answers and keys, which no kit may hold."""


async def _trust(arm: Arm, sandbox: Sandbox, agent_install: AgentInstall) -> None:
    """Most agents have nothing to try."""


@dataclass(frozen=True)
class Agent:
    """What it can do is data, so that an impossible setup is refused before any spend."""

    summary: str
    solve: Callable[[Job], Awaitable[None]]
    uses_model: bool = False
    sealed: bool = False
    """It runs in a sandbox, and reaches models, servers and hosts only through the gateway."""
    fetch_install: Callable[[InstallRequest], AgentInstall] = lambda request: AgentInstall()
    """May block while it downloads. The names of its kits are part of a trial's identity."""
    try_out: Callable[[Arm, Sandbox, AgentInstall], Awaitable[None]] = _trust
    """Raises TrialError if it cannot start in this equipped sandbox. Calls no model."""
    secrets: Callable[[Arm], Sequence[str]] = lambda arm: ()
    """What it hands its sandbox, besides `env`, that must stay out of all that is stored."""
    login_hosts: Callable[[Arm], tuple[str, ...]] = lambda arm: ()
    """If the arm hands the agent a login of its own: the hosts that it then calls, unmetered."""
    options: type[BaseModel] | None = None
    check: Callable[[Arm, Sequence[Task]], None] = lambda arm, tasks: None
    """Raises UsageError if it cannot do these tasks as this arm."""


AGENTS: Registry[Agent] = Registry(
    "agent",
    "liftbench.agents",
    {
        "builtin": "liftbench.agents.builtin:BUILTIN",
        "claude-code": "liftbench.agents.clis.claude_code:CLAUDE_CODE",
        "codex": "liftbench.agents.clis.codex:CODEX",
        "copilot": "liftbench.agents.clis.copilot:COPILOT",
        "reference": "liftbench.agents.fixed:REFERENCE",
        "noop": "liftbench.agents.fixed:NOOP",
    },
)


def agent_of(arm: Arm) -> Agent:
    """For a workflow, ask of each of `Arm.setups`."""
    if arm.custom:
        from liftbench.agents.command import COMMAND

        return COMMAND
    return AGENTS[arm.agent]
