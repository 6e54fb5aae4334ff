"""Finds what in a prompt gives the fix away, and the names that tests need but the prompt omits."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from liftbench.core.errors import UsageError
from liftbench.core.patch import files_of
from liftbench.features.repository.forges.forge import split_remote
from liftbench.features.repository.harvest.paths import Roles
from liftbench.features.repository.harvest.repository import LocalClone
from liftbench.features.repository.task_files import RepositoryTask

REDACTED = "[redacted]"
INTERFACE_HEADING = "## Names and messages to use"
_FORGES = (
    *("github.com", "githubusercontent.com", "gitlab.com"),
    *("bitbucket.org", "codeberg.org", "sr.ht"),
)
_REST_OF_URL = r"(?:[/:?#][^\s<>\"'`)\]]*(?<![.,;:]))?"
_HASH = re.compile(r"(?<![0-9a-z])g?([0-9a-f]{7,64})(?![0-9a-z])", re.IGNORECASE)
# Comments, imports and signatures: a prompt may well have to give these.
_NOT_THE_FIX = re.compile(
    r"#|//|/?\*|>>>|\.\.|@|(?:export |pub |async )*(?:import|from|use|def|class|func|fn|function)\b"
)
_CODE = re.compile(r"[=(\[{<>]|^(?:return|raise|throw|if|yield)\b")
_SHORTEST_LINE = 12
_ENOUGH_LINES = 3
_NAME = re.compile(r"\b[A-Za-z_]\w{2,}\b", re.ASCII)
_COMMENT = re.compile(r"^\s*(?:/?\*|\"\"\").*|(?:^|\s)(?:#|//)\s.*")
_LOCAL = re.compile(
    r"\b(?:def|class|function|func|fn|let|const|var|for|as)\s+(\w+)|^\s*(\w+)\s*:?= "
)
_PROSE = re.compile(r"\b(?:[A-Za-z][a-z]*[,.]? ){3,100}[a-z]+\b")
_NAMES_PER_SEARCH = 200
_MAX_SHOWN = 8


@dataclass(frozen=True)
class Leak:
    """A span of a prompt that gives the fix away."""

    start: int
    end: int
    line: int
    text: str
    what: str


def find_leaks(task: RepositoryTask, roles: Roles) -> list[Leak]:
    """Returns the leaks in the prompt's order, without overlaps."""
    prompt = task.prompt
    spans = [*_addresses(task), *_hashes(task), *_quotes(task, roles)]
    leaks: list[Leak] = []
    for (start, end), what in sorted(spans, key=lambda each: (each[0][0], -each[0][1])):
        start = max(start, leaks[-1].end if leaks else 0)
        if start < end:
            leaks.append(
                Leak(start, end, prompt.count("\n", 0, start) + 1, prompt[start:end], what)
            )
    return leaks


def redact(prompt: str, leaks: list[Leak]) -> str:
    for leak in reversed(leaks):
        prompt = prompt[: leak.start] + REDACTED + prompt[leak.end :]
    return prompt


def _addresses(task: RepositoryTask) -> Iterator[tuple[tuple[int, int], str]]:
    pull = re.fullmatch(
        r"(?:(.*?)(?:/-)?/(?:pull|merge_requests)/|[#!])?(\d+)/?", task.pull_request or task.id
    )
    places = [each for url in (task.remote, pull and pull[1]) if (each := split_remote(url or ""))]
    hosts = "|".join(map(re.escape, [*_FORGES, *(url.split("/")[2] for url, _ in places)]))
    patterns = {
        rf"(?:\w+://)?(?<![\w.-])(?:git@)?(?:[\w-]+\.)*(?:{hosts})(?![\w-]){_REST_OF_URL}": (
            "an address on a forge"
        )
    }
    for _, path in places:
        patterns[rf"(?<![\w.-]){re.escape(path)}(?![\w-])(?:[#!@]\w+)?"] = "the repository's name"
    if pull:
        before = (
            r"(?<!&)[#!]|\b(?:gh-|(?:pulls?|merge_requests)/|(?:PR|MR|(?:pull|merge) request) ?)"
        )
        patterns[rf"(?:{before}){pull[2]}\b"] = "the pull request's number"
    for pattern, what in patterns.items():
        for found in re.finditer(pattern, task.prompt, re.IGNORECASE):
            yield found.span(), what


