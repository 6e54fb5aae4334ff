"""Finds the engine and the registries' logins as the `docker` command does."""

import asyncio
import base64
import json
import socket
import ssl
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from liftbench.core.errors import PreflightError

DEFAULT_HOST = "unix:///var/run/docker.sock"
# Docker files the default registry's login under this key.
_DEFAULT_REGISTRY = "https://index.docker.io/v1/"
_DEFAULT_REGISTRY_NAMES = ("docker.io", "index.docker.io")
_HELPER_SECONDS = 60


@dataclass(frozen=True)
class DockerHost:
    host: str
    tls: ssl.SSLContext | None = None


def config_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("DOCKER_CONFIG") or Path(environ.get("HOME") or Path.home(), ".docker"))


def read_config(environ: Mapping[str, str]) -> dict[str, Any]:
    return _read(config_folder(environ) / "config.json")


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes().strip() or b"{}"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise PreflightError(f"cannot read Docker's settings in {path}: {error}") from error


def find_endpoint(environ: Mapping[str, str]) -> DockerHost:
    host, folder = environ.get("DOCKER_HOST"), config_folder(environ)
    if not host:
        context = environ.get("DOCKER_CONTEXT") or read_config(environ).get("currentContext")
        if context and context != "default":
            return _from_context(context, folder / "contexts")
    host = host or DEFAULT_HOST
    verify = bool(environ.get("DOCKER_TLS_VERIFY"))
    if host.startswith("tcp://") and (verify or environ.get("DOCKER_TLS")):
        return DockerHost(host, _tls(Path(environ.get("DOCKER_CERT_PATH") or folder), verify))
    return DockerHost(host)


def _from_context(name: str, contexts: Path) -> DockerHost:
    key = sha256(name.encode()).hexdigest()
    entry = _read(contexts / "meta" / key / "meta.json").get("Endpoints", {}).get("docker", {})
    if not entry.get("Host"):
        raise PreflightError(f"there is no Docker context '{name}'; see `docker context ls`")
    certificates, verify = contexts / "tls" / key / "docker", not entry.get("SkipTLSVerify")
    uses_tls = certificates.is_dir() or not verify
    return DockerHost(entry["Host"], _tls(certificates, verify) if uses_tls else None)


def _tls(folder: Path, verify: bool) -> ssl.SSLContext:
    authority, certificate = folder / "ca.pem", folder / "cert.pem"
    try:
        context = ssl.create_default_context(cafile=authority if authority.exists() else None)
        if certificate.exists():
            context.load_cert_chain(certificate, folder / "key.pem")
    except OSError as error:
        raise PreflightError(f"cannot use the Docker certificates in {folder}: {error}") from error
    # The certificates that Docker's manual has users make lack the fields that this demands.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


class SshConnector(aiohttp.BaseConnector):
    """Connects through the user's own `ssh`, so that its settings apply."""

    def __init__(self, host: str, environ: Mapping[str, str]) -> None:
        super().__init__(limit=0)
        url = URL(host)
        login = ["-l", url.user] if url.user else []
        login += ["-p", str(url.port)] if url.port else []
        engine = ["--host", f"unix://{url.raw_path}"] if url.raw_path != "/" else []
        remote = ["docker", *engine, "system", "dial-stdio"]
        self._argv = ["ssh", "-T", "-o", "BatchMode=yes", *login, "--", url.host or "", *remote]
        self._environ = environ
        self._clients: list[subprocess.Popen[bytes]] = []

    async def _create_connection(self, *args: Any, **options: Any) -> ResponseHandler:
        self._clients = [client for client in self._clients if client.poll() is None]
        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            # ssh ends with the socket. Its own session spares it Ctrl-C, as the clean-up needs it.
            client = subprocess.Popen(
                self._argv, stdin=end, stdout=end, env=self._environ, start_new_session=True
            )
        self._clients.append(client)
        return (await asyncio.get_running_loop().create_connection(self._factory, sock=ours))[1]

    async def close(self, **options: Any) -> None:
        await super().close(**options)
        for client in self._clients:
            client.kill()
            client.wait()


def registry_of(image: str) -> str:
    first, slash, _ = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return first if is_host and first not in _DEFAULT_REGISTRY_NAMES else _DEFAULT_REGISTRY


def login(registry: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The user's Docker credentials for a registry. Blocks while a credential helper runs.

    Empty if there are none, since the image may be public.
    """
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
