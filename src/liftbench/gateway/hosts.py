"""Which hosts a trial may reach, and by which way this machine reaches them."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Mapping

from yarl import URL

from liftbench.core.gateway import GatewayPolicy

FORGES = (
    # GitHub, and services that serve or search its contents.
    *("github.com", "githubusercontent.com", "githubassets.com", "githubcopilot.com", "ghe.com"),
    *("github.io", "github.dev", "ghcr.io", "git.io", "githack.com", "gitmirror.com"),
    *("jsdelivr.net", "statically.io", "sourcegraph.com", "grep.app", "softwareheritage.org"),
    *("gitlab.com", "gitlab.io", "gitlab-static.net", "bitbucket.org", "bitbucket.io"),
    *("codeberg.org", "codeberg.page", "sr.ht", "gitea.com", "gitee.com", "gitcode.com"),
    *("sourceforge.net", "launchpad.net", "googlesource.com", "dev.azure.com", "pagure.io"),
    *("salsa.debian.org", "savannah.gnu.org", "git.kernel.org"),
)
_NAMES_OF_INDEXES = {
    *("pypi", "pythonhosted", "piwheels", "anaconda", "conda", "npm", "npmjs", "npmmirror"),
    *("yarnpkg", "unpkg", "skypack", "cdnjs", "crates", "goproxy", "rubygems", "maven", "nuget"),
    *("packagist", "mirror", "mirrors"),
    "huggingface",  # It holds SWE-bench's rows, with their fixes.
}
"""Any part of a host's name may match, since mirrors are named after the index that they copy."""
_DOMAINS_OF_INDEXES = {"esm", "jsr", "golang", "hex", "pub", "debian", "ubuntu", "docker", "hf"}
"""These are ordinary words, so they count only just before the top-level domain."""
_SHOW_PACKAGES_SOURCE = ("docs.rs", "pkg.go.dev")
_PATTERN = re.compile(r"(?:\[(?P<six>.+)\]|(?P<name>[^:]+))(?::(?P<port>\d+))?")


class RefusedError(Exception):
    """A host is not allowed. The message tells the agent why."""


async def addresses(policy: GatewayPolicy, host: str, port: int) -> list[str]:
    """The addresses to connect to for a host. Raises RefusedError if the policy forbids it.

    A host that only a wildcard allows is resolved here, so that the connection goes to the very
    addresses that were checked.
    """
    if policy.refuse_forges and is_forge(host):
        raise RefusedError("code forges are closed on repository tasks")
    if policy.refuse_indexes and _is_package_index(host):
        raise RefusedError("package indexes are closed to servers on repository tasks")
    names = [name for name, only in map(_split, policy.allowed_hosts) if only in (None, port)]
    if host in names:
        return [host]
    if not any(n == "*" or (n.startswith("*.") and host.endswith(n[1:])) for n in names):
        raise RefusedError("it is not among the allowed hosts")
    if policy.refuse_forges and _is_address(host):
        raise RefusedError("a bare address could be a code forge's")
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    resolved = [str(entry[4][0]) for entry in found]
    if not all(map(_is_public, resolved)):
        raise RefusedError("a wildcard does not cover local and private addresses")
    return resolved


def is_forge(host: str) -> bool:
    return any(_is_within(host, forge) for forge in FORGES)


def _is_package_index(host: str) -> bool:
    labels = host.split(".")
    is_named = _NAMES_OF_INDEXES.intersection(labels) or _DOMAINS_OF_INDEXES & {*labels[-2:-1]}
    return bool(is_named) or host in _SHOW_PACKAGES_SOURCE


def own_proxy(environ: Mapping[str, str], scheme: str, host: str) -> URL | None:
    """The HTTP proxy that this machine's variables name for a host."""

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.upper(), "")

    proxy = variable(f"{scheme}_proxy") or variable("all_proxy")
    direct = ["localhost", *variable("no_proxy").lower().replace(",", " ").split()]
    if not proxy or "*" in direct or host == "::1" or re.fullmatch(r"127(\.\d+){3}", host):
        return None
    if any(_is_within(host, _split(name)[0].lstrip("*.")) for name in direct):
        return None
    url = URL(proxy if "://" in proxy else f"http://{proxy}")
    return url if url.scheme in ("http", "https") else None


def _split(pattern: str) -> tuple[str, int | None]:
    found = _PATTERN.fullmatch(pattern.lower())
    if found is None:  # An IPv6 address without brackets.
        return pattern.lower(), None
    return (found["six"] or found["name"]).rstrip("."), int(found["port"] or 0) or None


def _is_within(host: str, domain: str) -> bool:
    return host == domain or host.endswith(f".{domain}")


def _is_address(host: str) -> bool:
    try:
        socket.inet_aton(host)  # It also reads forms such as 0x7f.1, as a resolver does.
    except OSError:
        return ":" in host
    return True


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_global and not address.is_multicast
