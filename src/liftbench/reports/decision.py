"""A run's decision as one line, in words that need no statistics."""

from dataclasses import dataclass
from statistics import fmean

from liftbench.analysis.next_step import NextStep
from liftbench.analysis.ratios import is_cheaper
from liftbench.analysis.summaries import by_task, scored
from liftbench.core.comparison import Comparison
from liftbench.core.text import count
from liftbench.reports.layout import listed
from liftbench.reports.report import Report
from liftbench.reports.wording import money, why_invalid


@dataclass(frozen=True)
class DecisionLine:
    choice: str
    claim: str
    """A few words, such as "Adopt calc"."""
    reason: str
    advice: str = ""
    command: str | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, [f"{self.claim}: {self.reason}", self.advice, self.command]))


def decision_line(report: Report, *, has_figures: bool = True) -> DecisionLine | None:
    """The run's decision in words. With many arms it leads with the best; with one it is None."""
    if not report.comparisons:
        return None
    best, *others = sorted(report.comparisons, key=preference)
    choice, name = best.decision.choice, report.named(best.arm)
    reason = _reason(report, best, has_figures=has_figures)
    if choice == "undecided" and report.run.stopped == "treatment_missing":
        why = f"the run stopped, as {report.run.stopped_detail}."
        return DecisionLine(choice, "Undecided", why, "Next, mend that and add --resume.")
    if others and choice != "adopt":  # The claim is then about all arms, not about this one.
        control = report.named(best.control)
        every = "both" if len(others) == 1 else f"all {len(others) + 1}"
        claim = "Undecided" if choice == "undecided" else f"Reject {every} arms"
        lead = "no arm is shown to beat" if choice == "undecided" else "keep"
        reason = f"{lead} {control}. The closest is {name}: {reason}"
    else:
        claim = claim_of(best, name)
    if others and choice != "reject":
        reason += _others(report, others, choice)
    # An arm that can be adopted ends the search; the tables show what is left open.
    step = report.next_step if choice == "undecided" else None
    if not step:
        return DecisionLine(choice, claim, reason)
    return DecisionLine(choice, claim, reason, advice_of(step), step.command)


def claim_of(each: Comparison, name: str) -> str:
    return {"adopt": "Adopt", "reject": "Reject"}.get(
        each.decision.choice, "Undecided on"
    ) + f" {name}"


def preference(each: Comparison) -> tuple[float, ...]:
    """A sort key that puts the arm to adopt first.

    A better arm beats one that is only cheaper, and among those the cheapest comes first.
    """
    reasons = ["better", "as_good_and_cheaper", "too_few_trials", "no_better", "worse"]
    because, lift = each.decision.because, each.lift or 0.0
    price = each.price_ratio.value if each.price_ratio else 1.0
    order = (price, -lift) if because == "as_good_and_cheaper" else (-lift, price)
    return reasons.index(because), each.in_scope().verdict == "invalid", *order


def _others(report: Report, others: list[Comparison], led_by: str) -> str:
    labels = {"adopt": "worth adopting", "undecided": "undecided", "reject": "rejected"}
    labels[led_by] = f"also {labels[led_by]}"
    parts = []
    for choice, label in labels.items():
        names = [report.named(each.arm) for each in others if each.decision.choice == choice]
        if names:
            parts.append(f"{label}: {listed(names)}")
    said = "; ".join(parts)
    return f" {said[0].upper()}{said[1:]}."


def _reason(report: Report, each: Comparison, *, has_figures: bool) -> str:
    run, control = report.run, report.named(each.control)
    if each.in_scope().verdict == "invalid":
        return f"the run cannot be trusted, as {why_invalid(report, each)}."
    if each.decision.choice == "undecided" and not run.is_finished:
        return f"the run has not finished, with {len(run.trials):,} of {count(run.planned, 'trial')} ended."
    # With one attempt at each, the tasks that a sequential run read are a sample that speaks for all
    # of its tasks. With more, the interval is about just the tasks that were read.
    savings, tasks = report.savings, each.tasks
    if savings and savings.arms[each.arm].attempts == 1:
        tasks = savings.tasks_planned
    return reason_of(
        each,
        control,
        tasks,
        in_points=report.has_partial_credit,
        usd_each=_usd_each(report, each) if has_figures else None,
        has_figures=has_figures,
    )


