"""An arm's side of a trial's conversation: its agent, or its workflow's agents, under the limits."""

import weakref
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from liftbench.agents import Job
from liftbench.agents.guidance import instruction_files_in
from liftbench.core.causes import CAUSES
from liftbench.core.conversation import Session
from liftbench.core.errors import TrialError
from liftbench.core.gateway import GatewayAccess, GatewayPolicy
from liftbench.core.text import fill
from liftbench.core.world import OpenWorld, TrialContext
from liftbench.models.faults import RefusedToolError
from liftbench.runner import fault_attribution, workflow
from liftbench.runner.guidance_proof import GuidanceProof
from liftbench.runner.record import TrialRecord
from liftbench.runner.services import ReadyAgent, install_for_agent
from liftbench.runner.trial_servers import ServerClient, TrialServers
from liftbench.servers.wording import Wording

if TYPE_CHECKING:
    from liftbench.gateway.mcp_proxy import McpProxy


class ArmSession(AsyncExitStack):
    """Sends a trial's messages to the arm's agent or workflow, under the trial's limits.

    Its methods raise TrialError only for a fault that is not the arm's own doing.
    """

    def __init__(
        self,
        trial: TrialRecord,
        servers: TrialServers,
        world: OpenWorld,
        context: TrialContext,
        first_message: str | None,
    ) -> None:
        super().__init__()
        task, arm, area = trial.task, trial.ready.arm, servers.area
        written = {"first_message": first_message} if first_message else {}
        question = fill(task.prompt, {"workdir": area.workdir, **world.placeholders, **written})
        values = {"workdir": area.workdir, **area.placeholders, "problem_statement": question}
        self.prompt = fill(arm.prompt or "{problem_statement}", values, escapes=True)
        self.ending: TrialError | None = None
        """The limit that the arm has reached, or how its agent failed. It ends the conversation."""
        limits, connections = trial.services.settings.limits, servers.connections
        if task.timeout_seconds:
            limits = replace(limits, timeout_seconds=task.timeout_seconds)
        if world.placeholders:
            task = replace(task, facts={**task.facts, **world.placeholders})
        if arm.servers or connections:
            arm = replace(arm, servers=tuple(each.server for each in connections))
        self._job = Job(
            task=task,
            arm=arm,
            prompt=self.prompt,
            limits=limits,
            journal=trial.journal,
            sandbox=area.sandbox,
            ledger=trial.services.ledger,
            end_set_up=partial(world.end_set_up, context),
            apply_reference=partial(world.apply_reference, context),
        )
        self._trial = trial
        self._servers = servers
        self._begin_later_set_up = partial(world.begin_later_set_up, context)
        self._run: AgentRun | None = None
        self._has_agent_worked = False

    def can_go_on(self) -> bool:
        left = workflow.limits_left(self._job)
        return left.timeout_seconds > 0 and left.max_iterations > 0

    async def send(self, message: str) -> str:
        job, ready = self._job, self._trial.ready
        if self._has_agent_worked:
            job = replace(job, prompt=message, limits=workflow.limits_left(job))
            if ending := workflow.used_up(job, "the earlier messages"):
                self.ending = await self.finish() or ending
                return job.journal.reply
            job.journal.reply = ""
        if ready.arm.steps:
            whole = replace(job, limits=self._job.limits)
            self.ending = await workflow.run_steps(ready, whole, self._run_step)
            return job.journal.reply
        self._run = self._run or await self._start(ready.agents[0], job)
        await self._run.send(message)
        if self._run.ending or not job.task.user.keeps_session:
            await self.finish()
        return job.journal.reply

    async def finish(self) -> TrialError | None:
        """Stop the agent, and return `ending`."""
        if run := self._run:
            self._run = None
            self.ending = await run.finish()
        return self.ending

    async def _run_step(self, agent: ReadyAgent, job: Job) -> TrialError | None:
        async with await self._start(agent, job) as run:
            await run.send(job.prompt)
            return await run.finish()

    async def _start(self, agent: ReadyAgent, job: Job) -> "AgentRun":
        if self._has_agent_worked and agent.arm.options.get("pre"):
            await self._begin_later_set_up()
        self._has_agent_worked = True
        run = await self.enter_async_context(AgentRun(self._trial, self._servers, agent, job))
        await run.start()
        return run


