"""The builtin agent's own tools, for tasks that have a workspace."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from liftbench.core.sandbox import Command, Outcome, Sandbox
from liftbench.core.stack import StackSandbox
from liftbench.core.text import shorten
from liftbench.core.tool import Tool, ToolResult
from liftbench.sandboxes import files
from liftbench.sandboxes.terminal import with_drained_output

TOOL_NAMES = ("shell", "view_file", "create_file", "replace_in_file")
MAX_SHOWN_CHARACTERS = 30_000
_MAX_PATH_BYTES = 4096
_SHELL = 'cat > "$1" && exec "$(command -v bash || echo sh)" "$1" </dev/null 2>&1'


class _WorkspaceTools:
    """The built-in agent's shell and file tools, which act in one sandbox."""

    def __init__(self, sandbox: Sandbox, env: Mapping[str, str], command_seconds: float) -> None:
        self._sandbox = sandbox
        self._env = env
        self._command_seconds = command_seconds

    async def shell(self, command: str) -> ToolResult:
        # The command is passed as a file, since a long heredoc would not fit in an argument.
        argv = ["sh", "-c", _SHELL, "sh", f"{self._sandbox.tmpdir}/.command"]
        argv = with_drained_output(argv) if isinstance(self._sandbox, StackSandbox) else argv
        run = Command(argv, command.encode(), self._command_seconds, self._env)
        return _result(await self._sandbox.run(run))

    async def view_file(self, path: str) -> ToolResult:
        return _result(await files.read_file(self._sandbox, path))

    async def create_file(self, path: str, content: str) -> ToolResult:
        return _result(await files.write_file(self._sandbox, path, content.encode()), "Written.")

    async def replace_in_file(self, path: str, old: str, new: str) -> ToolResult:
        before = await files.read_file(self._sandbox, path)
        if not before.ok:
            return _result(before)
        if (times := before.stdout.count(old.encode())) != 1:
            text = f"`old` must occur exactly once; it occurs {times} times."
            return ToolResult(text, error=True)
        after = before.stdout.replace(old.encode(), new.encode())
        return _result(await files.write_file(self._sandbox, path, after), "Replaced.")


def _result(outcome: Outcome, if_silent: str = "(no output)") -> ToolResult:
    text = shorten(outcome.text, MAX_SHOWN_CHARACTERS)
    if outcome.limit:
        text += f"\n[stopped at its {outcome.limit} limit]"
    elif outcome.exit_code:
        text += f"\n[exit code {outcome.exit_code}]"
    flag = outcome.limit and f"command_{outcome.limit}"
    return ToolResult(text or if_silent, error=not outcome.ok, flag=flag)


async def _checked(
    action: Callable[..., Awaitable[ToolResult]], names: tuple[str, ...], arguments: dict[str, Any]
) -> ToolResult:
    values = {name: arguments.get(name) for name in names}
    for name, value in values.items():
        if not isinstance(value, str):
            return ToolResult(f"`{name}` must be a string.", error=True)
        if name == "path" and ("\0" in value or len(value.encode()) > _MAX_PATH_BYTES):
            return ToolResult("`path` is not a valid path.", error=True)
    return await action(**values)


def _tool(action: Callable[..., Awaitable[ToolResult]], description: str, *names: str) -> Tool:
    properties = {name: {"type": "string"} for name in names}
    schema = {"type": "object", "properties": properties, "required": list(names)}
    return Tool(action.__name__, description, schema, partial(_checked, action, names))


def workspace_tools(sandbox: Sandbox, env: Mapping[str, str], timeout_seconds: float) -> list[Tool]:
    # Half the trial's time, so that the agent can recover from one command that hangs.
    work = _WorkspaceTools(sandbox, env, timeout_seconds / 2)
    lasting = "Files persist between commands; background processes and shell state do not."
    if isinstance(sandbox, StackSandbox):
        lasting = "Files and background processes persist between commands; shell state does not."
    return [
        _tool(work.shell, f"Run a shell command in the working directory. {lasting}", "command"),
        _tool(work.view_file, "Show a text file.", "path"),
        _tool(work.create_file, "Create or overwrite a text file.", "path", "content"),
        _tool(work.replace_in_file, "Replace one occurrence of `old`.", "path", "old", "new"),
    ]
