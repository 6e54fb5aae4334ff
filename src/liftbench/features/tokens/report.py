"""Shows the figures of `liftbench tokens` in a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from liftbench.core.text import count
from liftbench.features.tokens.measuring import HEADLINE, Figures
from liftbench.reports.layout import table, text, warning
from liftbench.reports.wording import percent


def show_costs(figures: Figures) -> Iterator[RenderableType]:
    renderings = {HEADLINE: figures, **figures["renderings"]}
    if figures["scenarios"]:
        total = figures["aggregates"]["all"]
        yield text(
            f"In {count(total['scenarios'], 'scenario')}, Markdown takes {_change(total)} tokens "
            f"for the whole results, and {_change(total['text'])} for their text.",
            "bold",
        )
        yield from (text(""), _markdown(figures), text(""), _renderings(renderings), text(""))
    if definitions := figures["definitions"]:
        if not figures["scenarios"] and not figures["errors"]:
            yield from (_definitions(definitions), text(""))
        tools = count(len(definitions["tools"]), "tool definition")
        extra = " and the server's instructions" if definitions["instructions_tokens"] else ""
        yield text(
            f"Each request carries {count(definitions['tokens'], 'token')} for {tools}{extra}."
        )
    yield text(f"Tokenizer: {figures['tokenizer']}. Captured {figures['captured_at']}.", "dim")
    yield from (text(line, "dim") for line in _notes(figures["scenarios"]))
    yield from map(warning, [*_problems(renderings), *figures["warnings"]])
    for each in figures["errors"]:
        yield text(f"Not measured: {each['scenario']}: {each['error']}", "red")


def _change(saving: Figures) -> str:
    saved = saving["tokens_saved_percent"]
    return f"{abs(saved):.1f}% {'more' if saved < 0 else 'fewer'}"


def _saved(saving: Figures) -> str:
    return f"{saving['tokens_saved_percent']:.1f}%"


def _groups(figures: Figures) -> Iterator[tuple[str, Figures]]:
    """Each row's label and its savings: scenarios first, then their sums."""
    for each in figures["scenarios"]:
        yield each["scenario"], {**each, **each["response"]}
    sums = figures["aggregates"]
    for label, each in (*sums["by_tool"].items(), *sums["by_sweep"].items()):
        if each["scenarios"] > 1:
            yield f"all of {label}", each
    yield from (("all converted", sums["converted"]), ("all", sums["all"]))


def _markdown(figures: Figures) -> Table:
    rows = [
        [
            label,
            f"{each['json_tokens']:,}",
            f"{each['markdown_tokens']:,}",
            _saved(each),
            f"{each['bytes_saved_percent']:.1f}%",
            _break_even(each),
        ]
        for label, each in _groups(figures)
    ]
    return table(
        ["Whole result", "As sent", "Markdown", "Saved", "Bytes saved", "Break-even"], rows
    )


def _break_even(each: Figures) -> str:
    if "converted" not in each:
        return ""
    if not each["converted"]:
        return "unchanged"
    if each["break_even_rows"]:
        return count(each["break_even_rows"], "row")
    return (
        f"over {count(each['rows'], 'row')}"
        if each["rows"] and each["text"]["tokens_saved"] <= 0
        else "-"
    )


def _renderings(renderings: dict[str, Figures]) -> Table:
    columns = [dict(_groups(figures)) for figures in renderings.values()]
    rows = [
        [label, f"{each['text']['json_tokens']:,}", *(_saved(c[label]["text"]) for c in columns)]
        for label, each in columns[0].items()
        if label != "all converted"  # Each rendering converts other scenarios.
    ]
    return table(["Saved on the text", "As sent", *renderings], rows)


def _definitions(definitions: Figures) -> Table:
    rows = [
        [
            tool["tool"],
            f"{tool['tokens']:,}",
            f"{tool['description_tokens']:,}",
            f"{tool['bytes']:,}",
            percent(tool["tokens"] / max(1, definitions["tokens"])),
        ]
        for tool in definitions["tools"]
    ]
    return table(["Definition", "Tokens", "In its description", "Bytes", "Share"], rows)


def _problems(renderings: dict[str, Figures]) -> Iterator[str]:
    for name, figures in renderings.items():
        for each in figures["scenarios"]:
            if each["problem"]:
                yield f"{name} left {each['scenario']} as sent, because {each['problem']}"


def _notes(scenarios: list[Figures]) -> Iterator[str]:
    if structured := sum(each["structured_content_tokens"] for each in scenarios):
        yield f"The whole results include {count(structured, 'token')} of structuredContent."
    if binary := sum(each["binary_bytes"] for each in scenarios):
        yield f"{count(binary, 'byte')} of images and other binary data are not counted."
