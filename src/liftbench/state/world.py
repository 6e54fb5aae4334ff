"""The world of a task that changes state: a copy of a fixture, and what `setup` makes elsewhere."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from liftbench.core.errors import TrialError
from liftbench.core.sandbox import Outcome
from liftbench.core.text import fill, map_text
from liftbench.core.tool import Tool
from liftbench.core.world import OpenWorld, TrialContext, World
from liftbench.servers.secrets import can_be_blanked, secret_values, secrets_in
from liftbench.state import commands, direct, postgres, sqlite
from liftbench.state.commands import HostCommand
from liftbench.state.copies import Copies
from liftbench.state.evidence import MAX_BYTES, ChangeFinder, Evidence, StateTooLargeError
from liftbench.state.expectations import Probe, storable
from liftbench.state.fixture import Fixture, clone
from liftbench.state.postgres import Postgres, StatementError
from liftbench.state.reference import NO_REFERENCE, Reference, Statements, make_calls
from liftbench.state.threads import in_thread

_STORED_OUTPUT = 20_000


@dataclass(frozen=True)
class Start:
    """How a trial's state comes to be, in the order of these fields, and how it is removed."""

    fixture: Fixture
    files: Mapping[str, bytes] = field(default_factory=dict)
    """They are added to the copy of the fixture."""
    setup: tuple[str, ...] = ()
    postgres: str | None = None
    """The address of a database whose tables are part of the state. It may hold placeholders."""
    sql: Statements | None = None
    snapshot: str | None = None
    """A command that writes what lies elsewhere into {state}, before the agent works and after."""
    teardown: tuple[str, ...] = ()
    code: str = ""
    """A digest of the scripts that the commands run, and of the data that they load."""

    @property
    def has_commands(self) -> bool:
        """Whether it has commands or PostgreSQL, and so may give another state on another day."""
        return bool(self.setup or self.teardown or self.snapshot or self.postgres)


@dataclass(frozen=True)
class Target:
    """What a task's reference left when it was checked."""

    reference: str
    """The digest of the start and the reference."""
    changes: str
    """A digest of what it changed, less what is ignored."""
    evidence: bytes = field(repr=False)


@dataclass(frozen=True)
class State(World):
    """The world of a task that changes state, such as files or a database."""

    start: Start
    reference: Reference = NO_REFERENCE
    probes: tuple[Probe, ...] = ()
    folder: Path = Path()
    """Where the user's commands run."""
    one_at_a_time: bool | None = None
    """None leaves it to preflight, which looks at what the servers are given."""
    target: Target | None = None
    """Preflight sets it."""
    data: str = ""
    """A digest of what its PostgreSQL database starts with. Preflight sets this too."""

    placeholder_names = ("state", "trial")
    has_state = True
    runs_on_clusters = False
    max_kept_bytes = 2 * MAX_BYTES

    @property
    def fixture_path(self) -> Path | None:
        return self.start.fixture.path

    @property
    def resets_outside_data(self) -> bool:
        return bool(self.start.setup or self.is_elsewhere)

    @property
    def is_exclusive(self) -> bool:
        return bool(self.one_at_a_time)

    @property
    def is_elsewhere(self) -> bool:
        """Whether there is a sign that some of the state lies outside its folder."""
        start = self.start
        return bool(start.teardown or start.postgres or start.snapshot or self.probes)

    def identity(self) -> dict[str, Any]:
        """The world's part of the task's fingerprint, including what the reference changed.

        A server makes those changes, so an edit to that server can alter the target for every arm.
        """
        parts = [self.start, self.reference, self.probes, self.server]
        data = {"data": self.data} if self.data else {}
        return {"state": [*parts, self.target and self.target.changes], **data}

    @asynccontextmanager
    async def open(self, trial: TrialContext) -> AsyncIterator["OpenState"]:
        copies = Copies.of(trial.host)
        if self.is_exclusive and (failure := await copies.repeat_failed_teardowns()):
            raise TrialError("state_carried_over", f"an earlier trial's teardown fails: {failure}")
        original = await copies.original(self.start.fixture)
        async with AsyncExitStack() as stack:
            state = OpenState(
                self, trial, original, await stack.enter_async_context(copies.folder())
            )
            await in_thread(state.copy_fixture)
            # The teardown is owed before the set-up begins, as that may be cut short at any point.
            if self.start.teardown:
                state.owe_teardown(copies)
                stack.push_async_callback(copies.tear_down, state.values["trial"])
            await state.set_up(copies)
            yield state


