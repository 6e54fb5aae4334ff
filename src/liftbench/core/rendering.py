"""A rendering: another way to write a tool's JSON result, such as Markdown or CSV."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

Format = Literal["as_sent", "compact", "markdown", "toon"]


@dataclass(frozen=True)
class Rendering:
    format: Format = "compact"
    fields: tuple[str, ...] = ()
    """The only paths to keep of each record, such as `user.login`."""
    command: tuple[str, ...] = ()
    """The user's own program, in place of a format."""
    folder: Path | None = None
    """Where the command runs."""
    code: str | None = None
    """A digest of the command's own files."""
    tools: tuple[str, ...] = ("*",)

    def covers(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)

    def __str__(self) -> str:
        name = "a command's output" if self.command else self.format
        return f"{name} of {', '.join(self.fields)}" if self.fields else name
