"""Checks data against a schema, and reports each error with its file and line.

It also holds the field types that several schemas share.
"""

import re
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ValidationError
from pydantic_core import ErrorDetails, PydanticCustomError

from liftbench.config.document import YamlScalar, key_of
from liftbench.core.errors import UsageError, suggest

Schema = TypeVar("Schema", bound=BaseModel)
_MAX_SHOWN = 8
_EXPECTED = {
    "model_type": "must hold lines of `key: value`",
    "dict_type": "must hold lines of `key: value`",
    "list_type": "must be a list, such as [a, b]",
    "string_type": "must be text",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number",
    "bool_parsing": "must be true or false",
    "missing": "is missing",
    "string_pattern_mismatch": "is not a valid name",
}
_MAY_HOLD_SECRETS = ("model_type", "dict_type", "list_type", "string_pattern_mismatch")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(rf"(\d{{1,20}}(?:\.\d{{0,20}})?|\.\d{{1,20}})({'|'.join(_SECONDS)})")
Lowercased = BeforeValidator(
    lambda value: value.strip().lower() if isinstance(value, str) else value
)
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def validate(schema: type[Schema], data: Any, file: str, located: Any = None) -> Schema:
    """Checks the data against the schema. Raises UsageError with each fault's file and line.

    `located` is the data as it was read, for when `data` has lost its line numbers.
    """
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        # Describing an error searches the keys around it, so only the first few are described.
        first = error.errors()[: 10 * _MAX_SHOWN]
        faults = [_describe_error(fault, schema, located or data, file) for fault in first]
        raise UsageError("\n".join(list(dict.fromkeys(faults))[:_MAX_SHOWN])) from None


def check_pattern(pattern: YamlScalar, name: str) -> None:
    import regex

    try:
        regex.compile(str(pattern))
    except regex.error as error:
        raise pattern.error(f"{name} is not valid: {error}") from None


def _describe_error(fault: ErrorDetails, schema: type[BaseModel], data: Any, file: str) -> str:
    steps = fault["loc"]
    place = _place_of(data, steps) or file
    if fault["type"] == "extra_forbidden":
        key = str(steps[-1])
        if steps == ("mcp_servers",):
            return f"{place}: 'mcp_servers' belongs in an arm, under `arms:`"
        return f"{place}: unknown key '{key}'; {suggest(key, _valid_keys(schema, steps[:-1]))}"
    if (fault["type"], steps) == ("missing", ("evaluation_type",)):
        kinds = get_args(schema.model_fields["evaluation_type"].annotation)
        return f"{place}: evaluation_type is missing; {suggest('', kinds)}"
    problem = _EXPECTED.get(fault["type"]) or fault["msg"].replace("Input should", "must")
    value = fault["input"]
    shows_value = isinstance(value, str | int | float) and fault["type"] not in _MAY_HOLD_SECRETS
    found = f", not {str(value)[:60]!r}" if shows_value else ""
    return f"{place}: {'.'.join(map(str, steps))} {problem}{found}"


def _place_of(data: Any, steps: Sequence[int | str]) -> str | None:
    place = None
    for step in steps:
        if isinstance(data, dict) and step in data:
            place, data = getattr(key_of(data, str(step)), "place", place), data[step]
        elif isinstance(data, list) and isinstance(step, int):
            data = data[step]
            place = data.place if isinstance(data, YamlScalar) else place
    return place


def _valid_keys(schema: type[BaseModel], steps: Sequence[int | str]) -> list[str]:
    """The keys that are valid at the end of `steps`."""
    skip = False
    for step in steps:
        if skip:  # This step is a name that the user chose, or an index.
            skip = False
        elif field := schema.model_fields.get(str(step)):
            inner = [field.annotation, *get_args(field.annotation)]
            schema = next(t for t in inner if isinstance(t, type) and issubclass(t, BaseModel))
            skip = getattr(field.annotation, "__origin__", None) in (dict, list)
    return list(schema.model_fields)


def parse_duration(value: Any) -> float:
    text = str(value).strip().removeprefix("+")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    if seconds <= 0 or _DURATION_PART.sub("", text):
        raise PydanticCustomError("duration", "must be a duration such as 90s, 20m or 1h30m")
    return seconds


Duration = Annotated[float, BeforeValidator(parse_duration)]
"""A duration in Go's notation, such as 1h30m, read as seconds."""
