"""What features add to reports. A feature's module is imported only when its entry is used.

Each entry names a function in `liftbench.features`, as `module:function`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from liftbench.core.registry import feature
from liftbench.core.trial import Run
from liftbench.reports.report import Report

# Each takes a Report, and gives nothing for a run that did not use its feature.
_TERMINAL_SECTIONS = ("suites.report:show_suite", "profile.report:show_profile")
_RESULTS_SECTIONS = (
    "profile.report:profile_section",
    "suites.report:suite_section",
    "compat.mcpbr_results:sections",
)
_RESULTS_METADATA = ("compat.mcpbr_results:metadata",)
LEADS = "explanation.leads:leads_for_report"
"""It takes a RunRecord, and gives its strongest Leads."""
# Each takes a Run. Its flag is declared in console/outputs.py.
_FORMATS = {"mcp_eval": "suites.report:mcp_eval_json"}
# Each takes a file's JSON and its path, and gives a Run, or None if the file is not its tool's.
_RESULTS_READERS = ("compat.mcpbr_reading:read_run",)


def terminal_sections(report: Report) -> Iterator[RenderableType]:
    """The sections that features add to the terminal report, and so to Markdown and HTML too."""
    for name in _TERMINAL_SECTIONS:
        yield from feature(name)(report)


def results_sections(report: Report) -> dict[str, Any]:
    return {k: v for name in _RESULTS_SECTIONS for k, v in feature(name)(report).items()}


def results_metadata(report: Report) -> dict[str, Any]:
    return {k: v for name in _RESULTS_METADATA for k, v in feature(name)(report).items()}


def render_format(name: str, run: Run) -> bytes:
    return bytes(feature(_FORMATS[name])(run))


def read_foreign_results(data: Any, path: Path) -> Run | None:
    return next(filter(None, (feature(name)(data, path) for name in _RESULTS_READERS)), None)
