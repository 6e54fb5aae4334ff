"""One sandbox in which many versions of the code are tested, one after another."""

import time
from collections.abc import Mapping
from pathlib import PurePosixPath
from shlex import quote

from liftbench.core.sandbox import Command, Sandbox
from liftbench.features.repository.mutate.sources import Sources
from liftbench.graders.runners.runner import TestRun
from liftbench.graders.runners.running import run_tests
from liftbench.sandboxes import files
from liftbench.sandboxes.history import REMOVE_BUILD_OUTPUT

_SECONDS = 600
_RESTORE = f"git reset -q --hard; set -- -e __pycache__; {REMOVE_BUILD_OUTPUT}"


class ScratchCopy:
    """A copy of the repository in a sandbox, in which files are changed and tests are run."""

    def __init__(self, sandbox: Sandbox, sources: Sources, runner: str | None) -> None:
        self._sandbox, self._sources, self._runner = sandbox, sources, runner
        self._changed: Mapping[str, bytes] = {}
        self.probe_folder = f"{sandbox.tmpdir}/liftbench-probes"

    async def test(
        self, changed: Mapping[str, bytes], command: str, limit: float
    ) -> tuple[TestRun, float]:
        """Runs tests on the repository with these files changed. Also returns their seconds."""
        if changed != self._changed:
            await self._put(changed)
        began = time.monotonic()
        run = await run_tests(self._sandbox, command, self._runner, limit)
        return run, time.monotonic() - began

    async def take_probes(self) -> frozenset[str]:
        """The probes that were reached since the last call."""
        script = 'cd "$1" && ls && find . -type f -delete'
        listing = await self._sandbox.run(
            Command(["sh", "-c", script, "sh", self.probe_folder], timeout=_SECONDS)
        )
        files.require(listing, "reading which code the tests ran")
        return frozenset(listing.stdout.decode(errors="replace").split())

    async def _put(self, changed: Mapping[str, bytes]) -> None:
        # Python would take old bytecode for a file of the same size, written in the same second.
        paths = map(PurePosixPath, {*changed, *self._changed})
        stems = (f"./{each.parent}/__pycache__/{each.stem}" for each in paths)
        steps = [
            _RESTORE,
            f"mkdir -p {quote(self.probe_folder)}",
            *(f"rm -f {quote(stem)}.*.pyc" for stem in stems),
        ]
        await self._shell(["sh", "-es"], "\n".join(steps).encode())
        if changed:
            executable = {path for path in changed if self._sources.files[path].is_executable}
            await self._shell(["tar", "-xmof", "-"], files.archive(changed, executable))
        self._changed = changed

    async def _shell(self, argv: list[str], stdin: bytes) -> None:
        outcome = await self._sandbox.run(Command(argv, stdin, _SECONDS))
        files.require(outcome, "changing the code")
