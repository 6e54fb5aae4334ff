"""Lists of models or efforts in an arm multiply into arms."""

from itertools import product
from math import prod
from typing import Any

from liftbench.config.document import YamlScalar, key_of

MAX_SETUPS = 500
_AXES = ("model", "effort")


def check_size(setups: int, place: YamlScalar) -> None:
    if setups > MAX_SETUPS:
        raise place.error(f"the matrix has {setups:,} setups or more; the limit is {MAX_SETUPS}")


def multiply_arms(data: dict[str, Any]) -> dict[str, Any]:
    """`calc: {model: [opus, haiku]}` becomes the arms `calc/opus` and `calc/haiku`."""
    if not isinstance(data.get("arms"), dict):
        return data
    arms: dict[str, Any] = {}
    for name, section in data["arms"].items():
        axes = _axes(section) if isinstance(section, dict) else {}
        check_size(len(arms) + prod(map(len, axes.values())), name)
        if not axes:
            arms[name] = section
            continue
        for values in product(*axes.values()):
            full = YamlScalar.at("/".join([name, *values]), name.origin, name.line)
            if full in arms or full in data["arms"]:
                raise name.error(f"two arms would be named '{full}'")
            arms[full] = {**section, **dict(zip(axes, values, strict=True))}
    return {**data, "arms": arms}


def _axes(section: dict[str, Any]) -> dict[str, list[str]]:
    axes = {key: section[key] for key in _AXES if isinstance(section.get(key), list)}
    for key, values in axes.items():
        if not values or not all(isinstance(value, str) for value in values):
            raise key_of(section, key).error(f"{key} must be a name, or a list of names")
    return axes
