"""A grader, what it is given and what it gives back."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

from liftbench.core.sandbox import Sandbox
from liftbench.core.trial import Tests
from liftbench.core.workspace import Workspace
from liftbench.core.world import Host


@dataclass(frozen=True, slots=True)
class Work:
    """What an agent left to be graded."""

    reply: str
    files: bytes | None = b""
    """The evidence that the task's world captured, such as a patch. None if it could not be."""


@dataclass(frozen=True, slots=True)
class Grade:
    passed: bool
    reason: str | None = None
    extracted: str | None = None
    detail: str | None = None
    flags: tuple[str, ...] = ()
    """Each is one of `GRADERS_FLAGS`."""
    tests: Tests | None = None
    artifacts: Mapping[str, bytes] = field(default_factory=dict)
    score: float | None = None
    """From 0 to 1, where the metric gives partial credit. Otherwise a pass is 1."""

    @property
    def points(self) -> float:
        return float(self.passed) if self.score is None else self.score

    @property
    def fault(self) -> str | None:
        """Why it failed, in short. None if it passed."""
        fault = f"{self.reason or 'it failed'}: {(self.detail or '')[-500:]}".strip(": \n")
        return None if self.passed else fault


GRADERS_FLAGS = ("tests_added", "tests_changed", "results_forged", "not_rebuilt")
"""The flags that graders set. Grading a trial again replaces them."""


@dataclass(frozen=True, slots=True)
class ReferenceCheck:
    """The outcome of grading a task's own solution."""

    fault: str | None
    doubts: tuple[str, ...] = ()
    """The signs of forgery that even this solution shows, so they are not held against agents."""
    is_transient: bool = False
    """Whether the fault was a limit or a full machine. Such an outcome is not cached."""


SUITE_SECONDS = 300.0
"""The usual time for the tests that a repository's change does not touch."""


@dataclass(frozen=True, slots=True)
class SuitePart:
    """A command that runs some of a repository's tests, and those that a patch must not break."""

    command: str
    tests: tuple[str, ...]


class FreshSandbox(Protocol):
    def __call__(
        self,
        *,
        for_grading: bool = False,
        network: bool = False,
        image: str | None = None,
        allowed_hosts: tuple[str, ...] = (),
    ) -> AbstractAsyncContextManager[Sandbox]:
        """Open a new sandbox with the task's workspace, or with `image` and no workspace.

        Its commands reach `allowed_hosts` through a proxy.
        """


@dataclass(frozen=True)
class Grading:
    """What a grader may use. It is never told the arm."""

    fresh_sandbox: FreshSandbox
    other_sandbox: Callable[[Workspace], AbstractAsyncContextManager[Sandbox]]
    """Opens a sandbox for grading with another workspace than the task's."""
    ask_judge: Callable[[str], Awaitable[str]]
    timeout: float | None
    run_reference: Callable[[], Awaitable[Work]]
    """Applies the task's own solution to a new copy of its world, and captures the result."""
    check_reference: Callable[[bool], Awaitable[ReferenceCheck]]
    """Says whether the task's own solution passes. Given True, it ignores a cached outcome."""
    reference: str | None = None
    """A reply that should pass. It is given only if preflight saw such replies pass."""
    host: Host = field(default_factory=Host)

    def of_reference(self, known: ReferenceCheck) -> "Grading":
        """A copy whose `check_reference` returns `known` at once.

        Grading the task's own solution must not wait for the check of that same solution.
        """

        async def check_reference(afresh: bool) -> ReferenceCheck:
            return known

        return replace(self, check_reference=check_reference)


@dataclass(frozen=True)
class Needs:
    """What a grader needs. It is data, so that a run that lacks any of it is refused unpaid."""

    sandbox: bool = False
    images: tuple[str, ...] = ()
    """The Docker images that it grades in, in place of the task's."""
    judge: bool = False
    """Whether it asks a judge, where that depends on the row and not on the benchmark."""
    passing_reference: bool = False
    """Whether it grades the task's own solution too, to tell a broken test from a wrong answer."""


class Grader:
    """Turns an agent's reply and the world's evidence into a grade.

    Subclass it as a frozen dataclass. Its fields are part of a trial's fingerprint.
    """

    @property
    def needs(self) -> Needs:
        return Needs()

    def check(self) -> None:
        """Raise UsageError if it could never grade, as when an extra is not installed."""

    async def grade(self, work: Work, grading: Grading) -> Grade:
        """Raise TrialError("grader_error") when no verdict can be given."""
        raise NotImplementedError

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        """Find out whether the task's own solution passes, as it does if the task is sound."""
        work = await grading.run_reference()
        grade = await self.grade(work, grading.of_reference(ReferenceCheck(None)))
        return ReferenceCheck(grade.fault)
