"""Tries a fault against the tests that cover it, and proves a task from those that notice."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from liftbench.features.repository.evidence import judge_runs
from liftbench.features.repository.mutate.coverage import TestFile
from liftbench.features.repository.mutate.faults import Fault
from liftbench.features.repository.mutate.scratch_copy import ScratchCopy
from liftbench.features.repository.proofs import Proof
from liftbench.graders.runners.runner import TestRun
from liftbench.graders.runners.suite import Suite

LOSSES = {
    "unnoticed": "no test fails",
    "not_loaded": "the code no longer compiles or loads",
    "endless": "the tests hang, or pass a limit",
    "flaky": "the tests do not fail every time",
}
_HANG_FACTOR, _HANG_SECONDS = 3, 10
_TRIED_ALONE = 2


class LostError(Exception):
    """A candidate fault cannot become a task. The argument is the reason, a key of `LOSSES`."""


@dataclass(frozen=True)
class Noticed:
    """An injected fault, and a test file that fails because of it."""

    fault: Fault
    file: TestFile
    runs: Sequence[TestRun]
    """The runs of that file alone, with the fault, that have been made so far."""


class Prover:
    """Runs the tests against injected faults, and builds the proof of a task from the results."""

    def __init__(self, suite: Suite, empty_proof: Proof) -> None:
        self._suite, self._empty_proof = suite, empty_proof
        self._without_faults: dict[str, list[TestRun]] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def notice(
        self,
        copy: ScratchCopy,
        fault: Fault,
        changed: Mapping[str, bytes],
        covering: Sequence[TestFile],
    ) -> Noticed:
        """Finds a test file that fails with the fault, or raises LostError.

        It stops at the first, so it costs at most one run of the covering tests.
        """
        for batch in _batches(covering):
            run = await self._run(copy, changed, batch)
            failed = run.having("failed")
            if files := [file for file in batch if file.passed & failed]:
                quickest = min(files, key=lambda file: file.seconds)
                return Noticed(fault, quickest, [run] * (len(batch) == 1))
        raise LostError("unnoticed")

    async def prove(
        self, copy: ScratchCopy, parts: Sequence[Noticed], changed: Mapping[str, bytes]
    ) -> tuple[Proof, TestRun]:
        """Proves that the tests fail with the faults and pass without, or raises LostError.

        Also returns a run with the faults. Runs without any are shared between tasks.
        """
        files = list(dict.fromkeys(part.file for part in parts))
        command, repeats = self._command(files), self._empty_proof.repeats
        faulty = list(parts[0].runs if len(parts) == 1 else ())
        faulty = faulty or [await self._run(copy, changed, files)]
        async with self._turns[command]:
            if command not in self._without_faults:
                runs = [await self._run(copy, {}, files) for _ in range(repeats)]
                self._without_faults[command] = runs
        empty, sound = replace(self._empty_proof, command=command), self._without_faults[command]
        proof = judge_runs(empty, sound, faulty)
        # A steady test may fail once by chance, but several hardly do so together.
        if len(proof.fail_to_pass) == 1 and repeats > 1:
            proof = judge_runs(empty, sound, [*faulty, await self._run(copy, changed, files)])
        if proof.diagnosis:
            raise LostError("flaky")
        return proof, faulty[0]

    def _command(self, files: Sequence[TestFile]) -> str:
        return self._suite.command([file.target for file in files])

    async def _run(
        self, copy: ScratchCopy, changed: Mapping[str, bytes], files: Sequence[TestFile]
    ) -> TestRun:
        limit = self._empty_proof.timeout_seconds
        if changed:
            limit = min(limit, _HANG_FACTOR * sum(file.seconds for file in files) + _HANG_SECONDS)
        run, _ = await copy.test(changed, self._command(files), limit)
        if run.limit:
            raise LostError("endless")
        # The compiler's message would give the line, and leave nothing to find.
        if run.unloadable or not run.tests:
            raise LostError("not_loaded")
        return run


def _batches(covering: Sequence[TestFile]) -> Iterator[list[TestFile]]:
    """Groups the test files into runs: the first few alone, as they are the likeliest to fail.

    The rest go together, which saves starting the runner.
    """
    yield from ([file] for file in covering[:_TRIED_ALONE])
    groups = defaultdict(list)
    for file in covering[_TRIED_ALONE:]:
        groups[file.target.group].append(file)
    yield from groups.values()
