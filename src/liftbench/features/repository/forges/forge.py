"""What harvesting needs from GitHub, GitLab and issue trackers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from liftbench.core.errors import UsageError


class ForgeError(UsageError):
    """A forge or a tracker cannot be asked. The next change would fare no better."""


class RateLimitError(ForgeError):
    pass


@dataclass(frozen=True)
class Issue:
    url: str
    title: str
    body: str


@dataclass(frozen=True)
class Pull:
    number: int
    title: str
    body: str
    branch: str
    state: str
    landed_as: str | None
    """The merge commit, the squashed one or the last rebased one. None unless it was merged."""


class Forge(Protocol):
    @property
    def advice(self) -> str:
        """To append to the news that something was not found."""

    def pull(self, number: int) -> Pull | None: ...

    def pulls_with(self, commit: str) -> Iterator[Pull]: ...

    def pulls_since(self, time: float) -> Iterator[Pull]:
        """At least those that were merged after it."""

    def subjects(self, number: int) -> list[str]:
        """Of a pull request's commits."""

    def issue(self, path: str, number: int) -> Issue | None: ...

    def linked_issues(self, number: int) -> list[Issue]:
        """Those that the forge itself says a pull request closes."""
