"""Makes a CLI's shared folders: its native build from the user's own npm, its plugins and skills."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import certifi
from filelock import FileLock

from liftbench.agents import InstallRequest
from liftbench.core.errors import PreflightError, UsageError, describe
from liftbench.core.guidance import LEFT_OUT
from liftbench.core.sandbox import Platform, SharedFolder
from liftbench.sandboxes.tars import tarfile

CA_ROOTS = "ca-roots.pem"
"""This file is put beside every CLI, since a task's image may have no certificates."""
_NPM_SECONDS = 1800
_RIPGREP = "@vscode/ripgrep-{0.os}-{0.cpu}@1.18.0"  # Its builds for Linux are static.
_ONE_QUICK_TRY = ("--fetch-retries=0", "--fetch-timeout=3000")
# It is looked up once, so that all arms get one version even if a release comes out meanwhile.
_latest: dict[str, str] = {}


@dataclass(frozen=True)
class NpmPackage:
    name: str
    """The package's name on npm. It needs Node only to launch the native build, so it is not used."""
    version: str
    """The default version, which is the one that the tests run."""
    build: Callable[[Platform, str], str]
    """npm's name for the native build of a version."""
    program: str
    """The program's path in the shared folder."""
    arrange: Callable[[Path], Path] = lambda unpacked: unpacked
    """Given the unpacked build, it returns the folder that becomes the shared one."""
    node: int | None = None
    """The least major version of Node that it needs, if the build is a script."""
    needs_ripgrep: bool = False
    """Whether to put `rg` in its folder, because it would otherwise download that in each trial."""


def install(
    agent: str, package: NpmPackage, version: str | None, request: InstallRequest
) -> SharedFolder:
    platform = request.platform
    if platform.os not in ("linux", "darwin") or platform.cpu not in ("x64", "arm64"):
        raise PreflightError(f"{agent} has no build for {platform.os} on {platform.cpu}")
    root = request.home / "agents"
    root.mkdir(parents=True, exist_ok=True)
    version = version or package.version
    suffix = "-".join(filter(None, [platform.os, platform.cpu, platform.libc]))
    if version == "latest":
        if package.name not in _latest:
            downloaded = _newest_downloaded(root, f"{agent}-", f"-{suffix}")
            _latest[package.name] = _look_up_latest(package.name, downloaded, request, root)
        version = _latest[package.name]
    name = f"{agent}-{version}-{suffix}"
    shared = SharedFolder(name, root / name)
    if not shared.folder.exists():
        with FileLock(root / f"{name}.lock"):
            if not shared.folder.exists():
                request.say(f"Installing {name}")
                _download(package, package.build(platform, version), shared.folder, request)
    return shared


def _newest_downloaded(root: Path, prefix: str, suffix: str) -> str | None:
    names = (shared.name for shared in root.glob(f"{prefix}*{suffix}"))
    versions = (name.removeprefix(prefix).removesuffix(suffix) for name in names)
    releases = [version for version in versions if re.fullmatch(r"\d+\.\d+\.\d+", version)]
    return max(releases, key=lambda version: [*map(int, version.split("."))], default=None)


def _look_up_latest(
    name: str, downloaded: str | None, request: InstallRequest, folder: Path
) -> str:
    """Ask npm for the package's latest version, falling back on the `downloaded` one.

    With a build at hand npm gets one quick try, since offline it would retry for over a minute.
    """
    view = ["view", f"{name}@latest", "version"]
    if not downloaded:
        return _npm(view, request, folder).strip()
    try:
        return _npm([*view, *_ONE_QUICK_TRY], request, folder).strip()
    except PreflightError:
        request.say(f"npm cannot look up {name}, so `latest` is {downloaded}, which is here.")
        return downloaded


