"""Finds the token for a host. A repository's files name the host, so the user must confirm it."""

import base64
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from liftbench.core.errors import UsageError
from liftbench.features.repository.forges.forge import HostedRepository

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LOGIN_SECONDS = 10


@dataclass(frozen=True)
class ApiToken:
    authorization: str | None = field(repr=False)
    advice: str
    """Tells the user how to provide a token."""


def forge_access(site: HostedRepository) -> ApiToken:
    environ = os.environ
    if site.provider == "gitlab":
        names = ["GITLAB_TOKEN"] * _is_trusted_host(
            site.url, environ.get("GITLAB_HOST") or "gitlab.com"
        )
        login = ["glab", "config", "get", "token", "--global", "--host", site.host]
        wanted = "GITLAB_TOKEN" + f" and GITLAB_HOST={site.host}" * (site.host != "gitlab.com")
    else:
        names = _github_variables(site.url, environ)
        login = ["gh", "auth", "token", "--hostname", site.host]
        wanted = f"GH_ENTERPRISE_TOKEN and GH_HOST={site.host}"
        wanted = "GITHUB_TOKEN" if site.host == "github.com" else wanted
    token = _first(names) or (_ask(login) if _is_trusted_host(site.url, site.host) else None)
    return ApiToken(token and f"Bearer {token}", f"set {wanted}, or run `{login[0]} auth login`")


def jira_access(url: str) -> ApiToken:
    token = _first(["JIRA_API_TOKEN"] * _is_trusted_host(url, os.environ.get("JIRA_HOST", "")))
    advice = (
        f"set JIRA_API_TOKEN and JIRA_HOST={urlsplit(url).netloc}, and JIRA_EMAIL for Jira Cloud"
    )
    if token and (email := os.environ.get("JIRA_EMAIL")):
        return ApiToken(f"Basic {base64.b64encode(f'{email}:{token}'.encode()).decode()}", advice)
    return ApiToken(token and f"Bearer {token}", advice)


def _github_variables(url: str, environ: Mapping[str, str]) -> list[str]:
    """The variables that `gh` would use. GITHUB_SERVER_URL says which host GITHUB_TOKEN is for."""
    named = url != "https://github.com" and _is_trusted_host(url, environ.get("GH_HOST", ""))
    is_cloud = url == "https://github.com" or (named and url.endswith(".ghe.com"))
    return [
        *["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"] * named,
        *["GH_TOKEN"] * is_cloud,
        *["GITHUB_TOKEN"] * _is_trusted_host(url, environ.get("GITHUB_SERVER_URL") or "github.com"),
    ]


def _is_trusted_host(url: str, host: str) -> bool:
    """Whether `url` is on the host that the user named, and safe to send a token to."""
    parts = urlsplit(url)
    is_private = parts.scheme == "https" or parts.hostname in _LOOPBACK or host[:7] == "http://"
    return is_private and parts.netloc.lower() == host.split("://")[-1].split("/")[0].lower()


def _first(names: Sequence[str]) -> str | None:
    for name in names:
        if token := os.environ.get(name, "").strip():
            if not _is_token(token):
                raise UsageError(f"{name} holds characters that no token has; copy it again")
            return token
    return None


def _ask(command: Sequence[str]) -> str | None:
    # These commands would answer with a variable's token, whichever host is asked for.
    environ = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    try:
        done = subprocess.run(
            command, env=environ, input=b"", capture_output=True, timeout=_LOGIN_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    token = done.stdout.decode(errors="replace").strip()
    return token if done.returncode == 0 and _is_token(token) else None


def _is_token(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable() and " " not in text
