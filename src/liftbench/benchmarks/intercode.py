"""InterCode's Bash, SQL and Python environments, by Yang et al. (Princeton).

An answer and the reference are each run on a fresh copy, and compared for the makers' reward.
"""

import ast
import math
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from shlex import quote

from sortedcontainers import SortedList

from liftbench.core.errors import TrialError, UsageError
from liftbench.core.grading import Grade, Grader, Grading, ReferenceCheck, Work
from liftbench.core.sandbox import Command, Outcome
from liftbench.core.task import Task
from liftbench.core.text import shorten
from liftbench.core.workspace import Workspace
from liftbench.graders.answers import InReplyOrFile
from liftbench.graders.programs.functions import Asserts, is_assertion
from liftbench.replies.code_blocks import programs
from liftbench.tasks import Benchmark, Card, machines
from liftbench.tasks.machines import DatabaseMachine, Machine
from liftbench.tasks.programming import fenced, one_file_task
from liftbench.tasks.rows import Record, Row, read_records
from liftbench.worlds import database
from liftbench.worlds.files import ANSWER_FILE, AnswerFile

_BASH_SECONDS = 60.0
# The makers hash the other paths with md5deep, which their image lacks, so those always agree.
_CHANGES = r"""git status --porcelain --no-renames -z | while IFS= read -rd '' entry; do
  path=${entry:3} state=${entry:0:2} sum=
  [[ $path == *.* && -f $path ]] && sum=$(md5sum <"$path")
  printf '%s\0' "${state// } $path" "$sum"
done; exit "${PIPESTATUS[0]}" """
_WORD = re.compile(r"\b\w\w+\b")
_RARE = 1 + math.log(3 / 2)  # The smoothed weight of a word that only one of two texts has.
_SOURCE = "github:princeton-nlp/intercode@c3e46d827cfc9d4c704ec078f7abf9f41e3191d8"
_MAKERS = "Yang, Prabhakar, Narasimhan and Yao, Princeton"
_NO_FEEDBACK = (
    "The agent is not told its reward. The makers' agents see it after each of 10 turns and stop "
    "at 1, so published rates are higher."
)
_PROGRAMS = (
    "python3 psmisc bsdmainutils cron imagemagick dnsutils git tree net-tools iputils-ping curl "
    "cpio jq"
)
_UNWATCHED = "bin boot dev etc home lib media opt proc root run sbin srv sys usr var .dockerenv"
_COMMIT = f"""cd / && printf '%s\\n' {_UNWATCHED} /sandbox >.gitignore && git init -q && git add -A &&
git -c user.name=intercode -c user.email=intercode@example.org commit -qm start"""
_ASKS_THE_NETWORK = re.compile(r"(^|[|;&(`])\s*(curl|wget|dig|ping)\s")
_BASH_PROMPT = f"""\
{{query}}

Find the Bash commands that do this on the Linux machine that your shell is on. Try out whatever \
you like. Then give the commands in the last code block of your reply, or in /{ANSWER_FILE}. They \
will be run from / on a fresh copy of the machine, and judged by what they print and the files \
that they change."""
_SQL_PROMPT = f"""\
{{query}}

{{database}} Look at the tables and try out whatever you like. Then give one SQL query whose \
result answers the question, in the last code block of your reply or in {ANSWER_FILE}. It will be \
run on a fresh copy of the database."""


def _handed_in(reply: str) -> str:
    blocks = programs(reply)
    return textwrap.dedent(blocks[-1].code if blocks else reply).replace("\r\n", "\n").strip()


def _graded(reward: float, answer: str, detail: str) -> Grade:
    if reward == 1:
        return Grade(True, extracted=shorten(answer, 2000))
    return Grade(False, "wrong_answer", shorten(answer, 2000), detail, score=max(reward, 0.0))


@dataclass(frozen=True)
class HandedIn(InReplyOrFile):
    """Grades the agent's commands or query by whether they give what the reference's give."""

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


