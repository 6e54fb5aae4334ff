"""AgentBench's operating system environment, and how both environments read an answer."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import regex

from liftbench.core.errors import TrialError, UsageError
from liftbench.core.grading import Grade, Grader, Grading, ReferenceCheck, Work
from liftbench.core.sandbox import Command, Sandbox
from liftbench.core.task import Task
from liftbench.core.text import shorten
from liftbench.core.tool import Tool
from liftbench.core.workspace import Workspace
from liftbench.core.world import TrialContext, World
from liftbench.graders.answers import InReplyOrFile
from liftbench.replies.thinking import without_thinking
from liftbench.sandboxes import files
from liftbench.sandboxes.terminal import with_drained_output
from liftbench.tasks import Benchmark, Card, machines
from liftbench.tasks.rows import Record, Row, read_records
from liftbench.worlds.files import ANSWER_FILE, AnswerFile

_SECONDS = 120.0
_MAX_ARGUMENT_BYTES = 100_000  # Linux takes 128 KB.
_LABEL = re.compile(r"^[ \t>#*_]*(?:final )?answer[*_]*:(?:\*\*|__)?", re.IGNORECASE | re.MULTILINE)
_WRAPPED = re.compile(r"```\w*\n(.*)\n```|`([^`]*)`|\*\*(.*)\*\*", re.DOTALL)

Script = tuple[str, ...]
"""The start of a command line, to which the answer and the earlier checks' outputs are added."""
SOURCE = "github:THUDM/AgentBench@578c5e9f706fc2dd96188ca6c8cf9095ca0c6528"
MAKERS = "Liu et al., Tsinghua University"
_COLUMNS = ("description", "evaluation")
_USUAL = "python3 python3-pip git vim curl wget unzip zip tree"
_PACKAGES = {"default": _USUAL, "packages": f"{_USUAL} npm", "ubuntu": ""}
_INSTALLS = re.compile(r"\bapt(-get)? +(-\S+ +)*(install|update)\b")
_HOW = f"""\
This is about the Linux machine that your shell is on. If you are asked to do something, do it \
there. If you are asked a question, end your reply with the bare answer, such as one number, as: \
Answer: <answer>
You may write the answer to /{ANSWER_FILE} instead."""


def stated(reply: str) -> str:
    """What follows the last `Answer:`, or else all of it, without Markdown around it."""
    *before, text = _LABEL.split(reply.replace("\r\n", "\n"))
    text = text.strip()
    if before and "**" not in text[:-2]:  # All of the line was bold.
        text = text.removesuffix("**")
    found = _WRAPPED.fullmatch(text)
    return found[found.lastindex or 0].strip() if found else text


def answer_verdict(passed: bool, answer: str, detail: str | None = None) -> Grade:
    reason = None if passed else "wrong_answer"
    return Grade(passed, reason, shorten(answer, 2000) or None, None if passed else detail)


@dataclass(frozen=True)
class Answered(InReplyOrFile):
    """Grades the answer in the reply or the file, and opens a sandbox only to check the reference.

    That shows whether the task's set-up fails, which makes it a broken task.
    """

    async def try_reference(self, reference: str, grading: Grading) -> ReferenceCheck:
        async with grading.fresh_sandbox():
            return await super().try_reference(reference, grading)


@dataclass(frozen=True)
class Matches(Grader):
    """Passes if the stated answer equals `wanted`, or matches it as a regex."""

    wanted: str
    is_pattern: bool = False

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (answer := stated(work.reply)):
            return Grade(False, "no_answer")
        if not self.is_pattern:
            return answer_verdict(answer == self.wanted, answer)
        try:
            return answer_verdict(bool(regex.search(self.wanted, answer, timeout=5)), answer)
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
        return answer_verdict(fault is None, answer, fault)


@dataclass(frozen=True)
class CheckedMachine(World):
    """A world that runs the task's checks in the agent's own sandbox, as they need it live."""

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
        fault = None
        if answer or not self.grader.is_question:
            fault = await self._fault(sandbox, answer, trial.timeout or _SECONDS)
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


def _read(path: Path) -> Iterator[Record]:
    """Yields the rows, each with its task's name and the folders that may hold its scripts.

    The scripts of data/N/*.json are in scripts/N, and those of data/dev.json in scripts/dev.
    """
    folder = machines.within(path, "data/os_interaction/data", "data")
    paths = sorted(folder.glob("*/*.json")) if path.is_dir() else [path]
    if not paths:
        raise UsageError(f"{folder}: there is no N/NAME.json; name data/os_interaction or a file")
    for each in paths:
        group, data, stem = each.stem, each.parent, each.stem
        if data.name.isdigit():
            group, data, stem = data.name, data.parent, f"{data.name}_{stem}"
        folders = [data.parent / "scripts" / group, each.parent]
        for number, (place, row) in enumerate(read_records(each, _COLUMNS)):
            more = {"name": f"agentbench_os_{stem}_{number}", "folders": folders}
            yield place, {**row, **more} if isinstance(row, dict) and row else row


