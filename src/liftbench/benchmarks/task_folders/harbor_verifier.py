"""Harbor's verifier: a script that writes a reward to /logs/verifier.

What the agent left running must run on, since the tests may call it. To keep it from the reward,
/logs/verifier becomes a link through /proc to a folder that the tests' shell holds open. The
kernel lets only processes of that shell's user and group follow it, and the tests get a group
that no other process has. Code that the tests start has that group too, so a reward that changes
after they have ended does not count either.
"""

import io
import json
import math
import posixpath
import secrets
import tarfile
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from shlex import join

from liftbench.benchmarks.task_folders.verifier import (
    STEP_SECONDS,
    Evidence,
    FolderGrader,
    as_root,
    read_log,
)
from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grading, Work
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.stack import Stack, StackSandbox, stack_of
from liftbench.core.workspace import Workspace
from liftbench.sandboxes.files import MAX_WORKSPACE_BYTES

LOGS = "/logs/verifier"
MAIN = "main"
_MAX_REWARD_BYTES = 2**20
_GROUPS = range(61_000, 64_000)  # Within what a rootless engine maps, and unused by Debian.
_EMPTY = "[ -L /logs ] && rm /logs; rm -rf {0}; mkdir -p /logs {0}; chmod 777 /logs {0}"
# During this pause, a process that keeps writing the reward gives itself away.
_PAUSE_SECONDS = 0.5
_RUN = f"""folder=$1; shift; (exec "$@" </dev/null >"$folder/test-stdout.txt" 2>&1 9<&-)
: >"$folder/.ended"; sleep {_PAUSE_SECONDS}; exit"""
_WRITTEN_LATE = "find {0} -maxdepth 1 -name 'reward.*' -newer {0}/.ended"
# It tries again, as a process may keep making the folder anew.
_LINK = f"""exec 9<"$1"; tries=0
until rm -rf {LOGS}; ln -sT /proc/$$/fd/9 {LOGS}; do [ $((tries += 1)) = 200 ] && exit; done
"""
_SMALLEST_BLOCK = 512


@dataclass(frozen=True)
class Hook:
    """A script that saves live state to files before the tests. As in Harbor, it may fail."""

    script: str
    service: str
    seconds: float
    user: str | None

    async def run(self, sandbox: StackSandbox) -> None:
        shell = "bash" if self.service == MAIN else "sh"
        command = Command([shell, "-c", self.script], timeout=self.seconds)
        try:
            await sandbox.run_in(self.service, command, self.user)
        except TrialError:
            if self.service == MAIN:  # A sidecar may have stopped by the agent's doing.
                raise


@dataclass(frozen=True)
class Rewards(FolderGrader):
    """Grades by the reward that the task's test script writes to /logs/verifier."""

    hooks: tuple[Hook, ...] = ()
    files: tuple[str, ...] = ("reward.json", "reward.txt")
    """The files that may hold the reward. The first one that exists counts."""
    key: str | None = None
    lowest: float = 0.0
    highest: float = 1.0

    async def examine(self, sandbox: Sandbox, timeout: float | None) -> bytes | None:
        for hook in sorted(self.hooks, key=lambda hook: hook.service != MAIN):
            await hook.run(stack_of(sandbox))
        return await super().examine(sandbox, timeout)

    async def run_tests(self, sandbox: StackSandbox, seconds: float) -> Evidence:
        tests, folder, user, script = self.tests, LOGS, self.tests.user, _RUN
        if self.in_place and await sandbox.count_processes():
            folder, script = f"/var/.{secrets.token_hex(12)}", _LINK + _RUN
            user = await _with_own_group(sandbox, user)
            await as_root(sandbox, f"rm -rf {LOGS}")
        await as_root(sandbox, _EMPTY.format(folder))
        await tests.place(sandbox)
        argv = ["sh", "-c", script, "sh", folder, *tests.argv]
        command = Command(argv, b"", seconds + _PAUSE_SECONDS, dict(tests.env))
        outcome = await sandbox.run_as(user, command)
        await sandbox.end_processes()
        log = await read_log(sandbox, f"{folder}/test-stdout.txt") or outcome.text
        if outcome.limit == "timeout":
            return Evidence(tests.digest, log, {}, f"stopped after {seconds:g} s", timed_out=True)
        if await as_root(sandbox, _WRITTEN_LATE.format(folder)):
            return Evidence(tests.digest, log, {}, "the reward was written after the tests ended")
        try:
            return Evidence(tests.digest, log, await self._read(sandbox, folder))
        except (ValueError, OverflowError, RecursionError) as error:
            return Evidence(tests.digest, log, {}, f"the tests gave no reward ({error})"[:300])

    async def _read(self, sandbox: StackSandbox, folder: str) -> dict[str, float]:
        for name in self.files:
            if packed := await sandbox.take(MAIN, f"{folder}/{name}", _MAX_REWARD_BYTES):
                with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
                    entry = tar.getmembers()[0]
                    if not (file := entry.isreg() and tar.extractfile(entry)):
                        raise ValueError(f"{name} is not a plain file")
                    return parse_reward(name, file.read())
        raise ValueError(f"there is no {LOGS}/{self.files[-1]}")

    def judge(self, results: Mapping[str, float]) -> Grade:
        key = self.key or "reward"
        if len(results) == 1 and (not self.key or "reward" in results):
            (key,) = results
        if key not in results:
            raise TrialError(
                "grader_error",
                f"its rewards are {', '.join(results)}: name one in benchmark_options.reward_key",
            )
        if not self.lowest <= (reward := results[key]) <= self.highest:
            raise TrialError(
                "grader_error",
                f"its reward, {reward:g}, is not from {self.lowest:g} to {self.highest:g}: "
                "set benchmark_options.reward_range",
            )
        score = (reward - self.lowest) / (self.highest - self.lowest)
        reason = None if score == 1 else "partial_reward" if score else "tests_failed"
        return Grade(score == 1, reason, extracted=f"{reward:g}", score=score)


