"""The commands that read stored runs: `report`, `compare` and `trajectories`."""

import json
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from liftbench.cli.flags import SCORE_HELP, DeliveryFlags, ScopeFlags
from liftbench.console.delivery import ChangeGateFlags, Delivery, show_checks
from liftbench.console.files import open_record, open_store
from liftbench.console.flags import FILE, Sectioned
from liftbench.console.next_command import after_result
from liftbench.console.outputs import FORMATS, OutputFiles, render
from liftbench.console.printing import say_next, show
from liftbench.core.errors import LiftbenchError, UsageError
from liftbench.core.text import count, slug
from liftbench.core.writing import write_output

if TYPE_CHECKING:
    from liftbench.core.trial import Run
    from liftbench.reports.record import RunRecord

_LISTED = 20


@click.command(cls=Sectioned)
@click.argument("words", nargs=-1, metavar="[RUN | list | trial KEY [RUN]]")
@click.option("--format", "form", type=click.Choice(FORMATS), help="Print this format.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--all", "is_all", is_flag=True, help=f"List more than the last {_LISTED} runs.")
@click.option("--output-dir", type=FILE, help="Write a run directory.")
@ScopeFlags.passed_as("asked")
@DeliveryFlags.passed_as("flags")
def report(
    words: tuple[str, ...],
    form: str | None,
    as_json: bool,
    is_all: bool,
    output_dir: Path | None,
    asked: ScopeFlags,
    flags: DeliveryFlags,
) -> None:
    """Show a run in any format, list the runs, or show one trial.

    RUN is `latest` (the default), a run's id, an evaluation's name, a run directory, a results
    file, or a source of `import`. KEY is TASK, TASK/ARM or TASK/ARM/ATTEMPT.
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
        sys.exit(_report(asked.applied_to(open_record(first)), first, form, output_dir, flags))
    if form not in (None, "json") or output_dir or asked.scope or flags.any_given:
        raise UsageError(f"`report {first}` only prints, as text or with --json")
    if first == "list":
        _list(is_all=is_all, as_json=bool(form))
    else:
        _trial(*rest, as_json=bool(form))


def _report(
    record: "RunRecord", name: str, form: str | None, folder: Path | None, flags: DeliveryFlags
) -> int:
    from liftbench.reports.terminal import show_result

    delivery = flags.to_delivery()
    delivery = replace(delivery, outputs=replace(delivery.outputs, folder=folder))
    _check(delivery, record, Path(name))
    checks = delivery.gates.judge(record)
    is_written = delivery.write(record, checks)
    if form:
        click.echo(render(form, record, checks), nl=False)
    else:
        show(show_result(record, checks.changes))
    show_checks(checks, stderr=bool(form))
    exit_code = int(not checks.passed) if record.is_trusted else LiftbenchError.exit_code
    delivery.notify(record, checks, exit_code)
    after_result(record, name)
    if not is_written:
        return LiftbenchError.exit_code
    # Reporting on a broken run succeeds, unless there are gates: none may pass such a run.
    return exit_code if checks.outcomes else 0


def _check(delivery: Delivery, record: "RunRecord", source: Path) -> None:
    outputs, tasks = delivery.outputs, {trial.task for trial in record.run.trials}
    delivery.gates.check_judgeable(record.run.arms, tasks, is_graded=record.is_graded)
    if (outputs.log_file or outputs.log_dir) and not record.has_trajectories:
        raise UsageError(f"{source} holds no events; name a stored run or a run directory")
    read = (source / "results.json" if source.is_dir() else source).resolve()
    written = [*outputs.files.values(), outputs.log_file]
    if any(path and path.resolve() == read for path in written) or (
        outputs.folder and outputs.folder.resolve() / "results.json" == read
    ):
        raise UsageError(f"{read} is what is reported on, and will not be overwritten")
    outputs.check(())


def _list(*, is_all: bool, as_json: bool) -> None:
    from liftbench.reports.listing import run_row, show_runs
    from liftbench.reports.results import indented_json
    from liftbench.store.lineage import lineages

    with open_store() as store:
        known = lineages(store)
        rows = [run_row(store, each) for each in known[: None if is_all else _LISTED]]
    if as_json:
        click.echo(indented_json(rows))
    else:
        show(show_runs(rows, len(known)))


def _trial(key: str, name: str | None = None, *, as_json: bool) -> None:
    from liftbench.reports.listing import find_trials, show_trial, trial_data
    from liftbench.reports.results import indented_json

    run_id, _, within = key.partition("/")
    if name is None and within:
        with open_store() as store:
            name = run_id if run_id in store.run_ids() else None
    record = open_record(name or "latest")
    trials = find_trials(record.run, key)
    if as_json:
        click.echo(indented_json([trial_data(record, trial) for trial in trials]))
    else:
        show(part for trial in trials for part in show_trial(record, trial))
        say_next("see what recurs", shlex.join(["liftbench", "explain", *filter(None, [name])]))


@click.command()
@click.argument("before")
@click.argument("after", default="latest")
@click.option("-o", "--output", type=FILE, help="Write the comparison as JSON.")
@click.option("-r", "--report", "--output-markdown", type=FILE, help="Write it as Markdown.")
@click.option("--score", "scores", multiple=True, metavar="NAME", help=SCORE_HELP)
@ScopeFlags.passed_as("asked")
@ChangeGateFlags.passed_as("flags")
def compare(
    before: str,
    after: str,
    output: Path | None,
    report: Path | None,
    scores: tuple[str, ...],
    asked: ScopeFlags,
    flags: ChangeGateFlags,
) -> None:
    """Show what changed from one run to another, and whether that exceeds noise.

    Each is a run's id, `latest`, a run directory, a results file, or a source of `import`.
    """
    from liftbench.analysis.task_identity import with_ids_of
    from liftbench.reports.gates import WORSE, Gates
    from liftbench.reports.layout import text
    from liftbench.reports.markdown import markdown_changes
    from liftbench.reports.regressions import change_decision
    from liftbench.reports.results import FORMAT, checks_section, indented_json

    if set(flags.fail_on) - {WORSE, "hurts"}:
        raise UsageError(f"between two runs, --fail-on takes {WORSE}")
    old, new = _open_both(before, after, scores)
    asked.applied_to(new)
    gates = Gates(old.run, **{**flags.given(), "fail_on": (WORSE,) * bool(flags.fail_on)})
    if not _tasks(with_ids_of(old.run, new.run)) & _tasks(new.run):
        raise UsageError(f"runs {old.run.id} and {new.run.id} have no task in common")
    files = {name: path for name, path in (("json", output), ("markdown", report)) if path}
    read = [Path(name) / part for name in (before, after) for part in ("", "results.json")]
    OutputFiles(files).check(read)
    checks = gates.judge_change(new)
    if output:
        content = {"format": FORMAT, **checks_section(checks)}
        write_output(output, indented_json(content) + b"\n")
    if report:
        write_output(report, markdown_changes(checks))
    assert checks.changes
    show([text(str(change_decision(checks.changes)), "bold")])
    show_checks(checks)
    say_next("learn why its trials failed", f"liftbench explain {shlex.quote(after)}")
    if checks.outcomes and not new.is_trusted:
        sys.exit(LiftbenchError.exit_code)
    sys.exit(int(not checks.passed))


def _open_both(before: str, after: str, scores: Sequence[str]) -> "tuple[RunRecord, RunRecord]":
    """Opens both runs. One that lists only its resolved ids takes its tasks from the other."""
    old = open_record(before, scores, lambda: _tasks(open_record(after, scores).run))
    new = open_record(after, scores, lambda: _tasks(old.run))
    # A stored import has had its score chosen, and keeps no other.
    if scores and not any(
        each.run.metadata.get("scores") and not each.store for each in (old, new)
    ):
        raise UsageError("--score goes with another tool's results that have several scores")
    return old, new


def _tasks(run: "Run") -> set[str]:
    return {trial.task for trial in run.trials}


@click.command()
@click.argument("run_id", metavar="[RUN]", default="latest")
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="A folder.")
def trajectories(run_id: str, output: Path) -> None:
    """Export each trial's steps, patch and logs.

    The steps are in ATIF. RUN is a run's id, by default the latest.
    """
    from liftbench.reports.atif import to_atif
    from liftbench.reports.record import attachments

    record = open_record(run_id)
    if not record.has_trajectories:
        raise UsageError(f"{run_id} holds no trajectories; name a stored run or a run directory")
    run = record.run
    for trial in run.trials:
        events = record.trajectory(trial)
        folder = output / slug(trial.task) / f"{slug(trial.arm)}-{trial.attempt}"
        document = json.dumps(to_atif(run, trial, events), indent=1, ensure_ascii=False)
        write_output(folder / "trajectory.json", document.encode())
        for name, artifact in attachments(trial, events):
            content = record.artifact(artifact)
            if content is not None and (folder / name).resolve().is_relative_to(folder.resolve()):
                write_output(folder / name, content)
    click.echo(f"Wrote {count(len(run.trials), 'trial')} of run {run.id} to {output}.")