def _download(package: NpmPackage, build: str, target: Path, request: InstallRequest) -> None:
    # These were left by a run that was killed.
    for leftover in target.parent.glob(f".{target.name}.*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as name:
        scratch = Path(name)
        try:
            folder = package.arrange(_unpack(build, scratch / "agent", request))
            if package.needs_ripgrep:
                ripgrep = _RIPGREP.format(request.platform)
                (_unpack(ripgrep, scratch / "rg", request) / "bin/rg").rename(folder / "rg")
                (folder / "rg").chmod(0o755)
            (folder / package.program).chmod(0o755)
            shutil.copy(certifi.where(), folder / CA_ROOTS)
            make_readable(folder)
            folder.rename(target)  # The folder gets its name only once it is complete.
        except (OSError, ValueError, EOFError, tarfile.TarError) as error:
            raise PreflightError(f"cannot install {build}: {describe(error)}") from error


def _unpack(build: str, folder: Path, request: InstallRequest) -> Path:
    folder.mkdir()
    _npm(["pack", build, "--ignore-scripts", "--pack-destination", str(folder)], request, folder)
    (archive,) = folder.glob("*.tgz")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder / "package"


def _npm(args: list[str], request: InstallRequest, folder: Path) -> str:
    wanted = args[1]
    npm = shutil.which("npm", path=request.environ.get("PATH"))
    if npm is None:
        raise PreflightError(f"downloading {wanted} needs npm, which comes with Node.js")
    try:
        done = subprocess.run(
            [npm, *args, "--no-json", "--no-color", "--no-update-notifier"],
            cwd=folder,
            env=request.environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_NPM_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PreflightError(f"npm could not get {wanted}: {describe(error)}") from error
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if not line.startswith("npm warn")]
        why = "there is no such version" if "ETARGET" in done.stderr else " ".join(lines[:3])
        raise PreflightError(f"npm could not get {wanted}: {why}")
    return done.stdout


def plugins_in(paths: Sequence[Path]) -> list[Path]:
    for path in paths:
        if not path.is_dir():
            raise UsageError(f"plugins: {path} is not a folder")
    return _distinct("plugins", list(paths))


def plugin_name(folder: Path, places: Sequence[str]) -> str:
    """The name in a plugin's manifest, which is in the first of `places` that has one."""
    for place in places:
        if (manifest := folder / place / "plugin.json").is_file():
            try:
                return str(json.loads(manifest.read_bytes())["name"])
            except (ValueError, LookupError, TypeError):
                raise UsageError(f"plugins: {manifest} must be JSON with a name") from None
    raise UsageError(f"plugins: {folder} has no plugin.json in any of {', '.join(places)}")


def _distinct(kind: str, folders: list[Path]) -> list[Path]:
    names = [folder.name for folder in folders]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"{kind}: two folders are named '{twice[0]}'")
    return folders


def snapshot(kind: str, folders: Sequence[Path], request: InstallRequest) -> SharedFolder:
    """Copy the folders, so that editing a plugin during a run does not change the arm halfway."""
    root = request.home / "agents"
    # A plugin's folder is often the one that holds the experiment, and its answers.
    hidden = {path.resolve() for path in (*request.hidden, request.home)}

    def left_out(parent: str, names: list[str]) -> list[str]:
        return [n for n in names if n in LEFT_OUT or Path(parent, n).resolve() in hidden]

    with tempfile.TemporaryDirectory(prefix=f".{kind}.", dir=root) as scratch:
        copy = Path(scratch, kind)
        for folder in folders:
            try:
                shutil.copytree(folder, copy / folder.name, ignore=left_out)
            except OSError as error:
                raise PreflightError(f"{kind}: cannot copy {folder}: {describe(error)}") from error
        make_readable(copy)
        name = f"{kind}-{_digest(copy)}"
        try:
            copy.rename(root / name)
        except OSError:
            if not (root / name).is_dir():  # Otherwise another run has made the same one.
                raise
    return SharedFolder(name, root / name)


def make_readable(folder: Path) -> None:
    """Let every user read the files, whatever the umask. In a container the agent is another user."""
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755 if path.is_dir() or os.access(path, os.X_OK) else 0o644)


def _digest(folder: Path) -> str:
    digest = sha256()
    for path in sorted(folder.rglob("*")):
        content = sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
        mode = path.stat().st_mode & 0o777
        digest.update(ascii((path.relative_to(folder).as_posix(), mode, content)).encode())
    return digest.hexdigest()[:16]
