"""What the question benchmarks have in common."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Literal

from pydantic import Field

from liftbench.core.grading import Grader
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.graders.answers import Choice, InReplyOrFile
from liftbench.tasks import Options
from liftbench.tasks.rows import Row
from liftbench.worlds.files import AnswerFile

PICKS_A_LETTER = (
    "The agent sees all options and names a letter, where language models are usually scored by "
    "the likelihood of each option. The two scores differ."
)
_FORMAT = "End your reply with the letter of your choice on a line of its own, as: Answer: <letter>"


class MaterialOptions(Options):
    material: Literal["prompt", "files"] = Field(
        "prompt",
        description="`files` puts the task's material in a workspace instead, where the agent and "
        "its servers must look it up. That is not the makers' task.",
    )


def has(row: Row, column: str) -> bool:
    return row.values.get(column) not in (None, "")


def first_of(row: Row, *columns: str) -> str:
    """The text of the first of these columns that exists, as copies of a dataset differ."""
    return row.optional_text(next((each for each in columns if each in row.values), columns[0]))


def lettered(row: Row, options: Sequence[str]) -> str:
    if not 2 <= len(options) <= len(ascii_uppercase):
        raise row.error(f"a question needs 2 to 26 options, not {len(options)}")
    return "\n".join(f"({ascii_uppercase[n]}) {text.strip()}" for n, text in enumerate(options))


def answer_task(
    name: str, prompt: str, grader: Grader, reference: str, workspace: Workspace | None = None
) -> Task:
    """A task whose answer may be in the reply or in the answer file."""
    return Task(name, prompt, InReplyOrFile(grader), reference, AnswerFile(workspace=workspace))


def choice_task(row: Row, name: str, question: str, options: Sequence[str], right: int) -> Task:
    prompt = f"{question.strip()}\n\n{lettered(row, options)}\n\n{_FORMAT}"
    letter = ascii_uppercase[right]
    return answer_task(name, prompt, Choice(letter), f"Answer: {letter}")
