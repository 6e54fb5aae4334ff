"""Finds names that the hidden tests need, and that an agent could only guess."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from liftbench.core.errors import UsageError
from liftbench.core.patch import files_of
from liftbench.features.repository.harvest.repository import Repository
from liftbench.features.repository.task_files import TaskFolder

_NAME = re.compile(r"\b[A-Za-z_]\w{2,}\b", re.ASCII)
_COMMENT = re.compile(r"^\s*(?:/?\*|\"\"\").*|(?:^|\s)(?:#|//)\s.*")
_LOCAL = re.compile(
    r"\b(?:def|class|function|func|fn|let|const|var|for|as)\s+(\w+)|^\s*(\w+)\s*:?= "
)
_PROSE = re.compile(r"\b(?:[A-Za-z][a-z]*[,.]? ){3,100}[a-z]+\b")
_NAMES_PER_SEARCH = 200
_MAX_SHOWN = 8


def unguessable_names(repo: Repository, task: TaskFolder) -> list[str]:
    """Those that the fix brings in and the tests use, but neither prompt nor old code gives."""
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
        "a correct fix could fail for its choice of names, so add them to the prompt"
    )


def _names(lines: Iterable[str]) -> set[str]:
    return {name for line in lines for name in _NAME.findall(_COMMENT.sub("", line))}


def _in_tree(repo: Repository, base: str, names: list[str]) -> set[str]:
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
