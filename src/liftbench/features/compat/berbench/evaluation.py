"""Finds and creates evaluations, and translates one into the keys of an experiment file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from liftbench.agents.registry import agent_of
from liftbench.config import document, layers, mcpbr
from liftbench.config.arms import ArmBuilder
from liftbench.config.document import YamlScalar, to_yaml
from liftbench.config.experiment import Build
from liftbench.config.schema import ExperimentFile
from liftbench.config.validation import validate
from liftbench.core.arm import Arm
from liftbench.core.errors import UsageError, suggest
from liftbench.core.experiment import Experiment
from liftbench.features.compat.berbench.matrix import MatrixSetup, expand_matrix, refuse_forges
from liftbench.features.compat.berbench.schema import EvaluationFile
from liftbench.features.compat.berbench.settings import Keyring, read_prices
from liftbench.features.compat.berbench.tools import read_tools, yaml_files
from liftbench.features.repository.project import Project, load_project
from liftbench.features.repository.project_schema import API_VERSION

# BERBench bounds a trial by time alone. This only stops an agent that is caught in a loop.
MAX_ITERATIONS = 1000
_EXPERIMENT_KEYS = (
    "budget",
    "margin",
    "scope",
    "until_decided",
    "max_iterations",
    "sandbox",
    "docker",
)
_STARTER = ("claude-code/sonnet-5/medium", "codex/gpt-5.6-terra/medium")
_GUIDE = """\
# Blocks add up, and the lists inside a block multiply. The first setup is the control.
# A block may also have tool_version, options, mcp_servers and, for a workflow, steps.
"""


class Evaluation:
    def __init__(self, path: Path, data: dict[str, Any]) -> None:
        self._path = path
        self._file = validate(EvaluationFile, data, str(path))
        self._passed_on = {key: value for key, value in data.items() if key in _EXPERIMENT_KEYS}
        self.project = load_project(path.absolute().parent, or_defaults=True)
        self.name = self._file.id or path.stem
        self.attempts = self._file.attempts or self.project.defaults.attempts
        self.warnings: list[str] = []
        self._environ = layers.read_environment(path.absolute().parent, [])
        self._keyring = Keyring(self.project, self._environ, self.warnings)
        self._cells = self._distinct(expand_matrix(self._file.tools, read_tools(self.project)))
        refuse_forges(self.project.allow_hosts, f"agent.allow_hosts of {self.project.config_file}")

    def _distinct(self, found: Iterator[MatrixSetup]) -> dict[str, MatrixSetup]:
        """Drops repeated setups with a warning, and gives each of the others a unique name.

        Running one setup twice would spend twice, and weaken every comparison.
        """
        kept: dict[str, MatrixSetup] = {}
        names: dict[str, str] = {}
        for entry in found:
            steps = [(step.name, step.prompt, step.timeout) for step in entry.steps]
            content = repr([[choice.keys() for choice in entry.choices], steps, entry.servers])
            for choice in entry.choices:
                self.warnings += [f"{choice.name.place}: {each}" for each in choice.cautions()]
            if content not in names:
                numbered = (f"{entry.name} #{n}" if n > 1 else entry.name for n in count(1))
                names[content] = next(name for name in numbered if name not in kept)
                kept[names[content]] = entry
            else:
                twin = (
                    "listed twice"
                    if names[content] == entry.name
                    else f"the same as {names[content]}"
                )
                self.warnings.append(
                    f"{entry.place.place}: {entry.name} is {twin}, so it runs once"
                )
        return kept

    def missing_variables(self) -> list[str]:
        missing = {
            variable: f"{name} needs the variable {variable}" + (f": {hint}" if hint else "")
            for name, entry in self._cells.items()
            for choice in entry.choices
            for effects in choice.effects()
            for variable, hint in effects.require_env.items()
            if not self._environ.get(variable)
        }
        return list(missing.values())

    def checked_arms(self) -> list[Arm]:
        """Builds the arms, with every check that needs no tasks, keys or sandbox."""
        data = layers.expand(self._keys(None), self._environ)
        file = validate(ExperimentFile, data, str(self._path))
        arms = ArmBuilder(file, str(self._path), self._environ).build_all(mcpbr.arms_of(file, data))
        for arm, entry in zip(arms, self._cells.values(), strict=True):
            for setup in arm.setups:
                try:
                    agent_of(setup).check(setup, ())
                except UsageError as error:
                    raise entry.place.error(f"{arm.name}: {error}") from None
        read_prices(self.project, ())
        return arms

    def experiment_keys(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        if missing := self.missing_variables():
            raise UsageError(f"{self._path}: {missing[0]}")
        keys = self._keys(self._keyring)
        sandbox = str(overrides.get("sandbox") or keys.get("sandbox")).lower()
        if sandbox in ("local", "host") and keys.pop("cpus", None):
            self.warnings.append("defaults.resources.cpus has no effect outside Docker")
        return keys

    def completed(self, experiment: Experiment) -> Experiment:
        models = (model for arm in experiment.arms for model in arm.models)
        warnings = dict.fromkeys([*self.project.warnings, *experiment.warnings, *self.warnings])
        experiment = experiment.with_execution(
            key_advice=tuple(self._keyring.advice.values()),
            prices={**read_prices(self.project, models), **experiment.execution.prices},
        )
        outputs = replace(experiment.outputs, evaluation=self.name)
        return replace(experiment, outputs=outputs, warnings=tuple(warnings))

    def _keys(self, keyring: Keyring | None) -> dict[str, Any]:
        arms: dict[YamlScalar, Any] = {}
        agents: dict[YamlScalar, Any] = {}
        for text, entry in self._cells.items():
            name = YamlScalar.at(text, entry.place.origin, entry.place.line)
            setups = [choice.keys() for choice in entry.choices]
            for setup, choice in zip(setups, entry.choices, strict=True):
                if keyring:
                    keyring.add_to(setup, choice.name)
            if entry.steps:
                steps = [
                    {"name": step.name, "prompt": step.prompt, "timeout": step.timeout, **setup}
                    for step, setup in zip(entry.steps, setups, strict=True)
                ]
                agents[name] = _literal({"steps": steps}, name)
            own = _literal({"agent": name} if entry.steps else setups[0], name)
            arms[name] = {**own, "mcp_servers": dict(entry.servers)}
        defaults, first = self.project.defaults, self._file.tools[0].tool
        shared = {
            "benchmark": str(self.project.tasks_folder),
            "attempts": self.attempts,
            "max_concurrent": self._file.concurrency or defaults.concurrency,
            "timeout_seconds": defaults.timeout_seconds,
            "max_iterations": MAX_ITERATIONS,
            "cpus": defaults.cpus,
            "memory_mb": defaults.memory_mb,
            "max_processes": defaults.max_processes,
            "allowed_hosts": list(self.project.allow_hosts),
        }
        keys = layers.merge(_literal(shared, YamlScalar.at("", first.origin)), self._passed_on)
        return {**keys, "arms": arms, "agents": agents}


def load_evaluation(
    path: Path, data: dict[str, Any], overrides: Mapping[str, Any], build: Build
) -> Experiment:
    evaluation = Evaluation(path, data)
    return evaluation.completed(build(evaluation.experiment_keys(overrides), overrides, None))


def _literal(value: Any, place: YamlScalar) -> Any:
    """The value with a source line on each text, for errors, and without keys that are None.

    It escapes ${NAME}, so that the shell expands it and liftbench does not.
    """
    if isinstance(value, dict):
        return {
            YamlScalar.at(key, place.origin, place.line): _literal(item, place)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        return [_literal(item, place) for item in value]
    if not isinstance(value, str):
        return value
    place = value if isinstance(value, YamlScalar) else place
    return YamlScalar.at(value.replace("${", "$${"), place.origin, place.line)


def evaluation_files(project: Project) -> dict[str, Path]:
    return {path.stem: path for path in yaml_files(project.evaluations_folder)}


def find_evaluation(project: Project, name: str) -> Path:
    known = evaluation_files(project)
    if path := known.get(name) or known.get(re.sub(r"\.ya?ml$", "", name)):
        return path
    hint = suggest(name, known) if known else "`liftbench evaluation create` writes one"
    raise UsageError(f"{project.evaluations_folder} has no evaluation '{name}'; {hint}")


def create_evaluation(
    project: Project, name: str, setups: Sequence[str], attempts: int | None
) -> Path:
    name = name.removesuffix(".yaml")
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UsageError(f"'{name}' cannot be a name; use letters, digits, '.', '_' and '-'")
    path = project.evaluations_folder / f"{name}.yaml"
    if existing := evaluation_files(project).get(name):
        raise UsageError(f"{existing} exists already; edit it, or choose another name")
    header = {"apiVersion": API_VERSION, "kind": "Evaluation"} if project.generation == "g2" else {}
    keys: dict[str, Any] = {**header, "attempts": attempts or project.defaults.attempts}
    content = (_GUIDE + to_yaml({**keys, "tools": list(map(_block, setups or _STARTER))})).encode()
    origin = document.Origin("the setups", path.parent)
    try:
        Evaluation(path, document.parse(content, origin)).checked_arms()
    except UsageError as error:  # The file was never written, so its line numbers are dropped.
        raise UsageError(re.sub(r"(?m)^the setups:\d+: ", "", str(error))) from None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
    return path


def _block(setup: str) -> dict[str, Any]:
    """Parses TOOL/MODEL/EFFORT into one block of an evaluation's `tools`.

    A model's name may hold a slash, so the last part is an effort only if it is a word.
    """
    tool, *rest = setup.split("/")
    has_effort = len(rest) > 1 and re.fullmatch(r"[a-z]+", rest[-1])
    effort = [rest.pop()] if has_effort else []
    axes = {"model": ["/".join(rest)] if rest else [], "effort": effort}
    return {"tool": tool, **{key: axis for key, axis in axes.items() if axis}}
