"""liftbench suite, and the flags that `run` has for tool-call suites."""

from pathlib import Path
from typing import Any

import click

from liftbench.console.files import check_writable
from liftbench.console.flags import FILE, Flags, ServerFlags, flag, given, nested, switch
from liftbench.console.printing import say, warn
from liftbench.core.errors import LiftbenchError, UsageError
from liftbench.core.text import count
from liftbench.core.writing import write_output


class SuiteFlags(Flags):
    connection: ServerFlags = nested(ServerFlags)
    assistant: str | None = flag(
        "-a", "--assistant", help="The assistant to imitate: a profile or its file."
    )
    date: str | None = flag("--date", metavar="YYYY-MM-DD", help="What the model takes for today.")
    strict: bool | None = switch("--no-strict", False, "Also run cases that do not fit the server.")

    def overrides(self) -> dict[str, Any]:
        """--assistant and --date set options of the built-in agent."""
        keys = self.connection.given() | self.given(without=("assistant", "date"))
        options = self.given(without=["strict"])
        return {**keys, "options": options} if options else keys


@click.group()
def suite() -> None:
    """Draft tool-call suites, which `liftbench run` runs."""


@suite.command()
@ServerFlags.passed_as("server")
@click.option("-o", "--output", type=FILE, help="A new file for the suite. Default: print it.")
@click.option("-n", "--per-tool", type=click.IntRange(1, 50), default=3, help="Default: 3 cases.")
@click.option("-m", "--model", help="provider/name, or an alias. Default: Claude on OpenRouter.")
@click.option("--base-url", help="The model's endpoint.")
@click.option("--budget", type=float, help="USD for the draft.")
def draft(server: ServerFlags, output: Path | None, per_tool: int, **flags: Any) -> None:
    """Have a model propose cases for each of a server's tools.

    It makes one request for each tool, and runs none. The cases are marked model-labelled.
    """
    import asyncio
    from itertools import islice

    from liftbench.features.suites.drafting import (
        drafted_cases,
        drafting_experiment,
        propose,
        suite_text,
    )
    from liftbench.reports.wording import money

    if output:
        if output.exists():
            raise UsageError(f"{output} exists, and will not be overwritten")
        check_writable(output)
    experiment = drafting_experiment(server.given(), given(flags))
    proposals = asyncio.run(propose(experiment, per_tool, say))
    model, warnings = str(experiment.arms[0].model), proposals.warnings
    cases = [
        case
        for tool, reply in proposals.replies
        for case in islice(drafted_cases(tool, reply, model, warnings), per_tool)
    ]
    warn(*dict.fromkeys(warnings))
    spent = f"Spent: {money(proposals.spent_usd)}."
    if not cases:
        raise LiftbenchError(f"no case was drafted. {spent}")
    if output:
        write_output(output, suite_text(cases).encode())
    else:
        click.echo(suite_text(cases), nl=False)
    tools = {case["expected_tool_call"]["tool_name"] for case in cases}
    say(
        f"Drafted {count(len(cases), 'model-labelled case')} for {count(len(tools), 'tool')}. {spent}"
    )
