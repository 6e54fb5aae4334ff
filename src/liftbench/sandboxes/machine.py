"""What the backends that run on this machine share."""

import asyncio
import os
import platform
import shutil
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from hashlib import sha256
from pathlib import Path
from textwrap import shorten

import filelock

from liftbench.core.sandbox import Command, Outcome, Platform
from liftbench.core.workspace import Recipe, Workspace
from liftbench.sandboxes import Settings, history
from liftbench.sandboxes.builds import BuildError, download_variables

INSTALL_SECONDS = 1800
MAKE_VENV = 'python3 -m venv "$PREFIX"'
_CPUS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}
_CERTIFICATES = ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")

Installer = Callable[[Path, Command], Awaitable[Outcome]]
"""Runs a step with network, and with the folder as its $PREFIX."""


class MachineBackend:
    """The base of the local and host backends, which keeps what they install for later runs."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._installing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._filled: set[str] = set()

    async def platform(self, workspace: Workspace) -> Platform:
        cpu = platform.machine().lower()
        if sys.platform != "linux":
            return Platform(sys.platform, _CPUS.get(cpu, cpu), None)
        is_glibc = platform.libc_ver()[0] == "glibc"
        return Platform("linux", _CPUS.get(cpu, cpu), "glibc" if is_glibc else "musl")

    async def aclose(self) -> None:
        """Does nothing: each sandbox cleans up after itself."""

    async def installed(self, steps: tuple[str, ...], run: Installer) -> Path | None:
        """A virtual environment that is also npm's global prefix, filled by the steps once."""
        fill = partial(self._install_all, (MAKE_VENV, *steps), run)
        return await self.kept(steps, fill) if steps else None

    async def kept(self, made_of: object, fill: Callable[[Path], Awaitable[None]]) -> Path:
        """A folder that is filled once, for this and later runs."""
        identity = repr((type(self).__name__, sys.base_prefix, made_of))
        key = sha256(identity.encode()).hexdigest()[:16]
        folder = self.settings.home / "installs" / key
        done = folder.with_suffix(".done")
        folder.parent.mkdir(parents=True, exist_ok=True)
        async with self._installing[key], filelock.AsyncFileLock(folder.with_suffix(".lock")):
            if not done.exists() or (self.settings.rebuild and key not in self._filled):
                done.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                await fill(folder)
                done.touch()
                self._filled.add(key)
        return folder

    async def build(self, recipe: Recipe, tree: Path, run: Installer, prefix: Path) -> None:
        self.settings.say(f"Building {recipe}")
        await history.export(recipe.checkout, tree, self.settings)
        first = () if (prefix / "pyvenv.cfg").exists() else (MAKE_VENV,)
        await self._install_all((*first, *recipe.steps), run, prefix, is_quiet=True)

    async def _install_all(
        self, steps: tuple[str, ...], run: Installer, prefix: Path, *, is_quiet: bool = False
    ) -> None:
        for step in steps:
            if not is_quiet:
                self.settings.say(f"Installing: {step}")
            outcome = await run(prefix, self._install_command(step))
            if not outcome.ok:
                summary = f"the install step `{shorten(step, 200)}` failed:"
                raise BuildError(summary, outcome.text, self.settings.environ)

    def _install_command(self, step: str) -> Command:
        environ = self.settings.environ
        certificates = {name: environ[name] for name in _CERTIFICATES if name in environ}
        return Command(
            ["sh", "-c", step],
            timeout=INSTALL_SECONDS,
            env={**download_variables(environ), **certificates},
            mounts=[Path(path) for path in certificates.values()],
        )


def with_prefix(env: Mapping[str, str], prefix: str | None) -> dict[str, str]:
    if prefix is None:
        return dict(env)
    path = os.pathsep.join([f"{prefix}/bin", env["PATH"]])
    return {**env, "PREFIX": prefix, "npm_config_prefix": prefix, "PATH": path}
