"""Jira and Trac."""

import csv
import io
import re
from urllib.parse import quote

from pydantic import AliasPath, BaseModel, Field

from liftbench.features.repository.forges.forge import ForgeError, Issue
from liftbench.features.repository.forges.web import ApiClient
from liftbench.features.repository.project_schema import IssueTracker


class _JiraIssue(BaseModel):
    summary: str = Field(validation_alias=AliasPath("fields", "summary"))
    description: str | None = Field(None, validation_alias=AliasPath("fields", "description"))


def read_ticket(tracker: IssueTracker, web: ApiClient, ticket: str) -> Issue | None:
    name, template = quote(ticket, safe=""), tracker.url
    if "{id}" not in template:
        page = "/browse" if tracker.kind == "jira" else "/ticket"
        template = f"{template.rstrip('/').removesuffix(page)}{page}/{{id}}"
    url = template.replace("{id}", name)
    if tracker.kind == "trac":
        return _from_trac(web, url)
    root = re.split(r"/browse/|/rest/api/|/[^/]*\{id\}", template)[0]
    # Version 2 gives the description as text, and version 3 as a tree.
    found = web.one(f"{root}/rest/api/2/issue/{name}?fields=summary,description", _JiraIssue)
    return Issue(url, found.summary, found.description or "") if found else None


def _from_trac(web: ApiClient, url: str) -> Issue | None:
    if not (response := web.request(f"{url}{'&' if '?' in url else '?'}format=csv")):
        return None
    try:
        text = response.content.decode("utf-8-sig", "replace")
        header, row, *_ = csv.reader(io.StringIO(text, newline=""))
        fields = dict(zip(map(str.lower, header), row, strict=False))
        return Issue(url, fields["summary"], fields["description"])
    except (csv.Error, ValueError, KeyError):
        raise ForgeError(f"{url} is not a Trac ticket; check harvest.issue_tracker") from None
