"""The built-in agent: ask the model, run the tools that it calls, and repeat until it answers."""

import time
from collections.abc import Sequence
from functools import partial

from pydantic_ai import messages as chat

from liftbench.agents import Agent, Job, OneMessage
from liftbench.agents.guidance import place_skills, skill_tools
from liftbench.agents.messages import (
    arguments_of,
    ask,
    early_end,
    offer_of,
    opening,
    returned,
    user_message,
)
from liftbench.agents.next_action import choose_next_action
from liftbench.agents.options import FOR_SUITES, BuiltinOptions, NativeToolOptions
from liftbench.agents.toolbox import Toolbox
from liftbench.agents.workspace_tools import TOOL_NAMES, workspace_tools
from liftbench.core.arm import Arm
from liftbench.core.conversation import Session
from liftbench.core.errors import TrialError, UsageError
from liftbench.core.task import Task
from liftbench.core.tool import Tool


def _native_tool_options(arm: Arm) -> NativeToolOptions:
    names = NativeToolOptions.model_fields
    return NativeToolOptions(**{name: arm.options[name] for name in names if name in arm.options})


def _own_tools(job: Job) -> list[Tool]:
    if not (job.sandbox and (job.task.workspace or job.step or job.arm.has_direct_access)):
        return []
    options = _native_tool_options(job.arm)
    tools = workspace_tools(job.sandbox, job.arm.env, job.limits.timeout_seconds)
    return [tool for tool in tools if options.has_tool(tool.name)]


class _ToolLoop(Session):
    def __init__(self, job: Job) -> None:
        self._job = job
        tools = _own_tools(job)
        has_shell = any(tool.name == "shell" for tool in tools)
        self._shell = job.sandbox if has_shell else None
        self._own_tools = [*tools, *skill_tools(job.guidance.skills, self._shell)]
        self._messages: list[chat.ModelMessage] = []
        self._calls_left = job.limits.max_iterations
        self._take_tools()

    def _take_tools(self) -> None:
        self._listed = list(self._job.server_tools)
        self._toolbox = Toolbox([*self._listed, *self._own_tools], self._job.journal)
        self._offer = offer_of(self._toolbox)

    async def send(self, message: str) -> str:
        job, messages = self._job, self._messages
        if messages:
            messages.append(user_message(message))
        else:
            if self._shell and job.guidance.skills:
                with job.journal.clock.paused(since=time.monotonic()):
                    await place_skills(self._shell, job.guidance.skills)
            messages += [*opening(job, self._toolbox), user_message(message, job.task.images)]
        while self._calls_left:
            self._calls_left -= 1
            if self._listed != list(job.server_tools):  # A server has changed its list of tools.
                self._take_tools()
            response = await ask(job, messages, self._offer)
            messages.append(response)
            if not response.tool_calls:
                if ending := early_end(response):
                    raise ending
                return job.journal.reply
            results = [await self._call(call) for call in response.tool_calls]
            messages.append(chat.ModelRequest(parts=results))
        raise TrialError(
            "max_iterations", f"still calling tools after {job.limits.max_iterations} turns"
        )

    async def _call(self, call: chat.ToolCallPart) -> chat.ToolReturnPart:
        result = await self._toolbox.call(call.tool_name, arguments_of(call), call.tool_call_id)
        return returned(call, result)


def _start_session(job: Job) -> Session:
    if job.task.conversation:
        return OneMessage(partial(choose_next_action, tools=list(job.server_tools)), job)
    return _ToolLoop(job)


def _check(arm: Arm, tasks: Sequence[Task]) -> None:
    _native_tool_options(arm).check_tool_names("builtin", TOOL_NAMES)
    for option in FOR_SUITES:
        if option in arm.options and not tasks[0].conversation:
            raise UsageError(f"'{option}' is for tool-call suites, and this benchmark is not one")


BUILTIN = Agent(
    "a tool loop with the arm's MCP tools, plus shell and file tools in a workspace",
    start_session=_start_session,
    uses_model=True,
    options=BuiltinOptions,
    check=_check,
)
