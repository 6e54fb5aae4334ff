"""Finds what dead runs left on an engine.

A sandbox's first container ends when its run's connection does. So the engine itself knows
which sandboxes are live, whatever machine or LIFTBENCH_HOME their runs are on.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import psutil

from liftbench.sandboxes.docker.container import (
    GROUP_LABEL,
    OWNER_LABEL,
    PROCESS_LABEL,
    process_table,
)
from liftbench.sandboxes.docker.engine import Engine, EngineError

_LABELLED = json.dumps({"label": [GROUP_LABEL]})
_NAMED = json.dumps({"name": ["liftbench-"]})
_WORKSPACE = re.compile("liftbench-[0-9a-f]{16}")
_START_SECONDS = 3600
_NETWORK_SECONDS = 120  # A network is made before the container that heads its group.

Kind = Literal["container", "volume", "network"]


@dataclass(frozen=True)
class Leftover:
    """A container, volume or network that a dead run left on the engine."""

    kind: Kind
    name: str
    owner: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name} (of {self.owner})"


async def find(engine: Engine) -> list[Leftover]:
    """Lists what dead runs left. Containers come first, as they keep the rest in use."""

    async def containers() -> list[dict[str, Any]]:
        return list(await engine.call("GET", "containers/json", all=True, filters=_LABELLED))

    volumes = (await engine.call("GET", "volumes", filters=_LABELLED))["Volumes"] or []
    candidates: list[tuple[Kind, str, dict[str, str]]] = [
        *(("container", _name(each), each["Labels"]) for each in await containers()),
        *(("volume", each["Name"], each["Labels"]) for each in volumes),
    ]
    # An engine that is shutting down makes a volume, and then fails to store its labels.
    candidates += [
        ("volume", each["Name"], {GROUP_LABEL: each["Name"]})
        for each in (await engine.call("GET", "volumes", filters=_NAMED))["Volumes"] or []
        if not each["Labels"] and _WORKSPACE.fullmatch(each["Name"])
    ]
    networks = await engine.call("GET", "networks", filters=_LABELLED) or []
    if not (candidates or networks):
        return []
    # Asked after the candidates, so that the head of each live one is in the answer.
    now = datetime.fromisoformat((await engine.call("GET", "info"))["SystemTime"]).timestamp()
    live = {_name(each) for each in await containers() if _may_be_live(each, now)}
    candidates += [
        ("network", each["Name"], each["Labels"])
        for each in networks
        if now - datetime.fromisoformat(each["Created"]).timestamp() > _NETWORK_SECONDS
    ]
    return [
        Leftover(kind, name, labels.get(OWNER_LABEL, "an unknown run"))
        for kind, name, labels in candidates
        if labels[GROUP_LABEL] not in live
    ]


def _name(container: dict[str, Any]) -> str:
    return str((container["Names"] or [container["Id"]])[0]).lstrip("/")


def _may_be_live(container: dict[str, Any], now: float) -> bool:
    # A run that is killed before it has started a container has no connection to it yet.
    table, _, pid = container["Labels"].get(PROCESS_LABEL, "").partition(" ")
    if table == process_table() and pid.isdecimal() and not psutil.pid_exists(int(pid)):
        return False
    if container["State"] == "created":
        return bool(now - container["Created"] < _START_SECONDS)
    return container["State"] not in ("exited", "dead", "removing")


async def remove(engine: Engine, leftovers: Iterable[Leftover]) -> dict[Leftover, str]:
    """Removes the leftovers. Returns those that the engine would not remove, with its reasons."""
    refused = {}
    for each in leftovers:
        try:
            if each.kind == "container":
                await engine.remove_container(each.name)
            elif each.kind == "network":
                await engine.call("DELETE", f"networks/{each.name}")
            else:
                await engine.remove_volume(each.name)
        except EngineError as error:
            refused[each] = error.detail
    return refused
