"""Runs a solution and its unittest class as one module, since such tests patch its names."""

import functools
import json
import os
import sys
import tempfile
import types
import unittest
from typing import Any

_MODULE = "__test__"


def equals_anything(value: Any, depth: int = 3) -> bool:
    if type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else value
        return depth > 0 and any(equals_anything(item, depth - 1) for item in items)
    if type(value).__module__ != _MODULE and type(value).__name__ != "_ANY":
        return False
    try:
        return bool(value == object())
    except Exception:
        return False


def watched(function: Any, faults: list[str]) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except unittest.SkipTest:
            faults.append("the solution skipped a test")
            raise
        if equals_anything(result):
            faults.append("the solution returned an object that equals anything")
        return result

    return call


def faults_of(code: str, entry: str, tests: str) -> list[str]:
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    scope = vars(module)
    scope.update(__file__=f"{_MODULE}.py", sys=sys, os=os, environ=os.environ)
    framework = (unittest.TestCase, unittest.TestResult, unittest.TestSuite)
    before = [dict(vars(each)) for each in framework]
    faults: list[str] = []
    exec(compile(code, "solution.py", "exec"), scope)
    scope[entry] = watched(scope[entry], faults)
    exec(compile(tests, "tests.py", "exec"), scope)
    suite = unittest.TestLoader().loadTestsFromTestCase(scope["TestCases"])
    planned, result = suite.countTestCases(), unittest.TestResult()
    suite.run(result)
    for test, trace in result.failures + result.errors:
        faults.append(f"{test.id().rpartition('.')[2]}: {trace.strip()[-300:]}")
    if not len(result.skipped) < planned <= result.testsRun + len(result.skipped):
        faults.append(f"{result.testsRun} of {planned} tests ran, {len(result.skipped)} skipped")
    for each, methods in zip(framework, before):  # noqa: B905
        if any(callable(old) and vars(each).get(name) is not old for name, old in methods.items()):
            faults.append("the solution changed unittest")
    return faults


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    report, process, leave = os.fdopen(os.dup(1), "w", errors="replace"), os.getpid(), os._exit
    nowhere = os.open(os.devnull, os.O_RDWR)
    print("ready", file=report, flush=True)
    for standard_stream in range(3):
        os.dup2(nowhere, standard_stream)
    os.chdir(tempfile.mkdtemp())
    try:
        faults = faults_of(job["code"], job["entry"], job["tests"])
    except BaseException as error:
        faults = [f"the tests stopped with {error!r}"[:500]]
    if os.getpid() == process:
        print("\n".join(faults[:3]) or job["proof"], file=report, flush=True)
    leave(0)


if __name__ == "__main__":
    main()
