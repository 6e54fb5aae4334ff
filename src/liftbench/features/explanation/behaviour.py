"""Tests each pattern in what the agents did, and makes a lead of those that the tests support."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from liftbench.features.explanation import wording
from liftbench.features.explanation.candidates import Candidate
from liftbench.features.explanation.chance import Test, above_zero, all_of
from liftbench.features.explanation.observations import Observations, Observed
from liftbench.features.explanation.patterns import CALLED, SKIPPED, Pattern
from liftbench.features.explanation.spread import Spread, mean_of
from liftbench.features.explanation.wording import WITH_PASSES
from liftbench.reports.leads import About, Lead, Tally

_NEARLY_ALWAYS, _CLEARLY_BETTER = 0.8, 0.25
_FEWEST_TRIALS, _LEAST_SHARE = 2, 0.1
"""A fault that passes no test is still worth its count if it is this common in some arm."""
_WEIGHT_OF_A_TRIAL = 0.2
"""Against a pass that is lost, what it weighs that a trial shows the pattern at all."""
_WEIGHT_UNTESTED = 0.5
_MOST_ARMS_NAMED = 3


@dataclass(frozen=True)
class Difference:
    """The claim that `arm` shows a pattern more often than `other`."""

    arm: str
    other: str
    test: Test
    is_gain: bool = False


@dataclass(frozen=True)
class Tested:
    """A pattern with its statistical tests: of differences between arms, and of failure."""

    pattern: Pattern
    differences: Sequence[Difference]
    of_failure: Sequence[Test]


def tested_patterns(seen: Observations) -> Iterator[Tested]:
    """Yields each pattern that some trial shows, with its statistical tests.

    Each `Spread` is dropped once it is tested, since a large run has many and each is large.
    """
    patterns = {pattern for each in seen.patterns.values() for pattern in each}
    patterns |= {Pattern(SKIPPED, each.subject) for each in patterns if each.kind == CALLED}
    for pattern in sorted(patterns):
        if (spread := Spread(seen, pattern)).arms:
            yield Tested(pattern, list(_differences(spread)), list(spread.tests_of_failure()))


def _differences(spread: Spread) -> Iterator[Difference]:
    seen, (kind, tool) = spread.seen, spread.pattern
    for arm in spread.arms:
        for other in seen.references(arm):
            if kind == SKIPPED and tool not in seen.tools[other]:
                continue
            if not (test := spread.more_than_in(arm, other)):
                continue
            if kind not in (CALLED, SKIPPED):
                yield Difference(arm, other, test)
                continue
            gaps = spread.gaps(arm, other)[0]
            is_gain = sum(gaps.values()) > 0
            is_own_tool = kind == CALLED and tool not in seen.tools[other]
            can_explain = not is_gain or (is_own_tool and seen.has_verdict(arm, other))
            if can_explain and _fits_own_trials(spread, arm, is_gain=is_gain):
                leaning = {task: gap if is_gain else -gap for task, gap in gaps.items()}
                outcome = above_zero(leaning, seen.group_of).two_sided()
                ahead, behind = (arm, other) if is_gain else (other, arm)
                pairs = seen.pairs(ahead, behind, gaps)
                outcome = seen.with_rounds(outcome, pairs, lambda each: each.score)
                yield Difference(arm, other, all_of(test, outcome), is_gain)


def _fits_own_trials(spread: Spread, arm: str, *, is_gain: bool) -> bool:
    """Whether the arm's own trials agree that the pattern explains its gain or loss.

    They do if nearly all show it or, for a loss, if those without it did clearly better. An arm may
    use a tool differently and lose for another reason.
    """
    tally = spread.tally(arm)
    if tally.showing >= _NEARLY_ALWAYS * tally.trials:
        return True
    others = [each for split in spread.splits(arm).values() for each in split.others]
    return not is_gain and mean_of(others) - mean_of(spread.showing(arm)) >= _CLEARLY_BETTER


def candidates_from(
    seen: Observations, tested: Tested, for_difference: float, for_failure: float
) -> Iterator[Candidate]:
    """Yields the candidate leads that a pattern's tests, or else its frequency, support.

    `for_difference` and `for_failure` are the p-values that a test of each sort must reach.
    """
    spread = Spread(seen, tested.pattern)
    is_linked = any(test.p <= for_failure for test in tested.of_failure)
    passed = (each for each in tested.differences if each.test.p <= for_difference)
    best = {each.arm: each for each in sorted(passed, key=lambda each: -each.test.p)}
    for each in best.values():
        yield _candidate(spread, "difference", each.arm, each.other, is_gain=each.is_gain)
    if best or not (is_linked or tested.pattern.kind not in (CALLED, SKIPPED)):
        return
    tallies = {arm: spread.tally(arm) for arm in spread.arms}
    arm = max(reversed(tallies), key=lambda arm: tallies[arm].showing / tallies[arm].trials)
    is_common = tallies[arm].showing >= max(_FEWEST_TRIALS, _LEAST_SHARE * tallies[arm].trials)
    if is_linked or is_common:
        other = next(iter(seen.references(arm)), None)
        yield _candidate(spread, "failure" if is_linked else "count", arm, other)


def _candidate(
    spread: Spread, about: About, arm: str, other: str | None, *, is_gain: bool = False
) -> Candidate:
    seen, pattern, showing = spread.seen, spread.pattern, spread.showing(arm)
    named = Pattern(WITH_PASSES, pattern.subject) if is_gain else pattern
    tool = wording.tool_of(pattern)
    # An arm without the tool cannot show its faults, so its count of none would only mislead.
    rivals = [other] if about == "difference" else list(seen.by_arm)
    able = (a for a in rivals if a and (a in spread.arms or _could_show(seen, a, pattern)))
    counts = {each: spread.tally(each) for each in (arm, *able)}
    own = counts[arm]
    sentences = [
        f"{wording.what_happened(named)} in {_shares(seen, pattern, counts, about)}.",
        _outcomes(seen, spread, counts, about, arm),
        _tasks_covered(spread, arm, other, is_gain=is_gain)
        if about == "difference" and other
        else "",
        _commonest_detail(showing, pattern),
    ]
    is_served = any(tool in server.get("tools", ()) for server in seen.record.servers(arm))
    is_never = pattern.kind == SKIPPED and own.showing == own.trials
    lead = Lead(
        "never_called" if is_never else named.kind,
        about,
        arm,
        tool,
        " ".join(filter(None, sentences)),
        # An imported run does not say which of its tools are a server's.
        wording.advice_on(named, is_served=is_served or seen.record.is_imported),
        counts,
    )
    at_stake = spread.passes_lost(arm, other) + _WEIGHT_OF_A_TRIAL * (own.showing + own.failed / 2)
    weight = wording.kind_of(named).weight * (_WEIGHT_UNTESTED if about == "count" else 1)
    return Candidate(lead, weight * at_stake / own.trials, showing, other, pattern)


def _could_show(seen: Observations, arm: str, pattern: Pattern) -> bool:
    if pattern.kind in ("limit", "unknown_tool"):
        return True
    return pattern.subject in seen.tools[arm] if pattern.subject else bool(seen.record.servers(arm))


def _shares(seen: Observations, pattern: Pattern, counts: Mapping[str, Tally], about: About) -> str:
    first, *rest = (
        f"{each.showing:,} of {each.trials:,}{' trials' * (not number)} of {seen.record.named(arm)}"
        for number, (arm, each) in enumerate(counts.items())
    )
    if about == "difference":
        return ", against ".join([first, *rest])
    if len(counts) > _MOST_ARMS_NAMED:
        showing = sum(each.showing for each in counts.values())
        return f"{showing:,} of {sum(each.trials for each in counts.values()):,} trials in all arms"
    # How often the arms call a tool is tested only together with the outcome.
    was_tested = pattern.kind not in (CALLED, SKIPPED)
    are_unequal = len({each.showing / each.trials for each in counts.values()}) > 1
    return " and ".join([first, *rest]) + ", a gap that may be chance" * (
        was_tested and are_unequal
    )


def _outcomes(
    seen: Observations, spread: Spread, counts: Mapping[str, Tally], about: About, arm: str
) -> str:
    arms = [arm] if about == "difference" else list(counts)
    failed = sum(counts[each].failed for each in arms)
    others = [each for a in arms for split in spread.splits(a).values() for each in split.others]
    words = f"Of those, {failed:,} failed"
    if others:
        words += (
            f", against {sum(each.has_failed for each in others):,} of the other {len(others):,}"
        )
    return f"{words}."


def _tasks_covered(spread: Spread, arm: str, other: str, *, is_gain: bool) -> str:
    ours, theirs = spread.seen.by_arm[arm], spread.seen.by_arm[other]
    sign = 1 if is_gain else -1
    tasks = [t for t in ours if t in theirs and sign * (mean_of(ours[t]) - mean_of(theirs[t])) > 0]
    if not (covered := sum(bool(spread.splits(arm)[task].showing) for task in tasks)):
        return ""
    labels = spread.seen.record.named
    did = f"{labels(arm)} did {'better' if is_gain else 'worse'} than {labels(other)}"
    return f"It shows in {covered:,} of the {len(tasks):,} tasks on which {did}." * (len(tasks) > 1)


def _commonest_detail(showing: Sequence[Observed], pattern: Pattern) -> str:
    marks = (each.marks.get(pattern) for each in showing)
    details = Counter(wording.one_line(mark.detail) for mark in marks if mark and mark.detail)
    return f"For example: {details.most_common(1)[0][0]}" if details else ""
