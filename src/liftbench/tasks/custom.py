"""The user's own benchmark: a definition that says how each row is asked and graded."""

import ast
import datetime
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Literal

from liftbench.core.errors import suggest
from liftbench.core.grading import Grader
from liftbench.core.task import BY_ROW_NUMBER, REPLY_ONLY, Task
from liftbench.core.text import unescaped
from liftbench.core.workspace import Workspace
from liftbench.core.world import ReplyOnly, World
from liftbench.graders.answers import AnyOf, Contains, Exact, Number, Pattern, Stated
from liftbench.graders.judge import Judge
from liftbench.graders.script import Script
from liftbench.replies.numbers import parse_number
from liftbench.tasks.attachments import row_files, row_images
from liftbench.tasks.cells import Cell, RegionalCell, SpelledNumber, damage_to
from liftbench.tasks.remote import DownloadedRow
from liftbench.tasks.rows import Row, column_key
from liftbench.worlds.files import AllFiles

EvaluationType = Literal[
    "exact_match", "contains", "numeric", "answer", "regex", "script", "judge", "state"
]

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^\W\d][\w -]*)\}")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_DEFAULT_RTOL = 1e-3
# Without it, the last number of a wordy reply would be taken for its answer.
_ASKS_FOR_AN_ANSWER = "Once you know the answer, end your reply with a line `Answer: ...`."
# Rows with the same answer share a grader, which saves memory in a long run.
_shared_number = lru_cache(maxsize=4096, typed=True)(Number)
ListAnswers = Literal["any_of", "literal"] | None

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# A list of texts as Python, JSON and NumPy write one. NumPy puts no commas.
_LIST_OF_TEXT = re.compile(rf"\[\s*(?:{_QUOTED}[,\s]*+)++\]", re.DOTALL)
_SHORTENED = re.compile(r"-?\d(?:[.,](\d{1,5}))?E\+(?:1[1-9]|[2-9]\d)")
_ADDED_BY_PANDAS = re.compile(r"(-?\d+)\.0|(\d{4}-\d\d-\d\d) 00:00:00")


