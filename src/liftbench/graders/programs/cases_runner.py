"""Runs a Python program once for each input, and prints a line of JSON for each.

It is never given the expected outputs.
"""

import json
import numbers
import os
import pickle
import resource
import signal
import sys
import tempfile
import types
from typing import Any, NoReturn

_WALL_FACTOR = 5
_LIMITS = {signal.SIGPROF: "timeout", signal.SIGALRM: "timeout", signal.SIGXFSZ: "output"}


def literal(value: Any) -> str:
    """Python source for a plain copy of the value. Other objects become `...`, which equals nothing."""
    if type(value).__module__ == "numpy" and not getattr(value, "ndim", 1):
        value = value.item()
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, numbers.Integral):
        # Python limits the number of decimal digits, but not of hexadecimal ones.
        return hex(int(value))
    if isinstance(value, str):
        return ascii("".join(value))
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        return repr(float(value)).replace("inf", "1e999").replace("nan", "...")  # type: ignore[arg-type]
    if isinstance(value, dict):
        return "{" + "".join(f"{literal(k)}:{literal(v)}," for k, v in value.items()) + "}"
    if isinstance(value, (list, tuple)):  # noqa: UP038, RUF100
        items = "".join(f"{literal(item)}," for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return "..."


def call(job: dict[str, Any], module: types.ModuleType, arguments: Any) -> None:
    result = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    exec(compile(job["code"], "solution.py", "exec"), vars(module))
    owner = module.Solution() if "class Solution" in job["code"] else module
    result.write(literal(getattr(owner, job["function"])(*arguments)))
    result.close()


def run(job: dict[str, Any], scope: dict[str, Any], given: Any) -> NoReturn:
    module = types.ModuleType("solution" if job["function"] else "__main__")
    vars(module).update(scope, __name__=module.__name__)
    sys.modules[module.__name__] = module
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    if job["prelude"]:  # APPS's harness has these two as well.
        vars(module).update(stdin=sys.stdin, stdout=sys.stdout)
    resource.setrlimit(resource.RLIMIT_FSIZE, (job["max_output"],) * 2)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # Time on the processor, so that a busy machine fails no right answer.
    signal.setitimer(signal.ITIMER_PROF, job["seconds"])
    signal.setitimer(signal.ITIMER_REAL, job["seconds"] * _WALL_FACTOR)
    if job["function"]:
        call(job, module, given)
    else:
        exec(compile(job["code"], "solution.py", "exec"), vars(module))
    sys.exit(0)  # It exits as a script does, waiting for threads and running `atexit`.


def attempt(job: dict[str, Any], scope: dict[str, Any], given: Any) -> dict[str, Any]:
    stdin, stdout, stderr = streams = [tempfile.TemporaryFile() for _ in range(3)]  # noqa: SIM115
    stdin.write(b"" if job["function"] else given.encode(errors="replace"))
    stdin.seek(0)
    if (child := os.fork()) == 0:
        for number, stream in enumerate(streams):
            os.dup2(stream.fileno(), number)
        run(job, scope, given)
    status = os.waitpid(child, 0)[1]
    limit = _LIMITS.get(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else None  # type: ignore[call-overload]
    stdout.seek(0)
    stderr.seek(max(stderr.seek(0, os.SEEK_END) - 300, 0))
    output, errors = (each.read().decode(errors="replace") for each in (stdout, stderr))
    for stream in streams:
        stream.close()
    fault = (limit or "failed") if status else None
    return {"output": "" if fault else output, "fault": fault, "errors": errors}


def main() -> None:
    job = pickle.loads(sys.stdin.buffer.read())
    if hasattr(sys, "set_int_max_str_digits"):  # The problems are older than this limit.
        sys.set_int_max_str_digits(0)
    scope: dict[str, Any] = {}
    exec(job["prelude"], scope)
    print("ready", flush=True)
    for given in job["inputs"]:
        ended = attempt(job, scope, given)
        print(json.dumps(ended), flush=True)
        if ended["fault"] and not job["go_on"]:
            return


if __name__ == "__main__":
    main()
