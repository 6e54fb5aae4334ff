"""Reads a results file, of liftbench or of another tool, back into a run."""

import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from liftbench.analysis.sequential import sequence_of
from liftbench.core.errors import UsageError
from liftbench.core.reading import parse_json, read_bytes
from liftbench.core.trial import Run
from liftbench.reports import extensions
from liftbench.reports.report import Report
from liftbench.reports.results import FORMAT
from liftbench.reports.warnings import warnings_of

MAX_BYTES = 2**30
MAX_SITE_FILE_BYTES = 64 * 2**20
Shape = TypeVar("Shape")
_RUN = TypeAdapter(Run)
_RUN_FIELDS = ("attempts", "margin", "planned", "stopped", "stopped_detail", "spent_usd")
# These are mcpbr's keys, which are computed anew whenever results are written.
_DERIVED_METADATA = ("config", "mcp_server", "mcp_server_a", "mcp_server_b", "incremental")


class _Server(BaseModel):
    name: str
    tools: list[str]


class _Setup(BaseModel):
    agent: str
    model: str | None


class _Arm(_Setup):
    kits: list[str]
    servers: list[_Server]
    steps: list[_Setup] = []


class _Limits(BaseModel):
    timeout_seconds: float | None
    max_iterations: int | None


class _Metadata(BaseModel):
    benchmark: str
    tasks: int
    limits: _Limits
    arms: dict[str, _Arm]
    server_commands: dict[str, dict[str, Any]]
    settings: dict[str, Any] = {}
    versions: dict[str, Any] = {}
    command: list[str] | None = None
    commit: str | None = None
    task_titles: dict[str, str] = {}
    budget: float | None = None
    tasks_available: int = 0
    identical_tasks_skipped: int = 0
    set_aside: list[Any] | dict[str, Any] = []


class _ResultsFile(BaseModel):
    """The metadata that reports rely on. A run's metadata is otherwise untyped."""

    metadata: _Metadata


class NotResultsError(UsageError):
    """The file is not one of liftbench or mcpbr, though it may be another tool's."""


def read_results(path: Path) -> Run:
    content = read_bytes(path, MAX_BYTES)
    try:
        data = parse_json(content, path, "JSON results")
    except UsageError as error:
        raise NotResultsError(str(error)) from None
    if not (run := run_in(data, path)):
        raise NotResultsError(
            f"{path}: not a results file of liftbench or mcpbr; `run -o` writes one"
        )
    return run


def run_in(data: Any, path: Path) -> Run | None:
    """The run in a results file's parsed data. None if it is neither liftbench's nor mcpbr's."""
    is_ours = isinstance(data, dict) and "format" in data and "metadata" in data
    try:
        if is_ours and data["format"] > FORMAT:
            raise UsageError(
                f"{path} has format {data['format']}, and this liftbench reads up to {FORMAT}"
            )
        run = _read_own(data) if is_ours else extensions.read_foreign_results(data, path)
        if run is None:
            return None
        _check(run)
        extensions.results_metadata(Report(run))  # Fails now if it could not be written again.
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except KeyError as error:
        raise UsageError(f"{path}: not a whole results file, as it lacks {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UsageError(f"{path}: not a whole results file: {error}") from None
    return run


def _read_own(data: dict[str, Any]) -> Run:
    _ResultsFile.model_validate(data, strict=True)
    metadata = dict(data["metadata"])
    # A program that sorts keys must not change which arm is the control.
    controls = [each["control"] for each in data["comparisons"][:1]]
    arms = dict.fromkeys([*controls, *(each["arm"] for each in data["comparisons"]), *data["arms"]])
    started = (
        metadata.pop("started", None) or datetime.fromisoformat(metadata["timestamp"]).timestamp()
    )
    own_warnings = metadata.pop("run_warnings", None)
    run = _RUN.validate_python(
        {
            "id": metadata.pop("run"),
            "started": started,
            "arms": list(arms),
            **{name: metadata.pop(name) for name in _RUN_FIELDS if name in metadata},
            "metadata": {k: v for k, v in metadata.items() if k not in _DERIVED_METADATA},
            "warnings": own_warnings or (),
            "trials": data["trials"],
        }
    )
    # Early files mix the run's warnings with those derived from its trials.
    if own_warnings is None:
        derived = set(map(_gist, warnings_of(Report(run))))
        run = replace(run, warnings=tuple(w for w in data["warnings"] if _gist(w) not in derived))
    return run


def _gist(warning: str) -> tuple[str, ...]:
    """A warning's words, without the quotes and small words that early results files leave out."""
    return tuple(word for word in re.findall(r"\w+", warning) if word not in ("In", "was", "were"))


def _check(run: Run) -> None:
    seen = set()
    datetime.fromtimestamp(run.started)
    if not run.arms or set(run.arms) - set(run.metadata["arms"]):
        raise ValueError("it does not describe its arms")
    if (sequence := sequence_of(run)) and not sequence.order:
        raise ValueError("it stopped early, but has no order of tasks")
    for trial in run.trials:
        datetime.fromtimestamp(trial.ended)
        if trial.arm not in run.arms:
            raise ValueError(f"{trial.task} has a trial of the unknown arm '{trial.arm}'")
        if (key := (trial.task, trial.arm, trial.attempt)) in seen:
            raise ValueError(f"{trial.task} is in it twice")
        seen.add(key)


def read_site_file(path: Path, shape: TypeAdapter[Shape]) -> Shape:
    """Reads one of the JSON files that a published site holds."""
    try:
        return shape.validate_python(parse_json(read_bytes(path, MAX_SITE_FILE_BYTES), path))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in first["loc"])
        raise UsageError(f"{path}: {place.lstrip('.') or 'as a whole'}: {first['msg']}") from None
