"""Grades a Python function against hidden checks, in a fresh sandbox."""

import json
import re
import secrets
import textwrap
from abc import abstractmethod
from dataclasses import dataclass

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Needs, ReferenceCheck, Work
from liftbench.core.sandbox import Command, Outcome
from liftbench.graders.programs import script
from liftbench.replies.code_blocks import programs

SOLUTION_FILE = "solution.py"
# HumanEval's own limit is 3 s. More room keeps a busy machine from failing a right answer.
DEFAULT_SECONDS = 15.0
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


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
    stub: str
    """Imports, helpers, and the function's signature and docstring."""
    name: str
    checks: str
    """Source that defines `check(candidate)`."""

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (code := answer(work, self.stub, definition(self.name))):
            return Grade(False, "no_answer")
        return await run_checks(grading, below(self.stub, code), self.name, self.checks, self.stub)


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
    """`entry` is an expression over `code`. `checks` may use `helpers`, and define `check`."""
    proof = secrets.token_hex(16)
    job = {"stub": helpers, "name": entry, "checks": checks, "code": code, "proof": proof}
    argv = script(__package__, "function_checker.py")
    async with grading.fresh_sandbox() as sandbox:
        outcome = await sandbox.run(
            Command(argv, json.dumps(job).encode(), grading.timeout or seconds)
        )
    return verdict(outcome, proof)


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
    """A failure counts against the agent only if the task's own solution passes here."""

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
