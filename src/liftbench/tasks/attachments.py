"""Files and images that come with a task."""

import base64
import json
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from liftbench.core.errors import UsageError
from liftbench.core.tool import Image
from liftbench.core.workspace import Workspace
from liftbench.sandboxes.files import MAX_WORKSPACE_BYTES
from liftbench.sandboxes.links import is_inside, require_inside
from liftbench.tasks.remote import DownloadedRow
from liftbench.tasks.rows import Row

MAX_IMAGE_BYTES = 20 * 2**20
_IMAGE_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}


def read_folder(folder: Path, around: Path | None = None) -> Workspace:
    """Read a folder but not its git history, which may hold answers.

    A link may lead out of the folder only to a file in `around` that is not hidden.
    """
    files, executable, size = {}, [], 0
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_file() and ".git" not in name.parts:
            if path.is_symlink() and not (around and _is_plain_file_of(around, path)):
                require_inside(path, folder)
            if (size := size + path.stat().st_size) > MAX_WORKSPACE_BYTES:
                raise UsageError(f"{folder} holds over {MAX_WORKSPACE_BYTES // 2**20} MB")
            files[name.as_posix()] = path.read_bytes()
            if os.access(path, os.X_OK):
                executable.append(name.as_posix())
    return Workspace(files, tuple(executable))


def _is_plain_file_of(folder: Path, link: Path) -> bool:
    """Whether a link leads to a file of the folder that is not hidden, as `.env` is."""
    if not is_inside(link, folder):
        return False
    return not any(part[0] == "." for part in link.resolve().relative_to(folder.resolve()).parts)


def row_files(row: Row, column: str) -> dict[str, bytes]:
    value = row.raw(column) or {}
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, dict) or not all(isinstance(v, str | None) for v in value.values()):
        raise row.error(f"'{column}' must map file names to their text")
    for name in value:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
            raise row.error(f"the file {name!r} would lie outside the workspace")
    return {name: text.encode(errors="replace") for name, text in value.items() if text is not None}


def row_images(row: Row, column: str) -> tuple[Image, ...]:
    value = row.raw(column)
    listed = value if isinstance(value, list) else [value]
    return tuple(_image(row, each) for each in listed if each)


def _image(row: Row, value: Any) -> Image:
    if isinstance(value, dict):  # This is the form in which the hub stores an image.
        value = value.get("bytes") or value.get("path")
    try:
        if isinstance(value, bytes):
            data = value
        elif str(value).startswith("data:"):
            data = base64.b64decode(value.partition(",")[2])
        else:
            path = Path(str(value).strip())
            if isinstance(row, DownloadedRow) and (path.anchor or ".." in path.parts):
                raise row.error(f"the image {str(path)[:200]!r} lies outside the dataset")
            with (row.folder / path).open("rb") as file:
                data = file.read(MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise row.error(f"cannot read the image: {error}") from None
    if len(data) > MAX_IMAGE_BYTES:
        raise row.error(f"the image is over {MAX_IMAGE_BYTES // 2**20} MB")
    for signature, media_type in _IMAGE_SIGNATURES.items():
        if data.startswith(signature):
            return Image(data, media_type)
    raise row.error("an image must be PNG, JPEG, GIF or WebP")
