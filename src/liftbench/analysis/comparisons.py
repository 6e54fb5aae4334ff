"""Compares each arm with the control, paired by task, in both scopes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from liftbench.analysis.betting import anytime_test, judge_anytime
from liftbench.analysis.decisions import decide, undecided
from liftbench.analysis.history import EQUAL, Weight, Weights, weights_in
from liftbench.analysis.planning import rounded_up
from liftbench.analysis.ratios import Prices, Totals
from liftbench.analysis.related_tasks import UNRELATED, TaskGroups
from liftbench.analysis.rounds import allowing_for_rounds, has_rounds_apart
from liftbench.analysis.sequential import replay, sequence_of, trials_read
from liftbench.analysis.summaries import (
    Pair,
    is_valid,
    mean_score,
    paired,
    scored,
    task_of,
    trials_by_arm,
)
from liftbench.analysis.task_identity import copies_as_attempts
from liftbench.analysis.these_tasks import AttemptPairs, attempt_pairs
from liftbench.analysis.treatments import missing_treatment
from liftbench.analysis.uneven_errors import extreme_pairs
from liftbench.analysis.verdicts import Finding, confidence, in_units
from liftbench.core.comparison import Comparison, Decision, Estimate, Ratio, Scope
from liftbench.core.trial import Run, Trial

_SCOPES: tuple[Scope, Scope] = ("similar_tasks", "these_tasks")


def compare(run: Run) -> list[Comparison]:
    """Compares each arm with the control; in a sequential run, at that arm's stopping point."""
    if not (sequence := sequence_of(run)):
        found = compare_all(run, anytime=False)
        return found if run.is_finished else [without_decision(each) for each in found]
    trials, found = trials_by_arm(run), []
    for name, reading in replay(run).items():
        sides = (trials[name], trials[run.arms[0]])
        arm, control = (trials_read(run, reading, side) for side in sides)
        is_sound = all(map(is_valid, sides, (arm, control) if reading.is_decided else sides))
        is_sound = is_sound and not missing_treatment(run, trials, name, run.arms[0])
        weights = weights_in(run, arm)
        if sequence.in_rounds and reading.attempts > 1:  # Later rounds are read whole, in no order.
            weights = dict.fromkeys(weights, EQUAL)
        tests = _Tests(len(run.arms) - 1, run.margin, anytime=True, weights=weights)
        each = _compare(run, name, arm, control, tests, is_sound=is_sound)
        found.append(each if run.is_finished or reading.is_decided else without_decision(each))
    return found


def compare_all(run: Run, *, anytime: bool) -> list[Comparison]:
    """Compares on all of the run's trials. Set `anytime` if they come from a sequential run."""
    run = copies_as_attempts(run)
    trials, found = trials_by_arm(run), []
    for name in run.arms[1:]:
        sides = (trials[name], trials[run.arms[0]])
        is_sound = all(map(is_valid, sides, sides))
        is_sound = is_sound and not missing_treatment(run, trials, name, run.arms[0])
        weights = weights_in(run, sides[0])
        tests = _Tests(
            len(run.arms) - 1,
            run.margin,
            anytime,
            weights,
            TaskGroups.of(run),
            has_rounds_apart(run),
        )
        found.append(_compare(run, name, *sides, tests, is_sound=is_sound))
    return found


def without_decision(each: Comparison) -> Comparison:
    """The comparison with its decision set to undecided, for a run that has not finished.

    Whoever stops a run may have seen how it was going, so its trials so far decide nothing.
    """
    return replace(each, decision=undecided(each.decision.scope))


