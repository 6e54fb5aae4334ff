"""Calls a function of the user's program, and tells whether it is still the same function."""

import asyncio
import contextvars
import dis
import inspect
import re
import sys
import sysconfig
import threading
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import cache, cached_property, partial
from hashlib import sha256
from importlib.util import find_spec
from numbers import Number
from pathlib import Path, PurePath
from string import Template
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

_MAX_DEPTH = 100
_PLAIN = (str, bytes, Number, date, timedelta, Enum, PurePath)
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    CodeType: ("co_code", "co_consts", "co_names"),
    **dict.fromkeys([staticmethod, classmethod], ("__func__",)),
    property: ("fget",),
    cached_property: ("func",),
    re.Pattern: ("pattern", "flags"),
    **dict.fromkeys([Template, SimpleNamespace, Namespace], ("__dict__",)),
}
"""The standard library's types that hold the user's code or data, and where they hold it."""
_OWN_PACKAGE = Path(__file__).parent.parent


async def call(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a user's function, sync or async, so that what it raises cannot end the whole run.

    A BaseException becomes an ordinary Exception, unless it is Ctrl-C, a cancellation or
    GeneratorExit.
    """
    try:
        return await _call(function, *args, **keywords)
    except (Exception, KeyboardInterrupt, asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as error:
        # pytest's `fail` and `raises` stand for an assert, but what they raise is no Exception.
        is_assert = type(error).__name__ == "Failed"
        replaced = AssertionError(error) if is_assert else RuntimeError(repr(error))
        raise replaced.with_traceback(error.__traceback__) from None


async def _call(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Await an async function, or run a blocking one in a thread of its own.

    No thread can be stopped, so after a cancellation it is left running.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*args, **keywords)
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function(*args, **keywords))
        except (StopIteration, SystemExit) as error:  # Neither can pass through an event loop.
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    result = await asyncio.wrap_future(outcome)
    return await result if inspect.isawaitable(result) else result


def describe_raised(error: BaseException) -> str:
    """The exception, and the last line of the user's own code that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f"{Path(f.filename).name}:{f.lineno}: " for f in frames if is_users_file(f.filename)]
    return f"{own[-1] if own else ''}{type(error).__name__}: {error}"[:1000]


@cache
def is_users_file(name: str) -> bool:
    path = Path(name)
    libraries = (Path(sysconfig.get_path("stdlib")), _OWN_PACKAGE)
    is_installed = {"site-packages", "dist-packages"} & {*path.parts} or name.startswith("<frozen")
    return not (is_installed or any(map(path.is_relative_to, libraries)))


def digest_of(value: object) -> str:
    """A digest of a value and of the user's own code and plain data that it refers to.

    The code of libraries is not covered.
    """
    whole, level = sha256(), [value]
    seen: dict[int, tuple[int, object]] = {}  # Holding an object keeps its id from being reused.
    for _ in range(_MAX_DEPTH):
        parts, inner = [], list[object]()
        for each in level:
            if each is None or isinstance(each, _PLAIN):
                parts.append(repr(each))
            elif id(each) in seen:
                parts.append(f"as {seen[id(each)][0]}")
            else:
                seen[id(each)] = len(seen), each
                inner += _contents(each)
                parts.append(f"{type(each).__name__} {len(inner)}")
        whole.update("\0".join(parts).encode(errors="replace"))
        if not (level := inner):
            break
    return whole.hexdigest()[:20]


def _contents(value: object) -> list[Any]:
    if names := _ATTRIBUTES.get(type(value)):
        return [getattr(value, name) for name in names]
    match value:
        case Mapping():
            return [part for pair in list(value.items()) for part in pair]
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case FunctionType():
            return _of_function(value)
        case ModuleType():
            return [value.__name__, *([_members(value)] if _is_users_module(value) else [])]
    if not _is_users_module(sys.modules.get(getattr(value, "__module__", None) or "")):
        return [inspect.getattr_static(value, "__wrapped__", None)]
    kinds = value.__bases__ if isinstance(value, type) else [type(value)]
    return [*kinds, _members(value)]


def _members(value: object) -> dict[str, Any]:
    members = [*getattr(value, "__dict__", {}).items()]
    members += [
        (name, getattr(value, name, None)) for name in getattr(type(value), "__slots__", ())
    ]
    return {k: v for k, v in members if callable(v) or not k.startswith("__")}


def _is_users_module(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    return is_users_file(file) if file else getattr(module, "__name__", "") == "__main__"


def _of_function(function: FunctionType) -> list[Any]:
    code, enclosed = function.__code__, []
    if not is_users_file(code.co_filename):
        return [function.__qualname__, getattr(function, "__wrapped__", None)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            enclosed.append(cell.cell_contents)
    codes = list(_codes_in(code))
    named = [function.__globals__.get(name) for each in codes for name in each.co_names]
    steps = (step for each in codes for step in dis.get_instructions(each))
    imported = [_sources_of(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    return [code, function.__defaults__, function.__kwdefaults__, *enclosed, *named, *imported]


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes_in(inner) if isinstance(inner, CodeType) else ()


def _sources_of(module: str) -> list[bytes]:
    """The source files of the module's top-level package, if that is the user's own code.

    A module that a function imports may not be loaded yet, so its files are hashed instead.
    """
    with suppress(ImportError, ValueError, OSError):
        if spec := find_spec(module.partition(".")[0]):
            folders = filter(is_users_file, spec.submodule_search_locations or ())
            paths = sorted(path for each in folders for path in Path(each).rglob("*.py"))
            is_own = spec.has_location and is_users_file(spec.origin or "")
            return [path.read_bytes() for path in paths or [Path(spec.origin or "")] * is_own]
    return []
