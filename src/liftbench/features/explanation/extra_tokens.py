"""Reports as a lead that one arm uses more tokens than another, and what it uses them for."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from liftbench.features.explanation.candidates import Candidate
from liftbench.features.explanation.chance import Test, above_zero
from liftbench.features.explanation.observations import Attempts, Observations, Observed
from liftbench.features.explanation.wording import one_line
from liftbench.reports.leads import Lead, Tally

_LEAST_RATIO = 1.2
_LEAST_PART = 0.1
_OF_A_DOUBLING, _MOST_DOUBLINGS = 0.025, 2
"""Extra tokens are mostly the effect of another pattern, so they rank below any that recurs."""
_PARTS = {
    "output": (
        "the model's own output",
        "Lower `effort`, or ask for shorter replies in the prompt.",
    ),
    "opening": (
        "a longer prompt and tool definitions, which every request repeats",
        "Offer fewer tools with `tools`, or shorten their descriptions; `liftbench tune` can do "
        "that while keeping the passes.",
    ),
    "turns": (
        "more requests, each of which repeats the prompt",
        "Let one call do what now takes several, and check that the provider's cache is in use.",
    ),
    "input": (
        "other input",
        "Run with `--profile`, which counts each part of the requests.",
    ),
    "results": (
        "results of {tool}",
        "Make {tool} return less. `liftbench tokens` prices other formats, and `render` tests one.",
    ),
}
Part = tuple[str, str | None]


def extra_tokens(seen: Observations) -> Iterator[tuple[Test, Candidate | None]]:
    """A test for each comparison, and its lead if the difference is large enough to matter."""
    control = seen.record.run.arms[0]
    for arm in seen.references(control) if control in seen.by_arm else ():
        ours, theirs = _counted(seen, arm), _counted(seen, control)
        pairs = {task: (ours[task], theirs[task]) for task in ours if task in theirs}
        more, less = arm, control
        if sum(_mean(a) - _mean(b) for a, b in pairs.values()) < 0:
            more, less, pairs = control, arm, {task: (b, a) for task, (a, b) in pairs.items()}
        signs = {t: (_mean(a) > _mean(b)) - (_mean(a) < _mean(b)) for t, (a, b) in pairs.items()}
        if pairs:
            test = above_zero(signs, seen.group_of).two_sided()
            test = seen.with_rounds(test, pairs.values(), _log_tokens)
            yield test, _candidate(seen, more, less, list(pairs.values()))


def _counted(seen: Observations, arm: str) -> dict[str, Attempts]:
    known = {
        t: [each for each in all_ if each.trial.known_tokens]
        for t, all_ in seen.by_arm[arm].items()
    }
    return {task: attempts for task, attempts in known.items() if attempts}


def _log_tokens(seen: Observed) -> float:
    """The logarithm of the trial's tokens, so that a few costly tasks do not outweigh the rest."""
    return math.log(seen.trial.tokens.total)


def _mean(attempts: Attempts) -> float:
    return sum(each.trial.tokens.total for each in attempts) / len(attempts)


def _candidate(
    seen: Observations, arm: str, other: str, pairs: Sequence[tuple[Attempts, Attempts]]
) -> Candidate | None:
    more, less = (fmean(_mean(pair[side]) for pair in pairs) for side in (0, 1))
    if more < _LEAST_RATIO * less:
        return None
    parts = sorted(_extra_by_part(pairs).items(), key=lambda item: -item[1])
    named = [
        f"{tokens:,.0f} went to {_PARTS[name][0].format(tool=one_line(tool or ''))}"
        for (name, tool), tokens in parts[:3]
        if tokens >= _LEAST_PART * (more - less)
    ]
    saved = -sum(min(0.0, tokens) for _, tokens in parts)
    if saved >= _LEAST_PART * (more - less):  # Without it, the parts would add up to too much.
        named.append(f"{saved:,.0f} were saved elsewhere")
    label, (name, tool) = seen.record.named, parts[0][0]
    summary = (
        f"{label(arm)} used {more / less:.1f} times the tokens of {label(other)}: {more:,.0f} "
        f"against {less:,.0f} a trial." + f" Of the extra, about {'; '.join(named)}." * bool(named)
    )
    turns = [fmean(each.trial.turns for pair in pairs for each in pair[side]) for side in (0, 1)]
    if name in ("input", "turns") and all(turns):
        summary += f" A trial made {turns[0]:,.1f} requests, against {turns[1]:,.1f}."
    above = [each for a, b in pairs for each in a if each.trial.tokens.total > _mean(b)]
    above.sort(key=lambda each: -each.trial.tokens.total)
    tally = Tally(len(seen.of_arm(arm)), len(above), sum(each.has_failed for each in above))
    advice = _PARTS[name][1].format(tool=one_line(tool or ""))
    if name == "input" and seen.record.is_imported:
        advice = "Compare the examples in the tool that ran them, as the file does not tell more."
    lead = Lead("extra_tokens", "difference", arm, tool, summary, advice, {arm: tally})
    return Candidate(
        lead, _OF_A_DOUBLING * min(_MOST_DOUBLINGS, math.log2(more / less)), above, other
    )


def _extra_by_part(pairs: Sequence[tuple[Attempts, Attempts]]) -> dict[Part, float]:
    """The costlier arm's mean extra tokens for one trial, in parts that add up to the whole."""
    extra: defaultdict[Part, float] = defaultdict(float)
    for ours, theirs in pairs:
        firsts = [each.first_request or 0 for each in (*ours, *theirs)]
        usual = fmean(firsts[len(ours) :]) if all(firsts) else None
        for sign, attempts in ((1, ours), (-1, theirs)):
            for each in attempts:
                for part, tokens in _parts_of(each, usual):
                    extra[part] += sign * tokens / len(attempts) / len(pairs)
    return extra


def _parts_of(seen: Observed, usual_request: float | None) -> Iterator[tuple[Part, float]]:
    """Splits a trial's tokens into output, turns, a larger opening, tool results and other input.

    `usual_request` is the size of the cheaper arm's first request, if both arms' are known.
    """
    tokens, turns = seen.trial.tokens, seen.trial.turns
    rest: float = tokens.total - tokens.output
    yield ("output", None), tokens.output
    if usual_request and seen.first_request:
        repeated = min(rest, seen.first_request * turns)
        as_usual = repeated * usual_request / seen.first_request
        yield from ((("turns", None), as_usual), (("opening", None), repeated - as_usual))
        rest -= repeated
    # Results are estimated from their bytes, and an agent may have cut them or dropped old ones.
    estimate = sum(seen.result_tokens.values())
    scale = min(1.0, rest / estimate) if estimate else 0.0
    yield from ((("results", tool), n * scale) for tool, n in seen.result_tokens.items())
    yield ("input", None), rest - estimate * scale
