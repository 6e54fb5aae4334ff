"""A tuning's paid steps: runs on the real runner, and requests to the rewriter, under one budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from liftbench.analysis.summaries import scored
from liftbench.console.printing import console, say
from liftbench.console.session import Progress
from liftbench.core.arm import Arm, Model
from liftbench.core.errors import LiftbenchError, TrialError, UsageError
from liftbench.core.experiment import Experiment, Limits
from liftbench.core.fingerprint import digest
from liftbench.core.journal import add_costs
from liftbench.core.plan import Plan
from liftbench.core.task import Task
from liftbench.core.trial import Run, Trial
from liftbench.features.generation.asking import Generator, run_to_end
from liftbench.features.tuning.rewriter import describe_trial
from liftbench.features.tuning.saved import Saved, TuningFiles
from liftbench.features.tuning.search import OutOfBudget, Stop
from liftbench.features.tuning.split import Goal
from liftbench.features.tuning.texts import Candidate, Texts, with_options
from liftbench.graders.answers import Contains
from liftbench.models.names import SELF_HOSTED
from liftbench.reports.record import RunRecord
from liftbench.runner.execute import Mode, Runner, execute, run_until_interrupted
from liftbench.runner.preflight import check_setup
from liftbench.runner.services import open_services
from liftbench.store import RunKey, Store

_TOKENS_TO_THINK, _MOST_TOKENS = 2048, 8192
_HEADROOM = 1.25
"""The winner's trials may cost more than those so far."""


class Unfinished(Stop):
    """The tuning cannot go on for now. `--resume` continues it."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


class _StepProgress(Progress):
    """Shows one step's progress, and refuses a plan that would repeat trials of the sealed test."""

    def __init__(
        self, label: str, spent_before: float | None, verbose: int, tested: Run | None
    ) -> None:
        """`tested` is the sealed test's run so far. None of its scored trials may be run again."""
        super().__init__(console(stderr=True), verbose)
        self._label, self._spent_before, self._tested = label, spent_before, tested

    def approves(self, plan: Plan) -> bool:
        if self._tested and sum(arm.resumed for arm in plan.arms) < len(
            scored(self._tested.trials)
        ):
            raise UsageError(
                "something has changed since the last test began, such as the sandbox, the agent's "
                "version or a skill's files, and a second test on the same tasks would prove "
                "nothing. Change it back to continue. "
                f"`liftbench report {self._tested.id}` shows the test as it stands"
            )
        self.begin(plan.to_run)
        return True

    def status(self) -> str:
        return f"{self._label}: {super().status()}"

    def ended(self, trial: Trial | None, spent_usd: float | None) -> None:
        super().ended(trial, add_costs(self._spent_before, spent_usd))


@dataclass(frozen=True)
class Rewriter:
    """The model that rewrites the texts, held as an experiment so that preflight can check it."""

    experiment: Experiment
    """It has one arm, which is only the rewriter's model."""

    @classmethod
    def of(cls, experiment: Experiment, model: Model, texts: Texts) -> "Rewriter":
        """Builds the rewriter, with a limit on its output if the model is self-hosted.

        Such a model has no limit of its own, and a small one may never stop writing.
        """
        needed = _TOKENS_TO_THINK + sum(text.longest for text in texts.by_name.values()) // 3
        limit = {"max_tokens": min(needed, _MOST_TOKENS)} if model.provider in SELF_HOSTED else {}
        arm = Arm("rewriter", "builtin", model=model, options=limit)
        task = Task("rewrite", "", Contains(""))
        # A short limit for the agent's trials says nothing about how long a rewrite takes.
        limits = max(experiment.design.limits, Limits(), key=lambda each: each.timeout_seconds)
        own = {"arms": (arm,), "tasks": (task,), "limits": limits}
        return cls(experiment.with_design(**own, judge=None, user_model=None))

    def check(self, *, dry_run: bool) -> None:
        """Refuses a missing key, or a budget without a price, before any trial is paid for."""

        async def connect() -> None:
            async with open_services(self.experiment, say) as services:
                await check_setup(self.experiment, services, dry_run=dry_run)

        try:
            run_until_interrupted(connect())
        except UsageError as error:  # The arm may need no key, as on a subscription.
            raise UsageError(f"{error}\nThat is for the rewriter; see --rewriter-model.") from None


