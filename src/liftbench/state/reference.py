"""A task's own solution: calls to a server's tools, SQL, edits to files, or a command."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from liftbench.core.journal import Journal
from liftbench.core.text import fill, map_text
from liftbench.core.tool import Tool

# Many servers report an error as an ordinary result, as the published one for SQLite does.
_ERROR_AS_TEXT = re.compile(r"\s*(\w+ )?error:|\s*error executing tool", re.IGNORECASE)


@dataclass(frozen=True)
class ReferenceCall:
    tool: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    server: str | None = None
    """It is needed only if two servers of an arm have a tool of this name."""
    may_fail: bool = False

    def find(self, tools: Sequence[Tool]) -> Tool | None:
        named = (tool for tool in tools if tool.name == self.tool)
        return next((tool for tool in named if self.server in (None, tool.server)), None)


@dataclass(frozen=True)
class Statements:
    """SQL to run, and the database to run it on."""

    database: str
    """A file of the state, or `postgres.NAME`."""
    sql: str


@dataclass(frozen=True)
class Edit:
    file: str
    old: str = ""
    """The text that `new` replaces. If it is empty, `new` is added as lines at the end."""
    new: str = ""
    move_to: str | None = None
    delete: bool = False

    def apply(self, folder: Path) -> None:
        """Make this edit to the file in `folder`. Raises OSError or ValueError."""
        path = _inside(folder, self.file)
        if self.delete:
            path.unlink()
            return
        new_name = re.sub("/$", lambda _: f"/{path.name}", self.move_to or "")
        target = _inside(folder, new_name) if new_name else path
        target.parent.mkdir(parents=True, exist_ok=True)
        if self.move_to:
            path.rename(target)
            return
        # Line endings are not compared, so an edit need not know which ones the file has.
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        old = self.old.replace("\r\n", "\n")
        if old and (times := text.count(old)) != 1:
            raise ValueError(f"{self.file} holds that text {times} times, not once")
        ended = text if text.endswith("\n") or not text else f"{text}\n"
        path.write_bytes((text.replace(old, self.new) if old else ended + self.new).encode())


def _inside(folder: Path, name: str) -> Path:
    path = (folder / name.removeprefix("{state}/")).resolve()
    if folder.resolve() not in path.parents:
        raise ValueError(f"{name} is not a path inside the state")
    return path


@dataclass(frozen=True)
class Reference:
    """A task's own solution: tool calls, SQL, a script or edits to files."""

    calls: tuple[ReferenceCall, ...] = ()
    sql: Statements | None = None
    script: str | None = None
    edits: tuple[Edit, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.calls or self.sql or self.script or self.edits)

    @property
    def may_delete_rows(self) -> bool:
        """True if it has tool calls or a script, which may do anything, or SQL that deletes."""
        deletes = self.sql and re.search(r"(?i)\b(delete|drop|replace\s+into)\b", self.sql.sql)
        return bool(self.calls or self.script or deletes)


NO_REFERENCE = Reference()


async def make_calls(
    calls: Sequence[ReferenceCall],
    tools: Sequence[Tool],
    values: Mapping[str, str],
    journal: Journal,
) -> str | None:
    """Make a reference's tool calls in order. Stops at the first failure, and describes it."""
    for number, wanted in enumerate(calls, 1):
        if not (tool := wanted.find(tools)):
            return f"there is no tool {wanted.tool}"
        arguments = map_text(dict(wanted.arguments), lambda text: fill(text, values))
        with journal.calling(tool.name, tool.server, arguments) as call:
            call.result = await tool.call(arguments)
        if (call.result.error or _ERROR_AS_TEXT.match(call.result.text)) and not wanted.may_fail:
            return f"reference call {number}, to {tool.name}, fails: {call.result.text[:300]}"
    return None
