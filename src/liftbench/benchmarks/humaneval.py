"""HumanEval, by Chen et al. (OpenAI), MIT licence."""

from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.graders.programs.functions import SOLUTION_FILE, Function
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.rows import Row
from liftbench.worlds.files import OneFile

_PROMPT = """\
Complete the Python function below. The same code is in {file} in your working directory. \
Either finish it there, or reply with the finished function in one Python code block.

```python
{stub}
```"""


def _task(row: Row) -> Task:
    stub = row.text("prompt")
    return Task(
        id=row.text("task_id").strip().replace("/", "_"),
        prompt=_PROMPT.format(file=SOLUTION_FILE, stub=stub.strip("\n")),
        grader=Function(stub, row.text("entry_point").strip(), row.text("test")),
        reference=f"```python\n{stub}{row.text('canonical_solution')}\n```",
        world=OneFile(SOLUTION_FILE, workspace=Workspace({SOLUTION_FILE: stub.encode()})),
    )


HUMANEVAL = Benchmark(
    name="humaneval",
    summary="164 Python functions, graded by hidden tests in a sandbox",
    dataset="openai/openai_humaneval",
    columns=("task_id", "prompt", "canonical_solution", "test", "entry_point"),
    to_task=_task,
    card=Card(
        makers="Chen et al., OpenAI",
        size="164",
        metric="pass@1: every hidden check holds",
        licence="MIT",
        checked="On real rows: all 164 reference solutions pass, and no empty answer does.",
        needs=("a sandbox",),
        departures=(
            "The agent is asked in words and has tools; the original has a model continue the code.",
            "The checks get 15 s, not 3 s.",
            "The solution runs apart from the checks, which see only plain copies of its results.",
        ),
    ),
)