@dataclass
class PaidSteps:
    """Runs a tuning's trials and its requests to the rewriter, under one budget."""

    experiment: Experiment
    texts: Texts
    goal: Goal
    rewriter: Rewriter
    trials_of_test: int
    saved: Saved
    tunings: TuningFiles
    store: Store
    verbose: int
    last_run: Run | None = None

    def __post_init__(self) -> None:
        self._tasks = {task.id: task for task in self.experiment.tasks}
        self._steps_taken = self._trials_seen = 0
        self._usd_seen = 0.0

    def spent(self, besides: str = "") -> tuple[float, bool]:
        """The known spend, and whether that is all. The store also knows that of a killed step."""
        total, is_all = self.saved.rewriter_usd, not self.saved.is_rewriter_unmetered
        for step in self.saved.runs.keys() - {besides}:
            if found := self.store.to_resume(RunKey(str(self._source(step)), "")):
                usd, is_known = self.store.spent(found[1])
                total, is_all = total + usd, is_all and is_known
        return total, is_all

    def _usd_for(self, trials: int) -> float:
        return _HEADROOM * trials * self._usd_seen / max(1, self._trials_seen)

    def can_afford(self, trials: int) -> bool:
        budget = self.experiment.execution.budget
        needed = self.spent()[0] + self._usd_for(trials + self.trials_of_test)
        # Steps that are only repeated from the record cost nothing.
        is_repeating = self._steps_taken < len(self.saved.runs) + len(self.saved.replies)
        if budget is None or needed <= budget or is_repeating:
            return True
        if not self.saved.replies:
            raise Unfinished(
                "budget", f"one round and the last test need a --budget of about ${needed:.3g}"
            )
        return False

    def _next_step(self, *inputs: Any) -> str:
        self._steps_taken += 1
        return f"{self._steps_taken}-{digest(inputs)[:8]}"

    def _source(self, step: str) -> Path:
        """A path to stand as the source of a step's run, by which `--resume` finds that run."""
        source = self.experiment.source
        return source.with_name(f"{source.name} (tuning {self.saved.id}, step {step})")

    def arm_with(self, name: str, candidate: Candidate) -> Arm:
        changes = self.texts.changes(candidate, self.tunings.folder / "texts" / digest(candidate))
        changes.write_files()
        return with_options(self.texts.arm, name, changes.options)

    def execute(
        self, step: str, label: str, tasks: Sequence[str], facts: dict[str, Any], **design: Any
    ) -> Run:
        """Runs one step, or the rest of it. `facts` go into the run's metadata."""
        (before, is_all), budget = self.spent(besides=step), self.experiment.execution.budget
        is_test = facts["part"] == "sealed"
        reserve = 0 if is_test else self._usd_for(self.trials_of_test)
        left = None if budget is None else max(0.0, budget - before - reserve)
        chosen = tuple(self._tasks[task] for task in tasks)
        experiment = self.experiment.with_design(tasks=chosen, **design).with_execution(budget=left)
        outputs = replace(experiment.outputs, metadata={"tuning": {"id": self.saved.id, **facts}})
        experiment = replace(experiment, source=self._source(step), outputs=outputs)
        self.saved.runs.setdefault(step, None)
        self.tunings.save(self.saved)
        earlier = self.store.last_run_of(str(experiment.source))
        tested = self.store.load(earlier.id) if earlier and is_test else None
        with _StepProgress(label, before if is_all else None, self.verbose, tested) as progress:
            run = execute(experiment, Mode(resume=bool(earlier)), progress)
        assert run
        return run

    def run(
        self, label: str, candidate: Candidate, tasks: Sequence[str], attempts: int
    ) -> Sequence[Trial] | None:
        step, is_original = self._next_step(candidate, tasks), candidate == self.texts.original
        if run_id := self.saved.runs.get(step):
            run = self.store.load(run_id)
        else:
            arm = self.arm_with("original" if is_original else "rewrite", candidate)
            facts = {"part": "training" if tasks[0] in self.saved.split.training else "validation"}
            try:
                run = self.execute(step, label, tasks, facts, arms=(arm,), attempts=attempts)
            except LiftbenchError as error:
                raise Unfinished("preflight", str(error)) from None
        # A provider may refuse a new description, but an outage says nothing about one.
        is_refused = run.stopped == "tools_refused" and not is_original
        if not is_refused:
            self._require_usable(run)
        self.saved.runs[step], self.last_run = run.id, run
        self.tunings.save(self.saved)
        self._trials_seen += len(run.trials)
        self._usd_seen += run.spent_usd or 0
        return None if is_refused else run.trials

    def _require_usable(self, run: Run) -> None:
        if run.stopped == "budget" and self.saved.replies and run.spent_usd is not None:
            raise OutOfBudget
        if run.stopped:
            raise Unfinished(run.stopped, run.stopped_detail or run.stopped)
        errors = [trial for trial in run.trials if trial.status == "error"]
        if errors and 2 * len(errors) >= len(run.trials):
            why = f"{errors[0].reason}: {errors[0].detail}"
            raise Unfinished(
                "errors", f"{len(errors)} of {len(run.trials)} trials were errors ({why})"
            )
        if self.goal == "tokens" and not any(trial.known_tokens for trial in scored(run.trials)):
            raise Unfinished("errors", "the model reports no usage, so tokens cannot be the goal")

    def describe(self, trial: Trial) -> str:
        assert self.last_run and trial.task in self.saved.split.training
        return describe_trial(trial, RunRecord(self.last_run, self.store).trajectory(trial))

    def ask(self, request: str) -> str:
        step = self._next_step(request)
        if step not in self.saved.replies:
            with Runner():
                fault = run_until_interrupted(self._ask(step, request))
            if fault and fault.cause == "budget" and self.saved.replies:
                raise OutOfBudget
            if fault and fault.cause != "refusal":
                raise Unfinished(fault.cause, f"the rewriter: {fault}")
            self.saved.replies.setdefault(step, "")
            self.tunings.save(self.saved)
        return self.saved.replies[step]

    async def _ask(self, step: str, request: str) -> TrialError | None:
        experiment = self.rewriter.experiment
        async with open_services(experiment, say) as services:
            model = Generator(await check_setup(experiment, services, dry_run=False))
            services.ledger.spent = self.spent()[0] + self._usd_for(self.trials_of_test)
            services.ledger.on_charge = self._charge

            async def work() -> None:
                self.saved.replies[step] = await model.ask(request)

            return await run_to_end(model, work())

    def _charge(self, cost_usd: float | None) -> None:
        self.saved.rewriter_usd += cost_usd or 0
        self.saved.is_rewriter_unmetered |= cost_usd is None
        self.tunings.save(self.saved)
