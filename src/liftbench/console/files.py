"""Finds the experiments and runs that a user names, and checks the paths that commands write."""

import os
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from liftbench.console.extensions import OPEN_SOURCE
from liftbench.core.earlier_outputs import is_earlier_output, would_lose_content
from liftbench.core.errors import UsageError
from liftbench.core.registry import feature

if TYPE_CHECKING:
    from liftbench.core.trial import Run
    from liftbench.reports.record import RunRecord
    from liftbench.store import Store

DEFAULT_FILE = Path("liftbench.yaml")
_EXPERIMENT_FILE_NAMES = (DEFAULT_FILE.name, "liftbench.yml", "mcpbr.yaml")


def find_experiment(given: Path | None) -> Path | None:
    if given and given.is_file():
        return given
    folder = given or Path()
    found = next(
        (folder / name for name in _EXPERIMENT_FILE_NAMES if (folder / name).is_file()), None
    )
    if given and not found:
        raise UsageError(f"there is no experiment file {given}; `liftbench init` writes one")
    return found


def store_folder() -> Path:
    from liftbench.config.layers import read_environment
    from liftbench.store import home

    return home(read_environment(Path.cwd(), []))


def open_store() -> "Store":
    from liftbench.store import Store

    return Store(store_folder())


def inputs_among(private_files: Iterable[Path]) -> list[Path]:
    """The private files that no output may overwrite: all but liftbench's earlier results."""
    return [path for path in private_files if path.is_file() and not is_earlier_output(path)]


def check_output(path: Path, inputs: Iterable[Path] = (), hint: str = "") -> None:
    """Refuses to overwrite any file but an earlier output of liftbench."""
    check_writable(path, inputs)
    if would_lose_content(path):
        raise UsageError(
            f"{path} is not an earlier output of liftbench, and will not be overwritten. "
            f"{hint or 'Name another file, or remove this one.'}"
        )


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raises UsageError if the path cannot be written, or is one of `inputs` or a script.

    It is called before a run, so that a bad path is found before anything is paid for.
    """
    from liftbench.sandboxes.runtime import SCRIPT_SUFFIXES

    try:
        _probe(path)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None
    if path.resolve() in {each.resolve() for each in inputs}:
        raise UsageError(f"{path} is one of the experiment's own files")
    if path.is_file() and path.suffix.lower() in SCRIPT_SUFFIXES:
        raise UsageError(f"{path} is a program, and will not be overwritten")


def _probe(path: Path) -> None:
    """Opens the path without changing it. Permissions do not tell all that may be refused."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        folder = path.resolve().parent
        if not path.is_symlink():  # Missing folders are not made for a link's target.
            folder = next(each for each in path.resolve().parents if each.exists())
        TemporaryFile(dir=folder).close()
        for name in path.resolve().relative_to(folder).parts:
            with suppress(FileNotFoundError):  # A name that is too long fails otherwise.
                (folder / name).stat()
        return
    if S_ISREG(mode) or S_ISDIR(mode):  # Opening and closing a pipe would end its reader.
        os.close(os.open(path, os.O_WRONLY))


def open_record(
    name: str | Path,
    scores: Sequence[str] = (),
    tasks: Callable[[], Collection[str]] | None = None,
) -> "RunRecord":
    """Opens a stored run, a run directory, a results file, or whatever `import` takes.

    `scores` chooses among another tool's several scores. `tasks` gives the tasks that were run, and
    is called only for a source that names nothing but the ones that passed.
    """
    from liftbench.reports.reading import NotResultsError, read_results
    from liftbench.reports.record import RESULTS, RunRecord

    path = Path(name)
    has_choices = "#" in str(name) and not path.exists()
    if not has_choices and is_stored_name(str(name)):
        return open_stored(str(name))
    file = path / RESULTS if path.is_dir() else path
    is_foreign = (
        has_choices or path.suffix.lower() == ".eval" or (path.is_dir() and not file.is_file())
    )
    if not is_foreign:
        try:
            return RunRecord(
                read_results(file), folder=file.parent if file.name == RESULTS else None
            )
        except NotResultsError:
            if not file.is_file():  # A pipe cannot be read a second time.
                raise
    record: RunRecord = feature(OPEN_SOURCE)(str(name), scores, tasks)
    return record


def is_stored_name(name: str) -> bool:
    path = Path(name)
    return name == "latest" or not (path.exists() or path.suffix or len(path.parts) > 1)


def open_stored(name: str) -> "RunRecord":
    """Opens a stored run by `latest`, its id or the start of that, or an evaluation's name."""
    from liftbench.reports.record import RunRecord

    with ExitStack() as stack:
        store = stack.enter_context(open_store())
        record = RunRecord(_warn_if_unfinished(store.find(_full_id(store, name))), store)
        weakref.finalize(record, stack.pop_all().close)
    return record


def _warn_if_unfinished(run: "Run") -> "Run":
    if run.stopped or len(run.trials) >= run.planned:
        return run
    note = f"The run is still going or was killed: {len(run.trials):,} of {run.planned:,} trials."
    return replace(run, warnings=(*run.warnings, note))


def _full_id(store: "Store", name: str) -> str:
    ids = store.run_ids()
    if name in (*ids, "latest"):
        return name
    if len(begun := [each for each in ids if name and each.startswith(name)]) > 1:
        raise UsageError(f"{len(begun):,} runs start with '{name}'; `report list` shows them")
    named = (each for each in ids[::-1] if store.load(each).metadata.get("evaluation") == name)
    return begun[0] if begun else next(named, name)
