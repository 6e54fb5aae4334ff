"""What becomes of a result: its files, its gates, its notices and the exit code."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from liftbench.console.gates import gate_options, take_gates
from liftbench.console.notices import Senders, notice_options, send_all, take_senders
from liftbench.console.options import together
from liftbench.console.outputs import Outputs, output_options
from liftbench.core.errors import LiftbenchError
from liftbench.core.text import printable

if TYPE_CHECKING:
    from liftbench.reports.gates import Checks, Gates
    from liftbench.reports.record import Record

INTERRUPTED = 130
delivery_options = together(output_options, gate_options, notice_options)


@dataclass(frozen=True)
class Delivery:
    outputs: Outputs
    gates: "Gates"
    senders: Senders = field(default_factory=list)

    @classmethod
    def take(cls, flags: dict[str, Any]) -> "Delivery":
        """Removes its own flags from `flags`."""
        return cls(Outputs.take(flags), take_gates(flags), take_senders(flags))

    @property
    def earlier_tasks(self) -> frozenset[str]:
        """Each by the digest of its row where it has one, since its id may have moved."""
        from liftbench.analysis.task_identity import ROW_DIGESTS

        if not (baseline := self.gates.baseline):
            return frozenset()
        digests = baseline.metadata.get(ROW_DIGESTS) or {}
        return frozenset(digests.get(trial.task, trial.task) for trial in baseline.trials)

    def write(
        self, record: "Record", checks: "Checks", more: Iterable[Callable[[], None]] = ()
    ) -> bool:
        """Whether all of it could be written."""
        is_whole = True
        for step in (*self.outputs.steps(record, checks), *more):
            try:
                step()
            except LiftbenchError as error:
                click.echo(f"Error: {printable(str(error))}", err=True)
                is_whole = False
        return is_whole

    def announce(self, record: "Record", checks: "Checks", exit_code: int) -> None:
        if self.senders:
            from liftbench.reports.notices.message import notice_of

            send_all(self.senders, notice_of(record, checks, exit_code))


def show_checks(checks: "Checks", *, stderr: bool = False) -> None:
    from liftbench.console.printing import console, show
    from liftbench.reports.layout import text, warning
    from liftbench.reports.regression_wording import report_lines

    on = console(stderr=stderr)
    if checks.changes:
        show([*map(text, report_lines(checks.changes)), *map(warning, checks.changes.warnings)], on)
    show((text(str(each), "green" if each.passed else "bold red") for each in checks.outcomes), on)


def _say_at_once(line: str) -> None:
    """Past Python's buffers, since the interrupted code may be in the middle of a print."""
    with suppress(OSError):  # Ctrl-C also ends the program that read the other end of a pipe.
        os.write(2, f"\n{line}\n".encode())


@contextmanager
def holding_interrupts(run_id: str, *, already: bool) -> Iterator[list[int]]:
    """Lets the files be written whole. Yields the Ctrl-Cs that have come; the second one ends it."""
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
