"""liftbench report"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from liftbench.console.delivery import Delivery, delivery_options, show_checks
from liftbench.console.files import open_store
from liftbench.console.options import FILE, given
from liftbench.console.outputs import FORMATS, render
from liftbench.console.sections import Sectioned
from liftbench.core.errors import LiftbenchError, UsageError

if TYPE_CHECKING:
    from liftbench.reports.record import Record

_LISTED = 20


@click.command(cls=Sectioned)
@click.argument("words", nargs=-1, metavar="[RUN | list | trial KEY [RUN]]")
@click.option("--format", "form", type=click.Choice(list(FORMATS)), help="Print this format.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--all", "is_all", is_flag=True, help=f"List more than the last {_LISTED} runs.")
@click.option("--output-dir", type=FILE, help="Write a run directory.")
@delivery_options
def report(
    words: tuple[str, ...], form: str | None, as_json: bool, is_all: bool, **flags: Any
) -> None:
    """Show a run in any format, list the runs, or show one trial.

    RUN is `latest` (the default), a run's id, an evaluation's name, a run directory, or a results
    file of liftbench or mcpbr. KEY is TASK, TASK/ARM or TASK/ARM/ATTEMPT.
    """
    first, *rest = words or ["latest"]
    if as_json and form not in (None, "json"):
        raise UsageError("--json cannot go with --format")
    if is_all and first != "list":
        raise UsageError("--all goes with `report list`")
    form = "json" if as_json else form
    if len(rest) not in ((1, 2) if first in ("trial", "cell") else (0,)):
        raise UsageError("use `report RUN`, `report list` or `report trial KEY [RUN]`")
    if first not in ("list", "trial", "cell"):
        sys.exit(_report(first, form, flags))
    if form not in (None, "json") or any(value is not False for value in given(flags).values()):
        raise UsageError(f"`report {first}` only prints, as text or with --json")
    if first == "list":
        _list(is_all=is_all, as_json=bool(form))
    else:
        _trial(*rest, as_json=bool(form))


def _report(name: str, form: str | None, flags: dict[str, Any]) -> int:
    from liftbench.console.printing import show
    from liftbench.console.records import open_record
    from liftbench.reports.terminal import show_result

    record = open_record(name)
    delivery = Delivery.take(flags)
    delivery = replace(delivery, outputs=replace(delivery.outputs, folder=flags["output_dir"]))
    _check(delivery, record, Path(name))
    checks = delivery.gates.judge(record)
    is_written = delivery.write(record, checks)
    if form:
        click.echo(render(form, record, checks), nl=False)
    else:
        show(show_result(record))
    show_checks(checks, stderr=bool(form))
    exit_code = int(not checks.passed) if record.is_trusted else LiftbenchError.exit_code
    delivery.announce(record, checks, exit_code)
    if not is_written:
        return LiftbenchError.exit_code
    # To report on a broken run is a success, but no gate may pass it.
    return exit_code if checks.outcomes else 0


def _check(delivery: Delivery, record: "Record", source: Path) -> None:
    outputs, tasks = delivery.outputs, {trial.task for trial in record.run.trials}
    delivery.gates.refuse_unfit(record.run.arms, tasks, is_graded=record.is_graded)
    if (outputs.log_file or outputs.log_dir) and not (record.store or record.folder):
        raise UsageError(f"{source} holds no events; name a stored run or a run directory")
    read = (source / "results.json" if source.is_dir() else source).resolve()
    written = [*outputs.files.values(), outputs.log_file]
    if any(path and path.resolve() == read for path in written) or (
        outputs.folder and outputs.folder.resolve() / "results.json" == read
    ):
        raise UsageError(f"{read} is what is reported on, and will not be overwritten")
    outputs.check(())


def _list(*, is_all: bool, as_json: bool) -> None:
    from liftbench.console.printing import show
    from liftbench.reports.listing import run_row, show_runs

    with open_store() as store:
        ids = store.run_ids()[::-1]
        rows = [run_row(store.load(each)) for each in ids[: None if is_all else _LISTED]]
    if as_json:
        _print_json(rows)
    else:
        show(show_runs(rows, len(ids)))


def _trial(key: str, name: str | None = None, *, as_json: bool) -> None:
    from liftbench.console.printing import show
    from liftbench.console.records import open_record
    from liftbench.reports.listing import find_trials, show_trial, trial_data

    run_id, _, within = key.partition("/")
    if name is None and within:
        with open_store() as store:
            name = run_id if run_id in store.run_ids() else None
    record = open_record(name or "latest")
    trials = find_trials(record.run, key)
    if as_json:
        _print_json([trial_data(record, trial) for trial in trials])
    else:
        show(part for trial in trials for part in show_trial(record, trial))


def _print_json(data: Any) -> None:
    from pydantic_core import to_json

    click.echo(to_json(data, indent=1, inf_nan_mode="null"))
