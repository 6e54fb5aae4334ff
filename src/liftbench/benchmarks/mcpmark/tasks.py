"""MCPMark's filesystem and Postgres tasks. Each is graded by its own verify.py."""

import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from hashlib import file_digest
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from liftbench.benchmarks.mcpmark import fixtures
from liftbench.core.errors import UsageError, missing_extra
from liftbench.core.fingerprint import digest
from liftbench.core.grading import Grader, Grading
from liftbench.core.reading import read_bytes, read_text
from liftbench.core.task import Task
from liftbench.core.world import World, WorldCheck
from liftbench.state.expectations import HostScript, Script, TrialOutcome, script_fault
from liftbench.state.fixture import Fixture
from liftbench.state.reference import Reference
from liftbench.state.tasks import state_task
from liftbench.state.world import Start, State
from liftbench.tasks import Benchmark, Card, Options
from liftbench.tasks.rows import Record, Row, read_json

# The makers add these sentences to each task's description.
_NOTES = {
    "filesystem": "Note: Based on your understanding, solve the task all at once by yourself, "
    "don't ask for my opinions on anything.",
    "postgres": "Note: Use PostgreSQL MCP tools to complete this task. The database connection is "
    "already configured.",
}
_MAKES_ROLES = re.compile(r"create (?:a new )?(?:database )?(?:role|user)\b", re.IGNORECASE)


class McpMarkOptions(Options):
    service: Literal["filesystem", "postgres"] = Field(
        "filesystem",
        description="`filesystem` gives your server its folder as `{state}`. With `postgres`, the "
        "name of its database is `{trial}`.",
    )
    suite: Literal["standard", "easy"] = Field(
        "standard", description="`easy` has 10 simpler tasks for each service."
    )
    fixtures_url: str = Field(
        "https://storage.mcpmark.ai",
        pattern=r"^https?://\S+$",
        description="Where the folders and backups come from, unless `dataset` is a copy of the "
        "repository that has them in `test_environments` or `postgres_state`.",
    )

    def adjust(self, benchmark: Benchmark) -> Benchmark:
        return replace(benchmark, read=partial(_read, f"tasks/{self.service}/{self.suite}"))


@dataclass(frozen=True)
class _Unfetched(World):
    """A placeholder for a task's world, so that only the chosen tasks' fixtures are fetched."""

    folder: Path
    repository: Path
    options: McpMarkOptions


@dataclass(frozen=True)
class TrialDatabase(State):
    """The world of a Postgres task, in which each trial has a database of its own."""

    @classmethod
    async def check(cls, worlds: Mapping[str, Self], preflight: WorldCheck) -> None:
        """Refuses an arm whose servers are not told the trial's database.

        A server with a fixed database would fail every task, and change what is not the trial's.
        """
        for arm in preflight.arms:
            if arm.servers and not any(server.mentions("{trial}") for server in arm.servers):
                raise UsageError(
                    f"arm '{arm.name}': no server is told the trial's database. Write {{trial}} in "
                    'its `args` or `env`, as in "postgresql://postgres@localhost/{trial}"'
                )


@dataclass(frozen=True)
class DatabaseVerifier(HostScript):
    async def fault(self, outcome: TrialOutcome, grading: Grading) -> str | None:
        return script_fault("verify.py", self.outcome_of(outcome))


def _read(part: str, repository: Path) -> Iterator[Record]:
    if not (found := sorted(repository.glob(f"{part}/*/*/description.md"))):
        raise UsageError(f"{repository} is not a copy of MCPMark: it has no tasks in {part}")
    for folder in (each.parent for each in found):
        meta = read_json(folder / "meta.json")
        labels = {key: meta.get(key) for key in ("difficulty", "tags")}
        yield str(folder), {"folder": str(folder), "category": folder.parent.name, **labels}


def _task(row: Row, options: McpMarkOptions) -> Task:
    folder = Path(row.text("folder")).absolute()
    prompt = f"{read_text(folder / 'description.md')}\n\n{_NOTES[options.service]}"
    world = _Unfetched(folder, row.folder.absolute(), options)
    return Task(f"{folder.parent.name}_{folder.name}", prompt, Grader(), world=world)


