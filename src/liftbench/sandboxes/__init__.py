"""Where an agent's commands and the code being graded run."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from liftbench.core.errors import TrialError
from liftbench.core.experiment import DockerSettings, Limits
from liftbench.core.registry import Registry
from liftbench.core.sandbox import AgentInstall, Platform, Sandbox
from liftbench.core.workspace import Workspace
from liftbench.sandboxes.scratch import Scratch


@dataclass(frozen=True)
class Settings:
    scratch: Scratch
    home: Path
    """liftbench's own state."""
    limits: Limits = field(default_factory=Limits)
    docker: DockerSettings = field(default_factory=DockerSettings)
    hidden: tuple[Path, ...] = ()
    """What no sandbox may see, even inside a folder that it is given."""
    environ: Mapping[str, str] = field(default_factory=dict)
    say: Callable[[str], None] = lambda line: None
    """Tells the user of slow work, such as a pull."""
    rebuild: bool = False
    """Build and install anew what earlier runs have kept."""

    def private_paths(self) -> set[Path]:
        """The hidden paths, the store and the folders of the run's trials."""
        return {path.resolve() for path in (*self.hidden, self.home, self.scratch.root)}


class Backend(Protocol):
    """Makes the sandboxes of one run."""

    def __init__(self, settings: Settings) -> None: ...

    async def check(self) -> None:
        """Raise PreflightError if it cannot work on this machine."""

    async def platform(self, workspace: Workspace) -> Platform: ...

    def open(
        self, workspace: Workspace, agent_install: AgentInstall
    ) -> AbstractAsyncContextManager[Sandbox]:
        """Opens a sandbox with the workspace's files. Concurrent callers share any slow set-up."""

    async def aclose(self) -> None: ...


SANDBOXES: Registry[type[Backend]] = Registry(
    "sandbox",
    "liftbench.sandboxes",
    {
        "local": "liftbench.sandboxes.local:LocalBackend",
        "host": "liftbench.sandboxes.host:HostBackend",
        "docker": "liftbench.sandboxes.docker.backend:DockerBackend",
    },
)


class SandboxDestroyedError(TrialError):
    """A command made its sandbox unusable. That fails the trial if the agent was at work."""

    def __init__(self, detail: str) -> None:
        super().__init__("sandbox_error", detail)
