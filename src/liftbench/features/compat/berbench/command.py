"""liftbench evaluation"""

from pathlib import Path

import click

from liftbench.console.printing import warn
from liftbench.core.errors import UsageError
from liftbench.core.text import count, printable


@click.group()
def evaluation() -> None:
    """Choose the agents and models to compare on this repository."""


ALIASES = [
    click.Group(name, evaluation.commands, help=evaluation.help, hidden=True)
    for name in ("eval", "experiment")
]


@evaluation.command()
@click.argument("name")
@click.argument("setups", nargs=-1, metavar="[TOOL/MODEL/EFFORT]...")
@click.option("--attempts", type=click.IntRange(1, 1000), help="Trials of each task in each setup.")
def create(name: str, setups: tuple[str, ...], attempts: int | None) -> None:
    """Write an evaluation. Without setups, it holds two to edit."""
    from liftbench.features.compat.berbench.evaluation import create_evaluation
    from liftbench.features.repository.project import load_project

    path = create_evaluation(load_project(or_defaults=True), name, setups, attempts)
    click.echo(printable(f"Wrote {path}. To see its plan: liftbench run {path.stem} --dry-run"))


@evaluation.command()
@click.argument("name", metavar="NAME|FILE")
@click.option("-v", "--verbose", is_flag=True, help="Also show each setup's models and options.")
def validate(name: str, verbose: bool) -> None:
    """Check an evaluation and list its setups. Starts nothing."""
    from liftbench.config import document
    from liftbench.features.compat.berbench.evaluation import Evaluation, find_evaluation
    from liftbench.features.repository.project import load_project

    path = (
        Path(name)
        if Path(name).is_file()
        else find_evaluation(load_project(or_defaults=True), name)
    )
    if "tools" not in (data := document.read_file(path)) and "arms" in data:
        raise UsageError(f"{path} is an experiment; check it with: liftbench run {path} --dry-run")
    found = Evaluation(path, data)
    arms = found.checked_arms()
    design = f"{count(len(arms), 'setup')} x {count(found.attempts, 'attempt')}"
    lines = [f"{found.name}: {design} = {count(len(arms) * found.attempts, 'trial')} for each task"]
    for arm in arms:
        lines.append(f"  {arm.name}")
        for setup in arm.setups if verbose else ():
            options = [f"{key}={value}" for key, value in setup.options.items()]
            parts = filter(None, [setup.agent, setup.model, setup.effort, *options])
            step = f"step {setup.name}: " if arm.steps else ""
            lines.append(f"    {step}{', '.join(map(str, parts))}")
    click.echo(printable("\n".join(lines)))
    warn(*dict.fromkeys([*found.warnings, *found.missing_variables()]))
