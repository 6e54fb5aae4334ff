"""The shell that keeps a sandbox's container alive, and watches over its commands.

It reads our requests on its input, which costs no engine call. What it does for a command
takes builtins alone, so it works in a bare image and when no process can be started.
"""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from shlex import join, quote

from liftbench.core.errors import TrialError
from liftbench.sandboxes import SandboxDestroyedError
from liftbench.sandboxes.docker.container import Container
from liftbench.sandboxes.docker.engine import Engine, EngineError
from liftbench.sandboxes.process import DiskWatch

ARGV = ("/bin/sh", "-s")
_END = b"\n--liftbench--\n"
_ANSWER_SECONDS = 300
_MAX_FILE_BYTES = 2**14  # Some shells read their input a byte at a time.
_OWN_PROCESSES = 2  # The init and the shell.
# The first file is cgroup v2's, the second v1's. Both count kills for the whole machine's lack of
# memory too, so v2's count of times at the limit, or v1's peak, says whether the limit was the cause.
_REPORT_STATE = """
kills=0 at_limit=1
for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
  [ -r $file ] && while read -r key count; do
    case $key in oom_kill) kills=$count;; oom) at_limit=$count;; esac
  done <$file
done
file=/sys/fs/cgroup/memory/memory
if [ $kills != 0 ] && read -r peak <$file.max_usage_in_bytes && read -r limit <$file.limit_in_bytes
then at_limit=$((peak >= limit - limit / 10)); fi 2>/dev/null
set -- /proc/[0-9]*
[ -d /proc/%d ]; echo $? $# $kills $at_limit
"""
_DEATH_SECONDS = 2.0
_RUINED = re.compile(
    r"a command could not be started: .*(no such file|permission denied|exec format error"
    r"|unable to find user|error while loading shared libraries)",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class ProcessState:
    is_running: bool
    processes: int
    memory_kills: int
    """The kills for lack of memory since the container started."""


class Supervisor:
    """Sends requests to the root shell that is a sandbox container's main process."""

    def __init__(self, container: Container) -> None:
        self.name = container.name
        self._container = container
        self._turn = asyncio.Lock()
        self._unanswered = 0

    async def ask(self, script: str) -> str:
        """Runs a script as root, and returns what it prints, errors included."""
        async with self._turn:
            request = f"{{ {script}\n}} </dev/null 2>&1; echo; echo {_END.decode().strip()}\n"
            self._container.stdin.write(request.encode())
            self._unanswered += 1
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    while self._unanswered:  # A cancelled request's answer comes first.
                        answer = await self._container.stdout.readuntil(_END)
                        self._unanswered -= 1
            except (EOFError, TimeoutError, asyncio.LimitOverrunError) as error:
                words = await self._container.final_stderr()
                raise EngineError(f"the sandbox's container has stopped: {words}") from error
        return answer.removesuffix(_END).decode(errors="replace").strip()

    async def is_full(self, watch: DiskWatch, *folders: str) -> bool:
        """Whether the disk of any of the folders is full. False in an image without `stat`."""
        # Without `command eval`, the shell would exit if it could start no more processes.
        look = join(["stat", "-f", "-c", "%a %b %S", *folders])
        answer = await self.ask(f"command eval {quote(look)}")
        for figures in re.findall(r"^(\d+) (\d+) (\d+)$", answer, re.MULTILINE):
            free, total, block = map(int, figures)
            if watch.note_space(free * block, total * block):
                return True
        return False

    async def create(self, path: str, content: bytes, owner: tuple[int, int]) -> bool:
        if len(content) > _MAX_FILE_BYTES:
            return False
        spelled = re.sub(rb"[^\w ]", lambda byte: b"\\%03o" % ord(byte[0]), content).decode()
        path, (uid, gid) = quote(path), owner
        steps = (
            f"[ ! -e {path} ] && [ ! -L {path} ]",
            f"printf '{spelled}' >{path}",
            f"chmod 755 {path} && chown {uid}:{gid} {path}",
        )
        return await self.ask(" && ".join((*steps, "echo made"))) == "made"

    async def look(self, pid: int) -> ProcessState:
        return await self._state_after(":", pid)

    async def kill(self, pid: int | None) -> ProcessState:
        """End the group of `pid`, or with None every command's processes."""
        return await self._state_after(f"kill -9 -{pid or 1} 2>/dev/null", pid or 0)

    async def _state_after(self, script: str, pid: int) -> ProcessState:
        answer = await self.ask(script + _REPORT_STATE % pid)
        try:
            gone, processes, kills, at_limit = map(int, answer.split()[-4:])
        except ValueError as error:
            raise EngineError(f"the sandbox's shell answered '{answer[-200:]}'") from error
        if kills and not at_limit:
            raise EngineError("the engine's machine ran out of memory; give Docker more")
        return ProcessState(not gone, processes - _OWN_PROCESSES, kills)


async def raise_if_destroyed(engine: Engine, container: str, error: TrialError) -> None:
    """Raises SandboxDestroyedError if the container's own commands ruined it.

    Only a container that the engine lost is retried, or an agent that is root could get a second
    try whenever it liked. Call it with the error that the sandbox raised, before the container is
    removed.
    """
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
    """Whether the supervisor is in state T, as after SIGSTOP but not after `docker pause`."""
    listing = await engine.call("GET", f"containers/{container}/top", ps_args="-eo pid,stat,args")
    shell = " ".join(ARGV)
    return any(row[1].startswith("T") and row[-1] == shell for row in listing["Processes"] or ())


async def _has_ended_by_itself(engine: Engine, container: str) -> bool:
    """Whether the container died without being killed by the engine or for lack of memory.

    The engine logs `kill` for `docker kill`, `docker stop` and its own shutdown.
    """
    filters = json.dumps({"container": [container], "event": ["die", "kill", "oom"]})
    response = await engine.send("GET", "events", since="1", filters=filters)
    out_of_memory_at = 0
    async for event in engine.events(response):
        if event["Action"] != "oom":
            return bool(event["Action"] == "die" and event["time"] > out_of_memory_at + 1)
        out_of_memory_at = event["time"]
    return False
