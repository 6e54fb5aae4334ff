"""A project with its git history, forge and tracker, and the lookup of one change in it."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from liftbench.core.errors import UsageError
from liftbench.features.repository.forges.forge import Forge, HostedRepository, find_site
from liftbench.features.repository.forges.tokens import ApiToken, forge_access, jira_access
from liftbench.features.repository.harvest.git import Git
from liftbench.features.repository.harvest.history import Change, History, Style
from liftbench.features.repository.harvest.paths import Roles
from liftbench.features.repository.project import Project

if TYPE_CHECKING:
    from liftbench.features.repository.forges.web import ApiClient
_ADDRESS = re.compile(
    r"(?:https?://)?(?:[^/]*@)?(?P<repository>[\w.:-]+/[\w./-]+?)(?:/-)?/"
    r"(?:(?:pull|merge_requests)/(?P<number>\d{1,9})|commit/(?P<commit>[0-9a-f]{7,64}))(?:[/?#.].*)?"
)
_SHORTEST_HASH = 7


class LocalClone(ExitStack):
    """A project's repository, with its git history and clients for its forge and issue tracker.

    Without `api`, nothing leaves the machine. `tell` is told of waits for a rate limit.
    """

    def __init__(
        self, project: Project, *, api: bool = True, tell: Callable[[str], None] = lambda _: None
    ) -> None:
        super().__init__()
        self.project = project
        self.api = api
        self.roles = Roles(project)
        self._tell = tell

    @cached_property
    def git(self) -> Git:
        return Git(self.project.root)

    @cached_property
    def site(self) -> HostedRepository | None:
        return find_site(self.project.source, self.git.remote_url())

    @cached_property
    def history(self) -> History:
        return self.history_of("HEAD")

    def history_of(self, tip: str) -> History:
        return History(self.git, tip, is_gitlab=bool(self.site and self.site.provider == "gitlab"))

    @cached_property
    def forge(self) -> Forge | None:
        if not (self.api and self.site and self.site.provider):
            return None
        # Imported late, since the HTTP client takes longer to load than a small scan.
        from liftbench.features.repository.forges.github import GitHub, api_url
        from liftbench.features.repository.forges.gitlab import GitLab

        if self.site.provider == "gitlab":
            return GitLab(self.site, self._web(self.site.url, forge_access(self.site)))
        return GitHub(self.site, self._web(api_url(self.site), forge_access(self.site)))

    @cached_property
    def tracker_web(self) -> "ApiClient | None":
        tracker = self.project.harvest.issue_tracker
        if not self.api or tracker is None or tracker.kind not in ("jira", "trac"):
            return None
        public = ApiToken(None, "only public tickets can be read, so write the prompt by hand")
        return self._web(
            tracker.url, jira_access(tracker.url) if tracker.kind == "jira" else public
        )

    def _web(self, url: str, access: ApiToken) -> "ApiClient":
        from liftbench.features.repository.forges.web import ApiClient

        web = ApiClient(url, access, self._tell)
        self.callback(web.close)
        return web


def find_change(repo: LocalClone, target: str) -> Change:
    target = target.strip()
    if address := _ADDRESS.fullmatch(target):
        named = address["repository"].removeprefix("www.")
        if repo.site and not named.lower().endswith(f"/{repo.site.path.lower()}"):
            raise UsageError(
                f"that address is in {named}, but this repository is {repo.site.path}; "
                f"if it is a fork, set source.owner in {repo.project.config_file}"
            )
        target = address["commit"] or f"#{address['number']}"
    elif "://" in target:
        raise UsageError("that is not the address of a pull request, a merge request or a commit")
    number = re.fullmatch(r"[#!]?([0-9]{1,9})", target)
    commit = None if number and len(target) < _SHORTEST_HASH else repo.git.commit_of(target)
    if commit:
        return _of_commit(_history_with(repo, commit), commit)
    if number is None:
        raise UsageError(f"'{target}' is neither a pull request nor a commit here{_hint(repo)}")
    if repo.forge:
        return _from_forge(repo, repo.forge, int(number[1]))
    for change in repo.history.changes():
        if change.number == int(number[1]):
            return change
    raise UsageError(
        f"no change in this branch's history names pull request {number[1]}: it may be unmerged, "
        f"rebased, or a merge of other pull requests. Give its last commit instead{_hint(repo)}"
    )


def _from_forge(repo: LocalClone, forge: Forge, number: int) -> Change:
    if not (pull := forge.pull(number)):
        where = repo.site and f"{repo.site.host}/{repo.site.path}"
        raise UsageError(f"{where} has no pull request {number}{forge.advice}")
    if not pull.landed_as:
        raise UsageError(f"pull request {number} is {pull.state} and not merged, so it has no fix")
    if not (tip := repo.git.commit_of(pull.landed_as)):
        raise UsageError(
            f"pull request {number} was merged as {pull.landed_as[:12]}, which is not in this "
            f"clone; run `git fetch{' --unshallow' * repo.git.is_shallow}`"
        )
    history = _history_with(repo, tip)
    commit = history.commits[tip]
    if len(commit.parents) != 1 or history.number_of(commit) == number:
        return replace(_of_commit(history, tip), number=number)
    commits = tuple(history.rebased(tip, forge.subjects(number)))
    return Change(commits, commits[0].parents[0], "rebase" if commits[1:] else "squash", number)


def _history_with(repo: LocalClone, commit: str) -> History:
    return repo.history if commit in repo.history.commits else repo.history_of(commit)


def _of_commit(history: History, name: str) -> Change:
    """The change that ends with this commit, or else the commit alone."""
    for change in history.changes():
        if change.fix_commit == name:
            return change
    commit = history.commits[name]
    style: Style = "merge" if len(commit.parents) > 1 else "commit"
    return Change((commit,), next(iter(commit.parents), None), style)


def _hint(repo: LocalClone) -> str:
    return "; this clone is shallow, so try `git fetch --unshallow`" * repo.git.is_shallow