def _reader(name: str, *folders: str) -> Callable[[Path], Iterator[Record]]:
    def read(path: Path) -> Iterator[Record]:
        folder = machines.within(path, *folders)
        found = sorted([*folder.glob(name), *folder.glob(f"{name}.gz")])
        if not (paths := found if path.is_dir() else [path]):
            raise UsageError(f"{folder}: there is no {name}")
        for each in paths:
            for number, (place, row) in enumerate(read_records(each, ("query", "gold"))):
                is_row = isinstance(row, dict) and any(row.values())
                yield place, {**row, "file": each, "number": number} if is_row else row

    return read


def _file_system(row: Row) -> str:
    if not (found := re.search(r"fs_\d+", row.raw("file").name)):
        raise row.error("the file's name must say which file system it is for: nl2bash_fs_N.json")
    return found[0]


def _bash_name(row: Row) -> str:
    return f"intercode_{_file_system(row)}_{row.raw('number')}"


def _commands(row: Row) -> str:
    return ";".join(row.texts("gold")) if isinstance(row.raw("gold"), list) else row.text("gold")


def _bash_task(row: Row, options: Machine) -> Task:
    here, system = row.raw("file").parent, _file_system(row)
    name = f"setup_nl2b_{system}.sh"
    script = machines.beside(row, [here, here.parent.parent / "docker/bash_scripts"], name)
    stack = machines.machine(
        options.image,
        _PROGRAMS if options.install else "",
        f"cd / && printf %s {quote(script)} >{name} && chmod +x {name} && "
        f"file_system_version={system[3:]} ./{name}",
        _COMMIT,
    )
    return Task(
        _bash_name(row),
        _BASH_PROMPT.format(query=row.text("query").strip()),
        HandedIn(SameEffect(_commands(row))),
        fenced(_commands(row), "bash"),
        AnswerFile(workspace=Workspace(stack=stack)),
    )


@lru_cache(maxsize=1)
def _databases(dump: str) -> dict[str, bytes]:
    parts = re.split(r"(?m)^(?=CREATE DATABASE\b)", dump)[1:]
    lenient = "SET foreign_key_checks=0, sql_mode='NO_AUTO_VALUE_ON_ZERO';\n"
    named = ((re.match(r"[^`\n]*`([^`]+)`", part), part) for part in parts)
    return {name[1].lower(): (lenient + part).encode() for name, part in named if name}


def _sql_task(row: Row, options: DatabaseMachine) -> Task:
    name, gold = row.text("db").strip().lower(), row.text("gold")
    dump = machines.beside(row, [row.raw("file").parent], "ic_spider_dbs.sql")
    if not (tables := _databases(dump).get(name)):
        raise row.error(f"ic_spider_dbs.sql has no database `{name}`")
    how = machines.HAS_DATABASE.format(quote(name))
    return Task(
        f"intercode_sql_{row.index}",
        _SQL_PROMPT.format(query=row.text("query").strip(), database=how),
        HandedIn(SameRows(name, gold)),
        fenced(gold, "sql"),
        AnswerFile(workspace=machines.database(options, tables, fold_names=True)),
    )


