"""Decides where each server runs, starts it once and lists its tools."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from fnmatch import filter as matching
from functools import partial
from typing import TYPE_CHECKING

from liftbench.core.arm import Server
from liftbench.core.errors import PreflightError, TrialError, UsageError, suggest
from liftbench.runner.bench import Bench, ReadyArm
from liftbench.runner.preflight import hidden_inputs, isolation, placeholders

if TYPE_CHECKING:
    from liftbench.servers.launch import Isolation, Launch
    from liftbench.servers.source import Proof, ServerSource

_HINTS = {
    "local": "It ran in a sandbox that shows its folder and its runtime. "
    "List other paths under `mounts:`, or set `where: host`.",
    "docker": "It ran in a container. Give it an `image:` or `install:` steps.",
    "private_host": "It ran with .env, the benchmark's files and their git history hidden. Pass it "
    "variables under `env:`, as in KEY: ${KEY}. With `where: host` it runs without isolation.",
}


def check(bench: Bench, ready: ReadyArm) -> None:
    for server in ready.arm.servers:
        placeholders.check(server, bench.experiment.tasks)
        if server.wants_sandbox and bench.experiment.design.sandbox == "host":
            raise UsageError(f"server {server.name} needs a sandbox, but `sandbox: host` has none")
        in_workspace = server.mentions("{workdir}") and isolation.shares_workspace(
            bench, ready, server
        )
        of_a_task = any(server.mentions(f"{{{name}}}") for name in bench.specimen.placeholders)
        if server.shared and (in_workspace or of_a_task):
            raise UsageError(f"server {server.name} is tied to one trial, so it cannot be shared")
        workspace = bench.specimen.workspace
        if server.command and server.where == "host" and workspace and workspace.checkout:
            bench.warnings.append(
                f"Server {server.name} runs on the host, where it can read the fixes."
            )
        if server.shared and server.command and any(t.workspace for t in bench.experiment.tasks):
            bench.warnings.append(f"Server {server.name} is shared, so it sees no trial's files.")


async def _prepare(bench: Bench, server: Server, how: "Isolation") -> "Launch":
    if how == "companion" and bench.sandbox_name == "docker":
        from liftbench.sandboxes.docker.backend import DockerBackend
        from liftbench.servers.container import prepare_in_container

        assert isinstance(bench.backend, DockerBackend)
        return await prepare_in_container(server, bench.backend, bench.settings)
    from liftbench.servers.copies import too_large
    from liftbench.servers.launch import prepare

    environ, private = bench.experiment.execution.environ, bench.settings.private_paths()
    launch = await asyncio.to_thread(prepare, server, environ, how, private)
    if how == "copies" and (folder := too_large(launch.data, private)):
        raise PreflightError(
            f"it cannot be isolated here, and {folder} is too large to copy for each trial. "
            "Name a smaller folder, or set `where: host` to let it use and change the real one."
        )
    return launch


async def prove(bench: Bench, ready: ReadyArm, server: Server) -> None:
    try:
        await _prove(bench, ready, server)
    except PreflightError as first:
        if not server.either_transport:
            raise
        other = replace(server, transport="http" if server.transport == "sse" else "sse")
        try:
            await _prove(bench, ready, other)
        except PreflightError as second:
            both = f"{first} (by {server.transport})\n{second} (by {other.transport})"
            raise PreflightError(both) from None


async def _prove(bench: Bench, ready: ReadyArm, server: Server) -> None:
    *preferred, last = await isolation.choices(bench, ready, server)
    for how in preferred:
        with suppress(PreflightError):
            await _prove_isolated(bench, ready, server, how)
            return
    await _prove_isolated(bench, ready, server, last)


async def _prove_isolated(bench: Bench, ready: ReadyArm, server: Server, how: "Isolation") -> None:
    task, arm, site = bench.specimen, ready.arm, None
    label = f"Server {server.name}" + ("" if arm.name == server.name else f" of arm {arm.name}")
    try:
        source = await _source(bench, await _prepare(bench, server, how))
        async with bench.area(task, sandboxed=how == "companion" or bool(task.workspace)) as site:
            if failure := await source.set_up(site):
                bench.warnings.append(f"{label}: {failure}")
            proof = await source.prove(site)
    except (PreflightError, TrialError) as error:
        started = isinstance(error, TrialError) and error.cause == "server_start"
        hint = (
            _HINTS.get(bench.sandbox_name or "" if how == "companion" else how) if started else None
        )
        if site and site.refused:
            hint = (
                f"It asked for {', '.join(sorted(site.refused))}, but code forges and package indexes "
                "are closed on repository tasks. Install it beforehand, or set `network: host`."
            )
        message = "\n".join(filter(None, [f"{label} did not start: {error}", hint]))
        raise PreflightError(bench.redact(message)) from None
    hidden_inputs.check(bench, source, proof, label)
    ready.servers.append((source, proof))
    _review(bench, server, proof, label)


async def _source(bench: Bench, launch: "Launch") -> "ServerSource":
    from liftbench.servers.source import ServerSource

    experiment, server = bench.experiment, launch.server
    source = await bench.enter_async_context(ServerSource(launch, bench.settings, bench.area))
    if launch.isolation == "private_host":
        source.starter.shown = await asyncio.to_thread(isolation.harmless_histories, experiment)
    elif launch.isolation != "companion" and server.where != "host":
        source.private_lines = tuple(isolation.dot_env_lines(experiment))
    has_a_released_fix = any(task.is_repository for task in experiment.tasks)
    if has_a_released_fix and launch.sandboxed and server.network and not server.whole_network:
        from liftbench.runner.server_network import without_forges_and_indexes

        source.starter.open_egress = partial(
            without_forges_and_indexes, server, experiment.execution.environ
        )
    return source


def _review(bench: Bench, server: Server, proof: "Proof", label: str) -> None:
    offered = [*proof.tools, *proof.hidden_tools]
    rendered = server.render.tools if server.render and offered else ()
    for pattern in (*(server.tools or ()), *server.hide_tools, *rendered):
        if not matching(offered, pattern):  # A typo here would compare an arm with itself.
            raise UsageError(f"{label} has no tool '{pattern}'; {suggest(pattern, offered)}")
    if not proof.tools and not server.setup_only:
        bench.warnings.append(f"{label} offers no tools")
    if proof.stray_line:
        bench.warnings.append(
            f"{label} prints text that is not MCP on stdout ({proof.stray_line!r}). "
            "It was skipped, but other clients may break: log to stderr."
        )