def reason_of(
    each: Comparison,
    control: str,
    tasks: int,
    *,
    in_points: bool,
    usd_each: float | None = None,
    has_figures: bool = True,
) -> str:
    """The sentence that explains a decision by the arm's quality and price.

    `in_points` is for graded scores, where a lift is no number of passes.
    """
    own, where = each.in_scope(), "on tasks like these"
    if each.decision.scope == "these_tasks":
        where = f"on these {tasks:,} tasks" if tasks > 1 else "on this task"

    def amount(lift: float | None) -> str:
        size = max(1, round(abs(lift or 0) * 100))
        return f"{size} {'point' if in_points else 'pass'}{('s' if in_points else 'es') * (size > 1)} in 100"

    match each.decision.because:
        case "better" | "worse" as how:
            quality = f"it does {how} than {control} {where}"
            quality += f", by about {amount(each.lift)}" * has_figures
        case "as_good_and_cheaper":
            loss = min(0.0, each.lift_at_least or 0)
            quality = f"it is as good as {control} {where}"
            quality += f" (it loses at most {amount(loss)})" * bool(loss)
        case "no_better":
            quality = f"it is no better than {control} {where}"
            quality += f" (it gains at most {amount(own.high)})" * has_figures
        case _ if each.awaits_retries:
            quality = (
                f"trials that ended in errors could tip it either way against {control} {where}"
            )
        case _:
            quality = f"there are too few trials to tell it from {control} {where}"
    return f"{quality}, and {_price(each, usd_each, has_figures=has_figures)}."


def _price(each: Comparison, usd_each: float | None, *, has_figures: bool) -> str:
    is_money, ratio = each.priced_in == "money", each.price_ratio
    absolute = f" ({money(usd_each)} a trial)" if usd_each else ""
    if not ratio:  # The control is free, or nothing was metered.
        return f"it costs more{absolute}" if is_money else "its price is unknown"
    more, less, same = (
        ("more", "less", "as much")
        if is_money
        else ("more tokens", "fewer tokens", "as many tokens")
    )
    change = round(abs(ratio.value - 1) * 100)
    if change and not has_figures:
        how = more if ratio.value > 1 else less
    elif ratio.value >= 2:
        how = f"{ratio.value:.1f} times {same}"
    elif change:
        how = f"{change}% {more if ratio.value > 1 else less}"
    elif each.decision.because == "as_good_and_cheaper":
        how = f"slightly {less}"
    else:
        how = f"about {same}"
    is_unsure = each.decision.because == "no_better" and ratio.value < 1 and change
    doubt = ", which may be chance" if is_unsure and not is_cheaper(ratio) else ""
    return f"it {'costs' if is_money else 'uses'} {how}{absolute}{doubt}"


def _usd_each(report: Report, each: Comparison) -> float | None:
    """The arm's mean cost of a trial, with all tasks weighing the same. None if it is unknown.

    Errors are left out: they end a trial early, and would make the arm look cheaper.
    """
    tasks = by_task(scored(report.trials[each.arm])).values()
    if not tasks or report.arms[each.arm].cost_usd is None:
        return None
    return fmean(fmean(trial.cost_usd or 0 for trial in own) for own in tasks)


def advice_of(step: NextStep, lead: str = "Next") -> str:
    price = [count(step.trials, "trial")]
    if step.usd:
        price.append(f"about {money(step.usd)}")
    elif step.tokens:
        price.append(f"about {float(f'{step.tokens:.2g}'):,.0f} tokens")
    what = {
        "resume": "run the trials that are missing or ended in errors",
        "attempts": f"add up to {count(step.amount, 'attempt')} at each task",
        "tasks": f"add up to {count(step.amount, 'task')}",
        "new_tasks": f"find about {count(step.amount, 'more task')}",
    }[step.kind]
    if step.changes_scope:
        what += ", to decide on " + (
            "just these tasks" if step.kind == "attempts" else "tasks like these"
        )
    if not step.is_enough:
        price.append("which may not be enough")
    budget = f", with a budget of {money(step.budget)}" if step.budget else ""
    return f"{lead}, {what} ({', '.join(price)}){budget}{':' if step.command else '.'}"
