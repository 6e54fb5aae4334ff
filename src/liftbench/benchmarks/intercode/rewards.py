"""InterCode's arithmetic. The makers get the same from scikit-learn and SciPy."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from sortedcontainers import SortedList

_WORD = re.compile(r"\b\w\w+\b")
_RARE = 1 + math.log(3 / 2)  # The smoothed weight of a word that only one of two texts has.


def similarity(first: str, second: str) -> float:
    """The cosine of their TF-IDF vectors."""
    ours, theirs = (Counter(_WORD.findall(text.lower())) for text in (first, second))
    if not (ours and theirs):
        return float(first == second)

    def length(words: Counter[str], other: Counter[str]) -> float:
        return math.hypot(*(n if word in other else n * _RARE for word, n in words.items()))

    shared = sum(n * theirs[word] for word, n in ours.items())
    return shared / (length(ours, theirs) * length(theirs, ours))


def bash_parts(
    changes: Mapping[str, str], wanted: Mapping[str, str], output: str, wanted_output: str
) -> dict[str, float]:
    """The parts of the Bash reward. A change is git's status and path, with a new file's hash."""
    both_new = [each for each in changes.keys() & wanted.keys() if each.startswith(("A ", "?? "))]
    alike = [changes[each] == wanted[each] for each in both_new] or [True]
    shares = {
        "paths": 1 - math.erf(len(changes.keys() ^ wanted.keys())),
        "contents": sum(alike) / len(alike),
        "output": similarity(output, wanted_output),
    }
    return {part: round(0.33 * share, 2) for part, share in shares.items()}


def sql_reward(rows: Sequence[str], wanted: Sequence[str]) -> float:
    shared, union = Counter(rows) & Counter(wanted), Counter(rows) | Counter(wanted)
    if not union:
        return 1.0
    overlap = shared.total() / union.total()
    tau = _kendall_tau(_first_of(rows, shared.copy()), _first_of(wanted, shared.copy()))
    return overlap if tau is None else round(tau * overlap, 2)


def _first_of(rows: Sequence[str], left: Counter[str]) -> list[str]:
    kept = []
    for row in rows:
        if left[row]:
            left[row] -= 1
            kept.append(row)
    return kept


def _tied(values: Iterable[Hashable]) -> int:
    return sum(math.comb(n, 2) for n in Counter(values).values())


def _kendall_tau(first: Sequence[str], second: Sequence[str]) -> float | None:
    """Tau-b of two orders of the same rows. None where all are alike."""
    if not (untied := math.comb(len(first), 2) - _tied(first)):
        return None
    pairs, seen, discordant = sorted(zip(first, second, strict=True)), SortedList(), 0
    for _, value in pairs:
        discordant += len(seen) - seen.bisect_right(value)
        seen.add(value)
    return (untied - _tied(second) + _tied(pairs) - 2 * discordant) / untied
