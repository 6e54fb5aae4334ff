"""BIG-Bench Hard, by Suzgun et al."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from liftbench.core.errors import UsageError
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.task import Task
from liftbench.graders.answers import NO_ANSWER, verdict
from liftbench.replies.choices import chosen_letter
from liftbench.replies.typography import plain
from liftbench.tasks import Benchmark, Card, Options
from liftbench.tasks.questions import answer_task
from liftbench.tasks.rows import Record, Row, read_records

_COLUMNS = ("input", "target")
_SUBSETS = tuple(
    """
    boolean_expressions causal_judgement date_understanding disambiguation_qa dyck_languages
    formal_fallacies geometric_shapes hyperbaton logical_deduction_five_objects
    logical_deduction_seven_objects logical_deduction_three_objects movie_recommendation
    multistep_arithmetic_two navigate object_counting penguins_in_a_table
    reasoning_about_colored_objects ruin_names salient_translation_error_detection snarks
    sports_understanding temporal_sequences tracking_shuffled_objects_five_objects
    tracking_shuffled_objects_seven_objects tracking_shuffled_objects_three_objects web_of_lies
    word_sorting
    """.split()  # noqa: SIM905
)
_FORMAT = 'Answer the last question step by step, and end with "So the answer is <answer>."'
# Without worked examples, the prompt has to say what form the answer takes.
_FORMS = {
    "dyck_languages": "Give only the missing brackets, with spaces between them.",
    "word_sorting": "Give the words with only spaces between them.",
    "multistep_arithmetic_two": "Give a number in digits.",
    "object_counting": "Give a number in digits.",
    "boolean_expressions": "Give True or False.",
    "sports_understanding": "Give yes or no.",
    "web_of_lies": "Give Yes or No.",
}
_AN_OPTION = "Give the option alone, or its letter in brackets if it has one."
_MARKER = re.compile(r"the answer is\b:?", re.IGNORECASE)
_OPTION = re.compile(r"\([A-Z]\)")


class BbhOptions(Options):
    examples: Literal["makers", "none"] = Field(
        "makers", description="`none` leaves out the three worked examples before each question."
    )


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    folder = path / "bbh" if (path / "bbh").is_dir() else path
    if not (found := sorted(folder.glob("*.json"))):
        raise UsageError(f"{path}: holds no task file, such as bbh/navigate.json")
    return found


def _subset(file: Path) -> str:
    """A file's subset: its folder's name, as on the hub, or else its own name."""
    return file.parent.name if file.parent.name in _SUBSETS else file.name.partition(".")[0]


def _examples(file: Path) -> Path:
    return file.absolute().parent.parent / "cot-prompts" / f"{_subset(file)}.txt"


def _read(path: Path) -> Iterator[Record]:
    for file in _files(path):
        shown = ""
        if _examples(file).is_file():  # A canary string stands above the dashes.
            shown = _examples(file).read_text("utf-8-sig").split("-----\n", 1)[-1].strip()
        for number, (place, row) in enumerate(read_records(file, _COLUMNS)):
            more = {"subset": _subset(file), "number": number, "examples": shown}
            yield place, {**row, **more} if isinstance(row, dict) else row


def _lacks(path: Path) -> str | None:
    if all(_examples(file).is_file() for file in _files(path)):
        return None
    return "This copy of BIG-Bench Hard has no cot-prompts folder, so no worked example is shown."


def _task(row: Row, options: BbhOptions) -> Task:
    subset, target = row.text("subset"), row.text("target").strip()
    question = f"Q: {row.text('input')}\n\n{_FORMAT}"
    if options.examples == "makers" and (examples := row.optional_text("examples")):
        prompt = f"{examples}\n\n{question}"
    else:
        prompt = f"{question} {_FORMS.get(subset, _AN_OPTION)}"
    name = f"bbh_{subset}_{row.text('number')}"
    return answer_task(name, prompt, Conclusion(target), f"So the answer is {target}.")


BBH = Benchmark(
    name="bigbench-hard",
    summary="6,511 reasoning puzzles of 27 kinds, graded by exact match",
    dataset="github:suzgunmirac/BIG-Bench-Hard@9ee07bd481feebf959a6b59d61ea57bdcf30964d",
    subset=_SUBSETS,
    columns=_COLUMNS,
    to_task=_task,
    read=_read,
    lacks=_lacks,
    options=BbhOptions,
    filters={"category": "subset"},
    card=Card(
        makers="Suzgun et al.",
        size="6,511 questions of 27 kinds",
        metric='Exact match of what follows the last "the answer is", after the makers\' three '
        "worked examples",
        licence="MIT",
        checked="On real rows: every target passes, and no empty answer does. The makers' 13,022 "
        "model outputs get all 54 of their published accuracies",
        departures=(
            "One sentence asks for the form of the answer, since a chat model does not simply "
            "continue the examples.",
            "Letter case, emphasis and quotes are ignored, and `B` or `(B) its text` is `(B)`.",
            "The rate is over all questions, where the makers average over the kinds.",
            "Three targets are malformed upstream, and are kept so.",
        ),
    ),
)


@dataclass(frozen=True)
class Conclusion(Grader):
    """Passes if what follows "the answer is" is the target.

    Brackets and spaces count, as one task needs them.
    """

    target: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        *reasons, ending = _MARKER.split(re.sub(r"[*`]", "", plain(work.reply)))
        ending = ending.strip()
        if not ending or (not reasons and "\n" in ending):
            return NO_ANSWER
        answer = ending.partition("\n")[0].strip().removesuffix(".").strip('"').removesuffix(".")
        if _OPTION.fullmatch(self.target) and (letter := chosen_letter(answer)):
            answer = f"({letter})"
        return verdict(answer.casefold() == plain(self.target).casefold(), answer)
