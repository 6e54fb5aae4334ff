"""A repository at the commit before a fix. The evidence is the agent's patch."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from liftbench.core.errors import TrialError
from liftbench.core.patch import paths_of, split
from liftbench.core.sandbox import Sandbox
from liftbench.core.tool import Tool
from liftbench.core.world import OpenWorld, TrialContext, World
from liftbench.sandboxes import changes, history
from liftbench.sandboxes.installed_copies import InstalledCopies
from liftbench.worlds import server_traces


@dataclass(frozen=True)
class Repository(World):
    hashed = False
    captures_patch = True

    @asynccontextmanager
    async def open(self, trial: TrialContext) -> AsyncIterator[OpenWorld]:
        """Hide the fix first: it is in later commits, and in later releases that are installed."""
        sandbox = trial.sandbox
        assert self.workspace and sandbox
        if not self.workspace.checkout:
            await history.forget_the_future(sandbox)
        copies = trial.run_cache.setdefault(InstalledCopies, InstalledCopies())
        await copies.hide(sandbox, trial.task_id, trial.reference)
        names = await server_traces.top_level_names(sandbox) if trial.arm.servers else frozenset()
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
        """Work has been done by now, so the start can no longer move."""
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
        if server_traces.has_leaked(trial.reference, events, [each.name for each in servers]):
            trial.journal.flags.add("fix_leaked")
        theirs = server_traces.paths_of_servers(
            text, self._names_at_start, servers, events, trial.reference
        )
        return "".join(each.text for each in split(text) if not each.paths & theirs).encode()

    async def _patch(self, trial: TrialContext, exclude: Sequence[str]) -> bytes | None:
        """A file that both a later set-up and an agent changed is in it with all its changes."""
        assert self._start
        patch = await changes.since(self._start, self._sandbox, exclude, paths_of(trial.reference))
        if not (patch and self._set_up):
            return patch
        return "".join(s.text for s in split(patch.decode()) if s.text not in self._set_up).encode()
