"""What a task can expect of a trial's outcome. Each class is one kind of item under `expect`."""

import json
import re
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from liftbench.core.conversation import BETWEEN_REPLIES
from liftbench.core.errors import TrialError
from liftbench.core.grading import Grader, Grading, Needs, Work
from liftbench.core.sandbox import Command, Outcome
from liftbench.core.text import shorten
from liftbench.graders.answers import AnyReply
from liftbench.graders.judge import Judge
from liftbench.graders.script import CANNOT_JUDGE, DEFAULT_SECONDS
from liftbench.replies.phrases import mentions
from liftbench.replies.retractions import takes_back_phrase
from liftbench.replies.thinking import without_thinking
from liftbench.sandboxes import files
from liftbench.state import commands, direct, postgres, sqlite
from liftbench.state.comparing import EndState
from liftbench.state.evidence import MAX_BYTES
from liftbench.state.records import cell, plain_number, plain_text, text_of
from liftbench.state.threads import in_thread

_CANNOT_RUN = (CANNOT_JUDGE, 126, 127)
_SHOWN_CHARACTERS = 400
_SEARCHED_CHARACTERS = 10_000
# An exception in Python or Node, a script that cannot start, and a query that sqlite3 or psql refuses.
_CRASH = re.compile(
    r"^Traceback \(most recent call last\):\n(?: .*\n)+(?P<python>[\w.]+).*"
    r"(?:\n(?!Traceback|Ran \d+ test).*)*\Z"
    r"|^(?P<node>\w*Error)\b.*\n(?:(?!\w*Error\b).*\n)*Node\.js v\S+\s*\Z"
    r"|^(?:Syntax|Indentation|Tab)Error: .*\s*\Z"
    r"|: can't open file '|^\S*sh: .*(?:[Ss]yntax error|cannot open \S+\.sh)"
    r"|^(?:Error|Parse error|ERROR)\b.*(?:no such (?:column|table)|(?:column|relation) .* does not exist)",
    re.MULTILINE,
)


class CrashError(Exception):
    """A query or script did not get as far as a verdict. The cause may be in it or in the state."""

    def __init__(self, fault: str, *, is_own_bug: bool = False) -> None:
        super().__init__(fault)
        self.is_own_bug = is_own_bug
        """Whether no state could have caused it."""


@dataclass(frozen=True)
class TrialOutcome:
    """All that an expectation may look at."""

    state: EndState
    reply: str
    """The last reply. The earlier ones and the tool calls are in `state.evidence`."""
    changes: str
    """What the trial changed, in words. Only a judge is given it."""


@dataclass(frozen=True)
class Probe:
    """A query or script that needs live state. It runs before teardown, and its result is stored."""

    kind: str
    """`sql` for PostgreSQL, or `script`."""
    text: str

    @property
    def key(self) -> str:
        return f"{self.kind}: {self.text}"

    def result(self, outcome: TrialOutcome) -> Any:
        if self.key not in outcome.state.evidence.probes:
            why = "needs the trial's live state, which is gone, and it was not run then"
            raise TrialError("grader_error", f"`{shorten(self.text, 200)}` {why}")
        return outcome.state.evidence.probes[self.key]