@dataclass(frozen=True)
class _Tests:
    """How one run's comparisons are tested."""

    comparisons: int
    margin: float
    anytime: bool
    weights: Weights
    """They differ only if history ordered the tasks, and such a run is always sequential."""
    groups: TaskGroups = UNRELATED
    """A sequential run has only one task of each group, so only the fixed-size test needs them."""
    has_rounds_apart: bool = False

    @property
    def has_fair_sample(self) -> bool:
        """Whether the tasks that were read can stand for "these tasks" without being weighted."""
        return all(weight.in_mean == 1 for weight in self.weights.values())

    def weights_of(self, pairs: Sequence[Pair]) -> list[Weight]:
        return [self.weights[task_of(pair)] for pair in pairs]

    def on_tasks(self, pairs: Sequence[Pair], differences: Sequence[float]) -> Finding:
        terms = (self.comparisons, self.margin)
        if self.anytime:
            found = judge_anytime(differences, *terms, self.weights_of(pairs))
        else:
            found = self.groups.judge(list(map(task_of, pairs)), differences, *terms)
        return self._with_rounds(found, pairs)

    def _with_rounds(self, found: Finding, pairs: Sequence[Pair]) -> Finding:
        if not self.has_rounds_apart:
            return found
        return allowing_for_rounds(found, pairs, self.comparisons, self.margin)

    def in_both_scopes(self, pairs: Sequence[Pair], evidence: AttemptPairs) -> dict[Scope, Finding]:
        similar = these = self.on_tasks(pairs, evidence.per_task)
        if evidence.repeats and self.has_fair_sample:
            these = evidence.judge(self.comparisons, self.margin, anytime=self.anytime)
            these = self._with_rounds(these, pairs)
        return {"similar_tasks": similar, "these_tasks": these}


def _compare(
    run: Run,
    name: str,
    arm: Sequence[Trial],
    control: Sequence[Trial],
    tests: _Tests,
    *,
    is_sound: bool,
) -> Comparison:
    level = confidence(tests.comparisons)
    by_task = paired(scored(arm), scored(control))
    pairs = list(by_task.values())
    evidence = attempt_pairs(pairs) if pairs else None
    differences = dict(zip(by_task, evidence.per_task if evidence else (), strict=True))
    findings = tests.in_both_scopes(pairs, evidence) if evidence else {}
    prices = Prices(pairs)

    has_errors = any(trial.status == "error" for trial in (*arm, *control))
    with_errors = list(paired(arm, control).values()) if has_errors else []
    rejected = _every_request_rejected(scored(control))
    is_usable = bool(pairs) and is_sound and not rejected
    extremes = extreme_pairs(with_errors) if is_usable else ()
    cases = [tests.in_both_scopes(each, attempt_pairs(each)) for each in extremes]
    estimates = {
        scope: _estimate(findings.get(scope), [case[scope] for case in cases], pairs, is_usable)
        for scope in _SCOPES
    }

    decision, awaits_retries = undecided(run.scope), False
    if evidence and estimates[run.scope].verdict != "invalid":
        is_within = run.scope == "these_tasks" and tests.has_fair_sample
        repeats = evidence.repeats if is_within else None
        price = prices.ratio(level, repeats, tests.weights, tests.groups)
        if not any(mean_score(ours) for ours, _ in pairs):
            price = None  # An arm that passes nothing is not worth adopting at any price.
        own, *others = (each[run.scope] for each in (findings, *cases))
        decision = _decision(own, others, price, run)
        is_overturned = estimates[run.scope].verdict != own.verdict
        unguarded = decide(own, price, run.margin, run.scope)
        awaits_retries = is_overturned or decision.choice != unguarded.choice

    def shown(totals: Totals) -> Ratio | None:
        ratio = totals.ratio(level, tests.weights, tests.groups)
        # The jackknife holds only at a fixed size.
        return Ratio(ratio.value, None, None) if ratio and tests.anytime else ratio

    similar, finding = estimates["similar_tasks"], findings.get("similar_tasks")
    is_open = finding is not None and finding.verdict == similar.verdict == "inconclusive"
    is_held_back = similar.verdict == "inconclusive" and not is_open
    return Comparison(
        arm=name,
        control=run.arms[0],
        tasks=len(pairs),
        lift=finding.lift if finding else None,
        low=similar.low,
        high=similar.high,
        p_value=similar.p_value,
        verdict=similar.verdict,
        p_unadjusted=finding.p_unadjusted if finding else None,
        confidence=level,
        wins=tuple(task for task, d in differences.items() if d > 0 and in_units(d)),
        losses=tuple(task for task, d in differences.items() if d < 0 and in_units(d)),
        cost_ratio=shown(prices.money),
        token_ratio=shown(Totals(_tokens_shown, pairs)),
        time_ratio=shown(Totals(lambda trial: trial.known_seconds, pairs)),
        more_tasks=_more_tasks(pairs, tests) if is_open else None,
        errors_could_change_verdict=is_held_back
        or (not rejected and _errors_matter(with_errors, similar, tests)),
        on_these_tasks=estimates["these_tasks"],
        decision=decision,
        lift_at_least=findings[run.scope].at_least if findings else None,
        priced_in=prices.unit,
        awaits_retries=awaits_retries,
        attempts_are_copies=bool(evidence and evidence.are_copies),
    )


