"""From `init`'s flags, and its questions in a terminal, to the files that it writes."""

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from liftbench.agents.guidance import check_skills
from liftbench.config import document, layers
from liftbench.config.client_files import project_folder, read_servers
from liftbench.config.servers import is_web_address, server_keys
from liftbench.console.files import DEFAULT_FILE, check_writable
from liftbench.core.errors import UsageError, suggest
from liftbench.core.guidance import GuidanceReader
from liftbench.core.writing import write_output
from liftbench.features.starter import choices, questions
from liftbench.features.starter.choices import TEMPLATES
from liftbench.features.starter.env_file import EnvFile
from liftbench.features.starter.experiment import (
    ModelChoice,
    Starter,
    blank_benchmark_text,
    experiment_text,
)
from liftbench.models.names import split_name

Servers = dict[str, dict[str, Any]]
_MCP_JSON = Path(".mcp.json")
_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Request:
    """The flags that were given to `init`."""

    output: Path = DEFAULT_FILE
    server: Mapping[str, Any] = field(default_factory=dict)
    template: str | None = None
    source: Path | None = None
    benchmark: str | None = None
    state: Path | None = None
    model: str | None = None
    base_url: str | None = None
    skills: tuple[Path, ...] = ()
    instructions: tuple[Path, ...] = ()

    @property
    def guidance(self) -> dict[str, tuple[Path, ...]]:
        named = {"skills": self.skills, "instructions": self.instructions}
        return {option: paths for option, paths in named.items() if paths}

    @property
    def names_a_server(self) -> bool:
        return bool(self.server or self.template or self.source)

    @property
    def leaves_questions(self) -> bool:
        """Whether `init` may ask questions: only in a terminal, and if the flags leave some open.

        With a server and its tasks given, a script that runs in a terminal is never held up.
        """
        is_complete = (self.names_a_server or self.guidance) and (self.benchmark or self.state)
        return sys.stdin.isatty() and sys.stdout.isatty() and not is_complete


def start(request: Request, *, may_ask: bool) -> list[str]:
    """Writes the files, and returns what to tell the user. Nothing is written before all is known."""
    output, notes = request.output, list[str]()
    absolute = {key: [path.resolve() for path in paths] for key, paths in request.guidance.items()}
    check_skills(GuidanceReader().read(absolute).skills)
    servers: Servers
    if request.guidance and not request.names_a_server:
        servers, project = {}, Path.cwd()
    elif may_ask and not request.names_a_server:
        servers, project = questions.server(notes)
    else:
        request = _with_default_server(request)
        servers, project = _servers(request, notes)
    model = _model(request, may_ask=may_ask)
    starter = Starter(servers, project, model, "", guidance=request.guidance)
    starter = _with_tasks(starter, request, may_ask=may_ask and bool(servers))
    env_file, written = EnvFile(output.with_name(".env")), [str(output)]
    content = experiment_text(starter, env_file)
    if starter.is_generated:
        check_writable(Path(starter.benchmark))
        write_output(Path(starter.benchmark), blank_benchmark_text(starter).encode())
        written.append(starter.benchmark)
    write_output(output, content.encode())
    notes += env_file.save()
    notes += [line for line in content.splitlines() if "enough to detect" in line]
    if starter.state and not starter.state.exists():
        starter.state.mkdir()
        notes.append(f"Put the files that the server should work on into {starter.state}.")
    if Path(starter.benchmark).suffix.lower() in _YAML and not Path(starter.benchmark).exists():
        notes.append(f"There is no {starter.benchmark} yet, so write it before you run.")
    if starter.is_generated and not (starter.state or may_ask):
        notes += [
            f"If {os.path.relpath(path)} holds the server's data, run this again with --force "
            f"--state {shlex.quote(os.path.relpath(path))}. The baseline then gets that data too."
            for path in _data_of(starter, output.parent)[:1]
        ]
    origin = f" from {request.source}" if request.source else ""
    return [f"Wrote {' and '.join(written)}{origin}.", *notes, *_next_steps(starter, output)]


def _with_default_server(request: Request) -> Request:
    if request.names_a_server:
        return request
    if _MCP_JSON.is_file():
        return replace(request, source=_MCP_JSON)
    return replace(request, template="filesystem")


def _servers(request: Request, notes: list[str]) -> tuple[Servers, Path]:
    if request.server:
        return {"mine": server_keys(request.server, "init")}, Path.cwd()
    if request.source:
        return read_servers(request.source, notes), project_folder(request.source)
    if (name := (request.template or "").lower()) not in TEMPLATES:
        raise UsageError(f"there is no template '{name}'; {suggest(name, TEMPLATES)}")
    return {name: TEMPLATES[name]}, request.output.absolute().parent


