"""What is done with a result: its files are written, its gates judged and its notices sent."""

import math
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

from liftbench.console.files import open_record
from liftbench.console.flags import Flags, flag, nested
from liftbench.console.outputs import OutputFiles
from liftbench.console.printing import console, say, show
from liftbench.core.errors import LiftbenchError, UsageError, suggest

if TYPE_CHECKING:
    from liftbench.core.trial import Run
    from liftbench.reports.gates import GateResults, Gates
    from liftbench.reports.record import RunRecord

INTERRUPTED = 130
_FAILURES = ("hurts", "no_difference", "inconclusive", "reject", "undecided", "worse")


@dataclass(frozen=True)
class Delivery:
    """What to do with a result: the files to write, the gates to judge and whom to notify."""

    outputs: OutputFiles
    gates: "Gates"
    notify: "Callable[[RunRecord, GateResults, int], None]" = lambda record, checks, exit_code: None

    @property
    def earlier_tasks(self) -> frozenset[str]:
        """The baseline run's tasks, by row digest where there is one, since ids may have moved."""
        from liftbench.analysis.history import orders_of
        from liftbench.analysis.task_identity import ROW_DIGESTS

        if not (baseline := self.gates.baseline):
            return frozenset()
        digests = baseline.metadata.get(ROW_DIGESTS) or {}
        # The tasks that history put first are no random sample, so all that it planned count.
        planned = (task for order in orders_of(baseline) for task in order.tasks)
        tasks = (*planned, *(trial.task for trial in baseline.trials))
        return frozenset(digests.get(task, task) for task in tasks)

    def write(
        self, record: "RunRecord", checks: "GateResults", more: Iterable[Callable[[], None]] = ()
    ) -> bool:
        """Write every output, even after one fails. Returns whether all could be written."""
        all_written = True
        for step in (*self.outputs.steps(record, checks), *more):
            try:
                step()
            except LiftbenchError as error:
                say(f"Error: {error}")
                all_written = False
        return all_written


def show_checks(checks: "GateResults", *, stderr: bool = False) -> None:
    from liftbench.reports.layout import text, warning
    from liftbench.reports.regressions import report_lines

    on = console(stderr=stderr)
    if checks.changes:
        show([*map(text, report_lines(checks.changes)), *map(warning, checks.changes.warnings)], on)
    show((text(str(each), "green" if each.passed else "bold red") for each in checks.outcomes), on)


def _say_at_once(line: str) -> None:
    """Writes to stderr unbuffered, since the interrupted code may be in the middle of a print."""
    with suppress(OSError):  # Ctrl-C also ends the program that read the other end of a pipe.
        os.write(2, f"\n{line}\n".encode())


@contextmanager
def holding_interrupts(run_id: str, *, already: bool) -> Iterator[list[int]]:
    """Defers one Ctrl-C so that files are written whole; a second exits. Yields those received."""
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        if len(held) == 1:
            _say_at_once("Writing the results. Ctrl-C again gives that up.")
        else:
            _say_at_once(f"The run is stored: liftbench report {run_id}")
            os._exit(INTERRUPTED)

    handler = signal.signal(signal.SIGINT, hold)
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN if held or already else handler)


class _Amount(click.ParamType):  # type: ignore[type-arg]
    """A flag's type for a rate, USD or a ratio, with or without its unit: %, $ or x."""

    def __init__(self, name: str) -> None:
        self.name = name

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        text, is_rate = str(value).strip(), self.name == "rate"
        unit = {"rate": "%", "usd": "$", "ratio": "x"}[self.name]
        try:
            number = float(text.strip(unit)) / (100 if is_rate and unit in text else 1)
        except ValueError:
            number = math.nan
        if not 0 <= number <= (1 if is_rate else 1e12):
            wanted = "a rate from 0 to 1, such as 0.8 or 80%" if is_rate else "a number such as 1.5"
            self.fail(f"{text!r} is not {wanted}", param, ctx)
        return number


def _parse_fail_on(_: object, __: object, values: tuple[str, ...]) -> tuple[str, ...]:
    words = tuple(w.strip().lower().replace("-", "_") for each in values for w in each.split(","))
    for word in words:
        if word == "adopt":
            raise click.BadParameter("it lists what fails; to demand adopt, give reject,undecided")
        if word not in _FAILURES:
            raise click.BadParameter(f"there is no '{word}'; {suggest(word, _FAILURES)}")
    return words


class ChangeGateFlags(Flags):
    """The gates that also apply between two runs, in `compare`."""

    regression_threshold: float | None = flag(
        "--regression-threshold",
        type=_Amount("rate"),
        help="Exit 1 if a greater share of tasks passed before and fail now.",
    )
    fail_on: tuple[str, ...] = flag(
        "--fail-on",
        callback=_parse_fail_on,
        metavar="A,B",
        help="Exit 1 on hurts, no_difference, inconclusive, reject, undecided, or worse (than before).",
    )
    max_cost_ratio: float | None = flag(
        "--max-cost-ratio",
        type=_Amount("ratio"),
        help="Exit 1 above this multiple of the control's cost.",
    )
    gate_arms: tuple[str, ...] = flag(
        "--gate-arm", metavar="ARM", help="Judge this arm. Default: all but the control."
    )


class GateFlags(Flags):
    """The conditions that make a result fail CI."""

    fail_under: float | None = flag(
        "--fail-under", type=_Amount("rate"), help="Exit 1 if an arm scores less."
    )
    max_cost: float | None = flag(
        "--max-cost", type=_Amount("usd"), help="Exit 1 if the run cost more."
    )
    baseline_results: str | None = flag(
        "--baseline-results", metavar="RUN", help="Earlier results. Exit 1 on a drop beyond noise."
    )
    change: ChangeGateFlags = nested(ChangeGateFlags)

    def to_gates(self, baseline: "Run | None" = None) -> "Gates":
        """`baseline` is the run that `baseline_results` names, if that is open already."""
        from liftbench.reports.gates import WORSE, Gates

        gates = Gates(fail_under=self.fail_under, max_cost=self.max_cost, **self.change.given())
        has_threshold = gates.regression_threshold is not None
        compares_runs = has_threshold or WORSE in gates.fail_on
        if self.baseline_results is not None:
            fail_on = gates.fail_on if compares_runs else (*gates.fail_on, WORSE)
            baseline = baseline or open_record(self.baseline_results).run
            return replace(gates, baseline=baseline, fail_on=fail_on)
        if compares_runs:
            used = "--regression-threshold" if has_threshold else f"--fail-on {WORSE}"
            raise UsageError(f"{used} needs --baseline-results")
        if gates.gate_arms and gates == Gates(gate_arms=gates.gate_arms):
            raise UsageError("--gate-arm needs a gate, such as --fail-under")
        return gates
