"""Terminal-Bench 1: turns a folder into a task, and reads its tests' output."""

import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import BaseModel, Field, RootModel

from liftbench.benchmarks.task_folders import compose
from liftbench.benchmarks.task_folders.reading import (
    FolderSettings,
    Seconds,
    TaskFolder,
    UnusableError,
    checked,
    lacking,
)
from liftbench.benchmarks.task_folders.verifier import (
    Evidence,
    FolderGrader,
    Script,
    folder_task,
    read_log,
)
from liftbench.core.grading import Grade
from liftbench.core.sandbox import Command
from liftbench.core.stack import ROOT, Service, StackSandbox
from liftbench.core.task import Task

_FILE, _TESTS = "task.yaml", "run-tests.sh"
_CLIENT = "t-bench-client"
_VARIABLES = {
    "T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME": _CLIENT,
    "T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME": "tb__client",
    "T_BENCH_TASK_DOCKER_NAME_PREFIX": "tb",
    "T_BENCH_TEST_DIR": "/tests",
    "T_BENCH_CONTAINER_LOGS_PATH": "/logs",
    "T_BENCH_CONTAINER_AGENT_LOGS_PATH": "/agent-logs",
    "T_BENCH_TASK_LOGS_PATH": f"{compose.LOG_MOUNT}/logs",
    "T_BENCH_TASK_AGENT_LOGS_PATH": f"{compose.LOG_MOUNT}/agent-logs",
}
# The makers type into tmux, whose shell has read the profile and .bashrc.
_AS_TYPED = ("bash", "-lic")
_SUMMARY = re.compile(r"=\s*short test summary info\s*=", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_STATUSES = {"PASSED": 1, "XFAIL": 1, "SKIPPED": 1, "FAILED": 0, "XPASS": 0, "ERROR": 0}


class _TaskFile(BaseModel):
    instruction: str = Field(pattern=r"\S")
    difficulty: str = "unknown"
    category: str = "software_engineering"
    tags: list[str] = []
    parser_name: str = "pytest"
    max_agent_timeout_sec: Seconds = 360
    max_test_timeout_sec: Seconds = 60
    run_tests_in_same_shell: bool = False


class _Typed(BaseModel):
    command: str
    append_enter: bool = True


def read(task: TaskFolder, options: FolderSettings) -> tuple[Task, dict[str, Any]]:
    """Return the task and its metadata."""
    file = checked(_TaskFile, task.yaml(_FILE), _FILE)
    if file.parser_name not in PARSERS:
        raise lacking(_FILE, f"the parser {file.parser_name}")
    if file.run_tests_in_same_shell:
        raise lacking(_FILE, "run_tests_in_same_shell, as an agent has no lasting shell")
    task.script(_TESTS)
    services = compose.Compose(task, task.path, _VARIABLES)
    clients = [n for n, each in services.file.services.items() if each.container_name == _CLIENT]
    if len(clients) != 1:
        raise UnusableError(f"{compose.FILE}: one service must have the client's container_name")
    stack = services.stack(clients[0], Service(), online=True)
    stack = replace(
        stack, online=stack.online and options.agent_network, open_folders=("/logs", "/agent-logs")
    )
    files = [(task.tree(_TESTS), f"/tests/{_TESTS}")]
    files += [(task.tree("tests"), "/tests")] if task.has("tests") else []
    seconds = file.max_test_timeout_sec * options.timeout_multiplier
    tests = Script((*_AS_TYPED, f"bash /tests/{_TESTS}"), tuple(files), user=ROOT, seconds=seconds)
    reference, solution = _solution(task)
    grader = ParsedTests(tests, solution, stack.starts_online, file.parser_name)
    made = folder_task(task.path.name, file.instruction, grader, stack)
    seconds = file.max_agent_timeout_sec * options.timeout_multiplier
    return replace(made, reference=reference, timeout_seconds=seconds), file.model_dump()


def _solution(task: TaskFolder) -> tuple[str | None, Script | None]:
    if task.has("solution.sh"):
        files = ((task.tree("solution.sh"), "/oracle/solution.sh"),)
        return task.script("solution.sh"), Script((*_AS_TYPED, "bash /oracle/solution.sh"), files)
    if not task.has("solution.yaml"):
        return None, None
    typed = checked(RootModel[list[_Typed]], task.yaml("solution.yaml"), "solution.yaml").root
    if any(
        not each.append_enter or re.fullmatch(r"[CM]-\w|Escape", each.command) for each in typed
    ):
        task.notes.append("the solution presses keys in a terminal, so `reference` cannot run it")
        return None, None
    lines = "\n".join(each.command for each in typed)
    return lines, Script((*_AS_TYPED, lines))


def _pytest(log: str) -> dict[str, float]:
    """Each test's score from pytest's summary, by its name without the file. The last line wins."""
    results: dict[str, float] = {}
    summary = _SUMMARY.search(log)
    for line in log[summary.end() :].splitlines() if summary else ():
        words = (line.rsplit(" - ", 1)[0] if line.startswith("FAILED") else line).split(maxsplit=1)
        name = words[1].strip().split("::", 1)[-1] if len(words) == 2 else ""
        if name and (status := words[0].strip(":")) in _STATUSES:
            results[name] = _STATUSES[status]
    return results


def _between_marks(name: str, success: str, log: str) -> dict[str, float]:
    start, end = f"{name} results starts here", f"{name} results ends here"
    if start not in log or end not in log:
        return {}
    return {"tests": log.split(start, 1)[1].rsplit(end, 1)[0].strip() == success}


PARSERS: dict[str, Callable[[str], dict[str, float]]] = {
    "pytest": _pytest,
    "swebench": partial(_between_marks, "SWEBench", "PASSED"),
    "sweperf": partial(_between_marks, "SWE-Perf", "PASSED"),
    "mlebench": partial(_between_marks, "MLEBench", "ALL TESTS PASSED"),
}


@dataclass(frozen=True)
class ParsedTests(FolderGrader):
    """Passes if every test passed, as Terminal-Bench's parser reads the tests' log."""

    parser: str = "pytest"

    async def run_tests(self, sandbox: StackSandbox, seconds: float) -> Evidence:
        tests, path = self.tests, f"/dev/shm/.{secrets.token_hex(12)}"
        await tests.place(sandbox)
        argv = ["sh", "-c", f'exec "$@" </dev/null >{path} 2>&1', "sh", *tests.argv]
        outcome = await sandbox.run_as(tests.user, Command(argv, b"", seconds, dict(tests.env)))
        await sandbox.end_processes()
        log = _COLOUR.sub("", await read_log(sandbox, path) or outcome.text)
        if outcome.limit == "timeout":
            return Evidence(tests.digest, log, {}, f"stopped after {seconds:g} s", timed_out=True)
        results = PARSERS[self.parser](log)
        return Evidence(tests.digest, log, results, None if results else "the log has no results")

    def judge(self, results: Mapping[str, float]) -> Grade:
        passed, tally = all(results.values()), f"{sum(results.values()):g} of {len(results)} tests"
        return Grade(passed, None if passed else "tests_failed", extracted=tally)
