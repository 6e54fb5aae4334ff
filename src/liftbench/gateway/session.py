"""The gateway's state for one trial: its policy, its count of calls and its open requests."""

import asyncio
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from liftbench.core.errors import TrialError, describe
from liftbench.core.gateway import GatewayAccess, GatewayPolicy
from liftbench.core.journal import Journal
from liftbench.core.text import printable
from liftbench.gateway.conversation import TranscriptWriter

if TYPE_CHECKING:  # Each is slow to import, and an arm may have no model or no server.
    from liftbench.gateway.mcp_proxy import McpProxy
    from liftbench.gateway.route import Route

MAX_REFUSALS = 1000
T = TypeVar("T")


@dataclass
class ModelTurn:
    fault: str | None = None
    """The provider's fault on this call, if no later try succeeded."""


class GatewaySession:
    def __init__(
        self,
        access: GatewayAccess,
        policy: GatewayPolicy,
        journal: Journal,
        routes: "Mapping[str, Route]",
        mcp_proxies: "Mapping[str, McpProxy]",
    ) -> None:
        self.access = access
        self.policy = policy
        self.journal = journal
        self.routes = routes
        self.mcp_proxies = {mcp_proxy.key: mcp_proxy for mcp_proxy in mcp_proxies.values()}
        self.conversation = TranscriptWriter(journal, mcp_proxies.values())
        self.broken_streams = 0
        """The number of streams in a row that broke off."""
        self._turns = 0
        self._last_begun = self._last_ended = ModelTurn()
        self._open: set[asyncio.Task[Any]] = set()

    def refuse(self, what: str) -> None:
        what = printable(what[:260])
        if what not in self.journal.refused and len(self.journal.refused) < MAX_REFUSALS:
            self.journal.refused.add(what)
            self.journal.note("refusal", what=what)

    def begin_turn(self) -> ModelTurn:
        if self._turns >= self.policy.max_calls:
            raise TrialError("max_iterations", f"still calling the model after {self._turns} calls")
        self._turns += 1
        self._last_begun = ModelTurn()
        return self._last_begun

    def end_turn(self, turn: ModelTurn, *, counts: bool) -> None:
        self._last_ended = turn
        if not counts:
            self._turns -= 1

    async def run(self, work: Coroutine[Any, Any, T]) -> T | None:
        """Run one request's work. Returns None if the trial ended first, or if the work raised."""
        task = asyncio.create_task(work)
        self._open.add(task)
        task.add_done_callback(self._finished)
        await asyncio.wait([task])
        return None if task.cancelled() or task.exception() else task.result()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._open.remove(task)
        error = None if task.cancelled() else task.exception()
        # An agent may hang up. Any other fault is ours, and must not pass for the agent's.
        if error and not isinstance(error, ConnectionError):
            self.access.end(TrialError("internal_error", f"in the gateway: {describe(error)}"))

    async def close(self) -> None:
        for task in self._open:
            task.cancel()
        if self._open:
            await asyncio.wait(self._open)
        self.conversation.close()
        # Where calls overlap, either of these can be the one that the agent gave up on.
        if fault := self._last_ended.fault or self._last_begun.fault:
            self.access.end(TrialError("provider_error", f"the last model call failed: {fault}"))
