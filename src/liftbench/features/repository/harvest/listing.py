"""A scan as text and as JSON."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from liftbench.core.text import count, encodable, printable
from liftbench.features.repository.harvest.history import Change
from liftbench.features.repository.harvest.scan import REASONS, Candidate, Scan

_FIRST_FEW = 20
_TITLE_WIDTH = 72


def columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The last column is a title. Rich would take seconds over a long history's rows."""
    table = [headers, *rows]
    widths = [max(len(row[number]) for row in table) for number in range(len(headers) - 1)]
    lines = ("  ".join([*map(str.ljust, row, widths), row[-1][:_TITLE_WIDTH]]) for row in table)
    return printable("\n".join(map(str.rstrip, lines)))


def scan_text(scan: Scan, *, whole: bool) -> str:
    shown = None if whole else _FIRST_FEW
    parts = []
    if scan.candidates:
        headers = ("Candidate", "Score", "Landed", "Style", "Files", "Lines", "Issue", "Title")
        parts.append(columns(headers, [_row(each) for each in scan.candidates[:shown]]))
    if rejected := scan.rejected[:shown]:
        rows = [(each.change.id, REASONS[each.reason], each.change.title) for each in rejected]
        parts.append(columns(("Rejected", "Why", "Title"), rows))
    total = count(len(scan.candidates) + len(scan.rejected), "change")
    summary = [
        f"{total}: {count(len(scan.candidates), 'candidate')}, {len(scan.rejected):,} rejected"
    ]
    reasons = Counter(each.reason for each in scan.rejected).most_common()
    summary += [f"{number:>7,}  {REASONS[reason]}" for reason, number in reasons]
    if shown and max(len(scan.candidates), len(scan.rejected)) > shown:
        summary.append(f"Each list shows its first {shown}; -v shows all.")
    if scan.candidates:
        summary.append(f"Next: liftbench task create {scan.candidates[0].change.id}")
    return "\n\n".join([*parts, "\n".join(summary)])


def scan_json(scan: Scan) -> str:
    candidates = [
        {
            **_facts(each.change),
            "score": each.score,
            "issues": each.issues,
            "source_files": list(map(encodable, each.source_files)),
            "test_files": list(map(encodable, each.test_files)),
            "source_lines": each.source_lines,
        }
        for each in scan.candidates
    ]
    rejected = [
        {**_facts(each.change), "reason": each.reason, "detail": REASONS[each.reason]}
        for each in scan.rejected
    ]
    return json.dumps({"candidates": candidates, "rejected": rejected, "warnings": scan.warnings})


def _row(candidate: Candidate) -> Sequence[str]:
    change = candidate.change
    return (
        change.id,
        str(candidate.score),
        _date(change),
        change.style,
        str(len(candidate.source_files)),
        "?" if candidate.source_lines is None else str(candidate.source_lines),
        "".join(candidate.issues[:1]),
        change.title,
    )


def _facts(change: Change) -> dict[str, Any]:
    return {
        "id": change.id,
        "pull_request": change.number,
        "title": change.title,
        "date": _date(change),
        "style": change.style,
        "base_commit": change.base_commit,
        "fix_commit": change.fix_commit,
    }


def _date(change: Change) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(change.time))
