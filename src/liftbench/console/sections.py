"""Long lists of commands and flags, under headings."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import click

T = TypeVar("T")

COMMANDS = {
    "Start": "demo init doctor",
    "Measure": "run tokens ablate grade regrade",
    "Read and share results": "report view compare publish trajectories",
    "Make tasks": "suite task evaluation",
    "Look up": "benchmarks agents models providers schema",
}
FLAGS = {
    "Tasks": """--benchmark --dataset --split --sample --task --instance-ids --instances --starter
        --filter-repo --filter-category --filter-tags --filter-difficulty --level
        --sampling-strategy --stratify-field --random-seed --attempts""",
    "Arms": "--model --provider --base-url --agent --prompt --timeout --mcp-only --baseline-only",
    "Tool-call suites": "--url --header --server --assistant --date --no-strict",
    "Sandboxes and grading": """--sandbox --no-docker --images --no-prebuilt --drop-images --rebuild
        --judge-model --no-grade --grading-network --check-reference --eval-timeout""",
    "Files to write": """--output --report --output-html --output-junit --output-csv --yaml
        --output-xml --mcp-eval-json --output-dir --log-file --log-dir --disable-logs""",
    "Gates": """--fail-under --max-cost --baseline-results --regression-threshold --fail-on
        --max-cost-ratio --gate-arm""",
    "Notices": """--slack-webhook --discord-webhook --notify --notify-email --email-to --email-from
        --smtp-host --smtp-port --smtp-user --smtp-password""",
}


def commands_by_heading(group: click.Group) -> dict[str, list[click.Command]]:
    shown = [each for each in group.commands.values() if not each.hidden]
    sections = _sorted_into(COMMANDS, (([each.name or ""], each) for each in shown))
    sections["Other"] = sections.pop("")
    return sections


def flags_by_heading(options: Iterable[click.Parameter]) -> dict[str, list[click.Parameter]]:
    sections = _sorted_into(FLAGS, ((each.opts, each) for each in options))
    return {heading or "Options": found for heading, found in sections.items() if found}


def _sorted_into(
    headings: Mapping[str, str], items: Iterable[tuple[list[str], T]]
) -> dict[str, list[T]]:
    """In the order of `headings`, after what none of them names, which is under ""."""
    left = list(items)
    sections: dict[str, list[T]] = {"": []}
    for heading, listed in headings.items():
        named = [pair for name in listed.split() for pair in left if name in pair[0]]
        sections[heading] = [item for _, item in named]
        left = [pair for pair in left if pair not in named]
    sections[""] = [item for _, item in left]
    return sections


class Sectioned(click.Command):
    """A command with too many flags for one list."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for heading, found in flags_by_heading(options).items():
            with formatter.section(heading):
                formatter.write_dl([row for each in found if (row := each.get_help_record(ctx))])


class SectionedGroup(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, found in commands_by_heading(self).items():
            rows = [(f"{each.name:{width}}", each.get_short_help_str(200)) for each in found]
            with formatter.section(heading):
                formatter.write_dl(rows)
