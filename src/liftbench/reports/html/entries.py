"""A run as one entry in a list of runs."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from liftbench.analysis.task_identity import ROW_DIGESTS
from liftbench.core.comparison import Decision, Verdict
from liftbench.core.fingerprint import digest
from liftbench.core.trial import Run
from liftbench.reports.decision import preference
from liftbench.reports.html import charts, overview
from liftbench.reports.report import Report
from liftbench.reports.warnings import warnings_of

_MAX_MARKS = 32


@dataclass(frozen=True)
class ArmLift:
    arm: str
    control: str
    verdict: Verdict
    lift: float | None
    low: float | None
    high: float | None
    """Like the verdict, the interval is for tasks like these, whatever the decision's scope."""
    decision: Decision | None = None


@dataclass(frozen=True)
class RunEntry:
    """A run in a list of runs. Sites store it as JSON: add fields only with a default."""

    id: str
    started: Annotated[float, Field(ge=0, lt=2**35)]
    benchmark: str
    dataset: str | None
    tasks: int
    headline: str
    scores: dict[str, float | None]
    """Each arm's score, or None where there were too many errors to trust it."""
    lifts: tuple[ArmLift, ...]
    spent_usd: float | None
    is_complete: bool
    has_partial_credit: bool
    warnings: int
    notes: str = ""
    choice: str | None = None
    """The run's decision. None with one arm, and in entries that were published without one."""
    leader: str | None = None
    """The arm that the headline is about."""
    continues: tuple[str, ...] = ()
    """The earlier runs that this one resumed or extended. It takes their place."""
    revision: str | None = None
    task_marks: tuple[str, ...] = ()
    """Digests of some tasks. With `revision`, they tell apart datasets whose files have one name."""

    @property
    def verdict(self) -> Verdict | None:
        """The verdict that all of the run's comparisons share, or else None."""
        kinds = {each.verdict for each in self.lifts}
        return kinds.pop() if len(kinds) == 1 else None


def entry_of(report: Report, notes: str = "") -> RunEntry:
    run, verdict = report.run, overview.verdict(report)
    best = min(report.comparisons, key=preference, default=None)
    return RunEntry(
        id=run.id,
        started=run.started,
        benchmark=str(run.metadata.get("benchmark")),
        dataset=run.metadata.get("dataset"),
        tasks=run.metadata.get("tasks", 0),
        headline=f"{verdict.claim}{verdict.evidence}",
        scores={report.label(name): charts.score_of(arm) for name, arm in report.arms.items()},
        lifts=tuple(
            ArmLift(
                report.label(c.arm),
                report.label(c.control),
                c.verdict,
                c.lift,
                c.low,
                c.high,
                c.decision,
            )
            for c in report.comparisons
        ),
        spent_usd=run.spent_usd,
        is_complete=run.is_finished,
        has_partial_credit=report.has_partial_credit,
        warnings=len(warnings_of(report)),
        notes=notes,
        choice=verdict.kind,
        leader=report.label(best.arm) if best else None,
        revision=str(revision) if (revision := run.metadata.get("revision")) else None,
        task_marks=_task_marks(run),
    )


def _task_marks(run: Run) -> tuple[str, ...]:
    """The lowest digests of the run's tasks: a sample that runs with much the same tasks share."""
    rows, tasks = run.metadata.get(ROW_DIGESTS) or {}, {trial.task for trial in run.trials}
    return tuple(sorted({digest(rows.get(task, task))[:8] for task in tasks})[:_MAX_MARKS])
