"""Tells a container that its own commands ended or ruined from one that the engine lost.

Only the second is an error. If the first were tried again, an agent that is root could get a
second try whenever it liked.
"""

import asyncio
import json
import re
from contextlib import suppress

from liftbench.core.errors import TrialError
from liftbench.sandboxes.destroyed import SandboxDestroyedError
from liftbench.sandboxes.docker import supervisor
from liftbench.sandboxes.docker.engine import Engine, EngineError

_DEATH_SECONDS = 2.0
_RUINED = re.compile(
    r"a command could not be started: .*(no such file|permission denied|exec format error"
    r"|unable to find user|error while loading shared libraries)",
    re.IGNORECASE | re.DOTALL,
)


async def raise_if_destroyed(engine: Engine, container: str, error: TrialError) -> None:
    """`error` is what the sandbox's user met. Ask before removing the container."""
    if _RUINED.search(str(error)):
        raise SandboxDestroyedError(f"its container can start no more commands ({error})")
    with suppress(EngineError):
        if await _is_shell_suspended(engine, container):
            raise SandboxDestroyedError("a command suspended its container's own shell")
    with suppress(EngineError, TimeoutError):
        async with asyncio.timeout(_DEATH_SECONDS):
            if await _has_ended_by_itself(engine, container):
                raise SandboxDestroyedError("a command ended its own container")


async def _is_shell_suspended(engine: Engine, container: str) -> bool:
    """SIGSTOP gives a process the state T, which `docker pause` does not."""
    listing = await engine.call("GET", f"containers/{container}/top", ps_args="-eo pid,stat,args")
    shell = " ".join(supervisor.ARGV)
    return any(row[1].startswith("T") and row[-1] == shell for row in listing["Processes"] or ())


async def _has_ended_by_itself(engine: Engine, container: str) -> bool:
    """The engine logs `kill` for `docker kill`, `docker stop` and its own shutdown."""
    filters = json.dumps({"container": [container], "event": ["die", "kill", "oom"]})
    response = await engine.send("GET", "events", since="1", filters=filters)
    out_of_memory_at = 0
    async for event in engine.events(response):
        if event["Action"] != "oom":
            return bool(event["Action"] == "die" and event["time"] > out_of_memory_at + 1)
        out_of_memory_at = event["time"]
    return False
