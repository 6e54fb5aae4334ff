"""liftbench trajectories"""

import json
from pathlib import Path

import click

from liftbench.core.errors import UsageError
from liftbench.core.text import count, slug
from liftbench.core.writing import write_output


@click.command()
@click.argument("run_id", metavar="[RUN]", default="latest")
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="A folder.")
def trajectories(run_id: str, output: Path) -> None:
    """Export each trial's steps, patch and logs.

    The steps are in ATIF. RUN is a run's id, by default the latest.
    """
    from liftbench.console.records import open_record
    from liftbench.reports.atif import to_atif
    from liftbench.reports.record import attachments

    record = open_record(run_id)
    if not (record.store or record.folder):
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
