"""The file of results that `liftbench tokens --save` writes and `--replay` reads."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from liftbench.core.errors import UsageError, describe
from liftbench.core.reading import read_bytes
from liftbench.core.text import Redactor, map_text
from liftbench.features.tokens.study import Capture, Captures

MAX_BYTES = 512 * 2**20


def dump_captures(captures: Captures, redact: Redactor) -> bytes:
    return json.dumps(map_text(asdict(captures), redact), ensure_ascii=False).encode() + b"\n"


def read_captures(path: Path) -> Captures:
    from mcp import types

    content = read_bytes(path, MAX_BYTES)
    try:
        captures = TypeAdapter(Captures).validate_python(map_text(json.loads(content)))
        scenarios = tuple(map(_checked, captures.scenarios))
        for tool in captures.tools:
            types.Tool.model_validate(tool)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not a file that --save wrote: {describe(error)[:150]}") from None
    if captures.format > Captures.format:
        raise UsageError(f"{path} has format {captures.format}; upgrade liftbench to read it")
    return replace(captures, scenarios=scenarios)


def _checked(capture: Capture) -> Capture:
    from mcp import types

    from liftbench.servers.tools import as_sent

    if capture.result is None:
        return capture
    return replace(capture, result=as_sent(types.CallToolResult.model_validate(capture.result)))
