"""Writes a run's patches as a results folder in eforge's layout, for SWE-bench's harness."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from liftbench.core.errors import LiftbenchError
from liftbench.core.text import slug
from liftbench.core.trial import Run, Trial
from liftbench.store import Store

Row = dict[str, Any]


def default_folder(run: Run) -> Path:
    folder = Path("results", _timestamp(run))
    return folder.with_name(f"{folder.name}-{run.id[-6:]}") if folder.exists() else folder


def write_predictions(run: Run, store: Store, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in _files(run, store):
            (folder / name).write_text(content, encoding="utf-8", newline="")
    except OSError as error:
        raise LiftbenchError(f"{error.filename}: {error.strerror}; the store has the run") from None


def _timestamp(run: Run) -> str:
    return f"{datetime.fromtimestamp(run.started, UTC):%Y-%m-%dT%H-%M-%S}"


def _files(run: Run, store: Store) -> Iterator[tuple[str, str]]:
    made: defaultdict[str, list[tuple[Trial, Row, Row]]] = defaultdict(list)
    for trial, events in store.trajectories(run.id):
        if trial.work is not None:  # The harness takes one patch for each task.
            name = slug(trial.arm) + (f"_attempt{trial.attempt}" if trial.attempt > 1 else "")
            patch = (store.artifacts / trial.work).read_bytes().decode() if trial.work else ""
            prediction = {
                "instance_id": trial.task,
                "model_name_or_path": name,
                "model_patch": patch,
            }
            exits = [event for event in events if event["type"] == "exit"]
            made[name].append(
                (trial, prediction, _metadata(run, trial, exits[-1] if exits else {}))
            )
    for name, rows in made.items():
        yield f"{name}_predictions.jsonl", _lines(prediction for _, prediction, _ in rows)
        yield f"{name}_metadata.jsonl", _lines(prediction | more for _, prediction, more in rows)
        if run.metadata["benchmark"] == "swe-bench-pro":
            patches = [prediction | {"prefix": name} for _, prediction, _ in rows]
            yield f"{name}_patches.json", json.dumps(patches, indent=1)
        if run.metadata["graded"]:
            report = _official_report(run, [trial for trial, _, _ in rows])
            yield f"{name}.{name}_predictions.json", json.dumps(report, indent=1)
    tasks = sorted({trial.task for trial in run.trials})
    config = {
        "timestamp": _timestamp(run),
        "dataset": run.metadata["task_keys"].get("dataset", run.metadata["dataset"]),
        "num_instances": len(tasks),
        "instance_ids": tasks,
        "timeout": run.metadata["limits"]["timeout_seconds"],
        "mode": _mode(run),
        "ran_eforge": "eforge" in run.arms,
        "ran_baseline": bool({"baseline", "claude-baseline"} & set(run.arms)),
        "benchmark": run.metadata["benchmark"],
        "run": run.id,
    }
    yield "config.json", json.dumps(config, indent=1)


def _lines(rows: Iterable[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def _mode(run: Run) -> str:
    return "docker" if run.metadata["sandbox"] == "docker" else "host"


def _metadata(run: Run, trial: Trial, exited: Row) -> Row:
    timed_out = "timeout" in trial.flags
    code = -1 if timed_out else exited.get("exit_code", int("max_iterations" in trial.flags))
    unnamed = "timeout" if timed_out else f"unknown_exit_{code}" if code else "success"
    return {
        "exit_code": code,
        "duration_seconds": round(trial.seconds, 1),
        "stdout_tail": trial.reply[-5000:],
        "stderr_tail": exited.get("stderr", "")[-2000:],
        "mode": _mode(run),
        "failure_reason": trial.failure_reason or unnamed,
    }


def _official_report(run: Run, trials: list[Trial]) -> Row:
    """Counts the official verdicts on the whole patches, as a leaderboard would."""
    ids: dict[str, list[str]] = {k: [] for k in ("resolved", "unresolved", "empty_patch", "error")}
    for trial in sorted(trials, key=lambda trial: trial.task):
        verdict = trial.tests and ("resolved" if trial.tests.official else "unresolved")
        ids["empty_patch" if not trial.work else verdict or "error"].append(trial.task)
    ids["completed"] = sorted(ids["resolved"] + ids["unresolved"])
    ids["submitted"] = sorted(trial.task for trial in trials)
    return {
        "total_instances": run.metadata["tasks"],
        **{f"{kind}_instances": len(each) for kind, each in ids.items()},
        **{f"{kind}_ids": each for kind, each in ids.items()},
        "schema_version": 2,
    }
