"""A report that can also read its run's trajectories and files, on demand."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from liftbench.core.errors import UsageError
from liftbench.core.journal import Event
from liftbench.core.registry import feature
from liftbench.core.text import slug
from liftbench.core.trial import Run, Trial
from liftbench.reports.extensions import LEADS
from liftbench.reports.leads import Leads
from liftbench.reports.report import Report
from liftbench.sandboxes.links import is_inside
from liftbench.store import Store

RESULTS, LOGS, ARTIFACTS = "results.json", "logs", "artifacts"
"""The entries of a run directory."""
_ARTIFACT = re.compile(r"[0-9a-f]{32}[\w.+-]*")


@dataclass(frozen=True)
class RunRecord(Report):
    """A report that can also read its run's trajectories and files, from a store or a folder.

    With neither, it has only what a results file holds.
    """

    store: Store | None = None
    """The store must stay open while the record is in use, and only one thread may use it."""
    folder: Path | None = None

    def trajectory(self, trial: Trial) -> list[Event]:
        """Empty if the trajectory was not kept."""
        if self.store:
            return self.store.trajectory(self._ids[trial.task, trial.arm, trial.attempt])
        if not (self.folder and (content := _read(self.folder, LOGS, log_name(trial)))):
            return []
        try:
            return [{"type": event["type"], **event} for event in json.loads(content)["events"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UsageError(f"{self.folder / LOGS / log_name(trial)}: not a whole log") from None

    def artifact(self, name: str | None) -> bytes | None:
        """None if the file was not kept."""
        folder = self.store.artifacts.resolve() if self.store else self.folder
        if not (folder and name and _ARTIFACT.fullmatch(name)):
            return None
        return _read(folder, name) if self.store else _read(folder, ARTIFACTS, name)

    @property
    def has_trajectories(self) -> bool:
        return bool(self.store or (self.folder and (self.folder / LOGS).is_dir()))

    @property
    def is_trusted(self) -> bool:
        """Whether the run has all of its planned trials, and an exit code of 0.

        Trials are counted since a run that is going or was killed has no `stopped` cause.
        """
        return not self.exit_code and len(self.run.trials) >= self.run.planned

    @cached_property
    def leads(self) -> Leads:
        """Searches the trajectories for patterns that may explain the result.

        A run that is still going has none, as the viewer would search again for every trial.
        """
        has_ended = self.run.stopped or len(self.run.trials) >= self.run.planned
        return feature(LEADS)(self) if has_ended else Leads()

    @cached_property
    def _ids(self) -> dict[tuple[str, str, int], int]:
        return self.store.trial_ids(self.run.id) if self.store else {}


def _read(folder: Path, *names: str) -> bytes | None:
    """Reads a file in the folder. None if it is missing, or if a link leads out of the folder.

    The folder may be someone else's, and its links may point at our files.
    """
    path = folder.joinpath(*names)
    is_own = path.is_file() and is_inside(path, folder)
    return path.read_bytes() if is_own else None


def key_of(run: Run, trial: Trial) -> str:
    """The key that `report trial` takes."""
    return f"{run.id}/{trial.task}/{trial.arm}/{trial.attempt}"


def log_name(trial: Trial) -> str:
    """mcpbr's file name, plus a hash that separates attempts and names that differ in case."""
    mark = sha256(json.dumps([trial.task, trial.arm, trial.attempt]).encode()).hexdigest()[:8]
    ended = datetime.fromtimestamp(trial.ended, UTC)
    return f"{slug(trial.task)}_{slug(trial.arm)}_{ended:%Y%m%d_%H%M%S}_{mark}.json"


def attachments(trial: Trial, events: list[Event]) -> Iterator[tuple[str, str]]:
    """Yields a file name and the artifact for each of a trial's readable files."""
    kept = {name: name for event in events for name in event.get("images", ())}
    raw = (event["artifact"] for event in events if event["type"] == "raw_events")
    kept["raw-events.log"] = None if trial.steps else next(raw, None)
    for number, step in enumerate(trial.steps, 1):
        own = f"steps/{number}-{slug(step.name)}"
        kept[f"{own}/raw-events.log"] = step.log
        kept |= {f"{own}/handover/{name}": file for name, file in step.handover.items()}
    kept |= {f"server-{slug(name)}.log": use.log for name, use in trial.servers.items()}
    if trial.patch:
        kept["changes.patch"] = trial.work
    if trial.tests:
        kept |= {"tests.log": trial.tests.log, "official.log": trial.tests.official_log}
    return ((name, artifact) for name, artifact in kept.items() if artifact)
