"""Starts each server once, and checks what the experiment says about the tools that it lists."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from fnmatch import filter as matching
from functools import partial
from typing import TYPE_CHECKING, Any

from liftbench.core.arm import Arm, Server
from liftbench.core.errors import PreflightError, TrialError, UsageError, suggest
from liftbench.core.experiment import Experiment
from liftbench.core.journal import Journal
from liftbench.core.sandbox import WorkArea
from liftbench.core.task import Task
from liftbench.core.tool import Tool
from liftbench.core.world import TaskServer
from liftbench.runner.grading import context_for
from liftbench.runner.preflight import isolation
from liftbench.runner.services import Prepared, ReadyAgent, ReadyArm
from liftbench.runner.trial_servers import connect_task_server

if TYPE_CHECKING:
    from liftbench.servers.launch import Isolation, Launch
    from liftbench.servers.source import ServerOffer, ServerSource

    Started = tuple[ServerSource, ServerOffer]

_HINTS = {
    "local": "It ran in a sandbox that shows its folder and its runtime. "
    "List other paths under `mounts:`, or set `where: host`.",
    "docker": "It ran in a container. Give it an `image:` or `install:` steps.",
    "private_host": "It ran with .env, the benchmark's files and their git history hidden. Pass it "
    "variables under `env:`, as in KEY: ${KEY}. With `where: host` it runs without isolation.",
}
_PLAIN = re.compile(r"(?!-)(?!.*\.\.)[\w.@+=:,/-]*")
_HARMLESS_ALONE = re.compile(r"(?![-/])(?!(.*/)?\.\.(/|$)).*", re.DOTALL)
_TAKES_CODE = re.compile(r"-[a-z]*[ce]|--(eval|command|call)|/[cC]")


def check(ready: ReadyArm, experiment: Experiment, warnings: list[str]) -> None:
    try:
        for server in ready.arm.servers:
            _check(server, ready, experiment, warnings)
    except UsageError as error:
        raise UsageError(f"arm '{ready.arm.name}': {error}") from None


def _check(server: Server, ready: ReadyArm, experiment: Experiment, warnings: list[str]) -> None:
    check_placeholders(server, experiment.tasks)
    if server.wants_sandbox and experiment.design.sandbox == "host":
        raise UsageError(f"server {server.name} needs a sandbox, but `sandbox: host` has none")
    first = experiment.tasks[0]
    shares = isolation.shares_workspace(experiment, ready, server)
    in_workspace = shares and server.mentions("{workdir}")
    of_a_task = any(server.mentions(f"{{{name}}}") for name in first.placeholders)
    if server.shared and (in_workspace or of_a_task):
        raise UsageError(f"server {server.name} is tied to one trial, so it cannot be shared")
    if server.command and server.where == "host" and first.workspace and first.workspace.checkout:
        warnings.append(f"Server {server.name} runs on the host, where it can read the fixes.")
    if server.shared and server.command and any(task.workspace for task in experiment.tasks):
        warnings.append(f"Server {server.name} is shared, so it sees no trial's files.")


async def prove_all(prepared: Prepared, ready: ReadyArm, sample: Task) -> "list[Started]":
    proven = []
    for server in ready.arm.servers:
        try:
            proven.append(await _prove(prepared, ready, server, sample))
        except PreflightError as first:
            if not server.either_transport:
                raise
            other = replace(server, transport="http" if server.transport == "sse" else "sse")
            try:
                proven.append(await _prove(prepared, ready, other, sample))
            except PreflightError as second:
                both = f"{first} (by {server.transport})\n{second} (by {other.transport})"
                raise PreflightError(both) from None
    return proven


@asynccontextmanager
async def sample_area(
    prepared: Prepared, arm: Arm, sample: Task, *, sandboxed: bool
) -> AsyncIterator[WorkArea]:
    """A place to try a server in, like a trial's. The world is opened if servers can name it."""
    async with prepared.services.sandboxes.work_area(sample, sandboxed=sandboxed) as area:
        if not sample.world.placeholder_names:
            yield area
            return
        context = context_for(sample, arm, prepared.services, area.sandbox, Journal())
        async with sample.world.open(replace(context, is_preflight=True)) as world:
            yield replace(area, placeholders={**area.placeholders, **world.placeholders})


