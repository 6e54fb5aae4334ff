"""Sandboxes that plain test functions can open and drive."""

import asyncio
from contextlib import ExitStack

from liftbench.core.experiment import DockerSettings, Limits
from liftbench.core.sandbox import AgentInstall, Command
from liftbench.core.task import Workspace
from liftbench.sandboxes import SANDBOXES, Settings
from liftbench.sandboxes.scratch import Scratch
from support.docker import BASE, engine_address

LIMITS = Limits(memory_mb=200, max_processes=20)


class Opened:
    """A sandbox that plain test functions can drive."""

    def __init__(self, loop, backend, workspace, agent_install):
        self.wait = loop.run
        self.context = backend.open(workspace, agent_install)
        self.inner = self.wait(self.context.__aenter__())

    def start(self, script, **options):
        return self.inner.run(Command(["sh", "-c", script], **options))

    def sh(self, script, **options):
        return self.wait(self.start(script, **options))

    def close(self):
        self.wait(self.context.__aexit__(None, None, None))


class Opener(ExitStack):
    """One backend, and the sandboxes opened on it."""

    def __init__(self, name, tmp_path, **settings):
        super().__init__()
        self.said = []
        self.loop = self.enter_context(asyncio.Runner())
        defaults = {
            "limits": LIMITS,
            "docker": DockerSettings(BASE, BASE),
            "hidden": (tmp_path / "own" / "answers",),
            "environ": {"DOCKER_HOST": engine_address()} if name == "docker" else {},
        }
        scratch, home = self.enter_context(Scratch()), tmp_path / "state"
        self.settings = Settings(scratch, home, say=self.said.append, **defaults | settings)
        self.backend = SANDBOXES[name](self.settings)
        self.callback(lambda: self.loop.run(self.backend.aclose()))

    def __call__(self, workspace=None, **agent_install):
        opened = Opened(
            self.loop, self.backend, workspace or Workspace(), AgentInstall(**agent_install)
        )
        self.callback(opened.close)
        return opened
