"""What `liftbench tokens` is asked to measure, and the results that --save and --replay keep."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from liftbench.core.arm import Rendering, Server
from liftbench.core.errors import UsageError, describe
from liftbench.core.reading import read_bytes
from liftbench.core.text import Redactor, map_text

MAX_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Scenario:
    """One tool call whose result is to be measured."""

    name: str
    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)
    fixture: str | None = None
    """A fixed text to use as the result, in place of calling the tool."""
    swept: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """All that `liftbench tokens` is asked to measure: the server, scenarios and renderings."""

    server: Server | None
    workdir: Path
    scenarios: tuple[Scenario, ...]
    allowed_tools: tuple[str, ...]
    """Patterns for the tools that may be called without being marked read-only."""
    variables: dict[str, Any]
    renderings: Mapping[str, Rendering]
    tokenizer: str
    base_url: str | None
    folder: Path
    """The folder that the tokenizer's path is relative to."""
    inputs: tuple[Path, ...]
    warnings: tuple[str, ...]
    environ: Mapping[str, str] = field(repr=False)
    secrets: frozenset[str] = field(repr=False)


@dataclass(frozen=True)
class Capture:
    """The result or the error of one scenario's tool call.

    It is saved as JSON, so add fields only with a default.
    """

    scenario: str
    tool: str
    swept: dict[str, Any] = field(default_factory=dict)
    result: dict[str, Any] | None = None
    error: str | None = None


@dataclass(frozen=True)
class Captures:
    """What --save writes and --replay reads: each scenario's result, and the server's tools.

    It is saved as JSON, so add fields only with a default.
    """

    captured_at: str
    variables: dict[str, Any]
    scenarios: tuple[Capture, ...]
    tools: tuple[dict[str, Any], ...] = ()
    """The parts of each tool's definition that are sent to a model."""
    instructions: str | None = None
    warnings: tuple[str, ...] = ()
    format: int = 1


def dump_captures(captures: Captures, redact: Redactor) -> bytes:
    return json.dumps(map_text(asdict(captures), redact), ensure_ascii=False).encode() + b"\n"


def read_captures(path: Path) -> Captures:
    from mcp import types

    content = read_bytes(path, MAX_BYTES)
    try:
        captures = TypeAdapter(Captures).validate_python(map_text(json.loads(content)))
        scenarios = tuple(map(_checked, captures.scenarios))
        for tool in captures.tools:
            types.Tool.model_validate(tool)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not a file that --save wrote: {describe(error)[:150]}") from None
    if captures.format > Captures.format:
        raise UsageError(f"{path} has format {captures.format}; upgrade liftbench to read it")
    return replace(captures, scenarios=scenarios)


def _checked(capture: Capture) -> Capture:
    from mcp import types

    from liftbench.servers.tools import as_sent

    if capture.result is None:
        return capture
    return replace(capture, result=as_sent(types.CallToolResult.model_validate(capture.result)))
