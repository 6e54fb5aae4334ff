"""A commit's files in a folder of their own. The user's working tree and index stay as they are."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from liftbench.core.errors import PreflightError, UsageError, describe, suggest
from liftbench.core.fingerprint import digest

_SUBMODULE = "160000"
_OF_A_HOOK = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_SHOWN_OF_A_BUILD = 2_000


@dataclass(frozen=True)
class Checkout:
    """A commit whose files are written to a folder, and the working tree that it belongs to."""

    ref: str
    commit: str
    tree: Path
    """The top of the user's working tree."""
    root: Path
    """The top of the commit's files."""
    untracked: tuple[Path, ...]
    """The working tree's files and whole folders that git does not track."""

    def inside(self, path: Path) -> Path | None:
        """The path relative to the checkout or the working tree, or None if it is outside both."""
        for each in (
            Path(os.path.normpath(path)),
            path.parent.resolve() / path.name,
            path.resolve(),
        ):
            for top in (self.root, self.tree):
                if each.is_relative_to(top):
                    return each.relative_to(top)
        return None

    def then(self, path: Path) -> Path:
        return path if (inside := self.inside(path)) is None else self.root / inside

    def now(self, path: Path) -> Path:
        return path if (inside := self.inside(path)) is None else self.tree / inside


@contextmanager
def check_out(ref: str, folder: Path, build: str | None) -> Iterator[Checkout]:
    """Writes the commit's files to a folder, runs `build` there, and removes them afterwards.

    `folder` is anywhere in the repository.
    """
    tree = Path(_git(folder, "rev-parse", "--show-toplevel").rstrip("\n"))
    commit = _commit_of(ref, tree)
    untracked = tuple(_untracked(tree))
    with ExitStack() as stack:
        try:
            root = stack.enter_context(_own_folder(tree)) / tree.name
            _write_files(tree, commit, root)
            checkout = Checkout(ref, commit, tree, root, untracked)
            if build:
                _build(build, checkout)
            # Only now, since a build that installs packages would write through the links.
            for path in checkout.untracked:
                if path.name == "node_modules" and path.is_dir():
                    _link_packages(path, checkout)
        except OSError as error:
            raise PreflightError(f"--against: cannot check {ref} out: {describe(error)}") from None
        yield checkout


def _git(folder: Path, *args: str, **variables: str) -> str:
    # A git hook sets variables such as GIT_INDEX_FILE, which would point at the user's own index.
    env = {k: v for k, v in os.environ.items() if k not in _OF_A_HOOK}
    try:
        argv = ["git", "-C", str(folder), *args]
        done = subprocess.run(argv, env=env | variables, capture_output=True, check=False)
    except OSError as error:
        raise UsageError(f"--against needs git: {describe(error)}") from None
    if done.returncode:
        raise UsageError(f"--against: in {folder}, git says: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def _untracked(repository: Path) -> Iterator[Path]:
    others = _git(repository, "ls-files", "-z", "--others", "--directory").split("\0")
    yield from (repository / name for name in others if name)
    for entry in _git(repository, "ls-files", "-z", "--stage").split("\0"):
        folder = repository / entry.partition("\t")[2]
        if entry.startswith(_SUBMODULE) and (folder / ".git").exists():
            yield from _untracked(folder)


def _commit_of(ref: str, tree: Path) -> str:
    for name in (ref, f"origin/{ref}"):  # A clone in CI seldom has the branch as a local one.
        with suppress(UsageError):
            asked = ("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
            return _git(tree, *asked).strip()
    known = _git(tree, "for-each-ref", "--format=%(refname:short)").split()
    raise UsageError(
        f"--against: {tree} has no commit '{ref}'; {suggest(ref, known)}\n"
        "A shallow clone has to fetch it first."
    )


@contextmanager
def _own_folder(tree: Path) -> Iterator[Path]:
    """Locks and yields an empty cache folder for a checkout, and removes it afterwards.

    It is the same folder in each run, since a server's paths are part of a trial's fingerprint. A
    run that finds it locked takes the next one.
    """
    (parent := user_cache_path("liftbench", appauthor=False) / "against").mkdir(
        parents=True, exist_ok=True
    )
    for number in count(1):
        folder = parent.resolve() / f"{digest(str(tree))[:12]}-{number}"
        try:
            (lock := FileLock(f"{folder}.lock")).acquire(blocking=False)
        except Timeout:  # Another run is using it.
            continue
        try:
            shutil.rmtree(folder, ignore_errors=True)  # A run that was killed has left it.
            folder.mkdir(0o700, exist_ok=True)  # It may get a copy of .env.
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.release()
        return


def _write_files(repository: Path, commit: str, target: Path) -> None:
    """Writes the commit's files into `target`, with those of its initialised submodules.

    `git archive` would leave out the files marked export-ignore.
    """
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        index = f"{scratch}/index"
        _git(repository, "read-tree", commit, GIT_INDEX_FILE=index)
        _git(repository, "checkout-index", "--all", f"--prefix={target}/", GIT_INDEX_FILE=index)
    for entry in _git(repository, "ls-tree", "-rz", commit).split("\0"):
        about, _, name = entry.partition("\t")
        if about.startswith(_SUBMODULE) and (repository / name / ".git").exists():
            _write_files(repository / name, about.split()[-1], target / name)


def _build(command: str, checkout: Checkout) -> None:
    done = subprocess.run(
        ["sh", "-c", command],
        cwd=checkout.root,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    if done.returncode:
        said = done.stdout.decode(errors="replace").strip()[-_SHOWN_OF_A_BUILD:]
        raise PreflightError(
            f"--against-build exited with {done.returncode} at {checkout.ref}: {said}"
        )


def _link_packages(folder: Path, checkout: Checkout) -> None:
    """Links the packages of a working tree's `node_modules` into the checkout.

    A link to one of the workspace's own packages leads to the commit's code.
    """
    target = checkout.then(folder)
    if target.exists() or not target.parent.is_dir():
        return
    target.mkdir()
    for entry in folder.iterdir():
        real = entry.resolve()
        if entry.name.startswith("@") or entry.name == ".bin":
            _link_packages(entry, checkout)
        elif "node_modules" in (checkout.inside(real) or real).parts:
            (target / entry.name).symlink_to(real)
        else:
            (target / entry.name).symlink_to(checkout.then(real))
