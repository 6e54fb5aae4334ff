"""What sets each arm apart from the control, and whether its model made use of that."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from liftbench.core.text import printable
from liftbench.core.trial import ToolCall, Trial
from liftbench.reports.layout import contents_of
from liftbench.reports.report import Report
from liftbench.reports.treatments import differences_in, reached_table, rows_of, title_of

_MAX_TOOLS = 4
_MAX_ROWS = 24
_MAX_DIFFS = 8


@dataclass(frozen=True)
class ToolUse:
    """How much one arm used one server's tools."""

    arm: str
    server: str
    trials: int
    trials_using: int
    calls: int
    failed: int
    busiest: Sequence[tuple[str, int]]
    unused: Sequence[str]


@dataclass(frozen=True)
class ArmSetup:
    """What the page shows of one arm: how it differs from the control, and what its model used."""

    label: str
    is_control: bool
    rows: Sequence[Sequence[str]]
    """What differs, how, and the tokens that it adds to a request."""
    diffs: Sequence[tuple[str, Sequence[str]]]
    is_shortened: bool
    reached: Sequence[Sequence[str]]
    """Each skill or text, and how often it was in the model's requests."""
    tools: Sequence[ToolUse]


def setups(report: Report) -> list[ArmSetup]:
    """Each arm's setup, with the control last. An arm of which nothing is known is left out."""
    differences, tools, table = differences_in(report), tool_use(report), reached_table(report)
    reached = contents_of(table)[1] if table else []
    found = []
    for arm in (*report.run.arms[1:], report.run.arms[0]):
        own = differences.get(label := report.label(arm))
        rows = [] if own is None else [row[1:] for row in rows_of(label, own)]
        diffs = [
            (title_of(each), printable(each.diff).split("\n")) for each in own or () if each.diff
        ]
        setup = ArmSetup(
            label=label,
            is_control=arm == report.run.arms[0],
            rows=rows[:_MAX_ROWS],
            diffs=diffs[:_MAX_DIFFS],
            is_shortened=len(rows) > _MAX_ROWS or len(diffs) > _MAX_DIFFS,
            reached=[row[1:] for row in reached if row[0] == printable(label)],
            tools=[use for use in tools if use.arm == label and use.trials],
        )
        found += [setup] if setup.rows or setup.reached or setup.tools else []
    return found


def tool_use(report: Report) -> list[ToolUse]:
    """Each arm's use of each of its servers. Imported results have none.

    It counts scored trials only, as the warnings do.
    """
    found = []
    for arm, trials in report.trials.items():
        scored = [t for t in trials if t.status != "error" or t.reason == "not_graded"]
        for server in report.servers(arm):
            name = server["name"]
            served = [trial for trial in scored if name in trial.servers]
            made = [_calls(report, trial, server) for trial in served]
            calls = [call for own in made for call in own]
            called = Counter(call.tool for call in calls)
            use = ToolUse(
                arm=report.label(arm),
                server=name,
                trials=len(served),
                trials_using=sum(map(bool, made)),
                calls=len(calls),
                failed=sum(call.error for call in calls),
                busiest=called.most_common(_MAX_TOOLS),
                unused=[tool for tool in server.get("tools", ()) if tool not in called],
            )
            found.append(use)
    return found


def _calls(report: Report, trial: Trial, server: dict[str, Any]) -> list[ToolCall]:
    if "suite" not in report.run.metadata:
        return [call for call in trial.calls if call.server == server["name"]]
    # A suite records the tool that the model chose, and never runs it.
    is_its = trial.extracted in server["tools"]
    return [ToolCall(trial.extracted or "", server["name"], 0, error=False)] if is_its else []
