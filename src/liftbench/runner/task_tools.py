"""For tasks that are about tool calls: their own server on the host, and the calls to grade."""

import json
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from liftbench.core.arm import Server
from liftbench.core.errors import PreflightError, TrialError, UsageError
from liftbench.core.journal import Event
from liftbench.core.task import HostServer
from liftbench.core.text import shorten
from liftbench.runner.bench import Bench
from liftbench.worlds.tool_calls import OUTAGE

if TYPE_CHECKING:
    from liftbench.servers.connection import Connection

_KEPT_RESULT_CHARACTERS = 2000


def calls_of(events: Sequence[Event], bench: Bench) -> bytes:
    """Without the server's name, which may give the arm away."""
    if own := bench.specimen.server:
        _require_served(events, own)
    calls = [
        {
            **{key: event[key] for key in ("tool", "arguments", "error")},
            "result": shorten(bench.redact(event["result"]), _KEPT_RESULT_CHARACTERS),
            "images": len(event["images"]),
        }
        for event in events
        if event["type"] == "tool" and event["server"]
    ]
    return bench.redact.data(json.dumps(calls).encode())


def _require_served(events: Sequence[Event], own: HostServer) -> None:
    """An agent that got through on a later call is graded as usual."""
    calls = [each for each in events if each["type"] == "tool" and each["server"] == own.name]
    if calls and calls[-1]["error"] and OUTAGE in calls[-1]["result"]:
        raise TrialError("sandbox_error", f"the task's tools failed: {calls[-1]['result']}")


@asynccontextmanager
async def connect(own: HostServer, bench: Bench) -> AsyncIterator["Connection"]:
    from liftbench.servers.launch import prepare
    from liftbench.servers.source import ServerSource

    environ = bench.experiment.execution.environ
    env = {**dict(own.env), **{name: environ[name] for name in own.keys}}
    async with bench.area(sandboxed=False) as site:
        server = Server(own.name, site.folder, sys.executable, ("-P", "-m", own.module), env)
        launch = prepare(server, environ)
        async with (
            ServerSource(launch, bench.settings, bench.area) as source,
            source.connect(site) as connection,
        ):
            yield connection


async def check(bench: Bench) -> None:
    """Once the arms' servers have listed their tools."""
    working = [ready for ready in bench.arms.values() if ready.arm.agent != "noop"]
    for ready in working:
        offered = [tool for _, proof in ready.servers for tool in proof.tools]
        for task in bench.experiment.tasks:
            try:
                task.grader.check_tools(offered)
            except UsageError as error:
                raise UsageError(f"arm {ready.arm.name}, task {task.id}: {error}") from None
    if working and (own := bench.specimen.server):
        if any(server.name == own.name for ready in working for server in ready.arm.servers):
            raise UsageError(f"the tasks bring a server named {own.name}; give yours another name")
        if missing := [
            name for name in own.keys if not bench.experiment.execution.environ.get(name)
        ]:
            raise PreflightError(f"The tasks' tools need {missing[0]}. Set it, or put it in .env.")
        try:
            async with connect(own, bench):
                pass
        except TrialError as error:
            raise PreflightError(bench.redact(f"The tasks' tools do not work: {error}")) from None
