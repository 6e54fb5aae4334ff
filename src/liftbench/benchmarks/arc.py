"""The AI2 Reasoning Challenge, by Clark et al."""

from liftbench.core.task import Task
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.questions import PICKS_A_LETTER, choice_task
from liftbench.tasks.rows import Row


def _task(row: Row) -> Task:
    labels, texts = row.texts("choices", "label"), row.texts("choices", "text")
    key = row.text("answerKey").strip()
    if key not in labels or len(labels) != len(texts):
        raise row.error(f"'answerKey' is {key}, which is not the label of one of the choices")
    name = f"arc_{row.text('id').strip()}"
    return choice_task(row, name, row.text("question"), texts, labels.index(key))


ARC = Benchmark(
    name="arc",
    summary="1,172 hard school science questions, with options",
    dataset="allenai/ai2_arc",
    subset=("ARC-Challenge", "ARC-Easy"),
    usual_subsets=("ARC-Challenge",),
    columns=("id", "question", "choices", "answerKey"),
    to_task=_task,
    filters={"difficulty": "subset"},
    card=Card(
        makers="Clark et al., Allen Institute for AI",
        size="1,172 questions. `filter_difficulty: easy` picks the 2,376 easy ones instead",
        metric="Accuracy",
        licence="CC BY-SA 4.0",
        checked="On real rows: the keys of all 869 validation questions pass, and no empty "
        "answer does",
        departures=(
            PICKS_A_LETTER,
            "Naming several options earns nothing, where the makers share the point among them.",
        ),
    ),
)
