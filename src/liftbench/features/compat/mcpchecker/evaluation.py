"""Runs an eval file of mcpchecker's, or takes its tasks for an experiment that names it."""

import glob
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from liftbench.config import document, layers
from liftbench.config.arms import ArmBuilder
from liftbench.config.benchmark import BenchmarkLoader, LoadedBenchmark
from liftbench.config.document import YamlScalar, key_of
from liftbench.config.experiment import Build
from liftbench.config.schema import ArmSection, ExperimentFile, Section, Setup
from liftbench.config.validation import check_pattern, validate
from liftbench.core.arm import Arm, Model, Server
from liftbench.core.errors import UsageError, suggest
from liftbench.core.experiment import Experiment
from liftbench.core.fingerprint import digest
from liftbench.core.task import TaskSet
from liftbench.core.text import count
from liftbench.features.compat.mcpchecker import arm
from liftbench.features.compat.mcpchecker.expectations import CallAssertions, ToolMatch
from liftbench.features.compat.mcpchecker.schema import (
    Assertions,
    Config,
    EvalFile,
    TaskFile,
    TaskSelection,
    ToolAssertion,
    read_named,
    refuse_keys,
    unsupported,
)
from liftbench.features.compat.mcpchecker.task_files import TaskReader
from liftbench.tasks.sampling import UnknownTaskError

_OTHER_ASSERTIONS = (
    *("resourcesRead", "resourcesNotRead", "promptsUsed", "promptsNotUsed"),
    *("skillsLoaded", "skillsNotLoaded"),
)
_ARM = "server"


class EvalOptions(Section):
    assertions: bool = True
    """false leaves out the assertions on calls, so that arms with other servers can be compared."""


@dataclass
class Eval(BenchmarkLoader):
    """Loads the tasks of an mcpchecker eval file as a benchmark."""

    path: Path
    config: Config
    written: dict[str, Any]
    """The same, with the line of each key."""
    is_whole: bool
    """Whether its agent and servers are used too, because it is run without an experiment file."""
    needs_judge: bool = False

    def readers(self, environ: Mapping[str, str], *, with_assertions: bool) -> list[TaskReader]:
        """A reader for each task file. A task in several task sets has the assertions of each."""
        found: dict[Path, TaskReader] = {}
        for selection in self.config.taskSets:
            assertions = _call_assertions(selection.assertions) if with_assertions else None
            for path, file in _task_files(selection, self.path):
                reader = found.setdefault(path.resolve(), TaskReader(path, file, environ))
                reader.assertions += filter(None, [assertions])
        names: dict[str, Path] = {}
        for reader in found.values():
            if (other := names.setdefault(reader.file.metadata.name, reader.path)) != reader.path:
                raise reader.file.metadata.name.error(f"the task in {other} has this name too")
        return list(found.values())

    def load(
        self, file: ExperimentFile, environ: Mapping[str, str], warnings: list[str]
    ) -> LoadedBenchmark:
        for unfit in filter(None, (file.stratify_field, file.dataset, file.split)):
            raise unfit.error("mcpchecker's tasks take no dataset, split or stratify_field")
        readers = self.readers(environ, with_assertions=_options(file).assertions)
        by_name = {str(each.file.metadata.name): each for each in readers}
        for name in (name for name in file.task_ids if name not in by_name):
            hint = suggest(name, by_name)
            raise UnknownTaskError(name, f"{self.path} has no task '{name}'; {hint}")
        chosen = [each for name, each in by_name.items() if name in (file.task_ids or by_name)]
        tasks = [each.task(self.config.defaultTaskLimits) for each in chosen]
        self.needs_judge = any(task.grader.needs.judge for task in tasks)
        warnings += self._without_effect()
        if (runs := _runs(chosen)) != {file.attempts} and runs != {1}:
            warnings.append(
                f"Each task has {count(file.attempts, 'attempt')}, though `runs` asks for "
                f"{max(runs - {file.attempts})} in some. Set --attempts for all of them."
            )
        files = (self.path, *(each.path for each in readers))
        revision = digest([path.read_bytes() for path in files])
        scripts = tuple(path for each in chosen for path in each.scripts)
        source = str(self.path.absolute())
        return LoadedBenchmark(
            TaskSet(self.path.stem, tasks, source, revision, files + scripts, True)
        )

    def _without_effect(self) -> Iterator[str]:
        unused = {"extensions": "no chosen task uses one"}
        if not self.is_whole:
            setup = ("agent", "agentFile", "mcpConfigFile")
            unused |= dict.fromkeys(setup, "the experiment has its own arms")
        for name, why in unused.items():
            if self.written.get(name):
                yield f"{key_of(self.written, name).place}: '{name}' has no effect, as {why}"

    def arms(
        self, sections: Mapping[str, ArmSection], builder: ArmBuilder
    ) -> Mapping[str, ArmSection]:
        """Returns the arms unchanged, but refuses one that lacks a server named in an assertion.

        Such an arm would fail `toolsUsed` whatever it did, and never `toolsNotUsed`.
        """
        named = [server for each in self.config.taskSets for server in _servers_in(each.assertions)]
        for name, section in sections.items() if _options(builder.file).assertions else ():
            servers = [each.name or key for key, each in section.mcp_servers.items()]
            is_idle = (section.agent or builder.file.agent) == "noop"
            for server in (server for server in named if server not in servers and not is_idle):
                raise server.error(
                    f"arm '{name}' has no server '{server}', which this assertion names. To compare "
                    "arms on the outcome alone, set `benchmark_options: {assertions: false}`"
                )
        return sections

    def built_arm(self, built: Arm) -> Arm:
        return replace(built, servers=tuple(map(_beside_the_scripts, built.servers)))

    def judge(self, builder: ArmBuilder) -> Model | None:
        if builder.file.judge_model or not (self.needs_judge and self.config.llmJudge):
            return None
        keys = arm.judge_keys(self.config.llmJudge, builder.environ)
        return builder.model(Setup(**keys)) if keys else None