def _script(row: Row, given: Any) -> Script:
    given = {"code": given} if isinstance(given, str) else given
    if not (isinstance(given, dict) and isinstance(given.get("file", given.get("code")), str)):
        raise row.error("a script must be text, or have 'code' or 'file'")
    if (name := given.get("file")) and (Path(name).is_absolute() or ".." in Path(name).parts):
        raise row.error(f"the script {name} is outside the scripts' folder")
    code = machines.beside(row, row.raw("folders"), name) if name else given.get("code", "")
    if (language := given.get("language", "bash")) not in ("bash", "python"):
        raise row.error(f"a script must be in bash or python, not {language}")
    return ("bash", "-c", code, "--") if language == "bash" else ("python3", "-c", code)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _part(row: Row, column: str) -> dict[str, Any]:
    """The object in a column, or an empty one if it holds anything else.

    Two real rows have a list as `create`, which the makers ignore too.
    """
    value = row.values.get(column)
    return value if isinstance(value, dict) else {}


def _flaw(row: Row) -> str | None:
    if (start := row.values.get("start")) and not _script(row, start)[2].rstrip().endswith("&"):
        return "needs one shell that keeps its variables, folder and user between commands"
    scripts = f"{_part(row, 'create')} {_part(row, 'evaluation')}".replace("\\n", " ")
    return "needs the network" if _INSTALLS.search(scripts) else None


def _matching(row: Row, match: Any) -> tuple[Grader, str | None]:
    match = match if isinstance(match, dict) else {"answer": match}
    if isinstance(wanted := match.get("answer"), str):
        return Answered(Matches(wanted)), f"Answer: {wanted}"
    try:
        return Answered(Matches(regex.compile(match["regex"]).pattern, True)), None
    except (KeyError, TypeError, regex.error):
        raise row.error("'match' must be text, or have 'answer' or a valid 'regex'") from None


def _grader(row: Row) -> tuple[Grader, str | None]:
    """Return the grader and the reference. Among the row's checks, null stands for its example."""
    evaluation = _part(row, "evaluation")
    if "match" in evaluation:
        return _matching(row, evaluation["match"])
    if not evaluation.get("check"):
        raise row.error("'evaluation' needs 'match' or 'check'")
    listed, given = _listed(evaluation["check"]), evaluation.get("example")
    example = _script(row, given) if given or None in listed else ()
    checks = tuple(example if each is None else _script(row, each) for each in listed)
    return PassesChecks(checks, example, None in listed), example[2] if example else None


def _task(row: Row, options: machines.MachineOptions) -> Task:
    create = _part(row, "create")
    if (packages := _PACKAGES.get(str(create.get("local", "default")))) is None:
        raise row.error(f"'local' must be one of {', '.join(_PACKAGES)}")
    scripts = [*_listed(create.get("init") or []), *_listed(row.values.get("start") or [])]
    # What a script leaves running must be able to go on writing.
    lines = (shlex.join(with_drained_output(_script(row, each))) for each in scripts)
    stack = machines.machine(options.image, packages if options.install else "")
    grader, reference = _grader(row)
    prompt = f"{row.text('description').strip()}\n\n{_HOW}"
    workspace = Workspace(setup_commands=tuple(lines), stack=stack)
    world = CheckedMachine(grader) if isinstance(grader, PassesChecks) else AnswerFile()
    return Task(row.text("name"), prompt, grader, reference, world).with_workspace(workspace)


OS = Benchmark(
    name="agentbench",
    summary="AgentBench's 144 questions and chores on a Linux machine",
    dataset=f"{SOURCE}/data/os_interaction",
    columns=_COLUMNS,
    read=_read,
    to_task=_task,
    options=machines.MachineOptions,
    has_broken_tasks=True,
    filters={"category": lambda row: "os"},
    screen=machines.setting_aside(lambda row: row.text("name"), _flaw),
    card=Card(
        makers=MAKERS,
        size="144. Four need one lasting shell and three the network, and are set aside",
        metric="Success rate: the answer matches, or the task's check scripts all succeed",
        licence="Apache-2.0",
        checked="On the 26 real dev rows and a sample of 60 others, with Debian standing in for "
        "Ubuntu: 84 references pass and doing nothing passes none. Two are set aside: one's "
        "set-up fails, and the other's check cannot read the size 8.0K",
        needs=("Docker",),
        departures=(
            "The agent has its own shell tool and the experiment's limits, in place of one "
            "lasting shell with output cut at 800 characters and 8 rounds.",
            "As with the makers, checks run in the agent's container, where it is root.",
            "Of AgentBench's eight environments, only this and `agentbench-db` are here.",
        ),
    ),
)
