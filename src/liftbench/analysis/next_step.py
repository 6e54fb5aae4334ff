"""The cheapest way to settle a run that is undecided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from liftbench.analysis.betting import AnytimeTest, anytime_test
from liftbench.analysis.comparisons import compare
from liftbench.analysis.decisions import looks_cheaper
from liftbench.analysis.planning import rounded_up
from liftbench.analysis.rounds import has_rounds_apart, more_rounds
from liftbench.analysis.sequential import replay, sequence_of, tasks_had
from liftbench.analysis.summaries import is_cut_short, paired, scored, trials_by_arm
from liftbench.analysis.task_identity import copies_as_attempts
from liftbench.analysis.these_tasks import attempt_pairs
from liftbench.core.causes import BROKEN_TASK_REASONS
from liftbench.core.comparison import Comparison
from liftbench.core.trial import Run, Trial

TASKS_AVAILABLE = "tasks_available"
"""The metadata key for how many tasks the run's sample was drawn from."""
MOST_MORE_ATTEMPTS = 30
"""The most that one extension adds, so that a number meant as tasks cannot multiply a bill."""
_RESERVE = 1.5
"""The expected number of trials would do only half the time. An extension stops when it is decided,
so a reserve costs nothing unless it is needed."""
_BUDGET_RESERVE = 1.1
"""The price of a step is an estimate, so a budget for it leaves some room."""
Kind = Literal["resume", "attempts", "tasks", "new_tasks"]
"""`new_tasks` have yet to be written, since all that exist were run and attempts cannot help."""


@dataclass(frozen=True)
class NextStep:
    """The further trials that could decide an undecided run, and what they would cost."""

    kind: Kind
    amount: int
    """The most further attempts at each task, or further tasks. Or the trials to resume."""
    trials: int
    usd: float | None
    """Like `tokens`, it goes by each arm's mean so far."""
    tokens: int
    is_enough: bool = True
    """False if results like those so far would need more than can be added."""
    changes_scope: bool = False
    """Whether it gives a decision on these tasks, where the run asked about tasks like them."""
    budget: float | None = None
    """The budget that it takes, if the run's own would not cover it."""
    command: str | None = None


def next_step(run: Run, comparisons: Sequence[Comparison]) -> NextStep | None:
    """The further trials to recommend for an undecided run.

    None if every arm is decided, or if no further trial can mend the run.
    """
    open_arms = [each for each in comparisons if each.decision.choice == "undecided"]
    if not open_arms:
        return None
    errors = sum(trial.status == "error" for trial in run.trials)
    missing = max(0, run.planned - len(run.trials))
    is_invalid = [each.in_scope().verdict == "invalid" for each in open_arms]
    is_held_back = any(is_invalid) or any(each.awaits_retries for each in open_arms)
    may_mend = errors > sum(trial.reason in BROKEN_TASK_REASONS for trial in run.trials)
    if missing or any(map(is_cut_short, run.trials)) or (may_mend and is_held_back):
        return _step(run, "resume", missing + errors, run.arms, (missing + errors) / len(run.arms))
    open_arms = [each for each, invalid in zip(open_arms, is_invalid, strict=True) if not invalid]
    if not open_arms:
        return None
    return _further_rounds(run, open_arms) or _extension(run, open_arms)


def _further_rounds(run: Run, open_arms: Sequence[Comparison]) -> NextStep | None:
    """The step of adding rounds of attempts to an imported run.

    None unless the variation between its rounds is all that keeps the arms undecided.
    """
    if not has_rounds_apart(run):
        return None
    together = compare(replace(run, metadata={**run.metadata, "imported_from": None}))
    names = {each.arm for each in open_arms}
    if any(each.arm in names and each.decision.choice == "undecided" for each in together):
        return None
    trials, wanted = trials_by_arm(copies_as_attempts(run)), []
    for each in open_arms:
        pairs = list(paired(scored(trials[each.arm]), scored(trials[each.control])).values())
        wanted.append(more_rounds(pairs, len(run.arms) - 1, run.margin, MOST_MORE_ATTEMPTS))
    more = max(each or MOST_MORE_ATTEMPTS for each in wanted)
    tasks = {trial.task for side in trials.values() for trial in side}
    return replace(_step(run, "attempts", more, run.arms, more * len(tasks)), is_enough=all(wanted))


