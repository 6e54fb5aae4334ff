"""What changed between two runs: mcpbr's count of tasks, and whether that is more than noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from liftbench.analysis.comparisons import compare_all, without_decision
from liftbench.analysis.history import orders_of, stored_orders, weights_in
from liftbench.analysis.next_step import NextStep, next_step
from liftbench.analysis.rounds import has_rounds_apart
from liftbench.analysis.sequential import sequence_of
from liftbench.analysis.summaries import by_task, error_rate, scored, trials_by_arm
from liftbench.analysis.task_identity import with_ids_of
from liftbench.analysis.uneven_errors import is_held_back
from liftbench.core.causes import MAX_ERROR_RATE
from liftbench.core.comparison import Comparison
from liftbench.core.errors import UsageError, suggest
from liftbench.core.text import count, in_quotes
from liftbench.core.trial import Run, Trial
from liftbench.reports.decision import DecisionLine, advice_of, claim_of, decision_line, reason_of
from liftbench.reports.layout import listed, listed_arms
from liftbench.reports.report import UNKNOWN_AGENT, UNNAMED_BENCHMARK, Report
from liftbench.reports.wording import SCOPE_NAMES, loss_not_ruled_out, p_value, percent, points


@dataclass(frozen=True)
class ArmChange:
    """One arm, before and after."""

    arm: str
    earlier_arm: str
    tasks: int
    """How many tasks were scored in both runs."""
    regressions: dict[str, str]
    """Maps each task that passed before and fails now to the reason."""
    improvements: tuple[str, ...]
    regression_rate: float
    left_out: tuple[str, ...]
    """Tasks that are in both runs, but have only errors in one."""
    comparison: Comparison
    """The later run as the arm, with the earlier run as its control."""
    awaits_retries: bool = False
    """The comparison is inconclusive only because errors could overturn it."""
    has_partial_credit: bool = False
    next_step: NextStep | None = None
    """What both runs would need for a decision."""


@dataclass(frozen=True)
class RunChanges:
    before: str
    after: str
    arms: tuple[ArmChange, ...]
    warnings: tuple[str, ...]
    unfinished: str | None = None
    """The id of either run if it has not finished, which leaves every arm undecided."""


def gated_arms(arms: Sequence[str], chosen: Sequence[str] = ()) -> list[str]:
    """The arms that gates judge. The control may do worse, so it counts only if it is alone."""
    for name in chosen:
        if name not in arms:
            raise UsageError(f"there is no arm '{name}'; {suggest(name, arms)}")
    return list(dict.fromkeys(chosen or arms[1:] or arms))


def pair_arms(before: Run, arms: Sequence[str], chosen: Sequence[str] = ()) -> dict[str, str]:
    """Maps each judged arm to the earlier run's: by name, or else the only candidate."""
    now, earlier = gated_arms(arms, chosen), gated_arms(before.arms)
    if shared := {name: name for name in now if name in before.arms}:
        return shared
    if len(now) == len(earlier) == 1 and earlier[0] not in arms:
        return {now[0]: earlier[0]}
    hint = f". Choose one with SOURCE#{before.arms[0]}" * (len(now) == 1)
    raise UsageError(
        f"run {before.id} has no arm to compare {listed_arms(now)} with; "
        f"it has {listed_arms(before.arms)}{hint}"
    )


def find_changes(before: Run, after: Run, chosen: Sequence[str] = ()) -> RunChanges:
    before = with_ids_of(before, after)
    pairs = pair_arms(before, after.arms, chosen)
    anytime = bool(sequence_of(before) or sequence_of(after))
    # A shared task had to come up in both runs, so both orders count, unless they are the same.
    orders = orders_of(after)
    drawn = [(order.tasks, order.rates) for order in orders]
    orders += [order for order in orders_of(before) if (order.tasks, order.rates) not in drawn]
    both = replace(after, metadata={**after.metadata, **stored_orders(orders)})
    if has_rounds_apart(before):
        both.metadata["imported_from"] = before.metadata["imported_from"]
    old, new = trials_by_arm(before), trials_by_arm(after)
    arms = [
        _change(both, arm, new[arm], was, old[was], len(pairs), anytime)
        for arm, was in pairs.items()
    ]
    unpaired = [in_quotes(arm) for arm in gated_arms(after.arms, chosen) if arm not in pairs]
    warnings = [f"Not compared, as the earlier run lacks them: {listed(unpaired)}."] * bool(
        unpaired
    )
    warnings += dict.fromkeys(_differences(before, after, pairs))
    if orders:
        warnings.append(
            "History ordered the tasks, so rates and lifts are reweighted; counts are not."
        )
    for arm, was in pairs.items():
        warnings += _comparison_warnings(arm, new[arm], old[was])
    if (control := after.arms[0]) in old and control not in pairs:
        moved = _change(both, control, new[control], control, old[control], 1, anytime)
        drift = moved.comparison
        if drift.in_scope().verdict in ("helps", "hurts"):
            warnings.append(
                f"The control, '{control}', moved by {points(drift.lift)} points, which exceeds noise."
            )
    if unfinished := next((run.id for run in (after, before) if not run.is_finished), None):
        arms = [replace(arm, comparison=without_decision(arm.comparison)) for arm in arms]
    return RunChanges(before.id, after.id, tuple(arms), tuple(warnings), unfinished)


