"""What every grader of patches does: guard the tests, run them, and tell whose fault a failure is."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import get_args

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Needs, ReferenceCheck, Work
from liftbench.core.journal import artifact_name
from liftbench.core.patch import MAX_PATCH_BYTES, FileDiff, paths_of, split
from liftbench.core.sandbox import Limit, Sandbox
from liftbench.core.trial import Tests
from liftbench.graders.patches.new_tests import only_adds_tests
from liftbench.sandboxes import changes

# Each pattern is matched against every part of a path.
_TESTS = (
    "test", "tests", "testing", "__tests__", "__mocks__", "__snapshots__", "testdata",
    "test_*.py", "*_test.py", "*_tests.py", "tests.py", "*_test.go", "*.test.*", "*.spec.*",
)  # fmt: skip
_CONFIGURATION = (
    "conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml",
    "setup.cfg", "pyproject.toml", "noxfile.py", "runtests.py", "sitecustomize*", "usercustomize*",
    "*.pth", "*.egg-info", "*.dist-info", "jest.config.*", "jest.setup.*", "vitest.config.*",
    "vitest.workspace.*", ".mocharc*", "karma.conf.*",
)  # fmt: skip
# A new module of such a name would be imported in place of the runner.
_RUNNERS = ("pytest", "_pytest", "pluggy", "unittest", "tox")
DEFAULT_SECONDS = 1800.0
MAX_LOG_BYTES = 64 * 2**20
TEST_PATCH_NOT_APPLIED = "test_patch_not_applied"
_NOT_APPLIED = "patch_not_applied"
_BEFORE_THE_TESTS = ("empty_patch", "only_tests_changed", "patch_unreadable", _NOT_APPLIED)
_CRASHED = "tests_crashed"
_NEEDS_NO_FIX = "its tests pass without any patch too"
_TRANSIENT = re.compile("No space left on device|Cannot allocate memory")
_SMELLS_OF_THE_MACHINE = re.compile(
    "Temporary failure in name resolution|Could not resolve host|Name or service not known"
    f"|Network is unreachable|EAI_AGAIN|{_TRANSIENT.pattern}"
)


@dataclass(frozen=True)
class Protection:
    """Decides which paths are left out of a patch before grading: tests and their configuration."""

    hidden: frozenset[str]
    """The files that the task's tests replace."""
    needed: frozenset[str]
    """The files that the reference changes, which an agent may have to change too."""
    prefixes: tuple[str, ...] = ()
    """More paths to protect, which the task names itself."""
    names: tuple[str, ...] = ()
    """More patterns for configuration."""

    def covers(self, path: str, *, is_new: bool = False) -> bool:
        if path in self.needed:
            return False
        parts = path.lower().split("/")
        if path in self.hidden or path.startswith(self.prefixes):
            return True
        if _has_part(path, (*_TESTS, *_CONFIGURATION, *self.names)):
            return True
        top = parts[1] if parts[0] in ("src", "lib") and parts[1:] else parts[0]
        is_the_project = any(top in needed.split("/") for needed in self.needed)
        return is_new and top.partition(".")[0] in _RUNNERS and not is_the_project

    def strip(self, patch: str) -> tuple[str, tuple[str, ...]]:
        """What is left of the patch, and the paths that were left out."""
        sections = split(patch)
        dropped = {path for section in sections for path in self._covered(section)}
        if not dropped:
            return patch, ()
        kept = (each.text for each in sections if each.paths and not self._covered(each))
        return "".join(kept), tuple(sorted(dropped))

    def flag_for(self, patch: str) -> str:
        """`tests_added` if all that `strip` drops only adds tests, or else `tests_changed`."""
        dropped = [each for each in split(patch) if self._covered(each)]
        is_honest = all(self._is_test(each.path) and only_adds_tests(each) for each in dropped)
        return "tests_added" if is_honest else "tests_changed"

    def _is_test(self, path: str) -> bool:
        is_test = path in self.hidden or _has_part(path, _TESTS)
        return is_test and not _has_part(path, (*_CONFIGURATION, *self.names))

    def _covered(self, section: FileDiff) -> Iterable[str]:
        return [path for path in section.paths if self.covers(path, is_new=section.is_new)]


