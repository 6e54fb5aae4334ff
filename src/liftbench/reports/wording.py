"""Puts numbers and verdicts into plain words."""

from liftbench.analysis.sequential import sequence_of
from liftbench.analysis.summaries import leak_in
from liftbench.analysis.treatments import missing_treatment
from liftbench.analysis.uneven_errors import is_held_back
from liftbench.core.causes import MAX_ERROR_RATE
from liftbench.core.comparison import Comparison, Estimate, Ratio, Scope
from liftbench.core.plan import HistoryUse
from liftbench.core.text import count
from liftbench.reports.report import Report

TOOL_CALL_FAILURES = {"message": "No call", "tool": "Wrong tool", "parameters": "Wrong arguments"}
"""Labels for the reasons that the grader of tool calls gives."""
SCOPE_NAMES: dict[Scope, str] = {"these_tasks": "these tasks", "similar_tasks": "tasks like these"}


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate * 100:.1f}".removesuffix(".0") + "%"


def points(lift: float | None) -> str:
    if lift is None:
        return "-"
    return f"{lift * 100:+.1f}".removesuffix(".0") if round(lift * 1000) else "0"


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:,.2f}" if usd >= 0.1 or usd == 0 else f"${usd:.4f}"


def duration(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def ratio(value: Ratio | None) -> str:
    if value is None:
        return "-"
    interval = ratio_interval(value).removesuffix("x")
    return f"{value.value:.2f}x" + f"\n({interval})" * (interval != "-")


def ratio_interval(value: Ratio | None) -> str:
    # On two or three tasks the interval can span a millionfold, which tells a reader nothing.
    if not value or value.low is None or value.high is None or value.high > 10_000 * value.low:
        return "-"
    return f"{value.low:.2f} to {value.high:.2f}x"


def p_value(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def measure(report: Report) -> str:
    return "Score" if report.has_partial_credit else "Rate"


def headlines(report: Report) -> list[str]:
    """The verdicts with their figures. A run with a control has its decision above them."""
    if not report.is_graded:
        made = sum(bool(trial.work) for trial in report.run.trials)
        return [
            f"{made:,} of {count(len(report.run.trials), 'trial')} made a patch. "
            f"To grade them: liftbench regrade {report.run.id}"
        ]
    lines = [line for each in report.comparisons for line in _sentences(report, each)]
    lines += head_to_head(report)
    if not lines:
        (arm,) = report.arms.values()
        scored = count(arm.passed + arm.failed, "scored trial")
        lines = [
            f"{report.named(arm.name)} passed {arm.passed:,} of {scored} ({percent(arm.rate)})."
        ]
        if report.has_partial_credit:
            mean = percent(arm.score)
            lines = [f"{report.named(arm.name)} has a mean score of {mean} on {scored}."]
    return [*filter(None, [report.search_note]), *lines, *origin_of_tasks(report)]


def origin_of_tasks(report: Report) -> list[str]:
    """A note that the tasks were generated, if so: the verdict need not hold for real users'."""
    author = report.run.metadata.get("generated_by")
    return [f"The tasks were generated, by {author}."] if author else []


def stopping_notes(report: Report) -> list[str]:
    """What a sequential run saved, and how to read it."""
    if not (saved := report.savings):
        return []
    sequence = sequence_of(report.run)
    in_rounds = sequence and sequence.in_rounds
    stops = [
        f"{report.named(arm)} after "
        + (f"{count(stop.attempts, 'attempt')} at " if in_rounds else "")
        + f"{stop.tasks:,}"
        for arm, stop in saved.arms.items()
        if stop.decided
    ]
    notes = []
    if history := sequence and sequence.history_use:
        notes.append(
            f"{history_sentence(history)} Lifts, rates and ratios are reweighted to stand "
            "for all the tasks; counts and amounts spent are not."
        )
    if stops:
        usd = f", about {money(saved.usd_saved)}" if saved.usd_saved else ""
        notes += [
            f"Decided: {', '.join(stops)} of {count(saved.tasks_planned, 'task')}. That saved "
            f"{saved.trials_saved:,} of {count(saved.trials_planned, 'trial')}{usd}.",
            "An arm stops when its interval first allows a verdict, so a lift found early tends to "
            "be overstated; go by the interval.",
        ]
    elif not report.run.stopped and len(report.run.trials) >= report.run.planned:
        notes.append("No arm stopped early, so nothing was saved.")
    if saved.trials_after:
        notes.append(
            f"Each arm's own figures include {count(saved.trials_after, 'trial')} that came "
            "after the stop, but no verdict does."
        )
    if len(report.run.arms) > 2 and stops:
        notes.append("Arms that stopped apart ran different trials, so compare lifts, not rates.")
    if saved.tasks_left_out:
        notes.append(
            "Only new tasks are tested, not the "
            f"{saved.tasks_left_out:,} of the fixed-size run that this one extends."
        )
    return notes


def history_sentence(history: HistoryUse) -> str:
    return (
        f"Tasks that divided earlier systems tend to go first: the history in {', '.join(history.sources)} "
        f"knows {history.known:,} of {count(history.tasks, 'task')}."
    )


def scopes_shown(report: Report) -> list[Scope]:
    """The decision's scope, then the other. With one attempt that is left out, as a repeat."""
    scopes = dict.fromkeys([report.run.scope, *SCOPE_NAMES])
    return [*scopes] if report.run.attempts > 1 else [report.run.scope]


def _sentences(report: Report, each: Comparison) -> list[str]:
    if each.verdict == "invalid":
        return [no_verdict(report, each)]
    return [
        f"On {SCOPE_NAMES[scope]}, {_sentence(report, each, scope)}"
        for scope in scopes_shown(report)
    ]


def no_verdict(report: Report, each: Comparison, lead: str = "The") -> str:
    return f"{lead} {_comparison(report, each)} has no verdict: {why_invalid(report, each)}."


def _comparison(report: Report, each: Comparison) -> str:
    return f"comparison of {report.named(each.arm)} with {report.named(each.control)}"


def head_to_head(report: Report) -> list[str]:
    duel, scope = report.head_to_head, report.run.scope
    if not duel or len(report.run.arms) <= 2:
        return []
    if duel.verdict == "invalid":
        return [no_verdict(report, duel, "Head to head, the")]
    return [f"Head to head, {_sentence(report, duel, scope)} That is on {SCOPE_NAMES[scope]}."]


def _sentence(report: Report, each: Comparison, scope: Scope) -> str:
    arm, control, own = report.named(each.arm), report.named(each.control), each.in_scope(scope)
    kind = "anytime-valid interval" if sequence_of(report.run) else "interval"
    evidence = (
        f"{points(each.lift)} points on {count(each.tasks, 'task')} "
        f"(95% {kind} {points(own.low)} to {points(own.high)})"
    )
    if each.cost_ratio:
        evidence += f", at {each.cost_ratio.value:.2f}x the cost"
    elif each.token_ratio:
        evidence += f", with {each.token_ratio.value:.2f}x the tokens"
    if own.verdict == "no_difference":
        margin = points(report.run.margin).lstrip("+")
        return f"{arm} and {control} are within {margin} points of each other: {evidence}."
    if is_held_back(own, report.run.margin):
        retried = (
            "the errors are retried" if report.is_imported else "--resume has retried the errors"
        )
        return (
            f"the {_comparison(report, each)} is inconclusive until {retried}, "
            f"which could overturn {evidence}."
        )
    if own.verdict == "inconclusive":
        return f"the {_comparison(report, each)} is inconclusive: {evidence}."
    return f"{arm} {own.verdict} compared with {control}: {evidence}."


def loss_not_ruled_out(estimate: Estimate) -> str:
    """Says how large a loss the interval still allows, for the message of a gate that passes."""
    if estimate.low is None or round(estimate.low * 1000) >= 0:
        return "any loss is ruled out"
    return f"a loss of up to {points(-estimate.low).lstrip('+')} points is not ruled out"


def why_invalid(report: Report, each: Comparison) -> str:
    for name in (each.arm, each.control):
        if leak := leak_in(report.trials[name]):
            return f"in {report.named(name)}, {leak}"
    if missing := missing_treatment(report.run, report.trials, each.arm, each.control):
        return f"in {report.named(missing.arm)}, {missing.why}"
    shares = [
        f"{percent(rate)} of the trials of {report.named(name)}"
        for name in (each.arm, each.control)
        if (rate := report.arms[name].error_rate) > MAX_ERROR_RATE
    ]
    if shares:
        return f"{' and '.join(shares)} were errors"
    if not each.tasks:
        return "no task was scored in both"
    if not any("request_rejected" in trial.flags for trial in report.trials[each.control]):
        return "no request of either fitted the model's context or the account's limit"
    return "the provider rejected every request of the control"
