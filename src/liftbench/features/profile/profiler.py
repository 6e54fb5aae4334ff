"""Measures one trial for --profile. It only watches, so it is no part of a trial's identity."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from statistics import fmean
from typing import TYPE_CHECKING

from liftbench.core.journal import Event, Journal
from liftbench.core.profile import Memory, MemorySample, ServerProfile, TokenTally, TrialProfile
from liftbench.core.sandbox import Process, Sandbox, WorkArea
from liftbench.runner.record import Meter

if TYPE_CHECKING:
    from liftbench.servers.connection import Connection

SAMPLE_SECONDS = 0.25
_SAMPLE_TIMEOUT_SECONDS = 2
_MB = 2**20


class Profiler(Meter):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._sandbox: Sandbox | None = None
        self._sandbox_startup: float | None = None
        self._sandbox_teardown: float | None = None
        self._server_startups: dict[str, float | None] = {}
        self._processes: dict[str, Process] = {}
        self._samples: defaultdict[str | None, list[MemorySample]] = defaultdict(list)
        """Keyed by the server's name, or by None for the sandbox."""
        self._totals: list[MemorySample] = []
        journal.tally = TokenTally()

    @asynccontextmanager
    async def work_area(
        self, opening: AbstractAsyncContextManager[WorkArea]
    ) -> AsyncIterator[WorkArea]:
        since = time.monotonic()
        async with opening as area:
            if area.sandbox:
                self._sandbox, self._sandbox_startup = area.sandbox, _seconds(since)
            yield area
            since = time.monotonic()
        if area.sandbox:
            self._sandbox_teardown = _seconds(since)

    @asynccontextmanager
    async def server(
        self, connecting: "AbstractAsyncContextManager[Connection]"
    ) -> "AsyncIterator[Connection]":
        since = time.monotonic()
        async with connecting as connection:
            server = connection.server
            self._server_startups[server.name] = None if server.shared else _seconds(since)
            if connection.process:
                self._processes[server.name] = connection.process
            yield connection

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        if not (self._sandbox or self._processes):
            yield
            return
        await self._sample()
        sampler = asyncio.create_task(self._keep_sampling())
        try:
            yield
        finally:
            sampler.cancel()
        await self._sample()  # Includes what a server kept from its last call.

    async def _keep_sampling(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_SECONDS)
            await self._sample()

    async def _sample(self) -> None:
        watched: dict[str | None, Sandbox | Process] = dict(self._processes.items())
        if self._sandbox:
            watched[None] = self._sandbox
        with suppress(Exception):  # A lost sample must not cost a paid trial.
            # Not wait_for, which in Python 3.11 drops a cancellation that comes with the result.
            async with asyncio.timeout(_SAMPLE_TIMEOUT_SECONDS):
                read = await asyncio.gather(*(each.footprint() for each in watched.values()))
            found = dict(zip(watched, read, strict=True))
            for name, footprint in found.items():
                if footprint:
                    self._samples[name].append(footprint)
            self._totals.append(sum(filter(None, found.values()), MemorySample()))

    def result(self) -> TrialProfile | None:
        tally = self._journal.tally
        assert tally
        first_call, between_calls = call_times(self._journal.events)
        return TrialProfile(
            sandbox_startup_seconds=self._sandbox_startup,
            sandbox_teardown_seconds=self._sandbox_teardown,
            sandbox_memory=_memory(self._samples[None]),
            servers={
                name: ServerProfile(seconds, _memory(self._samples[name]))
                for name, seconds in self._server_startups.items()
            },
            memory=_memory(self._totals),
            first_call_seconds=first_call,
            between_calls_seconds=between_calls,
            tokens=tally.shares(self._journal.usage.tokens.total),
        )


def call_times(events: Sequence[Event]) -> tuple[float | None, float | None]:
    """The time to the first tool call, and the mean pause between calls, which can overlap."""
    spans = sorted((e["at"] - e["seconds"], e["at"]) for e in events if e["type"] == "tool")
    if not spans:
        return None, None
    (first, busy_until), pauses = spans[0], []
    for start, end in spans[1:]:
        if start > busy_until:
            pauses.append(start - busy_until)
        busy_until = max(busy_until, end)
    began = next((e["at"] for e in events if e["type"] == "prompt"), first)
    return round(max(first - began, 0), 4), round(fmean(pauses), 4) if pauses else None


def _seconds(since: float) -> float:
    return round(time.monotonic() - since, 4)


def _memory(samples: Sequence[MemorySample]) -> Memory | None:
    """The peak and mean memory of the samples, or None if no process was ever caught running."""
    rss, vms = [each.rss / _MB for each in samples], [each.vms / _MB for each in samples]
    if not any(rss):
        return None
    sizes = (max(rss), fmean(rss), max(vms), fmean(vms))
    peak_rss, mean_rss, peak_vms, mean_vms = (round(size, 1) for size in sizes)
    return Memory(peak_rss, mean_rss, peak_vms, mean_vms, len(samples))
