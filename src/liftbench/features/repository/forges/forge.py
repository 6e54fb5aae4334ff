"""Where a repository is hosted, and what harvesting needs from its forge."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol
from urllib.parse import urlsplit

from liftbench.core.errors import UsageError
from liftbench.features.repository.project_schema import SourceKeys

_SCP_STYLE = re.compile(r"(?:[^/]*@)?([^/:@]{2,}):(?!//)(.*)")
# These serve ssh on port 443, and no API.
_SSH_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


class ForgeError(UsageError):
    """A forge or a tracker cannot be reached, so other changes would fail too."""


class RateLimitError(ForgeError):
    pass


@dataclass(frozen=True)
class Issue:
    url: str
    title: str
    body: str


@dataclass(frozen=True)
class PullRequest:
    number: int
    title: str
    body: str
    branch: str
    state: str
    landed_as: str | None
    """The merge commit, the squashed one or the last rebased one. None unless it was merged."""


class Forge(Protocol):
    advice: str
    """A hint to append to a message that something was not found."""

    def pull(self, number: int) -> PullRequest | None: ...

    def pulls_with(self, commit: str) -> Iterator[PullRequest]: ...

    def pulls_since(self, time: float) -> Iterator[PullRequest]:
        """Yields at least the pull requests that were merged after `time`."""

    def subjects(self, number: int) -> list[str]:
        """The subject lines of a pull request's commits."""

    def issue(self, path: str, number: int) -> Issue | None: ...

    def linked_issues(self, number: int) -> list[Issue]:
        """The issues that the forge itself says a pull request closes."""


@dataclass(frozen=True)
class HostedRepository:
    provider: Literal["github", "gitlab"] | None
    url: str
    """The forge's address, such as https://github.com."""
    path: str
    """The repository's path, such as owner/repo."""

    @property
    def host(self) -> str:
        return self.url.split("/")[2]

    @property
    def remote(self) -> str:
        """The URL to clone from. It is rebuilt from parts, as the real remote may hold a token."""
        return f"{self.url}/{self.path}.git"

    def pull_url(self, number: int) -> str:
        kind = "-/merge_requests" if self.provider == "gitlab" else "pull"
        return f"{self.url}/{self.path}/{kind}/{number}"


def find_site(source: SourceKeys, remote: str | None) -> HostedRepository | None:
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
    return HostedRepository(
        provider or ("gitlab" if "gitlab" in url else None), url, f"{owner}/{repo}"
    )


def split_remote(remote: str) -> tuple[str, str] | None:
    """Splits a git remote into its forge's web address and its path, or gives None for a folder."""
    remote = remote.strip()
    if found := _SCP_STYLE.fullmatch(remote):
        remote = f"ssh://{found[1]}/{found[2]}"
    try:
        parts = urlsplit(remote)
        is_web = parts.scheme in ("http", "https")
        port = f":{parts.port}" if parts.port and is_web else ""  # An ssh port is not the API's.
    except ValueError:
        return None
    host, path = parts.hostname or "", parts.path.strip("/").removesuffix(".git")
    # Other characters could come from a piece of a password that was not escaped.
    if not (re.fullmatch(r"[\w.-]+", host) and re.fullmatch(r"[\w.~-]+(?:/[\w.~-]+)+", path)):
        return None
    return f"{parts.scheme if is_web else 'https'}://{_SSH_HOSTS.get(host, host)}{port}", path
