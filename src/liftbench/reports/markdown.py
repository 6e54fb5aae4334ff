"""The result as Markdown to send to a team. It fits a pull request's comment."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from html import escape as html_escape
from io import StringIO
from itertools import chain, compress, zip_longest

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from liftbench.core.text import count, printable, shorten
from liftbench.core.trial import Trial
from liftbench.reports import extensions, leads, terminal
from liftbench.reports import wording as say
from liftbench.reports.decision import decision_line
from liftbench.reports.gates import NO_GATES, GateResults
from liftbench.reports.layout import Diff, contents_of
from liftbench.reports.regressions import change_decision, leading_decision, report_lines
from liftbench.reports.report import Report
from liftbench.reports.setups import further_differences, origin_sentence, setups_table
from liftbench.reports.task_outcomes import lists_of_tests, task_name, task_rows
from liftbench.reports.treatments import show_differences
from liftbench.reports.warnings import warnings_of

MAX_BYTES = 60_000
"""GitHub takes 65,536 characters in a comment."""
_MAX_TABLE_BYTES = 20_000
_MAX_LISTED = 30
_MAX_CELL = 200
_MAX_ITEM = 600
_MAX_EXAMPLES = 6
_MAX_EXAMPLE_CHARACTERS = 4_000
_MAX_MESSAGE_CHARACTERS = 600
_OF_STATE = ("wrong_state", "wrong_calls")
_MARKUP = re.compile(
    r"[\\`*\[\]<>&|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+#](?![^-# ])|#$"
)
_OWN_CODE = r"liftbench [a-z]+|--[a-z-]+|[a-z]+(?:_[a-z]+)+|prices:|isError|tools|render|effort"
_ANYTIME = " The intervals are anytime-valid: they allow for looking after every task."
_HOW_TO_READ = (
    "The verdict and its interval are about the lift: an arm's rate minus the control's, in points. "
    "Wins and losses count the tasks on which it did better and worse."
)


def without_mentions(text: str) -> str:
    """Breaks up @name and #12, which services would link even if they were escaped."""
    return re.sub(r"(?i)@|(?:#|\bGH-)(?=\d)", "\\g<0>\u200b", text)


def escape(text: str) -> str:
    line = _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
    return without_mentions(re.sub(r"^(\d+)([.)](?: |$))", r"\1\\\2", line))


def _prose(text: str) -> str:
    """Escapes text for Markdown, but keeps the backticks around liftbench's commands and keys."""
    return re.sub(rf"(?<!\\)\\`({_OWN_CODE})\\`", r"`\1`", escape(text))


def markdown_report(report: Report, checks: GateResults = NO_GATES) -> bytes:
    """The report as Markdown, made of the terminal's sentences and tables so that the two agree."""
    warnings = warnings_of(report)
    further = list(map(_block, terminal.further_tables(report)))
    return _document(
        [
            *_opening(report, checks),
            *_checks(checks),
            *(f"> **Warning:** {_prose(each)}" for each in warnings[:_MAX_LISTED]),
            *[f"> And {len(warnings) - _MAX_LISTED} more warnings."]
            * (len(warnings) > _MAX_LISTED),
            *_section("Results", _results(report)),
            *_section(leads.TITLE, _leads(report.leads)),
            *_section("What was run", _setups(report)),
            "### Details",
            *map(_block, extensions.terminal_sections(report)),
            _folded("More figures", further),
            *_tasks(report),
            *_failed_examples(report),
        ]
    )


def _opening(report: Report, checks: GateResults) -> Iterator[str]:
    title = f"## liftbench: {escape(report.run.metadata['benchmark'])}"
    # The tables set several arms side by side, so the best one's figures belong there too.
    decision = (
        decision_line(report, has_figures=False)
        if len(report.comparisons) > 1
        else leading_decision(report, checks.changes)
    )
    yield title + (f" · {escape(decision.claim)}" if decision else "")
    if decision:
        command = f" {_inline_code(decision.command)}" if decision.command else ""
        yield f"**{escape(str(replace(decision, command=None)))}**{command}"
    if not report.comparisons:
        first, *rest = map(escape, say.headlines(report))
        yield from (first if decision else f"**{first}**", *rest)
        return
    # The tables hold the verdicts' figures, so only what they cannot show is said in words.
    invalid = [each for each in report.comparisons if each.verdict == "invalid"]
    if len(report.comparisons) > 1:
        yield from (escape(say.no_verdict(report, each)) for each in invalid[:_MAX_LISTED])
    yield from map(escape, [*say.head_to_head(report), *say.origin_of_tasks(report)])


