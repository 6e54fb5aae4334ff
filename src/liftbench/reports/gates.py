"""Judges the conditions that a user sets for a run. One that cannot be judged counts as failed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from liftbench.analysis.history import weights_in
from liftbench.analysis.summaries import score_over_tasks
from liftbench.analysis.uneven_errors import is_held_back
from liftbench.core.causes import BROKEN_TASK_REASONS
from liftbench.core.comparison import Comparison
from liftbench.core.errors import UsageError
from liftbench.core.text import in_quotes
from liftbench.core.trial import Run
from liftbench.reports.record import RunRecord
from liftbench.reports.regressions import RunChanges, find_changes, gated_arms, pair_arms
from liftbench.reports.report import Report
from liftbench.reports.wording import SCOPE_NAMES, loss_not_ruled_out, measure, money, percent

WORSE = "worse"
"""The value of --fail-on that means a drop since the baseline results exceeds noise."""
_VERDICTS = {"helps": "that it helps", "hurts": "that it hurts", "no_difference": "no difference"}
_ROUNDING = 1e-9
_UNTIL_RETRIED = "until the errors are retried (in liftbench, with --resume)"


@dataclass(frozen=True)
class GateOutcome:
    gate: str
    arm: str | None
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"Gate {'passed' if self.passed else 'FAILED'}: {self.detail}"


@dataclass(frozen=True)
class GateResults:
    outcomes: tuple[GateOutcome, ...] = ()
    changes: RunChanges | None = None

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)


NO_GATES = GateResults()


@dataclass(frozen=True)
class Gates:
    """The conditions that a user sets for a run to pass, such as `--fail-under`."""

    baseline: Run | None = None
    regression_threshold: float | None = None
    fail_under: float | None = None
    fail_on: tuple[str, ...] = ()
    max_cost: float | None = None
    max_cost_ratio: float | None = None
    gate_arms: tuple[str, ...] = ()

    def check_judgeable(self, arms: Sequence[str], tasks: set[str], *, is_graded: bool) -> None:
        """Refuses, before anything is spent, a gate that could never be judged."""
        watched = gated_arms(arms, self.gate_arms)
        if not is_graded and (self.baseline or self.fail_on or self.fail_under is not None):
            raise UsageError("this run is not graded, so only --max-cost can gate it")
        if (self._verdicts or self.max_cost_ratio is not None) and (
            watched == [arms[0]] or not is_graded
        ):
            flag = "--fail-on" if self._verdicts else "--max-cost-ratio"
            raise UsageError(f"{flag} needs a graded arm and a control; see --fail-under for one")
        if self.baseline:
            earlier = pair_arms(self.baseline, arms, self.gate_arms).values()
            trials = (trial for trial in self.baseline.trials if trial.status != "error")
            if not any(trial.task in tasks and trial.arm in earlier for trial in trials):
                raise UsageError(f"run {self.baseline.id} has a result for none of these tasks")

    def judge(self, report: RunRecord) -> GateResults:
        arms = gated_arms(report.run.arms, self.gate_arms)
        changes = find_changes(self.baseline, report.run, self.gate_arms) if self.baseline else None
        outcomes = [*self._rates(report, arms), *self._spend(report.run)]
        for each in (each for each in report.comparisons if each.arm in arms):
            if self._verdicts:
                outcomes.append(self._verdict(each, report.run.margin))
            is_free = report.arms[each.arm].cost_usd == 0
            outcomes += self._ratio(each.arm, each, in_quotes(each.control), is_free=is_free)
        return _checks(report, [*outcomes, *self._regressions(changes)], changes)

    def judge_change(self, after: RunRecord) -> GateResults:
        """Judges two runs for `compare`, where the earlier run takes the control's place."""
        assert self.baseline
        changes = find_changes(self.baseline, after.run, self.gate_arms)
        outcomes = list(self._regressions(changes))
        for change in changes.arms:
            is_free = after.arms[change.arm].cost_usd == 0
            outcomes += self._ratio(change.arm, change.comparison, changes.before, is_free=is_free)
        return _checks(after, outcomes, changes)

    @property
    def _verdicts(self) -> set[str]:
        return set(self.fail_on) - {WORSE}

    def _verdict(self, each: Comparison, margin: float) -> GateOutcome:
        own, choice = each.in_scope(), each.decision.choice
        passed = not {own.verdict, choice} & {*self._verdicts, "invalid"}
        is_open = is_held_back(own, margin)
        detail = f"the verdict on '{each.arm}' is {_VERDICTS.get(own.verdict, own.verdict)}"
        if self._verdicts & {"reject", "undecided"}:
            detail, is_open = f"the decision on '{each.arm}' is {choice}", each.awaits_retries
        if is_open:
            passed, detail = False, f"{detail} {_UNTIL_RETRIED}"
        detail += f", on {SCOPE_NAMES[each.decision.scope]}"
        detail += f"; {loss_not_ruled_out(own)}" * passed
        return GateOutcome("--fail-on", each.arm, passed, detail)

    def _rates(self, report: Report, arms: Sequence[str]) -> Iterator[GateOutcome]:
        if self.fail_under is None:
            return
        for arm in arms:
            if (score := report.arms[arm].score) is None:
                yield GateOutcome("--fail-under", arm, False, f"'{arm}' has no scored trial")
                continue
            passed = score >= self.fail_under - _ROUNDING
            shown, least = _distinct_percents(score, self.fail_under)
            detail = (
                f"'{arm}' has a {measure(report).lower()} of {shown}; it must be at least {least}"
            )
            if passed and _score_if_errors_failed(report, arm) < self.fail_under - _ROUNDING:
                passed, detail = False, f"{detail}, which is not certain {_UNTIL_RETRIED}"
            yield GateOutcome("--fail-under", arm, passed, detail)

    def _spend(self, run: Run) -> Iterator[GateOutcome]:
        if self.max_cost is not None:
            passed = run.spent_usd is not None and run.spent_usd <= self.max_cost + _ROUNDING
            detail = (
                f"the run's cost is {money(run.spent_usd)}; the limit is {money(self.max_cost)}"
            )
            yield GateOutcome("--max-cost", None, passed, detail)

    def _ratio(
        self, arm: str, each: Comparison, other: str, *, is_free: bool
    ) -> Iterator[GateOutcome]:
        if (most := self.max_cost_ratio) is None:
            return
        value = each.cost_ratio.value if each.cost_ratio else 0.0 if is_free else None
        shown = "an unknown multiple of" if value is None else f"{value:.2f}x"
        cost = "nothing" if is_free else f"{shown} what {other} does"
        detail = f"'{arm}' costs {cost}; the limit is {most:g}x"
        passed = value is not None and value <= most + _ROUNDING
        yield GateOutcome("--max-cost-ratio", arm, passed, detail)

    def _regressions(self, changes: RunChanges | None) -> Iterator[GateOutcome]:
        for change in changes.arms if changes else ():
            arm, own = change.arm, change.comparison.in_scope()
            verdict, where = own.verdict, SCOPE_NAMES[change.comparison.decision.scope]
            doubt = f"on {where}, {loss_not_ruled_out(own)}"
            if (most := self.regression_threshold) is not None:
                passed = change.tasks > 0 and change.regression_rate <= most + _ROUNDING
                rate, limit = _distinct_percents(change.regression_rate, most)
                detail = f"{rate} of the tasks of '{arm}' regressed; the threshold is {limit}"
                if not passed:  # Scripts look for mcpbr's wording.
                    detail = (
                        f"Regression threshold exceeded: {rate} > {limit} of the tasks of '{arm}'"
                    )
                if not change.tasks:
                    detail = f"no task of '{arm}' was scored in both runs"
                yield GateOutcome(
                    "--regression-threshold", arm, passed, detail + f"; {doubt}" * passed
                )
            if WORSE in self.fail_on:
                said = {"hurts": "is worse than before", "invalid": "cannot be compared"}
                detail = f"'{arm}' {said.get(verdict, 'is not shown to be worse than before')}"
                passed = verdict not in said
                if change.awaits_retries:
                    passed, detail = False, f"'{arm}' cannot be compared {_UNTIL_RETRIED}"
                yield GateOutcome("--fail-on", arm, passed, detail + f"; {doubt}" * passed)


def _score_if_errors_failed(report: Report, arm: str) -> float:
    trials = (trial for trial in report.trials[arm] if trial.reason not in BROKEN_TASK_REASONS)
    return score_over_tasks(trials, weights_in(report.run, report.trials[arm]))


def _checks(
    record: RunRecord, outcomes: list[GateOutcome], changes: RunChanges | None
) -> GateResults:
    """Collects the gates' outcomes. In an untrusted run, a failure replaces those that passed.

    The few trials that a broken run did score must not read as a pass.
    """
    if outcomes and not record.is_trusted:
        detail = f"run {record.run.id} is incomplete or cannot be trusted"
        outcomes = [
            GateOutcome("trust", None, False, detail),
            *(o for o in outcomes if not o.passed),
        ]
    return GateResults(tuple(outcomes), changes)


def _distinct_percents(rate: float, limit: float) -> tuple[str, str]:
    """Adds decimals where needed: 2 of 3 is below 66.7%, but both would print the same."""
    if percent(rate) == percent(limit) and abs(rate - limit) > _ROUNDING:
        return f"{rate:.3%}", f"{limit:.3%}"
    return percent(rate), percent(limit)
