"""bubblewrap's command line: what a local sandbox sees of the machine."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from liftbench.core.errors import PreflightError

TOOLS = "/sandbox/bin"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_SETTINGS = ("alternatives", "ld.so.cache", "localtime", "passwd", "group", "ssl/openssl.cnf")
_NETWORK_SETTINGS = ("resolv.conf", "hosts", "nsswitch.conf")
_CERTIFICATES = ("ssl/certs", "pki/ca-trust", "pki/tls/certs", "ca-certificates")


def executable() -> str:
    if path := shutil.which("bwrap"):
        return path
    raise PreflightError(
        "the local sandbox needs bubblewrap, which runs on Linux (apt install bubblewrap). "
        "To run without any isolation, write `sandbox: host`."
    )


def without_network(argv: Sequence[str]) -> list[str]:
    """Wraps a command so that it sees the host's files as they are, but has no network."""
    isolation = ["--unshare-net", "--unshare-pid", "--die-with-parent"]
    return [executable(), "--dev-bind", "/", "/", "--proc", "/proc", *isolation, "--", *argv]


@cache
def system_view(*, network: bool, certificates: bool = False) -> tuple[str, ...]:
    """bubblewrap's command line that shows only system programs and settings, read-only.

    It shows nothing of the user's.
    """
    args = [executable(), "--unshare-all", "--die-with-parent", "--new-session"]
    args += ["--cap-drop", "ALL", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            args += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            args += ["--ro-bind", str(path), str(path)]
    for sources in ("/usr/src", "/usr/local/src"):  # Container images keep the user's project here.
        if Path(sources).is_dir():
            args += ["--tmpfs", sources]
    settings = [*_SETTINGS, *(_NETWORK_SETTINGS if network else ())]
    settings += _CERTIFICATES if network or certificates else ()
    for path in [*(Path("/etc", name) for name in settings), *Path("/etc").glob("java*")]:
        args += ["--ro-bind-try", str(path), str(path)]
    own_names = ("--ro-bind", str(Path(__file__).with_name("hosts.txt")), "/etc/hosts")
    return (*args, "--share-net") if network else (*args, *own_names)


@cache
def python_view() -> tuple[str, ...]:
    python = Path(sys.executable).resolve()
    prefix = Path(sys.base_prefix).resolve()
    args = read_only([python, prefix / "lib", prefix / "lib64"])
    for name in ("python", "python3"):
        args += ["--symlink", str(python), f"{TOOLS}/{name}"]
    return tuple(args)


def read_only(paths: Iterable[Path]) -> list[str]:
    args: list[str] = []
    shown = [Path(path) for path in _SYSTEM]
    for path in sorted(set(paths)):
        covered = any(path.is_relative_to(other) for other in shown) and not _in_sources(path)
        if path.exists() and not covered and path.parent != path:
            args += ["--ro-bind", str(path), str(path)]
            shown.append(path)
    return args


def writable(folder: Path | None) -> list[str]:
    return ["--bind", str(folder), str(folder)] if folder else []


def _in_sources(path: Path) -> bool:
    return path.is_relative_to("/usr/src") or path.is_relative_to("/usr/local/src")


def masks(hidden: Iterable[Path], mounts: Sequence[Path], data: Sequence[Path] = ()) -> list[str]:
    """bubblewrap's arguments that hide each private path wherever a mounted folder would show it.

    A private folder stays visible if one of `mounts` lies in it, unless that mount is in `data`.
    """
    code = [mount.resolve() for mount in mounts if mount not in data]
    args: list[str] = []
    covered: set[Path] = set()
    for path in sorted({path.resolve() for path in hidden if path.exists()}):
        if not covered.isdisjoint(path.parents):
            continue
        if any(each.is_relative_to(path) for each in code) and path.is_dir():
            continue
        covered.add(path)
        seen_at = {
            mount / path.relative_to(mount.resolve())
            for mount in [*mounts, Path("/usr")]
            if path.is_relative_to(mount.resolve())
        }
        for place in map(str, seen_at):
            args += ["--tmpfs", place] if path.is_dir() else ["--dev-bind", os.devnull, place]
    return args
