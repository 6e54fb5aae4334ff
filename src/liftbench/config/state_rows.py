"""Reads the rows of a benchmark file that has `evaluation_type: state`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from hashlib import file_digest
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from liftbench.config import layers
from liftbench.config.document import YamlScalar, typed
from liftbench.config.schema import BenchmarkFile, Lines, Patterns, Section
from liftbench.config.validation import Lowercased, validate
from liftbench.core.errors import UsageError
from liftbench.core.fingerprint import digest
from liftbench.core.reading import as_runnable, read_bytes
from liftbench.core.task import Task
from liftbench.sandboxes.files import MAX_WORKSPACE_BYTES
from liftbench.sandboxes.runtime import SCRIPT_SUFFIXES, named_paths
from liftbench.servers.code import files_used_by
from liftbench.state import expectations as expect
from liftbench.state import postgres
from liftbench.state.fixture import Fixture
from liftbench.state.grader import StateGrader
from liftbench.state.records import Ignored
from liftbench.state.reference import Edit, Reference, ReferenceCall, Statements
from liftbench.state.sqlite import is_csv
from liftbench.state.tasks import state_task
from liftbench.state.world import Start
from liftbench.tasks.attachments import row_files
from liftbench.tasks.cells import Cell
from liftbench.tasks.custom import CustomTasks
from liftbench.tasks.remote import DownloadedRow
from liftbench.tasks.rows import Row, column_key

Arguments = Annotated[dict[str, Any], BeforeValidator(typed)]
_LISTS = BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
_AROUND_A_PATH = re.compile(r"^(\{state\}|\.|\*\*)?/|/$")  # As in ./logs/ or **/*.log.
_CODE_SUFFIXES = (*SCRIPT_SUFFIXES, ".sql")
_SEED_SUFFIXES = (".json", ".jsonl", ".csv", ".yaml", ".yml", ".dump", ".db", ".sqlite")
_FOR_A_TRIAL = re.compile(r"\{(state|trial)\}|LIFTBENCH_")
_KINDS = {
    "sql": {"database", "equals"},
    "file": {"exists", "contains", "equals"},
    "script": {"where"},
    "says": set(),
    "judge": set(),
    "calls": {"arguments"},
    "never_calls": {"arguments"},
}


class _Keys(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class CallSection(_Keys):
    tool: str = Field(min_length=1, description="The tool's name.")
    arguments: Arguments = Field({}, description="They may hold {state}.")
    server: str | None = Field(None, description="If two servers have a tool of that name.")
    may_fail: bool = Field(False, description="An error is then no sign of a broken task.")


class EditSection(_Keys):
    file: str = Field(min_length=1, description="A path in the state.")
    old: str = Field("", description="Text that it holds once. Without it, `new` is appended.")
    new: str = Field("", description="What takes its place.")
    move_to: str | None = Field(None, description="Moves the file or folder instead.")
    delete: bool = Field(False, description="Deletes the file instead.")


class ExpectSection(_Keys):
    sql: str | None = Field(None, description="A query, with its result under `equals`.")
    database: str | None = Field(None, description="Default: the row's.")
    file: str | None = Field(None, description="A path in the state, which must exist.")
    exists: bool = Field(True, description="false if the file must not exist.")
    contains: Lines = Field([], description="Text that the file must hold.")
    equals: Any = Field(None, description="The query's rows, or the file's whole text.")
    script: str | None = Field(None, description="Passes with exit code 0. It may hold {state}.")
    where: Annotated[str, Lowercased] = Field(
        "sandbox", pattern="^(sandbox|host)$", description="host runs the script before teardown."
    )
    says: Lines = Field([], description="Phrases, each of which some reply must have.")
    judge: str | None = Field(None, description="What a model must find true of the outcome.")
    calls: Lines = Field([], description="Tools that must be called. Patterns work.")
    never_calls: Lines = Field([], description="Tools that must not be called.")
    arguments: Arguments = Field({}, description="Only calls with these arguments count.")


class StateRow(_Keys):
    """What a row may hold besides `id`, `question`, `answer`, `user` and `files`."""

    setup: Lines = Field([], description="Runs after the file's own.")
    teardown: Lines = Field([], description="Runs before the file's own.")
    database: str | None = Field(None, description="For its SQL. Default: the only one.")
    setup_sql: Lines = Field([], description="Adds to the database before the trial.")
    reference_calls: Annotated[list[CallSection], _LISTS] = Field([], description="A solution.")
    reference_sql: Lines = Field([], description="A solution that needs no server.")
    reference_edits: Annotated[list[EditSection], _LISTS] = Field(
        [], description="The same, for files."
    )
    reference_script: str | None = Field(None, description="The same, as a command.")
    expect: Annotated[list[ExpectSection], _LISTS] = Field([], description="All must hold.")
    same_state: bool | None = Field(
        None, description="As the reference leaves it. Default: unless `expect` reads the state."
    )
    no_change: bool = Field(False, description="The state must stay as it is.")
    ignore: Lines = Field([], description="Added to the file's.")
    any_order: Patterns = Field([], description="Added to the file's.")


class StateRows:
    """Turns the rows of a benchmark file with `evaluation_type: state` into tasks."""

    def __init__(
        self, definition: BenchmarkFile, custom: CustomTasks, environ: Mapping[str, str]
    ) -> None:
        self._definition, self._custom = definition, custom
        self._folder = definition.name.origin.folder
        self._fixture = _fixture(definition)
        self._postgres = definition.postgres and str(layers.expand(definition.postgres, environ))
        self._digests: dict[Path, str] = {}
        self._used: dict[tuple[Path, ...], list[Path]] = {}
        self._contents: dict[Path, bytes] = {}
        if definition.postgres and not (definition.setup or definition.teardown):
            raise definition.postgres.error(
                "trials would change this database for each other. Add `setup` and `teardown` "
                "commands that make a copy of it named {trial}, and drop that"
            )

    @property
    def private_files(self) -> list[Path]:
        """The fixture, and the scripts of the rows that have been read."""
        return [*filter(None, [self._fixture.path]), *self._contents]

    def to_task(self, row: Row) -> Task:
        definition, asked, keys = self._definition, self._custom.to_task(row), self._keys(row)
        try:
            start = self._start(row, keys)
            task = state_task(
                asked.id,
                asked.prompt,
                start,
                reference=self._reference(keys),
                expect=[
                    *(each for item in keys.expect for each in self._expected(item, keys, asked)),
                    *([expect.Answer(asked.reference, asked.grader)] if asked.reference else []),
                ],
                no_change=keys.no_change,
                same_state=keys.same_state,
                ignored=Ignored(
                    tuple(_AROUND_A_PATH.sub("", n) for n in (*definition.ignore, *keys.ignore)),
                    (*definition.any_order, *keys.any_order),
                ),
                folder=self._folder,
                one_at_a_time=definition.one_at_a_time,
            )
        except UsageError as error:
            is_placed = str(error).startswith(row.place)
            raise (error if is_placed else row.error(str(error))) from None
        assert isinstance(task.grader, StateGrader)
        return replace(
            asked,
            grader=replace(task.grader, is_unproven=task.reference is None),
            world=task.world,
            reference=task.reference,
            expects_no_change=task.expects_no_change,
        )

    def _keys(self, row: Row) -> StateRow:
        known = [*StateRow.model_fields, "user", "files", "answer"]
        named = map(column_key, [*self._custom.columns, self._custom.files_field or "id", "id"])
        # Other columns are free, but a misspelt `expect` would silently change the grade.
        for name in sorted(row.values.keys() - {*known, *named}):
            if near := get_close_matches(name, known, n=1, cutoff=0.8) * ("." not in name):
                raise row.error(f"unknown key '{name}'; did you mean '{near[0]}'?")
            if row.values[name] not in (None, "") and (place := _right_place(name)):
                raise row.error(f"'{name}' belongs {place}")
        given = {name: _cell(row, name) for name in StateRow.model_fields if name in row.values}
        keys = validate(StateRow, {k: v for k, v in given.items() if v != ""}, row.place)
        on_host = keys.setup or keys.teardown or keys.reference_script
        if isinstance(row, DownloadedRow) and (
            on_host or any(e.where == "host" for e in keys.expect)
        ):
            raise row.error("a downloaded row may not run commands on this machine; save it first")
        return keys

    def _start(self, row: Row, keys: StateRow) -> Start:
        definition, column = self._definition, self._custom.files_field or "files"
        setup, teardown = (*definition.setup, *keys.setup), (*keys.teardown, *definition.teardown)
        lines = [*setup, *teardown, definition.snapshot or "", keys.reference_script or ""]
        lines += [item.script or "" for item in keys.expect if item.where == "host"]
        # Other files that they name, such as a log, may change with every run.
        named = {path for line in lines for path in self._named_files(line)}
        scripts = tuple(sorted(path for path in named if path.suffix in (*_CODE_SUFFIXES, "")))
        code = sorted({*scripts, *self._used_by(scripts), *self._seeds(setup)})
        return Start(
            self._fixture,
            row_files(row, column) if column_key(column) in row.values else {},
            setup,
            self._postgres,
            self._statements(keys, keys.setup_sql),
            definition.snapshot,
            teardown,
            code=digest(list(map(self._digest, code))) if code else "",
        )

    def _reference(self, keys: StateRow) -> Reference:
        calls = tuple(ReferenceCall(**call.model_dump()) for call in keys.reference_calls)
        self._hidden_files(keys.reference_script or "")
        edits = tuple(Edit(**each.model_dump()) for each in keys.reference_edits)
        for edit in edits:
            if sum(map(bool, [edit.old or edit.new, edit.move_to, edit.delete])) > 1:
                raise UsageError(
                    f"an edit of {edit.file} can change, move or delete it, but only one"
                )
        sql = self._statements(keys, keys.reference_sql)
        return Reference(calls, sql, keys.reference_script, edits)

    def _statements(self, keys: StateRow, lines: list[str]) -> Statements | None:
        return Statements(self._database(keys.database), "\n;\n".join(lines)) if lines else None

    def _database(self, named: str | None) -> str:
        known = [*self._fixture.databases, *[postgres.NAME] * bool(self._postgres)]
        if named == postgres.NAME and not self._postgres:
            raise UsageError("the benchmark file has no `postgres` key with the database's address")
        if named:
            return _inside(named)
        known = known or sorted(filter(is_csv, self._fixture.entries))
        if len(known) != 1:
            choice = f", one of {', '.join(known[:10])}" if known else ", as the state has none yet"
            raise UsageError(f"SQL needs `database`{choice}")
        return known[0]

    def _expected(
        self, item: ExpectSection, keys: StateRow, asked: Task
    ) -> Iterator[expect.Expectation]:
        kinds = [kind for kind in _KINDS if getattr(item, kind)]
        if len(kinds) != 1:
            raise UsageError(f"each item under `expect` needs just one of {', '.join(_KINDS)}")
        if stray := sorted(item.model_fields_set - {*kinds, *_KINDS[kinds[0]]}):
            raise UsageError(f"under `expect`, '{stray[0]}' does not go with '{kinds[0]}'")
        if item.sql:
            if item.equals is None:
                raise UsageError("`sql` needs `equals`; write [] for no rows, and [null] for NULL")
            database = self._database(item.database or keys.database)
            yield expect.Sql(database, item.sql, typed(item.equals))
        if item.file:
            if isinstance(item.equals, list | dict):
                raise UsageError("a file's `equals` is its whole text")
            if not item.exists and (item.contains or item.equals is not None):
                raise UsageError("a file that must not exist has no content to check")
            text = None if item.equals is None else str(item.equals)
            yield expect.File(_inside(item.file), item.exists, tuple(item.contains), text)
        if item.script:
            files, image = self._hidden_files(item.script), self._definition.docker_image
            in_sandbox = expect.Script(item.script, files, image and str(image))
            yield expect.HostScript(item.script) if item.where == "host" else in_sandbox
        if item.judge:
            yield expect.Judged(asked.prompt, item.judge)
        yield from map(expect.Says, item.says)
        yield from (expect.Calls(tool, item.arguments) for tool in item.calls)
        yield from (expect.Calls(tool, item.arguments, 0, 0) for tool in item.never_calls)

    def _named_files(self, line: str) -> list[Path]:
        named = named_paths(re.findall(r"[\w./-]+", line), self._folder)
        own = (path for path in named if path.is_file() and self._folder in path.parents)
        fixture = self._fixture.path
        return [path for path in own if not (fixture and path.resolve().is_relative_to(fixture))]

    def _seeds(self, setup: tuple[str, ...]) -> Iterator[Path]:
        """The data files that these commands load into the trial's own state."""
        for line in (each for each in "\n".join(setup).splitlines() if _FOR_A_TRIAL.search(each)):
            read = self._named_files(re.sub(r"(>+|\s-o\s)\s*\S+", " ", line))
            yield from (path for path in read if path.suffix in _SEED_SUFFIXES)

    def _used_by(self, scripts: tuple[Path, ...]) -> list[Path]:
        if scripts not in self._used:
            used = files_used_by(scripts, self._folder, ())
            self._used[scripts] = [path for path in used if path.suffix in _CODE_SUFFIXES]
        return self._used[scripts]

    def _hidden_files(self, line: str) -> dict[str, bytes]:
        """A script's own files, which no server may read."""
        named = self._named_files(line)
        for path in set(named) - self._contents.keys():
            self._contents[path] = as_runnable(path.name, read_bytes(path, MAX_WORKSPACE_BYTES))
        own = {path.relative_to(self._folder).as_posix(): self._contents[path] for path in named}
        return {**self._custom.hidden_files, **own}

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            if path.suffix == ".sh" and (script := read_bytes(path)) != as_runnable(".sh", script):
                raise UsageError(
                    f"{path.name} has a BOM or CRLF line ends, which a shell cannot run"
                )
            with path.open("rb") as file:
                self._digests[path] = file_digest(file, "sha256").hexdigest()
        return self._digests[path]


