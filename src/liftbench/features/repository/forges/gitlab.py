"""GitLab, hosted or self-managed."""

from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import quote

from pydantic import BaseModel

from liftbench.features.repository.forges.forge import HostedRepository, Issue, PullRequest
from liftbench.features.repository.forges.web import ApiClient


class _MergeRequest(BaseModel):
    iid: int
    title: str
    description: str | None = None
    state: str
    source_branch: str = ""
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None
    sha: str | None = None
    """The branch's tip, which is what lands in a fast-forward."""

    def plain(self) -> PullRequest:
        tip = self.merge_commit_sha or self.squash_commit_sha or self.sha
        landed = tip if self.state == "merged" else None
        body = self.description or ""
        return PullRequest(self.iid, self.title, body, self.source_branch, self.state, landed)


class _Titled(BaseModel):
    """An issue or a commit."""

    title: str
    description: str | None = None
    web_url: str = ""

    def plain(self) -> Issue:
        return Issue(self.web_url, self.title, self.description or "")


class GitLab:
    def __init__(self, site: HostedRepository, web: ApiClient) -> None:
        self._site, self._web, self.advice = site, web, web.advice
        self._project = self._project_url(site.path)
        self._requests = f"{self._project}/merge_requests"

    def pull(self, number: int) -> PullRequest | None:
        found = self._web.one(f"{self._requests}/{number}", _MergeRequest)
        return found.plain() if found else None

    def pulls_with(self, commit: str) -> Iterator[PullRequest]:
        url = f"{self._project}/repository/commits/{commit}/merge_requests"
        return map(_MergeRequest.plain, self._web.each(url, _MergeRequest))

    def pulls_since(self, time: float) -> Iterator[PullRequest]:
        after = f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"
        url = f"{self._requests}?state=merged&order_by=updated_at&updated_after={after}"
        return map(_MergeRequest.plain, self._web.each(url, _MergeRequest, must_exist=True))

    def subjects(self, number: int) -> list[str]:
        commits = self._web.each(f"{self._requests}/{number}/commits", _Titled)
        return [commit.title for commit in commits]

    def issue(self, path: str, number: int) -> Issue | None:
        found = self._web.one(f"{self._project_url(path)}/issues/{number}", _Titled)
        return found.plain() if found else None

    def linked_issues(self, number: int) -> list[Issue]:
        issues = self._web.each(f"{self._requests}/{number}/closes_issues", _Titled)
        # An outside tracker's issues come without an address or a text.
        return [issue.plain() for issue in issues if issue.web_url]

    def _project_url(self, path: str) -> str:
        return f"{self._site.url}/api/v4/projects/{quote(path, safe='')}"
