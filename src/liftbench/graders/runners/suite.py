"""The tests that a task's own command leaves out, in the order in which to run them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from posixpath import basename, splitext

from liftbench.graders.runners.catalog import runner_named
from liftbench.graders.runners.invocations import line_for, recognise
from liftbench.graders.runners.results import Status, TestRun
from liftbench.graders.runners.runner import Change, Selection, inside

_NAMED_AS_A_TEST = re.compile(r"(?<![a-z])(?:test|spec)|Test|Spec")
_WORD = re.compile(r"[a-z0-9]+")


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
    """The targets whose names are closest to the change come first.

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
        selections = chosen.select(Change(sorted(paths), tree, template))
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
    """Empty if the run did not reach its end. An unknown runner's command counts as one test."""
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
