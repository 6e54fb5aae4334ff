"""Writes a first experiment file, and the benchmark file that `task generate` will fill."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from liftbench.analysis.planning import (
    detectable_lift,
    detectable_lift_on_these,
    recommended_attempts,
)
from liftbench.config.experiment import load_experiment
from liftbench.core.errors import LiftbenchError
from liftbench.core.text import count, slug
from liftbench.core.yaml_values import yaml_value
from liftbench.features.generation import DEFAULT_COUNT
from liftbench.features.starter.env_file import EnvFile

_SAMPLE = 50
_OTHER_MODELS = "or openai/NAME, openrouter/NAME, bedrock/NAME, openai-compatible/NAME"


@dataclass(frozen=True)
class ModelChoice:
    name: str = "sonnet"
    base_url: str | None = None


@dataclass(frozen=True)
class Starter:
    """All the choices from which `init` writes a first experiment."""

    servers: dict[str, dict[str, Any]]
    """The keys of each, by name. Each becomes an arm."""
    project: Path
    """The folder that they start in."""
    model: ModelChoice
    benchmark: str
    """A built-in name, or a path from the current folder."""
    state: Path | None = None
    is_generated: bool = False
    """Whether the benchmark's tasks are yet to be generated."""
    guidance: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    """The options `skills` and `instructions`. Each becomes an arm, and all arms have the servers."""


def experiment_text(starter: Starter, env_file: EnvFile) -> str:
    folder, model, benchmark = env_file.path.absolute().parent, starter.model, starter.benchmark
    written = benchmark
    if starter.is_generated or Path(benchmark).exists():  # A path is relative to the file.
        benchmark, written = os.path.relpath(benchmark, folder), _path(benchmark, folder)
    # Without a known price no budget can be kept, and a model of one's own often has none.
    is_own = model.name.startswith("openai-compatible/") or (
        model.base_url and "/" not in model.name
    )
    budget = 10 if starter.is_generated else 5  # Generated tasks come to about 200 trials.
    lines = [
        f"# Does {'it' if starter.guidance else 'the server'} help? Run: liftbench run --dry-run, then liftbench run",
        f"benchmark: {yaml_value(written)}  # your own benchmark file, or see `liftbench benchmarks`",
        _size(starter, folder / benchmark),
        f"model: {yaml_value(model.name)}  # {_OTHER_MODELS}",
        f"base_url: {yaml_value(model.base_url)}"
        if model.base_url
        else "# base_url: http://localhost:11434/v1  # for openai-compatible",
        "# budget: 5  # USD; it needs the model under `prices`"
        if is_own
        else f"budget: {budget}  # USD",
    ]
    servers = {n: _for_file(n, k, starter.project, env_file) for n, k in starter.servers.items()}
    arms = (
        _guidance_arms(starter, servers, folder)
        if starter.guidance
        else _server_arms(starter, servers)
    )
    return "\n".join([*lines, *arms]) + "\n"


def _server_arms(starter: Starter, servers: Mapping[str, dict[str, Any]]) -> Iterator[str]:
    direct = "{state_access: direct}  # a shell on the same data"
    yield from ("", "arms:", f"  baseline: {direct if starter.state else '{}'}")
    for name, keys in servers.items():
        yield f"  {yaml_value('with-baseline' if name == 'baseline' else name)}:"
        yield from _server_lines({name: keys})


def _guidance_arms(
    starter: Starter, servers: Mapping[str, dict[str, Any]], folder: Path
) -> Iterator[str]:
    yield "# agent: claude-code  # the one that you use; see `liftbench agents`"
    direct = ["    state_access: direct"] * bool(starter.state and not servers)
    shared = [*direct, *_server_lines(servers)]
    yield from ("", "arms:", f"  baseline:{'' if shared else ' {}'}", *shared)
    for option, paths in starter.guidance.items():
        yield f"  with-{option.removesuffix('s') if option == 'skills' and not paths[1:] else option}:"
        yield f"    options: {{{option}: {yaml_value([_path(p, folder) for p in paths])}}}"
        yield from shared


def _server_lines(servers: Mapping[str, dict[str, Any]]) -> Iterator[str]:
    yield from ["    mcp_servers:"] * bool(servers)
    for name, keys in servers.items():
        yield f"      {yaml_value(name)}:"
        yield from (f"        {key}: {yaml_value(value)}" for key, value in keys.items())


def blank_benchmark_text(starter: Starter) -> str:
    path = Path(starter.benchmark)
    lines = [
        "# `liftbench task generate` writes the tasks into this file. Or add `rows` by hand."
        if starter.servers
        else "# Ask what your users ask, in their words. A reply passes if it holds the answer.",
        f"name: {yaml_value(slug(path.stem))}",
        f"evaluation_type: {'state' if starter.state else 'contains'}",
    ]
    if starter.state:
        state = _not_home(os.path.relpath(starter.state, path.absolute().parent))
        lines.append(f"state: {yaml_value(state)}  # each trial gets a copy")
    if not starter.servers:
        lines += ["rows:", "#  - {question: 'Which branch do we release from?', answer: stable}"]
    return "\n".join(lines) + "\n"


def _size(starter: Starter, benchmark: Path) -> str:
    """The lines that set the size: a sample of a public benchmark, or all of one's own tasks."""
    comparisons, tasks = len(starter.guidance or starter.servers), DEFAULT_COUNT
    if not (benchmark.suffix.lower() in (".yaml", ".yml") or benchmark.is_dir()):
        return f"sample_size: {_SAMPLE}{_finds(detectable_lift(_SAMPLE, 1, comparisons))}"
    unknown = f"# sample_size: {_SAMPLE}\n# attempts: 4  # --dry-run recommends a number"
    if starter.is_generated and not starter.servers:  # The user has yet to write the tasks.
        return unknown
    try:
        if not starter.is_generated:
            keys = {"benchmark": str(benchmark.absolute()), "model": "sonnet"}
            tasks = len(load_experiment(None, keys).tasks)
    except LiftbenchError:  # It may not be written yet. `run --dry-run` will name any fault.
        return unknown
    attempts = recommended_attempts(tasks, comparisons)
    where = f"on {'your ' * (not starter.is_generated)}{count(tasks, 'task')}, "
    finds = _finds(detectable_lift_on_these(tasks, attempts, comparisons), where)
    return f"# sample_size: {_SAMPLE}\nattempts: {attempts}{finds}"


def _for_file(name: str, keys: dict[str, Any], project: Path, env_file: EnvFile) -> dict[str, Any]:
    """Adapts a server for a file beside `env_file`. That file may be committed."""
    server = env_file.take_values(name, {key: value for key, value in keys.items() if value})
    folder = _path(project, env_file.path.absolute().parent)
    if "command" in server and folder != "." and not server.get("cwd", "").startswith(("~", "$")):
        server["cwd"] = _not_home(str(Path(folder, server.get("cwd", ""))))
    return server


def _finds(lift: float | None, where: str = "") -> str:
    return f"  # {where}enough to detect a lift of about {lift * 100:.0f} points" if lift else ""


def _not_home(relative: str) -> str:
    """Puts ./ before a path that starts with ~, so that it is not read as a home folder."""
    return f"./{relative}" if relative.startswith("~") else relative


def _path(path: str | Path, folder: Path) -> str:
    """The path relative to `folder`, with ${NAME} escaped for an experiment's file."""
    return _not_home(os.path.relpath(path, folder)).replace("${", "$${")
