"""GSM8K, by Cobbe et al. (OpenAI), MIT licence."""

from liftbench.core.task import Task
from liftbench.graders.answers import Number
from liftbench.replies.numbers import parse_number
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.rows import Row

_FORMAT = "End your reply with the final answer on a line of its own, as: #### <number>"


def _task(row: Row) -> Task:
    solution = row.text("answer")
    target = parse_number(solution.rpartition("####")[2])
    if target is None:
        raise row.error("'answer' must end with '#### ' and a number")
    prompt = f"{row.text('question').strip()}\n\n{_FORMAT}"
    return Task(f"gsm8k_{row.index}", prompt, Number(target), reference=solution)


GSM8K = Benchmark(
    name="gsm8k",
    summary="1,319 school word problems, graded on the final number",
    dataset="openai/gsm8k",
    subset="main",
    columns=("question", "answer"),
    to_task=_task,
    card=Card(
        makers="Cobbe et al., OpenAI",
        size="1,319 problems",
        metric="Accuracy of the final number",
        licence="MIT",
        checked="On real rows: all 1,319 solutions pass, and no empty answer does. The grader "
        "gives all 5,276 verdicts that the makers published",
        departures=(
            "A number without `####` is accepted.",
            "Values are compared, not spellings, so `12.00` is `12`.",
        ),
    ),
)
