"""Copies the plugin's skills to where a coding agent finds them."""

from pathlib import Path

import click

from liftbench.console.files import check_writable
from liftbench.console.options import FILE
from liftbench.core.errors import UsageError
from liftbench.core.writing import write_output

_SKILLS = Path(__file__).parent.parent / "plugin" / "skills"
_FOLDERS = {"claude-code": ".claude/skills", "codex": ".agents/skills", "copilot": ".agents/skills"}


@click.group()
def skill() -> None:
    """Teach your coding agent to use liftbench."""


@skill.command()
@click.option(
    "--agent", type=click.Choice(_FOLDERS, case_sensitive=False), help="Default: claude-code."
)
@click.option("--user", is_flag=True, help="For all of your projects, not only this folder.")
@click.option("--dir", "folder", type=FILE, help="Another folder of skills.")
@click.option("-f", "--force", is_flag=True, help="Replace skills that differ from these.")
def install(agent: str | None, user: bool, folder: Path | None, force: bool) -> None:
    """Install the skills: run, config, swe-lite and harvest."""
    if folder and (agent or user):
        raise UsageError(f"--dir cannot go with {'--agent' if agent else '--user'}")
    folder = folder or (Path.home() if user else Path()) / _FOLDERS[agent or "claude-code"]
    skills = {
        folder / source.relative_to(_SKILLS): source.read_bytes()
        for source in sorted(_SKILLS.glob("*/SKILL.md"))
    }
    for path, content in skills.items():
        check_writable(path)
        # By line, since git may have changed the line ends.
        if not force and path.exists() and path.read_bytes().splitlines() != content.splitlines():
            raise UsageError(f"{path} was edited or is of another version; --force replaces it")
    for path, content in skills.items():
        write_output(path, content)
        click.echo(f"Wrote {path}")
