"""The keys of a suite and of an assistant's profile."""

import math
import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from liftbench.agents.options import Day, Distractors
from liftbench.config.document import YamlScalar
from liftbench.config.schema import Effort, Lines, Located, Section
from liftbench.config.validation import Lowercased, validate
from liftbench.core.errors import UsageError, suggest

Keys = TypeVar("Keys", bound=Section)
_BOOLEANS = {
    spell(str(truth)): truth for truth in (True, False) for spell in (str, str.lower, str.upper)
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_BASED = re.compile(r"0o[0-7]{1,200}|0x[0-9a-fA-F]{1,200}")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


class SuiteFile(Section):
    test_cases: list[Any]
    assistant: Located | None = None
    date: Day | None = None
    strict: bool = True


class CaseSection(Section):
    name: str
    input_prompt: str | None = None
    input_conversation: Any = None
    expected_tool_call: Any = None
    forbidden_tools: Lines = Field([])
    position: Annotated[Literal["first", "any"], Lowercased] = "first"
    labelled_by: str | None = None


class CallSection(Section):
    tool_name: str
    parameters: dict[str, Any] | None = None
    match: dict[Located, dict[Located, Any]] = Field({})


class MessageSection(Section):
    role: Annotated[Literal["user", "assistant", "tool"], Lowercased]
    content: str


class ToolMessageSection(Section):
    role: str
    tool_name: str
    parameters: dict[str, Any]
    response: str


class AssistantProfile(Section):
    model: Located | None = None
    base_url: Located | None = None
    api_key_env: str | None = None
    effort: Effort | None = None
    system_prompt: str | None = None
    distractors: Distractors = Field({})


def place_of(data: Any, otherwise: str) -> str:
    first = next(iter(data), None) if isinstance(data, dict) else data
    return first.place if isinstance(first, YamlScalar) else otherwise


def read_section(
    schema: type[Keys], data: Any, what: str, near: str, unknown: dict[str, str]
) -> Keys:
    """As in mcp-eval, an unknown key is dropped. `unknown` gets one warning for each name."""
    place, known = place_of(data, near), schema.model_fields
    if not isinstance(data, dict):
        raise UsageError(f"{place}: {what} must hold lines of `key: value`")
    for key in data:
        if key not in known and key not in unknown:
            unknown[key] = f"{key.place}: unknown key '{key}' is ignored; {suggest(key, known)}"
    return validate(schema, {key: value for key, value in data.items() if key in known}, place)


def as_json(value: Any) -> Any:
    """Follows YAML 1.2's core schema exactly, since a verdict depends on each value's type."""
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if not isinstance(value, YamlScalar):
        return value
    if not value.plain:
        return str(value)
    if _INTEGER.fullmatch(value) or _BASED.fullmatch(value):
        return int(value, 0 if _BASED.fullmatch(value) else 10)
    is_float = _FLOAT.fullmatch(value)
    if _NOT_FINITE.fullmatch(value) or (is_float and math.isinf(float(value))):
        raise value.error(f"{value[:60]} is no finite number; put quotes around it if it is text")
    return float(value) if is_float else _BOOLEANS.get(value, str(value))