def _hashes(task: RepositoryTask) -> Iterator[tuple[tuple[int, int], str]]:
    for found in _HASH.finditer(task.prompt):
        digits = found[1].lower()
        for commit, what in ((task.fix_commit, "the fix's"), (task.base_commit, "the base")):
            if commit and (commit.startswith(digits) or digits.startswith(commit)):
                yield found.span(), f"{what} commit"


def _quotes(task: RepositoryTask, roles: Roles) -> Iterator[tuple[tuple[int, int], str]]:
    """Finds lines that the fix adds. A few may match by chance, so those count only in a diff."""
    fix = [file for file in files_of(task.reference_patch) if roles[file.path] == "source"]
    known = [line for file in fix for line in file.old]
    known += [line for file in files_of(task.tests_patch) for line in file.added]
    new = {line.strip() for file in fix for line in file.added} - set(map(str.strip, known))
    telling = {
        line
        for line in new
        if len(line) >= _SHORTEST_LINE and _CODE.search(line) and not _NOT_THE_FIX.match(line)
    }
    # The list of names must give signatures, whose parameters may each have a line in the fix.
    names = rf"{INTERFACE_HEADING}\s+(?:- .*\n?)+"
    prompt = re.sub(names, lambda found: " " * len(found[0]), task.prompt)
    # Text that is part of an old line may be a quotation of the bug, so it is no leak.
    quoted = [x for x in telling if x in prompt and not any(x in line for line in known)]
    is_much = len(quoted) >= min(_ENOUGH_LINES, len(telling) / 2)
    for line in quoted:
        pattern = re.escape(line) if is_much else rf"(?m)^\+[ \t]*{re.escape(line)}"
        for found in re.finditer(pattern, prompt):
            yield found.span(), "a line of the fix"


def unguessable_names(repo: LocalClone, task: RepositoryTask) -> list[str]:
    """Names that the fix adds and the tests use, but that neither prompt nor old code has."""
    fix = [file for file in files_of(task.reference_patch) if repo.roles[file.path] == "source"]
    tests = files_of(task.tests_patch)
    test_lines = [line for file in tests for line in file.added]
    brought = _names(line for file in fix for line in file.added)
    brought |= {PurePosixPath(file.path).stem for file in fix if file.is_new}
    needed = brought & _names(_PROSE.sub("", line) for line in test_lines)
    needed -= {name for line in test_lines for pair in _LOCAL.findall(line) for name in pair}
    needed -= _names(line for file in (*fix, *tests) for line in file.old)
    # A prompt's --dry-run gives dry_run.
    needed -= set(
        _NAME.findall(f"{task.prompt} {task.prompt.replace('-', '_').replace('__', ' ')}")
    )
    return sorted(needed - _in_tree(repo, task.base_commit, sorted(needed)))


def names_warning(names: list[str]) -> str:
    shown = ", ".join(names[:_MAX_SHOWN]) + ", ..." * (len(names) > _MAX_SHOWN)
    return (
        f"the hidden tests use {shown}, which neither the prompt nor the old code gives; "
        "a correct fix could fail for its choice of names, so the prompt must have them"
    )


def _names(lines: Iterable[str]) -> set[str]:
    return {name for line in lines for name in _NAME.findall(_COMMENT.sub("", line))}


def _in_tree(repo: LocalClone, base: str, names: list[str]) -> set[str]:
    found: set[str] = set()
    if not names:
        return found
    if not (commit := repo.git.commit_of(base)):
        raise UsageError(f"its base commit {base[:12]} is not in this clone; run `git fetch`")
    for start in range(0, len(names), _NAMES_PER_SEARCH):
        pattern = "|".join(names[start : start + _NAMES_PER_SEARCH])
        search = ("grep", "-IEwoh", "-e", pattern, commit, "--", ":!.liftbench", ":!.ber")
        found.update(repo.git.on_objects(*search, may_fail=True).decode().split())
    return found
