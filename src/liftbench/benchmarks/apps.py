"""APPS, by Hendrycks et al., MIT licence."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from pydantic import Field

from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.graders.programs.cases import Apps
from liftbench.tasks import Benchmark, Card, Options
from liftbench.tasks.programming import HAS_TOOLS, fenced, one_file_task, texts
from liftbench.tasks.rows import Row

_FROM_STDIN = "Write a Python 3 program that reads standard input and prints the answer."
_NO_TESTS = re.compile(r'\s*(?:\Z|\{\s*(?:"fn_name":\s*"\w*",\s*)?"inputs":\s*\[\s*\])')


class AppsOptions(Options):
    metric: Literal["strict_accuracy", "test_case_average"] = Field(
        "strict_accuracy",
        description="`test_case_average` scores a trial by the share of tests that it passes.",
    )


def _with_tests(rows: Iterable[Row], asked: Sequence[str], warnings: list[str]) -> Iterator[Row]:
    """Leaves out, with a warning, the problems that have no tests, which any program would pass."""
    places = []
    for row in rows:
        if _NO_TESTS.match(row.optional_text("input_output")):
            places.append(row.place)
        else:
            yield row
    if places:
        problems = count(len(places), "problem")
        warnings.append(f"Left out {problems} without tests, as at {places[0]}.")


def _task(row: Row, options: AppsOptions) -> Task:
    starter = row.optional_text("starter_code")
    grader = Apps(row.text("input_output"), starter, options.metric == "test_case_average")
    try:
        function = grader.cases().function
    except (ValueError, LookupError, TypeError) as error:
        raise row.error(f"'input_output' must be JSON with inputs and outputs: {error}") from None
    parts = [
        row.text("question").strip(),
        f"Write `{function}` in Python 3. The tests call it." if function else _FROM_STDIN,
        fenced(starter) if starter.strip() else "",
        "Use only the standard library.",
    ]
    # The hub's files have `id`, which its loading script renames.
    number = row.text("id" if "id" in row.values else "problem_id").strip()
    solution = next(iter(texts(row, "solutions")), None)
    problem = "\n\n".join(filter(None, parts))
    return one_file_task(f"apps_{number}", problem, grader, solution, starter)


APPS = Benchmark(
    name="apps",
    summary="5,000 programming problems in Python, graded on hidden inputs and outputs",
    dataset="codeparrot/apps",
    columns=("question", "solutions", "input_output", "starter_code"),
    to_task=_task,
    screen=_with_tests,
    options=AppsOptions,
    filters={"difficulty": "difficulty"},
    card=Card(
        makers="Hendrycks et al.",
        size="5,000 in the test split, a 1.3 GB download",
        metric="Strict accuracy: every test passes. As in the makers' code, an output also counts "
        "if its numbers are close, or if it has the right lines and words in another order.",
        licence="MIT",
        checked="On 5 real rows, whose first solutions pass, and no empty answer does. Its "
        "comparison of outputs gave the verdict of the makers' code on all of 6,000 generated cases.",
        needs=("a sandbox",),
        departures=(
            HAS_TOOLS,
            "A program runs as a real script, anew for each test. The original wraps it in a "
            'function and imitates stdin, so `if __name__ == "__main__"` and `sys.stdin.buffer` '
            "work only here, and an exit code other than 0 fails only here.",
            "Each test gets 4 s of processor time, not of wall time, and all of them together "
            "have no further limit; the makers' latest script allows 11 s.",
            "NumPy is there only if the sandbox has it, so the prompt asks for the standard library.",
            "A problem without tests, as in the train split, is left out with a warning.",
            "A problem that came with no solution has no reference.",
        ),
    ),
)
