"""The filters that need only a draft's text. None of them calls a model or a tool."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from liftbench.core.tool import Tool
from liftbench.features.generation.drafts import Draft, UnfitDraftError
from liftbench.replies.phrases import mentions

_SAME_WORDS = 0.8
"""Two questions about the same names and numbers are one if they share this much of their words."""
_ECHOED_WORDS = 5
_LEAST_ECHOED_CONTENT = 3
_FILLERS = frozenset(
    """a all an and any are as at be by can could do does each for from give has have how i if in is
    it its me my of on or our please tell that the their there this to us was we were what which who
    will with would you your""".split()  # noqa: SIM905
)
_EASY_ANSWERS = frozenset({"yes", "no", "true", "false", "none", "null", "unknown", "0", "1"})
_TIMES_THE_SAME_ANSWER = 2
_MOVING_DATE = re.compile(
    r"\b(?:today|yesterday|tomorrow|right now|(?:this|last|next|past) (?:\d+ )?"
    r"(?:hour|day|week|month|quarter|year)s?(?! of| in)|(?:day|week|month|year)s? ago)\b",
    re.IGNORECASE,
)
_CLOCK_OR_CHANCE = re.compile(
    r"'now'|\bcurrent_(?:date|time|timestamp)\b|\b(?:now|random|randomblob|gen_random_uuid)\s*\("
    r"|\b(?:date|time|datetime|julianday|unixepoch)\s*\(\s*\)",
    re.IGNORECASE,
)
_SQL_VALUE = re.compile(r"'(?:[^']|'')*'|\b\d+\b")
_JSON_KEY = re.compile(r'"[^"]*"\s*:')


def refuse_duplicate(draft: Draft, earlier: Iterable[Draft]) -> None:
    words, particulars = _content(draft.question), _particulars(draft.question)
    for other in earlier:
        theirs = _content(other.question)
        is_worded_alike = len(words & theirs) >= _SAME_WORDS * len(words | theirs)
        is_same = is_worded_alike and particulars == _particulars(other.question)
        if (is_same and not _are_told_apart(draft, other)) or (
            draft.solution and draft.solution == other.solution
        ):
            raise UnfitDraftError("duplicate", f"it repeats {other.question!r}")


def _are_told_apart(draft: Draft, other: Draft) -> bool:
    """Whether two drafts differ both in their words and in their answers.

    One word, as in "the most" and "the least", can make another question with another answer.
    """
    is_reworded = _content(draft.question) != _content(other.question)
    return is_reworded and draft.row.get("answer") != other.row.get("answer")


def refuse_echo(question: str, tools: Sequence[Tool]) -> None:
    """Refuses a question that names a tool, or quotes from a tool's description.

    A task in a tool's own words would flatter that tool's name and description.
    """
    spaced = f" {' '.join(_words(question))} "
    for tool in tools:
        if _names(question, spaced, tool.name):
            raise UnfitDraftError("echoes a tool", f"it names {tool.name}")
        if shared := [each for each in _phrases(tool.description) if f" {each} " in spaced]:
            raise UnfitDraftError("echoes a tool", f"'{shared[0]}' is from {tool.name}")


def _names(question: str, spaced: str, tool: str) -> bool:
    """Whether the question names the tool. `spaced` is the question's words between spaces.

    A name of one word, such as `refund`, counts only where it is used as a tool's, since it is also
    what anybody would call the thing.
    """
    if len(parts := _words(tool)) > 1:
        return f" {' '.join(parts)} " in spaced
    name = re.escape(tool)
    as_a_tool = (
        rf"`{name}`|\b{name}\(|\b{name}\W? (?:tool|function)\b|\b(?:tool|use|call) \W?{name}\b"
    )
    return re.search(as_a_tool, question, re.IGNORECASE) is not None


def _phrases(text: str) -> list[str]:
    """Each run of a few words in the text, or all of a shorter text, unless mostly filler."""
    words = _words(text)
    starts = range(max(1, len(words) - _ECHOED_WORDS + 1))
    runs = (words[start : start + _ECHOED_WORDS] for start in starts)
    return [" ".join(run) for run in runs if len({*run} - _FILLERS) >= _LEAST_ECHOED_CONTENT]


def refuse_unstable(question: str, sql: Iterable[str]) -> None:
    for pattern, text in ((_MOVING_DATE, question), (_CLOCK_OR_CHANCE, " ".join(sql))):
        if found := pattern.search(text):
            raise UnfitDraftError("unstable", f"it depends on {found[0].rstrip('(')}")


def refuse_easy_answer(draft: Draft, earlier: Iterable[Draft]) -> None:
    answer = str(draft.row["answer"])
    if answer.casefold().rstrip(".") in _EASY_ANSWERS:
        raise UnfitDraftError("guessable", f"anybody would try {answer!r}")
    if mentions(draft.question, answer):
        raise UnfitDraftError("guessable", "the question holds its answer")
    if sum(each.row.get("answer") == answer for each in earlier) >= _TIMES_THE_SAME_ANSWER:
        raise UnfitDraftError("guessable", f"{answer!r} already answers other tasks")


def refuse_one_step(question: str, steps: Sequence[str] | Sequence[Mapping[str, Any]]) -> None:
    """A change must need a second write, or something that has to be looked up in the data.

    `steps` are its SQL statements, or its edits to files.
    """
    step, *others = steps
    if isinstance(step, str):
        values = _SQL_VALUE.findall(step)
        reads = re.search(r"\bselect\b", _SQL_VALUE.sub("", step), re.IGNORECASE)
    else:
        values = [_JSON_KEY.sub("", str(step.get("new") or step.get("file")))]
        reads = step.get("old")
    if not (others or reads) and {*_words(" ".join(values))} <= {*_words(question)}:
        raise UnfitDraftError("one step", "it is one write, and the question gives all its values")


def _words(text: str) -> list[str]:
    """The text's words in lower case. readQuery and read_query give the same words."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def _content(text: str) -> set[str]:
    return set(_words(text)) - _FILLERS


def _particulars(text: str) -> set[str]:
    """Numbers, and capitalised words within a sentence."""
    return set(re.findall(r"\d+|(?<=[a-z,] )[A-Z]\w+", text))