def _tokens_shown(trial: Trial) -> int | None:
    """The trial's total tokens, as reports show them. None for an imported one without a count."""
    return trial.tokens.total if trial.run else trial.known_tokens


def _estimate(
    finding: Finding | None, cases: Sequence[Finding], pairs: Sequence[Pair], is_usable: bool
) -> Estimate:
    """The finding as an estimate, whose verdict is inconclusive unless all `cases` share it.

    `cases` are the findings if uneven errors had gone against the arm, or for it.
    """
    if not finding:
        return Estimate(None, None, None, "invalid")
    verdict = finding.verdict
    if not is_usable or (verdict == "no_difference" and _nothing_fitted(pairs)):
        verdict = "invalid"
    elif any(case.verdict != verdict for case in cases):
        verdict = "inconclusive"
    return Estimate(finding.low, finding.high, finding.p_value, verdict)


def _decision(
    finding: Finding, cases: Sequence[Finding], price: Ratio | None, run: Run
) -> Decision:
    """Decides on the finding, but is undecided if any of `cases` gives another choice.

    `cases` are the findings if uneven errors had gone against the arm, or for it. Where they give
    different reasons for one choice, the weaker reason is kept.
    """
    found = [decide(each, price, run.margin, run.scope) for each in (finding, *cases)]
    if len({each.choice for each in found}) > 1:
        return undecided(run.scope)
    return min(found, key=lambda each: each.because in ("better", "worse"))


def _more_tasks(pairs: Sequence[Pair], tests: _Tests) -> int | None:
    if tests.has_rounds_apart and any(len(side) > 1 for pair in pairs for side in pair):
        return None  # The doubt may lie between the rounds, where more tasks do not lessen it.
    if not tests.anytime:
        tasks = list(map(task_of, pairs))
        return tests.groups.more_tasks(tasks, _differences(pairs), tests.comparisons, tests.margin)
    weights = tests.weights_of(pairs)
    evidence = anytime_test(_differences(pairs), tests.comparisons, tests.margin, weights)
    return rounded_up(evidence.more_tasks())


def _differences(pairs: Sequence[Pair], arm_error_score: float = 0.0) -> list[float]:
    """Each task's mean score in the arm less that in the control.

    An error scores `arm_error_score` in the arm, and 1 less that in the control.
    """
    return [
        mean_score(ours, arm_error_score) - mean_score(theirs, 1 - arm_error_score)
        for ours, theirs in pairs
    ]


def _every_request_rejected(control: Sequence[Trial]) -> bool:
    """If so, the request itself is wrong, and the control's failures are no baseline."""
    return bool(control) and all("request_rejected" in trial.flags for trial in control)


def _nothing_fitted(pairs: Sequence[Pair]) -> bool:
    """Whether every trial overflowed the context before its first turn, so a tie means nothing."""
    trials = (trial for pair in pairs for side in pair for trial in side)
    return all("context_window" in trial.flags and not trial.turns for trial in trials)


def _errors_matter(with_errors: Sequence[Pair], similar: Estimate, tests: _Tests) -> bool:
    return bool(with_errors) and any(
        tests.on_tasks(with_errors, _differences(with_errors, score)).verdict != similar.verdict
        for score in (0.0, 1.0)
    )
