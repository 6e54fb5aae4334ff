"""Finds the other tests that pass before and after a task's fix, within a time limit."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from time import monotonic

from liftbench.core.grading import SuitePart
from liftbench.graders.runners.suite import Suite, Target

_FIRST_BATCH = 8
_USELESS_SHARE = 0.02
"""With less than this share of the time left, no more tests are started."""

RunPart = Callable[[str, float], Awaitable[frozenset[str]]]
"""Runs a command for at most so many seconds, and returns the tests that passed."""


OpenRunner = Callable[[bool], AbstractAsyncContextManager[RunPart]]
"""Opens a sandbox with the fix and its tests if given True, and with neither if given False."""


async def find_guards(
    suite: Suite, seconds: float, repeats: int, open_runner: OpenRunner
) -> tuple[list[SuitePart], int]:
    """The tests that pass before the change and after it, and how many targets are left out."""
    if not (suite.targets and seconds):
        return [], len(suite.targets)
    async with open_runner(True) as run:
        parts, left_out = await fit_suite(suite, seconds, run)
    for fixed in [False, *[True] * (repeats - 1)]:
        if parts:
            async with open_runner(fixed) as run:
                parts = await _keep_passing(parts, seconds, run)
    return parts, left_out


async def fit_suite(suite: Suite, seconds: float, run: RunPart) -> tuple[list[SuitePart], int]:
    """Runs the suite in batches. Also returns the number of targets that gave no passing test.

    A batch that hangs, crashes or cannot be loaded is halved and tried again, so that one bad
    file does not cost the others.
    """
    waiting, size = list(suite.targets), _FIRST_BATCH
    halves: deque[list[Target]] = deque()
    parts, covered, deadline = [], 0, monotonic() + seconds
    while (waiting or halves) and (left := deadline - monotonic()) > seconds * _USELESS_SHARE:
        if halves:
            batch = halves.popleft()
        else:
            batch = [each for each in waiting if each.group == waiting[0].group][:size]
            taken = set(batch)
            waiting = [each for each in waiting if each not in taken]
        is_last = len(batch) == 1 and not (waiting or halves)
        command = suite.command(batch)
        if passed := await run(command, left if is_last else left / 2):
            parts.append(SuitePart(command, tuple(sorted(passed))))
            covered += len(batch)
            seconds_each = (left - (deadline - monotonic())) / len(batch)
            fitting = (deadline - monotonic()) / 3 / max(seconds_each, 0.001)
            size = max(1, int(min(max(size, 2 * len(batch)), fitting)))
        elif len(batch) > 1:
            size = len(batch) // 2
            halves.extendleft([batch[size:], batch[:size]])
    return parts, len(suite.targets) - covered


async def _keep_passing(parts: list[SuitePart], seconds: float, run: RunPart) -> list[SuitePart]:
    """The parts, with only those tests that pass in one more run."""
    kept = []
    for part in parts:
        passed = await run(part.command, seconds)
        if tests := tuple(name for name in part.tests if name in passed):
            kept.append(replace(part, tests=tests))
    return kept
