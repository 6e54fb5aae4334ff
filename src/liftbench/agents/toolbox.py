"""An arm's tools under names that every provider accepts, and the record of each call."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from liftbench.core.journal import Journal
from liftbench.core.text import shorten
from liftbench.core.tool import MAX_RESULT_CHARACTERS, Tool, ToolResult

_LEGAL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


def alias(tool: Tool, *, shared_name: bool) -> str:
    """The name to show the model: the tool's own where that is legal and not taken by another.

    It never depends on the order of the tools.
    """
    name = f"{tool.server}__{tool.name}" if shared_name and tool.server else tool.name
    if _LEGAL_NAME.fullmatch(name):
        return name
    legible = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    legible = legible if legible[:1].isalpha() else f"tool_{legible}"
    if len(legible) > 55:
        legible = f"{legible[:30]}_{legible[-24:]}"
    return f"{legible}_{sha256(name.encode()).hexdigest()[:8]}"


class Toolbox:
    """An agent's tools, by the names that the model is shown."""

    def __init__(self, tools: Sequence[Tool], journal: Journal) -> None:
        names = Counter(tool.name for tool in tools)
        self.by_alias = {alias(tool, shared_name=names[tool.name] > 1): tool for tool in tools}
        self._journal = journal

    def alias_of(self, name: str) -> str | None:
        return next((alias for alias, tool in self.by_alias.items() if tool.name == name), None)

    async def call(self, name: str, arguments: dict[str, Any] | None, call_id: str) -> ToolResult:
        """Run a tool and record the call. A result that is too long is shortened.

        `arguments` is None when the model's were not a JSON object.
        """
        tool = self.by_alias.get(name)
        server = tool.server if tool and arguments is not None else None
        with self._journal.calling(tool.name if tool else name, server, arguments, call_id) as call:
            if tool is None:
                call.result = ToolResult(f"There is no tool named {name!r}.", error=True)
            elif arguments is None:
                call.result = ToolResult("The arguments are not a JSON object.", error=True)
            else:
                call.result = await tool.call(arguments)
        if len(call.result.text) > MAX_RESULT_CHARACTERS:
            self._journal.flags.add("result_truncated")
        return replace(call.result, text=shorten(call.result.text, MAX_RESULT_CHARACTERS))
