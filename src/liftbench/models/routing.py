"""Keeps the arms that share an OpenRouter model on one of its hosts.

OpenRouter sends requests with tools to other hosts than requests without, and hosts differ in
quantisation and chat templates. Left to it, the host would be part of the treatment.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

from liftbench.core.errors import TrialError
from liftbench.core.journal import Clock
from liftbench.core.shapes import record

Preferences = dict[str, Any]
"""The `provider` object of an OpenRouter request."""
_PROBE_SECONDS = 120


class HostPin:
    """Chooses an OpenRouter host for one model, and sends all later requests to it."""

    def __init__(self, find_host: Callable[[Preferences], Awaitable[str | None]]) -> None:
        self._find_host = find_host
        self._hosts: dict[str, str | None] = {}
        self._finding = asyncio.Lock()

    @property
    def hosts(self) -> list[str]:
        """The hosts chosen so far. There are several only if the arms' own preferences differ."""
        return sorted({host for host in self._hosts.values() if host})

    def keep(self, body: dict[str, Any], host: str) -> None:
        """Requests with this body's preferences go to a host that an earlier run has used."""
        if key := _key(record(body.get("provider"))):
            self._hosts.setdefault(key, host)

    async def apply(self, body: dict[str, Any], clock: Clock) -> dict[str, Any]:
        """The request's body with the host named, unless the user has named hosts there."""
        asked = record(body.get("provider"))
        if not (key := _key(asked)):
            return body
        if key not in self._hosts:
            with clock.paused(since=time.monotonic()):
                await self._find(key, asked)
        if host := self._hosts[key]:
            return {**body, "provider": {**asked, "order": [host], "allow_fallbacks": False}}
        return body

    async def _find(self, key: str, asked: Preferences) -> None:
        try:
            async with asyncio.timeout(_PROBE_SECONDS), self._finding:
                if key not in self._hosts:
                    self._hosts[key] = await self._find_host(asked)
        except TimeoutError:
            raise TrialError("provider_silent", "OpenRouter did not name a host in time") from None


def _key(asked: Preferences) -> str | None:
    """Identifies a set of preferences. None if they name hosts, which then need no pin."""
    return None if asked.get("order") or asked.get("only") else json.dumps(asked, sort_keys=True)
