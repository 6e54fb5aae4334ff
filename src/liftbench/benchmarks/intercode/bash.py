"""InterCode's Bash tasks, judged by what the commands print and the files that they change."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from shlex import quote

from liftbench.benchmarks.intercode.shared import (
    MAKERS,
    NO_FEEDBACK,
    SOURCE,
    HandedIn,
    grade_of,
    handed_in,
    reader,
)
from liftbench.core.errors import TrialError
from liftbench.core.grading import Grade, Grader, Grading, Work
from liftbench.core.sandbox import Command, Outcome
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.tasks import Benchmark, Card, machines
from liftbench.tasks.machines import MachineOptions
from liftbench.tasks.programming import fenced
from liftbench.tasks.rows import Row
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


@dataclass(frozen=True)
class SameEffect(Grader):
    """Scores the agent's commands by how closely their output and changes match the reference's."""

    commands: str

    async def grade(self, work: Work, grading: Grading) -> Grade:
        if not (commands := handed_in(work.reply)):
            return Grade(False, "no_answer")
        wanted, wanted_changes = await _effect(self.commands, grading)
        if wanted.limit or wanted_changes is None:
            raise TrialError("broken_task", f"the reference broke off: {wanted.limit or 'git'}")
        given, changes = await _effect(commands, grading)
        if changes is None:
            return grade_of(0, commands, "the commands broke the machine")
        output = "Command timed out" if given.limit == "timeout" else given.text
        parts = bash_parts(changes, wanted_changes, output, wanted.text)
        detail = ", ".join(f"{part} {points:g} of 0.33" for part, points in parts.items())
        return grade_of(round(0.01 + sum(parts.values()), 2), commands, detail)


async def _effect(commands: str, grading: Grading) -> tuple[Outcome, dict[str, str] | None]:
    # The commands go to stdin, since an argument may be neither long nor hold a zero byte.
    argv = ["bash", "-c", 'exec bash -c "$(cat)" </dev/null 2>&1']
    seconds = grading.timeout or _BASH_SECONDS
    async with grading.fresh_sandbox() as sandbox:
        outcome = await sandbox.run(Command(argv, commands.encode(errors="replace"), seconds))
        listed = await sandbox.run(Command(["bash", "-c", _CHANGES], timeout=_BASH_SECONDS))
    fields = listed.stdout.decode(errors="replace").split("\0")
    return outcome, dict(zip(fields[::2], fields[1::2], strict=False)) if listed.ok else None


def similarity(first: str, second: str) -> float:
    """The cosine similarity of two texts' TF-IDF vectors."""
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


def _file_system(row: Row) -> str:
    if not (found := re.search(r"fs_\d+", row.raw("file").name)):
        raise row.error("the file's name must say which file system it is for: nl2bash_fs_N.json")
    return found[0]


def _bash_name(row: Row) -> str:
    return f"intercode_{_file_system(row)}_{row.raw('number')}"


def _commands(row: Row) -> str:
    return ";".join(row.texts("gold")) if isinstance(row.raw("gold"), list) else row.text("gold")


def _bash_task(row: Row, options: MachineOptions) -> Task:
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


BASH = Benchmark(
    name="intercode",
    summary="InterCode's 200 Bash tasks, judged by output and changed files",
    dataset=SOURCE,
    columns=("query", "gold"),
    read=reader("nl2bash_fs_*.json", "data/nl2bash"),
    to_task=_bash_task,
    options=MachineOptions,
    has_broken_tasks=True,
    filters={"category": lambda row: ["bash", _file_system(row)]},
    screen=machines.setting_aside(
        _bash_name,
        lambda row: "needs the network" if _ASKS_THE_NETWORK.search(_commands(row)) else None,
    ),
    card=Card(
        makers=f"{MAKERS}; the commands are from NL2Bash",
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
            NO_FEEDBACK,
            "The commands that the agent hands in are run on a fresh copy. The makers compare "
            "the agent's own container and the output of its last command.",
            "Commands run as written. The makers wrap them in double quotes, which breaks some.",
            "As with the makers, many references print nothing and change nothing that git sees, "
            "so any silent command passes those. An empty answer never does here.",
        ),
    ),
)
