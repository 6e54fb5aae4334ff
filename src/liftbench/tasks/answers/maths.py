"""MATH, by Hendrycks et al."""

from liftbench.core.task import Task
from liftbench.graders.answer_file import InReplyOrFile
from liftbench.graders.official.maths import Boxed, last_box
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.answers.shared import first_of, has
from liftbench.tasks.rows import Row

_FORMAT = r"Solve the problem, and put the final answer, in its simplest form, in \boxed{}."


def _task(row: Row) -> Task:
    solution = row.text("solution")
    target = row.text("answer") if has(row, "answer") else last_box(solution)
    if target is None:
        raise row.error(r"'solution' has no \boxed{} answer")
    return Task(
        id=f"math_{row.index}",
        prompt=f"{row.text('problem').strip()}\n\n{_FORMAT}",
        grader=InReplyOrFile(Boxed(target)),
        reference=solution,
    )


MATH = Benchmark(
    name="math",
    summary="5,000 competition problems, graded on the boxed answer",
    dataset="DigitalLearningGmbH/MATH-lighteval",
    columns=("problem", "solution"),
    to_task=_task,
    filters={"difficulty": "level", "category": lambda row: first_of(row, "type", "subject")},
    card=Card(
        makers="Hendrycks et al.",
        size="5,000 problems. `dataset: HuggingFaceH4/MATH-500` picks OpenAI's 500",
        metric=r"Accuracy. The last `\boxed{}` is compared as text once its LaTeX is tidied, so "
        r"`\dfrac12` is `0.5`, but `1+x` is not `x+1`",
        licence="MIT",
        checked="On real rows: all 500 solutions of MATH-500 pass, and no empty answer does. "
        "Their answers are tidied as by the makers' code",
        departures=(
            "No worked examples are shown.",
            "A reply that is nothing but the answer needs no box.",
        ),
    ),
)
