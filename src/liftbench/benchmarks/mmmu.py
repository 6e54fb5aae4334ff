"""MMMU, by Yue et al."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase

from liftbench.core.errors import UsageError
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.task import Task
from liftbench.core.tool import Image
from liftbench.core.workspace import Workspace
from liftbench.graders.answers import FILE_HINT, NO_ANSWER, verdict
from liftbench.replies.choices import chosen_letter
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.attachments import row_images
from liftbench.tasks.questions import MaterialOptions, answer_task, has, lettered
from liftbench.tasks.rows import Record, Row, read_records

_COLUMNS = ("id", "question", "options", "answer", "question_type")
_SUBJECTS = tuple(
    """
    Accounting Agriculture Architecture_and_Engineering Art Art_Theory Basic_Medical_Science Biology
    Chemistry Clinical_Medicine Computer_Science Design Diagnostics_and_Laboratory_Medicine Economics
    Electronics Energy_and_Power Finance Geography History Literature Manage Marketing Materials Math
    Mechanical_Engineering Music Pharmacy Physics Psychology Public_Health Sociology
    """.split()  # noqa: SIM905
)
_MOST_IMAGES = 7
_LEADS = ("could be ", "so ", "is ", "thus ", "therefore ", "final ", "answer ", "result ")
_MARKS = ",.!?;:'"
_WORDS_OF_A_SHORT_REPLY = 5
_NUMBERS = (
    re.compile(r"-?\b\d{1,3}(?:,\d{3})+\b"),
    re.compile(r"-?\d+(?:\.\d+)?[eE][+-]?\d+"),
    re.compile(r"-?(?:\d+\.\d+|\.\d+|\d+\b)(?![eE][+-]?\d|[,\d])"),
)
# Looking for numbers takes time with the square of a row of digits.
_LAST_CHARACTERS = 5000


def _read(path: Path) -> Iterator[Record]:
    if not (files := sorted(path.glob("*/validation-*.parquet")) if path.is_dir() else [path]):
        raise UsageError(f"{path}: holds no file such as Art/validation-00000-of-00001.parquet")
    for file in files:
        for place, row in read_records(file, _COLUMNS):
            if isinstance(row, dict):  # An id is like validation_Art_Theory_7.
                row["subset"] = "_".join(str(row.get("id")).split("_")[1:-1])
            yield place, row


def _question(row: Row) -> Task:
    name, question = f"mmmu_{row.text('id').strip()}", row.text("question").strip()
    if (answer := row.text("answer").strip()) == "?":
        raise row.error("this answer is private; use the validation split")
    if row.text("question_type").strip() != "multiple-choice":
        targets = row.texts("answer") if answer.startswith(("['", '["')) else [answer]
        prompt = f"{question}\n\nReply with one word, number or phrase."
        return answer_task(name, prompt, ShortAnswer(tuple(targets)), targets[0])
    options = row.texts("options")
    prompt = f"{question}\n\n{lettered(row, options)}\n\nReply with the letter of your choice."
    if answer not in list(ascii_uppercase[: len(options)]):
        raise row.error(f"'answer' is {answer}, which is not the letter of an option")
    return answer_task(name, prompt, NamedOption(answer, tuple(options)), answer)


def _task(row: Row, options: MaterialOptions) -> Task:
    task = _question(row)
    images: dict[int, Image] = {
        number: image
        for number in range(1, _MOST_IMAGES + 1)
        if has(row, f"image_{number}")
        for image in row_images(row, f"image_{number}")
    }
    if not images:
        raise row.error("it has no image, in 'image_1' or after")
    if options.material == "prompt":
        order = ", ".join(f"<image {number}>" for number in images)
        note = f"The attached images are, in order: {order}.\n\n" if len(images) > 1 else ""
        return replace(task, prompt=note + task.prompt, images=tuple(images.values()))
    files = {
        f"image_{n}.{each.media_type.partition('/')[2]}": each.data for n, each in images.items()
    }
    note = f"The images are in your working directory: {', '.join(files)}."
    task = replace(task, prompt=f"{note}\n\n{task.prompt} {FILE_HINT}")
    return task.with_workspace(Workspace(files))


MMMU = Benchmark(
    name="mmmu",
    summary="900 college questions about images, in 30 subjects",
    dataset="MMMU/MMMU",
    subset=_SUBJECTS,
    split="validation",
    columns=_COLUMNS,
    to_task=_task,
    read=_read,
    options=MaterialOptions,
    filters={
        "difficulty": "topic_difficulty",
        "category": "subset",
        "tags": lambda row: row.texts("img_type"),
    },
    card=Card(
        makers="Yue et al.",
        size="900 questions, the validation split",
        metric="Accuracy. A choice is read from its letter or its text. An open answer must hold "
        "the phrase, or the number to two decimals",
        licence="Apache-2.0",
        checked="The grader on real rows: all 900 keys pass, and it reads 897 of 900 outputs of "
        "Qwen-VL as the makers' code does; the other 3 mark their letter. "
        "Questions and images on cases of our own only",
        needs=("A model that takes images. CLIs and commands need `material: files`",),
        departures=(
            "A reply that names no option fails, where the makers guess one at random.",
            "A letter that is marked as the answer outranks any other mention of an option.",
            "All of a question's images are shown, where the makers' example shows the first. The "
            "instruction is in other words.",
        ),
    ),
)


def _last_named(text: str, spellings: Mapping[str, str]) -> str | None:
    found = [letter for letter, spelling in spellings.items() if spelling in text]
    return max(found, key=lambda letter: text.rfind(spellings[letter]), default=None)


@dataclass(frozen=True)
class NamedOption(Grader):
    """Passes if the reply chooses the right option, by its letter or by its text."""

    letter: str
    options: tuple[str, ...]

    async def grade(self, work: Work, grading: Grading) -> Grade:
        chosen = self._chosen(work.reply)
        return NO_ANSWER if chosen is None else verdict(chosen == self.letter, chosen)

    def _chosen(self, reply: str) -> str | None:
        texts = dict(zip(ascii_uppercase, map(str.lower, self.options), strict=False))
        # The makers' rule would read "B" out of "Answer: C\n\n(B) is wrong as ...".
        if (marked := chosen_letter(reply)) in texts:
            return marked
        for mark in _MARKS:
            reply = reply.strip(mark)
        reply = f" {reply} "
        is_long = len(reply.split()) > _WORDS_OF_A_SHORT_REPLY
        return (
            _last_named(reply, {letter: f"({letter})" for letter in texts})
            or _last_named(reply, {letter: f" {letter} " for letter in texts})
            or _last_named(reply.lower(), texts if is_long else {})
        )


def _forms(text: str) -> list[str | float]:
    text = text.strip().lower()
    try:
        return [round(float(text.replace(",", "")), 2)]
    except ValueError:
        return [f" {text}", f"{text} "] if len(text) == 1 else [text]


def _conclusions(text: str) -> Iterator[str]:
    """For each line, the shortest text that follows a word such as "therefore"."""
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        shortest = ""
        for lead in (*_LEADS, "=") if number == len(lines) else _LEADS:
            ending = line.rpartition(lead)[2].strip()
            if lead in line and (not shortest or len(ending) < len(shortest)):
                shortest = ending
        if shortest not in ("", *_MARKS):
            yield shortest


@dataclass(frozen=True)
class ShortAnswer(Grader):
    """Grades an open answer: a number must agree to two decimals, a phrase be in a conclusion."""

    targets: tuple[str, ...]

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (text := work.reply[-_LAST_CHARACTERS:].strip().strip(".").lower()):
            return NO_ANSWER
        phrases = list(_conclusions(text)) or [text]
        numbers = [found for each in phrases for form in _NUMBERS for found in form.findall(each)]
        given = {form for each in (*phrases, *numbers) for form in _forms(each)}
        passed = any(
            wanted in form if isinstance(wanted, str) and isinstance(form, str) else wanted == form
            for target in self.targets
            for wanted in _forms(target)
            for form in given
        )
        return verdict(passed, phrases[-1])
