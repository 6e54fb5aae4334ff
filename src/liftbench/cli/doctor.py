"""liftbench doctor"""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path

import click

from liftbench.console.files import find_experiment, open_store
from liftbench.core.errors import LiftbenchError
from liftbench.core.text import printable
from liftbench.core.version import VERSION


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("-c", "--config", type=click.Path(path_type=Path), help="The same as FILE.")
def doctor(file: Path | None, config: Path | None) -> None:
    """Check this machine and, if there is one, the experiment.

    It starts the servers and calls no model.
    """
    _say("ok", "liftbench", f"{VERSION} on Python {sys.version.split()[0]}")
    faults = [_check("store", _store, "FAILED")]
    for name in ("local", "docker"):
        _check(f"{name} sandbox", partial(_sandbox, name), "missing")
    for runner in ("npx", "uvx"):
        found = shutil.which(runner)
        _say("ok" if found else "missing", runner, found or "needed only by servers that use it")
    has_project = any(
        (up / name).is_dir()
        for up in (Path.cwd(), *Path.cwd().parents)
        for name in (".liftbench", ".ber/bench")
    )
    if has_project:
        faults.append(_check("project", _project, "FAILED"))
    if path := find_experiment(file or config):
        faults.append(_check(str(path), lambda: _experiment(path), "FAILED"))
    elif not has_project:
        _say("missing", "experiment", "`liftbench init` writes one")
    sys.exit(max(faults))


def _say(state: str, subject: str, detail: str) -> None:
    click.echo(printable(f"{state:<8}{subject}: {detail}").replace("\n", "\n        "))


def _check(subject: str, check: Callable[[], str], if_not: str) -> int:
    try:
        _say("ok", subject, check())
    except LiftbenchError as error:
        _say(if_not, subject, str(error))
        return error.exit_code
    return 0


def _store() -> str:
    with open_store() as store:
        return str(store.path)


def _sandbox(name: str) -> str:
    import asyncio

    from liftbench.sandboxes import SANDBOXES, Backend, Settings
    from liftbench.sandboxes.scratch import Scratch
    from liftbench.store import home

    async def check(backend: Backend) -> None:
        async with aclosing(backend):
            await backend.check()

    with Scratch() as scratch:
        asyncio.run(check(SANDBOXES[name](Settings(scratch, home(), environ=os.environ))))
    return "works"


def _project() -> str:
    from liftbench.features.repository.checkup import check_up
    from liftbench.features.repository.project import load_project

    return "\n".join(check_up(load_project(or_defaults=True)))


def _experiment(path: Path) -> str:
    from liftbench.config.experiment import load_experiment
    from liftbench.core.plan import Plan
    from liftbench.runner.execute import Mode, execute
    from liftbench.runner.observer import Observer

    lines = ["ready to run"]

    class Inspector(Observer):
        def approves(self, plan: Plan) -> bool:
            for server in (server for arm in plan.arms for server in arm.servers):
                tools = ", ".join(server.tools) or "no tools"
                lines.append(f"server {server.name} (MCP {server.protocol}): {tools}")
            lines.extend(f"Warning: {warning}" for warning in plan.warnings)
            return False

    execute(load_experiment(path, {}), Mode(), Inspector())
    return "\n".join(lines)
