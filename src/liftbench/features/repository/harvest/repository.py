"""A project with its git history, its forge and its tracker."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from liftbench.features.repository.forges.forge import Forge
from liftbench.features.repository.forges.site import Site, find_site
from liftbench.features.repository.forges.tokens import Access, forge_access, jira_access
from liftbench.features.repository.harvest.git import Git
from liftbench.features.repository.harvest.history import History
from liftbench.features.repository.harvest.paths import Roles
from liftbench.features.repository.project import Project

if TYPE_CHECKING:
    from liftbench.features.repository.forges.web import Web


class Repository(ExitStack):
    """Without `api`, nothing leaves the machine. `tell` hears of waits for a rate limit."""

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
    def site(self) -> Site | None:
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
    def tracker_web(self) -> "Web | None":
        tracker = self.project.harvest.issue_tracker
        if not self.api or tracker is None or tracker.kind not in ("jira", "trac"):
            return None
        public = Access(None, "only public tickets can be read, so write the prompt by hand")
        return self._web(
            tracker.url, jira_access(tracker.url) if tracker.kind == "jira" else public
        )

    def _web(self, url: str, access: Access) -> "Web":
        from liftbench.features.repository.forges.web import Web

        web = Web(url, access, self._tell)
        self.callback(web.close)
        return web
