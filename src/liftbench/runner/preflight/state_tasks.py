"""Tries each task that changes state before anything is paid, and finds the state to grade against.

A task is sound if its reference passes twice, each time from a fresh state, and doing nothing fails.
"""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Literal

from liftbench.core.arm import Arm
from liftbench.core.errors import PreflightError, TrialError
from liftbench.core.fingerprint import digest
from liftbench.core.grading import Work
from liftbench.core.journal import Journal
from liftbench.core.sandbox import WorkArea
from liftbench.core.task import Task
from liftbench.core.text import count
from liftbench.core.tool import Tool
from liftbench.core.writing import write_output
from liftbench.runner import grading
from liftbench.runner.identity import task_key
from liftbench.runner.preflight.state_data import StartingData
from liftbench.runner.preflight.tasks import set_aside
from liftbench.runner.services import Prepared, ReadyArm
from liftbench.runner.trial_servers import connect_task_server
from liftbench.state import postgres
from liftbench.state.comparing import describe, describe_changes
from liftbench.state.evidence import Evidence, StateTooLargeError
from liftbench.state.expectations import right_reply
from liftbench.state.grader import StateGrader, target_path
from liftbench.state.records import Difference
from liftbench.state.threads import in_thread
from liftbench.state.world import State, Target

_NO_SERVERS = ReadyArm(Arm("reference", "reference"), ())
_TASKS_FOR_EACH_TURN = 8
_READING_NAME = re.compile(r"(describe|get|list|read|show)[_A-Z-](?!(.*_)?(or|and|next|new)_)")
_READS_TRIED = 3
Action = Literal["solves", "reads", "nothing"]
_IGNORE_ADVICE = "Name what differs by itself, such as ids and times, under `ignore`"


class UnsoundTaskError(Exception):
    pass


async def check(prepared: Prepared) -> Prepared:
    """Check each task that changes state, and find the state that its trials must leave.

    Returns `prepared` with each task's target, and without the tasks that are not sound.
    """
    experiment, services = prepared.experiment, prepared.services
    turns = asyncio.Semaphore(size := experiment.execution.max_concurrent)
    checks = [
        TaskCheck(prepared, task, task.world, task.grader, turns)
        for task in experiment.tasks
        if isinstance(task.world, State) and isinstance(task.grader, StateGrader)
    ]
    await _refuse_idle_writes(prepared, checks)
    targets: dict[str, Target | None] = {}
    faults: dict[str, str] = {}
    data = StartingData(services, turns)
    unknown = [each for each in checks if not each.take_earlier_outcome(targets)]
    if unknown and experiment.execution.check_reference:
        services.settings.say(f"Checking {count(len(unknown), 'task')}, without a model.")
    queue = iter(unknown)

    async def work() -> None:
        for each in queue:
            try:
                targets[each.task.id] = await each.run()
                await data.read(each.task, each.world)
            except (UnsoundTaskError, TrialError) as error:
                faults[each.task.id] = fault = services.redact(str(error))
                services.settings.say(f"Setting {each.task.id} aside: {fault}")

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(size * _TASKS_FOR_EACH_TURN):  # A check spends a second in waiting.
                workers.create_task(work())
    except* PreflightError as stopped:
        raise stopped.exceptions[0] from None
    if unproven := sum(each.task.reference is None for each in checks):
        services.warnings.append(
            f"No reference shows that {count(unproven, 'task')} can be passed."
        )
    tasks = tuple(
        replace(task, world=replace(task.world, target=targets.get(task.id), data=data.of(task)))
        if isinstance(task.world, State)
        else task
        for task in experiment.tasks
    )
    prepared = replace(prepared, experiment=experiment.with_design(tasks=tasks))
    return set_aside(prepared, faults, "check")


async def _refuse_idle_writes(prepared: Prepared, checks: Sequence["TaskCheck"]) -> None:
    """Raise PreflightError if an arm's servers change the state when idle or only read from.

    A server's own log, or its record of reads, would count against every trial of its arm.
    """
    compared = (each for each in checks if each.grader.no_change or each.grader.reference)
    if not (sample := next(compared, None)):
        return
    action: Action = "reads" if prepared.experiment.execution.check_reference else "nothing"
    for ready in _distinct([ready for ready in prepared.arms.values() if ready.servers]):
        with suppress(UnsoundTaskError, TrialError):  # The task's own check reports these.
            if changes := await sample.changes(await sample.play(ready, action)):
                raise PreflightError(
                    f"the servers of arm '{ready.arm.name}' change the state unasked. "
                    f"Name this under `ignore`:\n{describe_changes(iter(changes))}"
                )


