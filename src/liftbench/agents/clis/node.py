"""Node.js as a shared folder, for agents that are scripts. A task's image seldom has Node."""

import io
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from liftbench.agents import InstallRequest
from liftbench.agents.clis.packages import make_readable
from liftbench.core.errors import PreflightError, describe
from liftbench.core.sandbox import SharedFolder
from liftbench.sandboxes.tars import tarfile

VERSION = "22.24.0"
"""What is downloaded if the user's own Node cannot serve."""
_RELEASES = "https://nodejs.org/dist"
_SECONDS = 120
_DESCRIBE = """const {execPath, platform, arch, versions, report} = process
const {header, sharedObjects} = report.getReport()
const libc = header.glibcVersionRuntime ? "glibc" : platform == "linux" ? "musl" : null
console.log(JSON.stringify([execPath, versions.node, [platform, arch, libc], sharedObjects]))"""


def install(agent: str, least: int, request: InstallRequest) -> SharedFolder:
    """A copy of the user's own Node, which npm needs anyway, or else an official build."""
    if own := _own_node(least, request):
        version, contents = own
        return _kept(version, request, lambda folder: _copy(contents, folder))
    try:
        return _kept(VERSION, request, lambda folder: _download(folder, request))
    except PreflightError as error:
        raise PreflightError(f"{agent} needs Node.js {least} or later, and {error}") from None


def _own_node(least: int, request: InstallRequest) -> tuple[str, dict[str, Path]] | None:
    """The version and files of the user's Node, if it is new enough and can run in the sandbox."""
    platform = request.platform
    if not (node := shutil.which("node", path=request.environ.get("PATH"))):
        return None
    try:
        argv = [node, "-e", _DESCRIBE]
        done = subprocess.run(argv, env=request.environ, capture_output=True, timeout=_SECONDS)
        path, version, made_for, loaded = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    if made_for != [platform.os, platform.cpu, platform.libc] or int(version.split(".")[0]) < least:
        return None
    # A conda environment keeps Node's libraries beside it, where a copy finds them again.
    program = Path(path)
    beside = f"{program.parent}/../lib/"
    libraries = {f"lib/{Path(each).name}": Path(each) for each in loaded if each.startswith(beside)}
    # The build of a Linux distribution or of Homebrew is spread over the system.
    others = [each for each in loaded if not each.startswith(beside)]
    if any(re.search(r"/lib(node|uv)\.", each) for each in others):
        return None
    return version, {"bin/node": program, **libraries}


def _kept(version: str, request: InstallRequest, fill: Callable[[Path], None]) -> SharedFolder:
    platform, root = request.platform, request.home / "agents"
    name = "-".join(filter(None, ["node", version, platform.os, platform.cpu, platform.libc]))
    with FileLock(root / f"{name}.lock"):
        if not (root / name).exists():
            request.say(f"Installing {name}")
            with tempfile.TemporaryDirectory(prefix=f".{name}.", dir=root) as scratch:
                folder = Path(scratch, "node")
                (folder / "bin").mkdir(parents=True)
                try:
                    fill(folder)
                except (OSError, LookupError, EOFError, tarfile.TarError) as error:
                    raise PreflightError(f"cannot install {name}: {describe(error)}") from error
                make_readable(folder)
                folder.rename(root / name)
    return SharedFolder(name, root / name)


def _copy(contents: dict[str, Path], folder: Path) -> None:
    for name, source in contents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(source, folder / name)


def _download(folder: Path, request: InstallRequest) -> None:
    platform = request.platform
    if platform.libc == "musl":
        raise PreflightError("liftbench has no build of it for an image with musl")
    release = f"{request.environ.get('NODEJS_ORG_MIRROR', _RELEASES).rstrip('/')}/v{VERSION}"
    build = f"node-v{VERSION}-{platform.os}-{platform.cpu}"
    sums, archive = _get(f"{release}/SHASUMS256.txt"), _get(f"{release}/{build}.tar.gz")
    if f"{sha256(archive).hexdigest()}  {build}.tar.gz".encode() not in sums:
        raise PreflightError(f"the download of {build} does not match its checksum")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        program = tar.extractfile(f"{build}/bin/node")
        (folder / "bin/node").write_bytes(program.read() if program else b"")
    (folder / "bin/node").chmod(0o755)


def _get(url: str) -> bytes:
    import httpx2

    try:
        return httpx2.get(url, timeout=_SECONDS, follow_redirects=True).raise_for_status().content
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        advice = "Put such a Node on PATH, or set NODEJS_ORG_MIRROR"
        raise PreflightError(f"it cannot be downloaded: {describe(error)}. {advice}") from None
