"""One model call: admitted by the budget, retried within bounds, classified and metered.

The built-in agent, judges and the gateway all make their calls here. They differ only in how they
send one try.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from pydantic_ai.usage import RequestUsage

from liftbench.core.errors import TrialError
from liftbench.core.journal import Journal, add_costs
from liftbench.core.trial import NO_TOKENS, Tokens
from liftbench.models import faults
from liftbench.models.faults import Fault, NotServedError, RejectionError
from liftbench.models.health import ProviderHealth, backoff
from liftbench.models.ledger import Ledger
from liftbench.models.prices import Pricer, Tier, tokens_of
from liftbench.models.truncation import PromptText, TruncationCheck

T = TypeVar("T")


@dataclass(frozen=True)
class ModelAccess:
    """What all of a run's calls to one model share."""

    health: ProviderHealth
    ledger: Ledger
    pricer: Pricer | None
    truncation: TruncationCheck | None
    """Set only for endpoints that may cut a prompt without saying so."""


@dataclass(frozen=True)
class Bill:
    """The usage of a reply, or of a separately priced part of one, and how to price it."""

    usage: RequestUsage
    pricer: Pricer | None
    tier: Tier

    @property
    def cost_usd(self) -> float | None:
        if self.pricer:
            return self.pricer(self.usage, self.tier)
        return None if self.usage.cost is None else float(self.usage.cost)


class ModelCall:
    def __init__(self, access: ModelAccess, journal: Journal) -> None:
        self.held_up_by: str | None = None
        """The provider's fault that this call has not got past."""
        self._access = access
        self._journal = journal
        self._asked = time.monotonic()

    async def run(
        self, send: Callable[[], Awaitable[T]], require_wanted: Callable[[], None] = lambda: None
    ) -> T:
        """Make the call, with retries, and return the result of `send`.

        `send` makes one try, and raises Fault if it fails. TrialError is raised once no try is
        left. `require_wanted` is called after each wait, and raises if the reply is no longer
        needed.
        """
        tries = count(1)
        while True:
            await self._wait_turn()
            require_wanted()
            self._access.ledger.admit()
            self.held_up_by = None
            sent = time.monotonic()
            try:
                with self._access.health.throttle.calling():
                    return await send()
            except Fault as fault:
                if fault.meaning.is_rejection:
                    facts = {"status": fault.status, "cause": fault.meaning.cause}
                    self._journal.note("model_fault", detail=str(fault), **facts)
                    raise RejectionError(fault) from fault
                with self._journal.clock.paused(since=sent):
                    self.failed(fault, number := next(tries))
                    await asyncio.sleep(backoff(number))

    async def _wait_turn(self) -> None:
        health = self._access.health
        await self._access.ledger.catch_up(self._journal.clock)
        if not health.clear:
            self.held_up_by = self.held_up_by or "the provider was failing or at its limit"
            with self._journal.clock.paused(since=time.monotonic()):
                await health.wait_turn(self._asked)

    def failed(self, fault: Fault, tries: int) -> None:
        """Notes a failed try. Raises TrialError unless another one is worth making."""
        self.held_up_by = str(fault)
        self._journal.note("model_fault", detail=str(fault))
        raise_unless_retryable(self._access.health, fault, tries)

    def meter(self, bills: Iterable[Bill], *, is_whole: bool = True) -> tuple[Tokens, float | None]:
        """Counts one reply in the run's ledger and the trial's journal."""
        tokens = NO_TOKENS
        cost: float | None = 0.0
        for bill in bills:
            tokens += tokens_of(bill.usage)
            cost = add_costs(cost, bill.cost_usd)
        if not tokens.total:
            cost = None
            # A stream that was cut before its usage is no sign that the provider reports none.
            # Charged as unknown, it would stop every run that has a budget.
            if not is_whole:
                return tokens, cost
            self._journal.flags.add("usage_missing")
        self._access.ledger.charge(cost)
        self._journal.usage.add(tokens, cost)
        return tokens, cost

    def answered(self, prompt: Callable[[], PromptText], tokens: Tokens) -> None:
        """Notes a complete reply. Raises TrialError if the model saw only part of the prompt."""
        self._access.health.answered()
        if truncation := self._access.truncation:
            truncation.check(prompt(), tokens.total - tokens.output, self._journal)


def raise_unless_retryable(health: ProviderHealth, fault: Fault, tries: int) -> None:
    meaning = fault.meaning
    if meaning is faults.NOT_SERVED and health.has_answered:
        raise NotServedError(meaning.cause, str(fault))
    if meaning in (faults.NOT_SERVED, faults.ACCOUNT_REFUSED):
        raise health.give_up(f"refuses: {fault}")
    if meaning.slows_down:
        health.throttle.refused()
    if meaning.cause == "provider_error":  # The model's own mistakes are no sign of an outage.
        health.failed(str(fault), fault.retry_after, is_limited=meaning is faults.RATE_LIMITED)
    if tries >= meaning.tries:
        raise TrialError(meaning.cause, f"after {tries} tries: {fault}")
