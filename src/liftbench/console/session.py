"""Runs an experiment in a terminal: shows the plan, asks, shows progress, then the result."""

import gc
import json
import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from liftbench.analysis.task_identity import with_current_ids
from liftbench.console.delivery import INTERRUPTED, Delivery, holding_interrupts, show_checks
from liftbench.console.files import check_output, inputs_among
from liftbench.console.next_command import after_result
from liftbench.console.outputs import OutputFiles
from liftbench.console.printing import console, show
from liftbench.core.errors import LiftbenchError, UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.journal import Event
from liftbench.core.plan import Plan
from liftbench.core.trial import Run, Trial
from liftbench.reports import terminal
from liftbench.reports.gates import Gates
from liftbench.reports.layout import text, warning
from liftbench.reports.predictions import default_folder, write_predictions
from liftbench.reports.record import RunRecord
from liftbench.reports.wording import duration, money
from liftbench.runner.execute import Mode, execute
from liftbench.runner.observer import Observer
from liftbench.store import Store, home

_SECONDS_BETWEEN_LINES = 10
_EVENT_WIDTH = 300


class Progress(Observer, ExitStack):
    """Shows live progress on a terminal, and plain lines elsewhere."""

    def __init__(self, console: Console, verbose: int) -> None:
        super().__init__()
        self._console = console
        self._verbose = verbose
        self.total = self.done = self._running = self._errors = 0
        self._spent: float | None = 0.0
        self._began = self._last_line = time.monotonic()

    def begin(self, total: int) -> None:
        self.total = total
        self._began = self._last_line = time.monotonic()
        if self._console.is_interactive:
            self.enter_context(Live(self, console=self._console, transient=True))

    def __rich__(self) -> RenderableType:
        return Group(ProgressBar(self.total, self.done, width=60), text(f"\n{self.status()}"))

    def status(self) -> str:
        parts = [
            f"{self.done:,}/{self.total:,} done",
            f"{self._running} running",
            f"{self._errors} errors",
            f"{money(self._spent)} spent" if self._spent is not None else "spend unknown",
        ]
        if 0 < self.done < self.total:
            pace = (time.monotonic() - self._began) / self.done
            parts.append(f"about {duration(pace * (self.total - self.done))} left")
        return ", ".join(parts)

    def _line(self, line: str, style: str = "") -> None:
        show([text(line, style)], self._console)

    def say(self, line: str) -> None:
        self._line(line, "dim")

    def started(self) -> None:
        self._running += 1

    def event(self, task: str, arm: str, event: Event) -> None:
        if self._verbose < (1 if event["type"] in ("tool", "refusal") else 2):
            return
        match event["type"]:
            case "refusal":
                what = event["what"]
            case "tool":
                outcome = "failed" if event["error"] else "gave"
                arguments = json.dumps(event["arguments"], ensure_ascii=False)[:_EVENT_WIDTH]
                what = f"{event['tool']} {arguments} {outcome} {event['result'][:_EVENT_WIDTH]}"
            case _:
                what = event.get("text") or event.get("detail") or event.get("stderr") or ""
                what = what[:_EVENT_WIDTH]
        if what:
            self._line(f"  {task} {arm} {event['type']}: {' '.join(what.split())}", "dim")

    def ended(self, trial: Trial | None, spent_usd: float | None) -> None:
        self._running -= 1
        self._spent = spent_usd
        if trial is None:
            return
        self.done += 1
        self._errors += trial.status == "error"
        if self._verbose:
            self._line(_trial_line(trial))
        due = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if not self._console.is_interactive and (due or self.done == self.total):
            self._last_line = time.monotonic()
            self._line(self.status())


def _trial_line(trial: Trial) -> str:
    facts = [
        trial.reason,
        trial.extracted and f"answered {trial.extracted[:60]!r}",
        duration(trial.seconds),
        f"{trial.tokens.total:,} tokens",
        *(f"{tool} x{times}" for tool, times in trial.tool_usage.items()),
        trial.status == "error" and " ".join((trial.detail or "").split())[:200],
    ]
    said = ", ".join(str(fact) for fact in facts if fact)
    return f"{trial.status:<6} {trial.task} {trial.arm} #{trial.attempt}: {said}"


class _Terminal(Progress):
    """Shows progress, and before that shows the plan and asks whether to go ahead.

    Only a dry run's plan goes to standard output.
    """

    def __init__(self, verbose: int, *, ask: bool, mode: Mode) -> None:
        super().__init__(console(stderr=True), verbose)
        self._ask = ask and can_ask()
        self._dry_run = mode.dry_run
        self._only_grades = mode.given is not None

    def allows_machines(self, lines: list[str]) -> bool:
        show(map(text, lines), console(stderr=not self._dry_run))
        # The user is asked only once: machines cost money while a second question waits for its answer.
        ask, self._ask = self._ask and not self._dry_run, False
        return not ask or _confirm()

    def approves(self, plan: Plan) -> bool:
        on = console(stderr=not self._dry_run)
        show((terminal.show_grading if self._only_grades else terminal.show_plan)(plan), on)
        show(map(warning, plan.warnings), on)
        if self._dry_run or (self._ask and plan.spends and not _confirm()):
            return False
        # What is loaded by now lives to the end. Freezing it makes frequent collections cheap.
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
    names_next: bool = True,
) -> int:
    """Runs the experiment, writes and shows its result, and returns the exit code.

    Without a `delivery`, the results go to `output` as JSON.
    """
    folder = experiment.outputs.output_dir
    delivery = _check_delivery(
        delivery or Delivery(OutputFiles({"json": output} if output else {}), Gates()), experiment
    )
    # Predictions that were only graded are written again only where the user asks for that.
    exports = experiment.outputs.has_predictions and bool(
        folder or not mode.given or mode.given.metadata
    )
    if exports:
        check_output((folder or Path("results", "next")) / "config.json")
    # Earlier outputs hold answers, so they are hidden from servers.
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
        record = RunRecord(run, store)
        checks = delivery.gates.judge(record)
        more = [partial(_export, run, store, folder)] if exports and run.trials else []
        try:
            is_written = delivery.write(record, checks, more)
        finally:
            click.echo(err=True)
            show(terminal.show_result(record, checks.changes))
        show_checks(checks)
    if interrupts or record.exit_code == INTERRUPTED:
        if names_next:
            after_result(record)
        return INTERRUPTED
    exit_code = record.exit_code or int(not checks.passed)
    delivery.notify(record, checks, exit_code)
    if names_next:
        after_result(record)
    return exit_code if is_written else LiftbenchError.exit_code


def _check_delivery(delivery: Delivery, experiment: Experiment) -> Delivery:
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
    gates.check_judgeable(arms, tasks, is_graded=experiment.execution.grade)
    return replace(delivery, outputs=outputs)


def _export(run: Run, store: Store, folder: Path | None) -> None:
    folder = folder or default_folder(run)
    write_predictions(run, store, folder)
    click.echo(f"Predictions are in {folder}.", err=True)
