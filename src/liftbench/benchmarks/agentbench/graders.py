"""AgentBench's checks of an answer, a machine and a table."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import regex

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Needs, ReferenceCheck, Work
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.text import shorten
from liftbench.core.tool import Tool
from liftbench.core.world import TrialContext, World
from liftbench.graders.answers import InReplyOrFile
from liftbench.replies.thinking import without_thinking
from liftbench.sandboxes import files
from liftbench.worlds.database import Database
from liftbench.worlds.files import ANSWER_FILE

DATABASE = "agentbench"
_SECONDS = 120.0
_MAX_ARGUMENT_BYTES = 100_000  # Linux takes 128 KB.
_LABEL = re.compile(r"^[ \t>#*_]*(?:final )?answer[*_]*:(?:\*\*|__)?", re.IGNORECASE | re.MULTILINE)
_WRAPPED = re.compile(r"```\w*\n(.*)\n```|`([^`]*)`|\*\*(.*)\*\*", re.DOTALL)
_NOTHING = {"", "none", "null", "undefined", "nan", "inf", "infinity", "-inf", "-infinity"}

Script = tuple[str, ...]
"""The start of a command line, to which the answer and the earlier checks' outputs are added."""


def stated(reply: str) -> str:
    """What follows the last `Answer:`, or else all of it, without Markdown around it."""
    *before, text = _LABEL.split(reply.replace("\r\n", "\n"))
    text = text.strip()
    if before and "**" not in text[:-2]:  # All of the line was bold.
        text = text.removesuffix("**")
    found = _WRAPPED.fullmatch(text)
    return found[found.lastindex or 0].strip() if found else text


def _verdict(passed: bool, answer: str, detail: str | None = None) -> Grade:
    reason = None if passed else "wrong_answer"
    return Grade(passed, reason, shorten(answer, 2000) or None, None if passed else detail)


@dataclass(frozen=True)
class Answered(InReplyOrFile):
    """It opens a sandbox only to check the reference, since a task whose set-up fails is broken."""

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        async with grading.fresh_sandbox():
            return await super().try_reference(reference, grading)


@dataclass(frozen=True)
class Matches(Grader):
    wanted: str
    is_pattern: bool = False

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (answer := stated(work.reply)):
            return Grade(False, "no_answer")
        if not self.is_pattern:
            return _verdict(answer == self.wanted, answer)
        try:
            return _verdict(bool(regex.search(self.wanted, answer, timeout=5)), answer)
        except TimeoutError:
            raise TrialError("grader_error", "the task's pattern takes too long") from None


@dataclass(frozen=True)
class PassesChecks(Grader):
    """Reads the outcome of the checks, which `CheckedMachine` has run."""

    checks: tuple[Script, ...]
    example: Script
    is_question: bool
    """Whether the task asks for an answer, so that a trial which gives none cannot pass."""

    async def grade(self, work: Work, grading: Grading) -> Grade:
        answer, fault = json.loads(work.files or b'["", "nothing was checked"]')
        if self.is_question and not answer:
            return Grade(False, "no_answer")
        return _verdict(fault is None, answer, fault)


@dataclass(frozen=True)
class CheckedMachine(World):
    """The task's checks look at the live machine, so they run in the agent's own sandbox."""

    grader: PassesChecks

    hashed = False

    async def apply_reference(self, trial: TrialContext, tools: Sequence[Tool]) -> str:
        assert trial.sandbox
        outcome = await trial.sandbox.run(Command(self.grader.example, timeout=_SECONDS))
        return f"Answer: {outcome.stdout.decode(errors='replace')}"

    async def capture(self, trial: TrialContext) -> bytes | None:
        sandbox, reply = trial.sandbox, without_thinking(trial.journal.reply)
        assert sandbox
        trial.journal.flags.add("graded_in_place")
        written = await files.read_file(sandbox, ANSWER_FILE)
        if written.ok:  # A check may count the files.
            await sandbox.run(Command(["rm", "-f", ANSWER_FILE], timeout=_SECONDS))
        answer = stated(written.stdout.decode("utf-8-sig", errors="replace")) or stated(reply)
        is_missing = self.grader.is_question and not answer
        fault = (
            None if is_missing else await self._fault(sandbox, answer, trial.timeout or _SECONDS)
        )
        return json.dumps([shorten(answer, 2000), fault]).encode()

    async def _fault(self, sandbox: Sandbox, answer: str, seconds: float) -> str | None:
        said = [answer.encode(errors="replace")]
        for number, check in enumerate(self.grader.checks, 1):
            if any(len(each) > _MAX_ARGUMENT_BYTES or b"\0" in each for each in said):
                return f"the answer or an output cannot be passed to check {number}"
            argv = [*check, *(each.decode(errors="replace") for each in said)]
            outcome = await sandbox.run(Command(argv, timeout=seconds))
            if not outcome.ok:
                why = outcome.limit or f"exit code {outcome.exit_code}"
                return f"check {number} failed ({why}) {outcome.text[-300:]}".strip()
            said.append(outcome.stdout)
        return None


def _plain(value: object) -> str:
    text = str(value).strip().strip("'\"").strip()
    if text.endswith("%"):
        return text[:-1].strip()
    if not (text.startswith("[") or text.endswith("]")):
        text = text.replace(",", "")
    return "0" if text.lower() in _NOTHING else text


def same_values(given: list[object], wanted: list[object]) -> bool:
    """Numbers pair off within 0.01. With any text among them, they are equal as sets."""
    ours, theirs = list(map(_plain, given)), list(map(_plain, wanted))
    try:
        numbers, left = list(map(float, ours)), list(map(float, theirs))
    except ValueError:
        return set(ours) == set(theirs)
    for number in numbers:
        if (near := next((each for each in left if abs(each - number) <= 0.01), None)) is None:
            return False
        left.remove(near)
    return not left


@dataclass(frozen=True)
class SameValues(Grader):
    label: tuple[str, ...]

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (answer := stated(work.reply)):
            return Grade(False, "no_answer")
        values = None
        with suppress(ValueError, RecursionError):
            values = json.loads(answer, parse_float=str, parse_int=str)
        values = values if isinstance(values, list) else [answer]
        return _verdict(same_values(values, [*self.label]), answer)


@dataclass(frozen=True)
class SameTables(Grader):
    """The agent never learns the hash, so it gains nothing by tampering with its own server."""

    tables: tuple[tuple[str, str], ...]
    """The name and the list of columns of each table, as SQL."""
    digest: str

    @property
    def needs(self) -> Needs:
        return Needs(sandbox=True)

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        database = Database(DATABASE, self.tables)
        async with grading.fresh_sandbox() as sandbox:
            if await database.digest(sandbox) == self.digest:
                return ReferenceCheck("the table has the wanted hash before any change")
            fault = await database.execute(sandbox, reference)
            if await database.digest(sandbox) == self.digest:
                return ReferenceCheck(None)
        return ReferenceCheck(fault or "its statement gives another hash")

    async def grade(self, work: Work, grading: Grading) -> Grade:
        digest = (work.files or b"").decode()
        return _verdict(digest == self.digest, digest, "the table is not as it should be")
