"""Makes a task folder of one change, or of all a history's candidates with a count of the valid."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from liftbench.core.errors import LiftbenchError, UsageError
from liftbench.core.text import count
from liftbench.features.repository.evidence import DIAGNOSES
from liftbench.features.repository.forges.forge import ForgeError, PullRequest
from liftbench.features.repository.harvest.git import ChangedFile
from liftbench.features.repository.harvest.history import Change
from liftbench.features.repository.harvest.leaks import (
    REDACTED,
    find_leaks,
    names_warning,
    redact,
    unguessable_names,
)
from liftbench.features.repository.harvest.paths import Roles
from liftbench.features.repository.harvest.prompts import Prompt, find_prompt
from liftbench.features.repository.harvest.repository import LocalClone
from liftbench.features.repository.harvest.scan import REASONS, Scan, rejection
from liftbench.features.repository.proofs import Proof
from liftbench.features.repository.task_files import RepositoryTask, read_task, task_ids, write_task

if TYPE_CHECKING:
    from liftbench.features.repository.harvest.writer import PromptWriter

SOURCE_NAMES = {
    "issue": "issue",
    "pull_request": "pull request",
    "commit_message": "commit message",
    "model": "model-written",
    "failing_tests": "failing tests",
    None: "unknown",
}
# No line of a hunk or of a binary patch can begin like this.
_FILE_START = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_DATA = re.compile(
    r".*\.(?:json|ya?ml|xml|csv|tsv|txt|bin|dat|png|jpe?g|gif|pdf|zip|gz|golden|pem)"
)
_LOSSES = {**DIAGNOSES, "not_created": "no task could be made; see above"}


def create(
    repo: LocalClone, change: Change, writer: "PromptWriter | None" = None
) -> tuple[RepositoryTask, list[str]]:
    """Writes the task folder for one change, and returns the task and any warnings.

    `writer` is used only if there is no issue. This is thread-safe.
    """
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
    task = RepositoryTask(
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
    return write_task(task, repo.project.generation), warnings


def _pull_of(repo: LocalClone, change: Change) -> PullRequest | None:
    if not repo.forge:
        return None
    if change.number:
        return repo.forge.pull(change.number)
    return next((pull for pull in repo.forge.pulls_with(change.fix_commit) if pull.landed_as), None)


def _check_usable(repo: LocalClone, change: Change, prompt: Prompt) -> None:
    # BERBench 0.1 has no `auto`, so there `issue` falls back to other sources.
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


def _about_prompt(task: RepositoryTask, prompt: Prompt) -> Iterator[str]:
    if task.prompt_source == "model":
        yield "the prompt is model-written, from the fix and its tests; read it before you trust it"
    elif task.prompt_source != "issue":
        yield (
            f"the prompt is only a description of the fix, from the {SOURCE_NAMES[prompt.source]} "
            f"({prompt.why_no_issue}). That makes the task easier than the real one was"
        )


def _about_submodules(repo: LocalClone, base: str, files: Sequence[ChangedFile]) -> Iterator[str]:
    if moved := [file.path for file in files if file.is_submodule]:
        yield f"the change to the submodule {', '.join(moved)} is in neither patch"
    elif repo.git.on_objects("ls-tree", base, ".gitmodules"):
        yield "the repository has submodules, whose files are not part of a task"


@dataclass(frozen=True)
class SplitPatch:
    tests: bytes
    reference: bytes
    protected_paths: tuple[str, ...]


def split(patch: bytes, files: Sequence[ChangedFile], roles: Roles) -> SplitPatch:
    """Splits a change's patch into its tests and its fix, and lists the test paths to protect.

    `files` are those of `patch`, in its order. Submodules and noise go into neither part.
    """
    sections = iter(_FILE_START.split(patch)[1:])
    # A file that becomes a link is written as a removal and an addition.
    whole = {
        file: next(sections) + (next(sections) if file.status == "T" else b"") for file in files
    }
    parts = {
        f: text for f, text in whole.items() if not f.is_submodule and roles[f.path] != "noise"
    }
    tests = {file for file in parts if roles[file.path] == "test"}
    tests |= _data_of_tests(parts, tests, roles)
    fixed = [file.path for file in parts if file not in tests]
    protected = set()
    for file in tests:
        folder = roles.test_folder(file.path)
        is_free = folder and not any(path.startswith(folder) for path in fixed)
        protected.add(folder if folder and is_free else file.path)
    return SplitPatch(
        b"".join(text for file, text in parts.items() if file in tests),
        b"".join(text for file, text in parts.items() if file not in tests),
        tuple(sorted(protected)),
    )


def _data_of_tests(
    parts: dict[ChangedFile, bytes], tests: set[ChangedFile], roles: Roles
) -> set[ChangedFile]:
    """New data files that only the tests name. They go with the tests: no agent can guess them."""
    data = {file for file in parts if file.status == "A" and _DATA.fullmatch(file.path)} - tests
    code = [text for f, text in parts.items() if roles[f.path] == "source" and f not in data]
    names = {file: os.fsencode(PurePosixPath(file.path).name) for file in data if code}
    return {
        file
        for file, name in names.items()
        if any(name in parts[test] for test in tests) and not any(name in text for text in code)
    }


def create_all(
    repo: LocalClone, found: Scan, writer: "PromptWriter | None", say: Callable[[str], None]
) -> tuple[list[RepositoryTask], dict[str, str]]:
    """Returns the tasks, including existing ones, and why each other candidate has none."""
    refused: dict[str, str] = {}
    forge_faults: list[str] = []
    by_fix: dict[str | None, RepositoryTask] = {}
    for name in task_ids(repo.project):
        with suppress(LiftbenchError):
            task = read_task(repo.project.tasks_folder / name)
            by_fix[task.fix_commit] = task

    def make(change: Change) -> RepositoryTask | None:
        try:
            if twin := by_fix.get(change.fix_commit):  # Without the forge, it had another id.
                return twin
            if (folder := repo.project.tasks_folder / change.id).exists():
                return read_task(folder)
            if not forge_faults:
                return create(repo, change, writer)[0]
            refused[change.id] = forge_faults[0]
        except LiftbenchError as error:
            if isinstance(error, ForgeError):  # The rest would fail too, as at a rate limit.
                forge_faults.append(str(error))
            refused[change.id] = str(error)
            say(f"{change.id}: not created: {error}")
        return None

    changes = {each.change.id: each.change for each in reversed(found.candidates)}
    # A forge counts concurrent requests against its rate limit.
    pool = ThreadPoolExecutor(2 if repo.forge else 4)
    try:
        return [made for made in pool.map(make, reversed(changes.values())) if made], refused
    finally:
        pool.shutdown(cancel_futures=True)


def proofs_as_data(proofs: Mapping[str, Proof]) -> list[dict[str, Any]]:
    return [
        {"id": name, "valid": not proof.diagnosis, **asdict(proof)}
        for name, proof in proofs.items()
    ]


@dataclass
class HarvestSummary:
    repo: LocalClone
    scan: Scan
    tasks: list[RepositoryTask]
    refused: dict[str, str]
    proofs: Mapping[str, Proof]

    @cached_property
    def valid(self) -> list[RepositoryTask]:
        return [task for task in self.tasks if not self.proofs[task.id].diagnosis]

    @property
    def rejected(self) -> Counter[str]:
        return Counter(each.reason for each in self.scan.rejected)

    @property
    def losses(self) -> Counter[str]:
        diagnoses = (proof.diagnosis for proof in self.proofs.values() if proof.diagnosis)
        return Counter(diagnoses) + Counter(not_created=len(self.refused))

    @property
    def notes(self) -> dict[str, list[str]]:
        """Maps each weakness to the valid tasks that have it."""
        checks: dict[str, Callable[[RepositoryTask], object]] = {
            "the prompt only describes the fix": lambda task: task.prompt_describes_fix,
            "the prompt is model-written": lambda task: task.prompt_source == "model",
            "the tests need a name that the agent is not given": partial(
                unguessable_names, self.repo
            ),
            "the prompt had to be completed": lambda task: self.proofs[task.id].added_to_prompt,
            "only the exit code is known": lambda task: not self.proofs[task.id].fail_to_pass,
        }
        notes = {
            note: [task.id for task in self.valid if check(task)] for note, check in checks.items()
        }
        return {note: ids for note, ids in notes.items() if ids}

    def as_json(self) -> str:
        candidates = len(self.scan.candidates)
        data = {
            "changes": candidates + len(self.scan.rejected),
            "candidates": candidates,
            "validated": len(self.valid),
            "rejected": self.rejected,
            "losses": self.losses,
            "not_created": self.refused,
            "notes": self.notes,
            "tasks": proofs_as_data(self.proofs),
        }
        return json.dumps(data, indent=1)

    def as_text(self) -> str:
        candidates = len(self.scan.candidates)
        changes = count(candidates + len(self.scan.rejected), "change")
        lines = [f"{count(candidates, 'candidate')} among {changes}."]
        lines += [f"{n:>7,}  {REASONS[why]}" for why, n in self.rejected.most_common()]
        lines.append(f"Validated: {len(self.valid):,} of {count(candidates, 'candidate')}.")
        lines += [f"{n:>7,}  {why}: {_LOSSES[why]}" for why, n in self.losses.most_common()]
        lines += [
            f"Valid, but {note} ({len(ids):,}): {', '.join(ids)}"
            for note, ids in self.notes.items()
        ]
        return "\n".join(lines)
