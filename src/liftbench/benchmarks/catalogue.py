"""What `liftbench benchmarks` says about a benchmark, and the same for all as a page of the docs."""

import json
from collections.abc import Iterator, Mapping

from liftbench.benchmarks import BENCHMARKS
from liftbench.tasks import Benchmark, remote

_INTRODUCTION = """\
# Catalogue

`liftbench benchmarks NAME` shows one of these, and `liftbench benchmarks --markdown` writes this page.
[Public benchmarks](benchmarks.md) says how to run them. "Checked" gives the evidence that a grader is right, and
[What has been tried](tested.md#benchmarks) gives its limits."""
_FEWEST_SHARED = 3


def source_of(benchmark: Benchmark) -> str:
    """The benchmark's dataset, in a form that is short enough for a list."""
    if "://" in benchmark.dataset:
        return "/".join(benchmark.dataset.split("/")[2:5]).partition("#")[0]
    return benchmark.dataset.partition("@")[0] or "your own copy"


def facts(benchmark: Benchmark) -> dict[str, list[str]]:
    card = benchmark.card
    found = {
        "Makers": [card.makers] if card else [],
        "Source": [_source(benchmark)],
        "Size": [card.size] if card else [],
        "Metric": [card.metric] if card else [],
        "Licence": [card.licence] if card else [],
        "Needs": list(card.needs) if card else [],
        "Checked": [card.checked] if card else [],
        "Filters": [", ".join(f"`filter_{kind}`" for kind in benchmark.filters)],
        "Options": list(_options(benchmark)),
        "Departures": list(card.departures) if card else [],
    }
    return {label: items for label, items in found.items() if any(items)}


def _source(benchmark: Benchmark) -> str:
    if not benchmark.dataset:
        return "Your own copy, named in `dataset`"
    on_hub = not benchmark.dataset.startswith(remote.PREFIXES)
    return f"`{benchmark.dataset}`{' on the Hugging Face hub' * on_hub}"


def _options(benchmark: Benchmark) -> Iterator[str]:
    for name, field in benchmark.options.model_fields.items() if benchmark.options else ():
        default = field.get_default(call_default_factory=True)
        shown = default if isinstance(default, str) else json.dumps(default, default=str)
        usual = "required" if field.is_required() else f"default `{shown}`"
        usual = "unset by default" if default in (None, "", [], {}, ()) else usual
        yield f"`{name}` ({usual}). {field.description or ''}".strip()


def page() -> str:
    found = {name: BENCHMARKS[name] for name in BENCHMARKS.names() if BENCHMARKS.is_built_in(name)}
    lines = [_INTRODUCTION, "", "| Name | Tasks |", "|---|---|"]
    lines += [f"| [`{name}`](#{name}) | {each.summary} |" for name, each in found.items()]
    earlier: dict[str, dict[str, list[str]]] = {}
    for name, benchmark in found.items():
        lines += ["", f"## {name}", ""]
        earlier[name] = facts(benchmark)
        for label in earlier[name]:
            items = _without_repeats(name, label, earlier)
            if len(items) == 1:
                lines.append(f"- **{label}:** {items[0]}")
            else:
                lines += [f"- **{label}:**", *(f"  - {item}" for item in items)]
    return "\n".join(lines) + "\n"


def _without_repeats(name: str, label: str, cards: Mapping[str, dict[str, list[str]]]) -> list[str]:
    """A card's list, with a link in place of its start if that is another card's whole list."""
    own = cards[name][label]
    others = {other: card.get(label, []) for other, card in cards.items() if other != name}
    for other, items in sorted(others.items(), key=lambda pair: -len(pair[1])):
        if len(items) >= _FEWEST_SHARED and own[: len(items)] == items:
            return [f"As for [`{other}`](#{other}).", *own[len(items) :]]
    return own
