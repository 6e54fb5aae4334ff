"""Lets an agent answer in a file as well as in its reply."""

from dataclasses import dataclass

from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.sandbox import Sandbox
from liftbench.sandboxes import files

ANSWER_FILE = "answer.txt"
FILE_HINT = f"You may write the answer to {ANSWER_FILE} instead."


@dataclass(frozen=True)
class InReplyOrFile(Grader):
    """The file wins if it holds an answer."""

    of_reply: Grader

    captures_always = True

    def check(self) -> None:
        self.of_reply.check()

    async def capture(self, sandbox: Sandbox) -> bytes | None:
        outcome = await files.read_file(sandbox, ANSWER_FILE)
        return outcome.stdout if outcome.ok else b""

    async def grade(self, work: Work, grading: Grading) -> Grade:
        written = (work.files or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        if written.strip():
            grade = await self.of_reply.grade(Work(written), grading)
            if grade.reason != "no_answer":
                return grade
        return await self.of_reply.grade(Work(work.reply), grading)
