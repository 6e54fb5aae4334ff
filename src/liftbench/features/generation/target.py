"""What tasks are generated for: an experiment's servers and state, and the file to write."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from liftbench.config import document, layers
from liftbench.config.arms import ArmBuilder
from liftbench.config.benchmark import BenchmarkLoader, LoadedBenchmark, custom_tasks
from liftbench.config.document import Origin, YamlScalar
from liftbench.config.experiment import load_with
from liftbench.config.schema import ArmSection, BenchmarkFile, ExperimentFile, ServerSection
from liftbench.config.state_rows import StateRows
from liftbench.config.validation import validate
from liftbench.core.errors import UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.task import Task, TaskSet
from liftbench.core.text import slug
from liftbench.features.generation.drafts import Draft
from liftbench.features.generation.writing import benchmark_text
from liftbench.features.suites.suite import arm_keys, with_either_transport
from liftbench.graders.answers import Contains
from liftbench.tasks.custom import CustomTasks
from liftbench.tasks.rows import to_rows

_YAML = (".yaml", ".yml")
_OF_STATE = ("state", "ignore", "any_order", "one_at_a_time", "postgres")
_COMMANDS = ("setup", "teardown", "snapshot")
_OF_THE_EXPERIMENT = frozenset(
    """arms mcp_server mcp_server_a mcp_server_b comparison_mode max_concurrent timeout_seconds
    provider_silence_seconds sandbox docker cpus memory_mb max_processes""".split()  # noqa: SIM905
)
_OF_THE_MODEL = frozenset({"model", "provider", "base_url", "api_key_env", "prices", "budget"})
_STAND_IN = Draft({"question": "What is it?", "answer": "something", "no_change": True})
"""Preflight needs a task, and the state is opened as this one's."""


@dataclass(frozen=True)
class Target:
    """What tasks are generated for: an experiment's settings, and the benchmark file to write."""

    file: Path | None
    """The experiment's file, if there is one."""
    settings: Mapping[str, Any]
    """That file's keys, or those that the flags for a server stand for."""
    output: Path
    keys: Mapping[str, Any] = field(default_factory=dict)
    """The keys that the output takes over, such as `state`. Paths are relative to the output."""
    is_blank: bool = True
    """Whether the output is yet to be made, or has no rows to lose."""

    @property
    def has_state(self) -> bool:
        return any(key in self.keys for key in ("state", "postgres", *_COMMANDS))

    @property
    def state(self) -> Path | None:
        return self.output.parent / self.keys["state"] if "state" in self.keys else None

    @cached_property
    def environ(self) -> Mapping[str, str]:
        return layers.read_environment(self.file.absolute().parent if self.file else Path.cwd(), [])

    def check_output(self, data: Path | None) -> None:
        """Refuses, before any draft is made, a file that no run would take."""
        if self.output.suffix.lower() not in _YAML:
            raise UsageError(f"the tasks are written as YAML, so {self.output} must end in .yaml")
        for folder in filter(None, [self.state, data]):
            if self.output.resolve().parent.is_relative_to(folder.resolve()):
                raise UsageError(
                    f"{folder} would hold the tasks' answers too; give the data a folder of its own"
                )

    def text(self, drafts: Sequence[Draft], generated_by: str, *remarks: str, kind: str) -> str:
        """The drafts as a benchmark file. `kind` is the evaluation type if there is no state."""
        keys = {"name": slug(self.output.stem), **self.keys, "generated_by": generated_by}
        keys["evaluation_type"] = "state" if self.has_state else kind
        # A question names its rounding, so the usual tolerance of 0.1% would pass wrong sums.
        has_fractions = any(re.fullmatch(r"-?\d+\.\d+", str(d.row.get("answer"))) for d in drafts)
        if has_fractions and keys["evaluation_type"] in ("state", "answer"):
            keys.setdefault("numeric_atol", 0)
        first = {key: keys[key] for key in ("name", "evaluation_type", "generated_by")}
        return benchmark_text({**first, **keys}, drafts, *remarks)

    def task_of(self, draft: Draft) -> Task:
        """The task as a run will read it from the output. Raises UsageError where a run would."""
        rows = self._parsed(draft)["rows"]
        (row,) = to_rows([("the draft", rows[0])], self.output.absolute().parent)
        return self._rows.to_task(row)

    def _parsed(self, draft: Draft) -> dict[str, Any]:
        origin = Origin(str(self.output), self.output.absolute().parent)
        return document.parse(self.text([draft], "a draft", kind="answer").encode(), origin)

    @cached_property
    def _rows(self) -> StateRows | CustomTasks:
        data = self._parsed(_STAND_IN)
        definition = validate(BenchmarkFile, data, str(self.output))
        custom = custom_tasks(definition, data, [])[0]
        return StateRows(definition, custom, self.environ) if self.has_state else custom

    def experiment(self, flags: Mapping[str, Any] | None) -> Experiment:
        """One arm with the servers of all the real arms. It has a model unless `flags` is None."""
        if not self.settings:
            raise UsageError(
                "there is no liftbench.yaml; name an experiment's file, or --server or --url"
            )
        wanted = _OF_THE_EXPERIMENT if flags is None else _OF_THE_EXPERIMENT | _OF_THE_MODEL
        keys = {key: value for key, value in self.settings.items() if key in wanted}
        overrides = {"agent": "noop"} if flags is None else flags
        keys["benchmark"] = YamlScalar.at(self.output.name, Origin(str(self.output), Path.cwd()))
        keys["check_reference"] = False
        experiment = load_with(self.file, keys, overrides, _AllServers(self))
        return experiment if self.file else with_either_transport(experiment)


