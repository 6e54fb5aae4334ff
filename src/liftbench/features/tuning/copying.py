"""Notices when a rewritten text has taken an answer, or a question, from the tasks.

A telling answer, such as K-41, may not appear at all. A plain one, such as 2 or a label that many
tasks share, may be needed in an honest text. It is a copy only beside words of its own question,
or where it is nearly every task's answer and the text says to reply with it.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from liftbench.core.task import Task
from liftbench.features.tuning.split import said_by_user
from liftbench.replies.typography import fold
from liftbench.state.world import State

Words = tuple[str, ...]
_FIELDS_WITH_ANSWERS = ("target", "answer", "phrase", "equals", "contains", "parameters")
_WORD = re.compile(r"\w+(?:[.,]\d+)*")
_NAME = re.compile(r"(?<=[^.!?\s] )[A-Z]\w+|\b[^\W\d]+\d\w*|\d{4,}")
_QUOTED_WORDS = 8
"""So many words in a row from a question or a long answer are a quotation."""
_RARE = 2
"""A word or quotation in more tasks than this is their common wording, and not one task's own."""
_WORDS_OF_A_LABEL = 3
_NEARLY_ALL = 0.75
_EVERYDAY = re.compile(r".?.?|\d{3}|\d0*|yes|not|none|null|true|false|and|the|all|one")
_OF_REPLYING = frozenset({"answer", "reply", "respond", "say", "output", "guess"})


def _words(text: str) -> Words:
    return tuple(word.replace(",", "") for word in _WORD.findall(fold(text)))


def _runs(words: Words, size: int) -> Iterator[Words]:
    return (words[start : start + size] for start in range(len(words) - size + 1))


def _phrases(words: Words) -> set[Words]:
    return {run for size in range(1, _QUOTED_WORDS + 1) for run in _runs(words, size)}


@dataclass(frozen=True)
class _OwnWords:
    """The words that only one task's question has."""

    every: frozenset[str]
    names: frozenset[str]

    def are_in(self, words: Words) -> bool:
        """Whether `words` has one of this question's names, or at least two of its own words.

        One is not enough: among a few questions, many an ordinary word is in only one.
        """
        return not self.names.isdisjoint(words) or len(self.every.intersection(words)) > 1


class CopyCheck:
    """Finds words that a rewritten text has copied from a task's question or answer.

    It reads the training, validation and sealed tasks, as a tool's result in training can hold any
    task's answer.
    """

    def __init__(self, tasks: Sequence[Task], known_texts: Iterable[str]) -> None:
        """What `known_texts` already say, such as a tool's name, may be said again."""
        known = {phrase for text in known_texts for phrase in _phrases(_words(text))}
        texts = ["\n".join([task.prompt, *said_by_user(task)]) for task in tasks]
        questions = list(map(_words, texts))
        answers = [{*filter(None, map(_words, _answers_of(task)))} for task in tasks]
        quotes = Counter(run for words in questions for run in {*_runs(words, _QUOTED_WORDS)})
        in_questions = Counter(word for words in questions for word in {*words})
        uses = Counter(answer for each in answers for answer in each)

        def is_plain(answer: Words) -> bool:
            is_common = uses[answer] > _RARE or min(in_questions[w] for w in answer) > _RARE
            is_label = is_common and len(answer) <= _WORDS_OF_A_LABEL
            return is_label or bool(_EVERYDAY.fullmatch("".join(answer)))

        def is_own(word: str) -> bool:
            is_small_word = word.isalpha() and len(word) <= 3
            return in_questions[word] == 1 and (word,) not in known and not is_small_word

        self._forbidden = {run for run, tasks in quotes.items() if tasks <= _RARE}
        self._plain: dict[Words, list[_OwnWords]] = {}
        for text, question, own_answers in zip(texts, questions, answers, strict=True):
            names = _words(" ".join(_NAME.findall(text)))
            for answer in own_answers:
                if is_plain(answer):
                    own = frozenset(filter(is_own, question)) - {*answer}
                    self._plain.setdefault(answer, []).append(_OwnWords(own, own & {*names}))
                else:
                    self._forbidden.update(_runs(answer, min(len(answer), _QUOTED_WORDS)))
        self._forbidden -= known
        self._of_nearly_all = {a for a, n in uses.items() if n > _NEARLY_ALL * len(tasks)} - known

    def copied(self, text: str) -> str | None:
        """Words of the text that it has taken from a task, if there are any."""
        if found := _phrases(_words(text)) & self._forbidden:
            return " ".join(min(found))
        for words in map(_words, re.split(r"\n|(?<=[.;])\s", text)):
            for answer in sorted(_phrases(words) & self._plain.keys()):
                is_dictated = answer in self._of_nearly_all and _OF_REPLYING.intersection(words)
                if is_dictated or any(own.are_in(words) for own in self._plain[answer]):
                    return " ".join(answer)
        return None


def _answers_of(task: Task) -> Iterator[str]:
    yield from _in_grader(task.grader, is_answer=False)
    if isinstance(task.world, State):  # Its `reference` only repeats the grader, or says "Done."
        calls = [dict(call.arguments) for call in task.world.reference.calls]
        yield from _in_grader(calls, is_answer=True)
        return
    reference = task.reference or ""
    with suppress(ValueError, RecursionError):  # A tool call, of which only the values are answers.
        if isinstance(parsed := json.loads(reference), dict | list):
            yield from _in_grader(parsed, is_answer=True)
            return
    lines = reference.removeprefix("Answer: ").splitlines()
    if len(lines) > 1:  # A patch or a program, whose short lines any text might have.
        lines = [line for line in lines if len(_words(line)) > _WORDS_OF_A_LABEL]
    yield from lines


def _in_grader(value: Any, *, is_answer: bool) -> Iterator[str]:
    if is_dataclass(value):
        for each in fields(value):
            holds_answers = each.name in _FIELDS_WITH_ANSWERS
            yield from _in_grader(getattr(value, each.name), is_answer=holds_answers)
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _in_grader(item, is_answer=is_answer)
    elif is_answer and not isinstance(value, bool | None):
        yield str(value)