def _beside_the_scripts(server: Server) -> Server:
    """Runs a local server on the host with the user's variables, unless it asks for isolation.

    The task's scripts must see the server's writes, and a variable such as KUBECONFIG must mean the
    same to both.
    """
    if server.url or server.wants_sandbox or server.mounts or not server.network:
        return server
    return replace(server, where="host", inherits_env=True)


def _options(file: ExperimentFile) -> EvalOptions:
    return validate(EvalOptions, file.benchmark_options, "benchmark_options")


def _runs(readers: list[TaskReader]) -> set[int]:
    return {each.file.metadata.runs or 1 for each in readers}


def _task_files(selection: TaskSelection, eval_path: Path) -> list[tuple[Path, TaskFile]]:
    if not (named := selection.glob or selection.path) or (selection.glob and selection.path):
        raise UsageError(f"{eval_path}: a task set needs either `glob` or `path`")
    if selection.path:
        files = [read_named(named)]
    else:
        folder = named.origin.folder
        matches = glob.glob(named, root_dir=folder, include_hidden=True)  # noqa: PTH207
        paths = [arm.at(named, each).path() for each in sorted(matches)]
        files = [(path, document.read_file(path, may_be_empty=True)) for path in paths]
    tasks = [
        (p, validate(TaskFile, data, str(p))) for p, data in files if data.get("kind") == "Task"
    ]
    wanted = selection.labelSelector.items()
    if not (chosen := [(p, file) for p, file in tasks if wanted <= file.metadata.labels.items()]):
        raise named.error(f"{named} holds no task{' with these labels' * bool(tasks)}")
    return chosen


def _servers_in(given: Assertions) -> list[YamlScalar]:
    of_tools = [*given.toolsUsed, *given.requireAny, *given.toolsNotUsed]
    return [each.server for each in of_tools] + [each.server for each in given.callOrder]


def _call_assertions(given: Assertions) -> CallAssertions | None:
    def matches(assertions: list[ToolAssertion]) -> tuple[ToolMatch, ...]:
        for pattern in filter(None, (each.toolPattern for each in assertions)):
            check_pattern(pattern, "toolPattern")
        return tuple(ToolMatch(each.server, each.tool, each.toolPattern) for each in assertions)

    for kind in (each.type for each in given.callOrder if each.type != "tool"):
        raise unsupported(kind, f"callOrder with the type '{kind}'")
    assertions = CallAssertions(
        used=matches(given.toolsUsed),
        any_used=matches(given.requireAny),
        not_used=matches(given.toolsNotUsed),
        least=given.minToolCalls,
        most=given.maxToolCalls,
        order=tuple(ToolMatch(each.server, each.name) for each in given.callOrder),
        no_duplicates=given.noDuplicateCalls,
    )
    return None if assertions == CallAssertions() else assertions


def _read(path: Path, data: dict[str, Any], *, is_whole: bool) -> Eval:
    if data["kind"] == "Task":
        raise UsageError(f"{path} is one of mcpchecker's tasks; name an eval file that lists it")
    config = validate(EvalFile, data, str(path)).config
    refuse_keys(data["config"], "skills", "sources")
    for selection in filter(None, data["config"]["taskSets"]):
        refuse_keys(selection, "source")
        refuse_keys(selection.get("assertions") or {}, *_OTHER_ASSERTIONS)
    return Eval(path, config, data["config"], is_whole)


def find_eval(file: ExperimentFile) -> Eval | None:
    """Reads the eval file that `benchmark` names, if that is what it names."""
    assert file.benchmark
    path = file.benchmark.path()
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    data = document.read_file(path) if is_yaml else {}
    return _read(path, data, is_whole=False) if data.get("kind") in ("Eval", "Task") else None


def load_eval(
    path: Path, data: dict[str, Any], overrides: Mapping[str, Any], build: Build
) -> Experiment:
    """Runs an eval file as an experiment with one arm."""
    loader, near = _read(path, data, is_whole=True), key_of(data, "config")
    if "benchmark" in overrides:
        raise UsageError(f"{path} names its own tasks, so it takes no --benchmark")
    if not loader.config.mcpConfigFile:
        raise near.error("mcpConfigFile is missing; servers from MCP_* variables are not supported")
    environ = layers.read_environment(path.absolute().parent, [])
    readers, named = loader.readers(environ, with_assertions=False), overrides.get("task_ids")
    chosen = [each for each in readers if not named or each.file.metadata.name in named]
    keys = {
        "benchmark": arm.at(near, str(path.absolute()).replace("${", "$${")),
        "arms": {arm.at(near, _ARM): {"mcp_servers": arm.server_keys(loader.config.mcpConfigFile)}},
        "attempts": min(_runs(chosen), default=1),
        **arm.agent_keys(loader.config, environ, overrides),
    }
    located: dict[str, Any] = {
        arm.at(near, key): value for key, value in keys.items() if value is not None
    }
    return build(located, overrides, loader)