def _dates_of(moment: float) -> list[str]:
    """The moment's local date, and its date in UTC, which databases use."""
    return [str(datetime.fromtimestamp(moment, zone).date()) for zone in (None, UTC)]


def _only_reads(tool: Tool) -> bool:
    return bool(_READING_NAME.match(tool.name)) and not tool.schema.get("required")


def _distinct(arms: Sequence[ReadyArm]) -> list[ReadyArm]:
    """One arm for each set of servers, whichever of their tools it shows."""
    by_servers: dict[str, ReadyArm] = {}
    for ready in arms:
        by_servers.setdefault(_servers_key(ready), ready)
    return list(by_servers.values())


def _servers_key(ready: ReadyArm) -> str:
    shown_alike = {"name": "", "tools": None, "hide_tools": (), "render": None}
    return digest([replace(server, **shown_alike) for server in ready.arm.servers])  # type: ignore[arg-type]


@dataclass(frozen=True)
class TaskCheck:
    """Checks that one task is sound: its reference passes, and doing nothing fails."""

    prepared: Prepared
    task: Task
    world: State
    grader: StateGrader
    turns: asyncio.Semaphore

    def arms(self) -> list[ReadyArm]:
        """The arms whose servers can take the reference's calls, one for each set of servers."""
        named, wanted = self.prepared.experiment.design.reference_arm, self.world.reference.calls
        if not wanted or (self.world.server and not named):
            return [_NO_SERVERS]

        def has_the_tools(ready: ReadyArm) -> bool:
            tools = {tool for _, offer in ready.servers for tool in offer.tools}
            return bool(self.world.server) or all(call.tool in tools for call in wanted)

        arms = (ready for name, ready in self.prepared.arms.items() if named in (None, name))
        return _distinct(list(filter(has_the_tools, arms)))

    async def run(self) -> Target | None:
        """Check the task, and return the state that its trials must leave, if it has one.

        Raises UnsoundTaskError, or TrialError if the task cannot even be set up.
        """
        is_thorough = self.prepared.experiment.execution.check_reference
        if not (is_thorough or self.grader.reference):
            return None
        if self.task.reference is None:
            await self._require_failure_of_nothing(_NO_SERVERS, None)
            return None
        ready, first, others = await self._first_passing_arm()
        ended, changes = time.monotonic(), await self._changes_to_match(first)
        target = self._target(first, changes)
        if is_thorough:
            await self._require_failure_of_nothing(ready, target)
            # Times are often stored to the second, and two runs within one would look stable.
            await asyncio.sleep(ended + 1 - time.monotonic() if target else 0)
            if fault := await self._fault(await self.play(ready, "solves"), target):
                advice = f" {_IGNORE_ADVICE}." if target else ""
                raise UnsoundTaskError(
                    f"its reference fails when it is run again.{advice}\n{fault}"
                )
        for other in others if target else ():
            await self._require_agreement(ready, first, other)
        if warning := self._warning_about_new_ids(changes):
            self.prepared.services.warnings.append(warning)
        # A check that is remembered is skipped, and its warning would then be missing.
        self._keep(target, may_skip=is_thorough and not warning)
        return target

    async def _first_passing_arm(self) -> tuple[ReadyArm, Work, list[ReadyArm]]:
        """Try the reference in each arm until it passes. Returns that arm, its work and the rest.

        The rest are the arms not yet tried. A failure in one arm is a finding about that arm, not
        about the task, so UnsoundTaskError is raised only if it passes in none.
        """
        faults, arms = [], self.arms()
        for number, ready in enumerate(arms):
            try:
                work = await self.play(ready, "solves")
                if fault := await self._fault(work, None):
                    raise UnsoundTaskError(f"its reference fails: {fault}")
                await self._changes_to_match(work)
            except UnsoundTaskError as error:
                faults.append(error)
            else:
                return ready, work, arms[number + 1 :]
        tools = ", ".join(dict.fromkeys(call.tool for call in self.world.reference.calls))
        raise faults[0] if faults else UnsoundTaskError(f"no arm has all of its tools: {tools}")

    async def _changes_to_match(self, work: Work) -> list[Difference]:
        """What the reference changed, if trials have to leave the same state."""
        if not self.grader.reference:
            return []
        if not (changes := await self.changes(work)):
            raise UnsoundTaskError(
                "its reference changes nothing that is compared, so doing nothing would pass. If "
                "that is right, set `no_change: true` and check the reply"
            )
        return changes

    def _target(self, work: Work, changes: Sequence[Difference]) -> Target | None:
        if not self.grader.reference:
            return None
        assert work.files
        asked = f"{self.task.prompt} {self.world.reference}"
        for today in _dates_of(time.time()):
            dated = [each for each in changes if today in (each.found or "")]
            if dated and today not in asked:
                lines = describe_changes(iter(dated))
                raise UnsoundTaskError(
                    f"its reference writes today's date. {_IGNORE_ADVICE}.\n{lines}"
                )
        evidence = replace(Evidence.from_bytes(work.files), calls=[], probes={}, replies=[])
        summary = sha256(ascii(sorted(map(repr, changes))).encode()).hexdigest()[:20]
        return Target(self.grader.reference, summary, evidence.to_bytes())

    def _warning_about_new_ids(self, changes: Sequence[Difference]) -> str | None:
        """A warning if the reference adds records whose ids could differ in a correct trial.

        That takes several records, or just one in PostgreSQL, which also uses up an id for each
        insert that fails or is rolled back.
        """
        added = Counter(
            each.place for each in changes if not each.expected and '"id": ' in (each.found or "")
        )
        for place, records in added.items():
            if records > 1 or place.startswith(f"{postgres.NAME}, "):
                return (
                    f"Task {self.task.id} adds {count(records, 'record')} to {place}. Another right "
                    "route may give other ids, which fails the trial unless `ignore` has id."
                )
        return None

    async def _require_failure_of_nothing(self, ready: ReadyArm, target: Target | None) -> None:
        grader = self.grader
        work = await self.play(ready, "nothing")
        assert work.files
        services = self.prepared.services
        await grader.try_probes(work.files, grading.grading_for(self.task, services, Journal()))
        checks_state = target or any(each.reason == "wrong_state" for each in grader.expectations)
        if checks_state and not grader.no_change:  # A claim of success must not help either.
            work = replace(work, reply=right_reply(grader.expectations))
        if not (await self._fault(work, target, is_reference=False) or grader.needs.judge):
            advice = ". Expect more, or set `no_change: true` and check the reply"
            why = ", as it expects no change and nothing checks the reply"
            raise UnsoundTaskError(f"doing nothing passes it{why if grader.no_change else advice}")

    async def _require_agreement(self, ready: ReadyArm, first: Work, other: ReadyArm) -> None:
        """Raise PreflightError if the reference passes in `other` but leaves a different state.

        Setting the task aside would hide the very difference that the experiment is about.
        """
        try:
            await self._changes_to_match(second := await self.play(other, "solves"))
        except UnsoundTaskError:
            return
        assert first.files
        assert second.files
        host, grader = self.prepared.services.host, self.grader
        async with (
            grader.opened(first.files, host) as one,
            grader.opened(second.files, host) as two,
        ):
            lines = await in_thread(describe, grader.differences(two, one))
        if lines and not await self._fault(second, None):
            names = f"'{ready.arm.name}' and '{other.arm.name}'"
            choose = "" if ready.arm.commit else ", or set `reference_arm` to the right one"
            raise PreflightError(
                self.prepared.services.redact(
                    f"task {self.task.id}: the reference calls leave different states in the arms "
                    f"{names}, so it is not known which is right. Give the task reference_sql, "
                    f"reference_edits or `expect`{choose}. In '{other.arm.name}':\n{lines}"
                )
            )

    async def changes(self, work: Work) -> list[Difference]:
        assert work.files
        try:
            async with self.grader.opened(work.files, self.prepared.services.host) as state:
                return await in_thread(list, self.grader.changes(state))
        except StateTooLargeError:
            raise UnsoundTaskError("it changes more than can be compared") from None

    async def _fault(
        self, work: Work, target: Target | None, *, is_reference: bool = True
    ) -> str | None:
        """Grade the work, and return why it fails, or None if it passes.

        Judged expectations are skipped, as a judge would cost money. So are expected calls for a
        reference without calls, which cannot make them.
        """
        skips_calls = is_reference and not self.world.reference.calls
        expectations = tuple(
            each
            for each in self.grader.expectations
            if not (each.needs.judge or (skips_calls and each.reason == "wrong_calls"))
        )
        grader = replace(
            self.grader, expectations=expectations, reference=target.reference if target else None
        )
        if target and work.files:
            evidence = Evidence.from_bytes(work.files)
            evidence.reference, evidence.target = target.reference, target.evidence
            work = replace(work, files=evidence.to_bytes())
        task, services = replace(self.task, grader=grader), self.prepared.services
        async with self.turns:
            grade = await grading.grade(task, work, services, Journal())
        return None if grade.passed else grade.detail or grade.reason

    async def play(self, ready: ReadyArm, action: Action) -> Work:
        """One trial from a fresh state, in which `action` takes the agent's place."""
        async with self.turns:
            with suppress(TrialError):  # A set-up or a server that fails gets a second try.
                return await self._play(ready, action)
            return await self._play(ready, action)

    async def _play(self, ready: ReadyArm, action: Action) -> Work:
        services, journal = self.prepared.services, Journal()
        is_inside = any(source.launch.sandboxed for source, _ in ready.servers)
        sandboxed = is_inside or ready.arm.has_direct_access
        async with services.sandboxes.work_area(self.task, sandboxed=sandboxed) as area:
            context = grading.context_for(self.task, ready.arm, services, area.sandbox, journal)
            async with self.world.open(context) as world:
                area = replace(area, placeholders={**area.placeholders, **world.placeholders})
                async with self._tools(ready, area) as tools:
                    await world.end_set_up(context)
                    if action == "solves":
                        journal.reply = await world.apply_reference(context, tools)
                    elif action == "reads":
                        for tool in islice(filter(_only_reads, tools), _READS_TRIED):
                            await tool.call({})
                if world.reference_fault:
                    raise UnsoundTaskError(world.reference_fault)
                if (files := await world.capture(context)) is None:
                    raise UnsoundTaskError("it changes more than can be compared")
                return Work(journal.reply, files)

    @asynccontextmanager
    async def _tools(self, ready: ReadyArm, area: WorkArea) -> AsyncIterator[Sequence[Tool]]:
        own = self.world.server if self.world.reference.calls else None
        if not (ready.servers or own):
            yield ()
            return
        from liftbench.servers.tools import CurrentTools

        async with AsyncExitStack() as stack:
            connections = []
            for source, _ in ready.servers:
                await source.set_up(area)
                if not source.launch.server.setup_only:
                    connections.append(await stack.enter_async_context(source.connect(area)))
            if own:
                connecting = connect_task_server(own, self.prepared.services, area.placeholders)
                connections.append(await stack.enter_async_context(connecting))
            yield CurrentTools(connections, Journal().clock)

    def take_earlier_outcome(self, targets: dict[str, Target | None]) -> bool:
        """Adds the task's target to `targets` if the same check has passed earlier today."""
        path, reference = self._outcome_path(), self.grader.reference
        if not path or self.prepared.services.settings.rebuild or not path.exists():
            return False
        # A set-up or a reference may work out a date, such as that of next week.
        if _dates_of(path.stat().st_mtime) != _dates_of(time.time()):
            return False
        changes, _, evidence = path.read_bytes().partition(b"\n")
        targets[self.task.id] = Target(reference, changes.decode(), evidence) if reference else None
        return True

    def _keep(self, target: Target | None, *, may_skip: bool) -> None:
        if target:
            write_output(
                target_path(self.prepared.services.host, target.reference), target.evidence
            )
        if may_skip and (path := self._outcome_path()):
            draft = path.with_suffix(f".{time.monotonic_ns()}")  # A half-written one is never read.
            write_output(
                draft, [target.changes.encode(), b"\n", target.evidence] if target else b""
            )
            draft.replace(path)

    def _outcome_path(self) -> Path | None:
        """The file that remembers that this check passed.

        None if the outcome depends on the user's commands, which can do anything.
        """
        world = self.world
        if world.start.has_commands or world.probes or world.reference.script:
            return None
        servers = [
            [_servers_key(r), [offer.version for _, offer in r.servers]] for r in self.arms()
        ]
        name = digest([task_key(self.task), servers])
        return self.prepared.services.host.home / "references" / f"{name}.checked"
