"""The host's end of a sandbox's relay, which carries its ports and a server's way to the proxy."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import cache
from importlib.resources import files

from liftbench.core.errors import TrialError
from liftbench.core.gateway import proxy_variables
from liftbench.core.sandbox import Command, Egress, Input, Process
from liftbench.sandboxes.relay import Relay, listen

NAME_SERVER = "127.0.0.1"
_PYTHON = ("python3", "-I", "-S", "-c")
_START_SECONDS = 120


def relay_argv(command: Command) -> list[str]:
    sources = map(_source, ("relay_start.py", "relay.py"))
    return [*_PYTHON, *sources, ",".join(map(str, command.reach))]


@cache
def _source(name: str) -> str:
    return (files(__package__) / name).read_text()


@asynccontextmanager
async def relaying(
    command: Command, reader: asyncio.StreamReader, writer: Input
) -> AsyncIterator[Relay]:
    relay = Relay(reader, writer, command.reach, first_id=2)
    with ExitStack() as stack:
        stack.callback(asyncio.create_task(relay.run()).cancel)
        for inside, outside in command.publish.items():
            try:
                stack.callback((await relay.serve(listen(outside), inside)).close)
            except OSError as error:
                detail = f"cannot publish port {outside}: {error.strerror}"
                raise TrialError("sandbox_error", detail) from error
        yield relay


def egress_argv(egress: Egress) -> list[str]:
    """The command prefix that routes a server's connections to the gateway's proxy.

    Append the server's own command. The relay has to carry the port of `relay_command`.
    """
    ports = ",".join(map(str, sorted({80, 443, *egress.ports})))
    return [*_PYTHON, _source("egress_start.py"), str(egress.proxy_port), egress.token, ports]


def relay_command(egress: Egress) -> Command:
    return Command([], reach=[egress.proxy_port])


def egress_variables(egress: Egress) -> dict[str, str]:
    return {
        **proxy_variables(egress.token, egress.proxy_port),
        # Package indexes cannot be reached, so installers must use what a first start downloaded.
        "UV_OFFLINE": "1",
        "npm_config_offline": "true",
    }


async def has_started(relay: Relay, process: Process) -> bool:
    """Waits for a relay in a container. False if its process ends first, or takes too long."""
    endings = [asyncio.create_task(each) for each in (relay.ready.wait(), process.wait())]
    try:
        await asyncio.wait(endings, timeout=_START_SECONDS, return_when="FIRST_COMPLETED")
    finally:
        for task in endings:
            task.cancel()
    return relay.ready.is_set()
