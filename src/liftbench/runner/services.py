"""What all trials of a run share, and what preflight has found out about its arms."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from liftbench.agents import Agent
from liftbench.core.arm import Arm
from liftbench.core.experiment import Experiment
from liftbench.core.sandbox import AgentInstall, Platform
from liftbench.core.task import Task
from liftbench.core.text import Redactor
from liftbench.models.ledger import Ledger
from liftbench.runner.network import Network
from liftbench.runner.references import ReferenceCache
from liftbench.runner.sandboxes import Sandboxes
from liftbench.runner.server_checks import ServerChecks
from liftbench.sandboxes import Settings
from liftbench.sandboxes.scratch import Scratch
from liftbench.store import home

if TYPE_CHECKING:  # Each is slow to import, and many runs need only some.
    from liftbench.models.client import ModelClient
    from liftbench.models.pool import ModelPool
    from liftbench.servers.source import ServerOffer, ServerSource


@dataclass(frozen=True)
class Services:
    resources: AsyncExitStack
    """Whatever is pushed onto it is closed when the run ends."""
    settings: Settings
    redact: Redactor
    warnings: list[str]
    ledger: Ledger
    models: "ModelPool | None"
    network: Network
    sandboxes: Sandboxes
    references: ReferenceCache
    server_checks: ServerChecks
    judge: "ModelClient | None" = None
    server_started: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the process of some server runs."""
    references_pass: bool = False
    """Whether preflight saw a task's own solution pass a grader that relies on that."""
    run_cache: dict[object, Any] = field(default_factory=dict)
    """See `TrialContext.run_cache`."""


@asynccontextmanager
async def open_services(
    experiment: Experiment, say: Callable[[str], None]
) -> AsyncIterator[Services]:
    """They have no sandbox backend and no judge until preflight returns a copy with those."""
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
        network = await resources.enter_async_context(Network(models, execution.environ))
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

    @property
    def login_hosts(self) -> tuple[str, ...]:
        return self.agent.login_hosts(self.arm)


@dataclass(frozen=True)
class ReadyArm:
    arm: Arm
    agents: Sequence[ReadyAgent]
    """One for each of `arm.setups`."""
    servers: "Sequence[tuple[ServerSource, ServerOffer]]" = ()

    @property
    def always_needs_sandbox(self) -> bool:
        return bool(self.arm.steps) or self.agents[0].agent.sealed

    def needs_sandbox(self, task: Task) -> bool:
        return bool(task.workspace) or self.always_needs_sandbox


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
