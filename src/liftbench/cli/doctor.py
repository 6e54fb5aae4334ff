"""liftbench doctor: checks this machine, the project and the experiment."""

import os
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import aclosing
from functools import partial
from pathlib import Path

import click

from liftbench.console.files import find_experiment, open_store
from liftbench.console.printing import say_next
from liftbench.core.errors import LiftbenchError, UsageError
from liftbench.core.text import count, printable
from liftbench.core.version import VERSION


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("-c", "--config", type=click.Path(path_type=Path), help="The same as FILE.")
def doctor(file: Path | None, config: Path | None) -> None:
    """Check this machine and, if there is one, the experiment.

    It starts the servers, checks their tool lists, and calls no model.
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
        faults.append(_check("project", lambda: "\n".join(_project_lines()), "FAILED"))
    if path := find_experiment(file or config):
        faults.append(_check(str(path), lambda: _experiment(path), "FAILED"))
    elif not has_project:
        _say("missing", "experiment", "`liftbench init` writes one")
    named = [str(file or config)] if file or config else []
    if any(faults):
        say_next("mend what failed, and check again", shlex.join(["liftbench", "doctor", *named]))
    elif path:
        say_next("see the plan", shlex.join(["liftbench", "run", *named, "--dry-run"]))
    elif has_project:
        say_next("see the tasks", "liftbench task list")
    else:
        say_next("describe an experiment", "liftbench init")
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


def _project_lines() -> Iterator[str]:
    """The doctor's lines about the repository project: its forge, environment and tasks.

    Raises UsageError for what would stop a harvest or a run. It makes no request.
    """
    from liftbench.config import document
    from liftbench.features.compat.berbench.evaluation import Evaluation, evaluation_files
    from liftbench.features.repository.forges.tokens import forge_access
    from liftbench.features.repository.harvest.repository import LocalClone
    from liftbench.features.repository.project import load_project
    from liftbench.features.repository.proofs import proof_status
    from liftbench.features.repository.task_files import load_task, task_ids
    from liftbench.graders.runners.invocations import runner_named

    project = load_project(or_defaults=True)
    yield str(project.folder)
    with LocalClone(project, api=False) as repo:
        if repo.site and repo.site.provider:
            token = "a token" if forge_access(repo.site).authorization else "no token"
            yield f"forge: {repo.site.provider}, {repo.site.path}, {token}"
        else:
            yield "forge: none, so prompts come from commit messages"
        tasks = [load_task(project, name) for name in task_ids(project)]
        absent = [task.id for task in tasks if not repo.git.commit_of(task.base_commit)]
        if repo.git.is_shallow:
            yield "Warning: this clone is shallow; `git fetch --unshallow` gives more tasks"
    if not (project.dockerfile.is_file() or project.setup):
        raise UsageError(f"there is no {project.dockerfile}, and no environment.setup")
    ways = {"Docker": project.dockerfile.is_file(), "the local sandbox": project.setup}
    yield f"environment: for {' and '.join(way for way, is_there in ways.items() if is_there)}"
    if project.runner or project.verify_command:
        yield f"tests: {project.verify_command or runner_named(project.runner or '').name}"
    else:
        yield "Warning: new tasks need verify.runner or verify.command in config.yaml"
    states = Counter(str(proof_status(project, task)) for task in tasks)
    yield "tasks: " + (", ".join(f"{n:,} {state}" for state, n in states.items()) or "none yet")
    for name, path in evaluation_files(project).items():
        evaluation = Evaluation(path, document.read_file(path))
        yield f"evaluation {name}: {count(len(evaluation.checked_arms()), 'setup')}"
        yield from (f"Warning: {each}" for each in evaluation.missing_variables())
    if absent:
        yield f"Warning: this clone lacks the base commit of {', '.join(absent)}"
    for warning in (*project.warnings, *(each for task in tasks for each in task.warnings)):
        yield f"Warning: {warning}"


def _experiment(path: Path) -> str:
    from liftbench.config.experiment import load_experiment
    from liftbench.core.plan import Plan
    from liftbench.features.explanation.server_check import CANNOT_SEE, check_servers
    from liftbench.runner.execute import Mode, execute
    from liftbench.runner.observer import Observer
    from liftbench.store import Store, home

    lines, experiment = ["ready to run"], load_experiment(path, {})
    with Store(home(experiment.execution.environ)) as store:
        last = store.last_run_of(str(experiment.source))

    class Inspector(Observer):
        """Adds the plan's servers and warnings to the doctor's lines, and declines to run it."""

        def approves(self, plan: Plan) -> bool:
            for server in (server for arm in plan.arms for server in arm.servers):
                tools = ", ".join(server.tools) or "no tools"
                lines.append(f"server {server.name} (MCP {server.protocol}): {tools}")
            checks = check_servers({a.name: list(map(vars, a.servers)) for a in plan.arms}, last)
            lines.extend(line for check in checks for line in check.lines())
            lines.extend([CANNOT_SEE] * bool(checks))
            lines.extend(f"Warning: {warning}" for warning in plan.warnings)
            return False

    execute(experiment, Mode(), Inspector())
    return "\n".join(lines)
