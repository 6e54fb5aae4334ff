"""Finds out which test files run the place of each fault."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from liftbench.console.printing import say
from liftbench.core.errors import PreflightError
from liftbench.core.text import count, shorten
from liftbench.features.repository.evidence import DIAGNOSES, fault_of
from liftbench.features.repository.mutate.faults import Fault
from liftbench.features.repository.mutate.probes import probe_of, with_probes
from liftbench.features.repository.mutate.scratch_copy import ScratchCopy
from liftbench.features.repository.mutate.sources import Sources
from liftbench.graders.runners.runner import TestRun
from liftbench.graders.runners.suite import Suite, Target

_PROGRESS_SECONDS = 30


@dataclass(frozen=True, eq=False)
class TestFile:
    """A file of tests, or for Go a package, with its passes and its time on the unchanged code."""

    target: Target
    passed: frozenset[str]
    seconds: float


Coverage = dict[Fault, list[TestFile]]
"""For each fault that tests reach, their files. The likeliest to notice it comes first."""


async def measure(
    sources: Sources, suite: Suite, copies: Sequence[ScratchCopy], limit: float
) -> Coverage:
    """Runs each test file once, with probes in the code. None is started after `limit` seconds."""
    reached: defaultdict[str, list[TestFile]] = defaultdict(list)
    waiting, runs = iter(suite.targets), list[TestRun]()
    began = said_at = time.monotonic()

    async def work(copy: ScratchCopy) -> None:
        nonlocal said_at
        probed = {
            file.path: with_probes(file, number, copy.probe_folder)
            for number, file in enumerate(sources.files.values())
        }
        while time.monotonic() - began < limit and (target := next(waiting, None)):
            run, seconds = await copy.test(probed, suite.command([target]), limit)
            runs.append(run)
            file = TestFile(target, run.having("passed"), seconds)
            for probe in await copy.take_probes():
                reached[probe] += [file] * (run.finished and bool(file.passed))
            if time.monotonic() - said_at > _PROGRESS_SECONDS:
                said_at = time.monotonic()
                say(f"Ran {len(runs):,} of {count(len(suite.targets), 'test file')}.")

    await asyncio.gather(*map(work, copies))
    if left_out := len(suite.targets) - len(runs):
        say(f"Left out {count(left_out, 'test file')}, for lack of time; see --timeout.")
    found = {
        fault: files
        for number, file in enumerate(sources.files.values())
        for fault in file.faults
        if (files := reached.get(probe_of(fault, number)))
    }
    if not found:
        raise PreflightError(_why_nothing_is_covered(runs))
    return _likeliest_first(found)


def _likeliest_first(found: Coverage) -> Coverage:
    """Sorts each fault's test files by how much of its function they run, and then by speed.

    A test file that runs more of a function is more likely to be about it.
    """
    reach = Counter((fault.function, file) for fault, files in found.items() for file in files)
    return {
        fault: sorted(files, key=lambda file: (-reach[fault.function, file], file.seconds))
        for fault, files in found.items()
    }


def _why_nothing_is_covered(runs: Sequence[TestRun]) -> str:
    if not any(run.structured for run in runs):
        return "`task mutate` needs each test's result; set verify.runner to a known runner"
    if all(faults := [fault_of(run) for run in runs]) and faults[0]:
        diagnosis, detail = faults[0]
        why = "they fail" if diagnosis == "gold_still_fails" else DIAGNOSES[diagnosis]
        return f"no test passes on the code as it is: {why}\n{shorten(detail, 1500)}"
    return (
        "the tests run none of these source files. If they use an installed or built copy, "
        "install the project as editable, or build it in verify.command"
    )
