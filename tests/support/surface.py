"""What programs and scripts can rely on, as one fact a line. Run it to record additions."""

import dataclasses
import inspect
import typing
from pathlib import Path

import click

import liftbench
from liftbench.cli import liftbench as command_line

RECORDED = Path(__file__).parent.parent / "format1" / "surface.txt"


def facts():
    return {*_api(), *_command("liftbench", command_line)}


def _api():
    seen = set()
    for name in liftbench.__all__:
        value = getattr(liftbench, name)
        yield f"api {name}"
        if inspect.isfunction(value):
            yield from _function(name, value)
        elif inspect.isclass(value):
            yield from _class(value, seen)


def _plain(kind):
    """Without module paths, which are not public."""
    if inspect.isclass(kind) and not typing.get_args(kind):
        return kind.__name__
    if not (origin := typing.get_origin(kind)):
        return repr(kind)
    parts = [_plain(each) for each in typing.get_args(kind)]
    name = getattr(origin, "__name__", "")
    return " | ".join(parts) if "Union" in name else f"{name}[{', '.join(parts)}]"


def _function(name, function):
    signature = inspect.signature(function)
    yield f"api {name}() gives {_plain(signature.return_annotation)}"
    needed = []
    for place, each in enumerate(signature.parameters.values()):
        where = f"at {place}" if each.kind < each.VAR_POSITIONAL else "by name"
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"api {name}({each.name}{default}) {each.kind.description}, {where}"
        if each.default is each.empty and "variadic" not in each.kind.description:
            needed.append(each.name)
    yield f"api {name}() needs {needed}"


def _class(kind, seen):
    """A record also makes public the records in its fields."""
    if kind in seen:
        return
    seen.add(kind)
    if kind is liftbench.Experiment:  # The manual says that it is only to be passed to `run`.
        return
    name = kind.__name__
    for member, value in vars(kind).items():
        if isinstance(value, property) and not member.startswith("_"):
            yield f"api {name}.{member}"
    if issubclass(kind, Exception):
        yield f"api {name} is an {kind.__base__.__name__}, exit_code = {kind.exit_code}"
        return
    hints, fields = typing.get_type_hints(kind), dataclasses.fields(kind)
    needed = [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING]
    yield f"api {name}() needs {needed}"
    for place, each in enumerate(fields):
        yield f"api {name}.{each.name}: {_plain(hints[each.name])}"
        if name in liftbench.__all__ and not each.kw_only:
            yield f"api {name}({each.name}) at {place}"
        for inner in _records_in(hints[each.name]):
            yield from _class(inner, seen)


def _records_in(hint):
    if dataclasses.is_dataclass(hint):
        yield hint
    for each in typing.get_args(hint):
        yield from _records_in(each)


def _command(path, command):
    needed = sum(each.required for each in command.params)  # It may come to need fewer.
    yield from (f"cli {path} needs at most {max(needed, most)}" for most in range(3))
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        if each in arguments:
            names = [f"argument {arguments.index(each) + 1}"]
            takes = "takes many values" if each.nargs < 0 else "takes a value"
        else:
            names = [*each.opts, *each.secondary_opts]
            takes = "is a switch" if each.is_flag or each.count else "takes a value"
        for name in names:
            yield f"cli {path} {name} {takes}"
            if name[0] == "-" and name[1] != "-" and len(each.opts) > 1:
                yield from (f"cli {path} {name} is {long}" for long in each.opts if long[1] == "-")
            if each.multiple or getattr(each, "count", False):
                yield f"cli {path} {name} may be repeated"
            if isinstance(each.default, str | int | float) and each.default:
                yield f"cli {path} {name} is {each.default!r} by default"
            for choice in getattr(each.type, "choices", ()):
                yield f"cli {path} {name} may be {choice}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", inner)


def recorded():
    return set(RECORDED.read_text().splitlines())


if __name__ == "__main__":
    RECORDED.write_text("".join(f"{line}\n" for line in sorted(recorded() | facts())))
