"""The page's summary of the whole run, with the same words and figures as the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import urlencode

from rich.table import Table
from rich.text import Text

from liftbench import analysis
from liftbench.core.comparison import Entry
from liftbench.core.text import printable
from liftbench.reports import terminal
from liftbench.reports.decision import decision_line
from liftbench.reports.layout import contents_of, warning
from liftbench.reports.leads import Example, show_leads
from liftbench.reports.report import Report
from liftbench.reports.treatments import differences_in, show_differences
from liftbench.reports.warnings import warnings_of
from liftbench.reports.wording import headlines, stopping_notes


@dataclass(frozen=True)
class Headline:
    kind: str | None
    """The decision's choice. None if there is nothing to decide."""
    claim: str
    evidence: str
    sentences: Sequence[str]
    """The verdicts behind the decision."""
    advice: str = ""
    command: str | None = None


@dataclass(frozen=True)
class FigureTable:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_number: Sequence[bool]


@dataclass(frozen=True)
class FigureNote:
    text: str
    is_title: bool
    begins_paragraph: bool


def verdict(report: Report) -> Headline:
    if report.search_note:
        return Headline(None, "A search step: ", report.search_note, ())
    lines = headlines(report)
    if not (line := decision_line(report)):
        return Headline(None, lines[0], "", lines[1:])
    return Headline(line.choice, f"{line.claim}: ", line.reason, lines, line.advice, line.command)


def alone(report: Report) -> Entry | None:
    """The only arm's means and interval, as a leaderboard would give them."""
    if len(report.run.arms) > 1 or not report.is_graded or report.search_note:
        return None
    return next(iter(analysis.leaderboard(report.run).entries), None)


def figures(report: Report) -> list[FigureTable | FigureNote]:
    """The terminal's tables and notes, less those that the page shows elsewhere.

    Reusing them means that the page and the terminal cannot disagree.
    """
    differences = list(show_differences(report.label(report.run.arms[0]), differences_in(report)))
    shown_above = {
        *map(printable, [str(decision_line(report)), *headlines(report), *stopping_notes(report)]),
        *(str(warning(each)) for each in warnings_of(report)),
        *map(str, show_leads(report.leads)),
        *(each.plain for each in differences if isinstance(each, Text)),
    }
    tables_above = [contents_of(each) for each in differences if isinstance(each, Table)]
    parts: list[FigureTable | FigureNote] = []
    for before, part in pairwise([Text(), *terminal.show_result(report)]):
        if isinstance(part, Table):
            table = FigureTable(*(contents := contents_of(part)))
            # The page has its own, fuller table of failures.
            if "Failed by" not in table.headers and contents not in tables_above:
                parts.append(table)
        elif isinstance(part, Text) and part.plain and part.plain not in shown_above:
            parts.append(FigureNote(part.plain, part.style == "bold", begins_paragraph=not before))
    return parts


def address_of(example: Example) -> str:
    """The URL fragment that opens an example's trials. `address.js` describes the keys."""
    trials = [f"{example.arm}/{example.attempt}"]
    if example.other_arm is not None:
        trials.insert(0, f"{example.other_arm}/{example.other_attempt}")
    given = {
        "task": example.task,
        **dict(zip(("left", "right"), trials, strict=False)),
        "parts": example.parts_at,
        "seen": example.seen_at,
    }
    return f"#{urlencode({key: each for key, each in given.items() if each}, errors='replace')}"
