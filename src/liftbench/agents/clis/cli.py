"""`Cli` declares a program that liftbench installs, and makes the `Agent` that checks and runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from liftbench.agents import Agent, InstallRequest
from liftbench.agents.clis import node, packages
from liftbench.agents.clis.packages import NpmPackage, install
from liftbench.agents.clis.session import InstalledCli, Options, start_of
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError
from liftbench.core.guidance import skills_in
from liftbench.core.sandbox import AgentInstall, Command, Sandbox
from liftbench.core.task import Task
from liftbench.sandboxes import files

_START_SECONDS = 120


@dataclass(frozen=True)
class Login:
    """What a CLI needs for `login: subscription`: the vendor's hosts and the user's token.

    The CLI then holds the user's own login, so its calls are not metered.
    """

    hosts: tuple[str, ...]
    providers: tuple[str, ...]
    """The providers whose models the subscription serves."""
    variable: str | None = None
    """The variable in the arm's `env` that holds the token."""
    secrets: Callable[[Arm], Sequence[str]] = lambda arm: ()

    def check(self, arm: Arm) -> None:
        assert arm.model
        if arm.model.provider not in self.providers:
            raise UsageError(f"a subscription to {arm.agent} does not serve {arm.model}")
        if arm.model.base_url:
            raise UsageError("a subscription goes to its vendor's own hosts; remove base_url")
        if self.variable and not arm.env.get(self.variable):
            example = f'env: {{{self.variable}: "${{{self.variable}}}"}}'
            raise UsageError(f"login: subscription needs the token in the arm's {example}")


@dataclass(frozen=True)
class Cli(Generic[Options]):
    """Declares a coding agent's CLI that liftbench installs, and builds its `Agent`."""

    name: str
    summary: str
    package: NpmPackage
    options: type[Options]
    session: type[InstalledCli[Options]]
    providers: tuple[str, ...]
    efforts: tuple[str, ...]
    native_tools: tuple[str, ...]
    """The tools of the pinned version, without its web tools."""
    web_tools: tuple[str, ...]
    check_more: Callable[[Arm, Options, Sequence[Task]], None]
    login: Login = Login(hosts=(), providers=())
    parses_result_text: bool = False
    start_variables: Callable[[Path, str], dict[str, str]] = lambda *_: {}
    """Given the paths of its build outside and inside a sandbox, what to set to start it."""
    version_flags: tuple[str, ...] = ("--version",)

    def agent(self) -> Agent:
        return Agent(
            self.summary,
            start_session=lambda job: self.session(job, self._options(job.arm), self.package),
            uses_model=True,
            sealed=True,
            fetch_install=self._fetch_install,
            try_out=self._try_out,
            login_hosts=lambda arm: self.login.hosts if self._options(arm).subscription else (),
            secrets=self.login.secrets,
            parses_result_text=self.parses_result_text,
            options=self.options,
            check=self._check,
        )

    def _options(self, arm: Arm) -> Options:
        return self.options.model_validate(dict(arm.options))

    def _check(self, arm: Arm, tasks: Sequence[Task]) -> None:
        assert arm.model
        options = self._options(arm)
        if arm.model.provider not in self.providers:
            usable = ", ".join(self.providers)
            raise UsageError(f"{self.name} cannot use {arm.model}; its providers are {usable}")
        if arm.effort and not self.efforts:
            raise UsageError(f"{self.name} takes no effort")
        if arm.effort and arm.effort not in self.efforts:
            usable = ", ".join(self.efforts)
            raise UsageError(f"{self.name} has no effort '{arm.effort}'; choose from {usable}")
        if any(task.images for task in tasks):
            raise UsageError(
                f"{self.name} cannot be given a task's images; use the builtin agent, "
                "or for mmmu set benchmark_options: {material: files}"
            )
        self._check_tools(options, tasks)
        packages.plugins_in(options.plugin_folders)
        if options.subscription:
            self.login.check(arm)
        self.check_more(arm, options, tasks)

    def _check_tools(self, options: Options, tasks: Sequence[Task]) -> None:
        is_pinned_version = options.version in (None, self.package.version)
        known = [*self.native_tools, *self.web_tools] if is_pinned_version else None
        options.check_tool_names(self.name, known)
        web = [name for name in options.kept_tools or [] if name in self.web_tools]
        if web and not any(task.allows_web for task in tasks):
            raise UsageError(f"{web[0]} is only for tasks that allow the web, and none does")

    def _fetch_install(self, request: InstallRequest) -> AgentInstall:
        options = self._options(request.arm)
        shared_folders = [install(self.name, self.package, options.version, request)]
        if self.package.node:
            shared_folders.append(node.install(self.name, self.package.node, request))
        added = {"plugins": options.plugin_folders, "skills": skills_in(options.skills)}
        shared_folders += [
            packages.snapshot(kind, paths, request) for kind, paths in added.items() if paths
        ]
        return AgentInstall(tuple(shared_folders))

    async def _try_out(self, arm: Arm, sandbox: Sandbox, agent_install: AgentInstall) -> None:
        """Run the CLI's version command in the sandbox, to see that it starts.

        An image may lack a library that it needs, which should be known before any spend.
        """
        inside = sandbox.shared_folder_path(build := agent_install.shared_folders[0])
        argv = [*start_of(self.package, sandbox, agent_install), *self.version_flags]
        env = self.start_variables(build.folder, inside)
        outcome = await sandbox.run(Command(argv, timeout=_START_SECONDS, env=env))
        files.require(outcome, f"starting {self.name}")
