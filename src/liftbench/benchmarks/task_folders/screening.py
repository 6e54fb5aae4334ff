"""Names the task folders that cannot be run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from liftbench.benchmarks.task_folders.options import CommonSettings
from liftbench.core.errors import UsageError
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.tasks.rows import Row


def screen(
    options: CommonSettings, rows: Iterable[Row], asked: Sequence[str], warnings: list[str]
) -> Iterator[Row]:
    """Before any sample is drawn, so that what is named does not depend on the seed."""
    faults, usable = [], []
    notes: defaultdict[str, list[str]] = defaultdict(list)
    for row in rows:
        name, fault = row.raw("id"), row.raw("fault")
        usable += [] if fault else [row]
        if asked and name not in asked:
            continue
        faults += [f"{name}: {fault}"] if fault else []
        for note in () if fault else row.raw("notes"):
            notes[note].append(name)
    if faults and (asked or not usable or not options.skip_unusable):
        advice = "\nTo run the others, set `benchmark_options: {skip_unusable: true}`."
        listed = "".join(f"\n  {each}" for each in faults)
        raise UsageError(
            f"{count(len(faults), 'task')} cannot be run:{listed}{advice * bool(usable and not asked)}"
        )
    if faults:
        warnings.append(f"Skipped {count(len(faults), 'task')}. {'; '.join(faults)}.")
    warnings += [f"In {', '.join(names)}: {note}." for note, names in notes.items()]
    if any(row.raw("task").allowed_hosts for row in usable if not asked or row.raw("id") in asked):
        warnings.append(
            "The tasks let the agent use the network, where their solutions may be published. "
            "`benchmark_options: {agent_network: false}` keeps it offline."
        )
    yield from usable


def task_of(row: Row, options: CommonSettings) -> Task:
    task: Task = row.raw("task")
    return task
