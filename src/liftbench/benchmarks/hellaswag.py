"""HellaSwag, by Zellers et al."""

from liftbench.core.task import Task
from liftbench.tasks import Benchmark, Card
from liftbench.tasks.questions import PICKS_A_LETTER, choice_task
from liftbench.tasks.rows import Row


def _task(row: Row) -> Task:
    endings, label = row.texts("endings"), row.optional_text("label").strip()
    if label not in map(str, range(len(endings))):
        raise row.error("'label' must be an ending's number from 0; the test split has none")
    scene = f"{row.text('activity_label')}: {row.text('ctx')}"
    question = f"Which ending is the most likely?\n\n{scene}"
    return choice_task(row, f"hellaswag_{row.index}", question, endings, int(label))


HELLASWAG = Benchmark(
    name="hellaswag",
    summary="10,042 everyday scenes, each with four endings to choose from",
    dataset="Rowan/hellaswag",
    split="validation",
    columns=("activity_label", "ctx", "endings", "label"),
    to_task=_task,
    filters={"category": "activity_label"},
    card=Card(
        makers="Zellers et al.",
        size="10,042 scenes, the validation split. The test split's labels are private",
        metric="Accuracy",
        licence="MIT",
        checked="On real rows: the labels of 200 scenes pass, and no empty answer does",
        departures=(PICKS_A_LETTER,),
    ),
)
