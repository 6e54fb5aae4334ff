"""Gives keys that come from Python or from flags the form of those that were read from a file."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from liftbench.config.document import Origin, YamlScalar


class FunctionName(YamlScalar):
    """Stands for a function that was given as an `agent`."""

    function: Callable[..., Any]


class InlineBenchmark(YamlScalar):
    """Stands for a dict that was given as the `benchmark`, in place of a file."""

    definition: Mapping[str, Any]


def located(value: Any, origin: Origin) -> Any:
    if isinstance(value, Mapping):
        return {YamlScalar.at(str(key), origin): located(v, origin) for key, v in value.items()}
    if isinstance(value, list | tuple):
        return [located(item, origin) for item in value]
    if isinstance(value, FunctionName | InlineBenchmark):
        return value
    is_text = isinstance(value, str | os.PathLike)
    return YamlScalar.at(str(os.fspath(value)), origin) if is_text else value


def located_experiment(keys: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
    keys = _with_named_function(keys, origin)
    if "extends" in keys:
        raise YamlScalar.at("", origin).error(
            "`extends` works only in a file; give that file's path, and these keys as keywords"
        )
    if isinstance(arms := keys.get("arms"), Mapping):
        keys["arms"] = {name: _arm(arm, origin) for name, arm in arms.items()}
    if isinstance(definition := keys.get("benchmark"), Mapping):
        keys["benchmark"] = inline = InlineBenchmark.at("(defined in Python)", origin)
        inline.definition = definition
    refuse_bytes(keys, origin)
    return dict(located(keys, origin))


def refuse_bytes(value: Any, origin: Origin, key: str = "") -> None:
    """Raises if the value holds bytes anywhere. The schema would take them for text."""
    if isinstance(value, bytes | bytearray):
        raise YamlScalar.at("", origin).error(f"{key} must be text, not bytes")
    if isinstance(value, Mapping):
        for name, item in value.items():
            refuse_bytes(item, origin, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            refuse_bytes(item, origin, key)


def _arm(arm: Any, origin: Origin) -> Any:
    arm = {"agent": arm} if callable(arm) else arm
    return _with_named_function(arm, origin) if isinstance(arm, Mapping) else arm


def _with_named_function(keys: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
    if not callable(function := keys.get("agent")):
        return dict(keys)
    inner = getattr(function, "func", function)  # A partial has no name of its own.
    name = FunctionName.at(f"{getattr(inner, '__name__', type(inner).__name__)}()", origin)
    name.function = function
    return {**keys, "agent": name}
