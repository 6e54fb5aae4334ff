"""How many independent attempts a task's attempts are worth, when some only repeat another.

A cache, or a model at temperature 0, gives one answer several times. Counting each as evidence
would turn one lucky answer into a verdict.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from liftbench.analysis.summaries import Pair, score_of
from liftbench.core.trial import Trial

_LONG_REPLY = 200
_MANY_TOKENS = 100
"""From these lengths on, a sampled model hardly ever writes the same thing twice."""
_ENOUGH_VARIETY = 0.15
"""Attempts at one task must differ at least this often, relative to how often the two arms do."""


class _Outline(NamedTuple):
    """The parts of a trial that a copy of it shares. Its time and its cost may well differ."""

    score: float
    reply: str
    output_tokens: int
    turns: int


def independent_attempts(pairs: Sequence[Pair]) -> list[tuple[float, float]]:
    """For each pair, the effective number of independent attempts in the arm and in the control."""
    between = _share_that_differ((map(score_of, a), map(score_of, c)) for a, c in pairs)
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    variety = [_variety(tasks) for tasks in sides]
    varies = [own > 0 and sum(variety) / 2 > _ENOUGH_VARIETY * between for own in variety]
    if not between:  # A run in which everything passes may have nothing but its prices to show.
        varies = [
            own or _prices_all_differ(tasks) for own, tasks in zip(varies, sides, strict=True)
        ]
    worths = []
    for tasks, does_vary in zip(sides, varies, strict=True):
        # An arm that passes everything, or nothing, cannot show variety in its outcomes.
        is_constant = len({score_of(trial) for trials in tasks for trial in trials}) == 1
        if does_vary or (is_constant and any(varies)):
            counts_tell = _token_counts_tell_trials_apart(tasks)
            ids = _telling_reply_ids(tasks)
            worths.append([_worth(trials, ids, counts_tell=counts_tell) for trials in tasks])
        else:
            worths.append([1.0] * len(tasks))
    return list(zip(*worths, strict=True))


def _outlines(trials: Sequence[Trial]) -> list[_Outline]:
    """Each trial's outline. One without output tokens takes those of an equal reply and score.

    Some caches report no usage for a copy.
    """
    used = {(score_of(t), t.reply): t.tokens.output for t in reversed(trials) if t.tokens.output}
    return [
        _Outline(
            score_of(t), t.reply, t.tokens.output or used.get((score_of(t), t.reply), 0), t.turns
        )
        for t in trials
    ]


def _share_that_differ(groups: Iterable[tuple[Iterable[float], Iterable[float]]]) -> float:
    """The mean chance that a value from the first of a group differs from one from the second."""
    shares = []
    for first, second in groups:
        ours, theirs = Counter(first), Counter(second)
        alike = sum(times * theirs[value] for value, times in ours.items())
        shares.append(1 - alike / ours.total() / theirs.total())
    return sum(shares) / len(shares)


def _variety(tasks: Sequence[Sequence[Trial]]) -> float:
    """The mean chance that two attempts at one task differ in any way."""
    shares = []
    for trials in tasks:
        if (attempts := len(trials)) > 1:
            alike = sum(n * (n - 1) for n in Counter(_outlines(trials)).values())
            shares.append(1 - alike / attempts / (attempts - 1))
    return sum(shares) / max(1, len(shares))


def _prices_all_differ(tasks: Sequence[Sequence[Trial]]) -> bool:
    """Whether most tasks' attempts each had a price of their own. A cache's copies would not."""
    prices = ([trial.tokens.total or trial.cost_usd for trial in trials] for trials in tasks)
    return sum(all(each) and len(set(each)) == len(each) > 1 for each in prices) > len(tasks) / 2


def _token_counts_tell_trials_apart(tasks: Sequence[Sequence[Trial]]) -> bool:
    """Whether the counts of output tokens vary enough to identify a reply.

    They do not if a limit, or a provider that reports no true usage, makes them all alike.
    """
    counts = {trial.tokens.output for trials in tasks for trial in trials}
    return len(counts) > min(len(tasks) / 2, 20)


def _telling_reply_ids(tasks: Sequence[Sequence[Trial]]) -> set[str]:
    """The reply ids that identify one reply, so that a second trial with such an id is a copy.

    Some endpoints give all replies one id, or all those of one second. Such an id is left out. It
    is known by coming with different contents, or in most tasks, which a replayed one does not.
    """
    marks: defaultdict[str, set[str]] = defaultdict(set)
    tasks_with: Counter[str] = Counter()
    for trials in tasks:
        own = {t.reply_id: t.reply_id.partition(".")[0] for t in trials if t.reply_id}
        tasks_with.update({*own.values()})
        for mark, providers_id in own.items():
            marks[providers_id].add(mark)
    most = max(1, len(tasks) / 2)
    return {min(own) for each, own in marks.items() if len(own) == 1 and tasks_with[each] <= most}


def _worth(trials: Sequence[Trial], telling_ids: Collection[str], *, counts_tell: bool) -> float:
    """How many independent attempts these are worth, by Kish's effective sample size.

    Short answers can be alike by chance, so they count as copies only if their ids match.
    """
    ids = [trial.reply_id if trial.reply_id in telling_ids else None for trial in trials]
    long = [
        each
        if len(each.reply) >= _LONG_REPLY or (counts_tell and each.output_tokens >= _MANY_TOKENS)
        else None
        for each in _outlines(trials)
    ]
    both = (each for each in zip(ids, long, strict=True) if all(each))
    alike = _pairs_alike(ids) + _pairs_alike(long) - _pairs_alike(both)
    return len(trials) ** 2 / (len(trials) + alike)


def _pairs_alike(values: Iterable[Hashable]) -> int:
    """The number of ordered pairs of equal values. None is equal to nothing."""
    return sum(n * (n - 1) for n in Counter(filter(None, values)).values())
