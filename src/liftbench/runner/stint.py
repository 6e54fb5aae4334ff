"""One agent at work: all of an ordinary arm's trial, or one step of a workflow."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from liftbench.agents import Job
from liftbench.core.causes import CAUSES
from liftbench.core.errors import TrialError
from liftbench.core.gateway import GatewayAccess, GatewayPolicy
from liftbench.core.text import slug
from liftbench.models.faults import RefusedToolError
from liftbench.runner import fault_attribution
from liftbench.runner.bench import Bench, ReadyAgent

if TYPE_CHECKING:
    from liftbench.gateway.mcp_proxy import McpProxy
    from liftbench.servers.connection import Connection


class AgentRun:
    def __init__(
        self, bench: Bench, ready: ReadyAgent, job: Job, connections: "Sequence[Connection]"
    ) -> None:
        self.ready = ready
        self.taps: dict[str, McpProxy] = {}
        self._bench = bench
        self._job = job
        self._journal = job.journal
        self._connections = connections

    @property
    def must_connect(self) -> bool:
        """A step without a model, such as a formatter, has no use for a server."""
        return not self._job.step or self.ready.arm.model is not None

    async def run(self) -> TrialError | None:
        """What the arm ran into, if anything. Raises if that was not its own doing."""
        ending = None
        seconds = self._job.limits.timeout_seconds
        async with AsyncExitStack() as access:
            gate = await self._admit(access) if self.ready.agent.sealed else None
            try:
                async with self._journal.clock.running(seconds):
                    await self.ready.agent.solve(replace(self._job, gateway=gate))
            except TimeoutError:
                ending = TrialError("timeout", f"stopped after {round(seconds, 2):g} s")
            except TrialError as error:
                ending = error
        try:
            return await self._settle(gate, gate.ending if gate and gate.ending else ending)
        except RefusedToolError as error:
            fault_attribution.raise_if_tasks_tool(self._job, error)
            raise

    async def _admit(self, stack: AsyncExitStack) -> GatewayAccess:
        assert self._bench.gateway
        task, arm, login_hosts = self._job.task, self.ready.arm, self.ready.login_hosts
        terms = GatewayPolicy(
            models=(arm.model, *arm.other_models) if arm.model and not login_hosts else (),
            max_calls=self._job.limits.max_iterations,
            allowed_hosts=(*arm.allowed_hosts, *task.allowed_hosts, *login_hosts),
            refuse_forges=task.is_repository,
            web_tools="*" in task.allowed_hosts and not task.is_repository,
        )
        if self._connections:
            from liftbench.gateway.mcp_proxy import McpProxy

            self.taps = {
                each.server.name: McpProxy(each, self._journal) for each in self._connections
            }
        admission = self._bench.gateway.admit(terms, self._journal, self.taps)
        return await stack.enter_async_context(admission)

    def _tools_of_other_arms(self) -> set[str]:
        """An image or a command can bring its own copy of the server under test."""
        own = {tool.name for connection in self._connections for tool in connection.tools}
        foreign = {
            f"{prefix}{slug(source.launch.server.name)}{separator}{tool}"
            for ready in self._bench.arms.values()
            for source, proof in ready.servers
            for tool in set(proof.tools) - own
            for prefix, separator in (("mcp__", "__"), ("", "-"))
        }
        offers = (event["names"] for event in self._journal.events if event["type"] == "tools")
        return foreign & {name for names in offers for name in names}

    async def _settle(
        self, gate: GatewayAccess | None, ending: TrialError | None
    ) -> TrialError | None:
        journal = self._journal
        if ending and not CAUSES[ending.cause].graded:
            raise ending
        # These CLIs carry on without a word when a server is missing.
        unseen = [name for name, tap in self.taps.items() if not tap.listed]
        if unseen and self.must_connect:
            why = f" ({ending})" if ending else ""
            raise TrialError("server_start", f"the agent never connected to {unseen[0]}{why}")
        if gate and (leaked := self._tools_of_other_arms()):
            raise TrialError("contaminated", f"it was offered {min(leaked)}")
        if ending:
            await fault_attribution.raise_if_providers_fault(
                self._bench, self.ready, self._job, ending
            )
            journal.flags.add(ending.cause)
        unsealed = self._bench.sandbox_name == "host" or self.ready.arm.allowed_hosts
        if gate and unsealed and not journal.usage.replies:  # It may have paid elsewhere.
            journal.usage.cost_usd = None
        return ending
