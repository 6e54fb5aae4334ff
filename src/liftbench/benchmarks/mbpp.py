"""MBPP, by Austin et al. (Google), CC BY 4.0."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from liftbench.core.task import Task
from liftbench.graders.programs.functions import Asserts, is_assertion
from liftbench.tasks import Benchmark, Card, Options
from liftbench.tasks.programming import HAS_TOOLS, fenced, one_file_task, texts
from liftbench.tasks.rows import Row


class MbppOptions(Options):
    subset: Literal["full", "sanitized"] = Field(
        "full", description="`sanitized` has the problems that its makers checked and reworded."
    )

    def adjust(self, benchmark: Benchmark) -> Benchmark:
        return replace(benchmark, subset=self.subset)


def _task(row: Row, options: MbppOptions) -> Task:
    asserts = tuple(line.strip() for line in texts(row, "test_list"))
    if not (asserts and all(map(is_assertion, asserts))):
        raise row.error("'test_list' must hold assert statements")
    if "text" in row.values:
        question, imports, set_up = row.text("text"), "", row.optional_text("test_setup_code")
    else:
        question, imports, set_up = row.text("prompt"), "\n".join(texts(row, "test_imports")), ""
    shown = fenced("\n".join(filter(None, [imports, set_up, *asserts])))
    return one_file_task(
        f"mbpp_{row.text('task_id').strip()}",
        f"{question}\n\nYour Python code should pass these tests:\n\n{shown}",
        Asserts(asserts, imports, set_up),
        row.text("code"),
    )


MBPP = Benchmark(
    name="mbpp",
    summary="500 short Python problems, graded by the asserts that the prompt shows",
    dataset="google-research-datasets/mbpp",
    subset="full",
    columns=("task_id", "code", "test_list"),
    to_task=_task,
    options=MbppOptions,
    card=Card(
        makers="Austin et al., Google",
        size="500 in the test split; 257 of them sanitized",
        metric="pass@1: every assert in `test_list` holds",
        licence="CC BY 4.0",
        checked="On real rows: the reference solutions of all 974 full and 427 sanitized rows "
        "pass, and no empty answer does.",
        needs=("a sandbox",),
        departures=(
            HAS_TOOLS + " The original has three examples.",
            "The prompt also shows the tests' imports and set-up code.",
            "The makers published no harness. The asserts get 60 s, and compare plain copies of "
            "the solution's results.",
            "A local file is used whole. The test split is ids 11 to 510.",
        ),
    ),
)
