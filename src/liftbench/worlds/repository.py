"""A repository at the commit before a fix. The evidence is the agent's patch."""

import json
import re
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

from liftbench.core.arm import Server
from liftbench.core.errors import TrialError
from liftbench.core.journal import Event
from liftbench.core.patch import paths_of, split
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.tool import Tool
from liftbench.core.world import OpenWorld, TrialContext, World
from liftbench.sandboxes import changes, files, history
from liftbench.sandboxes.installed_copies import InstalledCopies

# Tools that an agent runs make these for the project, without the agent naming them.
_OF_PROJECTS = re.compile(
    r"\.(git(hub|lab|ignore|attributes|keep).*|changeset|.*(rc|config|ignore)(\..+)?)"
)
_GENERIC_WORDS = {"mcp", "server", "tools", "python", "python3", "node", "main", "index", "latest"}
_MIN_LINE_CHARACTERS = 12
_SHARE_OF_LINES = 0.6


@dataclass(frozen=True)
class Repository(World):
    hashed = False
    captures_patch = True

    @asynccontextmanager
    async def open(self, trial: TrialContext) -> AsyncIterator[OpenWorld]:
        """Hide the fix, then track the agent's changes.

        The fix is in later commits, and in later releases that are installed.
        """
        sandbox = trial.sandbox
        assert self.workspace and sandbox
        if not self.workspace.checkout:
            await history.forget_the_future(sandbox)
        copies = trial.host.cache.setdefault(InstalledCopies, InstalledCopies())
        is_injected = self.workspace.reverted_patch is not None
        await copies.hide(sandbox, trial.task_id, trial.reference, is_injected=is_injected)
        names = await top_level_names(sandbox) if trial.arm.servers else frozenset()
        yield _PatchTracker(sandbox, names)


class _PatchTracker(OpenWorld):
    """Tells an agent's work from set-up and from servers' files, so the patch holds only work."""

    def __init__(self, sandbox: Sandbox, names_at_start: frozenset[str]) -> None:
        self._sandbox = sandbox
        self._names_at_start = names_at_start
        self._start: changes.StartingState | None = None
        self._worked_on: set[str] | None = None
        self._set_up: set[str] = set()
        """The sections of the patch that a later step's set-up made."""

    async def end_set_up(self, trial: TrialContext) -> None:
        if self._start is None or self._worked_on is None:
            self._start = await changes.mark_start(self._sandbox)
            return
        patch = await changes.since(self._start, self._sandbox) or b""
        self._set_up |= {s.text for s in split(patch.decode()) if not s.paths & self._worked_on}

    async def begin_later_set_up(self, trial: TrialContext) -> None:
        """Note the paths that agents have changed so far, before a later set-up runs.

        Work has been done by now, so the patch's starting point can no longer move.
        """
        patch = await self._patch(trial, exclude=()) or b""
        self._worked_on = {path for section in split(patch.decode()) for path in section.paths}

    async def apply_reference(self, trial: TrialContext, tools: Sequence[Tool]) -> str:
        applying = await changes.apply(self._sandbox, trial.reference, loosely=True)
        if not applying.ok:
            raise TrialError("broken_task", f"its patch does not apply: {applying.text[-500:]}")
        return ""

    async def capture(self, trial: TrialContext) -> bytes | None:
        patch = await self._patch(trial, trial.arm.excluded_paths)
        if not (patch and trial.arm.servers):
            return patch
        servers, events, text = trial.arm.servers, trial.journal.events, patch.decode()
        if has_leaked(trial.reference, events, [each.name for each in servers]):
            trial.journal.flags.add("fix_leaked")
        theirs = paths_of_servers(text, self._names_at_start, servers, events, trial.reference)
        return "".join(each.text for each in split(text) if not each.paths & theirs).encode()

    async def _patch(self, trial: TrialContext, exclude: Sequence[str]) -> bytes | None:
        """The changes since the start as a patch, without those that only a later set-up made.

        A file that both a later set-up and an agent changed is in it with all its changes.
        """
        assert self._start
        patch = await changes.since(self._start, self._sandbox, exclude, paths_of(trial.reference))
        if not (patch and self._set_up):
            return patch
        return "".join(s.text for s in split(patch.decode()) if s.text not in self._set_up).encode()


async def top_level_names(sandbox: Sandbox) -> frozenset[str]:
    listing = await sandbox.run(Command(["ls", "-A"], timeout=60))
    files.require(listing, "listing the workspace")
    return frozenset(listing.stdout.decode(errors="replace").splitlines())


def paths_of_servers(
    patch: str,
    names_at_start: Collection[str],
    servers: Sequence[Server],
    events: Sequence[Event],
    reference: str,
) -> set[str]:
    """Find the patch's paths that are a server's notes, index or cache.

    They are new, the agent never wrote their path, and they lie in a new hidden folder, in one that
    bears the server's name, or where its settings point. In doubt a file stays in the patch.
    """
    asked = json.dumps([_written_by_the_agent(event) for event in events], ensure_ascii=False)
    pointed_at = {path for server in servers for path in _workspace_paths(server)}
    words = {word for server in servers for word in _names_of(server)}
    own = set()
    for path in set(paths_of(patch)) - set(paths_of(reference)):
        top = PurePosixPath(path).parts[0]
        if top in names_at_start or path in asked:
            continue
        is_hidden = top.startswith(".") and not _OF_PROJECTS.fullmatch(top)
        is_named = words & set(re.split(r"[\W_]+", top.lower()))
        if is_hidden or is_named or any(path.startswith(each) for each in pointed_at):
            own.add(path)
    return own


def _written_by_the_agent(event: Event) -> object:
    return event["arguments"] if event["type"] == "tool" else None


def _workspace_paths(server: Server) -> Iterator[str]:
    for word in (*server.args, *server.env.values()):
        yield from re.findall(r"\{workdir\}/([^\s\"']+)", word)


def _names_of(server: Server) -> set[str]:
    program = next((arg for arg in server.args if not arg.startswith("-")), "")
    is_package = PurePosixPath(server.command or "").name in ("npx", "uvx")
    names = f"{server.name} {program.rpartition('/')[2] if is_package else ''}".lower()
    return {word for word in re.split(r"[\W_]+", names) if len(word) > 3} - _GENERIC_WORDS


def _bare(text: str) -> str:
    """Letters and digits alone, so that no quoting or layout hides a line."""
    return re.sub(r"\\+(?:[nrt]|u[0-9a-f]{4})?|&#?\w{2,6};|[\W_]", "", text)


def has_leaked(fix: str, events: Iterable[Event], networked: Collection[str]) -> bool:
    """Whether servers with network showed the agent most of the fix's new lines.

    Lines that the agent had already seen or written do not count: a server may read its files.
    """
    old = _bare("".join(line for line in fix.splitlines() if not line.startswith("+")))
    added = {_bare(line) for section in split(fix) for line in section.added}
    lines = {line for line in added if len(line) >= _MIN_LINE_CHARACTERS and line not in old}
    unknown, leaked = set(lines), set()
    for event in events:
        is_from_outside = event["type"] == "tool" and event["server"] in networked
        known = _bare(json.dumps(event["arguments"] if is_from_outside else event, default=str))
        unknown = {line for line in unknown if line not in known}
        if is_from_outside:
            result = _bare(event["result"])
            leaked |= {line for line in unknown if line in result}
    return bool(leaked) and len(leaked) >= _SHARE_OF_LINES * len(leaked | unknown)
