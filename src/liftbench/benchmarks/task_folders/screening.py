"""The `benchmark_options` of task folders, and the check that names those which cannot be run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from liftbench.core.errors import UsageError
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.tasks import Options
from liftbench.tasks.rows import Row


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("must be [lowest, highest]")
    return ends


class CommonSettings(Options):
    skip_unusable: bool = Field(
        False, description="Run the other tasks when some are invalid or unsupported."
    )
    agent_network: bool = Field(
        True, description="`false` keeps the agent offline, whatever a task allows."
    )


class FolderSettings(CommonSettings):
    timeout_multiplier: float = Field(
        1.0, gt=0, le=1000, description="Scales each task's time for the agent and the tests."
    )
    variables: dict[str, str] = Field({}, description="Values for the `${NAME}` in a task's files.")
    reward_key: str | None = Field(
        None, description="The number in `reward.json` that counts, if it has several."
    )
    reward_range: Annotated[tuple[float, float], AfterValidator(_rising)] = Field(
        (0.0, 1.0), description="The rewards that become the scores 0 and 1."
    )


def screen(
    options: CommonSettings, rows: Iterable[Row], asked: Sequence[str], warnings: list[str]
) -> Iterator[Row]:
    """Check all rows before any sample is drawn, so that the faults do not depend on the seed."""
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
