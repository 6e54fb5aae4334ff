"""One endpoint's health, shared by all trials, so that they back off and give up together."""

import asyncio
import math
import random
import time
from bisect import insort
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import httpx2

from liftbench.core.errors import TrialError

DOWN_AFTER_SECONDS = 35.0
MAX_RETRY_AFTER_SECONDS = 120.0
"""This is also how long a rate limit is waited out, as most are counted by the minute."""
_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_WAIT_WHEN_LIMITED = 0.5, 4.0, 15.0
_ROUNDS_TO_ONE_MORE = 3


def backoff(failures: int, *, is_limited: bool = False) -> float:
    most = _LONGEST_WAIT_WHEN_LIMITED if is_limited else _LONGEST_WAIT
    longest: float = min(_FIRST_WAIT * 2 ** min(failures - 1, 16), most)
    return longest * random.uniform(0.75, 1)


@dataclass(eq=False)
class _WaitingCall:
    asked: float
    """When the call was first made, so that a refusal does not send it to the back."""
    woken: asyncio.Event = field(default_factory=asyncio.Event)


class Throttle:
    """Limits an endpoint's calls at once, as learned from its refusals. Oldest calls go first."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.refusals = 0
        self.slowest = 0.0
        """The seconds of the longest call that came to its end."""
        self._accepted = math.inf
        self._rounds = 0.0
        """Counted from the last refusal. A round is as many answers as may be in flight."""
        self._queue: list[_WaitingCall] = []

    @property
    def limit(self) -> float:
        """How many calls may be in flight at once.

        It grows cubically after a refusal, to stay near a lasting limit but soon pass one that was
        lifted.
        """
        return self._accepted + int((self._rounds / _ROUNDS_TO_ONE_MORE) ** 3)

    @property
    def is_free(self) -> bool:
        return not self._queue and self.in_flight < self.limit

    def is_next(self, waiter: _WaitingCall) -> bool:
        return self._queue[0] is waiter and self.in_flight < self.limit

    def refused(self) -> None:
        """After a rate limit, the number of calls still in flight is taken as the endpoint's limit."""
        self.refusals += 1
        self._accepted = max(1, min(self.in_flight, self.limit))
        self._rounds = 0.0

    def answered(self) -> None:
        self._rounds += 1 / self.limit
        self.wake_next()

    def wake_next(self) -> None:
        if self._queue:
            self._queue[0].woken.set()

    @contextmanager
    def queued(self, asked: float) -> Iterator[_WaitingCall]:
        insort(self._queue, waiter := _WaitingCall(asked), key=lambda each: each.asked)
        try:
            yield waiter
        finally:
            self._queue.remove(waiter)
            self.wake_next()

    @contextmanager
    def calling(self) -> Iterator[None]:
        self.in_flight += 1
        sent = time.monotonic()
        try:
            yield
            self.slowest = max(self.slowest, time.monotonic() - sent)
        finally:
            self.in_flight -= 1
            self.wake_next()


class ProviderHealth:
    """Tracks one provider's failures, so that all calls back off together and notice an outage."""

    def __init__(self, name: str, url: str) -> None:
        self.name = name
        self._url = url
        self.has_answered = False
        self.throttle = Throttle()
        self._is_limited = False
        self._last_heard = time.monotonic()
        self._failing_since: float | None = None
        self._rounds = 0
        self._not_before = 0.0
        self._down: str | None = None

    @property
    def _overdue(self) -> bool:
        since = self._failing_since
        patience = MAX_RETRY_AFTER_SECONDS if self._is_limited else DOWN_AFTER_SECONDS
        return since is not None and time.monotonic() - since > patience

    @property
    def clear(self) -> bool:
        is_well = not (self._down or self._failing_since) and time.monotonic() >= self._not_before
        return is_well and self.throttle.is_free

    async def wait_turn(self, asked: float) -> None:
        """Wait until the throttle and the backoff allow a call. Raises TrialError in an outage.

        `asked` is the time of the call's first try. Send the call before any other await.
        """
        with self.throttle.queued(asked) as waiter:
            while not self._down:
                if not self.throttle.is_next(waiter):
                    waiter.woken.clear()
                    await waiter.woken.wait()
                elif (wait := self._not_before - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                elif self._overdue and self.throttle.in_flight:
                    await asyncio.sleep(0.05)  # An answer takes longer to come than a refusal.
                else:
                    return
        raise TrialError("provider_down", self._down)

    def answered(self) -> None:
        self.has_answered = True
        self._last_heard = time.monotonic()
        self._failing_since = None
        self._rounds = 0
        self.throttle.answered()

    def failed(self, fault: str, retry_after: float | None, *, is_limited: bool = False) -> None:
        self._is_limited = is_limited
        now = self._last_heard = time.monotonic()
        self._failing_since = self._failing_since or now
        if retry_after and retry_after > MAX_RETRY_AFTER_SECONDS:
            raise self.give_up(f"asks to wait {retry_after:.0f} s: {fault}")
        if self._overdue and not self.throttle.in_flight:
            raise self.give_up(f"has failed for {now - self._failing_since:.0f} s: {fault}")
        if is_limited and self.throttle.in_flight and not retry_after:
            return  # The next call waits for one of those to end, which is pause enough.
        if now >= self._not_before:  # Calls that fail together are one round.
            self._rounds += 1
            self._not_before = now + backoff(self._rounds, is_limited=is_limited)
        self._not_before = max(self._not_before, now + (retry_after or 0))

    def give_up(self, why: str) -> TrialError:
        self._down = self._down or f"{self.name} {why}"
        self.throttle.wake_next()
        return TrialError("provider_down", self._down)

    async def is_hung(self, seconds: float) -> bool:
        """Whether the endpoint ignores a GET for `seconds`, and answers no call meanwhile.

        A slow model and a hung server are both silent; only the second ignores a plain GET.
        """
        heard = self._last_heard
        try:
            async with httpx2.AsyncClient(timeout=seconds) as client:
                await client.get(self._url)
        except httpx2.TimeoutException:
            return self._last_heard == heard
        except httpx2.HTTPError:
            pass  # The calls themselves report such faults.
        return False

    async def until_hung(self, seconds: float) -> TrialError:
        """Returns once calls got no reply for half of `seconds`, and a GET none for the rest."""
        while True:
            await asyncio.sleep(1)
            if self.throttle.in_flight and time.monotonic() - self._last_heard > seconds / 2:
                if await self.is_hung(seconds / 2):
                    hint = "if it is only slow, raise provider_silence_seconds"
                    return self.give_up(f"takes requests but answers none; {hint}")
                await asyncio.sleep(seconds / 2)