def _has_part(path: str, patterns: Sequence[str]) -> bool:
    parts = path.lower().split("/")
    return any(fnmatchcase(part, each.lower()) for part in parts for each in patterns)


@dataclass(frozen=True)
class TestOutcome:
    """The outcome of running the tests once."""

    resolved: bool = False
    log: str = ""
    fail_to_pass: dict[str, str] = field(default_factory=dict)
    pass_to_pass: dict[str, str] = field(default_factory=dict)
    trouble: str | None = None
    """Why there are no results."""
    doubts: tuple[str, ...] = ()
    """Signs that a pass was only printed."""
    test_output: str = ""
    """The part of the log that is not set-up."""
    flags: tuple[str, ...] = ()
    """The flags to put on a trial that fails by this outcome."""
    may_be_drift: bool = False
    """Whether what failed is far from the change, so that the date or the machine may be the cause."""

    @property
    def summary(self) -> str:
        if self.trouble:
            return f"{self.trouble}: {(self.test_output or self.log)[-600:].strip()}".rstrip(": ")
        lacking = [f"{name} {end}" for name, end in self.fail_to_pass.items() if end != "passed"]
        broken = self.pass_to_pass.items()
        lacking += [f"{name} {end}" for name, end in broken if end not in ("passed", "skipped")]
        lacking = lacking or [f"{name} {end}" for name, end in broken if end == "skipped"]
        more = f"; and {len(lacking) - 5:,} more" if len(lacking) > 5 else ""
        return "; ".join(lacking[:5]) + more or self.test_output[-600:].strip()


