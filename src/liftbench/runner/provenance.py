"""What lets a later reader place a run: the commit that it was made at, and its tasks' titles."""

import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from liftbench.benchmarks import BENCHMARKS
from liftbench.core.experiment import Design
from liftbench.core.task import Task
from liftbench.tasks import ISSUE_PROMPT

_GIT_SECONDS = 10
_MAX_TITLE = 80
_LINES_READ = 20
_ISSUE_OPENING = ISSUE_PROMPT.partition("{issue}")[0]


def commit_facts(folder: Path) -> dict[str, Any]:
    """The folder's git commit, and whether tracked files have uncommitted changes.

    Empty if the folder is in no repository with a commit, or if there is no git.
    """
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(
            [*command, "--no-ahead-behind"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        return {}
    if not (commit := re.match(r"# branch\.oid ([0-9a-f]+)", status)):
        return {}
    has_changes = any(not line.startswith("#") for line in status.splitlines())
    return {"commit": commit[1], "uncommitted_changes": has_changes}


def task_titles(design: Design, redact: Callable[[str], str]) -> dict[str, str]:
    """A title is the first line of a task's issue, or else of what sets its prompt apart.

    A public benchmark's questions get none, since some of their makers ask that they not be
    posted. A suite's cases have names of their own.
    """
    is_public = BENCHMARKS.is_built_in(design.benchmark)
    tasks = [t for t in design.tasks if not design.suite and (t.is_repository or not is_public)]
    uses = Counter(line for task in tasks for line in set(_first_lines(task)))
    titles = {}
    for task in tasks:
        lines = list(_first_lines(task))
        own = (line for line in lines if task.is_repository or uses[line] < len(tasks))
        if title := next(own, lines[0] if lines else ""):
            # A secret that was cut in half would no longer be recognised.
            title = " ".join(redact(title).split())
            titles[task.id] = title if len(title) <= _MAX_TITLE else f"{title[: _MAX_TITLE - 1]}…"
    return titles


def _first_lines(task: Task) -> Iterator[str]:
    text = task.prompt.removeprefix(_ISSUE_OPENING)
    lines = (line.lstrip("# ").strip() for line in text.removesuffix("\n</issue>").splitlines())
    return islice(filter(None, lines), _LINES_READ)
