"""What a notice says, and how it is cut to a service's size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from liftbench.core.text import count, printable
from liftbench.reports.gates import GateResults
from liftbench.reports.layout import listed
from liftbench.reports.regressions import count_sentence, noise_sentence
from liftbench.reports.report import Report
from liftbench.reports.warnings import warnings_of
from liftbench.reports.wording import headlines, money

_MAX_LINE = 500


@dataclass(frozen=True)
class Notice:
    title: str
    lines: tuple[str, ...]
    """The most important come first."""
    is_good: bool

    def body(self, limit: int, escape: Callable[[str], str]) -> str:
        """Keeps as many whole lines as fit."""
        kept: list[str] = []
        room = limit - len("\n…")
        for line in self.lines:
            line = fit(line, min(_MAX_LINE, room if not kept else _MAX_LINE), escape)
            if (room := room - _size(line) - bool(kept)) < 0:
                return "\n".join([*kept, "…"])
            kept.append(line)
        return "\n".join(kept)


def fit(text: str, limit: int, escape: Callable[[str], str]) -> str:
    """Cuts the text before escaping it, so that no escape sequence is cut in half."""
    line = " ".join(printable(text).split())
    if _size(escape(line)) <= limit:
        return escape(line)
    line = line[:limit]
    while line and (over := _size(escape(line)) + 1 - limit) > 0:
        line = line[: -max(1, over // 8)]
    return escape(line) + "…"


def _size(text: str) -> int:
    """Some services count an emoji as two."""
    return len(text.encode("utf-16-le")) // 2


def notice_of(report: Report, checks: GateResults, exit_code: int) -> Notice:
    changes = checks.changes.arms if checks.changes else ()
    regressed = sum(len(change.regressions) for change in changes)
    hurts = any(each.verdict == "hurts" for each in report.comparisons)
    if exit_code not in (0, 1):
        state = "the run is incomplete or cannot be trusted"
    elif regressed:
        state = f"Regression Alert: {count(regressed, 'task')} regressed"
    elif not checks.passed:
        state = "a gate failed"
    elif changes:
        improved = sum(len(change.improvements) for change in changes)
        state = f"No Regressions: {count(improved, 'improvement')}"
    else:
        state = "an arm hurts" if hurts else "the run has ended"
    title = f"liftbench: {state} ({report.run.metadata['benchmark']})"
    return Notice(title, tuple(_lines(report, checks)), not (exit_code or regressed or hurts))


def _lines(report: Report, checks: GateResults) -> Iterator[str]:
    yield from (str(outcome) for outcome in checks.outcomes if not outcome.passed)
    said = headlines(report)
    yield from said[:3]
    yield f"Run {report.run.id}. Spent: {money(report.run.spent_usd)}."
    for change in checks.changes.arms if checks.changes else ():
        yield f"{count_sentence(change)} {noise_sentence(change)}"
        for kind, tasks in (("Regressed", change.regressions), ("Improved", change.improvements)):
            if tasks:
                yield f"{kind}: {listed(list(tasks))}"
    yield from said[3:]
    differences = checks.changes.warnings if checks.changes else ()
    yield from (f"Warning: {each}" for each in (*warnings_of(report), *differences))