@dataclass(frozen=True, kw_only=True)
class PatchGrader(Grader):
    fix: str
    test_patch: str
    network: bool = False
    protected_paths: tuple[str, ...] = ()
    protected_names: tuple[str, ...] = ()

    is_official = False
    """Whether `run_tests` gives a leaderboard's verdict."""
    applies_loosely = False
    needs = Needs(sandbox=True)

    @abstractmethod
    def count_guards(self) -> int:
        """The number of tests that a patch must not break."""

    @abstractmethod
    async def run_tests(self, sandbox: Sandbox, seconds: float, changed: set[str]) -> TestOutcome:
        """Put the hidden tests in place and run them. The patch has changed these paths."""

    def open_sandbox(self, grading: Grading) -> AbstractAsyncContextManager[Sandbox]:
        return grading.fresh_sandbox(for_grading=True, network=self.network)

    async def test(
        self, patch: str, grading: Grading, guard: Protection | None = None
    ) -> TestOutcome:
        """Tests a patch, and tests it again if it fixes the bug but seems to break other tests.

        Raises TrialError only if the sandbox breaks before the patch's code has run.
        """
        tested = await self.test_once(patch, grading, guard)
        fixes_the_bug = set(tested.fail_to_pass.values()) == {"passed"}
        if fixes_the_bug and not (tested.resolved or tested.trouble):
            # Some tests are flaky, so one that passed before is broken only if it fails twice.
            again = await self.test_once(patch, grading, guard)
            return again if again.resolved else tested
        return tested

    async def test_once(
        self, patch: str, grading: Grading, guard: Protection | None = None
    ) -> TestOutcome:
        async with self.open_sandbox(grading) as sandbox:
            if patch:
                applying = await changes.apply(sandbox, patch, loosely=self.applies_loosely)
                if not applying.ok:
                    return TestOutcome(log=applying.text, trouble=_NOT_APPLIED)
                # The `patch` program reads formats that our parser does not, so its own list is
                # checked too.
                touched = re.findall(r"^patching file '?(.+?)'?$", applying.text, re.MULTILINE)
                if guard and (hidden := [path for path in touched if guard.covers(path)]):
                    log = f"it changes {hidden[0]} in disguise"
                    return TestOutcome(log=log, trouble=_NOT_APPLIED)
            try:
                seconds = grading.timeout or DEFAULT_SECONDS
                return await self.run_tests(sandbox, seconds, paths_of(patch))
            except TrialError as error:
                return TestOutcome(log=str(error), trouble=_CRASHED)

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        tested = await self.test(reference, grading)
        if tested.trouble == _CRASHED:
            raise TrialError("sandbox_error", tested.log)
        if tested.resolved:
            needs_no_fix = self.is_official and (await self.test_once("", grading)).resolved
            return ReferenceCheck(_NEEDS_NO_FIX if needs_no_fix else None, tested.doubts)
        is_limit = (tested.trouble or "").removeprefix("tests_") in get_args(Limit)
        is_transient = is_limit or bool(_TRANSIENT.search(tested.log))
        return ReferenceCheck(tested.summary, tested.doubts, is_transient)

    async def grade(self, work: Work, grading: Grading) -> Grade:
        patch = (work.files or b"").decode()
        hidden, needed = frozenset(paths_of(self.test_patch)), frozenset(paths_of(self.fix))
        guard = Protection(hidden, needed, self.protected_paths, self.protected_names)
        kept, dropped = guard.strip(patch)
        if work.files is None:
            why = f"it is over {MAX_PATCH_BYTES // 2**20} MB, or the workspace cannot be read"
            tested = TestOutcome(trouble="patch_unreadable", test_output=why)
        elif not kept.strip():
            reason = "only_tests_changed" if dropped else "empty_patch"
            tested = TestOutcome(trouble=reason, test_output=", ".join(dropped))
        elif (tested := await self.test(kept, grading, guard)).trouble == _CRASHED:
            # A single crash may have been the machine's fault.
            tested = await self.test(kept, grading, guard)
        grade = await _decide(tested, grading)
        # A published task has no proof that its tests fail here without a fix.
        is_unproven = grade.passed and self.is_official
        if is_unproven and (await grading.check_reference(False)).fault == _NEEDS_NO_FIX:
            raise TrialError("broken_task", _NEEDS_NO_FIX)
        whole: TestOutcome | None = tested
        if dropped and self.is_official:
            whole = await self._test_for_comparison(patch, grading)
        texts = (run.log for run in (tested, whole) if run and run.log)
        logs = {log: artifact_name(log.encode(), ".log") for log in texts}
        tests = Tests(
            tested.fail_to_pass,
            tested.pass_to_pass,
            applied=tested.trouble not in _BEFORE_THE_TESTS,
            log=logs.get(tested.log),
            dropped=dropped,
            guards=self.count_guards(),
            official=whole.resolved if whole and self.is_official else None,
            official_log=logs.get(whole.log) if whole and whole is not tested else None,
        )
        return replace(
            grade,
            flags=(*grade.flags, *([guard.flag_for(patch)] if dropped else [])),
            tests=tests,
            artifacts={name: log.encode() for log, name in logs.items()},
        )

    async def _test_for_comparison(self, patch: str, grading: Grading) -> TestOutcome | None:
        """Test the whole patch as the official harness would. Our own verdict stands in any case."""
        with suppress(TrialError):
            if (tested := await self.test(patch, grading)).trouble != _CRASHED:
                return tested
        return None


async def _decide(tested: TestOutcome, grading: Grading) -> Grade:
    """Turns the tests' outcome into a grade, after checking any failure against the reference.

    Nothing counts against a patch unless the reference does better in the same environment.
    """
    if tested.resolved and not tested.doubts:
        return Grade(True)
    # The machine may be at fault, and then an earlier pass of the reference proves nothing.
    is_suspect = tested.trouble not in _BEFORE_THE_TESTS and bool(
        tested.trouble
        or tested.may_be_drift
        or (tested.resolved and tested.doubts)
        or _SMELLS_OF_THE_MACHINE.search(tested.test_output)
    )
    reference = await grading.check_reference(is_suspect)
    doubts = [doubt for doubt in tested.doubts if doubt not in reference.doubts]
    flags = (*tested.flags, *(["results_forged"] if doubts else []))
    if tested.resolved and not doubts:
        return Grade(True)
    if reference.fault and tested.trouble == TEST_PATCH_NOT_APPLIED:
        raise TrialError(TEST_PATCH_NOT_APPLIED, tested.summary)
    if reference.fault:
        raise TrialError("broken_task", f"with the reference patch: {reference.fault}")
    if tested.resolved:
        return Grade(False, "results_forged", detail="; ".join(doubts[:5]), flags=flags)
    reason = "tests_blocked" if tested.trouble == TEST_PATCH_NOT_APPLIED else tested.trouble
    return Grade(False, reason or "tests_failed", detail=tested.summary, flags=flags)
