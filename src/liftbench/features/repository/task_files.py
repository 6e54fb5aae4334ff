"""Reads and writes a task's folder, in our layout and in both of BERBench's."""

import codecs
import re
import secrets
import shutil
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from ruamel.yaml import YAML

from liftbench.config import document
from liftbench.config.document import to_yaml
from liftbench.config.validation import validate
from liftbench.core.errors import UsageError, suggest
from liftbench.core.patch import MAX_PATCH_BYTES, as_git_wrote
from liftbench.core.reading import decode, read_bytes, read_text
from liftbench.features.repository.project import (
    SHARED_ENVIRONMENTS,
    Generation,
    Project,
    without_effect,
)
from liftbench.features.repository.project_schema import API_VERSION
from liftbench.features.repository.task_schema import ChallengeFile, PromptSource, TaskFile
from liftbench.sandboxes.links import require_all_inside

_TASK, _CHALLENGE = "task.yaml", "challenge.yaml"
_G1_PROOF_KEYS = {"base_failed": "base_fail", "reference_passed": "gold_pass"}
# BERBench 0.2 refuses unknown keys, so its files keep the prompt's source in a comment.
_SOURCE_COMMENT = re.compile(rb"^# prompt_source: (\w+)", re.MULTILINE)
_SOURCES: dict[bytes, PromptSource] = {name.encode(): name for name in get_args(PromptSource)}
_WITHOUT_EFFECT = {
    "environment.image": "images are named after what they are built from",
    "environment.image_mode": SHARED_ENVIRONMENTS,
}
_TRAILING_COMMENTS = re.compile(r"(?<=\n)(?:(?:#.*|[ \t\r]*)\n)*(?:#.*)?\Z")


@dataclass(frozen=True, kw_only=True)
class RepositoryTask:
    id: str
    folder: Path
    base_commit: str
    fix_commit: str | None = None
    pull_request: str | None = None
    """The pull request's address, or its number if the forge is unknown."""
    remote: str | None = None
    issues: tuple[str, ...] = ()
    prompt: str
    prompt_name: str = "prompt.md"
    prompt_source: PromptSource | None = None
    """None where the files do not say."""
    mutated: tuple[str, ...] = ()
    """The functions that have an injected fault. If there are any, the agent starts from the base
    commit with the reference patch undone."""
    tests_patch: bytes = field(repr=False)
    reference_patch: bytes = field(repr=False)
    runner: str | None = None
    verify_command: str | None = None
    verify_setup: tuple[str, ...] = ()
    protected_paths: tuple[str, ...] = ()
    """Prefixes of the paths that are taken out of the agent's patch."""
    network: bool = False
    """Whether the tests, not the agent, have network. `allow_hosts` narrows it."""
    allow_hosts: tuple[str, ...] = ()
    timeout_seconds: float | None = None
    build_args: Mapping[str, str] = field(default_factory=dict)
    setup: tuple[str, ...] = ()
    """Runs before the agent."""
    sync: tuple[str, ...] = ()
    """Runs once the task's tree is in a shared environment."""
    validation: Mapping[str, Any] = field(default_factory=dict)
    """The stored proof, with the keys `base_failed` and `reference_passed` in every layout."""
    warnings: tuple[str, ...] = ()

    @property
    def file(self) -> Path:
        return _manifest(self.folder)

    @property
    def prompt_describes_fix(self) -> bool:
        """Whether the prompt is a pull request's or a commit's own text.

        Such a prompt makes the task easier than the real issue was.
        """
        return self.prompt_source in ("pull_request", "commit_message")

    @property
    def prompt_file(self) -> Path:
        return self.folder / self.prompt_name


def task_ids(project: Project) -> list[str]:
    """Numeric ids come first, in numeric order."""
    found = project.tasks_folder.iterdir() if project.tasks_folder.is_dir() else ()
    names = [each.name for each in found if each.is_dir() and not each.name.startswith(".")]
    return sorted(names, key=lambda name: (0, name.zfill(20)) if name.isdigit() else (1, name))