class Expectation:
    """One condition that a trial's outcome must meet.

    Subclass it as a frozen dataclass. Its fields are part of a trial's fingerprint.
    """

    reason: ClassVar[str] = "wrong_state"
    """The reason of a trial that fails it. It also tells what it looks at."""
    needs: ClassVar[Needs] = Needs()

    @property
    def probe(self) -> Probe | None:
        return None

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        """Say what is wrong, if anything. Raise TrialError("grader_error") if it cannot tell.

        Raise CrashError if that may be the agent's doing.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Sql(Expectation):
    """Expects a query on the final state to give certain rows."""

    database: str
    """A file of the state, or `postgres.NAME`."""
    sql: str
    equals: Any
    """A list of rows, a list of one row's or one column's values, or a single value."""

    @property
    def probe(self) -> Probe | None:
        return Probe("sql", self.sql) if self.database == postgres.NAME else None

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        if self.probe:
            result = self.probe.result(outcome)
        else:
            result = await in_thread(self._ask_sqlite, outcome.state)
        if result.get("is_syntax"):
            raise TrialError("grader_error", f"`{self.sql}` is not valid: {result['error']}")
        if "error" in result:
            raise CrashError(f"`{self.sql}` fails: {result['error']}")
        if self._are_right(result["rows"]):
            return None
        return f"`{self.sql}` gives {_shown(result['rows'])}, but should give {_shown(self.equals)}"

    def _ask_sqlite(self, state: EndState) -> dict[str, Any]:
        if not (path := state.after.database(self.database)):
            return {"error": f"there is no {self.database}"}
        try:
            return {"rows": storable(sqlite.query(path, self.database, self.sql))}
        except sqlite3.Error as error:
            of_the_query = (
                r"syntax error|incomplete input|unrecognized token|one statement|readonly"
            )
            return {"error": str(error), "is_syntax": bool(re.search(of_the_query, str(error)))}

    def _are_right(self, rows: list[list[Any]]) -> bool:
        wanted = self.equals if isinstance(self.equals, list) else [self.equals]
        if wanted and not all(isinstance(row, list) for row in wanted):
            is_one_row = len(rows) == 1 and len(rows[0]) > 1
            wanted = [wanted] if is_one_row else [[value] for value in wanted]
        ours, theirs = ([list(map(_comparable, row)) for row in each] for each in (rows, wanted))
        if re.search(r"\border\s+by\b[^()]*(\([^()]*\)[^()]*)*$", self.sql, re.IGNORECASE):
            return ours == theirs
        return sorted(ours) == sorted(theirs)


def storable(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """A query's rows as JSON."""

    def plain(value: Any) -> Any:
        if isinstance(value, Decimal):
            return int(value) if value.is_finite() and value % 1 == 0 else float(value)
        return cell(value) if isinstance(value, bytes) else str(value)

    plain_rows: list[list[Any]] = json.loads(json.dumps(rows, default=plain))
    return plain_rows


