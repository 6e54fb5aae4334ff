"""What the programming benchmarks have in common."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.graders.programs.functions import InOneFile
from liftbench.tasks.rows import Row
from liftbench.worlds.files import OneFile

NO_IMAGE = "none"
HAS_TOOLS = "The prompt is our own, with no examples, and the agent has a shell to try its code in."
_HOW_TO_ANSWER = """\
{problem}

Either write your solution to {file} in your working directory, or reply with all of it in one \
code block."""
_EMPTY = Workspace()


def fenced(code: str, language: str = "python") -> str:
    return f"```{language}\n{code.strip(chr(10))}\n```"


def one_file_task(
    name: str,
    problem: str,
    grader: InOneFile,
    solution: str | None,
    stub: str = "",
    workspace: Workspace = _EMPTY,
) -> Task:
    files: Mapping[str, bytes] = {**workspace.files, grader.file: stub.encode()}
    return Task(
        id=name,
        prompt=_HOW_TO_ANSWER.format(problem=problem.strip(), file=grader.file),
        grader=grader,
        reference=fenced(solution, "") if solution else None,
        world=OneFile(grader.file, workspace=replace(workspace, files=files)),
    )


def nested(row: Row, column: str) -> Any:
    """A column's list or object, parsed if it is JSON text, as in CSV files and some datasets."""
    value = row.raw(column)
    try:
        return json.loads(value or "null", strict=False) if isinstance(value, str) else value
    except ValueError as error:
        raise row.error(f"'{column}' is not JSON: {error}") from None


def texts(row: Row, column: str) -> list[str]:
    value = nested(row, column) or []
    if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise row.error(f"'{column}' must be a list of texts")
    return value
