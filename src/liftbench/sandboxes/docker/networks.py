"""A stack's private networks: one among its services, and one that leads out."""

from collections.abc import Sequence
from contextlib import suppress

from liftbench.sandboxes.docker.container import labels
from liftbench.sandboxes.docker.engine import Engine, EngineError

# Without an address on the bridge, the host itself is out of reach too.
_SEALED = {"Internal": True, "Options": {"com.docker.network.bridge.inhibit_ipv4": "true"}}


class Networks:
    def __init__(self, engine: Engine, group: str, *, has_sidecars: bool, online: bool) -> None:
        self._engine = engine
        self._group = group
        self._inner = f"{group}-inner" if has_sidecars else None
        self._outer = f"{group}-outer"
        self._online = online
        self._made: set[str] = set()
        self._members: dict[str, Sequence[str]] = {}
        self._is_on_none = not (has_sidecars or online)

    async def first(self) -> str:
        """The network that a container is created on."""
        if self._is_on_none:
            return "none"
        return await self._provide(self._inner or self._outer)

    async def admit(self, container: str, aliases: Sequence[str]) -> None:
        self._members[container] = aliases
        if self._inner and self._online:
            await self._connect(container)

    def release(self, container: str) -> None:
        del self._members[container]

    async def set_online(self, online: bool) -> None:
        if online == self._online:
            return
        for container in self._members:
            if self._is_on_none:  # The engine joins such a container to no other network.
                await self._disconnect(container, "none")
            if online:
                await self._connect(container)
            else:
                await self._disconnect(container, self._outer)
        self._online, self._is_on_none = online, False

    async def remove(self) -> None:
        for name in self._made:
            with suppress(EngineError):  # It is labelled, and a later run sweeps it.
                await self._engine.call("DELETE", f"networks/{name}")

    async def _provide(self, name: str) -> str:
        if name not in self._made:
            self._made.add(name)
            config = {"Name": name, "Labels": labels(self._group)}
            creating = self._engine.call(
                "POST", "networks/create", config | (_SEALED if name == self._inner else {})
            )
            await self._engine.shielded(creating, self._group)
        return name

    async def _connect(self, container: str) -> None:
        route = f"networks/{await self._provide(self._outer)}/connect"
        # With an inner network, names must lead there: this one may be taken away.
        aliases = [] if self._inner else list(self._members[container])
        body = {"Container": container, "EndpointConfig": {"Aliases": aliases}}
        await self._engine.call("POST", route, body)

    async def _disconnect(self, container: str, network: str) -> None:
        await self._engine.call("POST", f"networks/{network}/disconnect", {"Container": container})
