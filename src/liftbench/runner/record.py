"""What is known so far about one try at a trial, and how that becomes the stored `Trial`."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from liftbench.agents.command import code_digest
from liftbench.core.causes import CAUSES
from liftbench.core.errors import TrialError, describe
from liftbench.core.grading import GRADERS_FLAGS, Grade, Work
from liftbench.core.journal import Event, Journal, add_costs
from liftbench.core.patch import size_of
from liftbench.core.profile import TrialProfile
from liftbench.core.registry import feature
from liftbench.core.sandbox import WorkArea
from liftbench.core.text import Redactor, map_text, shorten
from liftbench.core.trial import Message, StepResult, Trial
from liftbench.runner.extensions import PROFILER
from liftbench.runner.plan import PlannedTrial
from liftbench.runner.services import Prepared
from liftbench.sandboxes import SandboxDestroyedError

if TYPE_CHECKING:
    from liftbench.servers.connection import Connection

MAX_STORED_REPLY = 1_000_000
_MAX_STORED_MESSAGE = 20_000
_SLOW_GRADING_SECONDS = 2


class Meter:
    """The points at which `--profile` measures a trial. This one measures nothing."""

    def work_area(
        self, opening: AbstractAsyncContextManager[WorkArea]
    ) -> AbstractAsyncContextManager[WorkArea]:
        return opening

    def server(
        self, connecting: "AbstractAsyncContextManager[Connection]"
    ) -> "AbstractAsyncContextManager[Connection]":
        return connecting

    def working(self) -> AbstractAsyncContextManager[None]:
        """Entered around the agent's work, outside its clock."""
        return nullcontext()

    def result(self) -> TrialProfile | None:
        return None


