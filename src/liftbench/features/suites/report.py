"""A suite's part of the result, for a terminal."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType

from liftbench.core.text import count
from liftbench.core.trial import Trial
from liftbench.features.suites.figures import FAILURES, SuiteSummary, cases_of, summarize
from liftbench.reports.layout import listed, table, text
from liftbench.reports.report import Report

_MAX_ROWS = 20
_MAX_LINES_A_CASE = 6


def show_suite(report: Report) -> Iterator[RenderableType]:
    if not (summaries := summarize(report.run)):
        return
    if any(any(each.failures.values()) for each in summaries.values()):
        rows = [
            [report.label(arm), *(f"{times:,}" for times in each.failures.values())]
            for arm, each in summaries.items()
        ]
        yield from (text(""), table(["Failures", *FAILURES.values()], rows))
    confusions = [
        [report.label(arm), each.expected or "-", each.called or "(no call)", f"{each.trials:,}"]
        for arm, summary in summaries.items()
        for each in summary.confusions[:_MAX_ROWS]
    ]
    if confusions:
        yield from (text(""), table(["Arm", "Expected", "Called", "Trials"], confusions, left=3))
    for lines in (list(_failed_cases(report)), list(_remarks(report, summaries))):
        yield from map(text, ["", *lines] if lines else [])


def _failed_cases(report: Report) -> Iterator[str]:
    run = report.run
    scored: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in (trial for trial in run.trials if trial.status != "error"):
        scored[trial.task, trial.arm].append(trial)
    failing = [
        (name, arm, failed)
        for name in cases_of(run)
        for arm in run.arms
        if (failed := [trial for trial in scored[name, arm] if trial.status == "failed"])
    ]
    for name, arm, failed in failing[:_MAX_ROWS]:
        where = f" in {report.label(arm)}" * (len(run.arms) > 1)
        times = f", {len(failed)} of {len(scored[name, arm])} attempts" * (run.attempts > 1)
        yield f"Failed{where}{times}: {name}"
        lines = dict.fromkeys(line for t in failed for line in (t.detail or "").splitlines())
        yield from (f"  {line[:400]}" for line in list(lines)[:_MAX_LINES_A_CASE])
    if len(failing) > _MAX_ROWS:
        yield f"{len(failing) - _MAX_ROWS:,} more failed; -o writes them all."


def _remarks(report: Report, summaries: dict[str, SuiteSummary]) -> Iterator[str]:
    for arm, summary in summaries.items():
        if summary.flaky:
            where = f" in {report.label(arm)}" * (len(summaries) > 1)
            yield f"Flaky{where}: {listed(summary.flaky)}"
    if uncovered := sorted({tool for each in summaries.values() for tool in each.uncovered}):
        yield f"No case expects: {listed(uncovered)}"
    cases = cases_of(report.run)
    ran = {trial.task for trial in report.run.trials}
    if drafted := sum(bool(cases[name]["labelled_by"]) for name in ran):
        yield f"Model-labelled: {drafted:,} of {count(len(ran), 'case')}."
