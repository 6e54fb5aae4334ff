"""What InterCode's environments share: how rows are read, and how an answer is handed in."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from liftbench.core.errors import TrialError, UsageError
from liftbench.core.grading import Grade, Grading, ReferenceCheck, Work
from liftbench.core.text import shorten
from liftbench.graders.answers import InReplyOrFile
from liftbench.replies.code_blocks import programs
from liftbench.tasks import machines
from liftbench.tasks.rows import Record, read_records

SOURCE = "github:princeton-nlp/intercode@c3e46d827cfc9d4c704ec078f7abf9f41e3191d8"
MAKERS = "Yang, Prabhakar, Narasimhan and Yao, Princeton"
NO_FEEDBACK = (
    "The agent is not told its reward. The makers' agents see it after each of 10 turns and stop "
    "at 1, so published rates are higher."
)


def handed_in(reply: str) -> str:
    blocks = programs(reply)
    return textwrap.dedent(blocks[-1].code if blocks else reply).replace("\r\n", "\n").strip()


def grade_of(reward: float, answer: str, detail: str) -> Grade:
    if reward == 1:
        return Grade(True, extracted=shorten(answer, 2000))
    return Grade(False, "wrong_answer", shorten(answer, 2000), detail, score=max(reward, 0.0))


@dataclass(frozen=True)
class HandedIn(InReplyOrFile):
    """Grades the agent's commands or query by whether they give what the reference's give."""

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        try:
            grade = await self.grade(Work(reference), grading)
        except TrialError as error:
            if error.cause != "broken_task":
                raise
            return ReferenceCheck(str(error))
        return ReferenceCheck(None if grade.passed else f"two runs of it differ: {grade.detail}")


def reader(name: str, *folders: str) -> Callable[[Path], Iterator[Record]]:
    def read(path: Path) -> Iterator[Record]:
        folder = machines.within(path, *folders)
        found = sorted([*folder.glob(name), *folder.glob(f"{name}.gz")])
        if not (paths := found if path.is_dir() else [path]):
            raise UsageError(f"{folder}: there is no {name}")
        for each in paths:
            for number, (place, row) in enumerate(read_records(each, ("query", "gold"))):
                is_row = isinstance(row, dict) and any(row.values())
                yield place, {**row, "file": each, "number": number} if is_row else row

    return read
