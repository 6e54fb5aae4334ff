"""A task, and the seam through which it is graded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from liftbench.core.grading import Grader
from liftbench.core.next_action import Turn
from liftbench.core.stage import Stage
from liftbench.core.tool import Image
from liftbench.core.workspace import Workspace


@dataclass(frozen=True, slots=True)
class HostServer:
    """An MCP server of liftbench's own that is part of a task, so every arm has it."""

    name: str
    module: str
    env: tuple[tuple[str, str], ...] = ()
    keys: tuple[str, ...] = ()
    """The user's variables that it needs."""


BY_ROW_NUMBER = "row:"
"""Opens the `row_digest` of a task whose id is nothing but its place in the data."""


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    prompt: str
    grader: Grader
    reference: str | None = None
    """A reply that solves the task, or a patch if its grader takes one."""
    workspace: Workspace | None = None
    images: tuple[Image, ...] = ()
    stratum: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    """`*` asks for the web, which also lets the provider's own web tools through."""
    is_repository: bool = False
    """Its answer may be on a code forge."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """More {placeholders} for prompts and servers. None gives the answer away."""
    timeout_seconds: float | None = None
    """For the agent, in place of the experiment's."""
    conversation: tuple[Turn, ...] = ()
    """Makes it a suite's case: the model gets one move after these turns, and no tool is run."""
    stage: Stage | None = None
    """What the arm's servers work on. Its scene is examined in place of a sandbox."""
    server: HostServer | None = None
    row_digest: str | None = None
    """Of its question and answer, by which another run finds it again after rows have moved."""

    @property
    def placeholders(self) -> dict[str, str]:
        return {**self.facts, "instance_id": self.id}


@dataclass(frozen=True)
class TaskSet:
    name: str
    tasks: Iterable[Task]
    source: str
    revision: str
    """The hub's commit, or the digest of a local file."""
    files: tuple[Path, ...] = ()
    """Where the answers lie on this machine, to be kept out of sandboxes."""
    is_picked: bool = False
    """It holds only the tasks that were asked for by id, if any were."""
