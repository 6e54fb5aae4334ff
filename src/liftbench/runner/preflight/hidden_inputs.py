"""Notices a server that needs a file which is hidden from it.

It may well start without the file. Its calls would then fail, and that would be held against it.
"""

import re
from typing import TYPE_CHECKING

from liftbench.core.errors import UsageError
from liftbench.runner.preflight.isolation import dot_env_lines
from liftbench.runner.services import Prepared
from liftbench.sandboxes.runtime import SCRIPT_SUFFIXES

if TYPE_CHECKING:
    from liftbench.servers.launch import Launch
    from liftbench.servers.source import ServerOffer, ServerSource

_LOADS_DOT_ENV = re.compile(r"dotenv|env[-_]?file", re.IGNORECASE)
_MAX_SOURCE_BYTES = 4 * 2**20


def check(prepared: Prepared, source: "ServerSource", offer: "ServerOffer", label: str) -> None:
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
    names = {line.partition("=")[0].split()[-1] for line in _assignments(prepared)} - {*launch.env}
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


def _assignments(prepared: Prepared) -> list[str]:
    return [line for line in dot_env_lines(prepared.experiment) if re.match(r"\w", line)]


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
