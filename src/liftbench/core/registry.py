"""Names to implementations, imported on first use. Other packages add theirs by entry point."""

import sys
from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar, cast

from liftbench.core.errors import UsageError, suggest

T = TypeVar("T")


@cache
def _entry_points(group: str, *search_path: str) -> dict[str, str]:
    """The installed entry points of a group, as `module:name` by name.

    Finding them reads a file of every installed package, so it is done once for a `sys.path`.
    """
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=group)}


class Registry(Generic[T]):
    def __init__(self, noun: str, group: str, built_in: Mapping[str, str]) -> None:
        self._noun = noun
        self._group = group
        self._built_in = built_in

    def _targets(self) -> dict[str, str]:
        added = _entry_points(self._group, *sys.path)
        return {**self._built_in, **added, **self._built_in}

    def names(self) -> list[str]:
        return list(self._targets())

    def is_built_in(self, name: str) -> bool:
        return name in self._built_in

    def __getitem__(self, name: str) -> T:
        target = self._built_in.get(name) or self._targets().get(name)
        if target is None:
            raise UsageError(f"unknown {self._noun} '{name}'; {suggest(name, self.names())}")
        return cast(T, resolve_name(target))


def feature(name: str) -> Any:
    """Imports `module:function` from `liftbench.features`, for the tables in `extensions.py` files."""
    return resolve_name(f"liftbench.features.{name}")
