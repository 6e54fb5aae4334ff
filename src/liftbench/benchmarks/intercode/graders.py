"""Runs an answer and the reference, each on a fresh copy, and gives InterCode's reward."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sortedcontainers import SortedList

from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, ReferenceCheck, Work
from liftbench.core.sandbox import Command, Outcome
from liftbench.core.text import shorten
from liftbench.graders.answers import InReplyOrFile
from liftbench.graders.programs.asserts import Asserts
from liftbench.replies.code_blocks import programs
from liftbench.worlds import database

_BASH_SECONDS = 60.0
# The makers hash the other paths with md5deep, which their image lacks, so those always agree.
_CHANGES = r"""git status --porcelain --no-renames -z | while IFS= read -rd '' entry; do
  path=${entry:3} state=${entry:0:2} sum=
  [[ $path == *.* && -f $path ]] && sum=$(md5sum <"$path")
  printf '%s\0' "${state// } $path" "$sum"
done; exit "${PIPESTATUS[0]}" """
_WORD = re.compile(r"\b\w\w+\b")
_RARE = 1 + math.log(3 / 2)  # The smoothed weight of a word that only one of two texts has.


def _handed_in(reply: str) -> str:
    blocks = programs(reply)
    return textwrap.dedent(blocks[-1].code if blocks else reply).replace("\r\n", "\n").strip()


def _graded(reward: float, answer: str | None, detail: str) -> Grade:
    if reward == 1:
        return Grade(True, extracted=answer and shorten(answer, 2000))
    shown = answer and shorten(answer, 2000)
    return Grade(False, "wrong_answer", shown, detail, score=max(reward, 0.0))


@dataclass(frozen=True)
class HandedIn(InReplyOrFile):
    """The answer is compared with the reference, so a reference fails only by breaking or varying."""

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        try:
            grade = await self.grade(Work(reference), grading)
        except TrialError as error:
            if error.cause != "broken_task":
                raise
            return ReferenceCheck(str(error))
        return ReferenceCheck(None if grade.passed else f"two runs of it differ: {grade.detail}")


@dataclass(frozen=True)
class SameEffect(Grader):
    commands: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (commands := _handed_in(work.reply)):
            return Grade(False, "no_answer")
        wanted, wanted_changes = await _effect(self.commands, grading)
        if wanted.limit or wanted_changes is None:
            raise TrialError("broken_task", f"the reference broke off: {wanted.limit or 'git'}")
        given, changes = await _effect(commands, grading)
        if changes is None:
            return _graded(0, commands, "the commands broke the machine")
        output = "Command timed out" if given.limit == "timeout" else given.text
        parts = bash_parts(changes, wanted_changes, output, wanted.text)
        detail = ", ".join(f"{part} {points:g} of 0.33" for part, points in parts.items())
        return _graded(round(0.01 + sum(parts.values()), 2), commands, detail)


async def _effect(commands: str, grading: Grading) -> tuple[Outcome, dict[str, str] | None]:
    # The commands go to stdin, since an argument may be neither long nor hold a zero byte.
    argv = ["bash", "-c", 'exec bash -c "$(cat)" </dev/null 2>&1']
    seconds = grading.timeout or _BASH_SECONDS
    async with grading.fresh_sandbox() as sandbox:
        outcome = await sandbox.run(Command(argv, commands.encode(errors="replace"), seconds))
        listed = await sandbox.run(Command(["bash", "-c", _CHANGES], timeout=_BASH_SECONDS))
    fields = listed.stdout.decode(errors="replace").split("\0")
    return outcome, dict(zip(fields[::2], fields[1::2], strict=False)) if listed.ok else None


@dataclass(frozen=True)
class SameRows(Grader):
    database: str
    query: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (query := _handed_in(work.reply)):
            return Grade(False, "no_answer")
        async with grading.fresh_sandbox() as sandbox:
            try:  # The reference runs first, as the answer may change the tables.
                wanted = await database.query(sandbox, self.database, self.query, grading.timeout)
            except database.QueryError as error:
                raise TrialError("broken_task", f"the reference query fails: {error}") from None
            try:
                rows = await database.query(sandbox, self.database, query, grading.timeout)
            except database.QueryError as error:
                return _graded(0, query, f"the query fails: {error}")
        if rows is None:
            return _graded(0, query, "the statement is not a query")
        detail = f"rows: {len(rows)}, and {len(wanted or [])} from the reference"
        return _graded(sql_reward(rows, wanted or []), query, detail)


@dataclass(frozen=True)
class ShareOfAsserts(Asserts):
    async def grade(self, work: Work, grading: Grading) -> Grade:
        whole = await Asserts.grade(self, work, grading)
        if whole.passed or whole.reason == "no_answer":
            return whole
        alone = (replace(self, asserts=(each,)) for each in self.asserts)
        passes = [(await Asserts.grade(each, work, grading)).passed for each in alone]
        return Grade(True) if all(passes) else replace(whole, score=sum(passes) / len(passes))


def similarity(first: str, second: str) -> float:
    """The cosine of their TF-IDF vectors."""
    ours, theirs = (Counter(_WORD.findall(text.lower())) for text in (first, second))
    if not (ours and theirs):
        return float(first == second)

    def length(words: Counter[str], other: Counter[str]) -> float:
        return math.hypot(*(n if word in other else n * _RARE for word, n in words.items()))

    shared = sum(n * theirs[word] for word, n in ours.items())
    return shared / (length(ours, theirs) * length(theirs, ours))


def bash_parts(
    changes: Mapping[str, str], wanted: Mapping[str, str], output: str, wanted_output: str
) -> dict[str, float]:
    """The parts of the Bash reward. A change is git's status and path, with a new file's hash."""
    both_new = [each for each in changes.keys() & wanted.keys() if each.startswith(("A ", "?? "))]
    alike = [changes[each] == wanted[each] for each in both_new] or [True]
    shares = {
        "paths": 1 - math.erf(len(changes.keys() ^ wanted.keys())),
        "contents": sum(alike) / len(alike),
        "output": similarity(output, wanted_output),
    }
    return {part: round(0.33 * share, 2) for part, share in shares.items()}


def sql_reward(rows: Sequence[str], wanted: Sequence[str]) -> float:
    shared, union = Counter(rows) & Counter(wanted), Counter(rows) | Counter(wanted)
    if not union:
        return 1.0
    overlap = shared.total() / union.total()
    tau = _kendall_tau(_first_of(rows, shared.copy()), _first_of(wanted, shared.copy()))
    return overlap if tau is None else round(tau * overlap, 2)


def _first_of(rows: Sequence[str], left: Counter[str]) -> list[str]:
    kept = []
    for row in rows:
        if left[row]:
            left[row] -= 1
            kept.append(row)
    return kept


def _tied(values: Iterable[Hashable]) -> int:
    return sum(math.comb(n, 2) for n in Counter(values).values())


def _kendall_tau(first: Sequence[str], second: Sequence[str]) -> float | None:
    """Tau-b of two orders of the same rows. None where all are alike."""
    if not (untied := math.comb(len(first), 2) - _tied(first)):
        return None
    pairs, seen, discordant = sorted(zip(first, second, strict=True)), SortedList(), 0
    for _, value in pairs:
        discordant += len(seen) - seen.bisect_right(value)
        seen.add(value)
    return (untied - _tied(second) + _tied(pairs) - 2 * discordant) / untied
