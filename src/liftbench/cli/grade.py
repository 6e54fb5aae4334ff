"""The commands that grade work without running an agent: `grade` and `regrade`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from liftbench.cli.flags import DeliveryFlags, EnvironmentFlags
from liftbench.console.delivery import Delivery
from liftbench.console.files import open_store
from liftbench.console.flags import FILE, Flags, Sectioned, flag, given, nested
from liftbench.core.errors import UsageError

if TYPE_CHECKING:
    from liftbench.core.experiment import Experiment
    from liftbench.runner.regrade import WorkToGrade


class GradingFlags(Flags):
    sandbox: str | None = flag("--sandbox", help="auto, local, docker or host.")
    eval_timeout_seconds: float | None = flag("--eval-timeout", help="Seconds for a task's tests.")
    max_concurrent: int | None = flag("-j", "--max-concurrent", help="How many to grade at once.")
    resume: bool = flag("--resume", help="Keep what the last such command had graded.")
    verbose: int = flag("-v", "--verbose", count=True, help="Show each verdict.")
    environment: EnvironmentFlags = nested(EnvironmentFlags)
    results: DeliveryFlags = nested(DeliveryFlags)

    def overrides(self) -> dict[str, Any]:
        return self.given(without=("resume", "verbose")) | self.environment.given()


@click.command(cls=Sectioned)
@click.argument("predictions", nargs=-1, required=True, type=FILE)
@click.option(
    "-c", "--config", type=FILE, help="An experiment file whose tasks and settings to use."
)
@click.option("-b", "--benchmark", help="Default: swe-bench-verified.")
@click.option("--dataset", help="A hub id or a local file.")
@GradingFlags.passed_as("flags")
def grade(
    predictions: tuple[Path, ...], config: Path | None, flags: GradingFlags, **tasks: str | None
) -> None:
    """Grade SWE-bench predictions files.

    Each model in them is an arm, and the first is the control.
    """
    from liftbench.config.experiment import load_for_grading
    from liftbench.config.predictions import dataset_beside, read_predictions
    from liftbench.runner.regrade import predicted

    found = read_predictions(predictions)
    if not (config or tasks["benchmark"] or tasks["dataset"]):
        tasks |= dataset_beside(predictions[0])
    delivery = flags.results.to_delivery()
    places = {each.task: each.place for each in reversed(found)}
    overrides = given(tasks) | flags.overrides()
    experiment = load_for_grading(config, overrides, [each.arm for each in found], places)
    if not experiment.tasks[0].world.captures_patch:
        raise UsageError(f"{experiment.design.benchmark} is not graded on patches")
    experiment = replace(experiment, source=predictions[0].resolve())
    work = predicted((each.arm, each.task, each.patch) for each in found)
    _grade_and_exit(experiment, work, predictions, delivery, flags)


@click.command(cls=Sectioned)
@click.argument("run_id", metavar="[RUN]", default="latest")
@click.option("--dataset", help="Where its rows are now, or their corrected version.")
@GradingFlags.passed_as("flags")
def regrade(run_id: str, flags: GradingFlags, **tasks: str | None) -> None:
    """Grade a run's stored work again, without calling a model.

    The outcome is a new run; the old one stays as it is. RUN is a run's id, by default the latest.
    """
    from liftbench.config.experiment import load_for_grading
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
    delivery = flags.results.to_delivery()
    places = dict.fromkeys((trial.task for trial in run.trials), f"run {run.id}")
    overrides = run.metadata["task_keys"] | given(tasks) | flags.overrides()
    experiment = load_for_grading(None, overrides, run.arms, places)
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
    _grade_and_exit(experiment, work, (), delivery, flags)


def _grade_and_exit(
    experiment: "Experiment",
    work: "WorkToGrade",
    inputs: tuple[Path, ...],
    delivery: Delivery,
    flags: GradingFlags,
) -> None:
    from liftbench.console.session import run_and_show
    from liftbench.runner.execute import Mode

    delivery.outputs.check(inputs)
    folder = experiment.outputs.output_dir
    if folder and folder.resolve() in [path.resolve().parent for path in inputs]:
        raise UsageError(f"{folder} holds the predictions; name another folder")
    mode = Mode(flags.resume, given=work)
    sys.exit(run_and_show(experiment, mode, verbose=flags.verbose, delivery=delivery))
