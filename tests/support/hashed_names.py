"""The names of classes and fields that go into a task's fingerprint."""

import dataclasses
import typing
from importlib import import_module

from liftbench.benchmarks import BENCHMARKS
from liftbench.core.grading import Grader
from liftbench.core.task import Task


def _subclasses(base):
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)


def _dataclasses_in(annotation):
    if dataclasses.is_dataclass(annotation):
        yield annotation
    for each in typing.get_args(annotation):
        yield from _dataclasses_in(each)


def hashed_classes():
    """The graders of all benchmarks, and every dataclass that they or a task can hold."""
    for name in BENCHMARKS.names():
        BENCHMARKS[name]
    import_module("liftbench.cli.run")
    import_module("liftbench.config.experiment")
    import_module("liftbench.graders.tool_calls.grader")
    hints = typing.get_type_hints(Task).values()
    bases = [Grader, *(arg for hint in hints for arg in (hint, *typing.get_args(hint)))]
    own = [each for each in bases if getattr(each, "__module__", "").startswith("liftbench")]
    waiting = [each for base in own for each in (base, *_subclasses(base))]
    found = {Task}
    while waiting:
        cls = waiting.pop()
        if dataclasses.is_dataclass(cls) and cls not in found:
            found.add(cls)
            for hint in typing.get_type_hints(cls).values():
                waiting += _dataclasses_in(hint)
    return found


def facts():
    """A field's default matters too, because a field at its default is left out of the hash."""
    for cls in hashed_classes():
        name = vars(cls).get("hashed_as", cls.__name__)
        for field in dataclasses.fields(cls):
            default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
            yield f"{name}.{field.name}{default}"
