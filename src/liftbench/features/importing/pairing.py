"""Gives a task one id in all batches, and says which tasks only some arms have."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from liftbench.core.errors import UsageError
from liftbench.core.text import count
from liftbench.core.trial import Trial
from liftbench.features.importing.batch import Batch, Outcome
from liftbench.reports.layout import listed, listed_arms

_MAX_GROUPS_NAMED = 5


def unify_ids(batches: Sequence[Batch]) -> tuple[dict[str, str], list[str]]:
    """Renames tasks in place, so that a question has the same id in all batches.

    Returns each id's question, and the ids that stood for more than one question.
    """
    questions: dict[str, str] = {}
    ids: dict[str, list[str]] = defaultdict(list)
    reused: dict[str, None] = {}
    for batch in batches:
        own = {o.trial.task: o.question for o in batch.outcomes if o.question}
        times = Counter(own.values())
        names = {}
        for task, question in own.items():
            if questions.get(task) == question:
                continue
            # A question that is asked twice does not show which of its rows has moved.
            if len(ids[question]) == times[question] == 1:
                names[task] = ids[question][0]
                continue
            name = task
            if task in questions:
                reused[task] = None
                name = names[task] = f"{task} ({question[-6:]})"
            if name not in questions:
                questions[name] = question
                ids[question].append(name)
        for outcome in batch.outcomes if names else ():
            if outcome.trial.task in names:
                outcome.trial = replace(outcome.trial, task=names[outcome.trial.task])
        batch.copies = {names.get(a, a): names.get(b, b) for a, b in batch.copies.items()}
    return questions, list(reused)


def add_failures(batches: Sequence[Batch], tasks: Callable[[], Collection[str]] | None) -> None:
    """Completes the batches that name only passes, from `tasks` or else from the other batches."""
    if not (lists := [batch for batch in batches if batch.only_passes]):
        return
    others = [set(tasks())] if tasks else [b.tasks for b in batches if not b.only_passes]
    advice = "Name the dataset that it ran: liftbench import SOURCE... --tasks FILE"
    for batch in lists:
        passed = batch.tasks
        # SWE-bench's ids are OWNER__REPOSITORY-NUMBER. Other tasks are another benchmark's.
        ran = {task for each in others for task in each if "__" in task}
        failed = sorted(ran - passed)
        if not passed & ran:
            raise UsageError(
                f"{batch.path}: it names {count(len(passed), 'resolved instance')}, but not the "
                f"ones that failed, so it gives no rate. {advice}"
            )
        if batch.total and len(passed) + len(failed) > batch.total:
            raise UsageError(
                f"{batch.path}: by its score it ran {count(batch.total, 'instance')}, so it cannot "
                f"have failed all the {len(failed):,} that it does not name. {advice}"
            )
        # Passes outside these tasks would raise its rate, since the failures there are unknown.
        batch.outcomes = [outcome for outcome in batch.outcomes if outcome.trial.task in ran]
        batch.outcomes += [
            Outcome(Trial(t, "", 1, "failed", "unresolved", score=0.0)) for t in failed
        ]
        outside = sorted(passed - ran)
        batch.warnings.append(
            f"{batch.path.name} names only resolved instances. It is taken to have run these "
            f"{count(len(ran), 'task')}, and to have failed the {len(failed):,} that it does not name."
            + f" Its other {len(outside):,} are left out: {listed(outside)}."
            * bool(outside)
        )


def unpaired_tasks(trials: Sequence[Trial], arms: int) -> dict[str, list[str]]:
    """Maps each task that some arm lacks to the arms that have it."""
    holders: dict[str, dict[str, None]] = defaultdict(dict)
    for trial in trials:
        holders[trial.task][trial.arm] = None
    return {task: list(names) for task, names in holders.items() if len(names) < arms}


def unpaired_warnings(unpaired: Mapping[str, list[str]], arms: Sequence[str]) -> Iterator[str]:
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for task, holders in unpaired.items():
        groups[tuple(holders)].append(task)
    for having, tasks in list(groups.items())[:_MAX_GROUPS_NAMED]:
        lacking = [arm for arm in arms if arm not in having]
        where = (
            f"Only in {listed_arms(having)}"
            if len(having) <= len(lacking)
            else f"Not in {listed_arms(lacking)}"
        )
        yield f"{where}, and so left out of the pairs: {count(len(tasks), 'task')} ({listed(tasks)})."
    if len(groups) > _MAX_GROUPS_NAMED:
        yield (
            f"In all, some arm lacks {count(len(unpaired), 'task')}. "
            "The results file lists them under metadata.unpaired_tasks."
        )
