"""Graders for Python code that is checked by bare asserts, or that is a whole class."""

import ast
from dataclasses import dataclass

from liftbench.core.grading import Grade, Grading, Work
from liftbench.graders.programs.functions import InOneFile, answer, below, definition, run_checks

_EVALUATE = "lambda source: eval(source, globals())"
# In both sets, a reference solution takes over 15 s on a busy machine.
_SECONDS = 60.0


@dataclass(frozen=True)
class Asserts(InOneFile):
    """Bare assert statements, which may use any name that the solution defines."""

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
        return await run_checks(grading, whole, _EVALUATE, checks, seconds=_SECONDS)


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
        return await run_checks(grading, whole, self.entry, self.checks, self.helpers, _SECONDS)
