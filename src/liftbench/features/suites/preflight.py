"""Holds a suite's cases, and rewritten descriptions, against the tools that the servers list."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from liftbench.core.errors import UsageError, suggest
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.core.tool import Tool
from liftbench.graders.tool_calls.grader import NextMove
from liftbench.runner.bench import Bench, ReadyArm

if TYPE_CHECKING:
    from liftbench.graders.tool_calls.schemas import ToolSchema

_MAX_SHOWN = 8


async def listed_tools(bench: Bench, ready: ReadyArm) -> list[Tool]:
    from liftbench.servers.tools import tools_of

    tools = []
    for source, proof in ready.servers:
        if proof.tools:
            site = bench.area(bench.specimen, sandboxed=source.launch.sandboxed)
            async with site as opened, source.connect(opened) as connection:
                tools += tools_of(connection)
    return tools


async def check(bench: Bench) -> None:
    for ready in bench.arms.values():
        for agent in ready.agents:
            if wordings := agent.arm.options.get("tool_descriptions"):
                _check_wordings(agent.label, wordings, await listed_tools(bench, ready))
    if bench.experiment.design.suite:
        await _check_cases(bench, bench.experiment.design.suite)


def _check_wordings(label: str, wordings: Mapping[str, Any], tools: list[Tool]) -> None:
    """A typo here would compare an arm with itself."""
    arguments = {tool.name: tool.schema.get("properties") or {} for tool in tools}
    for name, wording in wordings.items():
        if name not in arguments:
            raise UsageError(f"{label}: tool_descriptions: {_no_such('tool', name, arguments)}")
        for argument in wording["parameters"]:
            if argument not in arguments[name]:
                fault = _no_such("argument", argument, arguments[name])
                raise UsageError(f"{label}: tool_descriptions: {name}: {fault}")


def _no_such(noun: str, name: str, known: Mapping[str, Any]) -> str:
    return f"there is no {noun} '{name}'" + (f"; {suggest(name, known)}" if known else "")


async def _check_cases(bench: Bench, suite: Mapping[str, Any]) -> None:
    from liftbench.graders.tool_calls.schemas import ToolSchema

    offers = {}
    for name, ready in bench.arms.items():
        if ready.arm.model:
            schemas = {t.name: ToolSchema(t.schema) for t in await listed_tools(bench, ready)}
            offers[name] = (schemas, ready.arm.options.get("distractors", {}))
    if offers and not any(arm.servers for arm in bench.experiment.arms):
        raise UsageError("a suite tests a server's tools, but no arm has `mcp_servers`")
    errors: list[str] = []
    remarks: list[str] = []
    for task in bench.experiment.tasks if offers else ():
        case = f"{suite['cases'][task.id]['place']}: {task.id}"
        faults = {arm: list(_faults(task, *offer)) for arm, offer in offers.items()}
        # Where some arm can pass a case, the others' trouble with it is what is being measured.
        if all(faults.values()):
            errors += (f"{case}: {fault}" for fault in next(iter(faults.values())))
        else:
            remarks += (f"{case}: in arm {arm}, {f[0]}" for arm, f in faults.items() if f)
        doubts = (doubt for schemas, _ in offers.values() for doubt in _doubts(task, schemas))
        remarks += (f"{case}: {doubt}" for doubt in dict.fromkeys(doubts))
    if errors and suite["strict"]:
        advice = "To run these cases anyway, add --no-strict, or `strict: false` to the suite."
        raise UsageError(bench.redact("\n".join([*_first_few(errors), advice])))
    bench.warnings += _first_few(list(dict.fromkeys([*errors, *remarks])))


def _faults(
    task: Task, schemas: "Mapping[str, ToolSchema]", distractors: Mapping[str, str]
) -> Iterator[str]:
    assert isinstance(task.grader, NextMove)
    expectation = task.grader.expectation
    for turn in task.conversation:
        if turn.call and turn.call.tool not in schemas:
            yield f"its conversation: {_no_such('tool', turn.call.tool, schemas)}"
    for name in (*(call.tool for call in expectation.calls or ()), *expectation.forbidden):
        if name not in schemas and name not in distractors:
            yield _no_such("tool", name, schemas)
    for call in expectation.calls or ():
        if schema := schemas.get(call.tool):
            yield from (f"{call.tool}: {fault}" for fault in schema.violations(call))


def _doubts(task: Task, schemas: "Mapping[str, ToolSchema]") -> Iterator[str]:
    assert isinstance(task.grader, NextMove)
    for call in task.grader.expectation.calls or ():
        if schema := schemas.get(call.tool):
            yield from (f"{call.tool}: {doubt}" for doubt in schema.undeclared(call))


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_SHOWN
    return lines[:_MAX_SHOWN] + [f"and {count(more, 'more fault')} in the suite's cases"] * (
        more > 0
    )
