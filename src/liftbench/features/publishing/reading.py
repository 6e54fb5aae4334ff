"""The JSON files that a site already has."""

from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from liftbench.core.errors import UsageError
from liftbench.core.reading import parse_json, read_bytes

MAX_BYTES = 64 * 2**20
Shape = TypeVar("Shape")


def read_json(path: Path, shape: TypeAdapter[Shape]) -> Shape:
    try:
        return shape.validate_python(parse_json(read_bytes(path, MAX_BYTES), path))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in first["loc"])
        raise UsageError(f"{path}: {place.lstrip('.') or 'as a whole'}: {first['msg']}") from None