@dataclass(frozen=True)
class _AllServers(BenchmarkLoader):
    """Loads a stand-in task, and merges the servers of all arms into one arm for the generator."""

    target: Target

    def load(
        self, file: ExperimentFile, environ: Mapping[str, str], warnings: list[str]
    ) -> LoadedBenchmark:
        target, task = self.target, Task("draft", "", Contains(""))
        private = (target.output, *filter(None, [target.state]))
        tasks = [target.task_of(_STAND_IN) if target.has_state else task]
        return LoadedBenchmark(TaskSet("draft", tasks, "", "", private))

    def arms(
        self, sections: Mapping[str, ArmSection], builder: ArmBuilder
    ) -> Mapping[str, ArmSection]:
        servers: dict[YamlScalar, ServerSection] = {}
        for arm, section in sections.items():
            for key, given in section.mcp_servers.items():
                name, server = given.name or key, given.model_copy(update={"name": None})
                if server not in servers.values():
                    name = f"{name} ({arm})" if name in servers else name
                    servers[YamlScalar.at(name, key.origin, key.line)] = server
        return {"generator": ArmSection(mcp_servers=servers)}


def find_target(
    file: Path | None, server: Mapping[str, Any], state: Path | None, output: Path | None
) -> Target:
    """Works out the experiment, the output file and the state that tasks are generated for.

    The state is `state`, or else that of the output, or of the experiment's benchmark file.
    """
    if file and server:
        raise UsageError("name either an experiment's file or one server, not both")
    if not (file or server) and Path("liftbench.yaml").is_file():
        file = Path("liftbench.yaml")
    settings = layers.read_with_parents(file) if file else arm_keys(server) if server else {}
    if "evaluation_type" in settings:
        raise UsageError(
            f"{file} is a benchmark; name the experiment's file, which has the servers"
        )
    named = settings.get("benchmark")
    is_yaml = isinstance(named, YamlScalar) and named.lower().endswith(_YAML)
    benchmark = Path(os.path.relpath(named.path())) if named and is_yaml else None
    output = output or (benchmark if benchmark and _is_blank(benchmark) else Path("tasks.yaml"))
    keys = {}
    if output.is_file():
        with suppress(UsageError):  # Such a file is not blank, and is refused for that.
            keys = document.typed(document.read_file(output, may_be_empty=True))
        keys = {key: value for key, value in keys.items() if key != "rows" and value is not None}
    elif benchmark and benchmark.is_file():
        keys = _state_keys(benchmark, output)
    if state:
        keys["state"] = os.path.relpath(state, output.parent)
    return Target(file, settings, output, keys, _is_blank(output))


def _is_blank(path: Path) -> bool:
    """Whether the file is absent, empty, or a benchmark without rows or a dataset.

    `init` leaves a benchmark file that says where the state is, and has no rows yet.
    """
    if not path.exists():
        return True
    try:
        keys = document.read_file(path, may_be_empty=True)
    except UsageError:
        return False
    is_benchmark = "evaluation_type" in keys and not (keys.get("rows") or keys.get("dataset"))
    return is_benchmark or not path.stat().st_size


def _state_keys(source: Path, output: Path) -> dict[str, Any]:
    given = document.read_file(source, may_be_empty=True)
    wanted = (*_OF_STATE, *_COMMANDS)
    keys: dict[str, Any] = {key: given[key] for key in wanted if given.get(key) is not None}
    if keys.keys() & _COMMANDS and source.resolve().parent != output.resolve().parent:
        raise UsageError(f"the commands in {source} run in its folder, so write the tasks there")
    if isinstance(state := keys.get("state"), YamlScalar):
        keys["state"] = os.path.relpath(state.path(), output.parent)
    plain: dict[str, Any] = document.typed(keys)
    return plain
