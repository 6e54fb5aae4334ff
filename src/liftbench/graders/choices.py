"""Grades the option that a reply chooses."""

from dataclasses import dataclass

from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.graders.answers import NO_ANSWER, verdict
from liftbench.replies.choices import chosen_letter


@dataclass(frozen=True)
class Choice(Grader):
    letter: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        chosen = chosen_letter(work.reply)
        return NO_ANSWER if chosen is None else verdict(chosen == self.letter, chosen)
