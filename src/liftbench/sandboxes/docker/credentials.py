"""Registry logins, from where `docker login` keeps them."""

import base64
import json
import subprocess
from collections.abc import Mapping
from contextlib import suppress

from liftbench.sandboxes.docker.endpoint import read_config

# Docker files the default registry's login under this key.
_DEFAULT_REGISTRY = "https://index.docker.io/v1/"
_DEFAULT_REGISTRY_NAMES = ("docker.io", "index.docker.io")
_HELPER_SECONDS = 60


def registry_of(image: str) -> str:
    first, slash, _ = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return first if is_host and first not in _DEFAULT_REGISTRY_NAMES else _DEFAULT_REGISTRY


def login(registry: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Empty if there is no login, since the image may be public. Blocks while a helper runs."""
    config = read_config(environ)
    helper = config.get("credHelpers", {}).get(registry) or config.get("credsStore")
    with suppress(OSError, ValueError, KeyError, subprocess.SubprocessError):
        if helper:
            return _from_helper(helper, registry, environ)
    for address, entry in config.get("auths", {}).items():
        if _host(address) == _host(registry):
            with suppress(ValueError):
                user, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
                token = entry.get("identitytoken", "")
                return {"username": user, "password": password, "identitytoken": token}
    return {}


def _from_helper(helper: str, registry: str, environ: Mapping[str, str]) -> dict[str, str]:
    done = subprocess.run(
        [f"docker-credential-{helper}", "get"],
        input=registry.encode(),
        env=environ,
        capture_output=True,
        timeout=_HELPER_SECONDS,
        check=True,
    )
    found = json.loads(done.stdout)
    if found["Username"] == "<token>":
        return {"identitytoken": found["Secret"]}
    return {"username": found["Username"], "password": found["Secret"]}


def _host(address: str) -> str:
    return address.rpartition("://")[2].partition("/")[0]


def header(value: object) -> str:
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode()