def _change(
    run: Run, arm: str, new: list[Trial], was: str, old: list[Trial], arms: int, anytime: bool
) -> ArmChange:
    shared = {trial.task for trial in old} & {trial.task for trial in new}
    then, now = by_task(scored(old)), by_task(scored(new))
    tasks = sorted(then.keys() & now.keys())
    regressions = {
        t: _failure_reason(now[t]) for t in tasks if _passed(then[t]) and not _passed(now[t])
    }
    sides = {"before": old, "after": new}
    trials = [replace(t, arm=side) for side in sides for t in sides[side] if t.task in shared]
    # One empty arm is added for each other comparison, so the interval corrects for them.
    paired = replace(run, arms=(*sides, *["idle"] * (arms - 1)), trials=tuple(trials))
    comparison = compare_all(paired, anytime=anytime)[0]
    alone = Run(
        "",
        0,
        (*sides,),
        run.attempts,
        run.margin,
        len(trials),
        {"scope": run.scope},
        trials=paired.trials,
    )
    weights = weights_in(run, trials)
    has_regressed = [task in regressions for task in tasks]
    return ArmChange(
        arm=arm,
        earlier_arm=was,
        tasks=len(tasks),
        regressions=regressions,
        improvements=tuple(t for t in tasks if _passed(now[t]) and not _passed(then[t])),
        regression_rate=fmean(has_regressed, [weights[t].in_mean for t in tasks]) if tasks else 0.0,
        left_out=tuple(sorted(shared.difference(tasks))),
        comparison=comparison,
        has_partial_credit=Report(paired).has_partial_credit,
        next_step=next_step(alone, [comparison]),
        awaits_retries=is_held_back(comparison.in_scope(), run.margin),
    )


def _passed(attempts: Sequence[Trial]) -> bool:
    return 2 * sum(trial.status == "passed" for trial in attempts) > len(attempts)


def _failure_reason(attempts: Sequence[Trial]) -> str:
    failed = next(trial for trial in attempts if trial.status == "failed")
    return " ".join(": ".join(filter(None, (failed.reason, failed.detail))).split())[:200]


def _comparison_warnings(arm: str, new: list[Trial], old: list[Trial]) -> Iterator[str]:
    if (rate := error_rate(old)) > MAX_ERROR_RATE:
        yield f"In '{arm}', {percent(rate)} of the earlier trials were errors, and show no regression."
    paid = {(trial.run, trial.task, trial.attempt) for trial in old if trial.run}
    if same := sum((trial.run, trial.task, trial.attempt) in paid for trial in new):
        yield f"In '{arm}', the runs share {count(same, 'trial')}, which cannot differ; see --fresh."


def _differences(before: Run, after: Run, pairs: dict[str, str]) -> Iterator[str]:
    for arm, was in pairs.items():
        if arm != was:
            yield f"'{arm}' is compared with '{was}' of the earlier run."
        old, new = _other_settings(before, was), _other_settings(after, arm)
        for name in old:
            if old[name] != new[name] and None not in (old[name], new[name]):
                yield f"The runs differ in {name}: {old[name]} before, {new[name]} now."
    old_tasks, new_tasks = ({trial.task for trial in run.trials} for run in (before, after))
    if old_tasks != new_tasks:
        yield (
            f"The runs differ in tasks: {len(old_tasks & new_tasks):,} are in both, "
            f"{len(old_tasks - new_tasks):,} only before and {len(new_tasks - old_tasks):,} only now."
        )
        return
    marks = {run.metadata.get("versions", {}).get("grading") for run in (before, after)}
    if len(marks - {None}) > 1:
        yield "The runs differ in grader: its settings, tests or expected answers have changed."


