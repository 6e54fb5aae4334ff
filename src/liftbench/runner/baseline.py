"""Tells an agent's work from its set-up, so that a patch holds only the first."""

from collections.abc import Sequence

from liftbench.core.patch import paths_of, split
from liftbench.core.sandbox import Sandbox
from liftbench.sandboxes import changes


class PatchTracker:
    def __init__(self, sandbox: Sandbox, reference: str) -> None:
        self._needed = paths_of(reference)
        self._sandbox = sandbox
        self._start: changes.Start | None = None
        self._worked_on: set[str] | None = None
        self._set_up: set[str] = set()
        """The sections of the patch that a later step's set-up made."""

    async def begin_later_set_up(self) -> None:
        """Work has been done by now, so the start can no longer move."""
        patch = await self.patch() or b""
        self._worked_on = {path for section in split(patch.decode()) for path in section.paths}

    async def end_set_up(self) -> None:
        if self._start is None or self._worked_on is None:
            self._start = await changes.mark_start(self._sandbox)
            return
        patch = await changes.since(self._start, self._sandbox) or b""
        self._set_up |= {s.text for s in split(patch.decode()) if not s.paths & self._worked_on}

    async def patch(self, exclude: Sequence[str] = ()) -> bytes | None:
        """A file that both a later set-up and an agent changed is in it with all its changes."""
        assert self._start
        patch = await changes.since(self._start, self._sandbox, exclude, self._needed)
        if not (patch and self._set_up):
            return patch
        return "".join(s.text for s in split(patch.decode()) if s.text not in self._set_up).encode()