def _comparable(value: Any) -> str:
    """The value as text in which 7 equals "7" and true equals 1.

    YAML cannot show which of those the database holds.
    """

    def as_text(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: as_text(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(as_text, value))
        if isinstance(value, int | float):
            return str(int(value) if isinstance(value, int) else plain_number(value))
        return plain_text(value) if isinstance(value, str) else value

    return text_of(as_text(cell(value)))


def _shown(value: Any) -> str:
    return shorten(text_of(value), _SHOWN_CHARACTERS).replace("\n", " ")


@dataclass(frozen=True)
class File(Expectation):
    """Expects a file to exist or not, and optionally to contain or equal some text."""

    name: str
    exists: bool = True
    contains: tuple[str, ...] = ()
    equals: str | None = None

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        after = outcome.state.after
        if bool(after.entry(self.name)) != self.exists:
            return f"{self.name} {'is missing' if self.exists else 'should not exist'}"
        if not self.contains and self.equals is None:
            return None
        if not (path := await in_thread(after.file, self.name)):
            return f"{self.name} is not a plain file"
        text = await in_thread(path.read_text, "utf-8-sig", "replace")
        if self.equals is not None and text.rstrip("\n") != self.equals.rstrip("\n"):
            return f"{self.name} has {_shown(text)}, but should have {_shown(self.equals)}"
        lacking = [part for part in self.contains if part not in text]
        return f"{self.name} lacks {_shown(lacking[0])}; it has {_shown(text)}" if lacking else None


@dataclass(frozen=True)
class Script(Expectation):
    """Expects a shell command to pass in a new sandbox, on the state as it was captured."""

    line: str
    files: Mapping[str, bytes] = field(default_factory=dict)
    """They are in the folder that it starts in."""
    image: str | None = None

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs(sandbox=True, images=(self.image,) if self.image else ())

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        return script_fault(self.line, await self.run(outcome, grading))

    async def run(self, outcome: TrialOutcome, grading: Grading) -> Outcome:
        if sum(entry.size for entry in outcome.state.before.entries().values()) > MAX_BYTES:
            why = f"a script in a sandbox takes a state of up to {MAX_BYTES // 2**20} MB"
            raise TrialError("grader_error", f"{why}; use `where: host`")
        packed = await in_thread(outcome.state.after.archive)
        async with grading.fresh_sandbox(image=self.image) as sandbox:
            values = {"state": f"{sandbox.tmpdir}/state", "reply": f"{sandbox.tmpdir}/reply.txt"}
            unpack = ["sh", "-c", 'mkdir "$1" && cd "$1" && tar -xof -', "sh", values["state"]]
            files.require(await sandbox.run(Command(unpack, packed)), "copying the state")
            await files.overwrite(sandbox, self.files)
            await files.place_inputs(sandbox, {"reply.txt": outcome.reply.encode(errors="replace")})
            argv = ["sh", "-c", commands.SHELL, "sh", commands.with_variables(self.line, values)]
            seconds = grading.timeout or DEFAULT_SECONDS
            return await sandbox.run(Command(argv, timeout=seconds, env=commands.variables(values)))


@dataclass(frozen=True)
class HostScript(Expectation):
    """Expects a shell command to pass on this machine.

    It runs before teardown, so it can reach state that lies outside the trial's folder.
    """

    line: str

    @property
    def probe(self) -> Probe:
        return Probe("script", self.line)

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        return script_fault(self.line, self.outcome_of(outcome))

    def outcome_of(self, outcome: TrialOutcome) -> Outcome:
        result = self.probe.result(outcome)
        return Outcome(result["exit_code"], result["output"].encode(), b"", result["limit"])


def script_fault(line: str, ran: Outcome) -> str | None:
    if ran.ok:
        return None
    fault = f"`{shorten(line.strip(), 80)}` ended with {commands.failure_of(ran)}"
    if ran.exit_code in _CANNOT_RUN and not ran.limit:
        raise TrialError("grader_error", f"the script cannot judge: {fault}")
    output = ran.text[-_SEARCHED_CHARACTERS:]
    if (crash := _CRASH.search(output)) and not ran.limit:
        exception = crash["python"] or crash["node"]
        if exception != "AssertionError":
            # An unknown name may also be in code that the agent wrote, which lies in the state.
            is_typo = exception in ("NameError", "ReferenceError")
            raise CrashError(fault, is_own_bug=is_typo and f"/{direct.FOLDER}/" not in crash[0])
    return fault


@dataclass(frozen=True)
class Says(Expectation):
    """Some reply to the user has the phrase, and no later one takes it back."""

    phrase: str

    reason = "wrong_answer"

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        earlier = map(without_thinking, outcome.state.evidence.replies)
        for reply in reversed([*earlier, *outcome.reply.split(BETWEEN_REPLIES)]):
            if mentions(reply, self.phrase):
                return None
            if takes_back_phrase(reply, self.phrase):
                return f"a reply denies {_shown(self.phrase)}"
        return f"no reply says {_shown(self.phrase)}"


@dataclass(frozen=True)
class Answer(Expectation):
    """The last reply passes a grader of plain questions."""

    answer: str
    grader: Grader

    reason = "wrong_answer"

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        grade = await AnyReply(self.grader).grade(Work(outcome.reply), grading)
        given = f", not {_shown(grade.extracted)}" if grade.extracted else ""
        return None if grade.passed else f"the answer should be {_shown(self.answer)}{given}"


@dataclass(frozen=True)
class Judged(Expectation):
    """A model reads the conversation and the changes to the state. It is not shown the calls."""

    prompt: str
    rubric: str

    reason = "wrong_answer"
    needs = Needs(judge=True)

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        replies = list(map(without_thinking, outcome.state.evidence.replies)) or [outcome.reply]
        if not (outcome.changes or "".join(replies).strip()):
            return "the agent said nothing and changed nothing"
        # As JSON, no reply can pass itself off as the list of changes.
        shown = {"replies": replies, "changes that were really made": outcome.changes.splitlines()}
        if later := outcome.state.evidence.messages[1:]:
            shown = {"what the user said after each reply": later, **shown}
        work = Work(json.dumps(shown, ensure_ascii=False))
        grade = await Judge(self.prompt, None, self.rubric).grade(work, grading)
        return None if grade.passed else f"the judge says: {grade.detail}"


@dataclass(frozen=True)
class Calls(Expectation):
    """Expects a tool to be called between `least` and `most` times.

    A call that failed does not count towards `least`, but the try counts towards `most`.
    """

    tool: str
    """A name or a pattern."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """A call counts if it has these, among any others."""
    least: int = 1
    most: int | None = None

    reason = "wrong_calls"

    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        made = [call for call in outcome.state.evidence.calls if self._counts(call)]
        name = self.tool + (f" with {_shown(self.arguments)}" if self.arguments else "")
        if self.most is not None and len(made) > self.most:
            limit = f"at most {self.most} times" if self.most else "never"
            return f"{name} should be called {limit}, but there were {len(made)} such calls"
        worked = sum(not call["error"] for call in made)
        return f"{name} was called {worked} times without error" if worked < self.least else None

    def _counts(self, call: Mapping[str, Any]) -> bool:
        given = call["arguments"] if isinstance(call["arguments"], dict) else {}
        return fnmatchcase(call["tool"], self.tool) and all(
            name in given and _comparable(given[name]) == _comparable(value)
            for name, value in self.arguments.items()
        )


def right_reply(expect: Sequence[Expectation]) -> str:
    phrases = [each.phrase for each in expect if isinstance(each, Says)]
    answers = [f"Answer: {each.answer}" for each in expect if isinstance(each, Answer)]
    return "\n\n".join([*phrases, *answers]) or "Done."
