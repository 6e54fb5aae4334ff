"""AgentBench's operating system environment, by Liu et al. (Tsinghua)."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import regex

from liftbench.benchmarks.agentbench.graders import (
    Answered,
    CheckedMachine,
    Matches,
    PassesChecks,
    Script,
)
from liftbench.core.errors import UsageError
from liftbench.core.grading import Grader
from liftbench.core.task import Task
from liftbench.core.workspace import Workspace
from liftbench.sandboxes.terminal import with_drained_output
from liftbench.tasks import Benchmark, Card, machines
from liftbench.tasks.rows import Record, Row, read_records
from liftbench.worlds.files import ANSWER_FILE, AnswerFile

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


def _read(path: Path) -> Iterator[Record]:
    """The scripts of data/N/*.json are in scripts/N, and those of data/dev.json in scripts/dev."""
    folder = machines.within(path, "data/os_interaction/data", "data")
    paths = sorted(folder.glob("*/*.json")) if path.is_dir() else [path]
    if not paths:
        raise UsageError(f"{folder}: there is no N/NAME.json; name data/os_interaction or a file")
    for each in paths:
        is_grouped = each.parent.name.isdigit()
        group, data = (
            (each.parent.name, each.parent.parent) if is_grouped else (each.stem, each.parent)
        )
        stem = f"{group}_{each.stem}" if is_grouped else each.stem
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
    """Two real rows have a list as `create`, which the makers pass over too."""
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


def _task(row: Row, options: machines.Machine) -> Task:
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
    options=machines.Machine,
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
