"""Matches the results that --history names to an experiment's tasks, and orders those by them."""

from collections.abc import Iterator, Mapping, Sequence

from liftbench.analysis.history import HistoryOrder, draw_order, rates_from, spreads
from liftbench.analysis.summaries import by_task, mean_score, scored, trials_by_arm
from liftbench.analysis.task_identity import with_current_ids
from liftbench.core.errors import UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.fingerprint import digest
from liftbench.core.text import count
from liftbench.core.trial import Run
from liftbench.tasks.sampling import id_forms, random_key


def order_by_history(
    runs: Mapping[str, Run], experiment: Experiment, tasks: Sequence[str]
) -> HistoryOrder | None:
    """Orders some of the experiment's tasks, or returns None if history cannot tell those apart.

    `runs` has each source by the name that the user gave.
    """
    spread = _spreads(runs, experiment)
    rates = rates_from(spread, tasks)
    if len(set(rates.values())) < 2:
        return None
    # A run that stopped early knows just the tasks that drew low numbers. If it then serves as
    # history, the numbers must be drawn anew, or the weights would not undo the order.
    seed, salt = experiment.design.seed, digest(sorted(rates.items()))
    draws = {task: int.from_bytes(random_key(seed, salt, task)) / 2**64 for task in tasks}
    return draw_order(rates, draws, list(runs), sum(task in spread for task in tasks))


def _spreads(runs: Mapping[str, Run], experiment: Experiment) -> dict[str, float]:
    """For each task, how much the scores of the systems in `runs` differ on it.

    Raises UsageError if the history cannot tell the experiment's tasks apart.
    """
    tasks = dict.fromkeys(task.id for task in experiment.tasks)
    systems = []
    for source, run in runs.items():
        own = list(_scores(run, experiment))
        if not any(task in tasks for system in own for task in system):
            example = f"; it has ids such as {run.trials[0].task}" if run.trials else ""
            raise UsageError(
                f"--history {source} has a score for none of these tasks, such as "
                f"{next(iter(tasks))}{example}"
            )
        systems += own
    spread = {task: each for task, each in spreads(systems).items() if task in tasks}
    if not spread:
        raise UsageError(
            "--history needs two results of a task to see whether it divides systems, and has only "
            "one; name another system or run too, or use --until-decided alone"
        )
    if len(set(spread.values())) < 2:
        raise UsageError(
            f"--history knows {count(len(spread), 'task')} here, and none divided its systems more "
            "than another; name more systems or runs, or use --until-decided alone"
        )
    return spread


def _scores(run: Run, experiment: Experiment) -> Iterator[dict[str, list[float]]]:
    """Each arm's scores by task, under the ids that the tasks have in this experiment."""
    design, ids = experiment.design, {task.id for task in experiment.tasks}
    digests = {task.id: task.row_digest for task in experiment.tasks if task.row_digest}
    for trials in trials_by_arm(with_current_ids(run, digests, design.revision)).values():
        scores = {}
        for task, attempts in by_task(scored(trials)).items():
            ours = next((form for form in id_forms(task, design.benchmark) if form in ids), task)
            scores[ours] = [mean_score([trial]) for trial in attempts]
        yield scores
