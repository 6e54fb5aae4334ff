"""The questions that `init` asks in a terminal, each only if no flag has answered it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from liftbench.benchmarks import BENCHMARKS
from liftbench.config.servers import is_web_address, server_keys
from liftbench.core.errors import UsageError, suggest
from liftbench.core.text import printable
from liftbench.features.starter import choices
from liftbench.features.starter.experiment import ModelChoice
from liftbench.models.names import split_name


def _pick(question: str, options: Sequence[str]) -> int:
    """Asks the user to choose an option, by default the first, and returns its index."""
    click.echo(question)
    for number, option in enumerate(options, 1):
        click.echo(f"  {number}. {' '.join(printable(option).split())}")
    chosen: int = click.prompt("Choose", default=1, type=click.IntRange(1, len(options)))
    return chosen - 1


def _short(path: Path) -> str:
    for folder, prefix in ((Path.cwd(), ""), (Path.home(), "~/")):
        if path.is_relative_to(folder):
            return f"{prefix}{path.relative_to(folder)}"
    return str(path)


def server(notes: list[str]) -> tuple[dict[str, dict[str, Any]], Path]:
    """Asks which server to test. Returns its keys by its name, and the folder it starts in."""
    # Their arguments may hold secrets, so only their names are shown.
    if known := choices.known_servers():
        options = [f"{each.name}, from {_short(each.file)}" for each in known]
        if (number := _pick("Which server do you want to test?", [*options, "Another"])) < len(
            known
        ):
            notes += known[number].notes
            return {known[number].name: known[number].keys}, known[number].project

    def keys_of(line: str) -> dict[str, Any]:
        try:
            return server_keys(
                {"url" if re.match(r"\s*https?://", line) else "server": line}, "init"
            )
        except UsageError as error:
            raise click.UsageError(str(error)) from None

    keys = click.prompt("The server's command, or its URL", value_proc=keys_of)
    return {"mine": keys}, Path.cwd()


def model(environ: Mapping[str, str]) -> ModelChoice:
    found = {each: f"with {key}" for each, key in choices.models_with_a_key(environ).items()}
    local = {each: f"at {each.base_url}" for each in choices.local_models()}
    if len(found) == 1 and not local:
        ((only, how),) = found.items()
        click.echo(f"The model is {only.name}, {how}.")
        return only
    if offered := list(found | local):
        options = [f"{each.name}, {(found | local)[each]}" for each in offered]
        if (number := _pick("Which model should do the tasks?", [*options, "Another"])) < len(
            offered
        ):
            return offered[number]
    name = click.prompt("The model, as provider/name", "sonnet", value_proc=_checked_model)
    if not name.startswith("openai-compatible/"):
        return ModelChoice(name)
    return ModelChoice(name, click.prompt("Its base URL", value_proc=_checked_address))


def _checked_model(name: str) -> str:
    try:
        split_name(name.strip(), None, has_base_url=False)
    except UsageError as error:
        raise click.UsageError(str(error)) from None
    return name.strip()


def _checked_address(url: str) -> str:
    if not is_web_address(url):
        raise click.UsageError("an address starts with http:// or https://")
    return url.strip()


def tasks(data: Sequence[Path]) -> Path | str | None:
    """Returns the state to generate tasks from, or a benchmark, or None to generate without state."""
    options = [f"Generate them from {_short(path)}; each trial gets a copy of it" for path in data]
    options += ["Generate questions through the server's tools that only read"]
    options += ["Use a benchmark: a file of my own, or a public one"]
    number = _pick("Where should the tasks come from?", options)
    if number <= len(data):
        return [*data, None][number]
    benchmark: str = click.prompt("Its file, or its name", value_proc=_checked_benchmark)
    return benchmark


def _checked_benchmark(name: str) -> str:
    if not (Path(name := name.strip()).exists() or name.lower() in BENCHMARKS.names()):
        raise click.UsageError(
            f"there is no such file or benchmark; {suggest(name, BENCHMARKS.names())}"
        )
    return name
