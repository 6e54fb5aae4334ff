"""One domain's database and tools, run by the makers' own code from a copy of their repository."""

import json
import logging
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

CLASSES = {"airline": ("FlightDB", "AirlineTools"), "retail": ("RetailDB", "RetailTools")}
_REMOVED = "(removed)"


def data_folder(repository: Path, domain: str) -> Path:
    return repository / "data" / "tau2" / "domains" / domain


class Domain:
    def __init__(self, repository: Path, name: str) -> None:
        _make_importable(repository)
        database, toolkit = CLASSES[name]
        schema = getattr(import_module(f"tau2.domains.{name}.data_model"), database)
        content = (data_folder(repository, name) / "db.json").read_bytes()
        self._database = schema.model_validate(json.loads(content))
        self._toolkit = getattr(import_module(f"tau2.domains.{name}.tools"), toolkit)(
            self._database
        )
        self._start: dict[str, Any] | None = None

    def tools(self) -> list[dict[str, Any]]:
        """The domain's tools in MCP's form, described as the makers describe them to a model."""
        described = (tool.openai_schema["function"] for tool in self._toolkit.get_tools().values())
        return [
            {"name": f["name"], "description": f["description"], "inputSchema": f["parameters"]}
            for f in described
        ]

    def writes(self, tool: str) -> bool:
        return bool(self._toolkit.has_tool(tool) and self._toolkit.tool_mutates_state(tool))

    def call(self, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """Returns the text that the makers' agent would be shown, and whether it is an error."""
        if self._start is None and self.writes(tool):
            self._start = self._content()
        try:
            result = self._toolkit.use_tool(tool, **arguments)
        except Exception as error:  # Their tools refuse a call by raising.
            return f"Error: {error}", True
        if isinstance(result, str):
            return result, False
        return json.dumps(result, default=lambda record: record.model_dump()), False

    def changes(self) -> dict[str, Any]:
        """The fields of the database that differ from its start, nested as they are in it."""
        return _changed(self._start, self._content()) if self._start else {}

    def _content(self) -> dict[str, Any]:
        # The tools store some arguments unchecked, and pydantic would warn of each.
        content: dict[str, Any] = self._database.model_dump(warnings=False)
        return content


def _changed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = dict.fromkeys(old.keys() - new.keys(), _REMOVED)
    for key, value in new.items():
        if key not in old or old[key] != value:
            is_nested = isinstance(value, dict) and isinstance(old.get(key), dict)
            changes[key] = _changed(old[key], value) if is_nested else value
    return changes


def _make_importable(repository: Path) -> None:
    """Lets a domain's modules be imported without the rest of the makers' program.

    Their package's `__init__` imports a model client, a web server and more, which takes seconds.
    Their helpers import libraries for logs and other file formats, of which the tools use only
    the logger. Calling one of the names that are None here fails, so nothing is skipped unnoticed.
    """
    logger = logging.getLogger("tau2")
    logger.disabled = True
    replacements: dict[str, dict[str, object]] = {
        "tau2": {"__path__": [str(repository / "src" / "tau2")]},
        "loguru": {"logger": logger},
        "dotenv": {"load_dotenv": lambda: False},
        "deepdiff": {"DeepDiff": None},
        "addict": {"Dict": None},
        "toml": {},
        "yaml": {},
    }
    for name, members in replacements.items():
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(members)
    sys.dont_write_bytecode = True  # The repository may be the user's own copy.
