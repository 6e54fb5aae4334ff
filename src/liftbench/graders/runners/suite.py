"""Finds the tests beyond a task's own that pass before and after its fix, within a time limit."""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from posixpath import basename, splitext
from time import monotonic

from liftbench.core.grading import SuitePart
from liftbench.graders.runners.invocations import line_for, recognise, runner_named
from liftbench.graders.runners.runner import Selection, Status, TestRun, TouchedFiles, inside

_NAMED_AS_A_TEST = re.compile(r"(?<![a-z])(?:test|spec)|Test|Spec")
_WORD = re.compile(r"[a-z0-9]+")
_FIRST_BATCH = 8
_USELESS_SHARE = 0.02
"""With less than this share of the time left, no more tests are started."""

RunPart = Callable[[str, float], Awaitable[frozenset[str]]]
"""Runs a command for at most so many seconds, and returns the tests that passed."""
OpenRunner = Callable[[bool], AbstractAsyncContextManager[RunPart]]
"""Opens a sandbox with the fix and its tests if given True, and with neither if given False."""


@dataclass(frozen=True)
class Target:
    """A file, module, package or cargo target that a runner can be given."""

    argument: str
    folder: str
    """Where the runner starts."""
    group: tuple[int, str]
    """Only targets of one group can be given to the runner together."""


@dataclass(frozen=True)
class Suite:
    template: str
    targets: tuple[Target, ...]

    def command(self, batch: list[Target]) -> str:
        arguments = sorted(target.argument for target in batch)
        return line_for(self.template, Selection(arguments, batch[0].folder))


def rest_of_suite(
    runner: str | None,
    template: str | None,
    *,
    tree: Collection[str],
    test_paths: Collection[str],
    fixed_paths: Collection[str],
    own_results: Iterable[str],
) -> Suite:
    """The test targets that the task's own command leaves out, those named like the change first.

    `own_results` are the ids of the tests that the task's own command ran.
    """
    chosen = runner_named(runner or recognise(template or "") or "junit")
    selects_tests = "{tests}" in (template or chosen.template or "")
    template = template if template and selects_tests else chosen.template
    if not template:
        return Suite("", ())
    candidates: Iterable[str] = tree
    # Such a command would pass on any path, so its tests are told apart by their names.
    if chosen.name == "junit":
        suffixes = {splitext(path)[1] for path in test_paths if _is_named_as_test(path)}
        candidates = (p for p in tree if _is_named_as_test(p) and splitext(p)[1] in suffixes)

    def targets_for(paths: Iterable[str]) -> list[Target]:
        selections = chosen.select(TouchedFiles(sorted(paths), tree, template))
        return [
            Target(argument, each.folder, (number, _project_of(argument)))
            for number, each in enumerate(selections)
            for argument in each.arguments
        ]

    targets = targets_for(candidates)
    if selects_tests:
        own = {(each.folder, each.argument) for each in targets_for(test_paths)}
        targets = [each for each in targets if (each.folder, each.argument) not in own]
    else:
        ran = "\n".join(["", *own_results])
        targets = [each for each in targets if not _has_run(each, ran)]
    changed = _words(" ".join([*test_paths, *fixed_paths]))

    def distance(target: Target) -> tuple[int, int]:
        words = _words(inside(target.folder, target.argument))
        return -len(words & changed), len(words - changed)

    targets.sort(key=distance)
    return Suite(template, tuple(targets))


def results_of(run: TestRun, command: str) -> dict[str, Status]:
    """Each test's status.

    Empty if the run did not reach its end. An unknown runner's command counts as one test.
    """
    if run.structured:
        return dict(run.tests) if run.finished else {}
    return {command: "passed"} if run.exit_code == 0 and not run.limit else {}


def _is_named_as_test(path: str) -> bool:
    return _NAMED_AS_A_TEST.search(basename(path)) is not None


def _project_of(path: str) -> str:
    """The folder above a test folder. Tests of an example project often clash with the main ones."""
    found = re.match(r"(.*?)/tests?/", path)
    return found[1] if found and path.endswith(".py") else ""


def _has_run(target: Target, ids: str) -> bool:
    module = target.argument.removesuffix(".py").replace("/", ".")
    return f"\n{target.argument}::" in ids or f"\n{module}." in ids


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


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