@dataclass(frozen=True)
class CustomTasks:
    """A user's own benchmark definition, which turns each row into a task."""

    name: str
    evaluation_type: EvaluationType
    question_field: str
    id_field: str | None
    """None takes the column `id` if there is one, else the row's number."""
    answer_field: str | None
    """None takes the column `answer` if there is one."""
    reference_field: str | None
    prompt_template: str | None
    image_field: str | None
    files_field: str | None
    workspace: Workspace | None
    rtol: float | None
    atol: float | None
    decimal_mark: str | None
    pattern: str
    script: str
    script_output: str | None
    allowed_hosts: tuple[str, ...]
    is_repository: bool
    hidden_files: Mapping[str, bytes]
    rubric: str
    list_answers: ListAnswers = None

    @property
    def shown_columns(self) -> list[str]:
        names = _PLACEHOLDER.findall(self.prompt_template or "{problem_statement}")
        return [self._column(name) for name in names if name and name not in self._of_the_trial]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, [*self.shown_columns, self.id_field, self.answer_field]))

    @property
    def _of_the_trial(self) -> tuple[str, ...]:
        """The placeholders that get their values only when a trial begins."""
        return ("workdir", "state", "trial") if self.evaluation_type == "state" else ("workdir",)

    def _column(self, placeholder: str) -> str:
        return self.question_field if placeholder == "problem_statement" else placeholder

    def to_task(self, row: Row) -> Task:
        has_id = self.id_field or "id" in row.values
        is_local = not isinstance(row, DownloadedRow)
        for column in self._defining_columns:
            if damage := damage_to(row.values.get(column_key(column)), can_be_edited=is_local):
                raise row.error(f"'{column}' {damage}")
        answers = self._answers(row)
        answer = answers[0] if answers else None
        workspace = self.workspace
        if workspace and self.files_field:
            files = {**workspace.files, **row_files(row, self.files_field)}
            workspace = replace(workspace, files=files)
        prompt = self._prompt(row)
        if answer and self.evaluation_type in ("answer", "state") and not self.prompt_template:
            prompt = f"{prompt}\n\n{_ASKS_FOR_AN_ANSWER}"
        graders = [self._grader(row, prompt, each) for each in [answer, *answers[1:]]]
        reference = row.text(self.reference_field) if self.reference_field else answer
        if self.evaluation_type == "numeric" and answer and not self.reference_field:
            reference = self._with_decimal_point(row, answer)
        return Task(
            id=f"{self.name}_{row.text(self.id_field or 'id').strip() if has_id else row.index}",
            prompt=prompt,
            grader=AnyOf(tuple(graders)) if graders[1:] else graders[0],
            reference=reference,
            world=self._world(workspace),
            images=row_images(row, self.image_field) if self.image_field else (),
            allowed_hosts=self.allowed_hosts,
            is_repository=self.is_repository,
            row_digest=("" if has_id else BY_ROW_NUMBER) + row.digest(self._defining_columns),
        )

    def _world(self, workspace: Workspace | None) -> World:
        if workspace and self.evaluation_type == "script":
            return AllFiles(workspace=workspace)
        return ReplyOnly(workspace=workspace) if workspace else REPLY_ONLY

    @cached_property
    def _defining_columns(self) -> list[str]:
        """The columns that identify a task. The template does not, so two wordings can be compared."""
        others = [self.answer_field or "answer", self.image_field, self.files_field]
        return [*self.shown_columns, *filter(None, others)]

    def _answers(self, row: Row) -> list[str]:
        """The row's right answers. A script or a judge is given one at most."""
        column = self.answer_field or "answer"
        if self.answer_field is None and "answer" not in row.values:
            return []
        if self.evaluation_type == "state" and not row.optional_text(column).strip():
            return []
        if self.evaluation_type in ("script", "judge"):
            if self.answer_field:
                return [written_answer(row, column)]
            return list(filter(None, [row.optional_text(column).strip()]))
        answers = known_answers(row, column, self.list_answers)
        if self.evaluation_type != "numeric":
            refuse_shortened(row, column)
            return [each for answer in answers for each in spellings(row, column, answer)]
        if self.rtol is None and self.atol is None:  # 6.02E+23 was more likely typed that way.
            refuse_shortened(row, column, least_decimals=4)
        return answers

    def _prompt(self, row: Row) -> str:
        def value(found: re.Match[str]) -> str:
            name = found[1]
            if name is None:
                return unescaped(found)
            if name in self._of_the_trial and name not in row.values:
                return found[0]
            hidden = (self.answer_field or "answer", self.reference_field or "")
            if column_key(name) in map(column_key, hidden):
                raise row.error(f"prompt_template would show the agent the answer in {found[0]}")
            if column_key(self._column(name)) not in row.values and name != "problem_statement":
                hint = suggest(name, row.values)
                raise row.error(
                    f"there is no column '{name}'; {hint} A literal brace is {{{{ or }}}}."
                )
            read = row.text if self._column(name) == self.question_field else row.optional_text
            return read(self._column(name)).strip()

        return _PLACEHOLDER.sub(value, self.prompt_template or "{problem_statement}")

    def _grader(self, row: Row, prompt: str, answer: str | None) -> Grader:
        match self.evaluation_type:
            case "exact_match":
                return Exact(answer or "")
            case "contains":
                return Contains(answer or "")
            case "numeric":
                return self._number(row, answer or "")
            case "regex":
                return Pattern(self.pattern, answer)
            case "script":
                has_files, proof = bool(self.workspace), self.script_output
                return Script(self.script, answer or "", self.hidden_files, has_files, proof)
            case "judge":
                return Judge(prompt, answer, self.rubric)
            case "answer" | "state":  # config/state_rows.py reads what else a row expects of state.
                is_number = answer and _PLAIN_NUMBER.fullmatch(answer)
                text = answer or ""
                return self._number(row, text) if is_number else Stated(text)

    def _number(self, row: Row, answer: str) -> Number:
        target: Fraction | None = parse_number(self._with_decimal_point(row, answer))
        if target is None:
            comma = '; if it has a decimal comma, set decimal_mark: ","' if "," in answer else ""
            raise row.error(f"the answer {answer[-60:]!r} is not one number{comma}")
        if self.rtol is None and self.atol is None:
            return _shared_number(target, rtol=0 if target.denominator == 1 else _DEFAULT_RTOL)
        return _shared_number(target, self.rtol or 0, self.atol or 0)

    def _with_decimal_point(self, row: Row, answer: str) -> str:
        answer = answer.rpartition("####")[2].strip()
        if re.fullmatch(r"\D*\d{1,3}([ '\u2019]\d{3})+([.,]\d+)?\D*", answer):
            answer = re.sub(r"(?<=\d)[ '\u2019](?=\d)", "", answer)
        if re.fullmatch(r"\(\D?[\d.,]+\)|[\d.,]+-", answer):
            raise row.error(f"if the answer {answer!r} is negative, write it with a leading minus")
        cell = row.raw(self.answer_field or "answer")
        if self.decimal_mark == "," and isinstance(cell, str):
            if re.search(r"\.(?!\d{3}(?!\d))\d", answer):
                raise row.error(f'the answer {answer!r} does not fit decimal_mark: ","')
            return answer.replace(".", "").replace(",", ".")
        either_way = re.fullmatch(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*", answer)
        if either_way and self.decimal_mark is None and isinstance(cell, RegionalCell):
            raise row.error(f'the answer {answer!r} reads two ways; set decimal_mark to "." or ","')
        return answer


def known_answers(row: Row, column: str, lists: ListAnswers) -> list[str]:
    """The row's right answers, any one of which passes."""
    value = row.raw(column)
    if isinstance(value, dict) or (isinstance(value, list) and lists is None):
        hint = "; if any item is right, set list_answers: any_of" * isinstance(value, list)
        raise row.error(f"'{column}' must be one value, not a list or an object{hint}")
    text = written_answer(row, column)
    if lists == "literal" or not (isinstance(value, list) or _LIST_OF_TEXT.fullmatch(text)):
        return [text]
    if lists is None:
        raise row.error(
            f"the answer {text[:60]} is a list. Set list_answers: any_of if any of its items is "
            "right, or list_answers: literal if the reply must be that list"
        )
    items = row.texts(column) if isinstance(value, list) else _items(row, text)
    if not (answers := [item.strip() for item in items if item.strip()]):
        raise row.error(f"'{column}' is empty")
    return answers


def written_answer(row: Row, column: str) -> str:
    value, text = row.raw(column), row.text(column).strip()
    if isinstance(value, datetime.datetime):
        return text.removesuffix(" 00:00:00")
    if isinstance(value, float):
        # pandas turns a column of whole numbers into 7.0 and the like if one cell is empty.
        return (text if isinstance(value, SpelledNumber) else _shortest(value)).removesuffix(".0")
    return text


def spellings(row: Row, column: str, answer: str) -> list[str]:
    """The answer, and also what it was before pandas may have rewritten it, as 7 for 7.0."""
    added = isinstance(row.raw(column), Cell) and _ADDED_BY_PANDAS.fullmatch(answer)
    return [answer, added[1] or added[2]] if added else [answer]


def refuse_shortened(row: Row, column: str, *, least_decimals: int = 0) -> None:
    """Refuse a number that Excel has cut to six digits, as it does when it saves a long one to CSV."""
    cell = row.raw(column)
    found = isinstance(cell, Cell) and _SHORTENED.fullmatch(cell.strip())
    if found and len(found[1] or "") >= least_decimals:
        raise row.error(
            f"the answer {found[0]} looks like a long number that a spreadsheet cut short. "
            f"Write all of its digits, or {found[0].lower()} if that is what you mean"
        )


def _items(row: Row, text: str) -> list[str]:
    try:
        return [ast.literal_eval(item) for item in re.findall(_QUOTED, text, re.DOTALL)]
    except (ValueError, SyntaxError):
        raise row.error(f"the list {text[:60]} has a bad escape or line break") from None


def _shortest(value: float) -> str:
    """The shortest spelling of a value. A column of 32-bit numbers gives 0.1 as 0.10000000149011612."""
    short = float(f"{value:.7g}")
    with suppress(OverflowError):
        if struct.unpack("f", struct.pack("f", short))[0] == value and not value.is_integer():
            return str(short)
    return str(value)