class OpenState(OpenWorld):
    """One trial's copy of the state, from its set-up to the capture of its evidence."""

    def __init__(self, world: State, trial: TrialContext, original: Path, own: Path) -> None:
        self._world, self._start, self._trial = world, world.start, trial
        self._original, self._own = original, own
        sandbox = trial.sandbox if trial.arm.has_direct_access else None
        self._seen_by_agent = f"{sandbox.workdir}/{direct.FOLDER}" if sandbox else None
        self._distant = sandbox if sandbox and not sandbox.host_workdir else None
        """The agent's sandbox, if it holds the state where this machine cannot see it."""
        self.folder = ((sandbox and sandbox.host_workdir) or own) / direct.FOLDER
        self.values = {"state": str(self.folder), "trial": own.name, "instance_id": trial.task_id}
        """The placeholders' values on this machine, with those that `setup` has handed on."""
        self.reference_fault: str | None = None
        self._evidence = Evidence(self._start.fixture.digest)
        self._finder = ChangeFinder(self._start.fixture, original, self._evidence)
        self._postgres: Postgres | None = None

    @property
    def placeholders(self) -> Mapping[str, str]:
        return {**self.values, "state": self._seen_by_agent or str(self.folder)}

    def copy_fixture(self) -> None:
        self.folder.mkdir()
        clone(self._original, self.folder)
        self._finder.note_fresh_copy(self.folder)
        for name, content in self._start.files.items():
            try:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_bytes(content)
            except OSError as error:
                why = f"the row's file {name} cannot be added to the state: {error.strerror}"
                raise TrialError("sandbox_error", why) from None

    def owe_teardown(self, copies: Copies) -> None:
        # Each part runs even if an earlier one fails, and then the whole counts as failed.
        parts = (
            f"set +e; (set -e\n{line}\n); [ $? = 0 ] || failed=1" for line in self._start.teardown
        )
        whole = "\n".join([*parts, 'exit "${failed:-0}"'])
        line = whole if self._start.teardown[1:] else self._start.teardown[0]
        copies.owe(self.values["trial"], self._command(line))

    async def set_up(self, copies: Copies) -> None:
        start, own = self._start, dict(self.values)
        self._blank_secrets_in(self._trial.host.environ)  # The commands are given all of them.
        for line in start.setup:
            outcome = await self._command(line).run()
            # Each value becomes a variable in capitals, so `STATE=up` would replace {state} there.
            printed = commands.values_in(outcome.stdout).items()
            self.values |= {name: value for name, value in printed if name.lower() not in own}
            self._blank_secrets_in(self.values)
            if start.teardown:
                self.owe_teardown(copies)
            _require(outcome, "setup")
        if start.postgres:
            url, environ = fill(start.postgres, self.values), self._trial.host.environ
            self._postgres = Postgres(url, environ, self._own / "start.sqlite")
        if start.sql and (fault := await in_thread(self._execute, start.sql)):
            raise TrialError("sandbox_error", f"setup_sql fails: {fault}")
        if self._distant:
            await direct.upload(self.folder, self._distant)

    def _blank_secrets_in(self, values: Mapping[str, str]) -> None:
        addresses = [value for value in values.values() if "://" in value]
        found = [*secret_values(values.items()), *secrets_in(addresses)]
        self._trial.redact.add(filter(can_be_blanked, dict.fromkeys(found)))

    async def end_set_up(self, trial: TrialContext) -> None:
        try:
            await self._download()
            await self._take_snapshot()
            self._evidence.before = await in_thread(self._finder.changes, self.folder)
        except StateTooLargeError:
            why = f"the set-up writes over {MAX_BYTES // 2**20} MB; put that into the fixture"
            raise TrialError("sandbox_error", why) from None
        if self._postgres:
            self._evidence.postgres_start = await in_thread(self._postgres.note_start)

    async def postgres_checksums(self) -> set[str]:
        assert self._postgres
        return await in_thread(self._postgres.checksums)

    async def apply_reference(self, trial: TrialContext, tools: Sequence[Tool]) -> str:
        reference = self._world.reference
        fault = await make_calls(reference.calls, tools, self.placeholders, trial.journal)
        if not fault and (reference.sql or reference.script or reference.edits):
            fault = await self._apply_without_tools(reference)
        self.reference_fault = fault
        return f"The reference cannot be applied: {fault}" if fault else trial.reference

    async def _apply_without_tools(self, reference: Reference) -> str | None:
        await self._download()
        if reference.sql and (fault := await in_thread(self._execute, reference.sql)):
            return f"reference_sql fails: {fault}"
        for edit in reference.edits:
            try:
                await in_thread(edit.apply, self.folder)
            except (OSError, ValueError) as error:
                return f"reference_edits fails at {edit.file}: {getattr(error, 'strerror', error)}"
        if reference.script and not (outcome := await self._command(reference.script).run()).ok:
            return f"reference_script fails with {commands.failure_of(outcome)}"
        if self._distant:
            await direct.upload(self.folder, self._distant)
        return None

    async def capture(self, trial: TrialContext) -> bytes | None:
        journal, target = trial.journal, self._world.target
        evidence = replace(self._evidence, messages=[*journal.messages], replies=[*journal.replies])
        try:
            await self._download()
            evidence.damage = await self._read_elsewhere_or_blame(evidence)
            evidence.after = await in_thread(self._finder.changes, self.folder)
        except StateTooLargeError:
            return None
        probes = () if evidence.damage else self._world.probes
        evidence.probes = {each.key: await self._probe(each) for each in probes}
        calls = [
            {key: event[key] for key in ("tool", "server", "arguments", "error")}
            for event in journal.events
            if event["type"] == "tool"
        ]
        evidence.calls = map_text(calls, self._as_a_task_writes_it)
        if target:
            evidence.reference, evidence.target = target.reference, target.evidence
        return evidence.to_bytes()

    def _as_a_task_writes_it(self, text: str) -> str:
        """Put `{state}` and `{trial}` in place of their values, as an expected call writes them."""
        text = text.replace(self.placeholders["state"], "{state}")
        return text.replace(self.values["trial"], "{trial}")

    async def _read_elsewhere_or_blame(self, evidence: Evidence) -> str:
        """Read the state outside the folder. If the agent made it unreadable, say what is wrong.

        An outage raises TrialError. The two are told apart by a fresh state, which only an outage
        keeps from being read.
        """
        with suppress(TrialError):
            await self._read_elsewhere(evidence)
            return ""
        await asyncio.sleep(1)
        is_in_service = not self._world.is_exclusive and await self._can_read_a_fresh_state()
        try:
            await self._read_elsewhere(evidence)
        except TrialError as error:
            if not is_in_service:
                raise
            return self._trial.redact(str(error))
        return ""

    async def _can_read_a_fresh_state(self) -> bool:
        trial = replace(self._trial, sandbox=None)
        with suppress(TrialError):
            async with self._world.open(trial) as fresh:
                await fresh.end_set_up(trial)
                return True
        return False

    async def _read_elsewhere(self, evidence: Evidence) -> None:
        await self._take_snapshot()
        if self._postgres:
            evidence.postgres = await in_thread(self._postgres.changes)
            evidence.postgres_keys = {t: self._postgres.keys.get(t, []) for t in evidence.postgres}

    async def _download(self) -> None:
        if self._distant:
            await direct.download(self._distant, self.folder)

    async def _take_snapshot(self) -> None:
        if self._start.snapshot:
            _require(await self._command(self._start.snapshot).run(), "snapshot")

    async def _probe(self, probe: Probe) -> dict[str, Any]:
        if probe.kind == "sql":
            assert self._postgres
            try:
                rows = await in_thread(self._postgres.run, probe.text, may_write=False)
            except StatementError as error:
                return {"error": str(error), "is_syntax": error.is_syntax}
            return {"rows": storable(rows)}
        reply = self._own / "reply.txt"
        reply.write_bytes(self._trial.journal.reply.encode(errors="replace"))
        values, seconds = {**self.values, "reply": str(reply)}, self._trial.timeout
        command = replace(self._command(probe.text), values=values)
        outcome = await replace(command, seconds=seconds or command.seconds).run()
        output = self._trial.redact(outcome.text)[-_STORED_OUTPUT:]
        return {"exit_code": outcome.exit_code, "limit": outcome.limit, "output": output}

    def _command(self, line: str) -> HostCommand:
        return HostCommand(line, self._world.folder, self._trial.host.environ, self.values)

    def _execute(self, statements: Statements) -> str | None:
        try:
            if statements.database == postgres.NAME and self._postgres:
                self._postgres.run(statements.sql, may_write=True)
            else:
                sqlite.execute(self.folder / statements.database, statements.sql)
        except (StatementError, sqlite3.Error) as error:
            return str(error)
        return None


def _require(outcome: Outcome, command: str) -> None:
    if not outcome.ok:
        raise TrialError("sandbox_error", f"{command} fails with {commands.failure_of(outcome)}")