def _fixture(definition: BenchmarkFile) -> Fixture:
    if (named := definition.state) is None:
        return Fixture()
    if not named.path().exists():
        raise named.error(f"there is no folder or file {named.path()}")
    private = [named.origin.folder, *([definition.dataset.path()] if definition.dataset else [])]
    if any(path.resolve().is_relative_to(named.path().resolve()) for path in private):
        raise named.error("the state would hold the answers; give it a folder of its own")
    return Fixture(named.path())


def _right_place(column: str) -> str | None:
    """Where a key has to stand, if it would have no effect as a column of its own."""
    outer, is_nested, _ = column.partition(".")
    if is_nested and outer in StateRow.model_fields:
        return f"in the column `{outer}`, as JSON"
    if column in ("state", "postgres", "snapshot", "one_at_a_time"):
        return "at the top of the benchmark file, as it holds for all rows"
    if column in ("turns", "scenario", "max_turns"):
        return "under `user`"
    return "under `expect`" if column in _KINDS else None


def _cell(row: Row, name: str) -> Any:
    """The value in a row's column. Text that holds a list or an object as JSON is parsed."""
    value = row.raw(name)
    if value is None or (isinstance(value, Cell) and not value.strip()):
        return ""
    is_json = isinstance(value, str) and not isinstance(value, YamlScalar)
    return row.parsed(name) if is_json and value.lstrip()[:1] in "[{" else value


def _inside(name: str) -> str:
    path = PurePosixPath(name.strip().removeprefix("{state}/"))
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise UsageError(f"'{name}' must be a path inside the state")
    return str(path)
