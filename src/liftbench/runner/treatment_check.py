"""Stops a run whose first trials show that an arm's treatment does not reach its model."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from liftbench.analysis.summaries import trials_by_arm
from liftbench.analysis.treatments import Missing, missing_treatment
from liftbench.core.errors import TrialError
from liftbench.core.experiment import Experiment
from liftbench.core.trial import Run, Trial

_ENOUGH = 3
_ENOUGH_IF_IT_MAY_YET_COME = 20


class TreatmentCheck:
    def __init__(self, run: Run, experiment: Experiment, load_run: Callable[[], Run]) -> None:
        tasks, arms = experiment.tasks, experiment.arms
        # A user's own agent may choose by the task which texts to send.
        self._own = {arm.name for arm in arms if any(each.custom for each in arm.setups)}
        # This object lasts until the report, and the rest of the metadata grows with the tasks.
        self._run = replace(run, metadata={"arms": run.metadata["arms"]})
        self._load_run = load_run
        self._are_alike = all(task.workspace == tasks[0].workspace for task in tasks)
        self._first: dict[str, list[Trial]] = defaultdict(list)

    def take(self, trial: Trial) -> TrialError | None:
        """Note a finished trial. If a treatment is missing, return the error that stops the run."""
        if not trial.turns or len(self._first[trial.arm]) >= _ENOUGH_IF_IT_MAY_YET_COME:
            return None
        self._first[trial.arm].append(trial)
        control, *others = self._run.arms
        for arm in others if trial.arm == control else [trial.arm]:
            # The stored run also has the trials that were resumed or reused.
            if self._missing(self._first, arm) and (
                found := self._missing(trials_by_arm(self._load_run()), arm)
            ):
                return TrialError("treatment_missing", f"in '{found.arm}', {found.why}")
        return None

    def _missing(self, trials: Mapping[str, Sequence[Trial]], arm: str) -> Missing | None:
        found = missing_treatment(self._run, trials, arm, self._run.arms[0])
        may_yet_come = found and (
            found.arm in self._own or (found.depends_on_task and not self._are_alike)
        )
        enough = _ENOUGH_IF_IT_MAY_YET_COME if may_yet_come else _ENOUGH
        return found if found and found.trials >= enough else None
