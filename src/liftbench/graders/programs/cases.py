"""Grades a Python program on pairs of input and output, by each benchmark's own rules.

The expected outputs never enter the sandbox.
"""

import ast
import asyncio
import json
import pickle
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grading, Work
from liftbench.core.sandbox import Command
from liftbench.graders.programs.functions import InOneFile, answer, definition, script
from liftbench.graders.runners.runner import json_object

_READS_INPUT = r"\binput\(|\bsys\.stdin\b|\bstdin\.|\bopen\(0"
_SPARE_OUTPUT_BYTES = 2**20
_MAX_REPORT_BYTES = 256 * 2**20
# What APPS's harness imports before each solution.
_APPS_PRELUDE = """\
import collections, fractions, heapq, itertools, math, random, sys, time
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from functools import lru_cache
from heapq import *
from itertools import accumulate, combinations, permutations, product
from math import ceil, cos, exp, fabs, floor, gcd, log, log2, sin, sqrt, tan
from typing import List, Tuple
"""
_NUMPY = "try:\n    import numpy as np\nexcept ImportError:\n    pass\n"
_TOKEN = re.compile(rb"[^ \n\t\r\v]+")


@dataclass(frozen=True)
class Cases:
    """A program's test inputs and expected outputs, and the rule by which outputs are compared."""

    inputs: Sequence[Any]
    expected: Sequence[Any]
    match: Callable[[str, Any], bool]
    seconds: float
    """The limit on processor time for each case."""
    function: str | None = None
    """If set, it is called with each input as its arguments. Otherwise the input goes to stdin."""
    prelude: str = ""
    partial_credit: bool = False

    async def grade(self, work: Work, starter: str, grading: Grading) -> Grade:
        mark = definition(self.function) if self.function else _READS_INPUT
        if not (code := answer(work, starter, mark)):
            return Grade(False, "no_answer")
        seconds = grading.timeout or self.seconds
        longest = max(len(pickle.dumps(each)) for each in self.expected)
        job = {
            "code": code,
            "prelude": self.prelude + (_NUMPY if self.prelude and "np." in code else ""),
            "function": self.function,
            "inputs": list(self.inputs),
            "seconds": seconds,
            "max_output": 16 * longest + _SPARE_OUTPUT_BYTES,
            "go_on": self.partial_credit,
        }
        command = Command(
            script(__package__, "cases_runner.py"),
            pickle.dumps(job, protocol=4),
            timeout=60 + 5 * seconds * len(self.inputs),
            max_output=_MAX_REPORT_BYTES,
        )
        async with grading.fresh_sandbox() as sandbox:
            outcome = await sandbox.run(command)
        ready, *lines = outcome.stdout.decode(errors="replace").split("\n")
        if ready != "ready":
            why = outcome.limit or outcome.text[-500:]
            raise TrialError("grader_error", f"the tests could not be set up: {why}")
        return await asyncio.to_thread(self._decide, lines, outcome.limit)

    def _decide(self, lines: list[str], limit: str | None) -> Grade:
        faults = []
        for index, expected in enumerate(self.expected):
            ended = json_object(lines[index]) if index < len(lines) else {}
            if fault := ended.get("fault", limit or "failed"):
                faults.append((index, fault, ended.get("errors") or "it did not finish"))
            elif not self.match(str(ended.get("output")), expected):
                faults.append((index, "failed", "wrong answer"))
        if not faults:
            return Grade(True)
        (index, fault, why), total = faults[0], len(self.expected)
        score = 1 - len(faults) / total if self.partial_credit else None
        detail = f"test {index + 1} of {total}: {why}".strip()
        return Grade(False, f"tests_{fault}", detail=detail, score=score)


@dataclass(frozen=True)
class Contest(InOneFile):
    """Grades a program on stdin and stdout by CodeContests' rule."""

    inputs: tuple[str, ...]
    expected: tuple[str, ...]

    async def grade(self, work: Work, grading: Grading) -> Grade:
        cases = Cases(self.inputs, self.expected, same_tokens, seconds=10)
        return await cases.grade(work, "", grading)


