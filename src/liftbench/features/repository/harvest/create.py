"""Makes a task folder from one change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from liftbench.core.errors import UsageError
from liftbench.core.text import count
from liftbench.features.repository.forges.forge import Pull
from liftbench.features.repository.harvest.git import ChangedFile
from liftbench.features.repository.harvest.history import Change
from liftbench.features.repository.harvest.leaks import REDACTED, find_leaks, redact
from liftbench.features.repository.harvest.names import names_warning, unguessable_names
from liftbench.features.repository.harvest.patches import split
from liftbench.features.repository.harvest.prompts import Prompt, find_prompt
from liftbench.features.repository.harvest.repository import Repository
from liftbench.features.repository.harvest.scan import REASONS, rejection
from liftbench.features.repository.task_files import TaskFolder, write_task

if TYPE_CHECKING:
    from liftbench.features.repository.harvest.writer import PromptWriter

SOURCE_NAMES = {
    "issue": "issue",
    "pull_request": "pull request",
    "commit_message": "commit message",
    "model": "model-written",
    None: "unknown",
}


@dataclass(frozen=True)
class Created:
    task: TaskFolder
    unguessable_names: list[str]
    warnings: list[str]


def create(repo: Repository, change: Change, writer: "PromptWriter | None" = None) -> Created:
    """`writer` is asked only where there is no issue. Threads may call this side by side."""
    folder = repo.project.tasks_folder / change.id
    if folder.exists():
        raise UsageError(f"{folder} exists already; remove it to create the task again")
    span = (change.base_commit or change.fix_commit, change.fix_commit)
    (files,) = repo.git.changed_files([span])
    if reason := rejection(repo, change, files):
        advice = "; harvest.test_patterns says which files are tests" * reason.endswith("_tests")
        raise UsageError(f"{change.id} cannot be a task: {REASONS[reason]}{advice}")
    parts = split(repo.git.patch(span), files, repo.roles)
    pull = _pull_of(repo, change)
    prompt = find_prompt(repo, change, pull)
    number = pull.number if pull else change.number
    task = TaskFolder(
        id=change.id,
        folder=folder,
        base_commit=span[0],
        fix_commit=change.fix_commit,
        pull_request=(repo.site.pull_url(number) if repo.site else str(number)) if number else None,
        remote=repo.site.remote if repo.site else None,
        issues=prompt.issues,
        prompt=prompt.text,
        prompt_source=prompt.source,
        tests_patch=parts.tests,
        reference_patch=parts.reference,
        protected_paths=parts.protected_paths,
    )
    if writer and prompt.source != "issue":
        needed = unguessable_names(repo, replace(task, prompt=""))
        task = replace(task, prompt=writer.write(task, needed), prompt_source="model")
    else:
        _check_usable(repo, change, prompt)
    leaks = find_leaks(task, repo.roles)
    task = replace(task, prompt=redact(task.prompt, leaks))
    names = unguessable_names(repo, task)
    warnings = [*_about_prompt(task, prompt), *_about_submodules(repo, span[0], files)]
    if leaks:
        kinds = ", ".join(dict.fromkeys(leak.what for leak in leaks))
        warnings.append(f"the prompt has {REDACTED} in {count(len(leaks), 'place')}, for {kinds}")
    warnings += [names_warning(names)] if names else []
    return Created(write_task(task, repo.project.generation), names, warnings)


def _pull_of(repo: Repository, change: Change) -> Pull | None:
    if not repo.forge:
        return None
    if change.number:
        return repo.forge.pull(change.number)
    return next((pull for pull in repo.forge.pulls_with(change.fix_commit) if pull.landed_as), None)


def _check_usable(repo: Repository, change: Change, prompt: Prompt) -> None:
    # BERBench 0.1 has no `auto`, and its `issue` falls back.
    is_strict = repo.project.harvest.prompt_source == "issue" and repo.project.generation != "g1"
    if is_strict and repo.api and prompt.source != "issue":
        raise UsageError(
            f"{change.id} has no prompt: {prompt.why_no_issue}. Give --write-prompt, or set "
            "harvest.prompt_source to auto to accept a description of the fix"
        )
    if not prompt.text.strip():
        raise UsageError(
            f"{change.id} has no prompt: its messages say nothing; give --write-prompt"
        )


def _about_prompt(task: TaskFolder, prompt: Prompt) -> Iterator[str]:
    if task.prompt_source == "model":
        yield "the prompt is model-written, from the fix and its tests; read it before you trust it"
    elif task.prompt_source != "issue":
        yield (
            f"the prompt is only a description of the fix, from the {SOURCE_NAMES[prompt.source]} "
            f"({prompt.why_no_issue}). That makes the task easier than the real one was"
        )


def _about_submodules(repo: Repository, base: str, files: Sequence[ChangedFile]) -> Iterator[str]:
    if moved := [file.path for file in files if file.is_submodule]:
        yield f"the change to the submodule {', '.join(moved)} is in neither patch"
    elif repo.git.on_objects("ls-tree", base, ".gitmodules"):
        yield "the repository has submodules, whose files are not part of a task"
