"""Writes YAML, and changes one part of a user's file without touching the rest."""

import codecs
import io
import re
import secrets
import shutil
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from liftbench.config import document
from liftbench.core.errors import UsageError
from liftbench.core.reading import decode

_TRAILING_COMMENTS = re.compile(r"(?<=\n)(?:(?:#.*|[ \t\r]*)\n)*(?:#.*)?\Z")


def to_yaml(data: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 2**20
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(data, text)
    return text.getvalue()


def replace_file(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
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
    document.read_file(path)  # Words any fault, should the file have changed since it was read.
    content = path.read_bytes()
    text = _with_block(decode(content, path), key, dict(block))
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    replace_file(path, mark + text.encode())


def _with_block(text: str, key: str, block: dict[str, Any]) -> str:
    root = YAML(typ="safe", pure=True).compose(text)
    if root.flow_style:  # Such as JSON, where no lines belong to one key.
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
