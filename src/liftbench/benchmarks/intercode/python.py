"""InterCode's Python tasks, judged by the share of hidden tests that pass."""

import ast
import re
import warnings
from dataclasses import dataclass, replace

from liftbench.benchmarks.intercode.shared import (
    MAKERS,
    NO_FEEDBACK,
    SOURCE,
    reader,
)
from liftbench.core.grading import Grade, Grading, Work
from liftbench.core.task import Task
from liftbench.graders.programs.functions import Asserts, is_assertion
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.programming import fenced, one_file_task
from liftbench.tasks.rows import Row


@dataclass(frozen=True)
class ShareOfAsserts(Asserts):
    async def grade(self, work: Work, grading: Grading) -> Grade:
        whole = await Asserts.grade(self, work, grading)
        if whole.passed or whole.reason == "no_answer":
            return whole
        alone = (replace(self, asserts=(each,)) for each in self.asserts)
        passes = [(await Asserts.grade(each, work, grading)).passed for each in alone]
        return Grade(True) if all(passes) else replace(whole, score=sum(passes) / len(passes))


def _signatures(row: Row, tests: str) -> str:
    """The signatures of the reference's functions that the tests call, and of the records they make."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Many have a regex with a bad escape.
            defined = ast.parse(row.text("gold")).body
    except (SyntaxError, ValueError) as error:
        raise row.error(f"'gold' is not Python: {error}") from None
    called, shown = set(re.findall(r"(\w+)\s*\(", tests)), []
    for each in defined:
        if isinstance(each, ast.FunctionDef) and each.name in called:
            shown.append(f"def {each.name}({ast.unparse(each.args)}): ...")
        elif isinstance(each, ast.ClassDef) and each.name in called:
            each.body = [part for part in each.body if getattr(part, "name", "") == "__init__"]
            shown.append(ast.unparse(each))
    return "\n".join(shown)


def _python_task(row: Row) -> Task:
    tests = tuple(line.strip() for line in row.texts("tests"))
    if not (tests and all(map(is_assertion, tests))):
        raise row.error("'tests' must hold assert statements")
    set_up = row.optional_text("test_setup_code")
    if not (signatures := _signatures(row, "\n".join([set_up, *tests]))):
        raise row.error("'tests' call no function that 'gold' defines")
    return one_file_task(
        f"intercode_python_{row.text('task_id').strip()}",
        f"{row.text('query').strip()}\n\nDefine these, which hidden tests will call:\n\n{fenced(signatures)}",
        ShareOfAsserts(tests, "", set_up),
        row.text("gold"),
    )


PYTHON = Benchmark(
    name="intercode-python",
    summary="InterCode's 974 MBPP problems, with hidden tests and partial credit",
    dataset=f"{SOURCE}/data/python/mbpp",
    columns=("query", "gold", "tests"),
    read=reader("ic_mbpp.json", "data/python/mbpp"),
    to_task=_python_task,
    card=Card(
        makers=f"{MAKERS}; the problems are from Google's MBPP",
        size="974",
        metric="The makers' reward: the share of tests that pass. A pass is 1",
        licence="MIT; MBPP is CC BY 4.0",
        checked="On all real rows: each reference passes and no empty answer does",
        needs=("a sandbox",),
        departures=(
            NO_FEEDBACK,
            "The prompt gives the function's name and parameters. The makers give neither, and "
            "rename the agent's function.",
            "The agent has a shell with Python, in place of one lasting interpreter.",
        ),
    ),
)
