"""An arm's own texts for a server, which the agent is shown in place of the server's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:  # The MCP library is slow to import, and many runs have no server.
    from mcp import types


def instructions_label(server: str) -> str:
    return f"instructions for {server}"


@dataclass(frozen=True)
class Wording:
    """An arm's replacements for its servers' tool descriptions and instructions."""

    tool_descriptions: Mapping[str, Any] = field(default_factory=dict)
    """By tool: its `description`, or None to keep it, and those of its `parameters`."""
    server_instructions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        return cls(options.get("tool_descriptions", {}), options.get("server_instructions", {}))

    def instructions(self, server: str, own: str | None) -> str | None:
        return self.server_instructions.get(server, own) or None

    def texts(self) -> dict[str, str]:
        """Each text that is not empty, by a name for reports."""
        found = {instructions_label(name): text for name, text in self.server_instructions.items()}
        for tool, new in self.tool_descriptions.items():
            found[f"description of {tool}"] = new["description"]
            found |= {f"description of {tool}.{k}": text for k, text in new["parameters"].items()}
        return {name: text for name, text in found.items() if text and text.strip()}

    def tool(self, tool: "types.Tool") -> "types.Tool":
        if not (new := self.tool_descriptions.get(tool.name)):
            return tool
        changes = {} if new["description"] is None else {"description": new["description"]}
        if texts := new["parameters"]:
            properties = {
                name: {**schema, "description": texts[name]}
                if name in texts and isinstance(schema, dict)
                else schema
                for name, schema in (tool.input_schema.get("properties") or {}).items()
            }
            changes["input_schema"] = {**tool.input_schema, "properties": properties}
        return tool.model_copy(update=changes)


AS_SENT = Wording()
