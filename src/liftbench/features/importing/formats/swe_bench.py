"""Reads SWE-bench's report of a run, its report of one instance, and lists of resolved ids."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from liftbench.core.errors import UsageError
from liftbench.core.reading import read_bytes
from liftbench.core.trial import Status, Tests, Trial
from liftbench.features.importing.batch import TOOL_ERROR, Batch, Outcome, checking
from liftbench.reports.reading import MAX_BYTES
from liftbench.tasks.rows import read_records, to_rows

INSTANCE_REPORT, INSTANCE_LOG = "report.json", "run_instance.log"
_TOOL, _BENCHMARK = "SWE-bench", "swe-bench"
_LISTS = ("resolved_ids", "resolvedIds", "resolved")
_NO_REPORT = "The harness wrote no report. It also does that when a patch does not apply."
_EMPTY_PATCHES = (
    "SWE-bench writes no folder for an instance whose patch is empty, so those failures are "
    "missing. Its report of the whole run has them."
)


class _RunReport(BaseModel):
    resolved_ids: list[str]
    unresolved_ids: list[str]
    empty_patch_ids: list[str] = []
    error_ids: list[str] = []
    infra_failure_ids: list[str] = []
    failure_reasons: dict[str, str] = {}


class _Outcomes(BaseModel):
    success: list[str] = []
    failure: list[str] = []

    @property
    def by_test(self) -> dict[str, str]:
        return dict.fromkeys(self.success, "passed") | dict.fromkeys(self.failure, "failed")


class _Instance(BaseModel):
    resolved: bool
    patch_exists: bool = True
    patch_successfully_applied: bool = True
    infra_failure: bool = False
    infra_failure_reason: str | None = None
    tests_status: dict[str, _Outcomes] = {}


_INSTANCES = TypeAdapter(dict[str, _Instance])


def is_run_report(data: Any) -> bool:
    return isinstance(data, dict) and {"resolved_ids", "unresolved_ids"} <= data.keys()


def is_instance_report(data: Any) -> bool:
    first = next(iter(data.values()), None) if isinstance(data, dict) else None
    return isinstance(first, dict) and isinstance(first.get("resolved"), bool)


def is_list(data: Any) -> bool:
    return any(map(_are_ids, map(data.get, _LISTS) if isinstance(data, dict) else [data]))


def _are_ids(value: Any) -> bool:
    is_filled = isinstance(value, list) and bool(value)
    return is_filled and all(isinstance(each, str) and "__" in each for each in value)


def read_run_report(data: Any, path: Path) -> list[Batch]:
    """Reads SWE-bench's report of a run into one batch.

    An instance that was not submitted is no trial, though `total_instances` counts it.
    """
    with checking(path, "SWE-bench report"):
        report = _RunReport.model_validate(data)
    groups: list[tuple[list[str], Status, str | None]] = [
        (report.unresolved_ids, "failed", "unresolved"),
        (report.empty_patch_ids, "failed", "empty_patch"),
        (report.error_ids, "error", TOOL_ERROR),
        (report.infra_failure_ids, "error", "sandbox_error"),
        (report.resolved_ids, "passed", None),
    ]
    trials = {}
    for tasks, status, reason in groups:
        usual = _NO_REPORT if reason == TOOL_ERROR else None
        for task in tasks:
            trials[task] = _trial(task, status, reason, report.failure_reasons.get(task, usual))
    if not trials:
        raise UsageError(f"{path}: no instance was submitted")
    # The harness names the file MODEL.RUN.json, and many people give both the same name.
    half = path.stem[: len(path.stem) // 2]
    name = half if path.stem == f"{half}.{half}" else path.stem
    return [_batch(path, name, [trials[task] for task in sorted(trials)])]


def read_instance_report(data: Any, path: Path) -> list[Batch]:
    with checking(path, "SWE-bench report"):
        instances = _INSTANCES.validate_python(data)
    trials = [_instance_trial(task, instance) for task, instance in instances.items()]
    if path.absolute().parent.name in instances:
        return _in_folder(path, trials)
    return [_batch(path, path.stem, trials)]


def read_instance_log(path: Path) -> list[Batch]:
    """Reads the log of an instance that has no report, which shows if its patch was at fault."""
    log, task = read_bytes(path, MAX_BYTES), path.absolute().parent.name
    trial = _trial(task, "error", TOOL_ERROR, "The harness wrote no report.")
    if b">>>>> Patch Apply Failed" in log:
        trial = _trial(task, "failed", "patch_not_applied")
    elif b"Test timed out after" in log:
        trial = _trial(task, "failed", "tests_timeout")
    return _in_folder(path, [trial])


def read_list(data: Any, path: Path) -> list[Batch]:
    facts = data if isinstance(data, dict) else {"resolved": data}
    resolved = dict.fromkeys(next(filter(_are_ids, map(facts.get, _LISTS))) or ())
    # The leaderboard keeps each submission's list as SUBMISSION/results/results.json.
    place = path.absolute()
    name = (
        place.parent.parent.name if place.parts[-2:] == ("results", "results.json") else path.stem
    )
    name = facts["system"] if isinstance(facts.get("system"), str) else name
    batch = _batch(path, name, [_trial(task, "passed") for task in resolved])
    batch.only_passes = True
    if isinstance(percent := facts.get("score"), int | float) and 1 < percent <= 100:
        batch.total = round(len(resolved) * 100 / percent)
    return [batch]


def instances_in(dataset: Path) -> list[str]:
    rows = to_rows(read_records(dataset, ["instance_id"]), dataset.parent)
    return [row.text("instance_id").strip() for row in rows]


def _in_folder(path: Path, trials: list[Trial]) -> list[Batch]:
    """One batch of the trials, named after MODEL in the harness's folders RUN/MODEL/INSTANCE."""
    model = path.absolute().parent.parent
    batch = _batch(model, model.name, trials)
    batch.warnings.append(_EMPTY_PATCHES)
    batch.started = path.stat().st_mtime
    return [batch]


def _batch(path: Path, name: str, trials: list[Trial]) -> Batch:
    return Batch(_TOOL, path, name, (str(path),), list(map(Outcome, trials)), _BENCHMARK)


def _instance_trial(task: str, instance: _Instance) -> Trial:
    if instance.infra_failure and not instance.resolved:
        return _trial(task, "error", "sandbox_error", instance.infra_failure_reason)
    reason = "unresolved" if instance.patch_successfully_applied else "patch_not_applied"
    kinds = (instance.tests_status.get(k, _Outcomes()) for k in ("FAIL_TO_PASS", "PASS_TO_PASS"))
    to_fix, to_keep = (kind.by_test for kind in kinds)
    tests = Tests(to_fix, to_keep, instance.patch_successfully_applied, official=instance.resolved)
    if instance.resolved:
        return _trial(task, "passed", tests=tests)
    return _trial(task, "failed", reason if instance.patch_exists else "empty_patch", tests=tests)


def _trial(
    task: str,
    status: Status,
    reason: str | None = None,
    detail: str | None = None,
    tests: Tests | None = None,
) -> Trial:
    score = None if status == "error" else float(status == "passed")
    return Trial(task, "", 1, status, reason, detail, score, tests=tests)
