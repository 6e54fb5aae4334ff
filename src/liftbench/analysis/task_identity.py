"""Which tasks are the same one, within a run and between two runs, whatever their ids."""

from collections.abc import Mapping
from dataclasses import replace

from liftbench.analysis.history import orders_of, stored_orders
from liftbench.core.errors import UsageError
from liftbench.core.task import BY_ROW_NUMBER
from liftbench.core.trial import Run

COPIES = "identical_tasks"
"""The metadata key that maps each task that repeats another to that other task."""
ROW_DIGESTS = "row_digests"
"""The metadata key for a digest of each task's question and answer, where ids may move."""


def copies_as_attempts(run: Run) -> Run:
    """Counts a repeated task as another attempt, since it is no independent evidence."""
    copies = run.metadata.get(COPIES)
    return _renamed(run, copies) if copies else run


def with_ids_of(earlier: Run, later: Run) -> Run:
    """The earlier run, with each task under the id that its question has in the later one."""
    facts = later.metadata
    return with_current_ids(earlier, facts.get(ROW_DIGESTS) or {}, facts.get("revision"))


def with_current_ids(earlier: Run, digests: Mapping[str, str], revision: str | None) -> Run:
    """The earlier run, with each task under the id that its question has in `digests`.

    A task whose question has gone or changed gets an id that pairs with none.
    """
    old: Mapping[str, str] | None = earlier.metadata.get(ROW_DIGESTS)
    if old is None:
        _refuse_moved_rows(earlier, digests, revision)
    if not (old and digests):
        return earlier
    unclaimed: dict[str, list[str]] = {}
    for task, digest in reversed(list(digests.items())):
        if old.get(task) != digest:
            unclaimed.setdefault(digest, []).append(task)
    names = {}
    for task, digest in old.items():
        if digests.get(task) == digest:
            continue
        if unclaimed.get(digest):
            names[task] = unclaimed[digest].pop()
        elif task in digests:
            names[task] = f"{task} (as it was)"
    return _renamed(earlier, names)


def _refuse_moved_rows(earlier: Run, digests: Mapping[str, str], revision: str | None) -> None:
    """Refuses to pair tasks by row number if the data's revision has changed.

    Results without digests cannot show whether row 7 still holds the same question.
    """
    is_by_row = any(digest.startswith(BY_ROW_NUMBER) for digest in digests.values())
    if is_by_row and earlier.metadata.get("revision") not in (None, "", revision):
        raise UsageError(
            f"the data has changed since run {earlier.id}, which knows its tasks only by their row "
            "numbers, so they cannot be paired. Make a new baseline with this version."
        )


def _renamed(run: Run, names: Mapping[str, str]) -> Run:
    trials = (replace(t, task=names[t.task]) if t.task in names else t for t in run.trials)
    orders = [replace(o, tasks=[names.get(task, task) for task in o.tasks]) for o in orders_of(run)]
    return replace(run, trials=tuple(trials), metadata={**run.metadata, **stored_orders(orders)})
