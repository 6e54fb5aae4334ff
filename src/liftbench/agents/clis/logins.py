"""`login: subscription`: the CLI holds the user's own login, so its calls pass no meter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from liftbench.agents.clis.session import Session
from liftbench.core.arm import Arm
from liftbench.core.errors import TrialError, UsageError


@dataclass(frozen=True)
class Login:
    hosts: tuple[str, ...]
    providers: tuple[str, ...]
    """Those whose models the subscription serves."""
    variable: str | None = None
    """What holds the token, in the arm's `env`."""
    secrets: Callable[[Arm], Sequence[str]] = lambda arm: ()

    def check(self, arm: Arm) -> None:
        assert arm.model
        if arm.model.provider not in self.providers:
            raise UsageError(f"a subscription to {arm.agent} does not serve {arm.model}")
        if arm.model.base_url:
            raise UsageError("a subscription goes to its vendor's own hosts; remove base_url")
        if self.variable and not arm.env.get(self.variable):
            example = f'env: {{{self.variable}: "${{{self.variable}}}"}}'
            raise UsageError(f"login: subscription needs the token in the arm's {example}")

    async def settle(self, session: Session[Any]) -> None:
        """However the CLI ended: keep its own account of its usage."""
        journal = session.job.journal
        journal.flags.add("self_reported")
        journal.usage.cost_usd = None  # Not free, even if the account cannot be read.
        whole = False
        try:
            journal.usage, whole = await session.own_usage()
        except (TrialError, AttributeError, LookupError, TypeError, ValueError):
            journal.flags.add("unread_events")
        finally:
            if not whole:
                journal.flags.add("partial_usage")
