"""Grades a Python function with a hidden unittest class, as BigCodeBench does."""

import ast
import json
import secrets
from dataclasses import dataclass

from liftbench.core.grading import Grade, Grading, Work
from liftbench.core.sandbox import Command
from liftbench.graders.programs import script
from liftbench.graders.programs.functions import InOneFile, answer, below, definition, verdict
from liftbench.graders.programs.referenced import ReferenceCheckedGrader

_SECONDS = 240.0
_ENV = {"TZ": "UTC", "OMP_NUM_THREADS": "1"}


@dataclass(frozen=True)
class UnitTests(ReferenceCheckedGrader, InOneFile):
    stub: str
    """The code that the agent starts from."""
    head: str
    """Imports, constants and the signature, which a solution need not repeat."""
    name: str
    tests: str

    async def judge(self, work: Work, grading: Grading) -> Grade:
        if not (code := answer(work, self.stub, definition(self.name))):
            return Grade(False, "no_answer")
        proof = secrets.token_hex(16)
        whole = below(f"{self.head}\n    pass", needed_by(self.name, code))
        job = json.dumps({"code": whole, "entry": self.name, "tests": self.tests, "proof": proof})
        command = Command(
            script(__package__, "unit_runner.py"), job.encode(), grading.timeout or _SECONDS, _ENV
        )
        async with grading.fresh_sandbox(for_grading=True) as sandbox:
            return verdict(await sandbox.run(command), proof)


def needed_by(name: str, code: str) -> str:
    """The code's imports and the definitions that the function reaches, without any example call."""
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code
    needed, waiting = set(), [name]
    while waiting:
        wanted = waiting.pop()
        for statement in statements:
            if statement not in needed and wanted in _defined_by(statement):
                needed.add(statement)
                waiting += _names_in(statement)
    kept = [s for s in statements if s in needed or isinstance(s, ast.Import | ast.ImportFrom)]
    lines = code.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    numbers = sorted({number for statement in kept for number in _lines_of(statement)})
    return "".join(f"{lines[number - 1]}\n" for number in numbers) if needed else code


def _lines_of(statement: ast.stmt) -> range:
    first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
    return range(first, (statement.end_lineno or first) + 1)


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign):
        return [name for target in statement.targets for name in _names_in(target)]
    return _names_in(statement.target) if isinstance(statement, ast.AnnAssign) else []


def _names_in(tree: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
