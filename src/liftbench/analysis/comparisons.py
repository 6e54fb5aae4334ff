"""Compares each arm with the control, paired by task."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from liftbench.analysis.betting import anytime_test, judge_anytime
from liftbench.analysis.interval import first_true
from liftbench.analysis.planning import more_tasks, rounded_up
from liftbench.analysis.sequential import among_first, replay, sequence_of
from liftbench.analysis.summaries import by_task, is_valid, mean_score, scored, trials_by_arm
from liftbench.analysis.task_identity import copies_as_attempts
from liftbench.analysis.uneven_errors import extreme_cases, task_difference
from liftbench.analysis.verdicts import VerdictTest, confidence, in_units, judge_fixed_size
from liftbench.core.comparison import Comparison, Ratio, Verdict
from liftbench.core.trial import Run, Trial

Pairs = dict[str, tuple[list[Trial], list[Trial]]]
"""Maps each task to the arm's attempts and the control's."""
_MOST_DEGREES = 200
"""Further degrees of freedom would narrow an interval by less than 1%."""


def compare(run: Run) -> list[Comparison]:
    """A sequential run's comparisons are those at each arm's stopping point."""
    if not sequence_of(run):
        return compare_all(run, anytime=False)
    trials, found = trials_by_arm(run), []
    for name, reading in replay(run).items():
        sides = (trials[name], trials[run.arms[0]])
        arm, control = (among_first(run, reading.tasks, side) for side in sides)
        is_sound = all(map(is_valid, sides, (arm, control) if reading.is_decided else sides))
        found.append(_compare(run, name, arm, control, is_sound=is_sound, anytime=True))
    return found


def compare_all(run: Run, *, anytime: bool) -> list[Comparison]:
    """Compares on all of the run's trials. Set `anytime` if they come from a sequential run."""
    run = copies_as_attempts(run)
    trials, found = trials_by_arm(run), []
    for name in run.arms[1:]:
        sides = (trials[name], trials[run.arms[0]])
        is_sound = all(map(is_valid, sides, sides))
        found.append(_compare(run, name, *sides, is_sound=is_sound, anytime=anytime))
    return found


def _compare(
    run: Run,
    name: str,
    arm: Sequence[Trial],
    control: Sequence[Trial],
    *,
    is_sound: bool,
    anytime: bool,
) -> Comparison:
    test = judge_anytime if anytime else judge_fixed_size
    comparisons = len(run.arms) - 1
    level = confidence(comparisons)
    ratio_level = None if anytime else level  # The jackknife holds only at a fixed size.
    pairs = _pair(scored(arm), scored(control))
    differences = _differences(pairs)
    finding = test(differences.values(), comparisons, run.margin) if pairs else None

    rejected = _every_request_rejected(scored(control))
    verdict: Verdict = "invalid"
    more, is_overturned = None, False
    if finding and is_sound and not rejected:
        verdict = finding.verdict
        if verdict == "no_difference" and _nothing_fitted(scored([*arm, *control])):
            verdict = "invalid"
        elif verdict != "inconclusive":
            is_overturned = _uneven_errors_overturn(run, arm, control, verdict, test)
            verdict = "inconclusive" if is_overturned else verdict
        elif anytime:
            evidence = anytime_test(differences.values(), comparisons, run.margin)
            more = rounded_up(evidence.more_tasks())
        else:
            more = more_tasks(finding, len(pairs), comparisons, run.margin)

    return Comparison(
        arm=name,
        control=run.arms[0],
        tasks=len(pairs),
        lift=finding.lift if finding else None,
        low=finding.low if finding else None,
        high=finding.high if finding else None,
        p_value=finding.p_value if finding else None,
        verdict=verdict,
        p_unadjusted=finding.p_unadjusted if finding else None,
        confidence=level,
        wins=tuple(task for task, d in differences.items() if d > 0 and in_units(d)),
        losses=tuple(task for task, d in differences.items() if d < 0 and in_units(d)),
        cost_ratio=_ratio(pairs, lambda trial: trial.cost_usd, ratio_level),
        token_ratio=_ratio(pairs, lambda trial: trial.tokens.total, ratio_level),
        time_ratio=_ratio(pairs, lambda trial: trial.seconds, ratio_level),
        more_tasks=more,
        errors_could_change_verdict=is_overturned
        or (not rejected and _errors_matter(run, arm, control, verdict, test)),
    )


