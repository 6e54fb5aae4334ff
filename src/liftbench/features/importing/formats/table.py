"""Reads a table with a row for each trial: `system,task,attempt,passed` and optional columns."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from liftbench.core.causes import CAUSES
from liftbench.core.errors import UsageError, suggest
from liftbench.core.trial import NO_TOKENS, Status, Tokens, Trial
from liftbench.features.importing.batch import MAX_AMOUNT, TOOL_ERROR, Batch, Outcome
from liftbench.features.importing.scores import number_of
from liftbench.tasks.cells import Cell, RegionalCell
from liftbench.tasks.rows import Record, Row, column_key, to_rows

# The first name of each is the documented one. liftbench's own CSV output has some of the others.
_COLUMNS = {
    "system": ("system", "arm"),
    "attempt": ("attempt",),
    "passed": ("passed", "status", "score"),
    "score": ("score",),
    "errored": ("errored", "error"),
    "reason": ("reason",),
    "reply": ("reply",),
    "cost": ("cost_usd", "cost"),
    "seconds": ("seconds",),
    "turns": ("turns",),
    "input": ("input_tokens", "tokens"),
    "output": ("output_tokens",),
    "cache_read": ("cache_read_tokens",),
    "cache_write": ("cache_write_tokens",),
}
_TOKENS = ("input", "output", "cache_read", "cache_write")
# These are how pandas, R, SQL and spreadsheets write an empty cell.
_NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"})
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.\s])\d{3}(\1\d{3})*")


def is_row(record: Any) -> bool:
    names = set(map(column_key, record)) if isinstance(record, dict) else set()
    return "task" in names and not names.isdisjoint(_COLUMNS["passed"])


def read(records: Iterable[Record], path: Path, scores: Sequence[str]) -> list[Batch]:
    """Reads the rows into one batch for each system.

    A column that `scores` names takes the place of `passed` and `score`.
    """
    systems: dict[str, list[Outcome]] = {}
    places: dict[tuple[str, str, int], str] = {}
    names: tuple[str, ...] = ()
    columns: dict[str, str] = {}
    chosen = None
    for row in to_rows(records, path.parent):
        if names != (names := tuple(row.values)):
            chosen = next((name for name in scores if column_key(name) in names), None)
            columns = _find_columns(row, chosen)
        trial = _trial(_Cells(row, columns))
        first = places.setdefault((trial.arm, trial.task, trial.attempt), row.place)
        if first != row.place:
            raise row.error(
                f"it has the same system, task and attempt as {first}. "
                "The columns 'system' and 'attempt' must tell the trials of a task apart."
            )
        systems.setdefault(trial.arm, []).append(Outcome(trial))
    if not systems:
        raise UsageError(f"{path}: there are no rows")
    stem = Path(path.name.removesuffix(".gz")).stem
    return [
        Batch("a table", path, name or stem, (name or str(path),), outcomes, default_score=chosen)
        for name, outcomes in systems.items()
    ]


def _find_columns(row: Row, chosen: str | None) -> dict[str, str]:
    found = {"task": "task"}
    for meaning, names in _COLUMNS.items():
        if name := next((name for name in names if name in row.values), None):
            found[meaning] = name
    if chosen:
        found["passed"] = found["score"] = column_key(chosen)
    if "passed" not in found:
        raise row.error(f"there is no column 'passed'; {suggest('passed', row.values)}")
    return found


class _Cells:
    """Reads one row's cells as text or numbers, by the standard names of their columns."""

    def __init__(self, row: Row, columns: Mapping[str, str]) -> None:
        self.row, self.columns = row, columns

    def text(self, meaning: str) -> str:
        if not (name := self.columns.get(meaning)):
            return ""
        value = self.row.values[name]
        # A CSV file's cell is already text, and skipping the conversion saves time in a large one.
        return (value if type(value) is Cell else self.row.optional_text(name)).strip()

    def name(self, meaning: str) -> str:
        if not (text := self.text(meaning)) and meaning in self.columns:
            raise self.row.error(f"'{self.columns[meaning]}' is empty")
        return text

    def amount(self, meaning: str, most: float = MAX_AMOUNT) -> float | None:
        if meaning not in self.columns or (text := self.text(meaning)).lower() in _NO_VALUE:
            return None
        name = self.columns[meaning]
        plain = text.removeprefix("$") if meaning == "cost" else text
        is_regional = isinstance(self.row.values[name], RegionalCell)
        # A count has no decimals, so a mark before its last three digits groups thousands.
        if meaning in _TOKENS and (grouped := _THOUSANDS.fullmatch(text)):
            if grouped[1] == ("," if is_regional else "."):
                raise self.row.error(f"'{name}' must be written without marks, not as '{text}'")
            plain = text.replace(grouped[1], "")
        number = number_of(plain.replace(",", ".") if is_regional else plain, words=most == 1)
        if number is None or not 0 <= number <= most:
            wanted = "1, 0, true, false or a score from 0 to 1" if most == 1 else "a number from 0"
            raise self.row.error(f"'{name}' must be {wanted}, not '{text[:40]}'")
        return number

    def count(self, meaning: str) -> int:
        number = self.amount(meaning) or 0
        if number != math.floor(number):
            raise self.row.error(f"'{self.columns[meaning]}' must be a whole number")
        return int(number)


def _trial(cells: _Cells) -> Trial:
    status, score, detail = _result(cells)
    reason = cells.text("reason") or None
    if status == "error" and not (reason in CAUSES and not CAUSES[reason].graded):
        reason, detail = TOOL_ERROR, detail or reason
    has_tokens = "input" in cells.columns or "output" in cells.columns
    return Trial(
        cells.name("task"),
        cells.name("system"),
        cells.count("attempt") if "attempt" in cells.columns else 1,
        status,
        reason=None if status == "passed" else reason,
        detail=detail,
        score=score,
        reply=cells.text("reply"),
        seconds=cells.amount("seconds") or 0.0,
        cost_usd=cells.amount("cost"),
        tokens=Tokens(*map(cells.count, _TOKENS)) if has_tokens else NO_TOKENS,
        turns=cells.count("turns"),
    )


def _result(cells: _Cells) -> tuple[Status, float | None, str | None]:
    """The status, the score and any error's message. A pass stands, even beside an error."""
    error = cells.text("errored")
    marked = 0 if error.lower() in _NO_VALUE else number_of(error)
    message = error if marked is None else None
    if cells.text("passed").lower() in ("error", "errored"):
        return "error", None, message
    passed = cells.amount("passed", 1)
    if marked != 0 and not passed:
        return "error", None, message
    if passed is None:
        raise cells.row.error(
            f"'{cells.columns['passed']}' is empty; write 'error' for a trial without a result"
        )
    score = cells.amount("score", 1)
    return "passed" if passed == 1 else "failed", passed if score is None else score, message
