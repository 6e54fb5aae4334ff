"""Chooses how each server is kept from other trials' state and from the answers."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from liftbench.core.arm import Server
from liftbench.core.errors import UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.text import is_secret_name
from liftbench.runner.services import Prepared, ReadyArm
from liftbench.sandboxes.runtime import SCRIPT_SUFFIXES

if TYPE_CHECKING:
    from liftbench.servers.launch import Isolation, Launch
    from liftbench.servers.source import ServerOffer, ServerSource

_THIS_MACHINE = re.compile(r"localhost|127\.0\.0\.1|\[::1\]")
_ORDINARY_VALUE = re.compile(
    r"\d{0,5}|true|false|dev(elopment)?|prod(uction)?|test|debug|info|localhost", re.IGNORECASE
)
_LOADS_DOT_ENV = re.compile(r"dotenv|env[-_]?file", re.IGNORECASE)
_MAX_SOURCE_BYTES = 4 * 2**20


def shares_workspace(experiment: Experiment, ready: ReadyArm, server: Server) -> bool:
    """Whether the server shares the agent's working directory.

    A sealed agent has one even on a plain question, but few servers want it. So there it is shared
    only if the server's settings name `{workdir}`.
    """
    in_tasks = any(task.workspace for task in experiment.tasks)
    has_folder = ready.always_needs_sandbox or ready.arm.has_direct_access
    return in_tasks or (has_folder and server.mentions("{workdir}"))


def choices(
    experiment: Experiment, ready: ReadyArm, server: Server, sandbox: str | None
) -> "list[Isolation]":
    """The ways to isolate the server, best first. A later one is tried if it does not start."""
    from liftbench.sandboxes import private_host
    from liftbench.servers.launch import starts_a_container

    shares = shares_workspace(experiment, ready, server)
    in_dockers_workdir = shares and server.mentions("{workdir}") and sandbox == "docker"
    if server.where == "host" and in_dockers_workdir:
        raise UsageError(f"server {server.name} is on the host, which cannot see Docker's workdir")
    if server.url or server.where == "host":
        return ["none"]
    if experiment.design.sandbox == "host":
        return ["copies"]
    if server.wants_sandbox or shares:
        return ["companion"]
    if starts_a_container(server):
        return ["copies"]
    if private_host.namespace():
        return ["private_host"]
    if server.shared and server.setup_command:  # Each trial's set-up has to reach the one process.
        return ["copies"]
    fits_docker = sandbox == "docker" and _fits_a_container(server)
    return ["companion", "copies"] if fits_docker else ["copies"]


def gains_by_docker(prepared: Prepared) -> bool:
    """Whether Docker would isolate some server that this machine otherwise cannot."""
    return any(
        "companion" in choices(prepared.experiment, ready, server, "docker")
        for ready in prepared.arms.values()
        for server in ready.arm.servers
    )


def _fits_a_container(server: Server) -> bool:
    """Whether the server is an npx or uvx package whose settings do not point at this machine.

    Such a package brings all that it needs, so it can run in a container.
    """
    is_package = Path(server.command or "").name in ("npx", "uvx")
    return is_package and not any(map(_THIS_MACHINE.search, [*server.args, *server.env.values()]))


def harmless_histories(experiment: Experiment) -> tuple[Path, ...]:
    """The hidden `.git` folders that have never held the benchmark's files or `.env`."""
    histories = [path for path in experiment.execution.private_files if path.name == ".git"]
    private = set(experiment.execution.private_files) - {*histories, experiment.source.absolute()}
    return tuple(each for each in histories if not _has_held(each.parent, private))


def _has_held(repository: Path, paths: set[Path]) -> bool:
    inside = [str(path) for path in sorted(paths) if path.is_relative_to(repository)]
    git = ["git", "--literal-pathspecs", "-C", str(repository)]
    questions = (["ls-files"], ["log", "--all", "--reflog", "-1", "--format=%h"])
    for question in questions if inside else ():
        try:
            argv, env = [*git, *question, "--", *inside], {"PATH": os.environ.get("PATH", "")}
            done = subprocess.run(argv, capture_output=True, timeout=60, check=True, env=env)
        except (OSError, subprocess.SubprocessError):
            return True
        if done.stdout.strip():
            return True
    return False


def dot_env_lines(experiment: Experiment) -> Iterator[str]:
    for path in experiment.execution.private_files:
        if path.name.startswith(".env"):
            with suppress(OSError):
                lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
                yield from filter(_may_be_secret, map(str.strip, lines))


def _may_be_secret(line: str) -> bool:
    """Whether a `NAME=value` line may hold a secret, and not just an ordinary setting.

    To blank `PORT=3000` or `NODE_ENV=production` would spoil the results of a docs server.
    """
    name, _, value = line.partition("=")
    is_ordinary = _ORDINARY_VALUE.fullmatch(value.strip(" \"'")) and not is_secret_name(name)
    return bool(value.strip()) and not is_ordinary


def check_hidden_inputs(
    prepared: Prepared, source: "ServerSource", offer: "ServerOffer", label: str
) -> None:
    """Refuse a server that needs a file which is hidden from it.

    It may well start without the file. Its calls would then fail, and be held against it.
    """
    _require_its_history(prepared, source, offer, label)
    if source.launch.isolation in ("private_host", "companion"):
        _require_its_variables(prepared, source.launch, label)
        prepared.services.warnings.extend(
            f"{label} names {path.name}, which is hidden from it as a file of the benchmark. "
            "If it needs data from there, give it a file of its own without the answers."
            for path in source.launch.hidden_files
            if not path.name.startswith(".env")
        )


def _require_its_variables(prepared: Prepared, launch: "Launch", label: str) -> None:
    assignments = (line for line in dot_env_lines(prepared.experiment) if re.match(r"\w", line))
    names = {line.partition("=")[0].split()[-1] for line in assignments} - {*launch.env}
    if not names:
        return
    code = "\n".join(
        path.read_text(errors="replace")
        for path in (*launch.entry_files, *launch.used_files)
        if path.suffix in SCRIPT_SUFFIXES
        and path.is_file()
        and path.stat().st_size <= _MAX_SOURCE_BYTES
    )
    missing = sorted(names.intersection(re.findall(r"\w+", code)))
    if missing and _LOADS_DOT_ENV.search(" ".join([code, *launch.argv[1:]])):
        entries = ", ".join(f'{name}: "${{{name}}}"' for name in missing)
        raise UsageError(
            f"{label} loads .env, which is hidden from it. Give it what it reads from there, "
            f"with `env: {{{entries}}}`."
        )


def _require_its_history(
    prepared: Prepared, source: "ServerSource", offer: "ServerOffer", label: str
) -> None:
    hidden = {path for path in prepared.experiment.execution.private_files if path.name == ".git"}
    hidden -= {*source.starter.shown}
    named = (each.path / ".git" for each in source.launch.data)
    reads_git = any(re.match(r"git[_A-Z-]", tool) for tool in offer.tools)
    if reads_git and source.launch.isolation != "none" and (history := hidden.intersection(named)):
        raise UsageError(
            f"{label} reads {min(history)}, which is hidden because it holds the benchmark's "
            "files or .env. Point it at a clone without them, or set `where: host`."
        )
