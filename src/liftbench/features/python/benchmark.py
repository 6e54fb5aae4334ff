"""A benchmark that is a Python dict. Its rows and its grader may be functions."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

from liftbench.config.benchmark import BenchmarkLoader, LoadedBenchmark, load_definition
from liftbench.config.document import Origin
from liftbench.config.python_values import InlineBenchmark, located, refuse_bytes
from liftbench.config.schema import ExperimentFile
from liftbench.core.errors import TrialError, UsageError, describe, suggest
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.python_functions import call, describe_raised, digest_of, is_users_file
from liftbench.tasks.rows import MAX_ROWS, Row

_LABEL = "the benchmark's dict"
_GOES_WITH_A_GRADER = (
    *("name", "description", "rows", "dataset", "subset", "split", "prompt_template"),
    *("task_id_field", "problem_statement_field", "answer_field", "reference_field"),
    *("image_field", "allowed_hosts", "generated_by"),
)
_GRADING_SECONDS = 600


class _Check:
    """A function and the row that it grades. As text it is their digest, which fingerprints use."""

    def __init__(self, function: Callable[..., Any], code: str, row: Mapping[str, Any]) -> None:
        self.function, self.row = function, row
        self._digest = f"{code}.{digest_of(row)}"

    def __str__(self) -> str:
        return self._digest


@dataclass(frozen=True)
class PythonFunction(Grader):
    """Grades a reply with the user's function, which returns True, False or a score from 0 to 1."""

    check_reply: _Check

    async def grade(self, work: Work, grading: Grading) -> Grade:
        check = self.check_reply
        try:
            async with asyncio.timeout(grading.timeout or _GRADING_SECONDS):
                # The function may change its row, which all attempts and arms are graded against.
                result = await call(check.function, work.reply, deepcopy(dict(check.row)))
        except AssertionError as error:
            return Grade(False, "wrong_answer", detail=describe_raised(error))
        except Exception as error:
            raise TrialError("grader_error", describe_raised(error)) from None
        score = result.item() if hasattr(result, "item") else result  # NumPy has its own numbers.
        if not (isinstance(score, Real) and 0 <= float(score) <= 1):
            raise TrialError(
                "grader_error",
                f"it must return True, False or a score from 0 to 1, not {result!r:.60}",
            )
        return Grade(score == 1, None if score == 1 else "wrong_answer", score=float(score))


@dataclass
class InlineLoader(BenchmarkLoader):
    benchmark: InlineBenchmark

    def load(
        self, file: ExperimentFile, environ: Mapping[str, str], warnings: list[str]
    ) -> LoadedBenchmark:
        for key in file.benchmark_options:
            raise key.error(f"unknown option '{key}'; this benchmark takes no benchmark_options")
        keys, folder = {"name": "task", **self.benchmark.definition}, self.benchmark.origin.folder
        function, given = keys.pop("grader", None), keys.pop("rows", None)
        rows = {} if given is None else _rows(given)
        if function is not None:
            _check_grader(function, keys, file)
            rows = _copied(rows)
            keys["evaluation_type"] = "judge"  # Like a function, it takes any answer, or none.
        refuse_bytes(keys, Origin(_LABEL, folder))
        data = located(keys, Origin(_LABEL, folder))
        if given is not None:
            data |= located({"rows": []}, Origin(_LABEL, folder))
            data["rows"] += [located(row, Origin(place, folder)) for place, row in rows.items()]
        code = digest_of(function)

        def grader_of(row: Row) -> Grader:
            return PythonFunction(_Check(function, code, rows.get(row.place, row.values)))

        loaded = load_definition(data, _LABEL, file, environ, warnings, function and grader_of)
        if function and loaded.definition:
            graded_by_code = loaded.definition.model_copy(update={"evaluation_type": "script"})
            loaded = replace(loaded, definition=graded_by_code)
        files = (*loaded.tasks.files, *_files_with_answers(given, function))
        return replace(loaded, tasks=replace(loaded.tasks, files=files))


def _rows(given: Any) -> dict[str, Mapping[str, Any]]:
    """Checks the benchmark's `rows`, and keys each by a label for errors, such as `rows[0]`."""
    if callable(given):
        _check_function("rows", given, "without arguments")
    rows = given() if callable(given) else given
    rows = rows.to_dict("records") if hasattr(rows, "iterrows") else rows  # A table of pandas.
    if not isinstance(rows, Iterable) or isinstance(rows, str | Mapping):
        raise UsageError(f"{_LABEL}: rows must be a list of dicts, or a function that gives them")
    places = {f"rows[{number}]": row for number, row in enumerate(islice(rows, MAX_ROWS + 1))}
    for place, row in places.items():
        if not isinstance(row, Mapping):
            raise UsageError(f"{place}: a row must be a dict, not {type(row).__name__}")
    return places


def _copied(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    """Deep copies of the rows. What several of them share is copied once."""
    copies: dict[str, Mapping[str, Any]] = {}
    memo: dict[int, Any] = {}
    for place, row in rows.items():
        copies[place] = own = {}
        for column, value in row.items():
            try:
                own[column] = deepcopy(value, memo)
            except Exception as error:
                raise UsageError(
                    f"{place}: each grading gets its own copy of the row, but '{column}' cannot be "
                    f"copied ({describe(error)}); keep it outside the row"
                ) from None
    return copies


def _check_grader(function: Any, keys: Mapping[str, Any], file: ExperimentFile) -> None:
    for key in (str(key) for key in keys if key not in _GOES_WITH_A_GRADER):
        raise UsageError(
            f"{_LABEL}: '{key}' does not go with a grader; {suggest(key, _GOES_WITH_A_GRADER)}"
        )
    if file.infrastructure:
        raise UsageError(
            f"{_LABEL}: its grader is a function of this process, which no cluster can call"
        )
    _check_function("grader", function, "of a reply and a row", "reply", {})


def _check_function(key: str, function: Any, takes: str, *arguments: object) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{_LABEL}: {key} must be a function {takes}: {error}") from None


def _files_with_answers(*functions: Any) -> list[Path]:
    """The user's programs and notebooks that the rows may be written in, to hide from servers."""
    codes = [each.frame.f_code for each in inspect.stack(0)]
    codes += [each.__code__ for each in functions if hasattr(each, "__code__")]
    paths = {Path(code.co_filename) for code in codes if is_users_file(code.co_filename)}
    if "ipykernel" in sys.modules:
        paths |= {*Path.cwd().glob("*.ipynb"), *Path.cwd().glob(".ipynb_checkpoints/*.ipynb")}
    paths |= {each for path in paths for each in path.parent.glob(f"__pycache__/{path.stem}.*.pyc")}
    return sorted(path.absolute() for path in paths if path.is_file())
