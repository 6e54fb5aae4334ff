"""A sequential run stops once it has a verdict. This orders its tasks and says when to stop."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from liftbench.analysis import compare
from liftbench.analysis.next_step import MOST_MORE_ATTEMPTS
from liftbench.analysis.sequential import StoppingRule, TaskSequence, replay, sequence_of, tasks_had
from liftbench.core.comparison import Scope
from liftbench.core.errors import UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.task import find_related
from liftbench.core.text import count
from liftbench.core.trial import Run, Trial
from liftbench.runner.earlier_trials import join_family
from liftbench.runner.history import order_by_history
from liftbench.runner.identity import find_copies
from liftbench.runner.plan import Schedule, in_order
from liftbench.runner.services import Prepared
from liftbench.store import RunKey, Store, home
from liftbench.store.sqlite import StoredTrial


def refuse_unfit(experiment: Experiment) -> None:
    if len(experiment.arms) < 2 or not experiment.execution.grade:
        raise UsageError(
            "--until-decided, --history and --extend need a verdict, "
            "so a control, another arm and grading"
        )


def widened(
    experiment: Experiment, more: int, load: Callable[[dict[str, int]], Experiment]
) -> Experiment:
    """Load the experiment again at the last run's size, with `more` tasks or attempts besides.

    Without `more`, that is done only if the last run was itself an extension. `load` takes keys to
    override, and a larger sample contains the smaller one.
    """
    with Store(home(experiment.execution.environ)) as store:
        found = store.to_resume(RunKey(str(experiment.source), ""))
        last = store.head(found[0]) if found else None
    sequence = last and sequence_of(last)
    if not last or not (more or (sequence and sequence.extends)):
        return experiment
    design, had = experiment.design, tasks_had(last)
    if more:
        has_no_more = not design.is_public and had >= design.tasks_available
        scope = design.chosen_scope or ("these_tasks" if has_no_more else "similar_tasks")
    else:
        scope = last.scope
    if scope == "these_tasks" and more > MOST_MORE_ATTEMPTS:
        raise UsageError(
            f"here --extend adds attempts at each of the {count(had, 'task')}, "
            f"and at most {MOST_MORE_ATTEMPTS} at a time"
        )
    more_tasks, more_attempts = (0, more) if scope == "these_tasks" else (more, 0)
    size, attempts = had + more_tasks, max(design.attempts, last.attempts + more_attempts)
    if (size, attempts) != (len(design.tasks), design.attempts):
        experiment = load({"sample_size": size, "attempts": attempts})
    return experiment.with_design(chosen_scope=scope)


def extend(
    prepared: Prepared, schedule: Schedule, store: Store, history: Mapping[str, Run]
) -> TaskSequence:
    if not (found := store.to_resume(RunKey(schedule.source, ""))):
        raise UsageError("there is no earlier run of this experiment to extend")
    earlier, scope = store.load(found[0]), prepared.experiment.design.scope
    _refuse_to_extend(earlier, scope)
    stored = store.results(earlier.id)
    planned = {trial.fingerprint for trial in schedule.to_run}
    if earlier.arms != tuple(prepared.arms) or not stored.keys() <= planned:
        raise UsageError(
            f"run {earlier.id} cannot be extended, as its tasks, arms, model, limits or server "
            "code were different; repeat its flags, or start a new run"
        )
    before, in_rounds = sequence_of(earlier), scope == "these_tasks"
    still_open = set(earlier.arms)
    if before and before.in_rounds == in_rounds:
        still_open -= {arm for arm, reading in replay(earlier).items() if reading.is_decided}
    elif in_rounds:
        stored = {**_results_left_out(earlier, store), **stored}
        before = TaskSequence(
            (), in_rounds=True, rounds_before=earlier.attempts, stops_if_cheaper=True
        )
    else:
        ran = {*(before.left_out if before else ()), *(trial.task for trial in earlier.trials)}
        before = TaskSequence((), sorted(ran), stops_if_cheaper=True)
    if before.order or in_rounds:
        join_family(schedule, prepared, store, found)
    sequence = arrange(prepared, schedule, replace(before, extends=earlier.id), history)
    if not (in_rounds or set(sequence.order) - set(before.order)):
        raise _no_tasks_left(earlier.id)
    # The earlier errors are kept too: trying them again would change evidence already tested.
    for trial in schedule.to_run:
        if trial.fingerprint in stored:
            schedule.adopted[trial.position] = stored[trial.fingerprint].id
            schedule.taken[trial.arm, "resumed"] += 1
    new = (trial for trial in schedule.to_run if trial.fingerprint not in stored)
    schedule.to_run = [trial for trial in new if trial.arm in still_open]
    return sequence


def _results_left_out(run: Run, store: Store) -> dict[str, StoredTrial]:
    """The trials that earlier extensions by tasks left behind. More attempts can use them."""
    found: dict[str, StoredTrial] = {}
    while (sequence := sequence_of(run)) and sequence.left_out and sequence.extends:
        found = {**store.results(sequence.extends), **found}
        run = store.head(sequence.extends)
    return found


def _no_tasks_left(run: str | None) -> UsageError:
    return UsageError(
        f"run {run} had all the tasks that there are; none can be added. "
        "With --scope these_tasks, --extend adds attempts"
    )


def _refuse_to_extend(run: Run, scope: Scope) -> None:
    if not run.is_finished:
        raise UsageError(f"run {run.id} has not finished; --resume continues it")
    comparisons, sequence = compare(run), sequence_of(run)
    verdicts = {each.arm: each.in_scope(scope).verdict for each in comparisons}
    said = ", ".join(f"'{arm}': {verdict}" for arm, verdict in verdicts.items()) or "one arm"
    if scope == run.scope and sequence and all(each.is_decided for each in replay(run).values()):
        said = "it stopped when it was decided" if "inconclusive" in said else said
    elif "inconclusive" in verdicts.values():
        return
    raise UsageError(f"only an inconclusive run can be extended, and {run.id} is not ({said})")


def begin(
    prepared: Prepared,
    schedule: Schedule,
    store: Store,
    history: Mapping[str, Run],
    *,
    resume: bool,
) -> TaskSequence | None:
    """Return the order of a sequential run, or None for one of fixed size. Resuming keeps both."""
    before = None
    if resume and store.has_runs_of(schedule.source) and (found := store.to_resume(schedule.key)):
        before = sequence_of(store.head(found[0]))
        if not before and prepared.experiment.design.until_decided:
            raise UsageError(
                f"run {found[0]} has a fixed size, so resume it without until_decided or --history; "
                "--extend can then add to it"
            )
    if not (before or prepared.experiment.design.until_decided):
        return None
    refuse_unfit(prepared.experiment)
    in_rounds = prepared.experiment.design.scope == "these_tasks"
    new = TaskSequence((), in_rounds=in_rounds, stops_if_cheaper=True)
    return arrange(prepared, schedule, before or new, history)


def arrange(
    prepared: Prepared, schedule: Schedule, before: TaskSequence, history: Mapping[str, Run]
) -> TaskSequence:
    """Order the tasks. New ones go after those of `before`, which have been tested already."""
    left_out = set(before.left_out)
    tasks = [task for task in in_order(prepared.experiment) if task.id not in left_out]
    ranks = {task: rank for rank, task in enumerate(before.order)}
    tasks.sort(key=lambda task: ranks.get(task.id, len(ranks)))
    # The verdict is tested after each task, which must be new evidence. A copy of an earlier task
    # is none, and neither is one that is related to an earlier task.
    related = find_related(prepared.experiment.tasks)
    copies = find_copies(prepared.experiment) | related
    seen = {copies.get(task, task) for task in left_out}
    distinct = []
    for task in tasks:
        if (original := copies.get(task.id, task.id)) not in seen or task.id in ranks:
            distinct.append(task)
        seen.add(original)
    repeats, tasks = len(tasks) - len(distinct), distinct
    schedule.skipped_copies = repeats
    if repeats:
        why = "repeat or are related to" if related else "repeat"
        warning = f"Not run, as they {why} another task: {count(repeats, 'task')}."
        prepared.services.warnings.append(warning)
    if not tasks:
        raise _no_tasks_left(before.extends)
    new = [task.id for task in tasks if task.id not in ranks]
    # An extension by attempts reads whole rounds, in which the order of the tasks plays no part.
    if history and new and not before.rounds_before:
        if drawn := order_by_history(history, prepared.experiment, new):
            ranks |= {task: rank for rank, task in enumerate(drawn.tasks, len(ranks))}
            tasks.sort(key=lambda task: ranks[task.id])
            before = replace(before, history=[*before.history, drawn])
        else:
            prepared.services.warnings.append(
                "--history cannot tell the added tasks apart, so they run in random order."
            )
    elif history and not before.history:
        prepared.services.warnings.append("--history changes nothing here, as no task is added.")
    if before.order or before.history or left_out or repeats:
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
            self._referee = StoppingRule(sequence, run.arms, run.attempts, run.margin)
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
                reading = self._referee.readings[arm]
                read = count(reading.tasks, "task")
                read = f"{reading.attempts} attempts at {read}" if reading.attempts > 1 else read
                self._say(f"'{arm}' is decided after {read}, and starts no more trials.")

    def ended(self, run: Run, store: Store) -> Run:
        """The run with its final stop reason and, if it is sequential, its final planned size.

        A run that needs no more trials is complete, even if the budget ran out just then.
        """
        if self.is_over and run.stopped not in ("interrupted", "store_error"):
            run = replace(run, stopped=None, stopped_detail=None)
        if self._referee and not run.stopped:
            return replace(run, planned=store.count_results(run.id))
        return run
