"""The commands that list what liftbench knows."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from liftbench.console.printing import show


def _print(headers: Sequence[str], rows: Iterable[Sequence[str]], footer: str) -> None:
    from liftbench.reports.layout import table, text

    show([table(headers, rows, left=len(headers)), text(f"\n{footer}")])


@click.command()
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Describe them all, as a page of the docs.")
def benchmarks(name: str | None, markdown: bool) -> None:
    """List the built-in benchmarks, or describe one.

    With NAME: its source, size, metric, licence, needs and options, how its grading was checked,
    and where it departs from its makers' protocol.
    """
    from liftbench.benchmarks import BENCHMARKS, catalogue

    if markdown and name:
        raise click.UsageError("--markdown cannot go with NAME")
    if markdown:
        click.echo(catalogue.page(), nl=False)
    elif name:
        benchmark = BENCHMARKS[name.lower()]
        facts = [
            (label * (number == 0), item)
            for label, items in catalogue.facts(benchmark).items()
            for number, item in enumerate(items)
        ]
        footer = f"To run it: liftbench run -b {benchmark.name} -n 20 -m MODEL"
        _print([benchmark.name, benchmark.summary], facts, footer)
    else:
        found = {name: BENCHMARKS[name] for name in BENCHMARKS.names()}
        rows = [(name, catalogue.source_of(each), each.summary) for name, each in found.items()]
        footer = "`liftbench benchmarks NAME` says more. `benchmark:` also takes a YAML file of your own."
        _print(["Name", "Dataset", "Tasks"], rows, footer)


@click.command()
def agents() -> None:
    """List the agents."""
    from liftbench.agents.registry import AGENTS

    rows = [(name, AGENTS[name].summary) for name in AGENTS.names()]
    _print(["Agent", "What it is"], rows, "Define your own command under `agents:`.")


@click.command()
def providers() -> None:
    """List the model providers, and whether their keys are set."""
    from liftbench.config.layers import read_environment
    from liftbench.models.names import PROVIDERS

    environ = read_environment(Path.cwd(), [])
    rows = []
    for name, each in PROVIDERS.items():
        missing = "not set" if each.key_required else "optional"
        state = "set" if environ.get(each.key_variable) else missing
        rows.append((name, each.api, each.key_variable, state))
    _print(["Provider", "API", "Key", ""], rows, "Name a model as provider/name.")


@click.command()
@click.argument("containing", default="")
def models(containing: str) -> None:
    """List the models with known prices.

    Without CONTAINING, those of Anthropic and OpenAI.
    """
    from liftbench.models.prices import price_list

    rows = [
        (name, alias, f"{input_rate:g}", f"{output_rate:g}")
        for name, alias, input_rate, output_rate in price_list(containing.lower())
    ]
    footer = "USD per million tokens, from genai-prices. Other models work too; see `prices:`."
    _print(["Model", "Alias", "Input", "Output"], rows, footer)


_HARNESSES = click.Command("harnesses", callback=agents.callback, help=agents.help, hidden=True)
COMMANDS = (benchmarks, agents, _HARNESSES, providers, models)