def _extension(run: Run, open_arms: Sequence[Comparison]) -> NextStep:
    trials, sequence = trials_by_arm(copies_as_attempts(run)), sequence_of(run)
    terms, tasks_wanted, attempts_wanted = (len(run.arms) - 1, run.margin), 1.0, 1.0
    for each in open_arms:
        pairs = paired(scored(trials[each.arm]), scored(trials[each.control]))
        evidence = attempt_pairs(list(pairs.values()))
        across = _growth(anytime_test(evidence.per_task, *terms), each)
        # After a run of fixed size only the new tasks are tested, so they must do on their own.
        tasks_wanted = max(tasks_wanted, len(pairs) * (_RESERVE * across - bool(sequence)))
        within = _growth(evidence.anytime_test(*terms), each)
        attempts_wanted = max(attempts_wanted, run.attempts * (_RESERVE * within - 1))

    had = tasks_had(run)
    left = max(0, run.metadata.get(TASKS_AVAILABLE, had) - had)
    wanted = rounded_up(min(tasks_wanted, 1e6)) or 1
    are_copies = any(each.attempts_are_copies for each in open_arms)
    is_wide = run.scope == "similar_tasks"
    attempts_help = not are_copies and (not is_wide or _is_open_on_these_tasks(run, open_arms))
    if left and (not attempts_help or (is_wide and left >= wanted / 2)):
        more = min(wanted, left)
        step = _step(run, "tasks", more, _arms_to_run(run, in_rounds=False), more * run.attempts)
        return replace(step, is_enough=left >= wanted, changes_scope=not is_wide)
    if not attempts_help:
        return _step(run, "new_tasks", wanted, run.arms, wanted * run.attempts)
    more = math.ceil(min(attempts_wanted, MOST_MORE_ATTEMPTS))
    # A task that repeats another gets no more attempts, but those that an extension left out do.
    distinct = {trial.task for side in trials.values() for trial in side}
    distinct.update(sequence.left_out if sequence else ())
    step = _step(run, "attempts", more, _arms_to_run(run, in_rounds=True), more * len(distinct))
    return replace(step, is_enough=attempts_wanted <= more, changes_scope=is_wide)


def _is_open_on_these_tasks(run: Run, open_arms: Sequence[Comparison]) -> bool:
    """Whether any of these arms is also undecided in the narrower scope, `these_tasks`.

    If none is, more attempts would add nothing.
    """
    narrower = open_arms
    if run.attempts > 1:
        narrower = compare(replace(run, metadata={**run.metadata, "scope": "these_tasks"}))
    names = {each.arm for each in open_arms}
    return any(each.arm in names and each.decision.choice == "undecided" for each in narrower)


def _arms_to_run(run: Run, *, in_rounds: bool) -> Sequence[str]:
    """The arms of an extension: all, less those already decided if it continues the same test."""
    if not (sequence := sequence_of(run)) or sequence.in_rounds != in_rounds:
        return run.arms
    return [run.arms[0], *(arm for arm, reading in replay(run).items() if not reading.is_decided)]


def _growth(test: AnytimeTest, each: Comparison) -> float:
    """How many times as much evidence it takes, if the rest turns out like this."""
    more = test.more_tasks(is_cheaper=looks_cheaper(each.price_ratio))
    # If the passes suffice already, the doubt is in the price, which also needs more trials.
    return 1 + more / test.tasks if more >= 1 else 2.0


def _step(
    run: Run,
    kind: Kind,
    amount: int,
    arms: Sequence[str],
    trials_each: float,
) -> NextStep:
    by_arm = trials_by_arm(run)
    sides: list[list[Trial]] = [scored(by_arm[arm]) for arm in arms]
    is_priced = all(side and all(t.cost_usd is not None for t in side) for side in sides)
    usd = tokens = 0.0
    for side in filter(None, sides):
        costs = (cost for t in side for cost in (t.cost_usd, t.judge_cost_usd, t.user_cost_usd))
        usd += sum(filter(None, costs)) / len(side)
        tokens += sum(trial.tokens.total for trial in side) / len(side)
    trials = round(trials_each * len(arms))
    price = usd * trials_each if is_priced else None
    step = NextStep(kind, amount, trials, price, round(tokens * trials_each))
    return replace(step, budget=_budget_for(step, run))


def _budget_for(step: NextStep, run: Run) -> float | None:
    budget, sequence = run.metadata.get("budget"), sequence_of(run)
    if budget is None or not step.usd or step.kind == "new_tasks":
        return None
    # Tasks that are tested on their own start a new account. Any other step continues this one.
    starts_anew = step.kind == "tasks" and (not sequence or sequence.in_rounds)
    spent = 0.0 if starts_anew else run.spent_usd or 0.0
    if spent + step.usd <= budget and run.stopped != "budget":
        return None
    cents = rounded_up(100 * (spent + _BUDGET_RESERVE * step.usd)) or 0
    return max(cents / 100, float(budget))
