"""liftbench compare"""

import sys
from pathlib import Path
from typing import Any

import click

from liftbench.console.delivery import show_checks
from liftbench.console.gates import change_options
from liftbench.console.options import FILE
from liftbench.console.outputs import Outputs
from liftbench.core.errors import LiftbenchError, UsageError
from liftbench.core.writing import write_output


@click.command()
@click.argument("before")
@click.argument("after", default="latest")
@click.option("-o", "--output", type=FILE, help="Write the comparison as JSON.")
@click.option("-r", "--report", "--output-markdown", type=FILE, help="Write it as Markdown.")
@change_options
def compare(
    before: str, after: str, output: Path | None, report: Path | None, **flags: Any
) -> None:
    """Show what changed from one run to another, and whether that exceeds noise.

    Each is a run's id, `latest`, a run directory, or a results file of liftbench or mcpbr.
    """
    from pydantic_core import to_json

    from liftbench.console.records import open_record
    from liftbench.reports.gates import WORSE, Gates
    from liftbench.reports.markdown import markdown_changes
    from liftbench.reports.results import FORMAT, checks_section

    if set(flags["fail_on"]) - {WORSE, "hurts"}:
        raise UsageError(f"between two runs, --fail-on takes {WORSE}")
    old, new = open_record(before), open_record(after)
    gates = Gates(old.run, **{**flags, "fail_on": (WORSE,) * bool(flags["fail_on"])})
    if not {trial.task for trial in old.run.trials} & {trial.task for trial in new.run.trials}:
        raise UsageError(f"runs {old.run.id} and {new.run.id} have no task in common")
    files = {name: path for name, path in (("json", output), ("markdown", report)) if path}
    read = [Path(name) / part for name in (before, after) for part in ("", "results.json")]
    Outputs(files).check(read)
    checks = gates.judge_change(new)
    if output:
        content = {"format": FORMAT, **checks_section(checks)}
        write_output(output, to_json(content, indent=1, inf_nan_mode="null") + b"\n")
    if report:
        write_output(report, markdown_changes(checks))
    show_checks(checks)
    if checks.outcomes and not new.is_trusted:
        sys.exit(LiftbenchError.exit_code)
    sys.exit(int(not checks.passed))
