"""Harbor's separate verifier: a new container, which gets only the artifacts that the task lists."""

import io
import posixpath
import tarfile
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from shlex import join

from liftbench.benchmarks.task_folders.harbor_verifier import MAIN, Rewards
from liftbench.benchmarks.task_folders.verifier import Evidence, as_root
from liftbench.core.grading import Grade, Grading, Work
from liftbench.core.sandbox import Sandbox
from liftbench.core.stack import Stack, stack_of
from liftbench.core.workspace import Workspace
from liftbench.sandboxes.files import MAX_WORKSPACE_BYTES

_SMALLEST_BLOCK = 512


@dataclass(frozen=True)
class Artifact:
    source: str
    """An absolute path, which is the same in the verifier."""
    service: str = MAIN
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SeparateRewards(Rewards):
    stack: Stack
    artifacts: tuple[Artifact, ...]

    in_place = False

    async def examine(self, sandbox: Sandbox, timeout: float | None) -> bytes | None:
        stack, buffer = stack_of(sandbox), io.BytesIO()
        try:
            with tarfile.open(fileobj=buffer, mode="w") as kept:
                for of_main in (True, False):
                    for hook in self.hooks:
                        if (hook.service == MAIN) == of_main:
                            await hook.run(stack)
                    for each in self.artifacts:
                        if (each.service == MAIN) == of_main:
                            packed = await stack.take(
                                each.service, each.source, MAX_WORKSPACE_BYTES
                            )
                            _add(each, packed, kept)
                    # The agent's processes must not be able to touch a sidecar's evidence.
                    await stack.end_processes()
        except OverflowError:
            return None
        return buffer.getvalue()

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if work.files is None:
            limit = MAX_WORKSPACE_BYTES // 2**20
            return Grade(False, "workspace_too_large", detail=f"its artifacts are over {limit} MB")
        return await super().grade(work, grading)

    async def evidence_of(self, work: Work, grading: Grading) -> Evidence:
        async with grading.other_sandbox(Workspace(stack=self.stack)) as sandbox:
            verifier = stack_of(sandbox)
            if work.files:
                with tarfile.open(fileobj=io.BytesIO(work.files)) as tar:
                    folders = {f"/{entry.name}" for entry in tar if entry.isdir()}
                for folder in sorted(folders & {each.source for each in self.artifacts}):
                    await as_root(verifier, join(["find", folder, "-mindepth", "1", "-delete"]))
                await verifier.put(work.files, "/")
            return await self.run_tests(verifier, grading.timeout or self.tests.seconds)


def _add(artifact: Artifact, packed: bytes | None, kept: tarfile.TarFile) -> None:
    if not packed:
        return
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        for entry, inner in _wanted(artifact, tar):
            content = tar.extractfile(entry) if entry.isreg() or entry.islnk() else None
            moved = copy(entry)
            moved.uid, moved.gid, moved.uname, moved.gname = 0, 0, "", ""
            moved.name, moved.pax_headers = str(artifact.source / inner).lstrip("/"), {}
            moved.mode = 0o777 if entry.isdir() and not inner.parts else entry.mode & 0o777
            if content:
                moved.type, moved.linkname = tarfile.REGTYPE, ""
                moved.size = content.seek(0, io.SEEK_END)
                content.seek(0)
            if kept.offset + moved.size + _SMALLEST_BLOCK > MAX_WORKSPACE_BYTES:
                raise OverflowError(artifact.source)
            kept.addfile(moved, content)


def _wanted(
    artifact: Artifact, tar: tarfile.TarFile
) -> Iterator[tuple[tarfile.TarInfo, PurePosixPath]]:
    """A link that leads out could lead to the expected answer, so it is left behind."""
    for entry in tar:
        inner = PurePosixPath(*PurePosixPath(entry.name).parts[1:])
        if entry.issym() and not (inner.parts and _stays_inside(inner, entry.linkname)):
            continue
        if not (entry.isdev() or any(_excludes(each, inner) for each in artifact.exclude)):
            yield entry, inner


def _stays_inside(link: PurePosixPath, target: str) -> bool:
    """A `..` after a name is refused, since that name could be a link too."""
    is_plain = posixpath.normpath(target) == target.removeprefix("./").rstrip("/")
    return is_plain and not posixpath.normpath(link.parent / target).startswith(("/", ".."))


def _excludes(pattern: str, path: PurePosixPath) -> bool:
    """Whether `tar --exclude` would leave the path out of a folder that is packed as `.`."""
    parts, ends = (".", *path.parts), range(2, len(path.parts) + 2)
    runs = ("/".join(parts[start:end]) for end in ends for start in range(end))
    return any(fnmatchcase(run, pattern) for run in runs)
