"""liftbench tune"""

import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from liftbench.console.files import find_experiment
from liftbench.console.flags import FILE, Flags, flag, nested, scope_flag
from liftbench.core.errors import LiftbenchError, UsageError, missing_extra

if TYPE_CHECKING:
    from liftbench.core.arm import Model
    from liftbench.core.experiment import Experiment

_POSITIVE = click.IntRange(1)


class _Overrides(Flags):
    budget: float | None = flag("--budget", help="USD for the whole tuning.")
    sample_size: int | None = flag("-n", "--sample", type=_POSITIVE, help="How many tasks.")
    attempts: int | None = flag(
        "--attempts", type=_POSITIVE, help="The least attempts at each task in the last test."
    )
    scope: str | None = scope_flag()
    model: str | None = flag("-m", "--model", help="provider/name, or an alias such as sonnet.")
    base_url: str | None = flag("--base-url", help="The model's endpoint.")
    sandbox: str | None = flag("--sandbox", help="auto, local, docker or host.")


class TuningFlags(Flags):
    output: Path | None = flag("-o", "--output", help="Write the last test's results as JSON.")
    arm_name: str | None = flag("--arm", help="The arm to tune, if there are several.")
    patterns: tuple[str, ...] = flag(
        "--text",
        metavar="NAME",
        help="Rewrite only this: a tool, skill or file, or tools, server_instructions, skills, "
        "instructions or system_prompt.",
    )
    goal: str = flag(
        "--goal",
        type=click.Choice(["passes", "tokens"], case_sensitive=False),
        default="passes",
        help="More passes, or fewer tokens at the same passes.",
    )
    rounds: int = flag(
        "--rounds", type=click.IntRange(1, 1000), default=8, help="The most rewrites to try."
    )
    rewriter_model: str | None = flag("--rewriter-model", help="Default: the arm's model.")
    rewriter_base_url: str | None = flag("--rewriter-base-url", help="The rewriter's endpoint.")
    overrides: _Overrides = nested(_Overrides)
    dry_run: bool = flag("--dry-run", help="Check everything, show the plan, spend nothing.")
    yes: bool = flag("--yes", help="Do not ask before spending.")
    resume: bool = flag("--resume", help="Continue the last tuning of this file.")
    verbose: int = flag(
        "-v", "--verbose", count=True, help="Show each trial and tool call; -vv each step."
    )


@click.command()
@click.argument("file", required=False, type=FILE)
@TuningFlags.passed_as("flags")
def tune(file: Path | None, flags: TuningFlags) -> None:
    """Rewrite tool descriptions, a skill or a prompt, and prove the gain.

    A model rewrites the texts from what it sees on some of the tasks. The best rewrite then meets
    the original once, on tasks that were sealed away. It is written to tuned.yaml.
    """
    if not find_spec("gepa"):
        raise missing_extra("tune", "liftbench tune")
    from liftbench.console.session import can_ask
    from liftbench.features.tuning.steps import Unfinished
    from liftbench.features.tuning.tuning import Request, Tuning, with_one_arm
    from liftbench.store import Store, home

    overrides = flags.overrides.given()
    experiment = with_one_arm(_load(file, overrides), flags.arm_name)
    rewriter, experiment = _with_rewriter(experiment, flags)
    request = Request(
        goal=cast(Any, flags.goal),
        rounds=flags.rounds,
        patterns=flags.patterns,
        rewriter=rewriter,
        output=flags.output,
        keys=flags.overrides.given(without=("sample_size", "budget")),
        resume=flags.resume,
        dry_run=flags.dry_run,
        verbose=flags.verbose,
    )
    with Store(home(experiment.execution.environ)) as store:
        tuning = Tuning(experiment, request, store)
        tuning.show_plan()
        if flags.dry_run:
            click.echo("Next, start it: run the same command without --dry-run.", err=True)
        asks = tuning.spends and not flags.yes and can_ask()
        if flags.dry_run or (asks and not click.confirm("Start?", default=True, err=True)):
            return
        try:
            sys.exit(tuning.finish())
        except (Unfinished, KeyboardInterrupt) as stop:
            cause = stop.cause if isinstance(stop, Unfinished) else "interrupted"
            first = "Raise --budget and add" if cause == "budget" else "Add"
            advice = f"All that was paid for is kept. {first} --resume to continue."
            if cause != "interrupted":
                raise LiftbenchError(f"the tuning has stopped: {stop}\n{advice}") from None
            click.echo(f"\n{advice}", err=True)
            raise KeyboardInterrupt from None


def _load(file: Path | None, overrides: dict[str, Any]) -> "Experiment":
    from liftbench.config import extensions, layers
    from liftbench.config.experiment import load_experiment

    if not (path := find_experiment(file)):
        raise UsageError("there is no experiment here; `liftbench init` writes one")
    keys = {*layers.read_with_parents(path)}
    if "tuned" in keys:
        raise UsageError(
            f"{path} is a tuning's result; copy its options into the arm, and tune that"
        )
    if any(fits(keys) for fits in extensions.FILE_KINDS.values()):
        raise UsageError(f"{path} has no arms; tune an experiment that names it under `benchmark:`")
    return load_experiment(path, overrides)


def _with_rewriter(experiment: "Experiment", flags: TuningFlags) -> tuple["Model", "Experiment"]:
    """The model that rewrites the texts, and the experiment with that model's key as a secret.

    The rewriter has the arm's endpoint and key unless its provider or endpoint is another.
    """
    from liftbench.config.document import YamlScalar
    from liftbench.config.secrets import find_secrets
    from liftbench.config.servers import checked_url, flag_origin
    from liftbench.core.arm import Model
    from liftbench.models.names import base_url_of, split_name

    model, environ = experiment.arms[0].model, experiment.execution.environ
    assert model
    provider, name, url = model.provider, model.name, flags.rewriter_base_url
    if flags.rewriter_model:
        has_url = bool(url) or provider == "openai-compatible"
        provider, name = split_name(flags.rewriter_model, None, has_base_url=has_url)
    if url or provider != model.provider:
        url = url and checked_url(YamlScalar.at(url, flag_origin("--rewriter-base-url")))
        model = Model(provider, name, base_url_of(provider, url, environ))
    model = replace(model, name=name)
    if model.provider == "openai-compatible" and not model.base_url:
        raise UsageError(f"{model} needs --rewriter-base-url")
    secrets = experiment.execution.secrets | find_secrets((), [model], environ, {})
    return model, experiment.with_execution(secrets=secrets)
