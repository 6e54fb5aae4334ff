"""Shows a run as one self-contained page. docs/reports.md describes it."""

from typing import Any

from liftbench.reports.html import differences, overview
from liftbench.reports.html.details import pack_details
from liftbench.reports.html.grid import Grid
from liftbench.reports.html.pages import render
from liftbench.reports.html.tradeoff import tradeoff
from liftbench.reports.record import RunRecord
from liftbench.reports.report import Report
from liftbench.reports.warnings import warnings_of


def html_report(record: RunRecord, **frame: Any) -> bytes:
    grid = Grid(record)
    packs, places = pack_details(record, grid)
    return run_page(record, grid, {"places": places}, packs=packs, **frame)


def run_page(report: Report, grid: Grid, source: dict[str, Any], **frame: Any) -> bytes:
    """Renders a run's HTML page.

    `source` tells the page's script where a task's details are. `frame` goes to the template.
    """
    return render(
        "report.html",
        report=report,
        run=report.run,
        verdict=overview.verdict(report),
        warnings=warnings_of(report),
        alone=overview.alone(report),
        tradeoff=tradeoff(report),
        setups=differences.setups(report),
        figures=overview.figures(report),
        address_of=overview.address_of,
        grid=grid,
        data={**grid.as_data(), **source},
        **frame,
    )
