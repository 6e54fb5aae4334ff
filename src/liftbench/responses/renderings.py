"""Applies a rendering to the JSON in a tool's result. All else stays as it was sent."""

import json
import os
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from liftbench.core.arm import Rendering
from liftbench.core.text import is_secret_name
from liftbench.responses import markdown
from liftbench.responses.values import RenderError, compact, parse

MAX_CHARACTERS = 8_000_000
COMMAND_SECONDS = 30

Result = dict[str, Any]
"""A `tools/call` result as it is on the wire."""


def render_result(result: Result, tool: str, rendering: Rendering) -> Result | None:
    """The tool's result with its JSON text converted, or None if it has nothing to convert.

    Raises RenderError if its JSON cannot be converted.
    """
    if result.get("isError") or not rendering.covers(tool):
        return None
    result = with_text(result)
    blocks = result["content"]
    texts = [render(b["text"], rendering) if "text" in b else None for b in blocks]
    if all(text is None for text in texts):
        return None
    pairs = zip(blocks, texts, strict=True)
    return {**result, "content": [b if new is None else {**b, "text": new} for b, new in pairs]}


def texts_of(result: Result) -> list[str]:
    holders = (block.get("resource", block) for block in result["content"])
    return [holder["text"] for holder in holders if "text" in holder]


def with_text(result: Result) -> Result:
    """Moves `structuredContent` into a text block for the model, if the result has no text."""
    if texts_of(result) or "structuredContent" not in result:
        return result
    rest = dict(result)
    text = json.dumps(rest.pop("structuredContent"), ensure_ascii=False)
    return {**rest, "content": [*result["content"], {"type": "text", "text": text}]}


def repeats_its_text(result: Result) -> bool:
    """Whether `structuredContent` says what the text says, bare or wrapped as the SDKs do."""
    structured, texts = result.get("structuredContent"), texts_of(result)
    copies: list[Any] = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        copies += structured.values()
    if any(copy in ("\n".join(texts), texts, result["content"]) for copy in copies):
        return True
    try:
        values = [json.loads(text) for text in texts]
    except (ValueError, RecursionError):
        return False
    return any(values in (copy, [copy]) for copy in copies)


def render(text: str, rendering: Rendering) -> str | None:
    """Converts JSON text to the rendering's format, with only the wanted fields.

    None unless the text is a JSON object or array that has some of those fields.
    """
    if rendering.format == "as_sent" or not text.lstrip().startswith(("{", "[")):
        return None
    if len(text) > MAX_CHARACTERS:
        raise RenderError(f"it is longer than {MAX_CHARACTERS:,} characters")
    try:
        value = parse(text)
    except ValueError:
        return None
    if rendering.fields:
        if (kept := _filtered(value, _tree(rendering.fields))) is None:
            return None
        value, text = kept, compact(kept)
    return _by_command(text, rendering) if rendering.command else _FORMATS[rendering.format](value)


def _tree(paths: Iterable[str]) -> dict[str, Any]:
    """Maps each key to the tree of fields to keep in it, or to None to keep all of it."""
    rests: dict[str, list[str]] = {}
    for path in paths:
        key, _, rest = path.partition(".")
        rests.setdefault(key, []).append(rest)
    return {key: _tree(each) if all(each) else None for key, each in rests.items()}


def _filtered(value: Any, wanted: dict[str, Any]) -> Any:
    """The value with only the wanted fields of its records, or None if it has no such records.

    It looks through wrappers, such as {total, items}, for the records.
    """
    members = value if isinstance(value, list) else [value]
    if any(isinstance(each, dict) and each.keys() & wanted.keys() for each in members):
        return _kept(value, wanted)
    if not isinstance(value, dict):
        return None
    inner = {key: _filtered(item, wanted) for key, item in value.items()}
    found = {key: item for key, item in inner.items() if item is not None}
    return {**value, **found} if found else None


def _kept(value: Any, wanted: dict[str, Any] | None) -> Any:
    if wanted and isinstance(value, list):
        return [_kept(item, wanted) for item in value]
    if wanted and isinstance(value, dict):
        return {key: _kept(item, wanted[key]) for key, item in value.items() if key in wanted}
    return value


def _markdown(value: Any) -> str:
    text = markdown.encode(value)
    with suppress(ValueError):
        if markdown.decode(text) == value:
            return text
    raise RenderError("its Markdown does not read back as the same data")


def _toon(value: Any) -> str:
    import toon_format

    with suppress(ValueError, ArithmeticError):
        data = json.loads(compact(value), parse_float=Decimal)
        text = toon_format.dumps(data)
        if toon_format.loads(text, parse_float=Decimal) == data:
            return text or "{}"  # In TOON that is an empty document, which some providers refuse.
    raise RenderError("its TOON does not read back as the same data")


_FORMATS: dict[str, Callable[[Any], str]] = {
    "compact": compact,
    "markdown": _markdown,
    "toon": _toon,
}


def _by_command(text: str, rendering: Rendering) -> str:
    try:
        done = subprocess.run(
            rendering.command,
            input=text.encode(),
            capture_output=True,
            cwd=rendering.folder,
            env={name: value for name, value in os.environ.items() if not is_secret_name(name)},
            timeout=COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RenderError(f"the command took over {COMMAND_SECONDS} s") from None
    except OSError as error:
        raise RenderError(f"the command did not start: {error.strerror}") from None
    if done.returncode:
        last_words = " ".join(done.stderr[-300:].decode(errors="replace").split())
        raise RenderError(f"the command exited with code {done.returncode}: {last_words}")
    if not 0 < len(done.stdout) <= MAX_CHARACTERS:
        raise RenderError(f"the command printed {len(done.stdout):,} bytes")
    return done.stdout.decode(errors="replace").removesuffix("\n")
