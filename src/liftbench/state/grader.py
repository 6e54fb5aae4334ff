"""Grades a trial on the state that it left, its replies and its calls."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Needs, Work
from liftbench.core.world import Host
from liftbench.state import comparing
from liftbench.state.comparing import EndState
from liftbench.state.copies import Copies
from liftbench.state.evidence import Evidence, StateTooLargeError
from liftbench.state.expectations import CrashError, Expectation, TrialOutcome, right_reply
from liftbench.state.fixture import Fixture
from liftbench.state.records import NOTHING, Difference, Ignored
from liftbench.state.threads import in_thread

_CHANGES_FOR_A_JUDGE = 100
_TOO_LARGE = Grade(False, "workspace_too_large", detail="it changed more than can be compared")


def target_path(host: Host, reference: str) -> Path:
    """Where the evidence of a reference is kept once it has been checked."""
    return host.home / "references" / f"{reference}.state"


@dataclass(frozen=True)
class StateGrader(Grader):
    fixture: Fixture
    expectations: tuple[Expectation, ...] = ()
    reference: str | None = None
    """If set, the state must be what the reference with this digest leaves."""
    no_change: bool = False
    """Whether the state must stay as it was."""
    ignored: Ignored = NOTHING
    has_fixed_ids: bool = True
    may_reuse_ids: bool = False
    is_unproven: bool = False
    """Whether nothing shows that the checks can pass, so that one which crashes may be broken."""

    @property
    def needs(self) -> Needs:
        needs = [each.needs for each in self.expectations]
        images = dict.fromkeys(image for each in needs for image in each.images)
        sandbox, judge = any(each.sandbox for each in needs), any(each.judge for each in needs)
        return Needs(sandbox, tuple(images), judge)

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if work.files is None:
            return _TOO_LARGE
        try:
            async with self.opened(work.files, grading.host) as state:
                return await self._grade(state, work.reply, grading)
        except StateTooLargeError:
            return _TOO_LARGE

    @asynccontextmanager
    async def opened(self, files: bytes, host: Host) -> AsyncIterator[EndState]:
        evidence, copies = Evidence.from_bytes(files), Copies.of(host)
        if evidence.fixture != self.fixture.digest:
            why = "the trial is stored as changes to its fixture, which has been edited since"
            raise TrialError("grader_error", why)
        async with copies.folder() as scratch:
            yield EndState(evidence, self.fixture, await copies.original(self.fixture), scratch)

    def differences(self, found: EndState, expected: EndState) -> Iterator[Difference]:
        return comparing.differences(
            found,
            expected,
            self.ignored,
            has_fixed_ids=self.has_fixed_ids,
            may_reuse_ids=self.may_reuse_ids,
        )

    def changes(self, state: EndState) -> Iterator[Difference]:
        return self.differences(state, state.untouched())

    async def _grade(self, state: EndState, reply: str, grading: Grading) -> Grade:
        if damage := state.evidence.damage:
            return Grade(False, "wrong_state", detail=f"the state can no longer be read: {damage}")
        faults = []
        if self.reference or self.no_change:
            expected = self._target(state, grading.host) if self.reference else state.untouched()
            if text := await in_thread(comparing.describe, self.differences(state, expected)):
                faults.append(("wrong_state", text))
        # A judge costs money, so it is asked last, and only if all else is right.
        for each in sorted(self.expectations, key=lambda each: each.needs.judge):
            changes = ""
            if each.needs.judge:
                if faults:
                    break
                found, most = self.changes(state), _CHANGES_FOR_A_JUDGE
                changes = await in_thread(comparing.describe_changes, found, most)
            if fault := await self._fault(each, TrialOutcome(state, reply, changes), grading):
                faults.append((each.reason, fault))
        if not faults:
            return Grade(True)
        return Grade(False, faults[0][0], detail="\n".join(text for _, text in faults))

    async def _fault(
        self, check: Expectation, outcome: TrialOutcome, grading: Grading
    ) -> str | None:
        """Run one expectation, and return what is wrong, if anything.

        A crash counts as the trial's failure, unless the check is shown to be broken: by a bug of
        its own, or by crashing on the starting state too.
        """
        try:
            return await check.fault(outcome, grading)
        except CrashError as crash:
            if self.is_unproven and crash.is_own_bug:
                raise TrialError("grader_error", f"the check is broken: {crash}") from None
            # A probe needs live state, so only preflight can try it on the starting one.
            if self.is_unproven and not check.probe:
                await self._require_to_run(check, outcome.state, grading)
            return str(crash)

    async def try_probes(self, untouched: bytes, grading: Grading) -> None:
        """Run the probes' expectations on the evidence of a trial in which nothing was done.

        Raises TrialError if one crashes.
        """
        for check in (each for each in self.expectations if each.probe and self.is_unproven):
            async with self.opened(untouched, grading.host) as state:
                await self._require_to_run(check, state, grading)

    async def _require_to_run(self, check: Expectation, state: EndState, grading: Grading) -> None:
        outcome = TrialOutcome(state.untouched(), right_reply(self.expectations), "")
        try:
            await check.fault(outcome, grading)
        except CrashError as crash:
            raise TrialError(
                "grader_error",
                "a check cannot run even on the starting state. Mend it, or add a reference if it "
                f"needs what the agent is to make.\n{crash}",
            ) from None

    def _target(self, state: EndState, host: Host) -> EndState:
        """The end state that the task's reference left, which the trial's is compared with.

        It is in the trial's evidence, unless the reference was edited since. Then it is read from
        disk.
        """
        assert self.reference
        target = state.evidence.target if state.evidence.reference == self.reference else b""
        if not target and not (path := target_path(host, self.reference)).exists():
            raise TrialError(
                "grader_error",
                "the task's reference has changed. `liftbench run --dry-run` checks the new one; "
                "then regrade again",
            )
        return replace(state, evidence=Evidence.from_bytes(target or path.read_bytes()))
