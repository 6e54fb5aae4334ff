"""Whether a tool's schema takes the arguments that a model sent."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

_MOST_REFERENCES = 1000
_SECONDS_FOR_A_PATTERN = 0.05


def validator_kind(schema: Mapping[str, Any]) -> Any:
    if isinstance(schema.get("$schema"), str):
        return validators.validator_for(schema, default=Draft202012Validator)
    return Draft202012Validator


class ArgumentCheck:
    """Checks a call's arguments against a tool's JSON Schema.

    A server wrote the schema, so no pattern or chain of references in it may hold up a report.
    """

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = schema
        self._references = 0
        # The library matches these keys with `re`, which has no time limit.
        self._is_usable = '"patternProperties"' not in json.dumps(schema)

    def fault_in(self, arguments: Any) -> str | None:
        if not self._is_usable:
            return None
        self._references = 0
        try:
            error = next(self._validator.iter_errors(arguments), None)
        except Exception:  # A schema that is itself broken says nothing about the arguments.
            self._is_usable = False
            return None
        path = ".".join(map(str, error.path)) if error else ""
        return error and f"{path}{': ' * bool(path)}{error.message}"

    @cached_property
    def _validator(self) -> Any:
        kind = validator_kind(self._schema)

        def reference(*given: Any) -> Any:
            self._references += 1
            if self._references > _MOST_REFERENCES:
                raise RecursionError
            return kind.VALIDATORS["$ref"](*given)

        bounded = validators.extend(kind, {"$ref": reference, "pattern": _pattern})
        # With `$schema` the library would go back to its own class at a reference to the root.
        schema = {key: value for key, value in self._schema.items() if key != "$schema"}
        # The default registry would fetch any address that a `$ref` names.
        return bounded(schema, registry=Registry())


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not regex.search(pattern, value, timeout=_SECONDS_FOR_A_PATTERN):
        yield ValidationError(f"{value!r} does not match {pattern!r}")
