"""GitHub and GitHub Enterprise."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from liftbench.features.repository.forges.forge import (
    ForgeError,
    HostedRepository,
    Issue,
    PullRequest,
    RateLimitError,
)
from liftbench.features.repository.forges.web import ApiClient

_LINKED = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    closingIssuesReferences(first: 10) { nodes { html_url: url title body } } } } }"""


class _Pull(BaseModel):
    number: int
    title: str
    body: str | None = None
    state: str = "closed"
    branch: str = Field("", validation_alias=AliasPath("head", "ref"))
    merged: bool = False
    merged_at: str | None = None
    updated_at: datetime | None = None
    merge_commit_sha: str | None = None
    """Before the merge, this is a test merge's commit."""

    def plain(self) -> PullRequest:
        landed = self.merge_commit_sha if self.merged or self.merged_at else None
        return PullRequest(
            self.number, self.title, self.body or "", self.branch, self.state, landed
        )


class _Commit(BaseModel):
    message: str = Field(validation_alias=AliasPath("commit", "message"))


class _Issue(BaseModel):
    html_url: str = ""
    title: str
    body: str | None = None
    pull_request: Any = None

    def plain(self) -> Issue:
        return Issue(self.html_url, self.title, self.body or "")


class _Linked(BaseModel):
    errors: list[dict[str, Any]] = []
    issues: list[_Issue | None] = Field(
        [],
        validation_alias=AliasPath(
            "data", "repository", "pullRequest", "closingIssuesReferences", "nodes"
        ),
    )


def api_url(site: HostedRepository) -> str:
    is_cloud = site.host == "github.com" or site.host.endswith(".ghe.com")
    return f"https://api.{site.host}" if is_cloud else f"{site.url}/api/v3"


class GitHub:
    def __init__(self, site: HostedRepository, web: ApiClient) -> None:
        self._site, self._web, self.advice = site, web, web.advice
        self._api = api_url(site)
        # Later versions leave out `merge_commit_sha`.
        web.always_send("X-GitHub-Api-Version", "2022-11-28")
        self._repo = f"{self._api}/repos/{site.path}"

    def pull(self, number: int) -> PullRequest | None:
        found = self._web.one(f"{self._repo}/pulls/{number}", _Pull)
        return found.plain() if found else None

    def pulls_with(self, commit: str) -> Iterator[PullRequest]:
        return map(_Pull.plain, self._web.each(f"{self._repo}/commits/{commit}/pulls", _Pull))

    def pulls_since(self, time: float) -> Iterator[PullRequest]:
        url = f"{self._repo}/pulls?state=closed&sort=updated&direction=desc"
        for pull in self._web.each(url, _Pull, must_exist=True):
            if pull.updated_at and pull.updated_at.timestamp() < time:
                return
            yield pull.plain()

    def subjects(self, number: int) -> list[str]:
        commits = self._web.each(f"{self._repo}/pulls/{number}/commits", _Commit)
        return [commit.message.partition("\n")[0].strip() for commit in commits]

    def issue(self, path: str, number: int) -> Issue | None:
        found = self._web.one(f"{self._api}/repos/{path}/issues/{number}", _Issue)
        # This API serves pull requests as issues too, and those describe a fix.
        return found.plain() if found and found.pull_request is None else None

    def linked_issues(self, number: int) -> list[Issue]:
        """The issues that a pull request closes, or none without a token.

        Links made in the sidebar are known only to GraphQL, which needs a token.
        """
        if not self._web.has_token:
            return []
        owner, _, name = self._site.path.partition("/")
        query = {"query": _LINKED, "variables": {"owner": owner, "name": name, "number": number}}
        found = self._web.one(f"{self._api.removesuffix('/v3')}/graphql", _Linked, post=query)
        if found and found.errors and not found.issues:  # GraphQL sends these with a 200.
            fault = found.errors[0]
            kind = RateLimitError if "RATE_LIMIT" in str(fault.get("type")) else ForgeError
            raise kind(f"{self._site.host} answers: {str(fault.get('message'))[:200]}")
        return [issue.plain() for issue in found.issues if issue] if found else []
