"""Has npx or uvx download a server once, then finds the program that they would have started.

Trials start that program directly: all get one version, sooner, and with no need of a network.
"""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from liftbench.core.errors import PreflightError

DOWNLOAD_SECONDS = 600
# Offline, npm would retry for over a minute before using its cache, and uv would just fail.
_WITHOUT_RETRIES = {
    "npm_config_fetch_retries": "0",
    "npm_config_fetch_timeout": "20000",
    "UV_HTTP_RETRIES": "0",
}
_FROM_THE_CACHE = {"npm_config_offline": "true", "UV_OFFLINE": "1"}
_NPX_VALUE_FLAGS = {"--package", "-p", "--registry", "--cache", "--prefix", "--loglevel",
                    "--userconfig", "--workspace", "-w"}  # fmt: skip
_UVX_SWITCHES = re.compile(
    r"-[qvnU]+|--(no-.*|quiet|verbose|isolated|offline|refresh|reinstall|upgrade|native-tls"
    r"|system-certs|managed-python|compile-bytecode|lfs)$"
)


@dataclass(frozen=True)
class PackageCall:
    """An npx or uvx command line, split into what to download and what to run."""

    download: tuple[str, ...]
    """The runner's arguments that fetch the package. A command after them runs in its environment."""
    word: str
    is_command: bool
    """Whether `word` is a command. Otherwise it is an npm package, whose manifest names one."""
    args: tuple[str, ...]


@dataclass(frozen=True)
class Installed:
    """A downloaded package's program, with its arguments and version."""

    program: Path
    args: tuple[str, ...]
    version: str
    source: Path | None = None
    """The user's own project that it runs, if it is not a published package."""


def install(
    runner: Path, args: Sequence[str], folder: Path, env: Mapping[str, str]
) -> Installed | None:
    """Have npx or uvx download the package, and return the program that it would start.

    None when the command is no package runner, or names no package.
    """
    if (call := read_call(runner.name, args)) is None:
        return None
    find = _from_npx if runner.name == "npx" else _from_uvx
    for way in (_WITHOUT_RETRIES, _FROM_THE_CACHE):
        with suppress(PreflightError):
            return find(runner, call, folder, {**env, **way})
    return find(runner, call, folder, env)


def _from_npx(npx: Path, call: PackageCall, folder: Path, env: Mapping[str, str]) -> Installed:
    if not call.is_command and (local := _npm_program(call.word, folder)):
        return Installed(local, call.args, _npm_version(local))
    probe = [str(npx), *call.download, "node", "-p", "process.env.PATH"]
    # npx puts the folder that it installed into first on the path.
    root = Path(_download(probe, folder, env).split(os.pathsep)[0]).parent.parent
    command = call.word if call.is_command else _npm_command(call.word, root)
    if not (program := _npm_program(command, root)):
        raise PreflightError(f"the npm package '{call.word}' has no program '{command}'")
    return Installed(program, call.args, _npm_version(program))


def _npm_program(command: str, folder: Path) -> Path | None:
    places = (each / "node_modules" / ".bin" / command for each in (folder, *folder.parents))
    return next((place for place in places if "/" not in command and place.is_file()), None)


def _manifest(folder: Path) -> dict[str, object]:
    path = folder / "package.json"
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _npm_command(spec: str, root: Path) -> str:
    """The program that npx would run: the package's only one, else the one named after it."""
    name = re.sub(r"(?<=.)@.*", "", spec)
    installed = _manifest(root).get("dependencies")
    if "_npx" in root.parts and isinstance(installed, dict) and len(installed) == 1:
        (name,) = installed  # A path or a git address does not tell the name.
    programs = _manifest(root / "node_modules" / name).get("bin")
    if isinstance(programs, dict) and len(set(programs.values())) == 1:
        return str(next(iter(programs)))
    return name.rpartition("/")[2]


def _npm_version(program: Path) -> str:
    versions = (_manifest(folder).get("version") for folder in program.resolve().parents)
    return str(next(filter(None, versions), ""))


def _from_uvx(uvx: Path, call: PackageCall, folder: Path, env: Mapping[str, str]) -> Installed:
    # uv keeps running its first build of a local project, however much that is edited afterwards.
    source = _local_project(call.download, folder)
    editable = ["--with-editable", str(source)] if source else []
    probe = [str(uvx), *call.download, *editable, "python", "-c", "import sys; print(sys.prefix)"]
    # No trial's writes are kept, so without bytecode each would compile the server anew.
    prefix = Path(_download(probe, folder, {"UV_COMPILE_BYTECODE": "1", **env}))
    program = prefix / "bin" / call.word
    if not program.exists():
        raise PreflightError(f"the Python package has no program '{call.word}'")
    pattern = f"lib/*/site-packages/{call.word.replace('-', '_')}-*.dist-info"
    version = next((found.stem.rpartition("-")[2] for found in prefix.glob(pattern)), "")
    return Installed(program, call.args, version, source)


def _local_project(flags: Sequence[str], folder: Path) -> Path | None:
    words = [part for flag in flags for part in flag.split("=", 1)]
    name = words[words.index("--from") + 1].partition("[")[0]
    is_project = name.startswith((".", "/")) or "/" in name  # A bare word names a published one.
    return (folder / name).resolve() if is_project and (folder / name).is_dir() else None


def _download(probe: Sequence[str], folder: Path, env: Mapping[str, str]) -> str:
    runner = Path(probe[0]).name
    try:
        done = subprocess.run(
            probe,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=DOWNLOAD_SECONDS,
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        raise PreflightError(f"{runner} could not download it: {error}") from error
    if done.returncode or not done.stdout.strip():
        why = done.stderr[-2000:].strip() or f"it exited with {done.returncode}, and said nothing"
        raise PreflightError(f"{runner} could not download it:\n{why}")
    return done.stdout.strip().splitlines()[-1]


def read_call(runner: str, args: Sequence[str]) -> PackageCall | None:
    """Parse the arguments of npx or uvx. None for another runner, or if it must run as it is."""
    return {"npx": _npx, "uvx": _uvx}.get(runner, lambda _: None)(args)


def _has(flags: Sequence[str], *names: str) -> bool:
    return any(flag.partition("=")[0] in names for flag in flags)


def _npx(args: Sequence[str]) -> PackageCall | None:
    at = 0
    while at < len(args) and args[at].startswith("-"):
        at += 2 if args[at] in _NPX_VALUE_FLAGS else 1
    flags = [arg for arg in args[:at] if arg != "--"]
    if at >= len(args) or _has(flags, "-c", "--call"):
        return None
    is_command = _has(flags, "-p", "--package")
    download = ("--yes", *flags, *([] if is_command else [f"--package={args[at]}"]), "--")
    return PackageCall(download, args[at], is_command, tuple(args[at + 1 :]))


def _uvx(args: Sequence[str]) -> PackageCall | None:
    at = 0
    while at < len(args) and args[at].startswith("-"):
        at += 1 if "=" in args[at] or _UVX_SWITCHES.match(args[at]) else 2
    # An env file is read by uvx when it starts the program, so uvx has to.
    if at >= len(args) or _has(args[:at], "--env-file"):
        return None
    download, command = tuple(args[:at]), args[at]
    if not _has(download, "--from"):
        download, command = (*download, "--from", command), re.split(r"[@\[=<>~!]", command)[0]
    return PackageCall(download, command, True, tuple(args[at + 1 :]))