def load_task(project: Project, task_id: str) -> RepositoryTask:
    known = task_ids(project)
    if task_id not in known:
        hint = suggest(task_id, known) if known else "`liftbench task create` makes one"
        raise UsageError(f"{project.tasks_folder} has no task '{task_id}'; {hint}")
    return read_task(project.tasks_folder / task_id)


def read_task(folder: Path) -> RepositoryTask:
    require_all_inside(folder)  # Validating it writes to its files.
    path = _manifest(folder)
    data = document.read_file(path)
    if path.name == _CHALLENGE:
        file = validate(ChallengeFile, data, str(path)).upgraded()
        newer = {old: new for new, old in _G1_PROOF_KEYS.items()}
        proof = _renamed(data.get("validated") or {}, newer)
    else:
        file, proof = validate(TaskFile, data, str(path)), data.get("validation") or {}
    prompt = read_text(_part(path, file.prompt))
    if not prompt.strip():
        raise UsageError(f"{folder / file.prompt}: it is empty; write what the agent is to do")
    if "\0" in prompt:
        raise UsageError(f"{folder / file.prompt}: holds a NUL character; save it as UTF-8 text")
    comment = _SOURCE_COMMENT.search(read_bytes(path).removeprefix(codecs.BOM_UTF8))
    return RepositoryTask(
        id=folder.name,
        folder=folder,
        base_commit=file.source.base_commit,
        fix_commit=file.source.fix_commit,
        pull_request=file.source.pull_request,
        remote=file.source.remote,
        issues=(*file.source.issues, *file.source.issue),
        prompt=prompt,
        prompt_name=file.prompt,
        prompt_source=file.source.prompt_source or _SOURCES.get(comment[1] if comment else b""),
        mutated=tuple(file.source.mutated),
        tests_patch=_patch(_part(path, file.verify.tests_patch)),
        reference_patch=_patch(_part(path, file.reference_patch)),
        runner=file.verify.runner,
        verify_command=file.verify.command,
        verify_setup=tuple(file.verify.setup),
        protected_paths=tuple(file.verify.protected_paths),
        network=file.verify.network,
        allow_hosts=tuple(file.verify.allow_hosts),
        timeout_seconds=file.timeout,
        build_args=file.environment.build_args,
        setup=tuple(file.environment.setup),
        sync=tuple(file.environment.sync),
        validation=document.typed(proof),
        warnings=tuple(without_effect(data, _WITHOUT_EFFECT)),
    )


