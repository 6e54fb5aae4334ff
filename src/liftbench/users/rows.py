"""Reads a row's `user`: `{turns: [...]}` or `{scenario: "..."}`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from hashlib import sha256
from typing import Any

from liftbench.core.conversation import User
from liftbench.core.errors import suggest
from liftbench.core.task import BY_ROW_NUMBER, ONE_PROMPT, Task
from liftbench.core.text import encodable
from liftbench.graders.answers import AnyOf, AnyReply, Contains, Exact, Number, Pattern, Stated
from liftbench.tasks.rows import Row, column_key
from liftbench.users.scripted import ScriptedUser
from liftbench.users.simulated import DEFAULT_MAX_TURNS, SimulatedUser

MAX_TURNS = 1000
_KINDS = ("turns", "scenario")
_KEYS = (*_KINDS, "max_turns")
_NAMES_A_KIND = re.compile(r"(?:^|\{)\W{0,9}(?:turns|scenario)\W?\s*:", re.IGNORECASE)
_EXAMPLE = '{"turns": ["Order 7."]} or {"scenario": "You want a refund."}'


def user_of(row: Row) -> User:
    """The row's user. If it has none, that is a user who sends the prompt and says no more."""
    given = _settings(row)
    for key in given:
        if key not in _KEYS:
            raise row.error(f"'user' has the unknown key '{key}'; {suggest(key, _KEYS)}")
    if not given:
        return ONE_PROMPT
    if ("turns" in given) == ("scenario" in given):
        raise row.error(f"'user' needs either turns or a scenario, as in {_EXAMPLE}")
    if "turns" in given:
        if "max_turns" in given:
            raise row.error("'max_turns' is for a scenario; a script ends after its last turn")
        return ScriptedUser(_turns(row, given["turns"]))
    if not isinstance(given["scenario"], str):
        raise row.error("the user's scenario must be text")
    return SimulatedUser(_text(given["scenario"]), _max_turns(row, given.get("max_turns")))


def describes_user(row: Row) -> bool:
    """Whether the row's `user` seems meant as a scripted or simulated user.

    Many datasets have a column `user` that is plain data, such as an author's name.
    """
    if any(f"user.{key}" in row.values for key in _KINDS):
        return True
    value = row.values.get("user")
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = row.parsed("user")
    if isinstance(value, dict):
        return any(get_close_matches(column_key(key), _KINDS, cutoff=0.85) for key in value)
    return isinstance(value, str) and _NAMES_A_KIND.search(value) is not None


def with_user(task: Task, row: Row) -> Task:
    """Gives a task its row's user, who is part of what identifies the task in another run."""
    if (user := user_of(row)) is ONE_PROMPT:
        return task
    grader, digest = task.grader, task.row_digest
    first = grader.graders[0] if isinstance(grader, AnyOf) else grader
    if user.all_replies_count and isinstance(first, Contains | Exact | Number | Pattern | Stated):
        grader = AnyReply(grader)
    if digest:
        said = user.scenario if isinstance(user, SimulatedUser) else user
        prefix = BY_ROW_NUMBER if digest.startswith(BY_ROW_NUMBER) else ""
        digest = prefix + sha256(f"{digest}{said}".encode()).hexdigest()[:16]
    return replace(task, user=user, grader=grader, row_digest=digest)


def _settings(row: Row) -> Mapping[str, Any]:
    """The row's user settings, from its `user` column and any `user.KEY` columns.

    pandas flattens a row into such columns, as in `user.turns` and `user.scenario`.
    """
    has_cell = "user" in row.values and row.optional_text("user").strip()
    value = _parsed(row, "user") if has_cell else None
    if not isinstance(value, dict | None):
        raise row.error(f"'user' must be a mapping, in a table as JSON, such as {_EXAMPLE}")
    given = {column_key(key): item for key, item in (value or {}).items()}
    for column in (name for name in row.values if name.startswith("user.")):
        if text := row.optional_text(column).strip():
            is_list = column == "user.turns" and text.startswith("[")
            given[column.removeprefix("user.")] = _parsed(row, column) if is_list else text
    # Parquet gives every row all the keys that any row has.
    return {key: item for key, item in given.items() if item not in (None, "", [])}


def _parsed(row: Row, column: str) -> Any:
    """The cell parsed as JSON, allowing the line breaks that people put into spreadsheets."""
    if isinstance(value := row.parsed(column), str):
        with suppress(ValueError, RecursionError):
            return json.loads(value.replace("\u00a0", " "), strict=False)
    return value


def _turns(row: Row, given: object) -> tuple[str, ...]:
    if isinstance(given, str) and re.match(r"\s*\[\s*[\"'\u201c]", given):
        raise row.error("the user's turns look like a list, but are not valid JSON")
    turns = given if isinstance(given, list) else [given]
    if len(turns) > MAX_TURNS:
        raise row.error(f"the user has over {MAX_TURNS:,} turns, which is the limit")
    for number, turn in enumerate(turns, 1):
        if isinstance(turn, dict | list | bool):
            raise row.error(f"the user's turn {number} must be text; put quotes around it")
        if turn is None or not str(turn).strip():
            raise row.error(f"the user's turn {number} is empty")
    return tuple(map(_text, turns))


def _max_turns(row: Row, given: object) -> int:
    if given is None:
        return DEFAULT_MAX_TURNS
    digits = str(given).strip().removesuffix(".0")
    if not (re.fullmatch(r"[0-9]{1,9}", digits) and 2 <= int(digits) <= MAX_TURNS):
        raise row.error(f"the user's max_turns must be a whole number from 2 to {MAX_TURNS:,}")
    return int(digits)


def _text(value: object) -> str:
    return encodable(str(value)).replace("\r\n", "\n").strip()
