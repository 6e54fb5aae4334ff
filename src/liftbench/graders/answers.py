"""Graders that compare a reply, or the file that stands in for it, with a known answer."""

import asyncio
import re
from dataclasses import dataclass
from fractions import Fraction

from liftbench.core.conversation import BETWEEN_REPLIES
from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.replies.choices import chosen_letter
from liftbench.replies.numbers import final_number
from liftbench.replies.phrases import is_answer, is_one_of_several, mentions, stated_answer
from liftbench.replies.retractions import admits_an_error, takes_back_text
from liftbench.replies.typography import fold, plain
from liftbench.worlds.files import ANSWER_FILE

_REGEX_SECONDS = 5.0
_LABEL = re.compile(r"(?:\(\?\w+\))?[^(]*[A-Za-z]{3}")
"""A pattern with a word before its group finds answers only, and not any number in a farewell."""
NO_ANSWER = Grade(False, "no_answer")
FILE_HINT = f"You may write the answer to {ANSWER_FILE} instead."


def verdict(passed: bool, extracted: str | None) -> Grade:
    return Grade(passed, None if passed else "wrong_answer", extracted and extracted[:500])


@dataclass(frozen=True)
class Number(Grader):
    """Passes if the reply's final number is the target, within the tolerances."""

    target: Fraction
    rtol: float = 0.0
    atol: float = 0.0

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (found := final_number(work.reply)):
            return NO_ANSWER
        if found.value == self.target:
            return verdict(True, found.text)
        values = [found.value]
        if found.is_percentage and self.target.denominator != 1:  # 25% answers both 25 and 0.25.
            values.append(found.value / 100)
        allowed = max(Fraction(str(self.atol)), Fraction(str(self.rtol)) * abs(self.target))
        return verdict(any(abs(value - self.target) <= allowed for value in values), found.text)


@dataclass(frozen=True)
class Exact(Grader):
    """Passes if the whole reply, or what it states as its answer, is the target."""

    target: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not work.reply.strip():
            return NO_ANSWER
        return verdict(is_answer(work.reply, self.target), stated_answer(work.reply))


@dataclass(frozen=True)
class Contains(Grader):
    """Passes if the reply holds the target as whole words: 3 is not in 1300, 3.5 or -3."""

    target: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not work.reply.strip():
            return NO_ANSWER
        passed = mentions(work.reply, self.target)
        return verdict(passed, fold(self.target) if passed else None)


@dataclass(frozen=True)
class Stated(Grader):
    """Passes if the stated answer holds the target, so that a list of candidates before it cannot."""

    target: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        stated = stated_answer(work.reply)
        if is_one_of_several(stated, self.target):
            return NO_ANSWER
        return await Contains(self.target).grade(Work(stated), grading)


@dataclass(frozen=True)
class AnyOf(Grader):
    """Passes if any of its graders does, for a question with several right answers."""

    graders: tuple[Grader, ...]

    async def grade(self, work: Work, grading: Grading) -> Grade:
        grades = [await grader.grade(work, grading) for grader in self.graders]
        return next((grade for grade in grades if grade.passed), grades[0])


@dataclass(frozen=True)
class AnyReply(Grader):
    """Grades each reply to a simulated user by itself, since the last is often only a farewell."""

    of_reply: Grader

    async def grade(self, work: Work, grading: Grading) -> Grade:
        first = self.of_reply.graders[0] if isinstance(self.of_reply, AnyOf) else self.of_reply
        grades = []
        for reply in reversed(work.reply.split(BETWEEN_REPLIES)):
            grades.append(grade := await self.of_reply.grade(Work(reply), grading))
            if _takes_back(reply, first, grade):
                break
        return max(grades, key=lambda grade: (grade.passed, grade.reason != "no_answer"))


def _takes_back(reply: str, grader: Grader, grade: Grade) -> bool:
    """Whether the reply retracts or replaces earlier answers, so that they no longer count."""
    match grader:
        case Number():
            stated = stated_answer(reply)
            is_marked = stated != reply.strip() or admits_an_error(reply)
            return is_marked and final_number(stated) is not None
        case Pattern() if grade.reason == "wrong_answer" and _LABEL.match(grader.pattern):
            return True
        case Exact() | Contains() | Stated() | Pattern() if grader.target:
            return takes_back_text(reply, grader.target)
    return False


@dataclass(frozen=True)
class Pattern(Grader):
    """Passes if the regex's first match, or its first group, equals the target.

    With no target, any match passes.
    """

    pattern: str
    target: str | None

    async def grade(self, work: Work, grading: Grading) -> Grade:
        grade = await self._match(work.reply, grading)
        # The pattern may be written for typographic characters, so the reply as it is comes first.
        if not grade.passed and (retyped := plain(work.reply)) != work.reply:
            second = await self._match(retyped, grading)
            return second if second.passed else grade
        return grade

    async def _match(self, reply: str, grading: Grading) -> Grade:
        import regex

        seconds = grading.timeout or _REGEX_SECONDS
        compiled = regex.compile(self.pattern, regex.IGNORECASE | regex.DOTALL)
        try:
            found = await asyncio.to_thread(compiled.search, reply, timeout=seconds)
        except TimeoutError:
            detail = f"regex_pattern took over {seconds:g} s on the reply"
            raise TrialError("grader_error", detail) from None
        if found is None:
            return NO_ANSWER
        answer = next((group for group in found.groups() if group is not None), found[0])
        return verdict(self.target is None or fold(answer) == fold(self.target), answer)


@dataclass(frozen=True)
class Choice(Grader):
    """Passes if the reply chooses the option with this letter."""

    letter: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        chosen = chosen_letter(work.reply)
        return NO_ANSWER if chosen is None else verdict(chosen == self.letter, chosen)


@dataclass(frozen=True)
class InReplyOrFile(Grader):
    """Grades the file of the world `AnswerFile` if it holds an answer, or else the reply."""

    of_reply: Grader

    def check(self) -> None:
        self.of_reply.check()

    async def grade(self, work: Work, grading: Grading) -> Grade:
        written = (work.files or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        if written.strip():
            grade = await self.of_reply.grade(Work(written), grading)
            if grade.reason != "no_answer":
                return grade
        return await self.of_reply.grade(Work(work.reply), grading)
