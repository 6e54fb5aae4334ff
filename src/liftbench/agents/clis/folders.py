"""Copies an arm's plugins and skills into shared folders that are named by their contents."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from liftbench.agents import InstallRequest
from liftbench.core.errors import PreflightError, UsageError, describe
from liftbench.core.sandbox import SharedFolder

# History and keys are no part of a plugin, and the agent can read all of a shared folder.
_LEFT_OUT = (".git", ".env", ".venv", "__pycache__", ".DS_Store")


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


def skills_in(paths: Sequence[Path]) -> list[Path]:
    skills = []
    for path in paths:
        found = [*path.glob("SKILL.md")] or sorted(path.glob("*/SKILL.md"))
        if not found:
            raise UsageError(f"skills: there is no SKILL.md in {path} or in its folders")
        skills += [file.parent for file in found]
    return _distinct("skills", skills)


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
        return [n for n in names if n in _LEFT_OUT or Path(parent, n).resolve() in hidden]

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
