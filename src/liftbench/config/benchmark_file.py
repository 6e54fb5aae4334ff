"""Reads the prompt, workspace and grader of a user's own benchmark file."""

import re
from codecs import BOM_UTF8
from dataclasses import replace
from pathlib import Path
from typing import Any

from liftbench.config.document import key_of
from liftbench.config.schema import BenchmarkFile
from liftbench.config.validation import check_pattern
from liftbench.core.reading import read_bytes
from liftbench.core.workspace import Workspace
from liftbench.graders.judge import DEFAULT_RUBRIC
from liftbench.sandboxes.files import MAX_WORKSPACE_BYTES
from liftbench.sandboxes.runtime import named_paths
from liftbench.tasks.attachments import read_folder
from liftbench.tasks.custom import CustomTasks

_KEYS_OF_TYPE = {
    "numeric": ("numeric_rtol", "numeric_atol", "decimal_mark"),
    "regex": ("regex_pattern",),
    "script": ("evaluation_script", "evaluation_files", "evaluation_output"),
    "judge": ("judge_model", "judge_base_url", "rubric"),
}


def warn_unused(data: dict[str, Any], keys: tuple[str, ...], why: str, warnings: list[str]) -> None:
    for key in (key_of(data, name) for name in keys if data.get(name)):
        warnings.append(f"{key.place}: '{key}' has no effect, as {why}")


def custom_tasks(
    definition: BenchmarkFile, data: dict[str, Any], warnings: list[str]
) -> tuple[CustomTasks, list[Path]]:
    kind = definition.evaluation_type
    for other, keys in _KEYS_OF_TYPE.items():
        if other != kind:
            warn_unused(data, keys, f"evaluation_type is {kind}", warnings)
    if kind in ("script", "judge"):
        warn_unused(data, ("list_answers",), f"a {kind} is given the answer as it is", warnings)
    if kind in ("regex", "script") and not getattr(definition, needed := _KEYS_OF_TYPE[kind][0]):
        raise key_of(data, "evaluation_type").error(f"evaluation_type {kind} needs {needed}")
    if kind == "regex" and definition.regex_pattern:
        check_pattern(definition.regex_pattern, "regex_pattern")
    workspace = _workspace(definition)
    grader_files = _grader_files(definition, workspace) if kind == "script" else []
    needs_answer = kind in ("exact_match", "contains", "numeric")
    custom = CustomTasks(
        name=definition.name.strip(),
        evaluation_type=kind,
        question_field=definition.problem_statement_field,
        id_field=definition.task_id_field,
        answer_field=definition.answer_field or ("answer" if needs_answer else None),
        reference_field=definition.reference_field,
        prompt_template=definition.prompt_template,
        image_field=definition.image_field,
        files_field=definition.files_field,
        workspace=workspace,
        rtol=definition.numeric_rtol,
        atol=definition.numeric_atol,
        decimal_mark=definition.decimal_mark,
        pattern=str(definition.regex_pattern or ""),
        script=str(definition.evaluation_script or ""),
        script_output=definition.evaluation_output,
        allowed_hosts=tuple(definition.allowed_hosts),
        is_repository=bool(
            definition.workspace and (definition.workspace.path() / ".git").exists()
        ),
        hidden_files=_read_all(grader_files, definition.name.origin.folder),
        list_answers=definition.list_answers,
        rubric=definition.rubric or DEFAULT_RUBRIC,
    )
    shows_row = custom.shown_columns or definition.image_field or definition.files_field
    if not shows_row:
        raise key_of(data, "prompt_template").error(
            "the template shows no column; write {question}"
        )
    return custom, grader_files


def _workspace(definition: BenchmarkFile) -> Workspace | None:
    start, workspace = definition.workspace, Workspace()
    image, build = definition.docker_image, _build_folder(definition)
    if start is None or start.lower() == "false":
        if not (definition.setup_commands or definition.files_field or image or build):
            return None
    elif start.lower() != "true":
        if not start.path().is_dir():
            raise start.error(f"there is no folder {start.path()}")
        private = [
            start.origin.folder,
            *([definition.dataset.path()] if definition.dataset else []),
        ]
        if any(path.is_relative_to(start.path()) for path in private):
            raise start.error("the workspace would hold the answers; give it a folder of its own")
        workspace = read_folder(start.path(), start.origin.folder)
    return replace(
        workspace,
        setup_commands=tuple(definition.setup_commands),
        image=image and str(image),
        build=build,
    )


def _build_folder(definition: BenchmarkFile) -> Path | None:
    if (named := definition.dockerfile) is None:
        return None
    if definition.docker_image:
        raise named.error("use either docker_image or dockerfile, not both")
    folder = named.path().parent if named.path().name == "Dockerfile" else named.path()
    if not (folder / "Dockerfile").is_file():
        raise named.error(f"there is no {folder / 'Dockerfile'}")
    if named.origin.folder.is_relative_to(folder):
        raise named.error("the build would see the answers; give it a folder of its own")
    return folder


def _grader_files(definition: BenchmarkFile, workspace: Workspace | None) -> list[Path]:
    folder = definition.name.origin.folder
    for name in definition.evaluation_files:
        if not (name.path().exists() and folder in name.path().parents):
            raise name.error(f"there is no {name} in or below the benchmark file's folder")
    paths = [name.path() for name in definition.evaluation_files]
    # With a workspace, a file that the script names may be the agent's, and must not be replaced.
    if workspace is None:
        named = named_paths(re.findall(r"[\w./-]+", definition.evaluation_script or ""), folder)
        paths += [path for path in named if path.is_file() and folder in path.parents]
    return paths


def _read_all(paths: list[Path], folder: Path) -> dict[str, bytes]:
    contents: dict[str, bytes] = {}
    for path in paths:
        name = path.relative_to(folder).as_posix()
        if path.is_dir():
            files = read_folder(path, folder).files
            contents |= {f"{name}/{each}": data for each, data in files.items()}
        else:
            contents[name] = read_bytes(path, MAX_WORKSPACE_BYTES)
    # A shell would fail on a Windows editor's BOM and line ends, and so fail every reply.
    return {
        name: data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n") if name.endswith(".sh") else data
        for name, data in contents.items()
    }
