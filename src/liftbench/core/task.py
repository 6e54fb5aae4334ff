"""A task: a prompt, the world that it acts on, the user who sends it, and its grader."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from liftbench.core.conversation import OnePrompt, User
from liftbench.core.grading import Grader
from liftbench.core.next_action import Turn
from liftbench.core.stack import Stack
from liftbench.core.tool import Image
from liftbench.core.workspace import Workspace
from liftbench.core.world import ReplyOnly, World

REPLY_ONLY = ReplyOnly()
ONE_PROMPT = OnePrompt()
_NO_FACTS: Mapping[str, str] = {}  # Tasks share it, to save memory in a long run.
BY_ROW_NUMBER = "row:"
"""The prefix of the `row_digest` of a task whose id is nothing but its place in the data."""
NO_CHANGE_TASKS = "no_change_tasks"
"""The key in a run's metadata for the ids of the tasks that have `expects_no_change`."""
TASK_TITLES = "task_titles"
"""The key in a run's metadata that maps a task's id to a line of its prompt."""
RELATED_TASKS = "related_tasks"
"""The key in a run's metadata that maps a task to the first one with the same `group`."""


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    prompt: str
    grader: Grader
    reference: str | None = None
    """The task's own solution: a reply, a patch or a script, as its world takes it."""
    world: World = REPLY_ONLY
    user: User = ONE_PROMPT
    images: tuple[Image, ...] = ()
    stratum: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    """`*` asks for the web, which also lets the provider's own web tools through."""
    is_repository: bool = False
    """Whether it comes from a repository, so that its answer may be on a code forge."""
    facts: Mapping[str, str] = field(default_factory=lambda: _NO_FACTS)
    """More {placeholders} for prompts and servers. None of them gives the answer away."""
    timeout_seconds: float | None = None
    """The agent's time limit, in place of the experiment's."""
    conversation: tuple[Turn, ...] = ()
    """Makes it a suite's case: the model acts once after these turns, and no tool is run."""
    row_digest: str | None = None
    """A digest of its question and answer, by which another run finds it after rows have moved."""
    expects_no_change: bool = False
    """Whether the right outcome is to leave the state as it is. Reports count such tasks apart."""
    group: str | None = None
    """Related tasks share it. In the statistics, they are one piece of evidence on similar tasks."""

    @property
    def workspace(self) -> Workspace | None:
        return self.world.workspace

    @property
    def stack(self) -> Stack | None:
        return self.workspace.stack if self.workspace else None

    @property
    def allows_web(self) -> bool:
        """Whether web tools are allowed: with all hosts open, and not on a repository task.

        A web search could find a repository task's answer, and no proxy would see it.
        """
        return "*" in self.allowed_hosts and not self.is_repository

    @property
    def placeholders(self) -> dict[str, str]:
        """The value of each `{name}` of the task. The world's are empty until it is open."""
        of_world = dict.fromkeys(self.world.placeholder_names, "")
        return {**of_world, **self.facts, "instance_id": self.id}

    def with_workspace(self, workspace: Workspace | None) -> "Task":
        return replace(self, world=replace(self.world, workspace=workspace))


def find_related(tasks: Iterable[Task]) -> dict[str, str]:
    """For each task that is in the group of an earlier one, the id of that group's first task."""
    firsts: dict[str, str] = {}
    pairs = ((task.id, firsts.setdefault(task.group, task.id)) for task in tasks if task.group)
    return {task: first for task, first in pairs if task != first}


def join_groups(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Groups the names that pairs link, even indirectly, and maps each to its group's least."""
    groups: dict[str, set[str]] = {}
    for pair in pairs:
        small, large = sorted((groups.setdefault(name, {name}) for name in pair), key=len)
        if small is not large:
            large |= small
            groups |= dict.fromkeys(small, large)
    return {name: min(group) for name, group in groups.items()}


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
