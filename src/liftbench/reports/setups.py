"""What a run compared, for a reader who has not seen its experiment file."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from rich.table import Table

from liftbench.core.plan import Difference
from liftbench.core.text import count
from liftbench.core.trial import Run
from liftbench.reports.layout import listed, table
from liftbench.reports.report import UNKNOWN_AGENT, Report
from liftbench.reports.treatments import differences_in

_SHORT_COMMIT = 12
_IN_THE_TABLE = {("setting", "agent"), ("setting", "model")}


def origin_sentence(run: Run) -> str:
    facts = run.metadata
    size = f"{count(facts['tasks'], 'task')}, with {count(run.attempts, 'attempt')} at each"
    if source := facts.get("imported_from"):
        return f"It was imported from {source}, and has {size}."
    sentence = f"It began on {datetime.fromtimestamp(run.started, UTC):%Y-%m-%d}, and has {size}."
    if commit := facts.get("commit"):
        changes = ", with uncommitted changes" * bool(facts.get("uncommitted_changes"))
        sentence += f" The experiment's folder was at commit {commit[:_SHORT_COMMIT]}{changes}."
    return sentence


def setups_table(report: Report) -> Table | None:
    """A table of each arm's agent, model and what it was given.

    A column that is empty for all arms is left out, as it is in most imported results.
    """
    arms, facts = report.run.arms, report.run.metadata
    setups = {} if facts.get("only_graded") and "regrades" not in facts else facts.get("arms", {})
    columns = {
        header: [cell(setups.get(arm, {})) for arm in arms]
        for header, cell in (("Agent", _agent), ("Model", _model), ("Given", _given))
    }
    shown = {header: cells for header, cells in columns.items() if any(cells)}
    names = [report.label(arm) for arm in arms]
    names[0] += " (control)" * (len(arms) > 1)
    rows = [[cell or "-" for cell in row] for row in zip(names, *shown.values(), strict=True)]
    return table(["Arm", *shown], rows, left=1 + len(shown)) if shown else None


def further_differences(report: Report) -> dict[str, Sequence[Difference]]:
    """Each arm's differences from the control, less those that `setups_table` shows.

    An arm that differs in nothing is kept, so that the report can say so.
    """
    further: dict[str, Sequence[Difference]] = {}
    for arm, found in differences_in(report).items():
        rest = [each for each in found if (each.kind, each.name) not in _IN_THE_TABLE]
        if rest or not found:
            further[arm] = rest
    return further


def _agent(setup: Mapping[str, Any]) -> str:
    if steps := setup.get("steps"):
        return ", then ".join(step["agent"] for step in steps)
    agent = setup.get("agent", UNKNOWN_AGENT)
    return "" if agent == UNKNOWN_AGENT else ", ".join([agent, *setup.get("kits", ())])


def _model(setup: Mapping[str, Any]) -> str:
    models = (
        each["model"] + f", {each.get('effort')} effort" * bool(each.get("effort"))
        for each in setup.get("steps") or [setup]
        if each.get("model")
    )
    return "; ".join(dict.fromkeys(models))


def _given(setup: Mapping[str, Any]) -> str:
    return "; ".join(_additions(setup))


def _additions(setup: Mapping[str, Any]) -> Iterator[str]:
    """Names the servers and other treatments that an arm was given.

    A server's command is not shown, since it often holds paths and addresses.
    """
    for server in setup.get("servers", ()):
        name = " ".join(map(str, filter(None, [server["name"], server.get("version")])))
        tools = len(server["tools"])
        yield f"server {name}" + f" ({count(tools, 'tool')})" * bool(tools)
    for kind, names in setup.get("treatments", {}).items():
        if kind != "server" and names:
            yield f"{'its own' if kind == 'wording' else kind} {listed(list(names))}"
