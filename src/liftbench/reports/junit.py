"""JUnit XML: a suite for each arm, and a case for each trial."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from liftbench.core.text import shorten
from liftbench.core.trial import Trial
from liftbench.reports.report import Report, is_error
from liftbench.reports.structured import xml_document
from liftbench.reports.wording import money

_MCPBR_SUITES = {"mcp": "MCP Agent Evaluation", "baseline": "Baseline Agent Evaluation"}
_MAX_TEXT = 4000


def junit_xml(report: Report) -> bytes:
    run = report.run
    # CI servers follow a test by its name, so mcpbr's experiments keep their history.
    is_mcpbr = "mcp" in run.arms or "mcp_server" in run.metadata.get("settings", {})
    is_mcpbr &= set(run.arms) <= set(_MCPBR_SUITES)
    started = f"{datetime.fromtimestamp(run.started, UTC):%Y-%m-%dT%H:%M:%S}"
    title = "mcpbr Evaluation" if is_mcpbr else f"liftbench {run.metadata['benchmark']}"
    root = Element("testsuites", _totals(run.trials), name=title, timestamp=started)
    for arm in [name for name in _MCPBR_SUITES if name in run.arms] if is_mcpbr else run.arms:
        trials, name = report.trials[arm], _MCPBR_SUITES[arm] if is_mcpbr else arm
        suite = SubElement(root, "testsuite", _totals(trials), name=name, timestamp=started)
        properties = SubElement(suite, "properties")
        for key, value in _properties(report, arm).items():
            if value is not None:
                SubElement(properties, "property", name=key, value=str(value))
        classname = f"{'mcpbr' if is_mcpbr else 'liftbench'}.{arm}"
        suite.extend(_case(trial, classname, run.attempts) for trial in trials)
    return xml_document(root)


def _totals(trials: Sequence[Trial]) -> dict[str, str]:
    return {
        "tests": str(len(trials)),
        "failures": str(sum(trial.status == "failed" for trial in trials)),
        "errors": str(sum(map(is_error, trials))),
        "skipped": str(sum(trial.reason == "not_graded" for trial in trials)),
        "time": f"{sum(trial.seconds for trial in trials):.3f}",
    }


def _properties(report: Report, arm: str) -> dict[str, Any]:
    facts = report.run.metadata
    plan = facts["arms"][arm]
    provider, _, model = (plan["model"] or "").partition("/")
    server = report.server_command(arm)
    against = next((each for each in report.comparisons if each.arm == arm), None)
    return {
        "model": model or None,
        "provider": provider or None,
        "agent_harness": plan["agent"],
        "benchmark": facts["benchmark"],
        "mcp_command": server.get("command"),
        "mcp_args": server.get("args"),
        "run": report.run.id,
        "verdict": against and against.verdict,
        "lift": against and against.lift,
    }


def _case(trial: Trial, classname: str, attempts: int) -> Element:
    name = f"{trial.task} #{trial.attempt}" if attempts > 1 else trial.task
    case = Element("testcase", name=name, classname=classname, time=f"{trial.seconds:.3f}")
    reason = trial.failure_reason or trial.reason or trial.status
    message = " ".join(f"{reason}: {trial.detail}".split())[:300] if trial.detail else reason
    if trial.reason == "not_graded":
        SubElement(case, "skipped", message=message)
    elif trial.status != "passed":
        tag, kind = ("error", reason) if is_error(trial) else ("failure", "UnresolvedTask")
        fault = SubElement(case, tag, type=kind, message=message)
        fault.text = shorten(trial.detail or reason, _MAX_TEXT)
    # Jenkins and GitLab would attach the file that a reply names as [[ATTACHMENT|path]].
    output = "\n".join(_output(trial)).replace("[[ATTACHMENT|", "[ [ATTACHMENT|")
    SubElement(case, "system-out").text = output
    return case


def _output(trial: Trial) -> Iterator[str]:
    tokens = trial.tokens
    yield f"Input Tokens: {tokens.total - tokens.output}"
    yield f"Output Tokens: {tokens.output}"
    yield f"Iterations: {trial.turns}"
    yield f"Tool Calls: {sum(trial.tool_usage.values())}"
    yield from (f"  {tool}: {times}" for tool, times in trial.tool_usage.items())
    yield f"Cost: {money(trial.cost_usd)}"
    if trial.score is not None:
        yield f"Score: {trial.score:g}"
    if trial.flags:
        yield f"Flags: {', '.join(trial.flags)}"
    if trial.reply:
        yield "Reply: " + shorten(trial.reply, _MAX_TEXT)
