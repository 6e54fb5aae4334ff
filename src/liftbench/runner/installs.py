"""Fetches a sealed agent's program, and tries it once on each platform that the tasks have."""

import asyncio

from liftbench.agents import InstallRequest
from liftbench.core.sandbox import AgentInstall, Command
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.runner.sandboxes import NO_INSTALL
from liftbench.runner.services import ReadyAgent, ReadyArm, Services
from liftbench.sandboxes import files

_ANY_PORT = 49_152


async def install_for_agent(ready: ReadyAgent, task: Task, services: Services) -> AgentInstall:
    sandboxes, settings, arm = services.sandboxes, services.settings, ready.arm
    if not (ready.agent.sealed and sandboxes.backend):
        return NO_INSTALL
    platform = await sandboxes.backend.platform(task.workspace or Workspace())
    async with ready.installing:
        if platform not in ready.installs:
            request = InstallRequest(
                arm, platform, settings.home, settings.environ, settings.say, settings.hidden
            )
            fetched = await asyncio.to_thread(ready.agent.fetch_install, request)
            # A matrix has the same agent in many arms, and one trial start is enough for all.
            was_tried = ("agent started", arm.agent, platform, fetched)
            if arm.custom or was_tried not in services.run_cache:
                async with sandboxes.open(task.workspace, fetched) as sandbox:
                    relay = await sandbox.run(Command(["sh", "-c", ":"], reach=[_ANY_PORT]))
                    files.require(relay, "opening the way to the gateway")
                    await ready.agent.try_out(arm, sandbox, fetched)
                services.run_cache[was_tried] = True
            ready.installs[platform] = fetched
    return ready.installs[platform]


async def install_for_arm(ready: ReadyArm, task: Task, services: Services) -> AgentInstall:
    """A workflow's steps share one sandbox, so it has what each of their agents needs."""
    parts = [await install_for_agent(agent, task, services) for agent in ready.agents]
    folders = dict.fromkeys(folder for part in parts for folder in part.shared_folders)
    steps = dict.fromkeys(part.install for part in parts)
    return AgentInstall(tuple(folders), tuple(line for lines in steps for line in lines))