def _results(report: Report) -> Iterator[str]:
    if report.is_graded:
        said = set() if report.comparisons else {say.measure(report)}
        if not (report.comparisons or report.has_partial_credit):
            said |= {"Passed", "Failed"}
        if board := report.leaderboard:
            yield from map(_block, terminal.show_leaderboard(report, board))
            if board.entries and not board.tasks_left_out:
                said |= {say.measure(report), *terminal.PER_TRIAL_HEADERS}
                said |= set() if board.unranked else {"Cost"}
        yield _without_columns(terminal.arms_table(report), said)
        first, *others = (terminal.lifts_table(report, each) for each in say.scopes_shown(report))
        lift, price = _in_the_decision(report)
        yield _without_columns(first, lift)
        yield from (_without_columns(each, ("Lift", "Wins", "Losses")) for each in others)
        yield _without_columns(terminal.ratios_table(report, known=price), ())
        if report.comparisons:
            yield _HOW_TO_READ + _ANYTIME * bool(report.savings)
    yield from map(escape, terminal.notes_on(report))


def _in_the_decision(report: Report) -> tuple[list[str], str | None]:
    """The names of the lift's and the price's columns, if the decision line has their figures.

    That is so only for a run with a single comparison.
    """
    if len(report.comparisons) != 1:
        return [], None
    (only,) = report.comparisons
    is_cut_short = only.decision.choice == "undecided" and not report.run.is_finished
    if is_cut_short or only.verdict == "invalid":
        return [], None
    lift = ["Lift"] * (only.decision.because in ("better", "worse"))
    return lift, "Cost" if only.priced_in == "money" else "Tokens"


def _leads(found: leads.Leads) -> Iterator[str]:
    for number, lead in enumerate(found.shown, 1):
        points = [f"Try: {lead.advice}", *(f"See: {each}." for each in lead.examples[:1])]
        yield "\n".join(
            [f"{number}. {escape(lead.summary)}", *(f"   - {_prose(p)}" for p in points)]
        )
    if found.shown:
        yield _prose(found.caveat)


def _setups(report: Report) -> Iterator[str]:
    yield escape(f"{terminal.run_line(report.run)} {origin_sentence(report.run)}")
    yield _without_columns(setups_table(report), ())
    control = report.label(report.run.arms[0])
    yield from map(_block, show_differences(control, further_differences(report)))


def _section(title: str, blocks: Iterable[str]) -> list[str]:
    kept = list(filter(None, blocks))
    return [f"### {title}", *kept] if kept else []


def _folded(summary: str, blocks: Sequence[str]) -> str:
    """The blocks in a collapsed <details> element. `summary` is HTML.

    The result is one block, so that it is kept or left out whole.
    """
    parts = [f"<details><summary>{summary}</summary>", *blocks, "</details>"]
    return "\n\n".join(parts) if blocks else ""


def _without_columns(grid: Table | None, left_out: Collection[str]) -> str:
    """The table as Markdown, without the columns in `left_out` and those that have no figure."""
    if grid is None:
        return ""
    headers, rows, right = contents_of(grid)
    kept = [
        header not in left_out and any(row[place].strip() != "-" for row in rows)
        for place, header in enumerate(headers)
    ]
    cells = [list(compress(row, kept)) for row in rows]
    return _table(list(compress(headers, kept)), cells, list(compress(right, kept)))


def markdown_changes(checks: GateResults) -> bytes:
    assert checks.changes
    title = f"## liftbench: {escape(checks.changes.after)} against {escape(checks.changes.before)}"
    decision = change_decision(checks.changes)
    lines = [f"{title} · {escape(decision.claim)}", f"**{escape(str(decision))}**"]
    return _document([*lines, *_checks(checks)])