def write_task(task: RepositoryTask, generation: Generation) -> RepositoryTask:
    """Writes a new task's source, prompt and patches, whole or not at all, and reads it back."""
    if task.folder.exists():
        raise UsageError(f"{task.folder} exists already; remove it to create the task again")
    is_g1 = generation == "g1"
    files = {
        _CHALLENGE if is_g1 else _TASK: _manifest_text(task, generation).encode(),
        "issue.md" if is_g1 else "prompt.md": task.prompt.encode(errors="replace"),
        "tests.patch": task.tests_patch,
        "gold.patch" if is_g1 else "reference.patch": task.reference_patch,
        # Otherwise git may convert the line endings, and a colleague's copy would not apply.
        ".gitattributes": b"*.patch -text\n",
    }
    draft = task.folder.with_name(f".{task.id}.{secrets.token_hex(4)}")
    try:
        draft.mkdir(parents=True)
        for name, content in files.items():
            (draft / name).write_bytes(content)
        draft.rename(task.folder)
    except OSError as error:
        raise UsageError(f"{task.folder}: cannot be written: {error.strerror}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return read_task(task.folder)


def write_validation(task: RepositoryTask, validation: Mapping[str, Any]) -> None:
    """Replace the proof, and nothing else in the file. An empty one is removed."""
    if task.file.name == _CHALLENGE:
        replace_block(task.file, "validated", _renamed(validation, _G1_PROOF_KEYS))
    else:
        replace_block(task.file, "validation", validation)


def _manifest(folder: Path) -> Path:
    is_g1 = (folder / _CHALLENGE).exists() and not (folder / _TASK).exists()
    return folder / (_CHALLENGE if is_g1 else _TASK)


def _part(manifest: Path, name: str) -> Path:
    path = manifest.parent / name
    if not path.is_file():
        raise UsageError(f"{manifest}: there is no file {name} beside it")
    # A task from someone else must not make one of the user's own files its prompt.
    if not path.resolve().is_relative_to(manifest.parent.resolve()):
        raise UsageError(f"{manifest}: {name} lies outside the task's folder")
    return path


def _patch(path: Path) -> bytes:
    content = read_bytes(path, MAX_PATCH_BYTES)
    if content.startswith(codecs.BOM_UTF16_LE):  # From `git diff > FILE` in PowerShell.
        raise UsageError(f"{path}:1: git cannot read UTF-16; write it with `git diff --output`")
    return as_git_wrote(content)


def _renamed(keys: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in keys.items()}


def _manifest_text(task: RepositoryTask, generation: Generation) -> str:
    source = {
        "remote": task.remote,
        "pull_request": task.pull_request,
        "issues": None if generation == "g2" else task.issues,
        "base_commit": task.base_commit,
    }
    if generation == "g1":
        return to_yaml(_pruned({"source": source, **_challenge_keys(task)}))
    source["fix_commit"] = task.fix_commit
    source["prompt_source"] = None if generation == "g2" else task.prompt_source
    source["mutated"] = task.mutated
    verify = {
        "command": task.verify_command,
        "network": False,
        "protected_paths": task.protected_paths,
        "tests_patch": "tests.patch",
    }
    keys = {
        "source": source,
        "prompt": "prompt.md",
        "verify": verify,
        "reference_patch": "reference.patch",
    }
    if generation == "liftbench":
        return to_yaml(_pruned(keys))
    comment = f"# prompt_source: {task.prompt_source}\n" if task.prompt_source else ""
    return comment + to_yaml(_pruned({"apiVersion": API_VERSION, "kind": "Task", **keys}))


def _challenge_keys(task: RepositoryTask) -> dict[str, Any]:
    source = "pr_description" if task.prompt_source == "pull_request" else task.prompt_source
    return {
        "prompt": {"file": "issue.md"},
        "verify": {
            "reward": "exit_code",
            "network": False,
            "guard": {"protect": task.protected_paths, "apply_patch": "tests.patch"},
        },
        "reference": {"patch": "gold.patch"},
        "harvest": {"prompt_source": source, "fix_commit": task.fix_commit},
    }


def _pruned(keys: Mapping[str, Any]) -> dict[str, Any]:
    inner = {
        k: _pruned(value) if isinstance(value, Mapping) else value for k, value in keys.items()
    }
    return {key: value for key, value in inner.items() if value not in (None, (), {})}


def replace_file(path: Path, content: bytes) -> None:
    """Replaces the file atomically."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def replace_block(path: Path, key: str, block: Mapping[str, Any]) -> None:
    """Set one top-level key. An empty block removes it."""
    document.read_file(path)  # Reports any error, in case the file has changed since it was read.
    content = path.read_bytes()
    text = _with_block(decode(content, path), key, dict(block))
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    replace_file(path, mark + text.encode())


def _with_block(text: str, key: str, block: dict[str, Any]) -> str:
    root = YAML(typ="safe", pure=True).compose(text)
    if root.flow_style:  # In flow style, such as JSON, no lines belong to one key.
        data = YAML().load(text)
        data.pop(key, None)
        data.update({key: block} if block else {})
        return to_yaml(data)
    keys = [name for name, _ in root.value]
    marks = [*(name.start_mark for name in keys), root.end_mark]
    starts = [mark.index - mark.column for mark in marks]
    start = end = starts[-1] = root.end_mark.index
    for number, name in enumerate(keys):
        if name.value == key:
            start = starts[number]
            # Comments at the margin belong to what follows.
            end = start + len(_TRAILING_COMMENTS.sub("", text[start : starts[number + 1]], 1))
    new = textwrap.indent(to_yaml({key: block}), " " * marks[0].column) if block else ""
    if new and start and text[start - 1] not in "\r\n":
        new = "\n" + new
    return text[:start] + (new.replace("\n", "\r\n") if "\r\n" in text else new) + text[end:]
