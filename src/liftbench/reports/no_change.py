"""Counts apart the tasks whose right outcome is to change nothing.

An agent that never dares to write passes many of those, which one overall rate would hide.
"""

from dataclasses import dataclass, replace

from rich.table import Table

from liftbench.analysis import summarize_arms
from liftbench.core.task import NO_CHANGE_TASKS
from liftbench.reports.layout import table
from liftbench.reports.report import Report
from liftbench.reports.wording import percent

_TITLES = {"change": "Should change state", "no_change": "Should change nothing"}


@dataclass(frozen=True)
class Tally:
    """One arm's results on the tasks that expect a change, or on those that expect none."""

    tasks: int
    passed: int
    failed: int
    errors: int
    rate: float | None
    pass_all_k: dict[int, float]


def tallies_by_outcome(report: Report) -> dict[str, dict[str, Tally]]:
    """Each arm's results, split into `change` and `no_change`. Empty without `no_change` tasks."""
    run, unchanged = report.run, set(report.run.metadata.get(NO_CHANGE_TASKS, ()))
    found: dict[str, dict[str, Tally]] = {}
    for kind in _TITLES if unchanged and report.is_graded else ():
        trials = tuple(t for t in run.trials if (t.task in unchanged) == (kind == "no_change"))
        for name, arm in summarize_arms(replace(run, trials=trials)).items():
            tasks = len({trial.task for trial in trials if trial.arm == name})
            tally = Tally(tasks, arm.passed, arm.failed, arm.errors, arm.rate, arm.pass_all_k)
            found.setdefault(name, {})[kind] = tally
    return found


def outcomes_table(report: Report) -> Table | None:
    k, rows = report.run.attempts, []
    for arm, kinds in tallies_by_outcome(report).items():
        for kind, each in kinds.items():
            counts = (f"{n:,}" for n in (each.tasks, each.passed, each.failed))
            rates = [each.rate, each.pass_all_k.get(k)] if k > 1 else [each.rate]
            if each.tasks:
                rows.append([report.label(arm), _TITLES[kind], *counts, *map(percent, rates)])
    headers = ["Arm", "Kind of task", "Tasks", "Passed", "Failed", "Rate", *[f"pass^{k}"] * (k > 1)]
    return table(headers, rows, left=2) if rows else None
