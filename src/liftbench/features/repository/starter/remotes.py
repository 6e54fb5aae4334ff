"""A repository's root, and the forge that its remote names."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from liftbench.core.errors import UsageError, suggest

_SCP_STYLE = re.compile(r"(?:[^/]*@)?([^/:@]{2,}):(?!//)(.*)")
# These serve ssh on port 443, and no API.
SSH_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}
_OTHER_FORGES = re.compile(r"bitbucket|codeberg|gitea|forgejo|sr\.ht$|azure\.com$")


@dataclass(frozen=True)
class Remote:
    name: str
    provider: str | None = None
    host: str = ""
    owner: str = ""
    repo: str = ""
    is_guess: bool = False

    def keys(self) -> list[tuple[str, str]]:
        values = (self.provider, self.host, self.owner, self.repo, self.name)
        names = ("provider", "host", "owner", "repo", "remote")
        return [(name, value) for name, value in zip(names, values, strict=True) if value]

    def describe(self) -> str:
        if not self.provider:
            return f"{self.name} is not on GitHub or GitLab, so prompts come from git alone"
        check = "; a guess, so check source.provider" if self.is_guess else ""
        return f"{self.name}, {self.host}/{self.owner}/{self.repo} ({self.provider}{check})"


def git(folder: Path, *args: str) -> str:
    try:
        done = subprocess.run(["git", *args], cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        raise UsageError("init --repo needs git, which is not on PATH") from None
    if done.returncode:
        why = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise UsageError(f"{folder}: {why.removeprefix('fatal: ')}")
    return done.stdout.decode(errors="surrogateescape").removesuffix("\n")


def repository_root(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel"))


def usual_remote(names: Sequence[str]) -> str | None:
    """In a fork, the pull requests are upstream's."""
    return next((each for each in ("upstream", "origin", *names) if each in names), None)


def find_remote(root: Path, name: str | None) -> Remote | None:
    names = git(root, "remote").splitlines()
    if name and name not in names:
        hint = suggest(name, names) if names else "it has none"
        raise UsageError(f"--remote: {root} has no remote '{name}'; {hint}")
    name = name or usual_remote(names)
    return _parsed(name, git(root, "remote", "get-url", "--", name), root) if name else None


def _parsed(name: str, url: str, root: Path) -> Remote:
    host, path = _host_and_path(url)
    owner, _, repo = path.strip("/").removesuffix(".git").rpartition("/")
    # Anything else could be a piece of a password that was not escaped.
    is_clean = re.fullmatch(r"[\w.-]+(?::\d+)?(?:/[\w.~-]+){2,}", f"{host}/{owner}/{repo}")
    if not is_clean or _OTHER_FORGES.search(host):
        return Remote(name)
    host = SSH_HOSTS.get(host, host)
    # A second account's alias in ssh's configuration, such as github.com-work.
    host = re.sub(r"^(git(?:hub|lab)\.com)-[\w-]+$", r"\1", host)
    named = next((each for each in ("github", "gitlab") if each in host), None)
    looks_like_gitlab = "/" in owner or (root / ".gitlab-ci.yml").exists()
    provider = named or ("gitlab" if looks_like_gitlab else "github")
    return Remote(name, provider, host, owner, repo, is_guess=not named)


def _host_and_path(url: str) -> tuple[str, str]:
    if "://" not in url:
        found = _SCP_STYLE.fullmatch(url)
        return (found[1].lower(), found[2]) if found else ("", "")
    try:
        parts = urlsplit(url)
        # The port of ssh is not that of the API.
        port = f":{parts.port}" if parts.port and parts.scheme in ("http", "https") else ""
    except ValueError:
        return "", ""
    return (parts.hostname or "") + port, parts.path
