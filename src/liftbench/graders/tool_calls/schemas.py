"""Expected arguments against a tool's own input schema."""

from collections.abc import Iterator, Mapping
from typing import Any

from jsonschema import Draft202012Validator, validators
from referencing import Registry

from liftbench.core.errors import suggest
from liftbench.graders.tool_calls.grader import ExpectedCall, shown

# A case gives only some arguments, so what a schema says of them all together does not apply.
_OF_ONE_ARGUMENT = ("properties", "patternProperties", "additionalProperties")
_COMPOSED = frozenset({"$ref", "allOf", "anyOf", "oneOf", "patternProperties", "if"})


class ToolSchema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = schema
        kind = Draft202012Validator
        if isinstance(schema.get("$schema"), str):
            kind = validators.validator_for(schema, default=kind)
        # The default registry would fetch any address that a `$ref` names.
        self._validator = kind(schema, registry=Registry())

    def violations(self, expected: ExpectedCall) -> Iterator[str]:
        """Describes each expected value that the schema forbids, and so no obedient model sends."""
        for name, value in _exact_values(expected):
            try:
                errors = list(self._validator.iter_errors({name: value}))
            except Exception:  # A schema that is itself broken says nothing about the case.
                continue
            for error in errors:
                if error.path:
                    path = ".".join(map(str, error.path))
                    rule = f"{error.validator}: {shown(error.validator_value)}"
                    yield f"{path} is {shown(error.instance)}, but the schema has {rule}"
                elif error.validator in _OF_ONE_ARGUMENT:
                    yield self._no_such(name)

    def undeclared(self, expected: ExpectedCall) -> Iterator[str]:
        """Arguments that the schema does not list, though it may allow them."""
        if (known := self._names()) and not _COMPOSED & self._schema.keys():
            paths = (each.argument for each in expected.matchers if each.argument not in known)
            for name in (*expected.parameters, *(path.partition(".")[0] for path in paths)):
                if name not in known and not self._schema.get("additionalProperties"):
                    yield self._no_such(name)

    def _names(self) -> list[str]:
        properties = self._schema.get("properties")
        return list(properties) if isinstance(properties, dict) else []

    def _no_such(self, name: str) -> str:
        hint = suggest(name, self._names()) if self._names() else "it takes none"
        return f"there is no argument '{name}'; {hint}"


def _exact_values(expected: ExpectedCall) -> Iterator[tuple[str, Any]]:
    yield from expected.parameters.items()
    for matcher in expected.matchers:
        if "." not in matcher.argument and matcher.kind in ("equals", "unordered", "one_of"):
            values = matcher.wanted if matcher.kind == "one_of" else [matcher.wanted]
            yield from ((matcher.argument, value) for value in values)
