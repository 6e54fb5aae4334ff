"""Writes the results as YAML, XML, CSV and JUnit XML."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from io import StringIO
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from liftbench.core.text import printable, shorten
from liftbench.core.trial import Trial
from liftbench.core.yaml_values import yaml_value
from liftbench.reports.report import Report, is_error
from liftbench.reports.wording import money

_YAML_LONGEST_KEY = 1000
_XML_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_MAX_CELL = 32_000
"""Excel holds at most 32,767 characters in a cell."""
_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![\d.]+\Z))")
_COLUMNS = """
    task arm attempt status reason score seconds cost_usd input_tokens output_tokens
    cache_read_tokens cache_write_tokens turns tool_calls tool_errors flags extracted detail reply run
    """.split()  # noqa: SIM905
_MCPBR_SUITES = {"mcp": "MCP Agent Evaluation", "baseline": "Baseline Agent Evaluation"}
_MAX_TEXT = 4000


def yaml_document(data: Any) -> bytes:
    """The data as YAML that reads the same in versions 1.1 and 1.2.

    ruamel.yaml is slower, and writes `no` and `1e-05`, on which the two versions disagree.
    """
    return "".join(f"{line}\n" for line in _yaml_lines(data)).encode()


def _yaml_lines(value: dict[str, Any] | list[Any]) -> Iterator[str]:
    is_list = isinstance(value, list)
    for key, item in enumerate(value) if isinstance(value, list) else value.items():
        lead = "-" if is_list else f"{yaml_value(key)}:"
        if len(lead) > _YAML_LONGEST_KEY:
            yield f"? {yaml_value(key)}"
            lead = ":"
        if not (item and isinstance(item, dict | list)):
            yield f"{lead} {yaml_value(item)}"
            continue
        lines = _yaml_lines(item)
        yield f"- {next(lines)}" if is_list else lead
        yield from (f"  {line}" for line in lines)


def results_xml(results: dict[str, Any]) -> bytes:
    """Uses mcpbr's layout: each key is an element, and a list has `item` elements."""
    root = Element("evaluation_results")
    for key, value in results.items():
        if key == "tasks":
            tasks = SubElement(root, key)
            for task in map(dict, value):
                _fill(SubElement(tasks, "task", instance_id=task.pop("instance_id")), task)
        else:
            _fill(root, {key: value})
    return xml_document(root)


def _fill(element: Element, value: Any) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            if item is not None:
                tag = key.replace(" ", "_").replace("-", "_")
                tag = tag if _XML_NAME.fullmatch(tag) else "entry"
                _fill(SubElement(element, tag, {} if tag == key else {"key": key}), item)
    elif isinstance(value, list):
        for item in value:
            _fill(SubElement(element, "item"), item)
    elif value is not None:
        element.text = str(value).lower() if isinstance(value, bool) else str(value)


def xml_document(root: Element) -> bytes:
    """Serialises the tree, replacing control characters, most of which XML cannot hold at all."""
    indent(root)
    text = re.sub("[\ufffe\uffff]", "?", printable(tostring(root, encoding="unicode")))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def trials_csv(report: Report) -> bytes:
    writer = csv.writer(output := StringIO())
    writer.writerow(_COLUMNS)
    for trial in report.run.trials:
        cells = _cells(trial)
        writer.writerow(_cell(cells[n] if n in cells else getattr(trial, n)) for n in _COLUMNS)
    return output.getvalue().encode()


def _cells(trial: Trial) -> dict[str, Any]:
    """A trial's figures for its CSV row. One that an imported trial lacks is left empty."""
    has_steps = trial.run or trial.turns or trial.tool_usage
    is_counted = trial.run or trial.known_tokens is not None
    return {
        **{f"{kind}_tokens": n if is_counted else None for kind, n in asdict(trial.tokens).items()},
        "seconds": trial.known_seconds,
        "turns": trial.turns if has_steps else None,
        "tool_calls": sum(trial.tool_usage.values()) if has_steps else None,
        "tool_errors": sum(call.error for call in trial.calls) if has_steps else None,
        "flags": " ".join(trial.flags),
    }


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = printable(shorten(value, _MAX_CELL))
    return f"'{text}" if _FORMULA.match(text) else text


def junit_xml(report: Report) -> bytes:
    run = report.run
    # CI servers follow a test by its name, so mcpbr's experiments keep their history.
    is_mcpbr = "mcp" in run.arms or "mcp_server" in run.metadata.get("settings", {})
    is_mcpbr &= set(run.arms) <= set(_MCPBR_SUITES)
    started = f"{datetime.fromtimestamp(run.started, UTC):%Y-%m-%dT%H:%M:%S}"
    title = "mcpbr Evaluation" if is_mcpbr else f"liftbench {run.metadata['benchmark']}"
    root = Element("testsuites", _junit_totals(run.trials), name=title, timestamp=started)
    for arm in [name for name in _MCPBR_SUITES if name in run.arms] if is_mcpbr else run.arms:
        trials, name = report.trials[arm], _MCPBR_SUITES[arm] if is_mcpbr else arm
        suite = SubElement(root, "testsuite", _junit_totals(trials), name=name, timestamp=started)
        properties = SubElement(suite, "properties")
        for key, value in _junit_properties(report, arm).items():
            if value is not None:
                SubElement(properties, "property", name=key, value=str(value))
        classname = f"{'mcpbr' if is_mcpbr else 'liftbench'}.{arm}"
        suite.extend(_junit_case(trial, classname, run.attempts) for trial in trials)
    return xml_document(root)


def _junit_totals(trials: Sequence[Trial]) -> dict[str, str]:
    return {
        "tests": str(len(trials)),
        "failures": str(sum(trial.status == "failed" for trial in trials)),
        "errors": str(sum(map(is_error, trials))),
        "skipped": str(sum(trial.reason == "not_graded" for trial in trials)),
        "time": f"{sum(trial.seconds for trial in trials):.3f}",
    }


def _junit_properties(report: Report, arm: str) -> dict[str, Any]:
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
        "decision": against and against.decision.choice,
        "because": against and against.decision.because,
        "scope": against and against.decision.scope,
        "verdict": against and against.verdict,
        "lift": against and against.lift,
    }


def _junit_case(trial: Trial, classname: str, attempts: int) -> Element:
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
    output = "\n".join(_junit_output(trial)).replace("[[ATTACHMENT|", "[ [ATTACHMENT|")
    SubElement(case, "system-out").text = output
    return case


def _junit_output(trial: Trial) -> Iterator[str]:
    tokens = trial.tokens
    figures = {
        "Input Tokens": tokens.total - tokens.output,
        "Output Tokens": tokens.output,
        "Iterations": trial.turns,
        "Tool Calls": sum(trial.tool_usage.values()),
    }
    # In an imported trial, a zero may only mean that the other tool did not record the figure.
    yield from (f"{name}: {number}" for name, number in figures.items() if number or trial.run)
    yield from (f"  {tool}: {times}" for tool, times in trial.tool_usage.items())
    yield f"Cost: {money(trial.cost_usd)}"
    if trial.score is not None:
        yield f"Score: {trial.score:g}"
    if trial.flags:
        yield f"Flags: {', '.join(trial.flags)}"
    if trial.reply:
        yield "Reply: " + shorten(trial.reply, _MAX_TEXT)
