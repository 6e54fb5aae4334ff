"""How much of an experiment, of its files and of this machine's variables the workers get."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from liftbench.core.arm import Arm, CustomAgent, Rendering, Server
from liftbench.core.errors import UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.guidance import SKILL_FILE
from liftbench.core.task import Task
from liftbench.core.workspace import Checkout
from liftbench.features.cluster.file_transfer import Packed, RemotePath, archive, pack
from liftbench.models.names import PROVIDERS
from liftbench.runner.plan import in_order
from liftbench.sandboxes import runtime
from liftbench.store import home
from liftbench.worlds.tool_calls import ToolCalls

_FOR_BEDROCK = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION", "DEFAULT_REGION")
_FIRST_TASKS = 3


class WorkerSetup:
    """Packs the experiment, and the files that its arms need, for the workers.

    The arms' files are read once, so that a worker which joins late gets the same code.
    """

    def __init__(self, experiment: Experiment) -> None:
        execution = experiment.execution
        assert execution.infrastructure
        self._paths = set(execution.infrastructure.files)
        self._arms = tuple(map(self._arm, experiment.arms))
        private = [*execution.private_files, *execution.infrastructure.keys]
        private += filter(None, [home(execution.environ), experiment.outputs.output_dir])
        self.files = archive(map(_setup, _outermost(self._paths)), private)

    def pack(self, experiment: Experiment, *, is_first: bool) -> Packed:
        """Pickles the experiment as a worker gets it, with only the tasks that preflight needs.

        The first worker also makes the checks that go through every task.
        """
        check_reference = is_first and experiment.execution.check_reference
        names_tools = experiment.design.suite or isinstance(experiment.tasks[0].world, ToolCalls)
        needs_all = check_reference or (is_first and names_tools)
        tasks = tuple(map(portable, experiment.tasks if needs_all else _sample(experiment)))
        sent = Experiment(
            _setup(experiment.source.parent),
            replace(experiment.design, tasks=tasks, arms=self._arms),
            replace(
                experiment.execution,
                check_reference=check_reference,
                infrastructure=None,
                private_files=(),
                environ=dict(_variables(experiment)),
                secrets=frozenset(),
            ),
        )
        # This machine's other secrets are no business of a worker's, even to blank them out.
        packed, secrets = pack(sent.with_design(tasks=())).packed, experiment.execution.secrets
        secrets = frozenset(s for s in secrets if s and s.encode(errors="replace") in packed)
        return pack(sent.with_execution(secrets=secrets))

    def _arm(self, arm: Arm) -> Arm:
        return replace(
            arm,
            custom=arm.custom and self._custom(arm.custom),
            options={name: self._option(name, value) for name, value in arm.options.items()},
            servers=tuple(map(self._server, arm.servers)),
            steps=tuple(replace(step, arm=self._arm(step.arm)) for step in arm.steps),
        )

    def _option(self, name: str, value: Any) -> Any:
        if name not in ("plugins", "skills", "instructions"):
            return value
        paths = (Path(each) for each in value)
        return [self._sent(path.parent if path.name == SKILL_FILE else path) for path in paths]

    def _custom(self, agent: CustomAgent) -> CustomAgent:
        self._paths.update(filter(Path.is_file, _own(agent.command, agent.folder)))
        command = _words(agent.command, agent.folder)
        return replace(agent, command=command, folder=_setup(agent.folder))

    def _server(self, server: Server) -> Server:
        from liftbench.servers.code import find_entry_files

        if server.oauth:
            raise UsageError(f"server {server.name} logs in by browser, which a worker cannot do")
        folder, command = server.cwd or server.folder, server.command
        search_paths = [server.env.get(name, "") for name in ("PYTHONPATH", "NODE_PATH")]
        words = [command or "", *server.args, *server.env.values(), server.setup_command or ""]
        parts = [part for word in words for part in word.split()]
        parts += os.pathsep.join(search_paths).split(os.pathsep)
        named = _own([*words, *parts], folder)
        if "-m" in server.args[:-1]:
            named += filter(Path.exists, find_entry_files(folder, server.args, folder))
        self._paths.update(map(runtime.with_project, named), [folder] if server.install else ())
        return replace(
            server,
            folder=_setup(server.folder),
            command=command and _words([command], folder)[0],
            args=_words(server.args, folder),
            env=dict(zip(server.env, _words(server.env.values(), folder), strict=True)),
            cwd=server.cwd and self._sent(server.cwd),
            mounts=tuple(map(self._sent, server.mounts)),
            render=server.render and self._rendering(server.render),
        )

    def _rendering(self, rendering: Rendering) -> Rendering:
        if not (folder := rendering.folder):
            return rendering
        program, *args = rendering.command
        words = [program if _own([program], folder) else Path(program).name, *args]
        self._paths.update(map(runtime.with_project, _own(words, folder)))
        return replace(rendering, command=_words(words, folder), folder=_setup(folder))

    def _sent(self, path: Path) -> Any:
        self._paths.add(path)
        return _setup(path)


def _setup(path: Path) -> Any:
    return RemotePath(path, "setup")


def _own(words: Iterable[str], folder: Path) -> list[Path]:
    """The user's own files that a command's words name, which must be sent to the workers.

    Absolute paths outside `folder`, and virtualenvs, are taken to be the worker's.
    """
    return [
        path
        for word in words
        for path in runtime.named_paths([word], folder)
        if path.is_relative_to(folder) or str(path) not in word
        if not any((parent / "pyvenv.cfg").exists() for parent in path.parents)
    ]


def _words(words: Iterable[str], folder: Path) -> tuple[Any, ...]:
    def moved(word: str) -> Any:
        for path in _own([word], folder):
            prefix, found, rest = word.partition(str(path))
            if found and rest in ("", "/"):
                return RemotePath(path, "setup", prefix)
        return word

    return tuple(map(moved, words))


def _outermost(paths: set[Path]) -> list[Path]:
    """The paths, without each folder that lies inside another of them.

    A file that is asked for by name is sent, even if its folder's copy would leave it out.
    """
    return sorted(path for path in paths if path.is_file() or paths.isdisjoint(path.parents))


def _variables(experiment: Experiment) -> Iterator[tuple[str, str]]:
    assert experiment.execution.infrastructure
    environ = experiment.execution.environ
    names = list(experiment.execution.infrastructure.variables)
    for model in experiment.models:
        key = model.api_key_env or PROVIDERS[model.provider].key_variable
        # A missing key is sent as empty, so that no worker spends a key of its own.
        yield key, environ.get(key, "")
        names += [f"AWS_{name}" for name in _FOR_BEDROCK if model.provider == "bedrock"]
        names += ["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"] * (model.provider == "vertex")
    servers = filter(None, (task.world.server for task in experiment.tasks))
    names += {key for server in servers for key in server.keys}
    yield from ((name, environ[name]) for name in names if name in environ)


def _sample(experiment: Experiment) -> Sequence[Task]:
    """The tasks that preflight tries, and one of each kind that bears on the choice of sandbox."""
    tasks = experiment.tasks
    of_each_kind = {_kind(task): task for task in tasks}.values()
    chosen = [*tasks[:_FIRST_TASKS], in_order(experiment)[0], *of_each_kind]
    return list({task.id: task for task in chosen}.values())


def _kind(task: Task) -> tuple[object, ...]:
    grader, workspace = task.grader, task.workspace
    recipe = workspace.recipe if workspace else None
    parts: list[object] = [workspace, grader.needs.sandbox, grader.needs.images]
    made_from = [recipe.steps, recipe.dockerfile, recipe.published] if recipe else []
    parts += workspace.environment if workspace else ()
    return type(grader), *map(bool, [*parts, *made_from])


def portable(task: Task) -> Task:
    """Mark the local paths that a task holds as text, since `pack` would leave text as it is."""
    if not (workspace := task.workspace) or not (workspace.recipe or workspace.checkout):
        return task
    if recipe := workspace.recipe:
        published: Any = recipe.published
        if published and "://" not in published:
            published = RemotePath(Path(published), "tasks", "")
        recipe = replace(recipe, checkout=_checkout(recipe.checkout), published=published)
    checkout = workspace.checkout and _checkout(workspace.checkout)
    return task.with_workspace(replace(workspace, recipe=recipe, checkout=checkout))


def _checkout(checkout: Checkout) -> Checkout:
    return replace(checkout, source=_history(checkout.source))


@lru_cache(maxsize=256)
def _history(source: str) -> Any:
    if not Path(source).is_dir():
        return source
    environ = {name: value for name, value in os.environ.items() if name != "GIT_DIR"}
    argv = ["git", "-C", source, "rev-parse", "--git-common-dir"]
    found = subprocess.run(argv, env=environ, capture_output=True, check=False)
    if found.returncode:
        return source  # The trial says what is wrong with it.
    return RemotePath(Path(source, os.fsdecode(found.stdout).rstrip("\n")).resolve(), "tasks", "")
