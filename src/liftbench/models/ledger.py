"""The one place where a run's money is counted."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from liftbench.core.errors import TrialError
from liftbench.core.journal import Clock


@dataclass
class Ledger:
    """A run's spend so far, and its budget."""

    budget: float | None = None
    spent: float = 0.0
    unmetered: bool = False
    """Whether some call's cost is unknown, so that `spent` is only a lower bound."""
    on_charge: Callable[[float | None], None] = lambda cost_usd: None
    ask_balance: Callable[[], Awaitable[None]] | None = None
    """Set on a cluster's workers, where it fetches what the other workers have spent."""

    async def catch_up(self, clock: Clock) -> None:
        """On a cluster's worker, fetch what the other workers have spent. Call before `admit`.

        The agent's clock stops, as the cluster's client may be slow.
        """
        if self.ask_balance:
            with clock.paused(since=time.monotonic()):
                await self.ask_balance()

    def admit(self) -> None:
        """Raise TrialError if the budget is spent, or cannot be kept because a cost is unknown.

        It is called right before each request, so only calls already in flight can overshoot.
        """
        if self.budget is None:
            return
        if self.unmetered:
            raise TrialError("budget", "the provider reports no usage, so no budget can be kept")
        if self.spent >= self.budget - 1e-12:  # Sums of floats fall a hair short.
            raise TrialError("budget", f"spent ${self.spent:.4g} of the ${self.budget:g} budget")

    def charge(self, cost_usd: float | None) -> None:
        if cost_usd is None:
            self.unmetered = True
        else:
            self.spent += cost_usd
        self.on_charge(cost_usd)

    def charge_stated(self, cost_usd: float | None) -> None:
        """Add the cost that a user's function states. Unlike in `charge`, None counts as 0."""
        self.spent += cost_usd or 0
        self.on_charge(cost_usd)
