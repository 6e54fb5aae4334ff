"""Finds a project's evaluations by name, and writes new ones."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from liftbench.config import document
from liftbench.core.errors import UsageError, suggest
from liftbench.features.compat.berbench.registry import yaml_files
from liftbench.features.compat.berbench.translation import Evaluation
from liftbench.features.repository.project import Project
from liftbench.features.repository.project_schema import API_VERSION
from liftbench.features.repository.rewriting import to_yaml

_STARTER = ("claude-code/sonnet-5/medium", "codex/gpt-5.6-terra/medium")
_GUIDE = """\
# Blocks add up, and the lists inside a block multiply. The first setup is the control.
# A block may also have tool_version, options, mcp_servers and, for a workflow, steps.
"""


def names(project: Project) -> dict[str, Path]:
    return {path.stem: path for path in yaml_files(project.evaluations_folder)}


def find(project: Project, name: str) -> Path:
    known = names(project)
    if path := known.get(name) or known.get(re.sub(r"\.ya?ml$", "", name)):
        return path
    hint = suggest(name, known) if known else "`liftbench evaluation create` writes one"
    raise UsageError(f"{project.evaluations_folder} has no evaluation '{name}'; {hint}")


def create(project: Project, name: str, setups: Sequence[str], attempts: int | None) -> Path:
    name = name.removesuffix(".yaml")
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UsageError(f"'{name}' cannot be a name; use letters, digits, '.', '_' and '-'")
    path = project.evaluations_folder / f"{name}.yaml"
    if existing := names(project).get(name):
        raise UsageError(f"{existing} exists already; edit it, or choose another name")
    header = {"apiVersion": API_VERSION, "kind": "Evaluation"} if project.generation == "g2" else {}
    keys: dict[str, Any] = {**header, "attempts": attempts or project.defaults.attempts}
    content = (_GUIDE + to_yaml({**keys, "tools": list(map(_block, setups or _STARTER))})).encode()
    origin = document.Origin("the setups", path.parent)
    try:
        Evaluation(path, document.parse(content, origin)).checked_arms()
    except UsageError as error:  # A line of a file that was never written would not help.
        raise UsageError(re.sub(r"(?m)^the setups:\d+: ", "", str(error))) from None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
    return path


def _block(setup: str) -> dict[str, Any]:
    """A model's key may have a slash of its own, so the effort is known by its word."""
    tool, *rest = setup.split("/")
    has_effort = len(rest) > 1 and re.fullmatch(r"[a-z]+", rest[-1])
    effort = [rest.pop()] if has_effort else []
    axes = {"model": ["/".join(rest)] if rest else [], "effort": effort}
    return {"tool": tool, **{key: axis for key, axis in axes.items() if axis}}
