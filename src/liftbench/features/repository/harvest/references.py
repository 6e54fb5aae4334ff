"""Finds the issues that a text says it resolves."""

import re

from liftbench.features.repository.forges.site import Site
from liftbench.features.repository.project_schema import IssueTracker

_ONE = (
    r"(?:https?://(?P<host>[\w.:-]+)/(?P<long>\w[\w./-]*?)(?:/-)?/(?:issues|work_items)/"
    r"|(?P<short>\w[\w.-]*(?:/\w[\w.-]*)+)?#|gh-)(?P<number>\d{1,9})\b"
)
_REFERENCE = re.compile(_ONE, re.IGNORECASE)
_UNNAMED = re.sub(r"\?P<\w+>", "?:", _ONE)
_CLOSING = re.compile(
    r"\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed)?)"
    rf"[:*_\s]{{1,9}}(?:(?:for |issues? |bug )+)?((?:{_UNNAMED}(?:,? and |, ?| )?)+)",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_JIRA_KEY = r"\b(?!(?:UTF|SHA|ISO|RFC|CVE|PEP|GH)-)([A-Z][A-Z0-9_]+-\d+)\b"
_TICKET = r"(?i)\bticket[-:_ ]?#?(\d+)\b"


def without_comments(text: str) -> str:
    """Templates explain themselves in comments, often with an example such as `fixes #123`."""
    return _COMMENT.sub("", text)


def without_closing(text: str) -> str:
    return _CLOSING.sub("", text)


def closed_issues(text: str, site: Site | None) -> list[tuple[str, int]]:
    """Each as its repository's path and its number. A mere mention may be about anything."""
    found = (
        (each["long"] or each["short"] or (site.path if site else ""), int(each["number"]))
        for listed in _CLOSING.findall(text)
        for each in _REFERENCE.finditer(listed)
        if not each["host"] or not site or each["host"].lower() == site.host
    )
    return list(dict.fromkeys(found))


def tickets(text: str, tracker: IssueTracker) -> list[str]:
    start, placeholder, _ = tracker.url.partition("{id}")
    patterns = [*tracker.ref_patterns, _JIRA_KEY if tracker.kind == "jira" else _TICKET]
    patterns += [re.escape(start) + r"([\w-]+)"] if placeholder else []
    found = [ticket for pattern in patterns for ticket in re.findall(pattern, text) if ticket]
    if tracker.kind != "jira":  # Such projects write #12 for their own tickets.
        closed = [str(number) for path, number in closed_issues(text, None) if not path]
        found = closed or found or re.findall(r"(?i)\brefs?:? #(\d+)\b", text)
    return list(dict.fromkeys(found))
