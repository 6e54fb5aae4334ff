"""Lets an agent answer in a file as well as in its reply."""

from dataclasses import dataclass

from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.worlds.files import ANSWER_FILE

FILE_HINT = f"You may write the answer to {ANSWER_FILE} instead."


@dataclass(frozen=True)
class InReplyOrFile(Grader):
    """Goes with the world `AnswerFile`. The file counts if it holds an answer, else the reply."""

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
