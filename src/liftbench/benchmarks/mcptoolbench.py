"""MCPToolBench++, by Fan et al."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

from liftbench.core.errors import UsageError
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.task import Task
from liftbench.core.tool import Tool
from liftbench.core.world import TrialContext
from liftbench.graders.judge import Judge
from liftbench.tasks import Benchmark, Card, machines
from liftbench.tasks.programming import nested
from liftbench.tasks.rows import Record, Row, read_records
from liftbench.worlds.tool_calls import ToolCalls

_COLUMNS = ("uuid", "query", "function_call_label")
# The makers' criteria for arguments.
_RUBRIC = """\
the reply, which is a tool call, has arguments that agree with those of the reference call. Look \
only at the arguments that the reply gives: it need not give all of the reference's. Pass over any \
for which the reference has no value, and any that do not matter to the task. Values agree if they \
mean much the same, in any wording or language, and coordinates agree if they match to one decimal \
place. A tool under `similar_tools` is as good as the reference's own."""
_EMPTY = ("", "[]", '""', '"[]"')


class _Named(BaseModel):
    name: str = Field(min_length=1)


class _Call(_Named):
    input: dict[str, Any] = {}
    similar_tools: list[_Named] = []


_CALLS = TypeAdapter(list[_Call])


def _read(path: Path) -> Iterator[Record]:
    """Yields each category's rows, skipping the demo files and the copy for another model."""
    found = sorted(machines.within(path, "data").glob("*/*.json")) if path.is_dir() else [path]
    whole = [each for each in found if each == path or not each.stem.endswith(("demo", "forqwen"))]
    if not whole:
        raise UsageError(f"{path}: there is no CATEGORY/NAME.json; name the makers' data or a file")
    for each in whole:
        yield from read_records(each, _COLUMNS)


def _task(row: Row) -> Task:
    try:
        (call,) = _CALLS.validate_python(nested(row, "function_call_label"))
    except ValueError:
        raise row.error(
            "'function_call_label' must list one call, with 'name' and 'input'. The makers grade "
            "no chains of calls"
        ) from None
    query, label = row.text("query").strip(), json.dumps(call.model_dump(), ensure_ascii=False)
    tools = tuple(each.name for each in (call, *call.similar_tools))
    prompt = f"{query}\n\nDo this with one call to an MCP tool. Only the first call counts."
    grader = RightCall(query, label, tools)
    return Task(f"mcptoolbench_{row.text('uuid')}", prompt, grader, label, LiveTools(grader))


MCPTOOLBENCH = Benchmark(
    name="mcptoolbench",
    summary="MCPToolBench++'s 1,509 requests, each for one call to a live MCP server",
    dataset="github:mcp-tool-bench/MCPToolBenchPP@323725c417b43a02bea5a1421662e299dbadeb77/data",
    columns=_COLUMNS,
    read=_read,
    to_task=_task,
    needs_judge=True,
    filters={"category": "category"},
    card=Card(
        makers="Fan et al.",
        size="1,509: browser 187, filesystem 241, search 181, map 500, finance 90 and pay 310",
        metric="pass@1: the labelled tool or a listed similar one is called, the call succeeds "
        "with a result that is not empty, and a judge accepts its arguments",
        licence="None stated",
        checked="With a scripted judge only. On a sample of 40 real filesystem rows and the real "
        "server, 39 labelled calls pass, and the other edits text that is not in the "
        "file. The rows of browser, search and finance load, and those of map and "
        "pay are unchecked",
        needs=("A judge", "The category's live MCP servers in every arm, with their keys"),
        departures=(
            "The agent is offered the tools of the arm's servers, not the definitions in the row.",
            "The makers stop after one call. Here the agent is told that the first counts, and "
            "whatever it does afterwards is paid for but not graded.",
            "The judge has the makers' criteria in our words. Calls have the server's time limit, "
            "not 5 s, and Tavily's get no default arguments.",
        ),
    ),
)


def _spelling(tool: str) -> str:
    """A tool's name with hyphens as underscores, for comparing names.

    Tavily's server has renamed tavily-search to tavily_search, and the makers take both.
    """
    return tool.replace("-", "_")


@dataclass(frozen=True)
class RightCall(Grader):
    """Passes if the first call is to a right tool, has a result, and satisfies a judge."""

    query: str
    label: str
    """The reference call, as JSON."""
    tools: tuple[str, ...]
    """The tool of the reference call, followed by similar tools that also count."""

    def is_right(self, tool: str) -> bool:
        return _spelling(tool) in map(_spelling, self.tools)

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (calls := json.loads(work.files or b"[]")):
            return Grade(False, "no_tool_call")
        first = calls[0]
        made = json.dumps({"name": first["tool"], "input": first["arguments"]}, ensure_ascii=False)
        if not self.is_right(first["tool"]):
            return Grade(False, "wrong_tool", made, f"wanted {' or '.join(self.tools)}")
        if first["error"] or (first["result"].strip() in _EMPTY and not first["images"]):
            return Grade(False, "call_failed", made, first["result"] or "the result is empty")
        grade = await Judge(self.query, self.label, _RUBRIC).grade(Work(made), grading)
        return replace(grade, reason=None if grade.passed else "wrong_arguments", extracted=made)


@dataclass(frozen=True)
class LiveTools(ToolCalls):
    """A world of the arm's own servers, one of which must offer the tool that the task expects."""

    expected: RightCall

    hashed = False

    def check_tools(self, offered: Collection[str]) -> None:
        if not any(map(self.expected.is_right, offered)):
            raise UsageError(
                f"no server offers {' or '.join(self.expected.tools)}. Give every arm the live "
                "servers of a category, and pick that with filter_category"
            )

    async def apply_reference(self, trial: TrialContext, tools: Sequence[Tool]) -> str:
        own = [each for each in tools if _spelling(each.name) == _spelling(self.expected.tools[0])]
        tool = next(each for each in (*own, *tools) if self.expected.is_right(each.name))
        arguments = json.loads(self.expected.label)["input"]
        with trial.journal.calling(tool.name, tool.server, arguments) as call:
            call.result = await tool.call(arguments)
        return trial.reference