async def _prove(prepared: Prepared, ready: ReadyArm, server: Server, sample: Task) -> "Started":
    sandbox = prepared.services.sandboxes.name
    *preferred, last = isolation.choices(prepared.experiment, ready, server, sandbox)
    for how in preferred:
        with suppress(PreflightError):
            return await _prove_isolated(prepared, ready.arm, server, sample, how)
    return await _prove_isolated(prepared, ready.arm, server, sample, last)


async def _prove_isolated(
    prepared: Prepared, arm: Arm, server: Server, sample: Task, how: "Isolation"
) -> "Started":
    services, area = prepared.services, None
    label = f"Server {server.name}" + ("" if arm.name == server.name else f" of arm '{arm.name}'")
    try:
        source = await _source(prepared, await _prepare(prepared, server, how))
        sandboxed = how == "companion" or bool(sample.workspace) or arm.has_direct_access
        async with sample_area(prepared, arm, sample, sandboxed=sandboxed) as area:
            if failure := await source.set_up(area):
                services.warnings.append(f"{label}: {failure}")
            offer = await source.prove(area)
    except (PreflightError, TrialError) as error:
        has_started = isinstance(error, TrialError) and error.cause == "server_start"
        place = services.sandboxes.name or "" if how == "companion" else how
        hint = _HINTS.get(place) if has_started else None
        if area and area.refused:
            hint = (
                f"It asked for {', '.join(sorted(area.refused))}, but code forges and package indexes "
                "are closed on repository tasks. Install it beforehand, or set `network: host`."
            )
        message = "\n".join(filter(None, [f"{label} did not start: {error}", hint]))
        raise PreflightError(services.redact(message)) from None
    isolation.check_hidden_inputs(prepared, source, offer, label)
    _review(prepared, server, offer, label)
    return source, offer


async def _prepare(prepared: Prepared, server: Server, how: "Isolation") -> "Launch":
    settings, sandboxes = prepared.services.settings, prepared.services.sandboxes
    if how == "companion" and sandboxes.name == "docker":
        from liftbench.sandboxes.docker.backend import DockerBackend
        from liftbench.servers.container import prepare_in_container

        assert isinstance(sandboxes.backend, DockerBackend)
        return await prepare_in_container(server, sandboxes.backend)
    from liftbench.servers.launch import prepare
    from liftbench.servers.named_paths import too_large

    private = settings.private_paths()
    launch = await asyncio.to_thread(prepare, server, settings.environ, how, private)
    if how == "copies" and (folder := too_large(launch.data, private)):
        raise PreflightError(
            f"it cannot be isolated here, and {folder} is too large to copy for each trial. "
            "Name a smaller folder, or set `where: host` to let it use and change the real one."
        )
    return launch


async def _source(prepared: Prepared, launch: "Launch") -> "ServerSource":
    from liftbench.servers.source import ServerSource

    experiment, services, server = prepared.experiment, prepared.services, launch.server
    source = ServerSource(launch, services.settings, services.sandboxes.work_area)
    await services.resources.enter_async_context(source)
    source.starter.on_started = services.server_started.set
    if launch.isolation == "private_host":
        source.starter.shown = await asyncio.to_thread(isolation.harmless_histories, experiment)
    elif launch.isolation != "companion" and server.where != "host":
        source.private_lines = tuple(isolation.dot_env_lines(experiment))
    has_a_released_fix = any(task.is_repository for task in experiment.tasks)
    if has_a_released_fix and launch.sandboxed and server.network and not server.whole_network:
        source.starter.open_egress = partial(services.network.without_forges_and_indexes, server)
    return source


def _review(prepared: Prepared, server: Server, offer: "ServerOffer", label: str) -> None:
    offered = [*offer.tools, *offer.hidden_tools]
    rendered = server.render.tools if server.render and offered else ()
    for pattern in (*(server.tools or ()), *server.hide_tools, *rendered):
        # With a typo here, the experiment would compare an arm with itself.
        if not matching(offered, pattern):
            raise UsageError(f"{label} has no tool '{pattern}'; {suggest(pattern, offered)}")
    if not offer.tools and not server.setup_only:
        prepared.services.warnings.append(f"{label} offers no tools")
    if offer.stray_line:
        prepared.services.warnings.append(
            f"{label} prints text that is not MCP on stdout ({offer.stray_line!r}). "
            "It was skipped, but other clients may break: log to stderr."
        )