def _model(request: Request, *, may_ask: bool) -> ModelChoice:
    if request.base_url and not (request.model and is_web_address(request.base_url)):
        raise UsageError(
            "--base-url takes an address that starts with http:// or https://, and needs -m"
        )
    if request.model:
        split_name(request.model, None, has_base_url=bool(request.base_url))
        return ModelChoice(request.model, request.base_url)
    environ = layers.read_environment(request.output.absolute().parent, [])
    if may_ask:
        return questions.model(environ)
    return next(iter(choices.models_with_a_key(environ)), ModelChoice())


def _with_tasks(starter: Starter, request: Request, *, may_ask: bool) -> Starter:
    folder, state = request.output.parent, request.state
    benchmark = request.benchmark or choices.BENCHMARK_OF_TEMPLATE.get(
        (request.template or "").lower()
    )
    if not (benchmark or state) and _has_tasks(folder / "tasks.yaml"):
        benchmark = str(folder / "tasks.yaml")
    if not (benchmark or state):
        data = _data_of(starter, folder)
        answer = questions.tasks(data) if may_ask else _data_to_assume(data, folder)
        benchmark, state = (answer, None) if isinstance(answer, str) else (None, answer)
    if benchmark and not state:
        if Path(benchmark).suffix.lower() in _YAML and Path(benchmark).is_file():
            # A fault in the file would otherwise hide its state and its number of tasks.
            document.read_file(Path(benchmark), may_be_empty=True)
        return _on_copies(replace(starter, benchmark=benchmark, state=_state_of(Path(benchmark))))
    starter = replace(
        starter, benchmark=str(_place_for_tasks(folder)), state=state, is_generated=True
    )
    if not state:
        return starter
    if folder.resolve().is_relative_to(state.resolve()):
        raise UsageError(
            f"{state} would hold the tasks' answers too; give the state a folder of its own"
        )
    starter = _on_copies(starter)
    if "{state}" not in str(starter.servers):
        raise UsageError(
            f"the server's settings do not name {state}, so it would not find a trial's copy. "
            "Name it in the server's arguments, or write {state} there"
        )
    return starter


def _on_copies(starter: Starter) -> Starter:
    """Points the servers at each trial's copy of the state, if there is state."""
    if not (state := starter.state):
        return starter
    servers = {
        n: choices.pointed_at_state(k, starter.project, state) for n, k in starter.servers.items()
    }
    return replace(starter, servers=servers)


def _state_of(benchmark: Path) -> Path | None:
    named = _benchmark_keys(benchmark).get("state") if benchmark.is_file() else None
    is_there = isinstance(named, document.YamlScalar) and named.path().exists()
    return named.path() if named and is_there else None


def _data_of(starter: Starter, folder: Path) -> list[Path]:
    """The servers' files and folders that could be the state, data files first.

    A folder that holds the experiment is left out, as it would give the answers away.
    """
    servers = starter.servers.values()
    named = (each.path for keys in servers for each in choices.named_data(keys, starter.project))
    found = [
        path for path in dict.fromkeys(named) if not folder.resolve().is_relative_to(path.resolve())
    ]
    if not found and any(name in str(starter.servers) for name in ("{workdir}", "{state}")):
        return [folder / "fixtures"]
    return sorted(found, key=lambda path: not choices.is_data_file(path))


def _data_to_assume(data: list[Path], folder: Path) -> Path | None:
    files = list(filter(choices.is_data_file, data))
    if len(files) > 1:
        raise UsageError(f"the servers name several data files; choose one with --state {files[0]}")
    return next(iter(files), None) or (
        folder / "fixtures" if data == [folder / "fixtures"] else None
    )


def _benchmark_keys(path: Path) -> dict[str, Any]:
    with suppress(UsageError):
        keys = document.read_file(path)
        return keys if "evaluation_type" in keys else {}
    return {}


def _has_tasks(path: Path) -> bool:
    return any(map(_benchmark_keys(path).get, ("rows", "dataset")))


def _place_for_tasks(folder: Path) -> Path:
    """The first free path among tasks.yaml, tasks-2.yaml and so on.

    Only a file that an earlier `init` left as it was is written over.
    """
    for number in range(1, 100):
        path = folder / f"tasks{f'-{number}' * (number > 1)}.yaml"
        keys = _benchmark_keys(path)
        if not os.path.lexists(path) or (
            keys and keys.keys() <= {"name", "evaluation_type", "state"}
        ):
            return path
    raise UsageError(f"{folder} has no free name for a file of tasks")


def _next_steps(starter: Starter, output: Path) -> list[str]:
    named = "" if output == DEFAULT_FILE else f" {shlex.quote(str(output))}"
    if not starter.is_generated:
        what = "server" if starter.servers else "agent"
        return [f"Check its {what}, benchmark and model, then: liftbench run{named} --dry-run"]
    if not starter.servers:
        return [f"Next, write tasks into {starter.benchmark}.", f"Then: liftbench run{named}"]
    steps = [f"Next, have the model draft tasks: liftbench task generate{named}"]
    if starter.state and choices.has_tables(starter.state):
        steps.append(
            f"Or make them from the tables, for free: liftbench task generate{named} --no-model"
        )
    return [*steps, f"Then: liftbench run{named}"]
