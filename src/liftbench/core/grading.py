"""A grader, what it is given and what it gives back."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from liftbench.core.sandbox import Sandbox
from liftbench.core.trial import Tests
from liftbench.core.workspace import Workspace


@dataclass(frozen=True, slots=True)
class Work:
    """What an agent left."""

    reply: str
    files: bytes | None = b""
    """A patch, or what the grader's `capture` took. Empty leaves the workspace as it was."""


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


GRADERS_FLAGS = ("tests_changed", "results_forged", "not_rebuilt")
"""Those that grading again decides anew."""


@dataclass(frozen=True, slots=True)
class ReferenceCheck:
    """How a task's own solution fared."""

    fault: str | None
    doubts: tuple[str, ...] = ()
    """Signs of forgery that it shows too, and which so say nothing against an agent."""
    is_transient: bool = False
    """The fault was a limit or a full machine, so it is not kept."""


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
        """With one of the grader's `images`, it holds nothing of the task's workspace.

        Its commands reach `allowed_hosts` through a proxy.
        """


@dataclass(frozen=True)
class Grading:
    """What a grader may use. It is never told the arm."""

    fresh_sandbox: FreshSandbox
    ask_judge: Callable[[str], Awaitable[str]]
    timeout: float | None
    check_reference: Callable[[bool], Awaitable[ReferenceCheck]]
    """Given True, it runs the reference now, though its outcome is known."""
    reference: str | None = None
    """A reply that should pass, given only when preflight saw such replies pass."""
    other_sandbox: Callable[[Workspace], AbstractAsyncContextManager[Sandbox]] | None = None
    """Opens one of another workspace than the task's."""


class Grader(Protocol):
    """Subclass it as a dataclass: its fields are part of a trial's identity."""

    needs_sandbox: bool = False
    checks_reference: bool = False
    """Whether it tells a broken grader from a wrong answer by grading the reference too."""
    takes_patch: bool = False
    images: tuple[str, ...] = ()
    """Docker images that it grades in, in place of the task's."""
    tries: int = 1
    """After a failed one, the agent goes on with the `feedback`."""
    captures_always: bool = False
    """From an agent's own sandbox too, where the task has no workspace."""
    in_place: bool = False
    """Whether `examine` tests in the agent's own sandbox. The report then says so."""
    reads_calls: bool = False
    """Whether `Work.files` is the agent's calls to MCP tools, as JSON."""

    def check(self) -> None:
        """Raise UsageError if it could never grade, as when it lacks an extra."""
        return

    async def rehearse(self, grading: Grading) -> None:
        """Before any spend. Raise TrialError if its sandbox shows that it could never grade."""
        return

    def check_tools(self, offered: Collection[str]) -> None:
        """Raise UsageError if an arm with these MCP tools could never pass."""
        return

    def reference_calls(self, offered: Collection[str]) -> list[tuple[str, dict[str, object]]]:
        """The MCP tools that the reference calls, with their arguments."""
        return []

    async def capture(self, sandbox: Sandbox) -> bytes | None:
        """Take what is to be graded out of the agent's sandbox."""
        return b""

    async def examine(self, sandbox: Sandbox, reply: str, timeout: float | None) -> bytes | None:
        """In place of `capture`, for a grader that needs the reply or `Grading.timeout` there."""
        return await self.capture(sandbox)

    async def act_out(self, reference: str, sandbox: Sandbox) -> str:
        """Do in the sandbox what the reference says, and return the reply."""
        return reference

    async def grade(self, work: Work, grading: Grading) -> Grade:
        """Raise TrialError("grader_error") when no verdict can be given."""

    async def feedback(self, work: Work, grade: Grade, sandbox: Sandbox) -> str:
        """Ready the agent's sandbox for another try, and say what to add to its prompt."""
        return grade.detail or ""

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        grade = await self.grade(Work(reference), grading)
        return ReferenceCheck(None if grade.passed else grade.reason or "it failed")
