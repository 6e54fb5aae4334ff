"""How a run shows itself in a program or a notebook: while it runs, and as a value."""

import io
import logging
import sys
import time
from html import escape
from typing import Any

from rich.console import Console

from liftbench.console.printing import console, show
from liftbench.console.session import Progress
from liftbench.core.plan import Plan
from liftbench.core.text import printable
from liftbench.core.trial import Run, Trial
from liftbench.reports import terminal
from liftbench.reports.decision import decision_line
from liftbench.reports.record import RunRecord
from liftbench.reports.report import Report
from liftbench.reports.warnings import warnings_of
from liftbench.reports.wording import headlines

_SECONDS_BETWEEN_UPDATES = 0.25
_COLUMNS = 110
_FRAME = '<pre style="white-space: pre-wrap; line-height: 1.25">{code}</pre>'


def as_text(run: Run) -> str:
    record = RunRecord(run)
    return str(decision_line(record) or " ".join(headlines(record)))


def as_html(run: Run) -> str:
    """The terminal's report. It has no script or style sheet, which a notebook would remove."""
    page = Console(
        file=io.StringIO(), record=True, width=_COLUMNS, highlight=False, force_jupyter=False
    )
    show(terminal.show_result(RunRecord(run)), page)
    return page.export_html(inline_styles=True, code_format=_FRAME)


class TextProgress(Progress):
    def approves(self, plan: Plan) -> bool:
        self.begin(plan.to_run)
        return True


class NotebookProgress(TextProgress):
    def __init__(self) -> None:
        super().__init__(Console(quiet=True, force_jupyter=False), verbose=0)
        self._drawn = 0.0
        display = sys.modules["IPython.display"].display
        self._output = display(self._html("Checking the experiment"), raw=True, display_id=True)
        self.callback(lambda: self._draw(self.status()))

    def _html(self, status: str) -> dict[str, Any]:
        bar = f'<progress value="{self.done}" max="{self.total or 1}"></progress>'
        return {"text/html": f"{bar} {escape(status)}", "text/plain": status}

    def _draw(self, status: str) -> None:
        self._drawn = time.monotonic()
        self._output.update(self._html(status), raw=True)

    def say(self, line: str) -> None:
        self._draw(line)

    def started(self) -> None:
        super().started()
        self._draw_if_due()

    def ended(self, trial: Trial | None, spent_usd: float | None) -> None:
        super().ended(trial, spent_usd)
        self._draw_if_due()

    def _draw_if_due(self) -> None:
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN_UPDATES:
            self._draw(self.status())


def progress_for(is_wanted: bool | None) -> Progress:
    """By default, progress is shown in a notebook and in a terminal, but not in a log."""
    if _is_notebook() and is_wanted is not False:
        return NotebookProgress()
    on = console(stderr=True)
    if is_wanted or (is_wanted is None and on.is_interactive):
        return TextProgress(on, verbose=0)
    return Progress(Console(quiet=True, force_jupyter=False), verbose=0)


def log_warnings(report: Report) -> None:
    """Logs the report's warnings, except in a notebook, which shows the whole report.

    A program would otherwise not hear of a task that was set aside.
    """
    for line in () if _is_notebook() else warnings_of(report):
        logging.getLogger("liftbench").warning("%s", printable(line))


def _is_notebook() -> bool:
    shell = "IPython.display" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")