def _document(blocks: Iterable[str]) -> bytes:
    kept, room, is_cut = [], MAX_BYTES - 100, False
    for block in (each.encode() for each in blocks if each):
        if len(block) + 2 <= room:
            kept.append(block)
            room -= len(block) + 2
        else:
            is_cut = True
    note = b"Some parts are left out, to fit a comment. `liftbench report` shows them."
    return b"\n\n".join([*kept, *[note] * is_cut]) + b"\n"


def _checks(checks: GateResults) -> Iterator[str]:
    lines = [(outcome.passed, escape(str(outcome))) for outcome in checks.outcomes]
    yield "\n".join(f"- {line}" if passed else f"- **{line}**" for passed, line in lines)
    if checks.changes:
        yield _verbatim("\n".join(report_lines(checks.changes, _MAX_LISTED)))
        yield from (f"> **Warning:** {escape(each)}" for each in checks.changes.warnings)


def _inline_code(text: str) -> str:
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks}{' '.join(printable(text).splitlines())}{ticks}"


def _verbatim(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _block(part: RenderableType) -> str:
    if isinstance(part, Text) and part.plain.startswith("  "):  # It belongs to the line above.
        return f"- {escape(part.plain)}"
    if isinstance(part, Text):
        return f"**{escape(part.plain)}**" if part.style == "bold" else escape(part.plain)
    if isinstance(part, Table):
        return _without_columns(part, ())
    if isinstance(part, Diff):
        return _verbatim(part.lines, "diff")
    console = Console(file=(drawn := StringIO()), width=100, color_system=None)
    console.print(part)
    return _verbatim(drawn.getvalue().rstrip())


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(escape(cell[:_MAX_CELL]) for cell in cells) + " |"

    lines = [line(headers), "|" + "|".join("--:" if each else "---" for each in right) + "|"]
    room = _MAX_TABLE_BYTES
    for number, row in enumerate(rows):
        if (room := room - len(line(row).encode())) < 0:
            return "\n".join([*lines, "", f"And {len(rows) - number:,} more."])
        lines.append(line(row))
    return "\n".join(lines)


def _tasks(report: Report) -> Iterator[str]:
    for title, lines in lists_of_tests(report).items():
        items = [f"- {escape(line[:_MAX_ITEM])}" for line in lines[:_MAX_LISTED]]
        items += [f"- And {len(lines) - _MAX_LISTED:,} more."] * (len(lines) > _MAX_LISTED)
        yield "\n".join([f"**{title}**", "", *items])
    rows, headers = task_rows(report), ["Task", *map(report.label, report.run.arms)]
    yield _folded(count(len(rows), "task"), [_table(headers, rows, [False] * len(headers))])


def _failed_examples(report: Report) -> Iterator[str]:
    """A few failed trials with their details and transcripts, taken from each arm in turn.

    A reason alone says little about a wrong state or a conversation.
    """
    firsts = (
        {t.task: t for t in reversed(trials) if _is_worth_showing(t)}.values()
        for trials in report.trials.values()
    )
    in_order = (sorted(each, key=lambda trial: trial.task) for each in firsts)
    examples = [trial for trial in chain(*zip_longest(*in_order)) if trial]
    for trial in examples[:_MAX_EXAMPLES]:
        title = (
            f"{task_name(report, trial.task)} failed in {report.named(trial.arm)}: {trial.reason}"
        )
        summary = html_escape(without_mentions(" ".join(printable(title).split())), quote=False)
        parts = filter(None, [trial.detail, _transcript(trial)])
        yield _folded(summary, [_verbatim(shorten(p, _MAX_EXAMPLE_CHARACTERS)) for p in parts])
    if more := len(examples[_MAX_EXAMPLES:]):
        yield f"The HTML report shows these, and {count(more, 'other such failure')}."


def _is_worth_showing(trial: Trial) -> bool:
    return trial.status == "failed" and bool(trial.conversation or trial.reason in _OF_STATE)


def _transcript(trial: Trial) -> str:
    """The conversation as text. Further lines are indented, so no message can pass for another."""
    lines = (
        f"{each.role.capitalize()}: {shorten(each.text.strip(), _MAX_MESSAGE_CHARACTERS)}"
        for each in trial.conversation
    )
    return "\n".join(line.replace("\n", "\n    ") for line in lines)
