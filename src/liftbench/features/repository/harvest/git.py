"""Read-only git, whose answers do not depend on the user's configuration."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from liftbench.core.errors import UsageError

_SUBMODULE = "160000"
_READ_ONLY = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
# Detecting renames could link a test to a source file, and needs the contents of both.
_DIFF = ("diff-tree", "-r", "--no-renames", "--ignore-submodules=none")
_SPANS_PER_PROCESS = 2000
_MAX_PROCESSES = 4

Span = tuple[str, str]
"""A base commit and a later one, as full hashes."""


class GitError(UsageError):
    pass


class ChangedFile(NamedTuple):
    path: str
    status: str
    """Git's letter: A for added, D for deleted, M for modified, T for a changed type."""
    is_submodule: bool


class Git:
    def __init__(self, root: Path) -> None:
        self.root = root
        facts = ("--is-shallow-repository", "--show-object-format", "--show-cdup")
        answer = os.fsdecode(self.run("rev-parse", *facts, "--git-path", "objects"))
        shallow, self._hash_name, up, objects = answer.removesuffix("\n").split("\n", 3)
        if up:
            raise UsageError(f"{root} is not the top of its git repository; move the project there")
        self.is_shallow = shallow == "true"
        self._objects = root / objects

    def run(self, *args: str, may_fail: bool = False) -> bytes:
        """Runs git in the user's repository, for commands that need its refs."""
        # A hook's GIT_DIR would lead elsewhere. GIT_CONFIG_* may say that this folder is safe.
        kept = {k: v for k, v in os.environ.items() if k[:4] != "GIT_" or k[:10] == "GIT_CONFIG"}
        return _run(args, self.root, kept, b"", may_fail)

    def on_objects(self, *args: str, stdin: bytes = b"", may_fail: bool = False) -> bytes:
        """Runs git in an empty repository that borrows the objects, so no setting applies.

        Nor can a partial clone fetch what it lacks, which would write to the user's repository.
        """
        with tempfile.TemporaryDirectory(prefix="liftbench-git-") as name:
            bare = Path(name)
            (bare / "refs").mkdir()
            (bare / "HEAD").write_text("ref: refs/heads/none\n")
            (bare / "config").write_text(
                "[core]\nrepositoryformatversion = 1\nbare = true\n"
                f"[extensions]\nobjectformat = {self._hash_name}\n"
            )
            environ = {
                "PATH": os.environ.get("PATH", os.defpath),
                "GIT_DIR": name,
                "GIT_OBJECT_DIRECTORY": str(self._objects),
                "GIT_CONFIG_NOSYSTEM": "1",
                "GIT_ATTR_NOSYSTEM": "1",
            }
            return _run(args, bare, environ, stdin, may_fail)

    def commit_of(self, name: str) -> str | None:
        asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        return self.run(*asked, may_fail=True).decode().strip() or None

    def remote_url(self) -> str | None:
        name = usual_remote(os.fsdecode(self.run("remote")).split())
        return name and os.fsdecode(self.run("remote", "get-url", "--", name)).strip()

    def changed_files(self, spans: Sequence[Span]) -> list[list[ChangedFile]]:
        found: list[list[ChangedFile]] = []
        fields = self._diff_each(spans, "--raw")
        for field in fields:
            if field.startswith(":"):
                found[-1].append(ChangedFile(next(fields), field[-1], _SUBMODULE in field[:14]))
            else:
                found.append([])
        return found

    def changed_lines(self, spans: Sequence[Span]) -> list[dict[str, int]]:
        """Counts added plus removed lines for each path. A binary file counts as 0."""
        found: list[dict[str, int]] = []
        for field in self._diff_each(spans, "--numstat"):
            if "\t" in field:
                added, removed, path = field.split("\t", 2)
                found[-1][path] = 0 if added == "-" else int(added) + int(removed)
            else:
                found.append({})
        return found

    def patch(self, span: Span) -> bytes:
        return self.on_objects(*_DIFF, "--patch", "--binary", *span)

    def _diff_each(self, spans: Sequence[Span], style: str) -> Iterator[str]:
        """Diffs the spans, and yields git's fields: each span's hash, then those of its diff."""

        def diff(start: int) -> bytes:
            batch = spans[start : start + _SPANS_PER_PROCESS]
            asked = "".join(f"{fix} {base}\n" for base, fix in batch).encode()
            return self.on_objects(*_DIFF, "--stdin", "--always", "-z", style, stdin=asked)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_PROCESSES)) as pool:
            output = b"".join(pool.map(diff, range(0, len(spans), _SPANS_PER_PROCESS)))
        return iter(os.fsdecode(output).split("\0")[:-1])


def _run(
    args: Sequence[str], folder: Path, environ: dict[str, str], stdin: bytes, may_fail: bool
) -> bytes:
    environ = {**environ, **_READ_ONLY, "LC_ALL": "C", "GIT_FLUSH": "0"}
    try:
        done = subprocess.run(
            ["git", *args], cwd=folder, env=environ, input=stdin, capture_output=True
        )
    except FileNotFoundError:
        raise GitError("git is not installed, or not on PATH") from None
    if done.returncode and not may_fail:
        said = done.stderr.decode(errors="replace").strip()[-500:]
        if "unable to read" in said:
            said += "; a partial clone lacks old files, so use a full one"
        raise GitError(f"git {args[0]} failed: {said}")
    return done.stdout


def usual_remote(names: Sequence[str]) -> str | None:
    """The remote to use: upstream, which has a fork's pull requests, or origin, or the first."""
    return next((each for each in ("upstream", "origin", *names) if each in names), None)
