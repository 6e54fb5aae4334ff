"""How each task went, for a reader who knows the tasks by their titles."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from liftbench.core.task import TASK_TITLES
from liftbench.core.text import count
from liftbench.core.trial import Trial
from liftbench.reports.layout import listed
from liftbench.reports.report import Report, is_error
from liftbench.reports.wording import percent


def task_name(report: Report, task: str) -> str:
    title = report.run.metadata.get(TASK_TITLES, {}).get(task)
    return f"{title} ({task})" if title and title != task else task


def task_rows(report: Report) -> list[list[str]]:
    """A row for each task, with its outcome in each arm.

    Tasks on which the arms differ come first, then those that did not pass.
    """
    arms = report.run.arms
    grid: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: {arm: [] for arm in arms})
    for trial in report.run.trials:
        grid[trial.task][trial.arm].append(trial)

    def interest(task: str) -> tuple[bool, bool, str]:
        passes = {tuple(t.status == "passed" for t in each) for each in grid[task].values()}
        return len(set(map(sum, passes))) == 1, all(map(all, passes)), task

    return [
        [task_name(report, task), *map(_cell, grid[task].values())]
        for task in sorted(grid, key=interest)
    ]


def _cell(trials: Sequence[Trial]) -> str:
    if len(trials) == 1:
        (only,) = trials
        parts = [only.status, only.failure_reason or only.reason]
        if only.score not in (None, 0, 1):
            parts.append(f"score {percent(only.score)}")
        return "not graded" if only.reason == "not_graded" else ", ".join(filter(None, parts))
    errors = sum(map(is_error, trials))
    scores = [trial.status == "passed" for trial in trials if trial.status != "error"]
    tally = [f"{sum(scores)} of {len(scores)} passed"] * bool(scores)
    return ", ".join([*tally, *[count(errors, "error")] * bool(errors)]) or "-"


def lists_of_tests(report: Report) -> dict[str, list[str]]:
    """Lists the tests that failed, were changed or were added, under a title for each kind.

    There is a line for each task and arm. Titles with no line are left out.
    """
    kinds: dict[str, Callable[[Trial], Iterable[str]]] = {
        "Tests that did not pass": _failing_tests,
        "Changes to tests or their configuration, which were left out of grading": (
            lambda trial: _dropped(trial, "tests_changed")
        ),
        "New tests that the agent wrote, which are not graded": (
            lambda trial: _dropped(trial, "tests_added")
        ),
    }
    return {title: lines for title, of in kinds.items() if (lines := list(_lines(report, of)))}


def _lines(report: Report, names_in: Callable[[Trial], Iterable[str]]) -> Iterator[str]:
    found: dict[tuple[str, int], dict[str, None]] = defaultdict(dict)
    for trial in report.run.trials:
        for name in names_in(trial):
            found[trial.task, report.run.arms.index(trial.arm)][name] = None
    for (task, place), names in sorted(found.items()):
        arm = report.named(report.run.arms[place])
        yield f"{task_name(report, task)}, in {arm}: {listed(list(names))}"


def _failing_tests(trial: Trial) -> list[str]:
    if trial.status != "failed" or not trial.tests:
        return []
    to_fix, to_keep = trial.tests.fail_to_pass.items(), trial.tests.pass_to_pass.items()
    unfixed = [name for name, outcome in to_fix if outcome != "passed"]
    broken = [name for name, outcome in to_keep if outcome not in ("passed", "skipped")]
    return [*unfixed, *(f"{name} (passed before)" for name in broken)]


def _dropped(trial: Trial, flag: str) -> Sequence[str]:
    return trial.tests.dropped if trial.tests and flag in trial.flags else ()
