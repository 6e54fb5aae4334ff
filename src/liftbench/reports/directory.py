"""Writes logs, and run directories, which can be reported on from another machine."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from liftbench.core.errors import LiftbenchError
from liftbench.core.journal import Event
from liftbench.core.trial import Run, Trial
from liftbench.core.writing import write_output
from liftbench.reports.gates import NO_GATES, GateResults
from liftbench.reports.markdown import markdown_report
from liftbench.reports.record import ARTIFACTS, LOGS, RESULTS, RunRecord, attachments, log_name
from liftbench.reports.results import results_pieces
from liftbench.reports.structured import yaml_document
from liftbench.sandboxes.links import is_inside

_HEADER = b"# The settings that liftbench ran with. Paths are relative to the experiment's file.\n"


def write_directory(
    record: RunRecord, folder: Path, checks: GateResults = NO_GATES, *, logs: bool = True
) -> None:
    def write(path: Path, content: bytes | Iterable[bytes]) -> None:
        if not is_inside(path, folder):
            raise LiftbenchError(f"{path} is not written, as a link leads it out of {folder}")
        write_output(path, content)

    write(folder / RESULTS, results_pieces(record, checks))
    write(folder / "report.md", markdown_report(record, checks))
    write(folder / "versions.json", _json(_versions(record.run)))
    if settings := record.run.metadata.get("settings"):
        write(_config_path(folder), _HEADER + yaml_document(settings))
    written: set[str] = set()
    for trial in record.run.trials:
        events = record.trajectory(trial) if logs else []
        if events:
            write(folder / LOGS / log_name(trial), _log(trial, events))
        for name, artifact in attachments(trial, events):
            if artifact not in written and (logs or name == "changes.patch"):
                written.add(artifact)
                if (content := record.artifact(artifact)) is not None:
                    write(folder / ARTIFACTS / artifact, content)


def write_log_folder(record: RunRecord, folder: Path) -> None:
    for trial in record.run.trials:
        write_output(folder / log_name(trial), _log(trial, record.trajectory(trial)))


def write_log_file(record: RunRecord, path: Path) -> None:
    events = (
        {**_trial_keys(t), **event} for t in record.run.trials for event in record.trajectory(t)
    )
    write_output(path, (json.dumps(event).encode() + b"\n" for event in events))


def _trial_keys(trial: Trial) -> dict[str, Any]:
    return {"instance_id": trial.task, "run_type": trial.arm, "attempt": trial.attempt}


def _log(trial: Trial, events: list[Event]) -> bytes:
    return _json({**_trial_keys(trial), "status": trial.status, "events": events})


def _json(data: Any) -> bytes:
    return json.dumps(data, indent=1).encode() + b"\n"


def _config_path(folder: Path) -> Path:
    """Where to write the run's settings: config.yaml, unless the user has a file of that name."""
    path = folder / "config.yaml"
    is_theirs = path.exists() and not (path.is_file() and path.read_bytes().startswith(_HEADER))
    return folder / "config.effective.yaml" if is_theirs else path


def _versions(run: Run) -> dict[str, Any]:
    facts = run.metadata
    arms = {
        name: {
            **{key: arm.get(key) for key in ("agent", "model", "kits", "steps")},
            "servers": [
                {key: server.get(key) for key in ("name", "version", "protocol", "digest")}
                for server in arm["servers"]
            ],
        }
        for name, arm in facts["arms"].items()
    }
    named = ("liftbench", "benchmark", "dataset", "revision", "judge", "sandbox")
    return {**{key: facts.get(key) for key in named}, **facts.get("versions", {}), "arms": arms}
