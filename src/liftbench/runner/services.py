"""What all trials of a run share, and each arm's agents once they are checked and installed."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from liftbench.agents import Agent, InstallRequest
from liftbench.core.arm import Arm
from liftbench.core.experiment import Experiment
from liftbench.core.guidance import NO_GUIDANCE, Guidance
from liftbench.core.sandbox import NO_INSTALL, AgentInstall, Command, Platform
from liftbench.core.task import Task
from liftbench.core.text import Redactor
from liftbench.core.workspace import Workspace
from liftbench.core.world import Host
from liftbench.models.ledger import Ledger
from liftbench.runner.references import ReferenceCache
from liftbench.runner.sandboxes import RunNetwork, Sandboxes
from liftbench.runner.server_checks import ServerChecks
from liftbench.sandboxes import Settings, files
from liftbench.sandboxes.scratch import Scratch
from liftbench.store import home

if TYPE_CHECKING:  # Each is slow to import, and many runs need only some.
    from liftbench.models.client import ModelClient
    from liftbench.models.pool import ModelPool
    from liftbench.servers.source import ServerOffer, ServerSource

_ANY_PORT = 49_152


@dataclass(frozen=True)
class Services:
    resources: AsyncExitStack
    """Whatever is pushed onto it is closed when the run ends."""
    settings: Settings
    redact: Redactor
    warnings: list[str]
    ledger: Ledger
    models: "ModelPool | None"
    network: RunNetwork
    sandboxes: Sandboxes
    references: ReferenceCache
    server_checks: ServerChecks
    host: Host
    judge: "ModelClient | None" = None
    user_model: "ModelClient | None" = None
    server_started: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the process of some server runs."""
    references_pass: bool = False
    """Whether preflight saw a task's own solution pass a grader that relies on that."""


@asynccontextmanager
async def open_services(
    experiment: Experiment, say: Callable[[str], None]
) -> AsyncIterator[Services]:
    """Open what all trials of a run share.

    The services have no sandbox backend, judge or user's model until preflight returns a copy with
    those.
    """
    design, execution = experiment.design, experiment.execution
    redact, ledger, models = Redactor(execution.secrets), Ledger(execution.budget), None
    async with AsyncExitStack() as resources:
        settings = Settings(
            scratch=resources.enter_context(Scratch()),
            home=home(execution.environ),
            limits=design.limits,
            docker=design.docker,
            hidden=execution.private_files,
            environ=execution.environ,
            say=lambda line: say(redact(line)),
            rebuild=execution.rebuild,
        )
        server_checks = resources.enter_context(ServerChecks(experiment))
        if experiment.models:
            from liftbench.models.pool import ModelPool

            models = await resources.enter_async_context(ModelPool(experiment, ledger))
        network = await resources.enter_async_context(RunNetwork(models, execution.environ))
        yield Services(
            resources=resources,
            settings=settings,
            redact=redact,
            warnings=list(experiment.warnings),
            ledger=ledger,
            models=models,
            network=network,
            sandboxes=Sandboxes(settings, network),
            references=ReferenceCache(settings.home / "references"),
            server_checks=server_checks,
            host=Host(settings.home, settings.environ, resources, warn=settings.say),
        )


@dataclass(frozen=True)
class ReadyAgent:
    """An agent that has passed its checks: an arm's only one, or that of a workflow's step."""

    arm: Arm
    """Its own setup, which in a workflow is the step's."""
    agent: Agent
    label: str
    """How messages name it."""
    code: str | None = None
    """A digest of a custom agent's own files, as they were when the run began."""
    model: "ModelClient | None" = None
    """A sealed agent has none, because it calls its model through the gateway."""
    installs: dict[Platform, AgentInstall] = field(default_factory=dict)
    """Filled as trials meet images of new platforms."""
    installing: asyncio.Lock = field(default_factory=asyncio.Lock)
    guidance: Guidance = NO_GUIDANCE

    @property
    def login_hosts(self) -> tuple[str, ...]:
        return self.agent.login_hosts(self.arm)


@dataclass(frozen=True)
class ReadyArm:
    """An arm with its checked agents, and its servers with what each offered."""

    arm: Arm
    agents: Sequence[ReadyAgent]
    """One for each of `arm.setups`."""
    servers: "Sequence[tuple[ServerSource, ServerOffer]]" = ()

    @property
    def always_needs_sandbox(self) -> bool:
        return bool(self.arm.steps) or self.agents[0].agent.sealed

    def needs_sandbox(self, task: Task) -> bool:
        return bool(task.workspace) or self.arm.has_direct_access or self.always_needs_sandbox


@dataclass(frozen=True)
class Prepared:
    """An experiment that has passed preflight."""

    experiment: Experiment
    """It lacks the tasks that were set aside."""
    services: Services
    arms: Mapping[str, ReadyArm]
    set_aside: Mapping[str, str] = field(default_factory=dict)
    """Why each task that was left out is broken, by its id."""

    @property
    def agents(self) -> list[ReadyAgent]:
        return [agent for ready in self.arms.values() for agent in ready.agents]


async def install_for_agent(ready: ReadyAgent, task: Task, services: Services) -> AgentInstall:
    sandboxes, settings, arm = services.sandboxes, services.settings, ready.arm
    if not (ready.agent.sealed and sandboxes.backend):
        return NO_INSTALL
    platform = await sandboxes.backend.platform(task.workspace or Workspace())
    async with ready.installing:
        if platform not in ready.installs:
            request = InstallRequest(
                arm, platform, settings.home, settings.environ, settings.say, settings.hidden
            )
            fetched = await asyncio.to_thread(ready.agent.fetch_install, request)
            # A matrix has the same program in many arms, and one trial start is enough for all.
            own = arm.custom and (arm.custom.command[0], arm.custom.folder, "pre" in arm.options)
            was_tried = ("agent started", own or arm.agent, ready.code, platform, fetched)
            if was_tried not in services.host.cache:
                async with sandboxes.open(task.workspace, fetched) as sandbox:
                    relay = await sandbox.run(Command(["sh", "-c", ":"], reach=[_ANY_PORT]))
                    files.require(relay, "opening the way to the gateway")
                    await ready.agent.try_out(arm, sandbox, fetched)
                services.host.cache[was_tried] = True
            ready.installs[platform] = fetched
    return ready.installs[platform]


async def install_for_arm(ready: ReadyArm, task: Task, services: Services) -> AgentInstall:
    """The installs of all of the arm's agents, merged, since a workflow's steps share a sandbox."""
    parts = [await install_for_agent(agent, task, services) for agent in ready.agents]
    folders = dict.fromkeys(folder for part in parts for folder in part.shared_folders)
    steps = dict.fromkeys(part.install for part in parts)
    return AgentInstall(tuple(folders), tuple(line for lines in steps for line in lines))
