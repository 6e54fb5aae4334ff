"""The builtin agent: ask the model, run the tools that it calls, and repeat until it answers."""

from collections.abc import Sequence

from pydantic_ai import messages as chat

from liftbench.agents import Agent, Job
from liftbench.agents.messages import (
    arguments_of,
    ask,
    early_end,
    offer_of,
    opening,
    question,
    returned,
)
from liftbench.agents.next_action import choose_next_action
from liftbench.agents.options import FOR_SUITES, BuiltinOptions, NativeToolOptions
from liftbench.agents.toolbox import Toolbox, reworded
from liftbench.agents.workspace_tools import TOOL_NAMES, workspace_tools
from liftbench.core.arm import Arm
from liftbench.core.errors import TrialError, UsageError
from liftbench.core.task import Task
from liftbench.core.tool import Tool


def _native_tool_options(arm: Arm) -> NativeToolOptions:
    names = NativeToolOptions.model_fields
    return NativeToolOptions(**{name: arm.options[name] for name in names if name in arm.options})


def _own_tools(job: Job) -> list[Tool]:
    if not (job.sandbox and (job.task.workspace or job.step)):
        return []
    options = _native_tool_options(job.arm)
    tools = workspace_tools(job.sandbox, job.arm.env, job.limits.timeout_seconds)
    return [tool for tool in tools if options.has_tool(tool.name)]


async def _solve(job: Job) -> None:
    wordings, listed = job.arm.options.get("tool_descriptions", {}), list(job.server_tools)
    if job.task.conversation:
        return await choose_next_action(job, reworded(listed, wordings))
    own_tools = _own_tools(job)
    toolbox = Toolbox([*reworded(listed, wordings), *own_tools], job.journal)
    offer = offer_of(toolbox)
    messages = [*opening(job, toolbox), question(job)]
    for _ in range(job.limits.max_iterations):
        if listed != list(job.server_tools):  # A server has changed its list of tools.
            listed = list(job.server_tools)
            toolbox = Toolbox([*reworded(listed, wordings), *own_tools], job.journal)
            offer = offer_of(toolbox)
        response = await ask(job, messages, offer)
        if not (calls := response.tool_calls):
            if ending := early_end(response):
                raise ending
            return None
        results = [
            returned(
                call, await toolbox.call(call.tool_name, arguments_of(call), call.tool_call_id)
            )
            for call in calls
        ]
        messages += [response, chat.ModelRequest(parts=results)]
    raise TrialError("max_iterations", f"still calling tools after {job.limits.max_iterations}")


def _check(arm: Arm, tasks: Sequence[Task]) -> None:
    _native_tool_options(arm).check_tool_names("builtin", TOOL_NAMES)
    for option in FOR_SUITES:
        if option in arm.options and not tasks[0].conversation:
            raise UsageError(f"'{option}' is for tool-call suites, and this benchmark is not one")


BUILTIN = Agent(
    "a tool loop with the arm's MCP tools, plus shell and file tools in a workspace",
    _solve,
    uses_model=True,
    options=BuiltinOptions,
    check=_check,
)
