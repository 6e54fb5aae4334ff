"""Calls each scenario of a token study once, on a server that runs as under any MCP client."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from liftbench.core.arm import Server
from liftbench.core.errors import PreflightError, TrialError, suggest
from liftbench.core.sandbox import WorkArea
from liftbench.core.text import Redactor, shorten
from liftbench.features.tokens.study import Capture, Captures, Scenario, Study
from liftbench.sandboxes import Settings
from liftbench.sandboxes.scratch import Scratch
from liftbench.store import home

if TYPE_CHECKING:  # The SDK is slow to import, and fixtures do without it.
    from liftbench.servers.connection import Connection
    from liftbench.servers.source import ServerSource


def capture(study: Study) -> Captures:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    empty = Captures(now, study.variables, (), warnings=study.warnings)
    if study.server is None:
        return replace(empty, scenarios=tuple(map(_of_fixture, study.scenarios)))
    return asyncio.run(_capture(study, study.server, empty))


async def _capture(study: Study, server: Server, empty: Captures) -> Captures:
    redact, area = Redactor(study.secrets), WorkArea(study.workdir, {})
    async with AsyncExitStack() as stack:
        try:
            source = await _source(study, server, area, stack)
            if failure := await source.set_up(area):
                raise PreflightError(failure)
            proof = await source.prove(area)
            first = await stack.enter_async_context(source.connect(area))
        except (PreflightError, TrialError) as error:
            raise PreflightError(redact(f"Server {server.name} did not start: {error}")) from None
        captured = [await _capture_scenario(each, study, source, area) for each in study.scenarios]
    warnings = [
        proof.stray_line and f"The server prints text that is not MCP: {proof.stray_line!r}",
        not first.tools and "The server offers no tools.",
    ]
    sent_to_models = {"name", "description", "input_schema"}
    return replace(
        empty,
        scenarios=tuple(replace(c, error=c.error and redact(c.error)) for c in captured),
        tools=tuple(
            tool.model_dump(by_alias=True, exclude_none=True, include=sent_to_models)
            for tool in first.tools
        ),
        instructions=first.instructions,
        warnings=(*empty.warnings, *(redact(line) for line in warnings if line)),
    )


async def _source(
    study: Study, server: Server, area: WorkArea, stack: AsyncExitStack
) -> "ServerSource":
    from liftbench.servers.launch import prepare
    from liftbench.servers.source import ServerSource

    @asynccontextmanager
    async def same_area(*, sandboxed: bool) -> AsyncIterator[WorkArea]:
        yield area

    # A shared server is started again after a call that crashes or hangs it.
    shared = replace(server, shared=True)
    launch = await asyncio.to_thread(prepare, shared, study.environ)
    settings = Settings(stack.enter_context(Scratch()), home(study.environ), environ=study.environ)
    return await stack.enter_async_context(ServerSource(launch, settings, same_area))


def _of_fixture(scenario: Scenario) -> Capture:
    result = {"content": [{"type": "text", "text": scenario.fixture}]}
    return Capture(scenario.name, scenario.tool, scenario.swept, result)


async def _capture_scenario(
    scenario: Scenario, study: Study, source: "ServerSource", area: WorkArea
) -> Capture:
    if scenario.fixture is not None:
        return _of_fixture(scenario)
    try:
        async with source.connect(area) as connection:
            result = await _call(scenario, study, connection)
    except (PreflightError, TrialError) as error:
        return Capture(scenario.name, scenario.tool, scenario.swept, error=str(error))
    return Capture(scenario.name, scenario.tool, scenario.swept, result)


async def _call(scenario: Scenario, study: Study, connection: "Connection") -> dict[str, Any]:
    from liftbench.servers.tools import as_sent, call_tool

    name, tools = scenario.tool, {tool.name: tool for tool in connection.tools}
    if name not in tools:
        raise PreflightError(f"the server has no tool '{name}'; {suggest(name, tools)}")
    hints = tools[name].annotations
    is_allowed = any(fnmatchcase(name, pattern) for pattern in study.allowed_tools)
    if not (is_allowed or (hints and hints.read_only_hint)):
        raise PreflightError(
            f"{name} is not marked read-only, so it was not called. "
            "Give the scenario a fixture, or list the tool under `allow_tools`."
        )
    seen, result = await call_tool(connection, name, scenario.arguments)
    if result is None or seen.error:
        # Redacted first, since shortening could cut through a secret.
        said = Redactor(study.secrets)(seen.text)
        raise PreflightError(f"the call failed: {' '.join(shorten(said, 500).split())}")
    return as_sent(result)
