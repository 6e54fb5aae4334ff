"""A world is what a task acts on: files, a repository, a database, a browser.

It is opened anew for each trial. When the agent is done, it captures the evidence that is graded.
"""

from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from liftbench.core.arm import Arm
from liftbench.core.journal import Journal
from liftbench.core.sandbox import Sandbox
from liftbench.core.text import Redactor
from liftbench.core.tool import Tool
from liftbench.core.workspace import Workspace


@dataclass(frozen=True)
class Host:
    """This machine, for a world or grader that keeps files on it or runs the user's commands."""

    home: Path = Path()
    """liftbench's own state, which no server or agent sees."""
    environ: Mapping[str, str] = field(default_factory=dict)
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Whatever is pushed onto it is closed when the run ends."""
    cache: dict[object, Any] = field(default_factory=dict)
    """All trials of a run get the same dict, for what is slow to find out or to make."""
    warn: Callable[[str], None] = lambda warning: None


@dataclass(frozen=True)
class TrialContext:
    """What a world is told about the trial that it is open for."""

    task_id: str
    reference: str
    """The task's own solution. It is empty if the task has none."""
    arm: Arm
    sandbox: Sandbox | None = None
    """The agent's sandbox. There always is one if the world has a workspace."""
    journal: Journal = field(default_factory=Journal)
    timeout: float | None = None
    """The user's time limit for tests, if they set one."""
    redact: Redactor = field(default_factory=lambda: Redactor(()))
    host: Host = field(default_factory=Host)
    is_preflight: bool = False
    """Whether the world is open only so that a server can be tried on it."""


@dataclass(frozen=True)
class WorldCheck:
    """What a world may use to check itself before anything is paid."""

    arms: Sequence[Arm]
    dry_run: bool
    grading_sandbox: Callable[[Workspace], AbstractAsyncContextManager[Sandbox]]


@dataclass(frozen=True, slots=True)
class TaskServer:
    """An MCP server that comes with a task, so every arm has it. It is a module of liftbench."""

    hashed_as = "HostServer"

    name: str
    module: str
    env: tuple[tuple[str, str], ...] = ()
    """The values may hold the world's placeholders."""
    keys: tuple[str, ...] = ()
    """The names of the user's variables that it needs."""


class OpenWorld:
    """A world during one trial. The methods stand in the order in which a trial calls them.

    Each raises TrialError if the world has broken, which makes the trial an error, not a failure.
    """

    @property
    def placeholders(self) -> Mapping[str, str]:
        """The values of `World.placeholder_names`, such as an address for the arm's servers."""
        return {}

    async def end_set_up(self, trial: TrialContext) -> None:
        """Note that the changes so far were set-up, and not the agent's work."""

    async def begin_later_set_up(self, trial: TrialContext) -> None:
        """Note that an agent has worked, and that a later agent's `pre` commands come next."""

    async def apply_reference(self, trial: TrialContext, tools: Sequence[Tool]) -> str:
        """Do what the task's own solution does, in the agent's place, and return its reply."""
        return trial.reference

    async def before_servers_stop(self, trial: TrialContext) -> None:
        """Read whatever the arm's servers might destroy as they exit, such as open pages."""

    async def capture(self, trial: TrialContext) -> bytes | None:
        """Return the evidence for the grader. It is stored, so that it can be graded again."""
        return b""


@dataclass(frozen=True, kw_only=True)
class World(OpenWorld):
    """What a task acts on, such as files, a repository or a database.

    Subclass it as a frozen dataclass. Its fields are part of a trial's fingerprint.
    """

    workspace: Workspace | None = None
    """What the agent's sandbox holds at the start."""
    server: TaskServer | None = None

    placeholder_names: ClassVar[tuple[str, ...]] = ()
    """The names that prompts and servers' settings can use in braces."""
    captures_patch: ClassVar[bool] = False
    has_state: ClassVar[bool] = False
    """Whether it is a `state.world.State`. Asking this spares other runs the import of that package."""
    reference_is_reply: ClassVar[bool] = False
    """Whether the task's own solution can be graded as a reply, without opening the world."""
    runs_on_clusters: ClassVar[bool] = True
    max_kept_bytes: ClassVar[int] = 2**20
    """Larger evidence is graded but not stored for `regrade`. A patch is always stored."""

    @property
    def fixture_path(self) -> Path | None:
        """The file or folder of which the arm's servers are given a copy."""
        return None

    @property
    def resets_outside_data(self) -> bool:
        """Whether the user's commands may reset data that any server could reach."""
        return False

    @property
    def is_exclusive(self) -> bool:
        """Whether its trial changes what other trials see, so that they must run one at a time."""
        return False

    @classmethod
    async def check(cls, worlds: Mapping[str, Self], preflight: WorldCheck) -> None:
        """Raise UsageError or PreflightError if these worlds, by task id, could never work."""

    def check_tools(self, offered: Collection[str]) -> None:
        """Raise UsageError if an arm whose servers offer these tools could never pass."""

    @asynccontextmanager
    async def open(self, trial: TrialContext) -> AsyncIterator[OpenWorld]:
        """Open the world for one trial. By default it yields the world itself.

        Override it to start something for each trial.
        """
        yield self

    def identity(self) -> dict[str, Any]:
        """What the world adds to its task's fingerprint."""
        if is_hashed(self):
            return {"world": self}
        parts = {"workspace": self.workspace, "server": self.server}
        return {name: part for name, part in parts.items() if part}


def is_hashed(part: object) -> bool:
    """Whether a world or user goes into its task's fingerprint.

    One whose own fields only repeat its grader's can set `hashed = False`. That is not inherited,
    or a subclass's new fields would be left out of fingerprints unnoticed.
    """
    return bool(vars(type(part)).get("hashed", True))


@dataclass(frozen=True)
class ReplyOnly(World):
    """The world of a plain question: only the reply is graded, even if there is a workspace."""

    hashed = False
    reference_is_reply = True
