"""Checks what an experiment says about tools against those that its servers have listed."""

from collections.abc import Mapping
from typing import Any

from liftbench.core.errors import PreflightError, TrialError, UsageError, suggest
from liftbench.core.task import Task
from liftbench.core.tool import Tool
from liftbench.core.world import TaskServer
from liftbench.runner.preflight.servers import sample_area
from liftbench.runner.services import Prepared, ReadyArm, Services
from liftbench.runner.trial_servers import connect_task_server


async def check(prepared: Prepared, sample: Task) -> None:
    working = [ready for ready in prepared.arms.values() if ready.arm.agent != "noop"]
    for ready in working:
        offered = [tool for _, offer in ready.servers for tool in offer.tools]
        for task in prepared.experiment.tasks:
            try:
                task.world.check_tools(offered)
            except UsageError as error:
                raise UsageError(f"arm {ready.arm.name}, task {task.id}: {error}") from None
    if working and (own := sample.world.server):
        if any(server.name == own.name for ready in working for server in ready.arm.servers):
            raise UsageError(f"the tasks bring a server named {own.name}; give yours another name")
        await _try_task_server(own, prepared.services)
    for ready in prepared.arms.values():
        for agent in ready.agents:
            if wordings := agent.arm.options.get("tool_descriptions"):
                _check_wordings(agent.label, wordings, await listed_tools(prepared, ready, sample))


async def listed_tools(prepared: Prepared, ready: ReadyArm, sample: Task) -> list[Tool]:
    from liftbench.servers.tools import tools_of

    tools = []
    for source, offer in ready.servers:
        if offer.tools:
            opening = sample_area(prepared, ready.arm, sample, sandboxed=source.launch.sandboxed)
            async with opening as area, source.connect(area) as connection:
                tools += tools_of(connection)
    return tools


async def _try_task_server(own: TaskServer, services: Services) -> None:
    if missing := [name for name in own.keys if not services.settings.environ.get(name)]:
        raise PreflightError(f"The tasks' tools need {missing[0]}. Set it, or put it in .env.")
    try:
        async with connect_task_server(own, services):
            pass
    except TrialError as error:
        raise PreflightError(services.redact(f"The tasks' tools do not work: {error}")) from None


def _check_wordings(label: str, wordings: Mapping[str, Any], tools: list[Tool]) -> None:
    """A typo here would compare an arm with itself."""
    arguments = {tool.name: tool.schema.get("properties") or {} for tool in tools}
    for name, wording in wordings.items():
        if name not in arguments:
            raise UsageError(f"{label}: tool_descriptions: {no_such('tool', name, arguments)}")
        for argument in wording["parameters"]:
            if argument not in arguments[name]:
                fault = no_such("argument", argument, arguments[name])
                raise UsageError(f"{label}: tool_descriptions: {name}: {fault}")


def no_such(noun: str, name: str, known: Mapping[str, Any]) -> str:
    return f"there is no {noun} '{name}'" + (f"; {suggest(name, known)}" if known else "")
