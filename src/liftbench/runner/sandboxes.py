"""Opens the sandboxes of a run, of the one kind that preflight chose."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from liftbench.core.sandbox import AgentInstall, Command, Sandbox, WorkArea
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.runner.network import Network
from liftbench.sandboxes import Backend, Settings, files, history

if TYPE_CHECKING:  # It is slow to import.
    from liftbench.sandboxes.docker.environments import Environments

SETUP_SECONDS = 600
NO_INSTALL = AgentInstall()


@dataclass(frozen=True)
class Sandboxes:
    settings: Settings
    network: Network
    backend: Backend | None = None
    """None if the run needs no sandbox, or has them all on a cluster."""
    name: str | None = None
    reason: str | None = None
    """Why this kind was chosen, if the user did not name it and it is not the usual one."""

    @property
    def images(self) -> "Environments | None":
        """Only Docker has images."""
        return getattr(self.backend, "environments", None)

    @asynccontextmanager
    async def open(
        self,
        workspace: Workspace | None,
        agent_install: AgentInstall = NO_INSTALL,
        *,
        for_grading: bool = False,
        network: bool = False,
        image: str | None = None,
        allowed_hosts: tuple[str, ...] = (),
    ) -> AsyncIterator[Sandbox]:
        """A new sandbox, in which the workspace's set-up commands have run."""
        assert self.backend
        workspace = Workspace(image=image) if image else workspace
        workspace = replace(workspace or Workspace(), for_grading=for_grading, network=network)
        async with self.backend.open(workspace, agent_install) as sandbox:
            if workspace.checkout and workspace.recipe:
                built_at = workspace.recipe.checkout
                await history.place(sandbox, workspace.checkout, built_at, self.settings)
            for_agent = () if for_grading else workspace.before_agent
            for line in (*workspace.setup_commands, *for_agent):
                outcome = await sandbox.run(Command(["sh", "-c", line], timeout=SETUP_SECONDS))
                files.require(outcome, f"the set-up command `{line}`")
            async with self.network.reaching(sandbox, allowed_hosts) as connected:
                yield connected

    @asynccontextmanager
    async def work_area(
        self, task: Task | None = None, agent_install: AgentInstall = NO_INSTALL, *, sandboxed: bool
    ) -> AsyncIterator[WorkArea]:
        """A sandbox with the task's workspace, or else an empty folder on this machine."""
        async with AsyncExitStack() as stack:
            sandbox = None
            if sandboxed:
                opening = self.open(task.workspace if task else None, agent_install)
                sandbox = await stack.enter_async_context(opening)
            folder = sandbox.host_workdir if sandbox else None
            folder = folder or stack.enter_context(self.settings.scratch.folder()) / "work"
            yield WorkArea(folder, task.placeholders if task else {}, sandbox)

    async def environment_flags(self, task: Task) -> set[str]:
        """A trial is flagged if its task has an official image and does not run in it."""
        if not (task.workspace and task.workspace.recipe and task.workspace.recipe.published):
            return set()
        flag = await self.images.flag(task.workspace) if self.images else "generic_environment"
        return {flag} if flag else set()
