"""All that a run's trials share: sandboxes, model clients, servers and the gateway."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from liftbench.agents import Agent
from liftbench.core.arm import Arm
from liftbench.core.errors import TrialError
from liftbench.core.experiment import Experiment
from liftbench.core.grading import Grading, ReferenceCheck
from liftbench.core.journal import Journal
from liftbench.core.sandbox import AgentInstall, Command, Platform, Sandbox, WorkArea
from liftbench.core.task import Task
from liftbench.core.text import Redactor
from liftbench.core.workspace import Workspace
from liftbench.models.ledger import Ledger
from liftbench.runner.named_hosts import reaching
from liftbench.runner.references import References
from liftbench.runner.server_checks import ServerChecks
from liftbench.sandboxes import Backend, Settings, files, history
from liftbench.sandboxes.installed_copies import InstalledCopies
from liftbench.sandboxes.scratch import Scratch
from liftbench.store import home
from liftbench.tasks.sampling import lottery

if TYPE_CHECKING:  # Each is slow to import, and many runs need only some.
    from liftbench.features.cluster.remote import Cluster
    from liftbench.gateway.server import Gateway
    from liftbench.models.client import ModelClient
    from liftbench.models.pool import ModelPool
    from liftbench.sandboxes.docker.environments import Environments
    from liftbench.servers.source import Proof, ServerSource

SETUP_SECONDS = 600
JUDGE_SECONDS = 600
_NOTHING = AgentInstall()


@dataclass
class ReadyAgent:
    arm: Arm
    """Its setup: the arm, or one of a workflow's steps."""
    agent: Agent
    label: str
    """For messages."""
    model: "ModelClient | None" = None
    agent_install: dict[Platform, AgentInstall] = field(default_factory=dict)
    equipping: asyncio.Lock = field(default_factory=asyncio.Lock)
    code: str | None = None
    """A digest of a custom agent's own files, as they were when the run began."""

    @property
    def login_hosts(self) -> tuple[str, ...]:
        return self.agent.login_hosts(self.arm)


@dataclass
class ReadyArm:
    arm: Arm
    agents: list[ReadyAgent]
    """One for each of `arm.setups`."""
    servers: "list[tuple[ServerSource, Proof]]" = field(default_factory=list)

    @property
    def always_needs_sandbox(self) -> bool:
        return bool(self.arm.steps) or self.agents[0].agent.sealed

    def needs_sandbox(self, task: Task) -> bool:
        return bool(task.workspace) or self.always_needs_sandbox


class Bench(AsyncExitStack):
    def __init__(self, experiment: Experiment, say: Callable[[str], None]) -> None:
        super().__init__()
        self.experiment = experiment
        self.redact = Redactor(experiment.execution.secrets)
        self.ledger = Ledger(experiment.execution.budget)
        self.settings = Settings(
            scratch=self.enter_context(Scratch()),
            home=home(experiment.execution.environ),
            limits=experiment.design.limits,
            docker=experiment.design.docker,
            hidden=experiment.execution.private_files,
            environ=experiment.execution.environ,
            say=lambda line: say(self.redact(line)),
            rebuild=experiment.execution.rebuild,
        )
        self.backend: Backend | None = None
        self.images: Environments | None = None
        """Only with Docker."""
        self.sandbox_name: str | None = None
        self.sandbox_reason: str | None = None
        self.arms: dict[str, ReadyArm] = {}
        self.started: set[tuple[str, Platform, AgentInstall]] = set()
        """The agents that have been tried out, which a matrix has many times over."""
        self.models: ModelPool | None = None
        self.gateway: Gateway | None = None
        self.cluster: Cluster | None = None
        """If set, the sandboxes and servers are its workers', and none are here."""
        self.judge: ModelClient | None = None
        self.references_pass = False
        self.references = References(self.settings.home / "references", self._try_reference)
        self.installed_copies = InstalledCopies()
        self.server_checks = self.enter_context(ServerChecks(experiment))
        self.set_aside: dict[str, str] = {}
        self.specimen = experiment.tasks[0]
        """The task that preflight tries things on."""
        self.warnings = list(experiment.warnings)
        self.turn: Callable[[str], AbstractAsyncContextManager[None]] = lambda arm: nullcontext()
        """Held while an arm's servers and agent are at work."""
        self.grading_turn: AbstractAsyncContextManager[object] = nullcontext()
        """Held while work is graded in a sandbox."""

    @property
    def agents(self) -> list[ReadyAgent]:
        return [agent for ready in self.arms.values() for agent in ready.agents]

    def in_order(self) -> list[Task]:
        seed = self.experiment.design.seed
        return sorted(self.experiment.tasks, key=lambda task: lottery(seed, "order", task.id))

    @asynccontextmanager
    async def sandbox(
        self,
        workspace: Workspace | None,
        agent_install: AgentInstall = _NOTHING,
        *,
        for_grading: bool = False,
        network: bool = False,
        image: str | None = None,
        allowed_hosts: tuple[str, ...] = (),
    ) -> AsyncIterator[Sandbox]:
        assert self.backend
        workspace = Workspace(image=image) if image else workspace
        workspace = replace(workspace or Workspace(), for_grading=for_grading, network=network)
        async with self.backend.open(workspace, agent_install) as sandbox:
            if workspace.checkout and workspace.recipe:
                built_at = workspace.recipe.checkout
                await history.place(sandbox, workspace.checkout, built_at, self.settings)
            for line in (
                *workspace.setup_commands,
                *(() if for_grading else workspace.before_agent),
            ):
                outcome = await sandbox.run(Command(["sh", "-c", line], timeout=SETUP_SECONDS))
                files.require(outcome, f"the set-up command `{line}`")
            async with reaching(sandbox, allowed_hosts, self.settings.environ) as connected:
                yield connected

    @asynccontextmanager
    async def area(
        self, task: Task | None = None, agent_install: AgentInstall = _NOTHING, *, sandboxed: bool
    ) -> AsyncIterator[WorkArea]:
        async with AsyncExitStack() as stack:
            sandbox = None
            if sandboxed:
                opening = self.sandbox(task.workspace if task else None, agent_install)
                sandbox = await stack.enter_async_context(opening)
            folder = sandbox.host_workdir if sandbox else None
            folder = folder or stack.enter_context(self.settings.scratch.folder()) / "work"
            yield WorkArea(folder, task.placeholders if task else {}, sandbox)

    def grading(self, task: Task, judge_journal: Journal) -> Grading:
        timeout = self.experiment.design.limits.eval_timeout_seconds

        async def ask_judge(prompt: str) -> str:
            assert self.judge
            try:
                async with judge_journal.clock.running(timeout or JUDGE_SECONDS):
                    return await self.judge.ask_text(prompt, judge_journal)
            except TimeoutError:
                raise TrialError("grader_error", "the judge did not answer in time") from None

        return Grading(
            fresh_sandbox=partial(self.sandbox, task.workspace),
            ask_judge=ask_judge,
            timeout=timeout,
            check_reference=partial(self.references.check, task),
            reference=task.reference if self.references_pass else None,
            other_sandbox=partial(self.sandbox, for_grading=True),
        )

    async def _try_reference(self, task: Task) -> ReferenceCheck:
        return await task.grader.try_reference(task.reference or "", self.grading(task, Journal()))

    async def environment_flag(self, task: Task) -> str | None:
        """Set when a task that has an official image is not run in it."""
        if not (task.workspace and task.workspace.recipe and task.workspace.recipe.published):
            return None
        return await self.images.flag(task.workspace) if self.images else "generic_environment"
