"""Makes tasks from all of a history's candidates, and reports how many are valid."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from liftbench.core.errors import LiftbenchError
from liftbench.core.text import count
from liftbench.features.repository.evidence import DIAGNOSES
from liftbench.features.repository.forges.forge import ForgeError
from liftbench.features.repository.harvest.create import create
from liftbench.features.repository.harvest.history import Change
from liftbench.features.repository.harvest.leaks import unguessable_names
from liftbench.features.repository.harvest.repository import Repository
from liftbench.features.repository.harvest.scan import REASONS, Scan
from liftbench.features.repository.proofs import Proof
from liftbench.features.repository.task_files import RepositoryTask, read_task, task_ids

if TYPE_CHECKING:
    from liftbench.features.repository.harvest.writer import PromptWriter

_LOSSES = {**DIAGNOSES, "not_created": "no task could be made; see above"}


def create_all(
    repo: Repository, found: Scan, writer: "PromptWriter | None", say: Callable[[str], None]
) -> tuple[list[RepositoryTask], dict[str, str]]:
    """Returns the tasks, including existing ones, and why each other candidate has none."""
    refused: dict[str, str] = {}
    forge_faults: list[str] = []
    by_fix: dict[str | None, RepositoryTask] = {}
    for name in task_ids(repo.project):
        with suppress(LiftbenchError):
            task = read_task(repo.project.tasks_folder / name)
            by_fix[task.fix_commit] = task

    def make(change: Change) -> RepositoryTask | None:
        try:
            if twin := by_fix.get(change.fix_commit):  # Without the forge, it had another id.
                return twin
            if (folder := repo.project.tasks_folder / change.id).exists():
                return read_task(folder)
            if not forge_faults:
                return create(repo, change, writer)[0]
            refused[change.id] = forge_faults[0]
        except LiftbenchError as error:
            if isinstance(error, ForgeError):  # The rest would fail too, as at a rate limit.
                forge_faults.append(str(error))
            refused[change.id] = str(error)
            say(f"{change.id}: not created: {error}")
        return None

    changes = {each.change.id: each.change for each in reversed(found.candidates)}
    # A forge counts concurrent requests against its rate limit.
    pool = ThreadPoolExecutor(2 if repo.forge else 4)
    try:
        return [made for made in pool.map(make, reversed(changes.values())) if made], refused
    finally:
        pool.shutdown(cancel_futures=True)


def proofs_as_data(proofs: Mapping[str, Proof]) -> list[dict[str, Any]]:
    return [
        {"id": name, "valid": not proof.diagnosis, **asdict(proof)}
        for name, proof in proofs.items()
    ]


@dataclass
class HarvestSummary:
    repo: Repository
    scan: Scan
    tasks: list[RepositoryTask]
    refused: dict[str, str]
    proofs: Mapping[str, Proof]

    @cached_property
    def valid(self) -> list[RepositoryTask]:
        return [task for task in self.tasks if not self.proofs[task.id].diagnosis]

    @property
    def rejected(self) -> Counter[str]:
        return Counter(each.reason for each in self.scan.rejected)

    @property
    def losses(self) -> Counter[str]:
        diagnoses = (proof.diagnosis for proof in self.proofs.values() if proof.diagnosis)
        return Counter(diagnoses) + Counter(not_created=len(self.refused))

    @property
    def notes(self) -> dict[str, list[str]]:
        """Maps each weakness to the valid tasks that have it."""
        checks: dict[str, Callable[[RepositoryTask], object]] = {
            "the prompt only describes the fix": lambda task: task.prompt_describes_fix,
            "the prompt is model-written": lambda task: task.prompt_source == "model",
            "the tests need a name that the agent is not given": partial(
                unguessable_names, self.repo
            ),
            "only the exit code is known": lambda task: not self.proofs[task.id].fail_to_pass,
        }
        notes = {
            note: [task.id for task in self.valid if check(task)] for note, check in checks.items()
        }
        return {note: ids for note, ids in notes.items() if ids}

    def as_json(self) -> str:
        candidates = len(self.scan.candidates)
        data = {
            "changes": candidates + len(self.scan.rejected),
            "candidates": candidates,
            "validated": len(self.valid),
            "rejected": self.rejected,
            "losses": self.losses,
            "not_created": self.refused,
            "notes": self.notes,
            "tasks": proofs_as_data(self.proofs),
        }
        return json.dumps(data, indent=1)

    def as_text(self) -> str:
        candidates = len(self.scan.candidates)
        changes = count(candidates + len(self.scan.rejected), "change")
        lines = [f"{count(candidates, 'candidate')} among {changes}."]
        lines += [f"{n:>7,}  {REASONS[why]}" for why, n in self.rejected.most_common()]
        lines.append(f"Validated: {len(self.valid):,} of {count(candidates, 'candidate')}.")
        lines += [f"{n:>7,}  {why}: {_LOSSES[why]}" for why, n in self.losses.most_common()]
        lines += [
            f"Valid, but {note} ({len(ids):,}): {', '.join(ids)}"
            for note, ids in self.notes.items()
        ]
        return "\n".join(lines)
