"""One try at one trial: have the agent work, grade what it left, and write the record."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from liftbench.core.causes import CAUSES
from liftbench.core.errors import TrialError, describe
from liftbench.core.grading import GRADERS_FLAGS, Grade, Work
from liftbench.core.journal import Journal, add_costs
from liftbench.core.patch import size_of
from liftbench.core.text import Redactor, shorten
from liftbench.core.trial import StepResult, Trial
from liftbench.features.profile.profiler import Profiler
from liftbench.graders.graded_reply import as_graded
from liftbench.runner.bench import Bench
from liftbench.runner.plan import PlannedTrial
from liftbench.runner.solving import Solving
from liftbench.sandboxes.destroyed import SandboxDestroyedError

MAX_STORED_REPLY = 1_000_000
MAX_KEPT_WORKSPACE = 2**20
_SLOW_GRADING_SECONDS = 2


def _limit_met(cut_off: Trial) -> TrialError | None:
    """Its reason says what became of its grading, so only its flags tell how its agent ended."""
    if cut_off.status != "error" or cut_off.steps or cut_off.reason == "not_graded":
        return None
    met = (flag for flag in cut_off.flags if flag in CAUSES and CAUSES[flag].graded)
    return next((TrialError(cause, CAUSES[cause].meaning) for cause in met), None)


class TrialTry:
    """Holds what is known so far, so that even a cancelled try can be recorded."""

    def __init__(self, bench: Bench, slot: PlannedTrial, journal: Journal) -> None:
        self.journal = journal
        self.work: Work | None = None
        """Once it is there the agent is paid for, and only grading is ever tried again."""
        self._bench = bench
        self._slot = slot
        self._judge = Journal()
        self._profiler = Profiler(journal, enabled=bench.experiment.execution.profile)
        self._ending: TrialError | None = None
        self._grade: Grade | None = None
        self._flags: set[str] = set()
        self._artifact: str | None = None

    async def run(self, save: Callable[[Trial], None], run_id: str) -> None:
        try:
            self.work = await self._work()
            self._keep(self.work)
            if not self._bench.experiment.execution.grade:
                raise TrialError("not_graded", "grade it with `liftbench regrade`")
            with self._saved_meanwhile(save, run_id):
                self._grade = await self._grade_with_retries(self.work)
            self.journal.artifacts |= self._grade.artifacts
            self._flags.update(self._grade.flags)
            if self._grade.tests and self._grade.tests.log:
                self._flags.add(await self._bench.environment_flag(self._slot.task) or "")
        except SandboxDestroyedError as error:
            has_begun = any(event["type"] == "prompt" for event in self.journal.events)
            if self.work is None and has_begun:
                self._grade = Grade(False, "sandbox_destroyed", detail=str(error))
            else:  # The task's set-up or its grading did it.
                self._ending = error
        except TrialError as error:
            self._ending = error
        except OSError as error:
            self._ending = TrialError("sandbox_error", describe(error))
        except Exception as error:  # One trial's surprise must not cost the others.
            self._ending = TrialError(
                "internal_error", f"{type(error).__name__}: {describe(error)}"
            )

    @contextmanager
    def _saved_meanwhile(self, save: Callable[[Trial], None], run_id: str) -> Iterator[None]:
        """Grading can take minutes, and a run that is killed meanwhile must not lose the work."""

        def save_ungraded() -> None:
            if not self._slot.ungraded:
                save(replace(self.record(run_id), reason="interrupted", detail="not yet graded"))

        if self._slot.task.grader.takes_patch:
            save_ungraded()
            yield
            return
        # A workspace may be large, so it is not written out for a grader that is soon done.
        timer = asyncio.get_running_loop().call_later(_SLOW_GRADING_SECONDS, save_ungraded)
        try:
            yield
        finally:
            timer.cancel()

    def cut_short(self, error: TrialError) -> None:
        self._ending = error

    async def _work(self) -> Work:
        slot = self._slot
        if slot.ungraded:
            self.journal.events = list(slot.ungraded.trajectory)
            self._ending = _limit_met(slot.ungraded.trial)
            return slot.ungraded.work
        ready = self._bench.arms[slot.arm]
        solving = Solving(self._bench, ready, slot.task, self.journal, self._profiler)
        work = await solving.work()
        self._ending = solving.ending
        return work

    def _keep(self, work: Work) -> None:
        """For `regrade`. An archive is kept only if it is small and needs no redacting."""
        if work.files and self._slot.task.grader.takes_patch:
            shown = self._without_secrets(work.files)
            self._flags |= {"patch_redacted"} if shown != work.files else set()
            self._artifact = self.journal.attach(shown, ".patch")
        elif work.files and len(work.files) <= MAX_KEPT_WORKSPACE:
            is_clean = self._bench.redact.data(work.files) == work.files
            self._artifact = self.journal.attach(work.files, ".work") if is_clean else None
        elif work.files == b"":
            self._artifact = ""

    def _without_secrets(self, patch: bytes) -> bytes:
        """A value that the repository holds is no secret, and blanking it would break the patch."""
        lines = patch.split(b"\n")
        old = b"\n".join(line for line in lines if line[:1] != b"+").decode()
        public = old + (self._slot.task.reference or "")
        return Redactor(
            s for s in self._bench.experiment.execution.secrets if s not in public
        ).data(patch)

    async def _grade_with_retries(self, work: Work) -> Grade:
        task, tries = self._slot.task, 0
        work = as_graded(work, task)
        while True:
            try:
                async with self._bench.grading_turn if task.grader.needs_sandbox else nullcontext():
                    return await task.grader.grade(work, self._bench.grading(task, self._judge))
            except TrialError as error:
                if CAUSES[error.cause].graded:  # It befell the judge, not the arm.
                    raise TrialError("grader_error", f"the judge failed: {error}") from error
                if (tries := tries + 1) > CAUSES[error.cause].retries:
                    raise
                await asyncio.sleep(0.1 * tries)

    def record(self, run_id: str) -> Trial:
        grade, ending, redact = self._grade, self._ending, self._bench.redact
        reason, detail = (ending.cause, str(ending)) if ending else (None, None)
        if grade and (grade.passed or not ending):
            reason, detail = grade.reason, grade.detail
        earlier = self._slot.ungraded
        trial = earlier.trial if earlier else self._agents_part(run_id)
        flags = {*trial.flags}.difference(GRADERS_FLAGS) | self._flags
        patch = self.work.files if self.work and self._slot.task.grader.takes_patch else None
        return replace(
            trial,
            flags=tuple(sorted(flags - {""})),
            work=self._artifact,
            patch=None if patch is None else size_of(patch),
            tests=grade.tests if grade else None,
            status="error" if grade is None else "passed" if grade.passed else "failed",
            reason=reason,
            detail=detail and redact(detail),
            score=None if grade is None else grade.points,
            extracted=redact(grade.extracted) if grade and grade.extracted else None,
            judge_cost_usd=add_costs(trial.judge_cost_usd, self._judge.usage.cost_usd),
        )

    def _agents_part(self, run_id: str) -> Trial:
        journal, slot = self.journal, self._slot
        calls = tuple(  # A model can make up a tool's name.
            call if call.server else replace(call, tool=self._bench.redact(call.tool))
            for call in journal.calls
        )
        return Trial(
            task=slot.task.id,
            arm=slot.arm,
            attempt=slot.attempt,
            status="error",
            reply=shorten(self._bench.redact(journal.reply), MAX_STORED_REPLY),
            flags=tuple(sorted(journal.flags)),
            seconds=round(journal.clock.seconds, 4),
            cost_usd=journal.usage.cost_usd,
            tokens=journal.usage.tokens,
            turns=journal.usage.replies,
            tool_usage=dict(Counter(call.tool for call in calls)),
            calls=calls,
            servers=journal.servers,
            refused=tuple(sorted(map(self._bench.redact, journal.refused))),
            run=run_id,
            ended=time.time(),
            failure_reason=journal.failure_reason,
            steps=tuple(map(self._storable, journal.steps)),
            profile=self._profiler.result(),
        )

    def _storable(self, step: StepResult) -> StepResult:
        redact = self._bench.redact
        handover = {redact(name): artifact for name, artifact in step.handover.items()}
        return replace(step, reply=shorten(redact(step.reply), MAX_STORED_REPLY), handover=handover)
