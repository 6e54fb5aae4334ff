"""Runs in which no agent works: they grade someone's predictions, or an earlier run's work."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from liftbench.analysis import sequential
from liftbench.analysis.history import HISTORY
from liftbench.analysis.task_identity import COPIES
from liftbench.core.errors import UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.fingerprint import digest
from liftbench.core.grading import Work
from liftbench.core.task import BY_ROW_NUMBER, RELATED_TASKS
from liftbench.core.trial import Run, Trial
from liftbench.runner import identity
from liftbench.runner.plan import PlannedTrial, Schedule
from liftbench.store import Store, Ungraded


@dataclass(frozen=True)
class WorkToGrade:
    """Trials whose agents have already worked."""

    work: list[Ungraded]
    kept: list[tuple[int, Trial]] = field(default_factory=list)
    """Stored trials, by id, that have no work to grade and count as they are."""
    metadata: Mapping[str, Any] = field(default_factory=dict)


def predicted(patches: Iterable[tuple[str, str, str]]) -> WorkToGrade:
    """The work to grade for predicted patches, each given as (arm name, task id, patch)."""
    work = ((Trial(task, arm, 1, "error"), Work("", text.encode())) for arm, task, text in patches)
    return WorkToGrade([Ungraded(trial, [], patch) for trial, patch in work])


def stored(run: Run, store: Store) -> WorkToGrade:
    described = ("arms", "server_commands", "limits", "budget", "seed", "set_aside", "evaluation")
    made_with = ("commit", "uncommitted_changes", "user_model")
    keys = (*described, *made_with, sequential.KEY, HISTORY, COPIES, RELATED_TASKS)
    metadata = {key: run.metadata[key] for key in keys if key in run.metadata}
    given = WorkToGrade([], [], {**metadata, "scope": run.scope, "regrades": run.id})
    for number, trial, events in store.numbered(run.id):
        path = store.artifacts / (trial.work or "")
        if trial.work is None or not path.exists():
            given.kept.append((number, trial))
        elif "patch_redacted" in trial.flags:
            given.work.append(store.ungraded(number))
        else:
            work = Work(trial.reply, path.read_bytes() if trial.work else b"")
            given.work.append(Ungraded(trial, events, work))
    return given


def require_same_questions(experiment: Experiment, given: WorkToGrade) -> None:
    """Raise UsageError if a task's id now names another question than the one that was answered.

    An id that is only a row's number names another question once a row is added or removed.
    """
    by_row = (t for t in experiment.tasks if (t.row_digest or "").startswith(BY_ROW_NUMBER))
    questions = {
        task.id: re.split(r"\{(?:workdir|state|trial)\}", task.prompt)[0] for task in by_row
    }
    for each in given.work:
        asked = next((event["text"] for event in each.trajectory if event["type"] == "prompt"), "")
        is_whole = asked and not ("[secret]" in asked or "${" in asked)
        if is_whole and questions.get(each.trial.task, "") not in asked:
            raise UsageError(
                f"{each.trial.task} is now another question than the one that was answered. The rows "
                "have no ids, so regrade needs them in their old order, with their old questions."
            )


def schedule(experiment: Experiment, given: WorkToGrade) -> Schedule:
    """The schedule of a run that only grades the `given` work.

    The fingerprints of these trials match no agent's trial, so --reuse never takes them.
    """
    tasks = {task.id: task for task in experiment.tasks}
    keys = {name: identity.task_key(task) for name, task in tasks.items()}
    ranks = {task.id: rank for rank, task in enumerate(experiment.tasks)}
    design, trials = experiment.design, []
    wanted = (each for each in given.work if each.trial.task in tasks)
    for position, each in enumerate(sorted(wanted, key=lambda each: ranks[each.trial.task])):
        trial, task = each.trial, tasks[each.trial.task]
        mark = digest([trial.arm, each.work, design.limits, design.sandbox])
        fingerprint = f"graded.{mark}.{keys[task.id]}.{trial.attempt}"
        trials.append(PlannedTrial(position, task, trial.arm, trial.attempt, fingerprint, each))
    kept = (number for number, trial in given.kept if trial.task in tasks)
    return Schedule(
        f"grading {experiment.source}",
        {arm.name: "graded" for arm in experiment.arms},
        lambda: trials,
        adopted=dict(enumerate(kept, len(trials))),
    )