def check_placeholders(server: Server, tasks: Iterable[Task]) -> None:
    """Refuse values with special characters, as no quoting is right for every language."""
    uses = list(_uses(server))
    for task in tasks if uses else ():
        for name, is_code in uses:
            value = task.placeholders.get(name, "")
            if not (_PLAIN if is_code else _HARMLESS_ALONE).fullmatch(value):
                harm = "be run as code" if is_code else "be read as an option or as another path"
                raise UsageError(
                    f"server {server.name}: {{{name}}} is {value[:80]!r} for one task, which could "
                    f"{harm} there. Change it in the tasks, or pass it in a variable under `env`."
                )


def _uses(server: Server) -> Iterator[tuple[str, bool]]:
    """Each placeholder in the server's arguments, and whether it is embedded in code.

    Those of a set-up command that has quotes or a heredoc count as embedded too.
    """
    for before, word in zip(["", *server.args], server.args, strict=False):
        is_code = bool(_TAKES_CODE.fullmatch(before) or re.search(r"""[\s;|&$`'"(]""", word))
        yield from ((name, is_code) for name in re.findall(r"\{(\w+)\}", word))
    # A set-up line's values are quoted for the shell, which the user's own quotes would undo.
    if re.search("""['"`]|<<""", line := server.setup_command or ""):
        yield from ((name, True) for name in re.findall(r"\{(\w+)\}", line))


async def check_tools(prepared: Prepared, sample: Task) -> None:
    working = [ready for ready in prepared.arms.values() if ready.arm.agent != "noop"]
    for ready in working:
        offered = [tool for _, offer in ready.servers for tool in offer.tools]
        for task in prepared.experiment.tasks:
            try:
                task.world.check_tools(offered)
            except UsageError as error:
                raise UsageError(f"arm '{ready.arm.name}', task {task.id}: {error}") from None
    if working and (own := sample.world.server):
        if any(server.name == own.name for ready in working for server in ready.arm.servers):
            raise UsageError(f"the tasks bring a server named {own.name}; give yours another name")
        await _try_task_server(own, prepared, sample)
    for ready in prepared.arms.values():
        for agent in ready.agents:
            _check_instructions(agent, ready, sample)
            if wordings := agent.arm.options.get("tool_descriptions"):
                _check_wordings(agent.label, wordings, await listed_tools(prepared, ready, sample))


async def listed_tools(prepared: Prepared, ready: ReadyArm, sample: Task) -> list[Tool]:
    from liftbench.servers.tools import tools_of

    tools = []
    for source, offer in ready.servers:
        if offer.tools:
            sandboxed = source.launch.sandboxed or ready.arm.has_direct_access
            opening = sample_area(prepared, ready.arm, sample, sandboxed=sandboxed)
            async with opening as area, source.connect(area) as connection:
                tools += tools_of(connection)
    return tools


async def _try_task_server(own: TaskServer, prepared: Prepared, sample: Task) -> None:
    services, idle = prepared.services, Arm("preflight", "noop")
    if missing := [name for name in own.keys if not services.settings.environ.get(name)]:
        raise PreflightError(f"The tasks' tools need {missing[0]}. Set it, or put it in .env.")
    try:
        async with (
            sample_area(prepared, idle, sample, sandboxed=False) as area,
            connect_task_server(own, services, area.placeholders),
        ):
            pass
    except TrialError as error:
        raise PreflightError(services.redact(f"The tasks' tools do not work: {error}")) from None


def _check_instructions(agent: ReadyAgent, ready: ReadyArm, sample: Task) -> None:
    running = [server for server in ready.arm.servers if not server.setup_only]
    known = {each.name: each for each in (*running, sample.world.server) if each}
    for name in agent.arm.options.get("server_instructions", ()):
        if name not in known:
            raise UsageError(
                f"{agent.label}: server_instructions: {no_such('server', name, known)}"
            )


def _check_wordings(label: str, wordings: Mapping[str, Any], tools: list[Tool]) -> None:
    """Raise UsageError if `tool_descriptions` names a tool or an argument that does not exist.

    Such a typo would compare an arm with itself.
    """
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
