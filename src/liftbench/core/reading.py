"""A user's file as bytes, text or JSON. Each fault names the file, the line and the cause."""

import io
import json
import re
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

from liftbench.core.errors import UsageError
from liftbench.core.text import map_text

MAX_TEXT_BYTES = 4 * 2**20
"""The limit for a file that people write: YAML, TOML, .env or a prompt."""
_CHUNK = 2**20
_MAY_HOLD_A_SURROGATE = re.compile(rb"\\u[dD]|[\0\xed]")


def too_large(name: object, limit: int) -> UsageError:
    return UsageError(f"{name}: larger than {limit // 2**20:,} MB")


def not_utf8(name: object, line: int) -> UsageError:
    return UsageError(f"{name}:{line}: not UTF-8 text; save it as UTF-8")


def read_stream(file: io.BufferedIOBase, name: object, limit: int) -> bytes:
    content = io.BytesIO()
    while chunk := file.read(_CHUNK):
        content.write(chunk)
        if content.tell() > limit:
            raise too_large(name, limit)
    return content.getvalue()


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise too_large(path, limit)
        with path.open("rb") as file:
            # The limit is checked while reading, since a pipe has no size.
            return read_stream(file, path, limit)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None


def decode(content: bytes, name: object) -> str:
    """Return the text without a byte-order mark, and with its line ends as they are."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(name, error.object.count(b"\n", 0, error.start) + 1) from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return decode(read_bytes(path, limit), path).replace("\r\n", "\n")


def parse_json(content: bytes, name: object, what: str = "JSON") -> Any:
    """NaN and Infinity become None."""
    try:
        data = json.loads(content, parse_constant=lambda _: None)
        return map_text(data) if _MAY_HOLD_A_SURROGATE.search(content) else data
    except json.JSONDecodeError as error:
        raise UsageError(f"{name}:{error.lineno}: not {what}, or cut short ({error.msg})") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}:{line}: not {what} in UTF-8; save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{name}: not {what}: it is nested too deeply") from None
    except ValueError:
        raise UsageError(f"{name}: not {what}: a number has too many digits") from None


def as_runnable(name: str, content: bytes) -> bytes:
    """A `.sh` file's content without a BOM or CRLF line ends. Other files are unchanged.

    A Windows editor adds those, and a shell would fail on them in every trial.
    """
    is_for_a_shell = name.endswith(".sh")
    return content.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n") if is_for_a_shell else content
