"""GAIA, by Mialon et al."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from liftbench.core.errors import UsageError
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.graders.answers import FILE_HINT, NO_ANSWER, verdict
from liftbench.replies.typography import plain
from liftbench.sandboxes.files import MAX_WORKSPACE_BYTES
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.questions import answer_task, has
from liftbench.tasks.rows import Record, Row, read_records

_COLUMNS = ("task_id", "Question", "Final answer")
_VALIDATION = "2023/validation"
_NOT_A_TASK = "0-0-0-0-0"
_FORMAT = f"""\
End your reply with a line of this form: FINAL ANSWER: <answer>
The answer is a number, the fewest words that will do, or several of these with commas between \
them. Unless the question says otherwise, write a number without units or separators of thousands, \
and words without articles or abbreviations, with any digits among them spelled out. {FILE_HINT}"""
_MARKER = re.compile(r"final answer\**:", re.IGNORECASE)
_SEPARATOR = re.compile("[,;]")
_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _read(path: Path) -> Iterator[Record]:
    if path.is_dir():
        names = ("metadata.parquet", "metadata.jsonl")
        places = [folder / name for folder in (path / _VALIDATION, path) for name in names]
        if not (found := [each for each in places if each.is_file()]):
            raise UsageError(f"{path}: holds no {_VALIDATION}/metadata.parquet")
        path = found[0]
    for place, row in read_records(path, _COLUMNS):
        yield place, {**row, "folder": str(path.parent)} if isinstance(row, dict) else row


def _attached(row: Row) -> dict[str, bytes]:
    if not has(row, "file_name"):
        return {}
    name = row.text("file_name").strip()
    path = Path(row.text("folder"), name)
    if path.name != name or not path.is_file():
        raise row.error(f"its file {name!r} is not in {row.text('folder')}")
    if path.stat().st_size > MAX_WORKSPACE_BYTES:
        raise row.error(f"its file {name} is over {MAX_WORKSPACE_BYTES // 2**20} MB")
    return {name: path.read_bytes()}


def _task(row: Row) -> Task | None:
    if (name := row.text("task_id").strip()) == _NOT_A_TASK:
        return None
    if (target := row.text("Final answer").strip()) == "?":
        raise row.error("this answer is private; use the validation split")
    files = _attached(row)
    notes = [f"The file {each} is in your working directory." for each in files]
    prompt = "\n\n".join([row.text("Question").strip(), *notes, _FORMAT])
    task = answer_task(f"gaia_{name}", prompt, FinalAnswer(target), f"FINAL ANSWER: {target}")
    return replace(task.with_workspace(Workspace(files)), allowed_hosts=("*",))


GAIA = Benchmark(
    name="gaia",
    summary="165 questions that take the web, files and several steps",
    dataset="gaia-benchmark/GAIA",
    hub_files=(f"{_VALIDATION}/*",),
    columns=_COLUMNS,
    to_task=_task,
    read=_read,
    limits={"timeout_seconds": 1800.0, "max_iterations": 100},
    caveat="GAIA's validation answers have been copied to the web, where an agent may find them.",
    filters={"difficulty": "Level"},
    card=Card(
        makers="Mialon et al.",
        size="165 questions in 3 levels, the validation split. The test split's answers are private",
        metric="Quasi-exact match: numbers by value, lists item by item, and phrases without case, "
        "spaces or punctuation",
        licence="Gated; its terms forbid sharing the rows",
        checked="On cases of our own only, by the rule in public copies of the leaderboard's scorer",
        needs=(
            "`HF_TOKEN`, once you have accepted its terms",
            "A sandbox",
            "The web. CLIs and commands may reach it; the built-in agent only through a server",
        ),
        departures=(
            "The instruction has the makers' content in other words, and follows the question.",
            "An attachment is a file in the workspace, even if it is an image or a recording.",
            "Curly quotes and typographic hyphens count as plain ones.",
        ),
    ),
)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _squeezed(text: str) -> str:
    return "".join(text.split()).lower()


def _is_item(answer: str, target: str) -> bool:
    if (number := _number(target)) is not None:
        return _number(re.sub("[$%,]", "", answer)) == number
    return _squeezed(answer) == _squeezed(target)


def matches(answer: str, target: str) -> bool:
    if _number(target) is not None:
        return _is_item(answer, target)
    if _SEPARATOR.search(target):
        given, wanted = _SEPARATOR.split(answer), _SEPARATOR.split(target)
        return len(given) == len(wanted) and all(map(_is_item, given, wanted))
    return _squeezed(answer).translate(_PUNCTUATION) == _squeezed(target).translate(_PUNCTUATION)


@dataclass(frozen=True)
class FinalAnswer(Grader):
    """Passes if the reply's final answer matches the target by GAIA's rule."""

    target: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        *reasons, ending = _MARKER.split(plain(work.reply))
        ending = ending.strip("*` \t\r\n")
        if not ending or (not reasons and "\n" in ending):
            return NO_ANSWER
        answer = ending.partition("\n")[0].strip("*` \r")
        return verdict(matches(answer, plain(self.target)), answer)
