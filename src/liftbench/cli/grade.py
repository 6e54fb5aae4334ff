"""liftbench grade and liftbench regrade"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from liftbench.console.delivery import Delivery, delivery_options
from liftbench.console.options import FILE, environment_options, given, together
from liftbench.console.sections import Sectioned
from liftbench.core.errors import UsageError

if TYPE_CHECKING:
    from liftbench.core.experiment import Experiment
    from liftbench.runner.regrade import WorkToGrade


_grading_options = together(
    click.option("--sandbox", help="auto, local, docker or host."),
    click.option(
        "--eval-timeout", "eval_timeout_seconds", type=float, help="Seconds for a task's tests."
    ),
    click.option("-j", "--max-concurrent", type=int, help="How many to grade at once."),
    click.option("--resume", is_flag=True, help="Keep what the last such command had graded."),
    click.option("-v", "--verbose", count=True, help="Show each verdict."),
    environment_options,
    delivery_options,
)


@click.command(cls=Sectioned)
@click.argument("predictions", nargs=-1, required=True, type=FILE)
@click.option(
    "-c", "--config", type=FILE, help="An experiment file whose tasks and settings to use."
)
@click.option("-b", "--benchmark", help="Default: swe-bench-verified.")
@click.option("--dataset", help="A hub id or a local file.")
@_grading_options
def grade(predictions: tuple[Path, ...], config: Path | None, **flags: Any) -> None:
    """Grade SWE-bench predictions files.

    Each model in them is an arm, and the first is the control.
    """
    from liftbench.config.experiment import load_for_grading
    from liftbench.config.predictions import dataset_beside, read_predictions
    from liftbench.runner.regrade import predicted

    found = read_predictions(predictions)
    if not (config or flags["benchmark"] or flags["dataset"]):
        flags |= dataset_beside(predictions[0])
    shown = {name: flags.pop(name) for name in ("resume", "verbose")}
    delivery = Delivery.take(flags)
    places = {each.task: each.place for each in reversed(found)}
    experiment = load_for_grading(config, given(flags), [each.arm for each in found], places)
    if not experiment.tasks[0].grader.takes_patch:
        raise UsageError(f"{experiment.design.benchmark} is not graded on patches")
    experiment = replace(experiment, source=predictions[0].resolve())
    work = predicted((each.arm, each.task, each.patch) for each in found)
    _finish(experiment, work, predictions, delivery, **shown)


@click.command(cls=Sectioned)
@click.argument("run_id", metavar="[RUN]", default="latest")
@click.option("--dataset", help="Where its rows are now, or their corrected version.")
@_grading_options
def regrade(run_id: str, **flags: Any) -> None:
    """Grade a run's stored work again, without calling a model.

    The outcome is a new run; the old one stays as it is. RUN is a run's id, by default the latest.
    """
    from liftbench.config.experiment import load_for_grading
    from liftbench.console.files import open_store
    from liftbench.runner.regrade import require_same_questions, stored

    with open_store() as store:
        run = store.find(run_id)
        work = stored(run, store)
    if run.metadata.get("judge"):
        raise UsageError(f"run {run.id} was graded by a model, which regrade does not call")
    if not work.work or "task_keys" not in run.metadata:
        raise UsageError(f"run {run.id} has no stored work to grade")
    if "[secret]" in str(run.metadata["task_keys"].get("benchmark_options")):
        raise UsageError(
            f"run {run.id} had a secret in benchmark_options, which was not stored. "
            "Its tests would now fail for lack of it."
        )
    shown = {name: flags.pop(name) for name in ("resume", "verbose")}
    delivery = Delivery.take(flags)
    places = dict.fromkeys((trial.task for trial in run.trials), f"run {run.id}")
    experiment = load_for_grading(None, run.metadata["task_keys"] | given(flags), run.arms, places)
    if experiment.design.judge:
        raise UsageError("these tasks are now graded by a model, which regrade does not call")
    warnings = list(experiment.warnings)
    if experiment.design.revision != run.metadata["revision"]:
        require_same_questions(experiment, work)
        warnings.append(f"The rows have changed since run {run.id}.")
    if work.kept:
        warnings.append(f"Trials that had no stored work, and count as before: {len(work.kept):,}.")
    experiment = replace(
        experiment.with_design(attempts=run.attempts, margin=run.margin),
        source=Path(run.id),
        warnings=tuple(warnings),
    )
    _finish(experiment, work, (), delivery, **shown)


def _finish(
    experiment: "Experiment",
    work: "WorkToGrade",
    inputs: tuple[Path, ...],
    delivery: Delivery,
    resume: bool,
    verbose: int,
) -> None:
    from liftbench.console.session import run_and_show
    from liftbench.runner.execute import Mode

    delivery.outputs.check(inputs)
    if experiment.outputs.output_dir and experiment.outputs.output_dir.resolve() in [
        p.resolve().parent for p in inputs
    ]:
        raise UsageError(
            f"{experiment.outputs.output_dir} holds the predictions; name another folder"
        )
    sys.exit(run_and_show(experiment, Mode(resume, given=work), verbose=verbose, delivery=delivery))
