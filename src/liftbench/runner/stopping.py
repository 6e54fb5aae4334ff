"""A sequential run stops once it has a verdict. This orders its tasks and says when to stop."""

from collections.abc import Callable
from dataclasses import replace

from liftbench.analysis import compare
from liftbench.analysis.sequential import StoppingRule, TaskSequence, sequence_of
from liftbench.core.errors import UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.text import count
from liftbench.core.trial import Run, Trial
from liftbench.runner.earlier_trials import join_family
from liftbench.runner.identity import find_copies
from liftbench.runner.plan import Schedule, in_order
from liftbench.runner.services import Prepared
from liftbench.store import RunKey, Store, home

SKIPPED_COPIES = "identical_tasks_skipped"
"""In a sequential run's metadata: how many sampled tasks it left out for repeating another."""


def refuse_unfit(experiment: Experiment) -> None:
    if len(experiment.arms) < 2 or not experiment.execution.grade:
        raise UsageError(
            "--until-decided and --extend need a verdict, so a control, another arm and grading"
        )


def widened(experiment: Experiment, more: int, load: Callable[[int], Experiment]) -> Experiment:
    """Load the experiment again with as many tasks as the last run had, and `more` besides.

    Without `more`, that is done only if the last run was itself an extension. `load` takes a sample
    size, and a larger sample contains the smaller one.
    """
    with Store(home(experiment.execution.environ)) as store:
        found = store.to_resume(RunKey(str(experiment.source), ""))
        last = store.head(found[0]) if found else None
    sequence = last and sequence_of(last)
    if not last or not (more or (sequence and sequence.extends)):
        return experiment
    had = last.metadata["tasks"] + len(last.metadata.get("set_aside", ()))
    had += last.metadata.get(SKIPPED_COPIES, 0)
    size = had + len(sequence.left_out if sequence else ()) + more
    return experiment if size == len(experiment.tasks) else load(size)


def extend(prepared: Prepared, schedule: Schedule, store: Store) -> TaskSequence:
    if not (found := store.to_resume(RunKey(schedule.source, ""))):
        raise UsageError("there is no earlier run of this experiment to extend")
    earlier = store.load(found[0])
    _refuse_to_extend(earlier)
    stored = store.results(earlier.id)
    planned = {trial.fingerprint for trial in schedule.to_run}
    if earlier.arms != tuple(prepared.arms) or not stored.keys() <= planned:
        raise UsageError(
            f"run {earlier.id} cannot be extended, as its tasks, arms, model, limits or server "
            "code were different; repeat its flags, or start a new run"
        )
    if before := sequence_of(earlier):
        join_family(schedule, prepared, store, found)
    else:
        before = TaskSequence((), sorted({trial.task for trial in earlier.trials}))
    sequence = arrange(prepared, schedule, replace(before, extends=earlier.id))
    if not set(sequence.order) - set(before.order):
        raise UsageError(f"run {earlier.id} had all the tasks that there are; none can be added")
    # The earlier errors are kept too: trying them again would change evidence already tested.
    for trial in schedule.to_run:
        if trial.fingerprint in stored:
            schedule.adopted[trial.position] = stored[trial.fingerprint].id
            schedule.taken[trial.arm, "resumed"] += 1
    still_open = {earlier.arms[0], *_undecided(earlier)} if before.order else set(earlier.arms)
    new = (trial for trial in schedule.to_run if trial.fingerprint not in stored)
    schedule.to_run = [trial for trial in new if trial.arm in still_open]
    return sequence


def _undecided(run: Run) -> list[str]:
    return [each.arm for each in compare(run) if each.verdict in ("inconclusive", "invalid")]


def _refuse_to_extend(run: Run) -> None:
    if run.stopped or len(run.trials) < run.planned:
        raise UsageError(f"run {run.id} has not finished; --resume continues it")
    verdicts = {each.arm: each.verdict for each in compare(run)}
    if "inconclusive" not in verdicts.values():
        said = ", ".join(f"{arm}: {verdict}" for arm, verdict in verdicts.items()) or "one arm"
        raise UsageError(f"only an inconclusive run can be extended, and {run.id} is not ({said})")


