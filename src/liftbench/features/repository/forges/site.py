"""Where a repository is hosted, from the project's `source` and its git remote."""

import re
from dataclasses import dataclass
from typing import Literal

from liftbench.features.repository.project_schema import Source
from liftbench.features.repository.starter.remotes import SSH_HOSTS

_REMOTE = re.compile(
    r"(?:(?P<scheme>[\w+]+)://(?:[^/]*@)?(?P<host>[\w.-]+)(?P<port>:\d+)?/"
    r"|(?:[\w.-]+@)?(?P<ssh_host>[\w.-]{2,}):/?)(?P<path>[\w.~-]+(?:/[\w.-]+?)+)(?:\.git)?/?"
)


@dataclass(frozen=True)
class Site:
    provider: Literal["github", "gitlab"] | None
    url: str
    """Of the forge, such as https://github.com."""
    path: str
    """Such as owner/repo."""

    @property
    def host(self) -> str:
        return self.url.split("/")[2]

    @property
    def remote(self) -> str:
        """Built anew, because the real one may hold a token."""
        return f"{self.url}/{self.path}.git"

    def pull_url(self, number: int) -> str:
        kind = "-/merge_requests" if self.provider == "gitlab" else "pull"
        return f"{self.url}/{self.path}/{kind}/{number}"


def find_site(source: Source, remote: str | None) -> Site | None:
    url, path = split_remote(source.remote or "") or split_remote(remote or "") or ("", "")
    if source.host and source.host != url.partition("://")[2].partition(":")[0]:
        if source.host != url.partition("://")[2]:
            url = (source.host if "://" in source.host else f"https://{source.host}").rstrip("/")
        path = path.removeprefix("".join(url.split("/", 3)[3:]) + "/")  # GitLab under a prefix.
    url = url or (f"https://{source.provider}.com" if source.provider else "")
    owner, _, repo = path.rpartition("/")
    owner, repo = source.owner or owner, source.repo or repo
    if not (url and owner and repo):
        return None
    provider = source.provider
    if provider is None and ("github" in url or url.endswith(".ghe.com")):
        provider = "github"
    return Site(provider or ("gitlab" if "gitlab" in url else None), url, f"{owner}/{repo}")


def split_remote(remote: str) -> tuple[str, str] | None:
    """The forge's address and the repository's path. None for a folder."""
    if not (found := _REMOTE.fullmatch(remote.strip())):
        return None
    host = (found["host"] or found["ssh_host"]).lower()
    if found["scheme"] in ("http", "https"):
        return f"{found['scheme']}://{host}{found['port'] or ''}", found["path"]
    return f"https://{SSH_HOSTS.get(host, host)}", found["path"]