def _pair(arm: Sequence[Trial], control: Sequence[Trial]) -> Pairs:
    """Sorted, so that a report does not depend on the order in which trials ended."""
    ours, theirs = by_task(arm), by_task(control)
    return {task: (ours[task], theirs[task]) for task in sorted(ours) if task in theirs}


def _differences(pairs: Pairs, arm_error_score: float = 0.0) -> dict[str, float]:
    """Any error among the pairs scores `arm_error_score` in the arm, and the opposite otherwise."""
    return {
        task: mean_score(ours, arm_error_score) - mean_score(theirs, 1 - arm_error_score)
        for task, (ours, theirs) in pairs.items()
    }


def _every_request_rejected(control: Sequence[Trial]) -> bool:
    """If so, the request itself is wrong, and the control's failures are no baseline."""
    return bool(control) and all("request_rejected" in trial.flags for trial in control)


def _nothing_fitted(trials: Sequence[Trial]) -> bool:
    """If so, the arms tie only because no task fitted into the model's context."""
    return all("context_window" in trial.flags and not trial.turns for trial in trials)


def _uneven_errors_overturn(
    run: Run, arm: Sequence[Trial], control: Sequence[Trial], verdict: Verdict, test: VerdictTest
) -> bool:
    if not any(trial.status == "error" for trial in (*arm, *control)):
        return False
    tasks = [task_difference(*pair) for pair in _pair(arm, control).values()]
    return any(
        test(case, len(run.arms) - 1, run.margin).verdict != verdict
        for case in extreme_cases(tasks)
    )


def _errors_matter(
    run: Run, arm: Sequence[Trial], control: Sequence[Trial], verdict: Verdict, test: VerdictTest
) -> bool:
    if not any(trial.status == "error" for trial in (*arm, *control)):
        return False
    pairs = _pair(arm, control)
    return bool(pairs) and any(
        test(_differences(pairs, score).values(), len(run.arms) - 1, run.margin).verdict != verdict
        for score in (0.0, 1.0)
    )


def _ratio(
    pairs: Pairs, measure: Callable[[Trial], float | None], level: float | None
) -> Ratio | None:
    means: tuple[list[float], list[float]] = ([], [])
    for pair in pairs.values():
        for side in (0, 1):
            total = 0.0
            for trial in pair[side]:
                amount = measure(trial)
                if amount is None:
                    return None
                total += amount
            means[side].append(total / len(pair[side]))
    ratio = paired_ratio(*means, level or confidence(1))
    return Ratio(ratio.value, None, None) if ratio and level is None else ratio


def paired_ratio(arm: Sequence[float], control: Sequence[float], confidence: float) -> Ratio | None:
    """The ratio of the totals, with a jackknife interval on the log scale. One value per task."""
    arm_total, control_total = math.fsum(arm), math.fsum(control)
    if control_total <= 0:
        return None
    value = arm_total / control_total
    if max(arm) >= arm_total or max(control) >= control_total:
        return Ratio(value, None, None)  # One task is the whole of a total.

    tasks = len(arm)
    without_each = [
        math.log((arm_total - a) / (control_total - c)) for a, c in zip(arm, control, strict=True)
    ]
    centre = math.fsum(without_each) / tasks
    error = math.sqrt(sum([(x - centre) ** 2 for x in without_each]) * (tasks - 1) / tasks)
    # When a few costly tasks make up most of a total, the error is known from those few alone.
    effective = min(_effective_tasks(arm, arm_total), _effective_tasks(control, control_total))
    degrees = min(_MOST_DEGREES, max(1, round(effective) - 1))
    reach = _student_t(confidence, degrees) * error
    if reach > math.log(1e9):
        return Ratio(value, None, None)
    return Ratio(value, value * math.exp(-reach), value * math.exp(reach))


def _effective_tasks(values: Sequence[float], total: float) -> float:
    """Kish's effective sample size."""
    return (total / math.hypot(*values)) ** 2


@cache
def _student_t(confidence: float, degrees: int) -> float:
    """The two-sided critical value, from the finite series in angle = atan(t / sqrt(degrees))."""
    odd = degrees % 2

    def central_share(angle: float) -> float:
        series, term = 0.0, math.sin(angle) * math.cos(angle) ** odd
        for k in range(odd, degrees - 1, 2):
            series += term
            term *= math.cos(angle) ** 2 * (k + 1) / (k + 2)
        return (angle + series) * 2 / math.pi if odd else series

    angle = first_true(lambda angle: central_share(angle) >= confidence, 0, math.pi / 2)
    return math.sqrt(degrees) * math.tan(angle)
