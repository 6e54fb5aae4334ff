"""The table of tasks by arms, and the filters that a reader can apply to it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from liftbench.analysis.summaries import mean_score
from liftbench.analysis.verdicts import in_units
from liftbench.core.causes import CAUSES
from liftbench.core.comparison import Comparison
from liftbench.core.text import printable, shorten
from liftbench.core.trial import Trial
from liftbench.reports.report import Report, is_error
from liftbench.reports.wording import TOOL_CALL_FAILURES

_MAX_CAUSES = 50
_EXAMPLE_CHARACTERS = 240
_NUMBER = re.compile(r"[0-9]+")


class GridCell(NamedTuple):
    state: str
    """passed, failed, mixed, error, ungraded, running or absent."""
    figure: str = ""
    """Passes out of attempts, or a score, where the state alone says too little."""
    note: str = ""
    errors: int = 0
    """The attempts that ended in errors, if others were scored."""
    flags: str = ""


@dataclass
class FailureGroup:
    """The trials that ended in one way."""

    name: str
    meaning: str
    is_error: bool
    by_arm: Counter[str] = field(default_factory=Counter)
    tasks: set[str] = field(default_factory=set)
    example: str = ""

    @property
    def label(self) -> str:
        return _cause_label(self.name, self.is_error)


class Grid:
    """The page's table of tasks by arms, with its filters."""

    def __init__(self, report: Report, running: Collection[tuple[str, str]] | None = None) -> None:
        """While a run is going, `running` holds the task and arm of each trial under way."""
        self._report, self._running = report, running or ()
        self.trials: dict[str, list[Trial]] = defaultdict(list)
        for trial in report.run.trials:
            self.trials[trial.task].append(trial)
        self.tasks = list(dict.fromkeys([*self.trials, *(task for task, _ in self._running)]))
        if running is None:  # During a run, sorting would move the rows that are being read.
            self.tasks.sort(key=lambda task: _NUMBER.sub(lambda found: found[0].zfill(20), task))
        self.differing = {task for task, own in self.trials.items() if _arms_differ(own)}
        failures = _failures(report.run.trials)
        self.failures, self.rare_failures = failures[:_MAX_CAUSES], failures[_MAX_CAUSES:]

    def _choices(self) -> list[tuple[str, Collection[str]]]:
        report = self._report
        found: list[tuple[str, Collection[str]]] = [(f.label, f.tasks) for f in self.failures]
        flagged = defaultdict(set)
        for trial in report.run.trials:
            for flag in trial.flags:
                flagged[_flag_label(flag)].add(trial.task)
        found += sorted(flagged.items())[:_MAX_CAUSES]
        for each in report.comparisons:
            found += zip(self.outcome_labels(each), (each.wins, each.losses), strict=True)
        unsolved = [task for task, own in self.trials.items() if _state(own) == "failed"]
        return [each for each in (*found, ("No arm passed", unsolved)) if each[1]]

    def outcome_labels(self, each: Comparison) -> list[str]:
        arm, control = self._report.named(each.arm), self._report.named(each.control)
        return [f"{arm} did {how} than {control}" for how in ("better", "worse")]

    def as_data(self) -> dict[str, Any]:
        """The table for the page's script. Rows hold indexes into a list of the distinct cells."""
        arms = self._report.run.arms
        numbers = {task: number for number, task in enumerate(self.tasks)}
        cells: dict[GridCell, int] = {}
        rows = [
            [cells.setdefault(self._cell(task, arm), len(cells)) for arm in arms]
            for task in self.tasks
        ]
        return {
            "arms": [self._report.label(arm) for arm in arms],
            "names": arms,
            "tasks": self.tasks,
            "cells": [cell._asdict() for cell in cells],
            "rows": rows,
            "differing": sorted(numbers[task] for task in self.differing),
            "subjects": {
                name: arms.index(each.arm)
                for each in self._report.comparisons
                for name in self.outcome_labels(each)
            },
            "choices": {name: sorted(numbers[t] for t in tasks) for name, tasks in self._choices()},
        }

    def _cell(self, task: str, arm: str) -> GridCell:
        if (task, arm) in self._running:
            return GridCell("running")
        return cell(self._report, [t for t in self.trials.get(task, ()) if t.arm == arm])


def cell(report: Report, attempts: Sequence[Trial]) -> GridCell:
    scored = [trial for trial in attempts if trial.status != "error"]
    figure = ""
    if scored and report.has_partial_credit:
        figure = f"{mean_score(scored):.0%}"
    elif scored and len(attempts) > 1:
        figure = f"{sum(trial.status == 'passed' for trial in scored)}/{len(scored)}"
    causes = (cause_of(trial) for trial in scored or attempts if trial.status != "passed")
    errors = sum(map(is_error, attempts)) if scored else 0
    flags = dict.fromkeys(flag.replace("_", " ") for trial in attempts for flag in trial.flags)
    note = ", ".join(dict.fromkeys(causes))
    return GridCell(_state(attempts), figure, note, errors, ", ".join(flags))


def choices_of(trial: Trial) -> list[str]:
    """The labels of the filters that match the trial, so that its task can open on that trial."""
    has_cause = trial.status == "failed" or is_error(trial)
    causes = [_cause_label(cause_of(trial), is_error(trial))] if has_cause else []
    return [*causes, *map(_flag_label, trial.flags)]


def _cause_label(name: str, errs: bool) -> str:
    return printable(f"{'Error' if errs else 'Failed'}: {name}")


def _flag_label(flag: str) -> str:
    return printable(f"Flagged: {flag.replace('_', ' ')}")


def cause_of(trial: Trial) -> str:
    named = trial.failure_reason if trial.status == "failed" else None
    reason = trial.reason or "unknown"
    return (named or TOOL_CALL_FAILURES.get(reason, reason).lower()).replace("_", " ")


def _state(trials: Sequence[Trial]) -> str:
    if scored := {trial.status for trial in trials if trial.status != "error"}:
        return "mixed" if len(scored) > 1 else scored.pop()
    return "error" if any(map(is_error, trials)) else "ungraded" if trials else "absent"


def _arms_differ(trials: Sequence[Trial]) -> bool:
    """Whether the arms' mean scores differ. Errors are left out, as in the comparisons."""
    by_arm = defaultdict(list)
    for trial in trials:
        if trial.status != "error":
            by_arm[trial.arm].append(trial)
    return len({in_units(mean_score(own)) for own in by_arm.values()}) > 1


def _gist(trial: Trial) -> str:
    """The trial's detail. For a wrong state, only its first line, as several would run together."""
    first, *others = (trial.detail or "").split("\n")
    return f"{first} …" if others and trial.reason == "wrong_state" else trial.detail or ""


def _failures(trials: Sequence[Trial]) -> list[FailureGroup]:
    found: dict[tuple[str, bool], FailureGroup] = {}
    for trial in trials:
        if trial.status != "failed" and not is_error(trial):
            continue
        name, errs = cause_of(trial), trial.status == "error"
        if (failure := found.get((name, errs))) is None:
            cause = CAUSES.get(name.replace(" ", "_"))
            failure = found[name, errs] = FailureGroup(name, cause.meaning if cause else "", errs)
        failure.by_arm[trial.arm] += 1
        failure.tasks.add(trial.task)
        if trial.detail and not failure.example:
            failure.example = " ".join(shorten(_gist(trial), _EXAMPLE_CHARACTERS).split())
    return sorted(found.values(), key=lambda each: (each.is_error, -each.by_arm.total()))
