"""Lets the arms with servers make a run's first calls, so that refused tools stop it unpaid.

A provider rejects tools at once and for free. The trials' own first calls therefore serve as the
check, and a run whose tools are accepted pays for no extra call.
"""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from liftbench.core.arm import Arm
from liftbench.core.journal import Event
from liftbench.runner.plan import PlannedTrial

_SECONDS_FOR_A_REJECTION = 5
_MAX_WAIT_SECONDS = 30


class HeadStart:
    def __init__(self, trials: Iterable[PlannedTrial], arms: Sequence[Arm]) -> None:
        with_servers = {arm.name for arm in arms if arm.servers and arm.models}
        rest = iter(trials)
        first = sorted(islice(rest, len(arms)), key=lambda planned: planned.arm not in with_servers)
        self.trials: Iterator[PlannedTrial] = chain(first, rest)
        """All the trials, in the order in which they must be started."""
        self._leading = {planned.position for planned in first if planned.arm in with_servers}
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._over = asyncio.Event()

    async def wait(self, planned: PlannedTrial) -> None:
        if self._leading and planned.position not in self._leading:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), _MAX_WAIT_SECONDS)
            self._leading.clear()

    def see(self, planned: PlannedTrial, event: Event) -> None:
        if planned.position not in self._leading:
            return
        if event["type"] == "prompt" and planned.position not in self._timers:
            loop = asyncio.get_running_loop()
            self._timers[planned.position] = loop.call_later(
                _SECONDS_FOR_A_REJECTION, self.release, planned
            )
        elif event["type"] == "model":
            self.release(planned)
        elif "cause" in event and planned.position in self._timers:
            self._timers[planned.position].cancel()  # It was rejected, and its ending will say why.

    def release(self, planned: PlannedTrial) -> None:
        """Let the other trials start without waiting for this one any longer."""
        self._leading.discard(planned.position)
        if not self._leading:
            self._over.set()