@dataclass(frozen=True)
class Apps(InOneFile):
    """Grades a program or a function on its test cases by APPS's rules."""

    tests: str
    """The row's JSON, which is kept as text because it is many times larger when parsed."""
    starter: str
    partial_credit: bool

    async def grade(self, work: Work, grading: Grading) -> Grade:
        return await self.cases().grade(work, self.starter, grading)

    def cases(self) -> Cases:
        """Parses `tests`. Raises ValueError, LookupError or TypeError if it has another shape."""
        # Integers are read through Decimal, as some are longer than `int` will read.
        tests = json.loads(self.tests, parse_int=lambda digits: int(Decimal(digits)))
        inputs, expected, function = tests["inputs"], tests["outputs"], tests.get("fn_name")
        if not 0 < len(inputs) <= len(expected):
            raise ValueError("each input needs an output")
        expected = expected[: len(inputs)]
        if function:
            inputs = list(map(with_number_keys, inputs))
        else:
            inputs, expected = (list(map(_joined, each)) for each in (inputs, expected))
        match = same_value if function else same_lines
        return Cases(inputs, expected, match, 4, function, _APPS_PRELUDE, self.partial_credit)


def _joined(text: Any) -> str:
    return "\n".join(map(str, text)) if isinstance(text, list) else str(text)


def same_tokens(output: str, expected: str) -> bool:
    """CodeContests' rule: word for word in any letter case, with numbers less than 1e-5 apart."""
    ours, theirs = (_TOKEN.findall(t.encode(errors="replace").lower()) for t in (output, expected))
    return ours == theirs or (len(ours) == len(theirs) and all(map(_same_token, ours, theirs)))


def _same_token(ours: bytes, theirs: bytes) -> bool:
    if b"_" not in ours + theirs:  # Only Python reads 1_0 as a number.
        with suppress(ValueError):
            return abs(float(ours) - float(theirs)) < 1e-5
    return ours == theirs


def same_lines(output: str, expected: str) -> bool:
    """Whether stdout matches by APPS's rule, whose last resort ignores line and word order."""
    lines = output.splitlines()
    if expected.strip() in ("\n".join(each).strip() for each in (lines, map(str.strip, lines))):
        return True
    ours = [line for line in lines if line]
    theirs = [line.strip() for line in expected.split("\n") if line]
    if ours == theirs:
        return True
    with suppress(ValueError):
        pairs = zip(map(float, ours), map(float, theirs), strict=True)
        if all(a == b or abs(a - b) <= 1e-8 + 1e-5 * abs(b) < float("inf") for a, b in pairs):
            return True
    ours = [line for line in ours if line.strip()]
    with suppress(ValueError):
        readings = (str, lambda word: round(float(word), 3))
        return any(_bags(ours, read) == _bags(theirs, read) for read in readings)
    return False


def _bags(lines: Iterable[str], read: Callable[[str], object]) -> set[frozenset[object]]:
    return {frozenset(map(read, line.split())) for line in lines}


def same_value(literal: str, expected: Any) -> bool:
    """APPS's rule for a function's result. The expected value may be wrapped in a list."""
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return False
    value = list(value) if isinstance(value, tuple) else value
    if isinstance(expected, dict):
        with suppress(ValueError):
            expected = [_number_keys(expected)]
    expected = with_number_keys(expected)
    if value == expected:
        return True
    if not (isinstance(expected, list) and expected):
        return False
    with suppress(TypeError):
        if isinstance(value, list) and value and isinstance(value[0], tuple):
            value = [list(each) for each in value]
    return bool(value == expected[0])


def with_number_keys(values: Any) -> Any:
    """If a list starts with a dict, keeps only that, with its keys as numbers, as APPS does.

    JSON's keys are always text. If they are not numbers, the list stays as it is.
    """
    if isinstance(values, list) and values and isinstance(values[0], dict):
        with suppress(ValueError):
            return [_number_keys(values[0])]
    return values


def _number_keys(mapping: dict[Any, Any]) -> dict[int, Any]:
    return {int(key): value for key, value in mapping.items()}