def _other_settings(run: Run, arm: str) -> dict[str, Any]:
    """The settings, besides the thing under test, that affect results. None means unknown."""
    facts, plan = run.metadata, run.metadata["arms"][arm]
    models = [step["model"] for step in plan.get("steps", ())] or [plan["model"]]
    is_ours = "imported_from" not in facts
    return {
        "model": ", ".join(filter(None, models)) or None,
        "agent": None if plan["agent"] == UNKNOWN_AGENT else plan["agent"],
        "effort": (plan.get("effort") or "default") if is_ours else None,
        "benchmark": None if facts["benchmark"] == UNNAMED_BENCHMARK else facts["benchmark"],
        "the tasks' revision": facts.get("revision"),
        "grader": facts.get("imported_from") or facts.get("versions", {}).get("graders"),
        "judge": facts.get("judge"),
        "user_model": facts.get("user_model"),
        "timeout_seconds": facts["limits"].get("timeout_seconds"),
        "max_iterations": facts["limits"].get("max_iterations"),
        "attempts": run.attempts,
    }


def count_sentence(change: ArmChange) -> str:
    return (
        f"'{change.arm}' has {count(len(change.regressions), 'regression')} "
        f"({percent(change.regression_rate)}) and {count(len(change.improvements), 'improvement')} "
        f"on {count(change.tasks, 'task')}."
    )


def noise_sentence(change: ArmChange) -> str:
    each = change.comparison
    own = each.in_scope()
    if own.verdict == "invalid":
        why = (
            "too many trials were errors, or a server leaked"
            if each.tasks
            else "no task was scored in both"
        )
        return f"Whether this exceeds noise cannot be said: {why}."
    finding = {
        "hurts": "The drop exceeds noise",
        "helps": "The gain exceeds noise",
        "no_difference": "The change is inside the margin",
        "inconclusive": "The change is within noise",
    }[own.verdict]
    if change.awaits_retries:
        finding = "The errors could overturn this, so retry them (in liftbench, with --resume)"
    cost = f", at {each.cost_ratio.value:.2f}x the cost" if each.cost_ratio else ""
    doubt = f" So {loss_not_ruled_out(own)}." * (own.verdict == "inconclusive")
    return (
        f"{finding}: {points(each.lift)} points on {SCOPE_NAMES[each.decision.scope]} (95% interval "
        f"{points(own.low)} to {points(own.high)}, p {p_value(own.p_value)}){cost}.{doubt}"
    )


def change_decision(changes: RunChanges) -> DecisionLine:
    """Whether to adopt the later run's setup. Of several arms, the one that fared worst decides."""
    reasons = ["worse", "too_few_trials", "no_better", "as_good_and_cheaper", "better"]
    change = min(changes.arms, key=lambda arm: reasons.index(arm.comparison.decision.because))
    each, advice = change.comparison, ""
    if each.in_scope().verdict == "invalid":
        reason = "the two runs cannot be compared."
    elif changes.unfinished:
        reason = f"run {changes.unfinished} has not finished."
    else:
        reason = reason_of(each, "before", each.tasks, in_points=change.has_partial_credit)
        advice = advice_of(change.next_step, "In both runs") if change.next_step else ""
    claim = claim_of(each, f"the later '{change.arm}'")
    return DecisionLine(each.decision.choice, claim, reason, advice)


def leading_decision(report: Report, changes: RunChanges | None) -> DecisionLine | None:
    """The run's decision against its control or, with one arm, against the baseline results."""
    return decision_line(report) or (change_decision(changes) if changes else None)


def report_lines(changes: RunChanges, most: int | None = None) -> Iterator[str]:
    """The regression report, with mcpbr's labels, which scripts look for in logs."""
    for change in changes.arms:
        yield f"REGRESSION DETECTION REPORT: {change.arm}, against {changes.before}"
        yield f"Total tasks compared: {change.tasks}"
        yield f"Regressions detected: {len(change.regressions)}"
        yield f"Improvements detected: {len(change.improvements)}"
        yield f"Regression rate: {change.regression_rate:.1%}"
        yield noise_sentence(change)
        lists = {
            "REGRESSIONS (previously passed, now failed):": [
                f"{task} ({why})" if why else task for task, why in change.regressions.items()
            ],
            "IMPROVEMENTS (previously failed, now passed):": list(change.improvements),
            "LEFT OUT (an error in one of the runs):": list(change.left_out),
        }
        for title, tasks in lists.items():
            yield from [title] * bool(tasks)
            yield from (f"  - {task}" for task in tasks[:most])
            if most and len(tasks) > most:
                yield f"  and {len(tasks) - most:,} more"
