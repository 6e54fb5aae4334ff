"""The commands that turn a repository's history into tasks."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

from liftbench.console.options import together
from liftbench.core.errors import UsageError
from liftbench.core.text import count, printable

if TYPE_CHECKING:
    from liftbench.features.repository.harvest.repository import Repository
    from liftbench.features.repository.harvest.writer import PromptWriter
    from liftbench.features.repository.project import Project

history_options = together(
    click.option(
        "--limit", type=click.IntRange(min=1), metavar="N", help="Only the last N changes."
    ),
    click.option("--since", type=click.DateTime(), metavar="DATE", help="Only from this date on."),
)
no_api_option = click.option("--no-api", is_flag=True, help="Work from git alone.")


@click.group()
def task() -> None:
    """Make tasks from this repository's merged changes."""


challenge = click.Group("challenge", task.commands, help=task.help, hidden=True)
"""BERBench 0.1's name. The two share one table of commands."""


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"{click.style('Warning:', fg='yellow')} {printable(warning)}", err=True)


def open_project() -> "Project":
    from liftbench.features.repository.project import load_project

    project = load_project(or_defaults=True)
    warn(project.warnings)
    return project


def open_repository(*, api: bool) -> "Repository":
    from liftbench.features.repository.harvest.repository import Repository

    return Repository(open_project(), api=api, tell=lambda news: click.echo(news, err=True))


writer_options = together(
    click.option(
        "--write-prompt", is_flag=True, help="If there is no issue, have a model write one."
    ),
    click.option("-m", "--model", help="The model that writes it."),
    click.option("--base-url", help="That model's endpoint."),
)


def writer_for(
    repo: "Repository", write_prompt: bool, model: str | None, base_url: str | None
) -> "PromptWriter | None":
    if write_prompt != bool(model) or (base_url and not model):
        raise UsageError("--write-prompt and -m MODEL go together, and --base-url needs both")
    if not model:
        return None
    from liftbench.features.repository.harvest.writer import prompt_writer

    return prompt_writer(repo.project, model, base_url)


@task.command()
@history_options
@no_api_option
@click.option("--json", "as_json", is_flag=True, help="Print every change as JSON.")
@click.option("-v", "--verbose", is_flag=True, help="List every change, not only the first few.")
def scan(
    limit: int | None, since: datetime | None, no_api: bool, as_json: bool, verbose: bool
) -> None:
    """Rank the changes that could be tasks, and say why the others cannot."""
    from liftbench.features.repository.harvest import listing
    from liftbench.features.repository.harvest.scan import scan as scan_history

    with open_repository(api=not no_api) as repo:
        found = scan_history(repo, limit=limit, since=since.timestamp() if since else None)
    warn(found.warnings)
    click.echo(listing.scan_json(found) if as_json else listing.scan_text(found, whole=verbose))


@task.command()
@click.argument("target", metavar="PR|URL|COMMIT")
@no_api_option
@writer_options
def create(
    target: str, no_api: bool, write_prompt: bool, model: str | None, base_url: str | None
) -> None:
    """Make a task from a merged pull request or a commit."""
    from liftbench.features.repository.forges.forge import ForgeError
    from liftbench.features.repository.harvest import create as creating
    from liftbench.features.repository.harvest.targets import find_change

    with open_repository(api=not no_api) as repo:
        writer = writer_for(repo, write_prompt, model, base_url)
        try:
            created = creating.create(repo, find_change(repo, target), writer)
        except ForgeError as error:
            raise ForgeError(f"{error}. With --no-api, git alone is used") from None
    made = created.task
    click.echo(printable(f"Created task {made.id} in {made.folder}"))
    click.echo(f"Prompt: {creating.SOURCE_NAMES[made.prompt_source]}")
    if writer and writer.ledger.spent:
        click.echo(f"Writing it cost ${writer.ledger.spent:.4f}")
    warn(created.warnings)


@task.command("list")
def list_tasks() -> None:
    """List the tasks, with their proofs and where their prompts come from."""
    from liftbench.features.repository.harvest.create import SOURCE_NAMES
    from liftbench.features.repository.harvest.listing import columns
    from liftbench.features.repository.proofs import standing
    from liftbench.features.repository.task_files import load_task, task_ids

    project = open_project()
    rows: list[Sequence[str]] = []
    for task_id in task_ids(project):
        try:
            each = load_task(project, task_id)
            found = standing(project, each)
        except UsageError as error:
            warn([str(error)])
            rows.append((task_id, "unreadable", "", "", ""))
            continue
        warn(each.warnings)
        title = each.prompt.strip().partition("\n")[0].lstrip("# ")
        guards = (
            f"{len(found.proof.guards):,}" if found.proof and found.state == "validated" else ""
        )
        rows.append((task_id, str(found), guards, SOURCE_NAMES[each.prompt_source], title))
    empty = "There are no tasks yet; `liftbench task scan` finds candidates."
    headers = ("Task", "Proof", "Must keep passing", "Prompt", "Title")
    click.echo(columns(headers, rows) if rows else empty)


@task.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--fix", is_flag=True, help="Write [redacted] over each leak.")
def lint(ids: tuple[str, ...], fix: bool) -> None:
    """Find prompts that give the answer away. Exits with 1 if one still does."""
    from liftbench.features.repository.task_files import task_ids

    leaks, unreadable = 0, []
    with open_repository(api=False) as repo:
        chosen = ids or task_ids(repo.project)
        for task_id in chosen:
            try:
                leaks += _lint(repo, task_id, fix)
            except UsageError as error:
                unreadable.append(str(error))
    if unreadable:
        raise UsageError("\n".join(unreadable))
    outcome = " redacted" if fix else "; --fix redacts them" if leaks else ""
    click.echo(f"{count(len(chosen), 'task')}, {count(leaks, 'leak')}{outcome}.")
    sys.exit(1 if leaks and not fix else 0)


def _lint(repo: "Repository", task_id: str, fix: bool) -> int:
    from liftbench.features.repository.harvest.leaks import find_leaks, redact
    from liftbench.features.repository.harvest.names import names_warning, unguessable_names
    from liftbench.features.repository.rewriting import replace_file
    from liftbench.features.repository.task_files import load_task

    each = load_task(repo.project, task_id)
    warn(each.warnings)
    leaks = find_leaks(each, repo.roles)
    for leak in leaks:
        click.echo(printable(f"{each.prompt_file}:{leak.line}: {leak.what}: {leak.text}"))
    if fix and leaks:
        replace_file(each.prompt_file, redact(each.prompt, leaks).encode())
    if each.prompt_source in ("pull_request", "commit_message"):
        warn([f"{task_id}: the prompt is only a description of the fix"])
    try:
        names = unguessable_names(repo, each)
        warn([f"{task_id}: {names_warning(names)}"] if names else [])
    except UsageError as error:
        warn([f"{task_id}: the names that its tests need were not checked: {error}"])
    return len(leaks)
