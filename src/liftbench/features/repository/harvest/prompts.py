"""Builds a task's prompt from the issues that a change resolves, or else from its description."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from liftbench.features.repository.forges.forge import (
    Forge,
    ForgeError,
    HostedRepository,
    Issue,
    PullRequest,
    RateLimitError,
)
from liftbench.features.repository.harvest.history import Change
from liftbench.features.repository.harvest.repository import LocalClone
from liftbench.features.repository.project_schema import IssueTracker
from liftbench.features.repository.task_schema import PromptSource

_MAX_ISSUES = 5
_BOOKKEEPING = re.compile(
    r"^(?:[\w-]+-by: |(?:PR-URL|Part-of|Change-Id|Pull[- ]Request(?: resolved)?): |See merge request "
    r"|\(cherry picked from |Merge (?:pull request|branch|remote)|#? ?Conflicts:|#\t|[-*] \[[ x]\] ).*"
    r"|^-{5,}$|\((?:[#!]|GH-)\d+\)$",
    re.IGNORECASE | re.MULTILINE,
)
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


@dataclass(frozen=True)
class Prompt:
    text: str
    source: PromptSource
    issues: tuple[str, ...] = ()
    why_no_issue: str = ""


def find_prompt(repo: LocalClone, change: Change, pull: PullRequest | None) -> Prompt:
    why = "harvest.prompt_source asks for the pull request"
    if repo.project.harvest.prompt_source != "pull_request":
        issues, why = _issues(repo, change, pull)
        if issues:
            text = _joined(f"# {i.title}\n\n{without_comments(i.body)}" for i in issues)
            return Prompt(text, "issue", tuple(issue.url for issue in issues if issue.url))
    if pull and (body := _cleaned(pull.body)):
        return Prompt(_joined([f"# {_cleaned(pull.title)}", body]), "pull_request", (), why)
    # A merge's own message sums up the commits before it.
    ordered = (
        change.commits[-1:] + change.commits[:-1] if change.style == "merge" else change.commits
    )
    texts = [pull.title] if pull else []
    texts += [c.message for c in ordered if len(c.parents) < 2 or c.hash == change.fix_commit]
    paragraphs = (part.strip("\n") for text in texts for part in _cleaned(text).split("\n\n"))
    return Prompt(_joined(dict.fromkeys(paragraphs)), "commit_message", (), why)


def _issues(repo: LocalClone, change: Change, pull: PullRequest | None) -> tuple[list[Issue], str]:
    """Returns the issues, and the reason if there are none."""
    if not repo.api:
        return [], "no issue is read with --no-api"
    text = change.messages
    if pull:
        text = f"{pull.title}\n{without_comments(pull.body)}\n{pull.branch}\n{text}"
    tickets, why = _tickets(repo, text)
    tracker = repo.project.harvest.issue_tracker
    if tickets or (tracker and tracker.kind != "jira"):  # Then #12 is a ticket, not the forge's.
        return tickets, why or "the change names no ticket"
    if not repo.forge:
        return [], why or "the forge is unknown; set source.provider and source.host in config.yaml"
    issues, why_not = _on_the_forge(repo, repo.forge, change, pull, text)
    return issues[:_MAX_ISSUES], why or why_not


def _on_the_forge(
    repo: LocalClone, forge: Forge, change: Change, pull: PullRequest | None, text: str
) -> tuple[list[Issue], str]:
    why = "no issue is linked to it" if pull else f"no pull request was found{forge.advice}"
    try:
        if pull and (linked := forge.linked_issues(pull.number)):
            return linked, ""
    except RateLimitError:
        raise
    except ForgeError as error:  # Some tokens may use the REST API only.
        why = f"its linked issues cannot be listed: {error}"
    named = closed_issues(text, repo.site)[:_MAX_ISSUES]
    if change.number and not pull and repo.site:  # The subject's "(#12)" is then an issue.
        named = named or [(repo.site.path, change.number)]
    if named:
        why = f"no issue {', '.join(f'#{number}' for _, number in named)} was found{forge.advice}"
    return [issue for each in named if (issue := forge.issue(*each))], why


def _tickets(repo: LocalClone, text: str) -> tuple[list[Issue], str]:
    from liftbench.features.repository.forges.trackers import read_ticket

    tracker = repo.project.harvest.issue_tracker
    if not tracker or not (named := find_tickets(text, tracker)[:_MAX_ISSUES]):
        return [], ""
    if not (web := repo.tracker_web):
        address = tracker.url.replace("{id}", named[0])
        return [], f"only Jira and Trac are read, so copy {address} into the prompt"
    found = [issue for ticket in named if (issue := read_ticket(tracker, web, ticket))]
    return found, f"no ticket {', '.join(named)} was found{web.advice}"


def _cleaned(text: str) -> str:
    text = _BOOKKEEPING.sub("", without_comments(text).replace("\r\n", "\n"))
    lines = (line.rstrip() for line in text.split("\n"))
    # A line that only says "Fixes #12." tells the agent nothing.
    kept = (x for x in lines if x == (rest := _CLOSING.sub("", x)) or rest.strip(" .,-*"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()


def _joined(parts: Iterable[str]) -> str:
    text = "\n\n".join(part.rstrip() for part in parts if part.strip())
    return text.replace("\r\n", "\n").replace("\0", "") + "\n"


def without_comments(text: str) -> str:
    """Removes HTML comments, where templates often give an example such as `fixes #123`."""
    return _COMMENT.sub("", text)


def closed_issues(text: str, site: HostedRepository | None) -> list[tuple[str, int]]:
    """The repository and number of each issue that the text says it closes, not just mentions."""
    found = (
        (each["long"] or each["short"] or (site.path if site else ""), int(each["number"]))
        for listed in _CLOSING.findall(text)
        for each in _REFERENCE.finditer(listed)
        if not each["host"] or not site or each["host"].lower() == site.host
    )
    return list(dict.fromkeys(found))


def find_tickets(text: str, tracker: IssueTracker) -> list[str]:
    start, placeholder, _ = tracker.url.partition("{id}")
    patterns = [*tracker.ref_patterns, _JIRA_KEY if tracker.kind == "jira" else _TICKET]
    patterns += [re.escape(start) + r"([\w-]+)"] if placeholder else []
    found = [ticket for pattern in patterns for ticket in re.findall(pattern, text) if ticket]
    if tracker.kind != "jira":  # Such projects write #12 for their own tickets.
        closed = [str(number) for path, number in closed_issues(text, None) if not path]
        found = closed or found or re.findall(r"(?i)\brefs?:? #(\d+)\b", text)
    return list(dict.fromkeys(found))