def _with_fixtures(
    tasks: Sequence[Task], environ: Mapping[str, str], warnings: list[str]
) -> Sequence[Task]:
    read_fixture, finished = cache(Fixture), []
    for task in tasks:
        world = task.world
        assert isinstance(world, _Unfetched)
        folder, url = world.folder, world.options.fixtures_url.rstrip("/")
        where = (folder.parent.name, world.repository, url, environ)
        if world.options.service == "filesystem":
            made = _on_files(task, folder, read_fixture(fixtures.folder_for(*where)))
        else:
            made = _on_database(task, folder, partial(fixtures.backup_for, *where))
        finished.append(replace(made, stratum=task.stratum))
    return finished


def _on_files(task: Task, folder: Path, fixture: Fixture) -> Task:
    scripts = (folder / "verify.py", Path(__file__).with_name("run_verifier.py"))
    line = "FILESYSTEM_TEST_DIR={state} python3 -X utf8 run_verifier.py verify.py"
    verifier = Script(line, {path.name: read_bytes(path) for path in scripts})
    return state_task(task.id, task.prompt, Start(fixture), expect=[verifier])


def _on_database(task: Task, folder: Path, find_backup: Callable[[], Path]) -> Task:
    if not find_spec("psycopg2"):
        raise missing_extra("mcpmark", "Running MCPMark's Postgres tasks")

    def command(action: str, *more: object) -> str:
        program = [sys.executable, "-P", "-m", f"{__package__}.database", action]
        return f"{shlex.join(program)} {{trial}} {shlex.join(map(str, [folder, *more]))}"

    if (folder / "prepare_environment.py").exists():
        setup = [command("prepare")]
    else:
        with (backup := find_backup()).open("rb") as file:
            version = file_digest(file, "sha256").hexdigest()[:12]
        setup = [command("copy", backup, f"liftbench_{folder.parent.name}_{version}")]
    files = {each.name: read_bytes(each) for each in sorted(folder.iterdir()) if each.is_file()}
    code = digest(files)
    # Roles belong to the whole server, so such a task cannot share it with another trial.
    has_roles = any(_MAKES_ROLES.search(each.decode(errors="replace")) for each in files.values())
    setup = [command("refuse_old_roles")] * has_roles + setup
    start = Start(Fixture(), setup=tuple(setup), teardown=(command("remove"),), code=code)
    reference = Reference(script=command("solve") if "ground_truth.sql" in files else None)
    verifier = DatabaseVerifier(command("check", code))
    made = state_task(task.id, task.prompt, start, reference=reference, expect=[verifier])
    return replace(
        made, world=TrialDatabase(start, reference, (verifier.probe,), folder, has_roles)
    )


MCPMARK = Benchmark(
    name="mcpmark",
    summary="MCPMark's tasks for a filesystem or Postgres server, checked by scripts",
    dataset="github:eval-sys/mcpmark@89d7967ce5aa67dca6b6674c8adb0a7bf272a69a",
    repository_files=("tasks/filesystem", "tasks/postgres"),
    columns=("folder",),
    read=partial(_read, "tasks/filesystem/standard"),
    to_task=_task,
    finish=_with_fixtures,
    options=McpMarkOptions,
    filters={"category": "category", "difficulty": "difficulty", "tags": "tags"},
    limits={"max_iterations": 100, "timeout_seconds": 3600},
    card=Card(
        makers="Wu et al., EVAL SYS. This is their repository of December 2025, which is older "
        "than their Verified release",
        size="30 filesystem and 21 Postgres tasks, and 10 easy ones of each kind",
        metric="The task's verify.py exits with 0",
        licence="Apache-2.0",
        checked="On 15 of the 71 real tasks, with scripted models and with fixtures rebuilt from "
        "their sources. The 3 reference solutions pass",
        needs=(
            "A filesystem or Postgres MCP server in your arms; see "
            "[MCPMark](benchmarks.md#mcpmark)",
            "For Postgres: the `mcpmark` extra, `pg_restore`, and a PostgreSQL server with "
            "pgvector that holds nothing of value",
        ),
        departures=(
            "A verifier that crashes or cannot connect makes an error, where the makers count a "
            "failure. It is still a failure if the verifier catches the exception itself, or has "
            "already reported a failed check.",
            "The makers publish no checksums of their fixtures, so these are not pinned. Each is "
            "fetched once, and its content is part of a trial's fingerprint.",
            "The roles that a Postgres trial makes are dropped after it. A run with a task that "
            "makes roles has one trial at a time.",
            "Postgres tasks are set up and verified on this machine, outside any sandbox. "
            "`regrade` uses the verifier's stored result, as the database is gone.",
            "The Notion, GitHub and Playwright tasks are left out.",
        ),
    ),
)
