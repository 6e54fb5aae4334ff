"""The built-in agent on a suite's case: one request, whose tool calls are noted and never run."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from pydantic_ai import messages as chat
from pydantic_core import from_json

from liftbench.agents import Job
from liftbench.agents.guidance import skill_tools
from liftbench.agents.messages import (
    ask,
    early_end,
    offer_of,
    opening,
    returned,
)
from liftbench.agents.toolbox import Toolbox, alias
from liftbench.core.next_action import Call, NextAction, transcript
from liftbench.core.text import shorten
from liftbench.core.tool import Tool, ToolResult

# A stored reply that was too long would lose its middle, and no longer be valid JSON.
_MAX_TEXT = 50_000


async def choose_next_action(job: Job, tools: Sequence[Tool]) -> None:
    tools = [*tools, *skill_tools(job.guidance.skills, None)]
    options, taken = job.arm.options, {tool.name for tool in tools}
    distractors = [
        _idle_tool(name, description)
        for name, description in options.get("distractors", {}).items()
        if name not in taken
    ]
    toolbox = Toolbox([*tools, *distractors], job.journal)
    today = date.fromisoformat(options["date"]) if "date" in options else datetime.now(UTC).date()
    start = list(opening(job, toolbox, f"Today is {today:%A}, {today}."))
    if len(job.task.conversation) > 1:
        job.journal.note("conversation", text=transcript(job.task.conversation))
    response = await ask(job, [*start, *_turns(job, toolbox)], offer_of(toolbox))
    calls = tuple(_call(part, toolbox) for part in response.tool_calls)
    ending = early_end(response)
    text = shorten(response.text or "", _MAX_TEXT)
    job.journal.reply = NextAction(text, calls, bool(ending)).as_reply()
    if ending and not calls:
        raise ending


def _idle_tool(name: str, description: str = "") -> Tool:
    async def never(arguments: dict[str, Any]) -> ToolResult:
        raise AssertionError("a suite runs no tool")

    return Tool(name, description, {"type": "object"}, never)


def _turns(job: Job, toolbox: Toolbox) -> Iterator[chat.ModelMessage]:
    turns = list(job.task.conversation)
    if job.arm.prompt and (asked := [n for n, turn in enumerate(turns) if turn.role == "user"]):
        turns[asked[-1]] = replace(turns[asked[-1]], text=job.prompt)
    for number, turn in enumerate(turns):
        if turn.call:
            tool = turn.call.tool
            name = toolbox.alias_of(tool) or alias(_idle_tool(tool), shared_name=False)
            # Mistral takes only ids of nine letters and digits.
            call = chat.ToolCallPart(name, turn.call.arguments, f"call{number:05}")
            yield chat.ModelResponse(parts=[call])
            yield chat.ModelRequest(parts=[returned(call, ToolResult(turn.text))])
        elif turn.role == "user":
            yield chat.ModelRequest.user_text_prompt(turn.text)
        else:
            yield chat.ModelResponse(parts=[chat.TextPart(turn.text)])


def _call(part: chat.ToolCallPart, toolbox: Toolbox) -> Call:
    """Convert a tool call of the model into a `Call`, with the tool's own name.

    This is stricter than the tool loop: arguments that were encoded twice count as wrong.
    """
    text = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
    arguments: Any = None
    with suppress(ValueError):
        arguments = from_json(text.strip() or "{}", allow_inf_nan=False)
    tool = toolbox.by_alias.get(part.tool_name)
    return Call(
        tool.name if tool else part.tool_name,
        arguments if isinstance(arguments, dict) else shorten(text, _MAX_TEXT),
        offered=tool is not None,
    )
