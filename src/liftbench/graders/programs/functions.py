"""Grades Python code against hidden checks or bare asserts, in a fresh sandbox."""

import ast
import json
import re
import secrets
import textwrap
from abc import abstractmethod
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Needs, ReferenceCheck, Work
from liftbench.core.sandbox import Command, Outcome
from liftbench.replies.code_blocks import programs

SOLUTION_FILE = "solution.py"
# HumanEval's own limit is 3 s. More room keeps a busy machine from failing a right answer.
DEFAULT_SECONDS = 15.0
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)
_EVALUATE = "lambda source: eval(source, globals())"
# In MBPP and LeetCode, a reference solution takes over 15 s on a busy machine.
_LONGER_SECONDS = 60.0


class InOneFile(Grader):
    """A grader whose answer is a file of source code, or a code block in the reply."""

    @property
    def needs(self) -> Needs:
        return Needs(sandbox=True)

    @property
    def file(self) -> str:
        return SOLUTION_FILE


@dataclass(frozen=True)
class Function(InOneFile):
    """Grades one Python function by hidden checks."""

    stub: str
    """Imports, helpers, and the function's signature and docstring."""
    name: str
    checks: str
    """Source that defines `check(candidate)`."""

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (code := answer(work, self.stub, definition(self.name))):
            return Grade(False, "no_answer")
        return await run_checks(grading, below(self.stub, code), self.name, self.checks, self.stub)


@cache
def script(package: str, name: str) -> tuple[str, ...]:
    """The command that runs a package's file in the sandbox."""
    return "python3", "-I", "-c", files(package).joinpath(name).read_text()


def definition(name: str) -> str:
    return rf"\bdef {re.escape(name)}\b"


def answer(work: Work, stub: str, mark: str) -> str:
    """The file if the agent changed it, else the reply's last block with the pattern `mark`."""
    written = (work.files or b"").decode("utf-8-sig", errors="replace")
    if written.strip() not in ("", stub.strip()):
        return written
    blocks = [
        textwrap.dedent(block.code)
        if block.is_indented and re.search(f"def |{mark}", block.code)
        else block.code
        for block in programs(work.reply)
    ]
    marked = [code for code in blocks if re.search(mark, code)]
    code = str(marked[-1] if marked else blocks[0] if blocks else work.reply)
    return code if code.strip() else ""


def below(head: str, code: str) -> str:
    return "".join(_FUTURE.findall(code)) + head + "\n" + _FUTURE.sub("", code)


async def run_checks(
    grading: Grading,
    code: str,
    entry: str,
    checks: str,
    helpers: str = "",
    seconds: float = DEFAULT_SECONDS,
) -> Grade:
    """Grades code by running the checks on it in a fresh sandbox.

    `entry` is an expression over `code`. `checks` may use `helpers`, and define `check`.
    """
    proof = secrets.token_hex(16)
    job = {"stub": helpers, "name": entry, "checks": checks, "code": code, "proof": proof}
    argv = script(__package__, "function_checker.py")
    command = Command(argv, json.dumps(job).encode(), grading.timeout or seconds)
    async with grading.fresh_sandbox() as sandbox:
        return verdict(await sandbox.run(command), proof)


def verdict(outcome: Outcome, proof: str) -> Grade:
    """Read the output of a checker, which prints `ready` and then the proof or what went wrong."""
    report = outcome.stdout.decode(errors="replace").splitlines()
    if report[:1] != ["ready"]:
        why = outcome.limit or outcome.text[-500:]
        raise TrialError("grader_error", f"the checks could not be set up: {why}")
    if report[-1] == proof:
        return Grade(True)
    reason = f"tests_{outcome.limit}" if outcome.limit else "tests_failed"
    return Grade(False, reason, detail="\n".join(report[1:]) or None)


class ReferenceCheckedGrader(Grader):
    """A grader that counts a failure only if the task's own solution passes in the same setting."""

    @property
    def needs(self) -> Needs:
        return Needs(sandbox=True, passing_reference=True)

    @abstractmethod
    async def judge(self, work: Work, grading: Grading) -> Grade: ...

    async def grade(self, work: Work, grading: Grading) -> Grade:
        grade = await self.judge(work, grading)
        if grade.passed or grade.reason == "no_answer" or not self.needs.passing_reference:
            return grade
        if fault := (await grading.check_reference(False)).fault:
            raise TrialError("broken_task", f"its own solution fails here: {fault}")
        return grade

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        grade = await self.judge(Work(reference), grading)
        fault = None if grade.passed else grade.detail or grade.reason
        return ReferenceCheck(fault, is_transient=grade.reason == "tests_timeout")


@dataclass(frozen=True)
class Asserts(InOneFile):
    """Grades code by bare assert statements, which may use any name that the solution defines."""

    asserts: tuple[str, ...]
    imports: str
    set_up: str
    """Code that runs after the solution, and may use its classes."""

    async def grade(self, work: Work, grading: Grading) -> Grade:
        statements = [each for source in self.asserts for each in ast.parse(source).body]
        names = {n.id for each in statements for n in ast.walk(each) if isinstance(n, ast.Name)}
        if not (code := answer(work, "", "|".join(map(definition, sorted(names))))):
            return Grade(False, "no_answer")
        checks = "\n    ".join(["def check(candidate):", *map(_remote, statements)])
        whole = f"{below(self.imports, code)}\n{self.set_up}\n"
        return await run_checks(grading, whole, _EVALUATE, checks, seconds=_LONGER_SECONDS)


def _remote(statement: ast.stmt) -> str:
    """Rewrite an assert so that the solution's process works out each side and the checker compares."""
    assert isinstance(statement, ast.Assert)
    test = statement.test
    if not isinstance(test, ast.Compare):
        return f"assert candidate({f'not not ({ast.unparse(test)})'!r})"
    left, *others = map(_side, [test.left, *test.comparators])
    return f"assert {ast.unparse(ast.Compare(left, test.ops, others))}"


def _side(side: ast.expr) -> ast.expr:
    if not any(isinstance(node, ast.Name) for node in ast.walk(side)):
        return side
    return ast.Call(ast.Name("candidate"), [ast.Constant(ast.unparse(side))], [])


def is_assertion(source: str) -> bool:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return False
    return bool(statements) and all(isinstance(each, ast.Assert) for each in statements)


@dataclass(frozen=True)
class Method(InOneFile):
    """Like `Function`, but the answer is a whole class."""

    helpers: str
    """Imports and classes that both the solution and the checks have."""
    starter: str
    entry: str
    """An expression, such as `Solution().twoSum`."""
    checks: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (code := answer(work, self.starter, definition(self.entry.rpartition(".")[2]))):
            return Grade(False, "no_answer")
        whole = below(self.helpers, code)
        return await run_checks(
            grading, whole, self.entry, self.checks, self.helpers, _LONGER_SECONDS
        )
