"""liftbench publish"""

from pathlib import Path

import click

from liftbench.console.files import check_writable
from liftbench.core.errors import UsageError
from liftbench.core.text import count, encodable, printable
from liftbench.core.writing import write_output

MAX_NOTES = 2000


@click.command()
@click.argument("name", metavar="[RUN]", default="latest")
@click.option("--notes", help="A few words to show with the run.")
@click.option(
    "--site",
    "folder",
    type=click.Path(path_type=Path),
    default="docs",
    show_default=True,
    help="The site's folder.",
)
@click.option(
    "--trajectories",
    is_flag=True,
    help="Also publish prompts, replies, tool results, patches and test logs.",
)
def publish(name: str, notes: str | None, folder: Path, trajectories: bool) -> None:
    """Add a run to a static site, with history, trend and a badge.

    RUN is `latest` (the default), a run's id, a run directory or a results file.
    """
    from liftbench.console.files import open_record
    from liftbench.features.publishing.site import PublishedSite

    if len(notes or "") > MAX_NOTES:
        raise UsageError(f"--notes may have at most {MAX_NOTES:,} characters")
    record = open_record(name)
    check_writable(folder / "index.html")
    site = PublishedSite(folder)
    imported = site.import_eforge()
    is_new = site.add(record, notes and encodable(notes), trajectories=trajectories)
    verb = "Added" if is_new else "Replaced"
    for path, content in site.changes().items():
        write_output(path, content)
    said = [f"{verb} run {record.run.id}; {folder} now has {count(len(site.entries), 'run')}."]
    if imported:
        said.append(f"Imported {count(imported, 'run')} from eforge's runs.json.")
    if moved := site.retire_eforge_front():
        said.append(f"eforge's front page is now {moved}.")
    if trajectories:
        said.append("Its page holds the trajectories: read them before you make it public.")
    said.append(f"Open {folder / 'index.html'}, then commit and push the folder.")
    click.echo(printable("\n".join(said)))