def begin(
    prepared: Prepared, schedule: Schedule, store: Store, *, resume: bool
) -> TaskSequence | None:
    """Return the order of a sequential run, or None for one of fixed size. Resuming keeps both."""
    before = None
    if resume and store.has_runs_of(schedule.source) and (found := store.to_resume(schedule.key)):
        before = sequence_of(store.head(found[0]))
        if not before and prepared.experiment.design.until_decided:
            raise UsageError(
                f"run {found[0]} has a fixed size, so resume it without until_decided; "
                "--extend can then add tasks"
            )
    if not (before or prepared.experiment.design.until_decided):
        return None
    refuse_unfit(prepared.experiment)
    return arrange(prepared, schedule, before or TaskSequence(()))


def arrange(prepared: Prepared, schedule: Schedule, before: TaskSequence) -> TaskSequence:
    """Order the tasks. New ones go after those of `before`, which have been tested already."""
    left_out = set(before.left_out)
    tasks = [task for task in in_order(prepared.experiment) if task.id not in left_out]
    ranks = {task: rank for rank, task in enumerate(before.order)}
    tasks.sort(key=lambda task: ranks.get(task.id, len(ranks)))
    # The verdict is tested after each task, and a copy of an earlier task adds no evidence.
    copies = find_copies(prepared.experiment)
    seen = {copies.get(task, task) for task in left_out}
    distinct = []
    for task in tasks:
        if (original := copies.get(task.id, task.id)) not in seen or task.id in ranks:
            distinct.append(task)
        seen.add(original)
    repeats, tasks = len(tasks) - len(distinct), distinct
    schedule.skipped_copies = repeats
    if repeats:
        warning = f"Not run, as they repeat another task: {count(repeats, 'task')}."
        prepared.services.warnings.append(warning)
    if not tasks:
        raise UsageError(f"every task here was in the fixed-size run {before.extends} already")
    if before.order or left_out or repeats:
        schedule.tasks = tuple(tasks)
        ranks = {task.id: rank for rank, task in enumerate(tasks)}
        trials = [trial for trial in schedule.to_run if trial.task.id in ranks]
        trials.sort(key=lambda trial: ranks[trial.task.id])
        schedule.to_run = [replace(trial, position=place) for place, trial in enumerate(trials)]
    return replace(before, order=[task.id for task in tasks])


class Stopping:
    """Says which arms still need trials. In a run of fixed size, or one that only grades, all do."""

    def __init__(self, run: Run, store: Store, say: Callable[[str], None]) -> None:
        """`run` has begun in the store, with the trials that it took from earlier ones."""
        self._say = say
        self._referee = None
        if (sequence := sequence_of(run)) and "regrades" not in run.metadata:
            self._referee = StoppingRule(sequence.order, run.arms, run.attempts, run.margin)
            for trial in store.load(run.id).trials:
                self.take(trial)

    @property
    def is_over(self) -> bool:
        return bool(self._referee and self._referee.is_over)

    def wants(self, arm: str) -> bool:
        return not self._referee or self._referee.wants(arm)

    def take(self, trial: Trial) -> None:
        if self._referee:
            for arm in self._referee.take(trial):
                tasks = count(self._referee.readings[arm].tasks, "task")
                self._say(f"{arm} is decided after {tasks}, and starts no more trials.")

    def ended(self, run: Run, store: Store) -> Run:
        """A run that needs no more trials is complete, even if the budget ran out just then."""
        if self.is_over and run.stopped not in ("interrupted", "store_error"):
            run = replace(run, stopped=None, stopped_detail=None)
        if self._referee and not run.stopped:
            return replace(run, planned=store.count_results(run.id))
        return run
