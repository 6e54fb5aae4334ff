"""Reports on a suite's cases and the server's tools, in a terminal and in files."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json
from rich.console import RenderableType

from liftbench.core.errors import UsageError
from liftbench.core.next_action import NextAction
from liftbench.core.text import count
from liftbench.core.trial import Run, Trial
from liftbench.reports.layout import listed, table, text
from liftbench.reports.report import Report
from liftbench.reports.wording import TOOL_CALL_FAILURES

_MAX_ROWS = 20
_MAX_LINES_A_CASE = 6


@dataclass(frozen=True)
class Confusion:
    """How many failed trials expected one tool and called another. Either may be None."""

    expected: str | None
    """None where the case expects no tool in particular."""
    called: str | None
    trials: int


@dataclass(frozen=True)
class SuiteSummary:
    failures: dict[str, int]
    confusions: list[Confusion]
    flaky: list[str]
    """The cases that both passed and failed."""
    uncovered: list[str]
    """The servers' tools that no case of the whole suite expects."""


def cases_of(run: Run) -> Mapping[str, Mapping[str, Any]]:
    """The suite's cases as the run stored them, by task. Empty unless the run was of a suite."""
    if "suite" not in run.metadata:
        return {}
    cases = dict(run.metadata["suite"]["cases"])
    for trial in run.trials:  # A name that holds a secret's value is blanked in the metadata.
        cases.setdefault(trial.task, {"name": trial.task, "expected": None, "labelled_by": None})
    return cases


def summarize(run: Run) -> dict[str, SuiteSummary]:
    return {arm: _summary(run, arm) for arm in run.arms} if cases_of(run) else {}


def suite_section(report: Report) -> dict[str, Any]:
    return {"suite": summarize(report.run)} if cases_of(report.run) else {}


def _summary(run: Run, arm: str) -> SuiteSummary:
    cases = cases_of(run)
    statuses: dict[str, set[str]] = defaultdict(set)
    failures: Counter[str] = Counter()
    confused: Counter[tuple[str | None, str | None]] = Counter()
    for trial in (trial for trial in run.trials if trial.arm == arm):
        statuses[trial.task].add(trial.status)
        if trial.status == "failed":
            failures[failure_type(trial)] += 1
            expected = _expected_tools(cases[trial.task])
            # In an arm that lacks the tool, calling the right name fails too. That is no confusion.
            if trial.reason != "parameters" and expected != trial.extracted:
                confused[expected, trial.extracted] += 1
    covered = {call["tool_name"] for case in cases.values() for call in case["expected"] or ()}
    servers = run.metadata["arms"][arm]["servers"]
    return SuiteSummary(
        failures={kind: failures[kind] for kind in TOOL_CALL_FAILURES},
        confusions=[Confusion(*pair, times) for pair, times in confused.most_common()],
        flaky=[name for name in cases if {"passed", "failed"} <= statuses[name]],
        uncovered=sorted({tool for server in servers for tool in server["tools"]} - covered),
    )


def failure_type(trial: Trial) -> str:
    """The kind of a failed trial's tool-call failure, or "message" if it made no call.

    A trial that hit a limit has that limit as its reason, and counts as making no call.
    """
    return trial.reason if trial.reason and trial.reason in TOOL_CALL_FAILURES else "message"


def _expected_tools(case: Mapping[str, Any]) -> str | None:
    return " or ".join(dict.fromkeys(call["tool_name"] for call in case["expected"] or ())) or None


def mcp_eval_json(run: Run) -> bytes:
    """mcp-eval's results file. It has one entry for each trial, in the suite's order."""
    if not (cases := cases_of(run)):
        raise UsageError(f"run {run.id} did not run a tool-call suite, so it has no mcp-eval.json")
    ranks = {name: rank for rank, name in enumerate(cases)}
    entries = [
        {
            "name": cases[trial.task]["name"],
            **({"arm": trial.arm} if len(run.arms) > 1 else {}),
            **({"attempt": trial.attempt} if run.attempts > 1 else {}),
            "status": trial.status,
            **_failure_details(trial, cases[trial.task]),
        }
        for trial in sorted(run.trials, key=lambda t: (ranks[t.task], t.arm, t.attempt))
    ]
    return to_json(entries, inf_nan_mode="null")


def _failure_details(trial: Trial, case: Mapping[str, Any]) -> dict[str, Any]:
    if trial.status != "failed":
        return {"errorMessage": trial.detail or trial.reason} if trial.status == "error" else {}
    move, kind = NextAction.from_reply(trial.reply), failure_type(trial)
    expected: Any = "tool_call"
    actual: Any = move.text
    if kind == "tool":
        expected, actual = _expected_tools(case), trial.extracted
    elif kind == "parameters":
        wanted = (each for each in case["expected"] or () if each["tool_name"] == trial.extracted)
        expected = next(({**each["parameters"], **each["match"]} for each in wanted), None)
        actual = next((call.arguments for call in move.calls if call.tool == trial.extracted), None)
    return {"type": kind, "expected": expected, "actual": actual}


def show_suite(report: Report) -> Iterator[RenderableType]:
    if not (summaries := summarize(report.run)):
        return
    if any(any(each.failures.values()) for each in summaries.values()):
        rows = [
            [report.label(arm), *(f"{times:,}" for times in each.failures.values())]
            for arm, each in summaries.items()
        ]
        yield from (text(""), table(["Failures", *TOOL_CALL_FAILURES.values()], rows))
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
        where = f" in {report.named(arm)}" * (len(run.arms) > 1)
        times = f", {len(failed)} of {len(scored[name, arm])} attempts" * (run.attempts > 1)
        yield f"Failed{where}{times}: {name}"
        lines = dict.fromkeys(line for t in failed for line in (t.detail or "").splitlines())
        yield from (f"  {line[:400]}" for line in list(lines)[:_MAX_LINES_A_CASE])
    if len(failing) > _MAX_ROWS:
        yield f"{len(failing) - _MAX_ROWS:,} more failed; -o writes them all."


def _remarks(report: Report, summaries: dict[str, SuiteSummary]) -> Iterator[str]:
    for arm, summary in summaries.items():
        if summary.flaky:
            where = f" in {report.named(arm)}" * (len(summaries) > 1)
            yield f"Flaky{where}: {listed(summary.flaky)}"
    if uncovered := sorted({tool for each in summaries.values() for tool in each.uncovered}):
        yield f"No case expects: {listed(uncovered)}"
    cases = cases_of(report.run)
    ran = {trial.task for trial in report.run.trials}
    if drafted := sum(bool(cases[name]["labelled_by"]) for name in ran):
        yield f"Model-labelled: {drafted:,} of {count(len(ran), 'case')}."
