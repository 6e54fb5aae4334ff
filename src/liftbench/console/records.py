"""Opens whatever a user may call a run."""

import weakref
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from liftbench.console.files import open_store
from liftbench.core.errors import UsageError
from liftbench.core.trial import Run
from liftbench.reports.reading import read_results
from liftbench.reports.record import RESULTS, Record
from liftbench.store import Store


def open_record(name: str | Path) -> Record:
    """`latest`, a run directory, a results file a run's id or its start, or an evaluation."""
    path = Path(name)
    if name != "latest" and path.is_dir():
        if not (path / RESULTS).is_file():
            raise UsageError(f"{path} is not a run directory, as it has no {RESULTS}")
        return Record(read_results(path / RESULTS), folder=path)
    if name != "latest" and (path.exists() or path.suffix or len(path.parts) > 1):
        return Record(read_results(path), folder=path.parent if path.name == RESULTS else None)
    with ExitStack() as stack:
        store = stack.enter_context(open_store())
        record = Record(_noting_gaps(store.find(_full_id(store, str(name)))), store)
        weakref.finalize(record, stack.pop_all().close)
    return record


def _noting_gaps(run: Run) -> Run:
    if run.stopped or len(run.trials) >= run.planned:
        return run
    note = f"The run is still going or was killed: {len(run.trials):,} of {run.planned:,} trials."
    return replace(run, warnings=(*run.warnings, note))


def _full_id(store: Store, name: str) -> str:
    ids = store.run_ids()
    if name in (*ids, "latest"):
        return name
    if len(begun := [each for each in ids if name and each.startswith(name)]) > 1:
        raise UsageError(f"{len(begun):,} runs start with '{name}'; `report list` shows them")
    named = (each for each in ids[::-1] if store.load(each).metadata.get("evaluation") == name)
    return begun[0] if begun else next(named, name)
