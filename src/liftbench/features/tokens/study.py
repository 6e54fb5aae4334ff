"""What `liftbench tokens` is asked to measure, and what it captured."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from liftbench.core.arm import Server
from liftbench.core.rendering import Rendering


@dataclass(frozen=True)
class Scenario:
    name: str
    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)
    fixture: str | None = None
    """The result's text. With it, nothing is called."""
    swept: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    server: Server | None
    workdir: Path
    scenarios: tuple[Scenario, ...]
    allowed_tools: tuple[str, ...]
    """Patterns for those that may be called without being marked read-only."""
    variables: dict[str, Any]
    renderings: Mapping[str, Rendering]
    tokenizer: str
    base_url: str | None
    folder: Path
    """What the tokenizer's path is relative to."""
    inputs: tuple[Path, ...]
    warnings: tuple[str, ...]
    environ: Mapping[str, str] = field(repr=False)
    secrets: frozenset[str] = field(repr=False)


@dataclass(frozen=True)
class Capture:
    """Saved as JSON, like `Captures`: add fields only with a default."""

    scenario: str
    tool: str
    swept: dict[str, Any] = field(default_factory=dict)
    result: dict[str, Any] | None = None
    error: str | None = None


@dataclass(frozen=True)
class Captures:
    captured_at: str
    variables: dict[str, Any]
    scenarios: tuple[Capture, ...]
    tools: tuple[dict[str, Any], ...] = ()
    """Of each definition, the parts that a model is sent."""
    instructions: str | None = None
    warnings: tuple[str, ...] = ()
    format: int = 1