def parse_reward(name: str, content: bytes) -> dict[str, float]:
    if not content.strip():
        raise ValueError(f"{name} is empty")
    rewards = json.loads(content) if name.endswith(".json") else {"reward": float(content)}
    if not (isinstance(rewards, dict) and rewards):
        raise ValueError(f"{name} must hold an object of named numbers")
    for key, value in rewards.items():
        if not (isinstance(value, int | float) and math.isfinite(value)):
            raise ValueError(f"'{key}' in {name} is not a finite number")
    return {key: float(value) for key, value in rewards.items()}


async def _with_own_group(sandbox: StackSandbox, user: str | None) -> str:
    asked = await sandbox.run_as(user, Command(["id", "-u"], timeout=STEP_SECONDS))
    uid, group = asked.text.strip(), secrets.choice(_GROUPS)
    await as_root(sandbox, f"echo verifier:x:{group}: >>/etc/group")
    return f"{uid if uid.isdecimal() else 0}:{group}"


@dataclass(frozen=True)
class Artifact:
    """A file or folder that is copied from the agent's containers to a separate verifier."""

    source: str
    """An absolute path, which is the same in the verifier."""
    service: str = MAIN
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SeparateRewards(Rewards):
    """Like `Rewards`, but tests in a new container that gets only the task's listed artifacts."""

    stack: Stack
    artifacts: tuple[Artifact, ...]

    in_place = False

    async def examine(self, sandbox: Sandbox, timeout: float | None) -> bytes | None:
        stack, buffer = stack_of(sandbox), io.BytesIO()
        try:
            with tarfile.open(fileobj=buffer, mode="w") as kept:
                for of_main in (True, False):
                    for hook in (h for h in self.hooks if (h.service == MAIN) == of_main):
                        await hook.run(stack)
                    for each in (a for a in self.artifacts if (a.service == MAIN) == of_main):
                        packed = await stack.take(each.service, each.source, MAX_WORKSPACE_BYTES)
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
    """The archive's entries to copy, less the excluded paths, devices and links that lead out.

    Such a link could lead to the expected answer.
    """
    for entry in tar:
        inner = PurePosixPath(*PurePosixPath(entry.name).parts[1:])
        if entry.issym() and not (inner.parts and _stays_inside(inner, entry.linkname)):
            continue
        if not (entry.isdev() or any(_excludes(each, inner) for each in artifact.exclude)):
            yield entry, inner


def _stays_inside(link: PurePosixPath, target: str) -> bool:
    """Whether a link's target lies inside the artifact's folder.

    A `..` after a name is refused, since that name could be a link too.
    """
    is_plain = posixpath.normpath(target) == target.removeprefix("./").rstrip("/")
    return is_plain and not posixpath.normpath(link.parent / target).startswith(("/", ".."))


def _excludes(pattern: str, path: PurePosixPath) -> bool:
    """Whether `tar --exclude` would leave the path out of a folder that is packed as `.`."""
    parts, ends = (".", *path.parts), range(2, len(path.parts) + 2)
    runs = ("/".join(parts[start:end]) for end in ends for start in range(end))
    return any(fnmatchcase(run, pattern) for run in runs)
