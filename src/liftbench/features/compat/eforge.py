"""Reads the history that eforge's publish.py keeps in a site."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, NonNegativeFloat, TypeAdapter, field_validator, model_validator

from liftbench.core.trial import Run, Trial
from liftbench.reports.reading import read_site_file

_ARM = "eforge"
_TIMESTAMP = "%Y-%m-%dT%H-%M-%S"
_CAVEAT = (
    "Imported from eforge's history, which has no baseline, cost or tokens, "
    "and counts a grading error as a failure."
)
# With our names for its benchmarks, eforge's runs and ours share one trend.
_BENCHMARKS = {
    "swe-bench_lite": "swe-bench-lite",
    "swe-bench_verified": "swe-bench-verified",
    "swe-bench": "swe-bench-full",
}


class _Instance(BaseModel):
    instance_id: str
    status: Literal["resolved", "unresolved", "empty_patch"]
    failure_reason: str | None = None
    duration_seconds: NonNegativeFloat | None = None


class _Entry(BaseModel, coerce_numbers_to_str=True):
    timestamp: datetime
    dataset: str
    num_instances: int
    num_resolved: int
    eforge_version: str = "unknown"
    notes: str | None = None
    instances: list[_Instance]

    @field_validator("timestamp", mode="before")
    @classmethod
    def _read_folder_name(cls, written: object) -> datetime:
        return datetime.strptime(str(written).strip(), _TIMESTAMP).replace(tzinfo=UTC)

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        distinct = len({each.instance_id for each in self.instances})
        resolved = sum(each.status == "resolved" for each in self.instances)
        if (distinct, resolved) != (self.num_instances, self.num_resolved):
            raise ValueError(
                f"it says {self.num_resolved} of {self.num_instances} were resolved, "
                f"but its instances say {resolved} of {distinct}"
            )
        return self


def is_front_page(path: Path) -> bool:
    is_candidate = path.name == "index.md" and path.is_file()
    return is_candidate and b'title: "eforge SWE-bench Results"' in path.read_bytes()


def read_runs(site: Path) -> list[tuple[Run, str]]:
    """Returns each run with its notes."""
    path = site / "_data" / "runs.json"
    entries = read_site_file(path, TypeAdapter(list[_Entry])) if path.exists() else []
    return [(_run(entry), entry.notes or "") for entry in entries]


def _run(entry: _Entry) -> Run:
    name = entry.dataset.rpartition("/")[2]
    agent = {"agent": _ARM, "model": None, "kits": [f"version {entry.eforge_version}"]}
    return Run(
        id=f"{entry.timestamp:{_TIMESTAMP}}",
        started=entry.timestamp.timestamp(),
        arms=(_ARM,),
        attempts=1,
        margin=0.05,
        planned=len(entry.instances),
        metadata={
            "imported_from": "eforge",
            "benchmark": _BENCHMARKS.get(name.lower(), name),
            "dataset": entry.dataset,
            "tasks": entry.num_instances,
            "arms": {_ARM: agent},
        },
        warnings=(_CAVEAT,),
        trials=tuple(map(_trial, entry.instances)),
    )


def _trial(instance: _Instance) -> Trial:
    passed = instance.status == "resolved"
    return Trial(
        instance.instance_id,
        _ARM,
        attempt=1,
        status="passed" if passed else "failed",
        reason=None if passed else instance.status,
        failure_reason=None if passed else instance.failure_reason,
        score=float(passed),
        seconds=instance.duration_seconds or 0.0,
    )