class TrialRecord:
    """The state of one try at a trial, filled in as it goes.

    `to_trial` works at any moment, so that even a cancelled try can be stored.
    """

    def __init__(
        self,
        prepared: Prepared,
        planned: PlannedTrial,
        run_id: str,
        watch: Callable[[Event], None],
        save: Callable[["TrialRecord", Trial], None],
    ) -> None:
        """`save` stores a trial whose agent is done, in case the run dies while it is graded."""
        self.prepared, self.services = prepared, prepared.services
        self.planned, self.task, self.ready = planned, planned.task, prepared.arms[planned.arm]
        self.run_id = run_id
        self.save = save
        self.journal, self.judge_journal = Journal(watch), Journal()
        self.user_journal = Journal()
        self.conversation: list[Message] = []
        is_profiled = prepared.experiment.execution.profile
        self.meter: Meter = feature(PROFILER)(self.journal) if is_profiled else Meter()
        self.ending: TrialError | None = None
        """The limit that the agent reached, or the fault that made the trial an error."""
        self.work: Work | None = None
        """Once it is there the agent is paid for, and only grading is ever tried again."""
        self.grading_flags: set[str] = set()
        self._grade: Grade | None = None
        self._work_artifact: str | None = None

    @contextmanager
    def recording_faults(self) -> Iterator[None]:
        try:
            yield
        except SandboxDestroyedError as error:
            has_begun = any(event["type"] == "prompt" for event in self.journal.events)
            if self.work is None and has_begun:
                self._grade = Grade(False, "sandbox_destroyed", detail=str(error))
                self.ending = None
            else:  # The task's set-up or its grading did it.
                self.ending = error
        except TrialError as error:
            self.ending = error
        except OSError as error:
            self.ending = TrialError("sandbox_error", describe(error))
        except Exception as error:  # One trial's surprise must not cost the others.
            self.ending = TrialError("internal_error", f"{type(error).__name__}: {describe(error)}")

    def cut_short(self, why: TrialError) -> None:
        self.ending = why

    def require_unchanged_agents(self) -> None:
        for agent in self.ready.agents:
            if agent.arm.custom and code_digest(agent.arm.custom) != agent.code:
                raise TrialError("code_changed", f"agent {agent.arm.agent} was edited")

    def restore_earlier_work(self) -> Work | None:
        """The work that an earlier run paid for and did not grade, if there is any."""
        if not (earlier := self.planned.ungraded):
            return None
        self.journal.events = list(earlier.trajectory)
        self.ending = _limit_reached(earlier.trial)
        return earlier.work

    def keep_work(self, work: Work) -> None:
        """Record the agent's work, and attach its evidence as an artifact for `regrade`.

        A patch is always attached, other evidence only if it is small and free of secrets.
        """
        self.work = work
        if work.files and self.task.world.captures_patch:
            shown = self._without_secrets(work.files)
            self.grading_flags |= {"patch_redacted"} if shown != work.files else set()
            self._work_artifact = self.journal.attach(shown, ".patch")
        elif work.files and len(work.files) <= self.task.world.max_kept_bytes:
            is_clean = self.services.redact.data(work.files) == work.files
            self._work_artifact = self.journal.attach(work.files, ".work") if is_clean else None
        elif work.files == b"":
            self._work_artifact = ""

    def _without_secrets(self, patch: bytes) -> bytes:
        """The patch with secrets blanked, except those that its old lines or the reference hold.

        A value that the repository holds is no secret, and blanking it would break the patch.
        """
        old = b"\n".join(line for line in patch.split(b"\n") if line[:1] != b"+").decode()
        public = old + (self.task.reference or "")
        secrets = self.prepared.experiment.execution.secrets
        return Redactor(secret for secret in secrets if secret not in public).data(patch)

    @contextmanager
    def saved_while_grading(self) -> Iterator[None]:
        """Store the trial as ungraded during the block: a patch at once, other work if slow.

        Grading can take minutes, and a run that is killed meanwhile must not lose the work.
        """

        def save() -> None:
            if not self.planned.ungraded:
                ungraded = replace(self.to_trial(), reason="interrupted", detail="not yet graded")
                self.save(self, ungraded)

        if self.task.world.captures_patch:
            save()
            yield
            return
        # A workspace may be large, so it is not written out for a grader that is soon done.
        timer = asyncio.get_running_loop().call_later(_SLOW_GRADING_SECONDS, save)
        try:
            yield
        finally:
            timer.cancel()

    def keep_grade(self, grade: Grade) -> None:
        self._grade = grade
        self.journal.artifacts |= grade.artifacts
        self.grading_flags.update(grade.flags)

    def to_trial(self) -> Trial:
        grade, ending, redact = self._grade, self.ending, self.services.redact
        reason, detail = (ending.cause, str(ending)) if ending else (None, None)
        if grade and (grade.passed or not ending):
            reason, detail = grade.reason, grade.detail
        earlier = self.planned.ungraded.trial if self.planned.ungraded else None
        flags = {*(earlier or self.journal).flags}.difference(GRADERS_FLAGS) | self.grading_flags
        judged_before = earlier.judge_cost_usd if earlier else 0.0
        patch = self.work.files if self.work and self.task.world.captures_patch else None
        with_agents_part = partial(replace, earlier) if earlier else self._with_agents_part
        return with_agents_part(
            flags=tuple(sorted(flags)),
            work=self._work_artifact,
            patch=None if patch is None else size_of(patch),
            tests=grade.tests if grade else None,
            status="error" if grade is None else "passed" if grade.passed else "failed",
            reason=reason,
            detail=detail and redact(detail),
            score=None if grade is None else grade.points,
            extracted=redact(grade.extracted) if grade and grade.extracted else None,
            judge_cost_usd=add_costs(judged_before, self.judge_journal.usage.cost_usd),
        )

    def _with_agents_part(self, **graders_part: Any) -> Trial:
        journal, redact = self.journal, self.services.redact
        calls = tuple(  # A model can make up a tool's name.
            call if call.server else replace(call, tool=redact(call.tool)) for call in journal.calls
        )
        return Trial(
            task=self.task.id,
            arm=self.planned.arm,
            attempt=self.planned.attempt,
            reply=shorten(redact(journal.reply), MAX_STORED_REPLY),
            seconds=round(journal.clock.seconds, 4),
            cost_usd=journal.usage.cost_usd,
            tokens=journal.usage.tokens,
            turns=journal.usage.replies,
            tool_usage=dict(Counter(call.tool for call in calls)),
            calls=calls,
            servers=journal.servers,
            refused=tuple(sorted(map(redact, journal.refused))),
            run=self.run_id,
            ended=time.time(),
            failure_reason=journal.failure_reason,
            steps=tuple(map(self._storable, journal.steps)),
            profile=self.meter.result(),
            conversation=tuple(
                replace(each, text=shorten(redact(each.text), _MAX_STORED_MESSAGE))
                for each in (self.conversation if self.task.user.keeps_session else ())
            ),
            user_cost_usd=self.user_journal.usage.cost_usd,
            reply_id=journal.reply_id,
            skills=dict(journal.skills),
            instructions=dict(journal.instructions),
            wordings=dict(journal.wordings),
            **graders_part,
        )

    def _storable(self, step: StepResult) -> StepResult:
        redact = self.services.redact
        handover = {redact(name): artifact for name, artifact in step.handover.items()}
        return replace(step, reply=shorten(redact(step.reply), MAX_STORED_REPLY), handover=handover)

    def redacted_events(self) -> list[Event]:
        events: list[Event] = map_text(self.journal.events, self.services.redact)
        return events

    def redacted_artifacts(self, trial: Trial) -> dict[str, bytes]:
        """The trial's artifacts with secrets blanked.

        The work is left as it is, because `keep_work` has dealt with its secrets.
        """
        redact, artifacts = self.services.redact, self.journal.artifacts.items()
        return {name: data if name == trial.work else redact.data(data) for name, data in artifacts}


def needs_exact_work(trial: Trial) -> bool:
    """Whether grading it later would take more than its artifact, which may be redacted."""
    return trial.status == "error" or "patch_redacted" in trial.flags


def _limit_reached(ungraded: Trial) -> TrialError | None:
    """The limit or failure that ended an ungraded trial's agent, if any.

    The trial's `reason` says why it was not graded, so only its flags tell how its agent ended.
    """
    if ungraded.status != "error" or ungraded.steps or ungraded.reason == "not_graded":
        return None
    reached = (flag for flag in ungraded.flags if flag in CAUSES and CAUSES[flag].graded)
    return next((TrialError(cause, CAUSES[cause].meaning) for cause in reached), None)