class AgentRun(AsyncExitStack):
    """One agent's session, with its clock and its access to the gateway."""

    def __init__(
        self, trial: TrialRecord, servers: TrialServers, ready: ReadyAgent, job: Job
    ) -> None:
        super().__init__()
        self.ending: TrialError | None = None
        self._trial, self._servers, self._ready, self._job = trial, servers, ready, job
        self._clock_at_start = job.journal.clock.seconds
        self._proxies: dict[str, McpProxy] = {}
        # A step without a model, such as a formatter, has no use for a server.
        self._must_connect = not job.step or ready.arm.model is not None
        self._wording = Wording.from_options(ready.arm.options)
        self._session: Session

    async def start(self) -> None:
        job, ready, connections = self._job, self._ready, self._servers.connections
        install = await install_for_agent(ready, job.task, self._trial.services)
        tools = job.server_tools
        if connections:
            from liftbench.servers.tools import CurrentTools

            tools = CurrentTools(connections, job.journal.clock, self._wording)
        said = (self._wording.instructions(c.server.name, c.instructions) for c in connections)
        gateway = await self._admit() if ready.agent.sealed else None
        if self._must_connect:
            self._servers.clients.append(ServerClient(ready.agent.uses_model, self._proxies))
        self._job = replace(
            job,
            guidance=ready.guidance,
            model=ready.model,
            server_tools=tools,
            server_instructions=[*filter(None, said)],
            gateway=gateway,
            agent_install=install,
        )
        await self._watch_for_guidance()
        self._session = ready.agent.session(self._job)
        if isinstance(self._session, AbstractAsyncContextManager):
            await self.enter_async_context(self._session)

    async def _watch_for_guidance(self) -> None:
        """Has each request searched for the arm's guidance, and for the workspace's own."""
        job, options = self._job, self._ready.arm.options
        # If they held each other, a finished trial's events would stay until garbage is collected.
        journal = weakref.proxy(job.journal)
        proof = GuidanceProof(job.guidance, self._wording.texts(), journal, job.prompt)
        job.journal.see_request = proof.see
        if not (options.get("instruction_files") and (sandbox := job.sandbox)):
            return

        async def end_set_up() -> None:
            await job.end_set_up()
            proof.add_workspace_files(await instruction_files_in(sandbox))

        if options.get("pre"):  # Those commands may write such a file.
            self._job = replace(self._job, end_set_up=end_set_up)
        elif job.task.workspace or job.step:
            proof.add_workspace_files(found := await instruction_files_in(sandbox))
            self._job = replace(self._job, workspace_instructions=found)

    async def send(self, message: str) -> None:
        self._job.journal.note("prompt", text=message)
        await self._within_time_limit(self._session.send(message))

    async def finish(self) -> TrialError | None:
        """Stop the agent, and return the limit or failure that ended it, if any.

        A fault that was not the arm's doing is raised instead.
        """
        if not self.ending:
            await self._within_time_limit(self._session.finish())
        await self.aclose()  # Only once it is left does the gateway know which call was the last.
        refusal = self._job.gateway.ending if self._job.gateway else None
        try:
            return await self._attribute(refusal or self.ending)
        except RefusedToolError as error:
            fault_attribution.raise_if_tasks_tool(self._job, error)
            raise

    async def _within_time_limit(self, work: Awaitable[object]) -> None:
        clock, limit = self._job.journal.clock, self._job.limits.timeout_seconds
        try:
            async with clock.running(limit - (clock.seconds - self._clock_at_start)):
                await work
        except TimeoutError:
            self.ending = TrialError("timeout", f"stopped after {round(limit, 2):g} s")
        except TrialError as error:
            self.ending = error

    async def _admit(self) -> GatewayAccess:
        job, arm, login_hosts = self._job, self._ready.arm, self._ready.login_hosts
        policy = GatewayPolicy(
            models=(arm.model, *arm.other_models) if arm.model and not login_hosts else (),
            max_calls=job.limits.max_iterations,
            allowed_hosts=(*arm.allowed_hosts, *job.task.allowed_hosts, *login_hosts),
            refuse_forges=job.task.is_repository,
            web_tools=job.task.allows_web,
        )
        if connections := self._servers.connections:
            from liftbench.gateway.mcp_proxy import McpProxy

            proxy = partial(McpProxy, agent_parses_text=self._ready.agent.parses_result_text)
            self._proxies = {
                each.server.name: proxy(each, job.journal, self._wording) for each in connections
            }
        gateway = await self._trial.services.network.gateway()
        return await self.enter_async_context(gateway.admit(policy, job.journal, self._proxies))

    async def _attribute(self, ending: TrialError | None) -> TrialError | None:
        job, prepared, services = self._job, self._trial.prepared, self._trial.services
        if ending and not CAUSES[ending.cause].graded:
            raise ending
        # The CLIs carry on without a word when a server is missing.
        unseen = [name for name, proxy in self._proxies.items() if not proxy.listed]
        if unseen and self._must_connect:
            why = f" ({ending})" if ending else ""
            raise TrialError("server_start", f"the agent never connected to {unseen[0]}{why}")
        if job.gateway:
            fault_attribution.raise_if_contaminated(job, self._servers.connections, prepared)
        if ending:
            await fault_attribution.raise_if_providers_fault(prepared, self._ready, job, ending)
            job.journal.flags.add(ending.cause)
        is_unsealed = services.sandboxes.name == "host" or self._ready.arm.allowed_hosts
        if job.gateway and is_unsealed and not job.journal.usage.replies:
            job.journal.usage.cost_usd = None  # It may have paid a provider directly.
        return ending