def _signatures(row: Row, tests: str) -> str:
    """The signatures of the reference's functions that the tests call, and of the records they make."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Many have a regex with a bad escape.
            defined = ast.parse(row.text("gold")).body
    except (SyntaxError, ValueError) as error:
        raise row.error(f"'gold' is not Python: {error}") from None
    called, shown = set(re.findall(r"(\w+)\s*\(", tests)), []
    for each in defined:
        if isinstance(each, ast.FunctionDef) and each.name in called:
            shown.append(f"def {each.name}({ast.unparse(each.args)}): ...")
        elif isinstance(each, ast.ClassDef) and each.name in called:
            each.body = [part for part in each.body if getattr(part, "name", "") == "__init__"]
            shown.append(ast.unparse(each))
    return "\n".join(shown)


def _python_task(row: Row) -> Task:
    tests = tuple(line.strip() for line in row.texts("tests"))
    if not (tests and all(map(is_assertion, tests))):
        raise row.error("'tests' must hold assert statements")
    set_up = row.optional_text("test_setup_code")
    if not (signatures := _signatures(row, "\n".join([set_up, *tests]))):
        raise row.error("'tests' call no function that 'gold' defines")
    return one_file_task(
        f"intercode_python_{row.text('task_id').strip()}",
        f"{row.text('query').strip()}\n\nDefine these, which hidden tests will call:\n\n{fenced(signatures)}",
        ShareOfAsserts(tests, "", set_up),
        row.text("gold"),
    )


BASH = Benchmark(
    name="intercode",
    summary="InterCode's 200 Bash tasks, judged by output and changed files",
    dataset=_SOURCE,
    columns=("query", "gold"),
    read=_reader("nl2bash_fs_*.json", "data/nl2bash"),
    to_task=_bash_task,
    options=Machine,
    has_broken_tasks=True,
    filters={"category": lambda row: ["bash", _file_system(row)]},
    screen=machines.setting_aside(
        _bash_name,
        lambda row: "needs the network" if _ASKS_THE_NETWORK.search(_commands(row)) else None,
    ),
    card=Card(
        makers=f"{_MAKERS}; the commands are from NL2Bash",
        size="200 on four file systems, `fs_1` to `fs_4`. Four need the network and are set aside",
        metric="The makers' reward: 0.01, and up to 0.33 each for changing the same paths as the "
        "reference, for the new files' contents, and for the TF-IDF similarity of the output. A "
        "pass is 1",
        licence="MIT",
        checked="On all real rows, with Debian standing in for Ubuntu: 191 references pass and no "
        "empty answer does. Besides those for the network, five are set aside: four print what "
        "changes between runs, such as the date, and one searches the whole machine for too long",
        needs=("Docker",),
        departures=(
            _NO_FEEDBACK,
            "The commands that the agent hands in are run on a fresh copy. The makers compare "
            "the agent's own container and the output of its last command.",
            "Commands run as written. The makers wrap them in double quotes, which breaks some.",
            "As with the makers, many references print nothing and change nothing that git sees, "
            "so any silent command passes those. An empty answer never does here.",
        ),
    ),
)
SQL = Benchmark(
    name="intercode-sql",
    summary="InterCode's 1,034 Spider questions, on a live MariaDB server",
    dataset=f"{_SOURCE}/data/sql/spider",
    columns=("query", "gold", "db"),
    read=_reader("ic_spider_dev.json", "data/sql/spider"),
    to_task=_sql_task,
    options=DatabaseMachine,
    has_broken_tasks=True,
    filters={"difficulty": "hardness", "category": "db"},
    card=Card(
        makers=f"{_MAKERS}; the questions are from Yale's Spider",
        size="1,034 on 20 databases",
        metric="The makers' reward: intersection over union with the reference's rows, times "
        "Kendall's tau for their order. A pass is 1",
        licence="MIT; Spider is CC BY-SA 4.0",
        checked="On all real rows: 1,028 references pass and no empty answer does. The other 6 "
        "have syntax errors, and are set aside. The reward agrees with the makers' code on 499 of "
        "500 random cases; the other differs by 0.01 in rounding",
        needs=("Docker",),
        departures=(
            _NO_FEEDBACK,
            f"{machines.ON_MARIADB} It holds only the task's database.",
            "The query that the agent hands in is run on a fresh copy, in place of its last one.",
            "A reward below 0, which a reversed order earns, counts as 0.",
        ),
    ),
)
PYTHON = Benchmark(
    name="intercode-python",
    summary="InterCode's 974 MBPP problems, with hidden tests and partial credit",
    dataset=f"{_SOURCE}/data/python/mbpp",
    columns=("query", "gold", "tests"),
    read=_reader("ic_mbpp.json", "data/python/mbpp"),
    to_task=_python_task,
    card=Card(
        makers=f"{_MAKERS}; the problems are from Google's MBPP",
        size="974",
        metric="The makers' reward: the share of tests that pass. A pass is 1",
        licence="MIT; MBPP is CC BY 4.0",
        checked="On all real rows: each reference passes and no empty answer does",
        needs=("a sandbox",),
        departures=(
            _NO_FEEDBACK,
            "The prompt gives the function's name and parameters. The makers give neither, and "
            "rename the agent's function.",
            "The agent has a shell with Python, in place of one lasting interpreter.",
        ),
    ),
)
