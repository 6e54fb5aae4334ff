"""Finds a judge's verdict in its opinion."""

import re
from collections.abc import Sequence

from liftbench.replies.thinking import without_thinking
from liftbench.replies.typography import plain

_DECORATION = re.compile(r"[*`#]|\\(?:boxed|text\w{0,2})\{|(?<!\w)_+|_+(?!\w)")
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)\w*[ \t]*$", re.MULTILINE)


def verdict_in(opinion: str, label: str, words: Sequence[str], judged: str = "") -> str | None:
    """One of `words`, as in "VERDICT: PASS". None if the judge gave none, or wavered.

    `judged` is the text that the judge was shown. A verdict that it quotes from there is not its own.
    """
    text = _DECORATION.sub("", _FENCE.sub("", plain(without_thinking(opinion)))).strip()
    word = rf"({'|'.join(words)})(?:e?[ds])?\b(?!\W{{0,3}}(?:or\b|[/|]))"
    labelled = re.compile(
        rf"(?:(?<![\w\"']){label}(?: is)?|\"{label}\"|<{label}>)\W{{0,12}}{word}", re.IGNORECASE
    )
    alone = re.compile(rf"\W*{word}\W*", re.IGNORECASE)
    lines = [line for line in text.split("\n") if line.strip() and line.lstrip()[0] != ">"]
    if not lines:
        return None
    # The last line is where the judge was told to put it, and where it ends up after second thoughts.
    last = lines[-1][-200:]
    closing = [each for each in labelled.finditer(last) if not re.search(r"\w", last[each.end() :])]
    if found := (closing[-1] if closing else alone.fullmatch(last)):
        return found[1].lower()
    if labelled.search(judged):
        found = labelled.match(lines[0])
        return found[1].lower() if found else None
    own = "\n".join(lines)
    given = {each[1].lower() for each in labelled.finditer(own) if _opens_sentence(each)}
    if not given and (found := alone.fullmatch(lines[0][:200])):
        return found[1].lower()
    return given.pop() if len(given) == 1 else None


def _opens_sentence(found: re.Match[str]) -> bool:
    """Whether the verdict opens its sentence, unlike that in "I cannot give VERDICT: PASS"."""
    before = found.string[max(found.start() - 40, 0) : found.start()]
    lead = r"(?:\A|[\n.!{,>:])\W*(?:(?:so|my|the|final|overall) ){0,3}\Z"
    return re.search(lead, before, re.IGNORECASE) is not None
