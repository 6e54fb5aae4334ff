"""Fetches a dataset that is not on the hub, once: part of a git repository, or one file."""

import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from liftbench.core.errors import PreflightError, UsageError, describe
from liftbench.sandboxes.links import require_all_inside
from liftbench.store import home
from liftbench.tasks.rows import Row

PREFIXES = ("github:", "https://", "http://")
GITHUB = "https://github.com"
MAX_DOWNLOAD_BYTES = 8 * 2**30
_REPOSITORY = re.compile(r"github:(\w[\w.-]*/[\w.-]+)@([0-9a-f]{40})(?:/(.*))?")
_FILE = re.compile(r"(https?://[^#\s]+)#sha256=([0-9a-f]{64})")
_GIT_SECONDS = 3600
_SILENCE_SECONDS = 60
_OFFLINE = "To work offline, set `dataset:` to a local copy."


class DownloadedRow(Row):
    """A row from a download. It may name only files that came with it, and none of the user's."""


def fetch(
    dataset: str,
    environ: Mapping[str, str],
    git_url: str = GITHUB,
    *,
    parts: Sequence[str] = (),
    of_tasks: bool = False,
) -> tuple[Path, str]:
    """Downloads a dataset once, and returns its folder or file, and its commit or digest.

    `git_url` stands before OWNER/REPO. If there are `parts`, only those paths in a repository's
    folder are fetched.
    """
    kept = place_for("\n".join([dataset, *parts]), environ)
    if (found := _REPOSITORY.fullmatch(dataset)) and ".." not in dataset.split("/"):
        repository, commit, path = found[1], found[2], (found[3] or "").strip("/")
        fill_once(
            kept, partial(_check_out, f"{git_url}/{repository}", commit, path, parts, environ)
        )
        require_all_inside(kept, skip=lambda folder: of_tasks and _is_task(folder))
        return kept / path, commit
    if found := _FILE.fullmatch(dataset):
        name = PurePosixPath(urlsplit(found[1]).path).name.lstrip(".") or "data"
        fill_once(kept, lambda folder: download(found[1], folder / name, found[2]))
        return kept / name, f"sha256:{found[2]}"
    raise UsageError(
        f"dataset {dataset}: write github:OWNER/REPO@COMMIT[/PATH] with the whole commit id, "
        "or https://ADDRESS#sha256=DIGEST"
    )


def _is_task(folder: Path) -> bool:
    """Whether it is a task folder, whose links are for its containers and are not followed here."""
    return any((folder / name).exists() for name in ("task.toml", "task.yaml", "scripts/eval.py"))


def place_for(source: str, environ: Mapping[str, str]) -> Path:
    """The folder in which what is fetched from a source is kept."""
    return home(environ) / "datasets" / sha256(source.encode()).hexdigest()[:24]


def fill_once(folder: Path, fill: Callable[[Path], None]) -> None:
    """Fill the folder unless it exists. It appears whole or not at all."""
    from filelock import FileLock

    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            unfinished = folder.with_suffix(".partial")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            try:
                fill(unfinished)
                unfinished.rename(folder)
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)


def _check_out(
    url: str, commit: str, path: str, parts: Sequence[str], environ: Mapping[str, str], folder: Path
) -> None:
    """Checks out a commit, or the wanted parts of it, into the folder, and removes `.git`.

    The user's git settings apply, as they may hold a proxy, except for line ends and hooks.
    """
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in environ.items() if name not in elsewhere}
    env["GIT_TERMINAL_PROMPT"] = "0"
    plain = ["-c", "core.autocrlf=false", "-c", "core.eol=lf", "-c", "core.hooksPath=/dev/null"]
    wanted = [str(PurePosixPath("/", path, each)) for each in parts or [""] * bool(path)]
    steps = [
        ["init", "-q", "--template="],
        ["remote", "add", "origin", url],
        *([["sparse-checkout", "set", "--no-cone", *wanted]] if wanted else []),
        ["fetch", "-q", "--depth=1", *(["--filter=blob:none"] if wanted else []), "origin", commit],
        ["checkout", "-q", commit],
    ]
    for step in steps:
        try:
            subprocess.run(
                ["git", "-C", folder, *plain, *step],
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
                timeout=_GIT_SECONDS,
            )
        except (OSError, subprocess.SubprocessError) as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
            cause = said.partition("\n")[0][:300] or describe(error)
            raise PreflightError(
                f"cannot get {commit[:12]} of {url}: {cause}\n{_OFFLINE}"
            ) from None
    shutil.rmtree(folder / ".git")
    if not (folder / path).exists():
        raise UsageError(f"{url} has no {path} at {commit[:12]}")


def download(url: str, target: Path, expected: str | None = None) -> None:
    """Downloads the URL to `target`, and checks its SHA-256 against `expected` if that is given."""
    import httpx2

    digest = sha256()
    try:
        with (
            httpx2.stream("GET", url, timeout=_SILENCE_SECONDS, follow_redirects=True) as response,
            target.open("wb") as file,
        ):
            if not response.is_success:
                raise PreflightError(f"cannot fetch {url}: HTTP {response.status_code}\n{_OFFLINE}")
            for chunk in response.iter_bytes():
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > MAX_DOWNLOAD_BYTES:
                    raise UsageError(f"{url} is over {MAX_DOWNLOAD_BYTES // 2**30} GB")
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise PreflightError(f"cannot fetch {url}: {describe(error)}\n{_OFFLINE}") from None
    if expected and digest.hexdigest() != expected:
        raise UsageError(f"{url} has changed: its SHA-256 is {digest.hexdigest()}, not {expected}")
