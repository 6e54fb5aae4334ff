"""The results file that `-o` writes."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic_core import to_json

from liftbench.reports import extensions
from liftbench.reports.decision import decision_line
from liftbench.reports.gates import NO_GATES, GateResults
from liftbench.reports.no_change import tallies_by_outcome
from liftbench.reports.report import Report
from liftbench.reports.warnings import warnings_of
from liftbench.reports.wording import headlines

FORMAT = 1
_BATCH = 500


def checks_section(checks: GateResults) -> dict[str, Any]:
    given = {"gates": checks.outcomes, "regressions": checks.changes}
    return {key: value for key, value in given.items() if value}


def results_json(report: Report, checks: GateResults = NO_GATES) -> bytes:
    return b"".join(results_pieces(report, checks))


def results_pieces(report: Report, checks: GateResults = NO_GATES) -> Iterator[bytes]:
    """Yields a few tasks or trials at a time: the whole file would need more memory than the run did."""
    results = _results(report, checks)
    long = {key: iter(results.pop(key)) for key in ("tasks", "trials") if key in results}
    yield from _pieces(results | long, b"\n")
    yield b"\n"


def _pieces(value: object, line: bytes) -> Iterator[bytes]:
    """The value as indented JSON. `line` is a line break, with the indent that the value has."""
    if isinstance(value, Iterator):
        yield b"["
        yield from _in_batches(value, list, line)
        yield line + b"]"
    elif isinstance(value, dict) and len(value) > _BATCH:
        yield b"{"
        yield from _in_batches(iter(value.items()), dict, line)
        yield line + b"}"
    elif isinstance(value, dict) and value and all(isinstance(key, str) for key in value):
        for number, (key, item) in enumerate(value.items()):
            yield (b"," if number else b"{") + line + b" " + to_json(key) + b": "
            yield from _pieces(item, line + b" ")
        yield line + b"}"
    else:
        yield indented_json(value).replace(b"\n", line)


def _in_batches(items: Iterator[Any], container: type, line: bytes) -> Iterator[bytes]:
    comma = b""
    while batch := container(islice(items, _BATCH)):
        without_brackets = indented_json(batch)[1:-2]
        yield comma + without_brackets.replace(b"\n", line)
        comma = b","


def indented_json(value: object) -> bytes:
    return to_json(value, indent=1, inf_nan_mode="null")


def _results(report: Report, checks: GateResults) -> dict[str, Any]:
    run = report.run
    return {
        "format": FORMAT,
        "headline": " ".join(map(str, filter(None, [decision_line(report), *headlines(report)]))),
        "metadata": {
            "run": run.id,
            **run.metadata,
            "attempts": run.attempts,
            "margin": run.margin,
            "planned": run.planned,
            "stopped": run.stopped,
            "stopped_detail": run.stopped_detail,
            "started": run.started,
            "run_warnings": run.warnings,
            "spent_usd": run.spent_usd,
            **extensions.results_metadata(report),
        },
        "arms": report.arms,
        **({"by_expected_outcome": split} if (split := tallies_by_outcome(report)) else {}),
        "comparisons": report.comparisons,
        "next_step": report.next_step,
        **({"early_stopping": report.savings} if report.savings else {}),
        "leaderboard": report.leaderboard,
        "warnings": warnings_of(report),
        **checks_section(checks),
        **extensions.results_sections(report),
        "trials": run.trials,
    }
