"""Ranks a history's changes as candidates for tasks, and lists them as text or JSON."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from liftbench.core.text import count, encodable, printable
from liftbench.features.repository.forges.forge import Forge, ForgeError, PullRequest
from liftbench.features.repository.harvest.git import ChangedFile, GitError
from liftbench.features.repository.harvest.history import Change, History
from liftbench.features.repository.harvest.prompts import (
    closed_issues,
    find_tickets,
    without_comments,
)
from liftbench.features.repository.harvest.repository import LocalClone

REASONS = {
    "no_tests": "changes no tests",
    "only_tests": "changes tests but no source",
    "no_code": "changes neither source nor tests",
    "tests_removed": "only removes tests",
    "submodule": "its only source change is a submodule's commit",
    "first_commit": "has no earlier commit to start from",
    "shallow": "its base is not in this shallow clone; run `git fetch --unshallow`",
}
_ASKED_WITHOUT_A_LIMIT = 500
# A pull request's last update is its merge, but the two clocks may differ.
_SLACK_SECONDS = 86_400
_UPKEEP = re.compile(
    r"\b(?:bump|release|revert|refactor|clean ?up|typos?|lint|ruff|flake8|black|prettier|eslint|"
    r"mypy|typing|drop|remove|chore|dependencies|upgrade)\b",
    re.IGNORECASE,
)
_FIRST_FEW = 20
_TITLE_WIDTH = 72


@dataclass(frozen=True, slots=True)
class Candidate:
    """A change that could become a task, with the score that ranks it."""

    change: Change
    score: int
    """From 0 to 100: small changes that resolve an issue come first."""
    issues: tuple[str, ...]
    source_files: tuple[str, ...]
    test_files: tuple[str, ...]
    source_lines: int | None
    """None in a partial clone."""


@dataclass(frozen=True, slots=True)
class Rejected:
    change: Change
    reason: str
    """A key of REASONS."""


@dataclass(frozen=True)
class Scan:
    """A history's changes, sorted into candidates for tasks and rejected ones."""

    candidates: list[Candidate]
    """Best first."""
    rejected: list[Rejected]
    warnings: list[str]


def scan(repo: LocalClone, *, limit: int | None = None, since: float | None = None) -> Scan:
    """Judge the last `limit` changes that landed after `since`, in seconds of the epoch."""
    warnings = ["this clone is shallow, so older changes are not seen"] * repo.git.is_shallow
    changes = _recent(repo.history.changes(), limit, since)
    pulls: dict[int, PullRequest] = {}
    asked = changes[: limit or _ASKED_WITHOUT_A_LIMIT]
    if asked and repo.forge:
        numbers: dict[str, int] = {}
        try:
            _ask_forge(repo.forge, repo.history, asked, numbers, pulls)
        except ForgeError as error:
            warnings.append(f"{error}. The rest is from git alone")
        changes = _recent(repo.history.changes(numbers), limit, since)
    spans = [(change.base_commit or change.fix_commit, change.fix_commit) for change in changes]
    kept, rejected = [], []
    for change, span, files in zip(changes, spans, repo.git.changed_files(spans), strict=True):
        if reason := rejection(repo, change, files):
            rejected.append(Rejected(change, reason))
        else:
            kept.append((change, span, files))
    lines: Sequence[dict[str, int] | None]
    try:
        lines = repo.git.changed_lines([span for _, span, _ in kept])
    except GitError as error:
        lines = [None] * len(kept)
        warnings.append(f"sizes are unknown: {error}")
    candidates = [
        _candidate(repo, change, files, counts, pulls.get(change.number or 0))
        for (change, _, files), counts in zip(kept, lines, strict=True)
    ]
    return Scan(sorted(candidates, key=lambda each: -each.score), rejected, warnings)


def rejection(repo: LocalClone, change: Change, files: Sequence[ChangedFile]) -> str | None:
    """The key in REASONS for why the change cannot be a task, or None.

    Only what can never be a task is rejected. Validation judges the rest.
    """
    if change.base_commit is None:
        return "shallow" if repo.git.is_shallow else "first_commit"
    source = [file for file in files if repo.roles[file.path] == "source"]
    tests = [file for file in files if repo.roles[file.path] == "test" and not file.is_submodule]
    if not source:
        return "only_tests" if tests else "no_code"
    if not tests:
        return "no_tests"
    if all(file.is_submodule for file in source):
        return "submodule"
    return "tests_removed" if all(file.status == "D" for file in tests) else None


def _recent(changes: list[Change], limit: int | None, since: float | None) -> list[Change]:
    return [change for change in changes if since is None or change.time >= since][:limit]


def _ask_forge(
    forge: Forge,
    history: History,
    changes: Sequence[Change],
    numbers: dict[str, int],
    pulls: dict[int, PullRequest],
) -> None:
    """Asks the forge which pull request each commit belongs to.

    It fills `numbers`, by commit, and `pulls`, by number, as it goes, so that a rate limit loses
    nothing.
    """
    for pull in forge.pulls_since(changes[-1].time - _SLACK_SECONDS):
        if pull.landed_as and pull.landed_as in history.commits:
            numbers[pull.landed_as], pulls[pull.number] = pull.number, pull
    unclaimed = {
        commit.hash
        for change in changes
        if change.style != "merge" and not change.number
        for commit in change.commits
    } - set(numbers)
    for tip, number in list(numbers.items()):
        parents = history.commits[tip].parents
        is_named = history.number_of(history.commits[tip])
        if len(parents) == 1 and parents[0] in unclaimed and not is_named:  # It may be a rebase.
            for commit in history.rebased(tip, forge.subjects(number)):
                numbers.setdefault(commit.hash, number)


def _candidate(
    repo: LocalClone,
    change: Change,
    files: Sequence[ChangedFile],
    lines: dict[str, int] | None,
    pull: PullRequest | None,
) -> Candidate:
    source = tuple(file.path for file in files if repo.roles[file.path] == "source")
    tests = tuple(file.path for file in files if repo.roles[file.path] == "test")
    size = None if lines is None else sum(lines[path] for path in source)
    text = change.messages
    if pull:
        text += f"\n{pull.title}\n{without_comments(pull.body)}"
    if tracker := repo.project.harvest.issue_tracker:
        issues = find_tickets(text, tracker)
    else:
        own = repo.site.path if repo.site else ""
        closed = closed_issues(text, repo.site)
        issues = [f"{'' if path == own else path}#{number}" for path, number in closed]
    score = 60 + 30 * bool(issues) + 10 * bool(change.number)
    score -= 25 * bool(_UPKEEP.search(change.title))
    score -= round(6 * math.log2(max((size or 0) / 30, 1)) + 4 * math.log2(len(source)))
    return Candidate(change, max(score, 0), tuple(issues), source, tests, size)


def columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Formats a table that ends in a title. Rich would take seconds for a long history."""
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
