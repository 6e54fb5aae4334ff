"""Connects the MCP servers that are part of a task. Every arm has them, so none is on trial."""

from collections.abc import Container
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from liftbench.core.arm import Server
from liftbench.core.errors import TrialError
from liftbench.core.stack import OwnServer, Stack, StackSandbox
from liftbench.servers.connection import Connection
from liftbench.servers.session import Endpoint, StartError


async def connect_own_servers(
    stack: Stack, sandbox: StackSandbox, taken: Container[str], life: AsyncExitStack
) -> list[Connection]:
    """As in Harbor, an arm's server takes the place of the task's that has the same name."""
    wanted = (own for own in stack.servers if own.name not in taken)
    return [await _connect(own, stack, sandbox, life) for own in wanted]


async def _connect(
    own: OwnServer, stack: Stack, sandbox: StackSandbox, life: AsyncExitStack
) -> Connection:
    server = Server(own.name, Path(), transport=own.transport)
    if own.url:
        url = urlsplit(own.url)
        service = stack.service_at(url.hostname or "")
        assert service
        port = await life.enter_async_context(sandbox.forward(service.name, url.port or 80))
        near = url._replace(netloc=f"127.0.0.1:{port}").geturl()
        server = replace(server, url=near, headers={"Host": url.netloc, **dict(own.headers)})
    fault = None
    for legacy in (False, True):  # Some older servers die of the newer revision's first request.
        start = partial(sandbox.start, own.argv)
        connection = Connection(Endpoint(server, start, legacy, root=sandbox.workdir))
        life.push_async_callback(connection.close)
        try:
            await connection.wait_ready()
        except StartError as error:
            fault = error
        else:
            return connection
    raise TrialError("sandbox_error", f"the task's server {own.name} did not start: {fault}")
