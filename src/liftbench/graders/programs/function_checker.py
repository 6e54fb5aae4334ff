"""Runs inside the grading sandbox, on the standard library alone.

The solution lives in a child process and hands back plain values. So it cannot read the checks,
end them early, print their proof, or return an object that equals everything.
"""

import builtins
import contextlib
import ctypes
import io
import json
import numbers
import os
import pickle
import sys
import traceback
import types
from typing import Any, BinaryIO, NoReturn

_PR_SET_DUMPABLE = 4
_LINKS = {"ListNode": ("next",), "TreeNode": ("left", "right")}
"""LeetCode's lists and trees. They are sent as tables, and each side builds its own nodes."""


class NodePickler(pickle.Pickler):
    def persistent_id(self, root: Any) -> Any:
        if not (links := _LINKS.get(type(root).__name__)):
            return None
        nodes, places, table = [root], {id(root): 0}, []
        for node in nodes:
            children = [getattr(node, link, None) for link in links]
            for child in children:
                if child is not None and id(child) not in places:
                    places[id(child)] = len(nodes)
                    nodes.append(child)
            value = plain(getattr(node, "val", None))
            table.append((value, [places.get(id(child)) for child in children]))
        return type(root).__name__, table


class NodeUnpickler(pickle.Unpickler):
    def __init__(self, pipe: BinaryIO, scope: dict[str, Any]) -> None:
        super().__init__(pipe)
        self._scope = scope

    def persistent_load(self, packed: Any) -> Any:
        kind, table = packed
        links, make = _LINKS[kind], self._scope[kind]
        nodes = [make(value) for value, _ in table]
        for node, (_, places) in zip(nodes, table):  # noqa: B905
            for link, place in zip(links, places):  # noqa: B905
                setattr(node, link, None if place is None else nodes[place])
        return nodes[0]


class PlainUnpickler(NodeUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "complex"):
            return complex
        raise pickle.UnpicklingError(f"{module}.{name} is not a plain value")


def plain(value: Any) -> Any:
    """A Counter becomes a dict, a named tuple a tuple. Other objects keep only their truth."""
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if type(value).__name__ in _LINKS:
        return value
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    for container in (list, tuple, set, frozenset):
        if isinstance(value, container):
            return container(map(plain, value))
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, numbers.Number):
        number: Any = value
        return int(number) if isinstance(value, numbers.Integral) else float(number)
    return f"<{type(value).__name__} object>".encode() if value else b""


def send(pipe: BinaryIO, value: Any) -> None:
    buffer = io.BytesIO()  # Nothing is sent of a value that fails halfway.
    NodePickler(buffer, protocol=4).dump(value)
    pipe.write(buffer.getvalue())
    pipe.flush()


def serve(requests: BinaryIO, replies: BinaryIO) -> NoReturn:
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard_stream in range(3):
            os.dup2(nowhere, standard_stream)
        code, name = pickle.load(requests)
        module = sys.modules["solution"] = types.ModuleType("solution")
        exec(compile(code, "solution.py", "exec"), vars(module))
        function = eval(name, vars(module))
        while True:
            args, kwargs = NodeUnpickler(requests, vars(module)).load()
            try:
                send(replies, (None, plain(function(*args, **kwargs))))
            except Exception as error:
                send(replies, (type(error).__name__, str(error)))
    except BaseException as error:
        send(replies, ("RuntimeError", f"the solution stopped with {error!r}"))
    finally:
        os._exit(0)


def start_solution() -> tuple[BinaryIO, BinaryIO]:
    """Forks before the job is read, so that the child's memory never holds it."""
    requests_out, requests_in = os.pipe()
    replies_out, replies_in = os.pipe()
    if os.fork() == 0:
        os.close(requests_in)
        serve(os.fdopen(requests_out, "rb"), os.fdopen(replies_in, "wb"))
    os.close(requests_out)
    os.close(replies_in)
    # On Linux, this keeps the child from reading /proc/PID/mem and /proc/PID/fd.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0)
    return os.fdopen(requests_in, "wb"), os.fdopen(replies_out, "rb")


def main() -> None:
    sys.path.append(os.path.realpath("."))  # A task's workspace may bring a library.
    requests, replies = start_solution()
    job = json.loads(sys.stdin.buffer.read())
    report, sys.stdout = sys.stdout, sys.stderr

    def candidate(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(BrokenPipeError):  # Its last reply says why it is gone.
            send(requests, (args, kwargs))
        raised, value = PlainUnpickler(replies, scope).load()
        if raised is None:
            return value
        kind = getattr(builtins, raised, None)
        raise (kind if isinstance(kind, type) and issubclass(kind, Exception) else Exception)(value)

    scope: dict[str, Any] = {"__name__": "checks"}
    exec(job["stub"], scope)
    scope[job["name"]] = candidate
    exec(compile(job["checks"], "checks", "exec"), scope)
    check = scope["check"]
    print("ready", file=report, flush=True)
    try:
        send(requests, (job["code"], job["name"]))
        check(candidate)
    except (EOFError, BrokenPipeError):
        print("the solution exited before the checks ended", file=report)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in frames if frame.filename == "checks"), "?")
        print(f"{type(error).__name__} at line {line} of the checks: {error}"[:500], file=report)
    else:
        print(job["proof"], file=report)
    report.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
