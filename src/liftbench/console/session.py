"""A run as the terminal shows it: the plan, live progress, the result."""

import gc
import signal
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from liftbench.analysis.task_identity import with_current_ids
from liftbench.console.delivery import INTERRUPTED, Delivery, holding_interrupts, show_checks
from liftbench.console.files import check_output, inputs_among
from liftbench.console.outputs import Outputs
from liftbench.console.printing import console, show
from liftbench.console.progress import Progress
from liftbench.core.errors import LiftbenchError, UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.plan import Plan
from liftbench.core.trial import Run
from liftbench.reports import terminal
from liftbench.reports.gates import Gates
from liftbench.reports.predictions import default_folder, write_predictions
from liftbench.reports.record import Record
from liftbench.runner.execute import Mode, execute
from liftbench.store import Store, home


class _Terminal(Progress):
    """Stdout carries only what was asked for: the result, or a dry run's plan."""

    def __init__(self, verbose: int, *, ask: bool, mode: Mode) -> None:
        super().__init__(console(stderr=True), verbose)
        self._ask = ask and can_ask()
        self._dry_run = mode.dry_run
        self._only_grades = mode.given is not None

    def allows_machines(self, lines: list[str]) -> bool:
        show(map(terminal.text, lines), console(stderr=not self._dry_run))
        # Only once: machines cost money while a second question waits for its answer.
        ask, self._ask = self._ask and not self._dry_run, False
        return not ask or _confirm()

    def approves(self, plan: Plan) -> bool:
        on = console(stderr=not self._dry_run)
        show((terminal.show_grading if self._only_grades else terminal.show_plan)(plan), on)
        show(map(terminal.warning, plan.warnings), on)
        if self._dry_run or (self._ask and plan.spends and not _confirm()):
            return False
        # What is loaded by now stays to the end. Left out, it makes frequent collections cheap.
        gc.freeze()
        gc.set_threshold(2000)
        self.begin(plan.to_run)
        return True


def run_in_terminal(experiment: Experiment, mode: Mode, *, verbose: int, ask: bool) -> Run | None:
    with _Terminal(verbose, ask=ask, mode=mode) as observer:
        return execute(experiment, mode, observer)


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _confirm() -> bool:
    # The event loop's own Ctrl-C handler would wait for the answer first.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return click.confirm("Start?", default=True, err=True)
    finally:
        signal.signal(signal.SIGINT, handler)


def run_and_show(
    experiment: Experiment,
    mode: Mode,
    *,
    verbose: int = 0,
    ask: bool = False,
    output: Path | None = None,
    delivery: Delivery | None = None,
) -> int:
    """Returns the exit code. `output` is short for a delivery of the results as JSON."""
    folder = experiment.outputs.output_dir
    delivery = _checked(
        delivery or Delivery(Outputs({"json": output} if output else {}), Gates()), experiment
    )
    # Predictions that were only graded are written again only where the user asks for that.
    exports = experiment.outputs.has_predictions and bool(
        folder or not mode.given or mode.given.metadata
    )
    if exports:
        check_output((folder or Path("results", "next")) / "config.json")
    # A server that may read them must not find an earlier run's answers.
    earlier = (path.absolute() for path in delivery.outputs.earlier_results)
    experiment = experiment.with_execution(
        private_files=(*experiment.execution.private_files, *earlier)
    )
    run = run_in_terminal(experiment, mode, verbose=verbose, ask=ask)
    if run is None:
        return 0
    with (
        holding_interrupts(run.id, already=run.stopped == "interrupted") as interrupts,
        Store(home(experiment.execution.environ)) as store,
    ):
        record = Record(run, store)
        checks = delivery.gates.judge(record)
        more = [partial(_export, run, store, folder)] if exports and run.trials else []
        try:
            is_written = delivery.write(record, checks, more)
        finally:
            click.echo(err=True)
            show(terminal.show_result(record))
        show_checks(checks)
    if interrupts or record.exit_code == INTERRUPTED:
        return INTERRUPTED
    exit_code = record.exit_code or int(not checks.passed)
    delivery.announce(record, checks, exit_code)
    return exit_code if is_written else LiftbenchError.exit_code


def _checked(delivery: Delivery, experiment: Experiment) -> Delivery:
    no_logs = delivery.outputs.disable_logs or experiment.outputs.disable_logs
    outputs = replace(delivery.outputs, folder=experiment.outputs.output_dir, disable_logs=no_logs)
    outputs.check(inputs_among(experiment.execution.private_files))
    if "mcp_eval" in outputs.files and not experiment.design.suite:
        raise UsageError("--mcp-eval-json is for tool-call suites, and this benchmark is not one")
    arms, tasks = [arm.name for arm in experiment.arms], {task.id for task in experiment.tasks}
    gates = delivery.gates
    if gates.baseline:
        digests = {task.id: task.row_digest for task in experiment.tasks if task.row_digest}
        gates = replace(
            gates, baseline=with_current_ids(gates.baseline, digests, experiment.design.revision)
        )
    gates.refuse_unfit(arms, tasks, is_graded=experiment.execution.grade)
    return replace(delivery, outputs=outputs)


def _export(run: Run, store: Store, folder: Path | None) -> None:
    folder = folder or default_folder(run)
    write_predictions(run, store, folder)
    click.echo(f"Predictions are in {folder}.", err=True)
