"""Finds a run's leads: tests every pattern, holds back what chance explains, and ranks the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from liftbench.core.errors import UsageError
from liftbench.features.explanation.behaviour import candidates_from, tested_patterns
from liftbench.features.explanation.candidates import Candidate
from liftbench.features.explanation.chance import threshold
from liftbench.features.explanation.extra_tokens import extra_tokens
from liftbench.features.explanation.observations import Observations, Observed, observe
from liftbench.features.explanation.patterns import CALLED, SKIPPED
from liftbench.features.explanation.steps import course_of, parting_step
from liftbench.features.explanation.unused_tools import unused_tools
from liftbench.reports.leads import Example, Lead, Leads
from liftbench.reports.record import RunRecord

IN_A_REPORT = 3
_MOST_EXAMPLES = 3
_MOST_TRIALS_NAMED = 20
_MOSTLY = 0.8


def leads_for_report(record: RunRecord) -> Leads:
    try:
        return find_leads(observe(record, whole=False), IN_A_REPORT)
    except UsageError:  # A damaged log must not withhold the verdict. `explain` names the file.
        return find_leads(observe(RunRecord(record.run), whole=False), IN_A_REPORT)


def find_leads(seen: Observations, most: int | None = None) -> Leads:
    tested, of_tokens = list(tested_patterns(seen)), list(extra_tokens(seen))
    differences = [difference.test for each in tested for difference in each.differences]
    for_difference = threshold([*differences, *(test for test, _ in of_tokens)])
    for_failure = threshold(test for each in tested for test in each.of_failure)
    found = [each for test, each in of_tokens if each and test.p <= for_difference]
    held_back = sum(bool(each) for _, each in of_tokens) - len(found)
    for each in tested:
        own = list(candidates_from(seen, each, for_difference, for_failure))
        held_back += not own and each.pattern.kind not in (CALLED, SKIPPED)
        found += own
    for unused in unused_tools(seen):
        found = _added(unused, found)
    ranked = _distinct(sorted(found, key=lambda each: -each.strength))
    shown = [_with_examples(seen, each) for each in ranked[:most]]
    return Leads(shown, len(ranked) - len(shown), held_back, seen.tasks_read, seen.tasks)


def _added(new: Candidate, found: Sequence[Candidate]) -> list[Candidate]:
    """`found` with the new lead added, and without the leads that it replaces.

    The new lead ranks as high as the strongest of those.
    """
    kept, strength = [], new.strength
    for each in found:
        if each.pattern in new.replaces and each.lead.arm in new.lead.counts:
            strength = max(strength, each.strength)
        else:
            kept.append(each)
    return [*kept, replace(new, strength=strength)]


def _distinct(ranked: Sequence[Candidate]) -> list[Candidate]:
    kept: list[Candidate] = []
    for each in ranked:
        if not any(_repeats(each, earlier) for earlier in kept):
            kept.append(each)
    return kept


def _repeats(later: Candidate, earlier: Candidate) -> bool:
    """Whether the later lead adds nothing to the earlier one.

    For example, that a tool's use goes with failure is no news once a lead says what went wrong in
    those trials.
    """
    ours, theirs = later.lead, earlier.lead
    if ours.arm != theirs.arm:
        return False
    if ours.kind == theirs.kind and (
        ours.kind == "extra_tokens" or ours.tool == theirs.tool is not None
    ):
        return True
    if not (later.pattern and later.pattern.kind in (CALLED, SKIPPED) and earlier.pattern):
        return False
    is_gain = later.lead.kind == "tool_with_passes"
    at_stake = {each for each in later.showing if each.has_failed != is_gain}
    return len(at_stake.intersection(earlier.showing)) >= _MOSTLY * len(at_stake)


def _with_examples(seen: Observations, found: Candidate) -> Lead:
    """The candidate's lead, with the trials that show it and a few examples.

    The best example went the way that the lead says, beside a trial of its task that did not.
    """
    sign = -1 if found.lead.kind == "tool_with_passes" else 1
    is_of_outcomes = found.lead.kind != "extra_tokens"

    def contrast(pair: tuple[Observed, Observed | None]) -> tuple[float, float]:
        own, other = pair
        return (sign * (own.score - other.score) if other else 0, sign * own.score)

    pairs = [(each, _partner(seen, found, each, sign)) for each in found.showing]
    if is_of_outcomes:
        pairs.sort(key=contrast)
    trials = (own.trial for own, _ in pairs[:_MOST_TRIALS_NAMED])
    return replace(
        found.lead,
        trials=[f"{each.task}/{each.arm}/{each.attempt}" for each in trials],
        examples=list(islice(_examples(seen, found, pairs), _MOST_EXAMPLES)),
    )


def _partner(seen: Observations, found: Candidate, own: Observed, sign: int) -> Observed | None:
    arms = [arm for arm in (found.other, own.trial.arm) if arm]
    others = [each for arm in arms for each in seen.by_arm[arm].get(own.trial.task, ())]
    if found.lead.kind == "extra_tokens":
        return others[0]

    def fitness(each: Observed) -> tuple[bool, float]:
        return not (found.pattern and seen.shows(each, found.pattern)), sign * each.score

    return max((each for each in others if each is not own), key=fitness, default=None)


def _examples(
    seen: Observations, found: Candidate, pairs: Sequence[tuple[Observed, Observed | None]]
) -> Iterator[Example]:
    tasks = set()
    for own, other in pairs:
        if own.trial.task not in tasks:
            tasks.add(own.trial.task)
            mark = own.marks.get(found.pattern) if found.pattern else None
            example = example_of(seen.record, own, other, mark.step if mark else None)
            # They have parted at the latest where one shows the pattern and the other does not.
            if other and found.pattern not in other.marks and example.seen_at and example.parts_at:
                example = replace(example, parts_at=min(example.parts_at, example.seen_at))
            yield example


def example_of(
    record: RunRecord, own: Observed, other: Observed | None, step: int | None
) -> Example:
    trial = own.trial
    if not other:
        return Example(trial.task, trial.arm, trial.attempt, step)
    parts_at = None
    if trial.calls or other.trial.calls:
        parts_at = parting_step(*(course_of(record, each.trial).steps for each in (own, other)))
    beside = (other.trial.arm, other.trial.attempt)
    return Example(trial.task, trial.arm, trial.attempt, step, *beside, parts_at)
