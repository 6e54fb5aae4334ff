"""The agent's part of a trial: prepare its place, connect its servers, run it, capture its work."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from liftbench.agents import Job
from liftbench.agents.command import code_digest
from liftbench.core.errors import TrialError
from liftbench.core.grading import Work
from liftbench.core.journal import Journal
from liftbench.core.patch import split
from liftbench.core.sandbox import Command, Sandbox, WorkArea
from liftbench.core.stack import stack_of
from liftbench.core.stage import Scene
from liftbench.core.task import Task
from liftbench.core.text import fill
from liftbench.core.trial import ServerUse
from liftbench.features.profile.profiler import Profiler
from liftbench.replies.thinking import without_thinking
from liftbench.runner import server_files, task_tools
from liftbench.runner.baseline import PatchTracker
from liftbench.runner.bench import Bench, ReadyAgent, ReadyArm
from liftbench.runner.leaks import has_leaked
from liftbench.runner.preflight.sandbox import agent_install, all_equipment
from liftbench.runner.stint import AgentRun
from liftbench.runner.tries import until_passed
from liftbench.runner.workflow import run_steps
from liftbench.sandboxes import history

if TYPE_CHECKING:
    from liftbench.servers.connection import Connection


class Solving:
    def __init__(
        self, bench: Bench, ready: ReadyArm, task: Task, journal: Journal, profiler: Profiler
    ) -> None:
        self.ending: TrialError | None = None
        """What the arm ran into, if anything. Its work is graded all the same."""
        self._bench = bench
        self._ready = ready
        self._task = task
        self._journal = journal
        self._profiler = profiler
        self._connections: list[Connection] = []
        self._stints: list[AgentRun] = []
        self._baseline: PatchTracker | None = None
        self._names_at_start: frozenset[str] = frozenset()
        self._checks: list[Callable[[], None]] = []

    async def work(self) -> Work:
        async with AsyncExitStack() as place:
            scene = await self._set_stage(place)
            area, task = await self._open_site(place), self._task
            sandbox = area.sandbox if area else None
            if sandbox and task.grader.takes_patch:
                await self._hide_later_commits(sandbox)
                self._baseline = PatchTracker(sandbox, task.reference or "")
                if self._ready.servers:
                    self._names_at_start = await server_files.top_level_names(sandbox)
            async with self._bench.turn(self._ready.arm.name), AsyncExitStack() as access:
                self._require_unchanged_code()
                await self._connect(area, access)
                job = self._job(area)
                await job.end_set_up()
                await access.enter_async_context(self._profiler.sampling())
                grading = self._bench.grading(task, Journal())
                self.ending = await until_passed(job, self._solve, grading)
                self._check_servers(area)
                if scene:  # A server that stops may take its pages with it.
                    return Work(self._journal.reply, await scene.examine())
            if task.grader.reads_calls:
                calls = task_tools.calls_of(self._journal.events, self._bench)
                return Work(self._journal.reply, calls)
            if not (sandbox and (task.workspace or task.grader.captures_always)):
                return Work(self._journal.reply)
            return Work(self._journal.reply, await self._capture(sandbox))

    def _check_servers(self, area: WorkArea | None) -> None:
        self._journal.refused |= area.refused if area else set()
        for check in self._checks:
            check()
        for cause in self._journal.flags & {"server_refused", "server_disrupted"}:
            calls = (each for each in reversed(self._journal.events) if each["type"] == "tool")
            raise TrialError(cause, next((each["result"] for each in calls if each["error"]), ""))

    def _require_unchanged_code(self) -> None:
        for agent in self._ready.agents:
            if agent.arm.custom and code_digest(agent.arm.custom) != agent.code:
                raise TrialError("code_changed", f"agent {agent.arm.agent} was edited")

    async def _set_stage(self, place: AsyncExitStack) -> Scene | None:
        task, ready, stage = self._task, self._ready, self._task.stage
        if not (stage and (ready.servers or ready.arm.custom or stage.is_examined)):
            return None
        scene = await place.enter_async_context(stage.open(for_trial=True))
        self._task = replace(task, facts={**task.facts, stage.placeholder: scene.address})
        return scene

    async def _open_site(self, place: AsyncExitStack) -> WorkArea | None:
        task, ready = self._task, self._ready
        in_sandbox = any(source.launch.sandboxed for source, _ in ready.servers)
        sandboxed = in_sandbox or ready.needs_sandbox(task)
        needed = await all_equipment(self._bench, ready, task)
        own_servers = any(not each.shared or each.setup_command for each in ready.arm.servers)
        if sandboxed or own_servers or "{workdir}" in f"{ready.arm.prompt}{task.prompt}":
            opening = self._bench.area(task, needed, sandboxed=sandboxed)
            return await place.enter_async_context(self._profiler.area(opening))
        if ready.servers:  # Shared ones have folders of their own, so this stays unused.
            return WorkArea(self._bench.settings.scratch.root / "unused", task.placeholders, None)
        return None

    async def _solve(self, job: Job) -> TrialError | None:
        if self._ready.arm.steps:
            return await run_steps(self._ready, job, self._run_agent)
        return await self._run_agent(self._ready.agents[0], job)

    async def _run_agent(self, agent: ReadyAgent, job: Job) -> TrialError | None:
        if self._baseline and self._stints and agent.arm.options.get("pre"):
            await self._baseline.begin_later_set_up()
        own = await agent_install(self._bench, agent, self._task)
        job = replace(job, model=agent.model, agent_install=own)
        if self._connections:
            from liftbench.servers.tools import CurrentTools

            job = replace(job, server_tools=CurrentTools(self._connections, job.journal.clock))
        job.journal.note("prompt", text=job.prompt)
        self._stints.append(stint := AgentRun(self._bench, agent, job, self._connections))
        return await stint.run()

    async def _hide_later_commits(self, sandbox: Sandbox) -> None:
        if flag := await self._bench.environment_flag(self._task):
            self._journal.flags.add(flag)
        if self._task.workspace and not self._task.workspace.checkout:
            await history.forget_the_future(sandbox)
        await self._bench.installed_copies.hide(sandbox, self._task.id, self._task.reference or "")

    async def _end_set_up(self) -> None:
        if self._baseline:
            await self._baseline.end_set_up()

    async def _capture(self, sandbox: Sandbox) -> bytes | None:
        task, arm = self._task, self._ready.arm
        exclude = [path for each in arm.setups if each.custom for path in each.custom.exclude]
        if self._baseline:
            patch = await self._baseline.patch(exclude)
            return self._without_server_files(patch) if patch and arm.servers else patch
        if exclude:
            await sandbox.run(Command(["rm", "-rf", "--", *exclude]))
        if task.grader.in_place:
            self._journal.flags.add("graded_in_place")
        timeout = self._bench.experiment.design.limits.eval_timeout_seconds
        return await task.grader.examine(sandbox, without_thinking(self._journal.reply), timeout)

    def _without_server_files(self, patch: bytes) -> bytes:
        servers, events = self._ready.arm.servers, self._journal.events
        fix, text = self._task.reference or "", patch.decode()
        if has_leaked(fix, events, [server.name for server in servers]):
            self._journal.flags.add("fix_leaked")
        own = server_files.own_paths(text, self._names_at_start, servers, events, fix)
        return "".join(each.text for each in split(text) if not each.paths & own).encode()

    async def _connect(self, area: WorkArea | None, stack: AsyncExitStack) -> None:
        if area:
            await self._connect_in(area, stack)
        if self._task.server and self._ready.arm.agent != "noop":
            own = task_tools.connect(self._task.server, self._bench)
            self._connections.append(await stack.enter_async_context(own))

    async def _connect_in(self, area: WorkArea, stack: AsyncExitStack) -> None:
        for source, proof in self._ready.servers:
            server = source.launch.server
            if failure := await source.set_up(area):
                self._journal.flags.add("setup_failed")
                self._journal.note("setup", text=failure)
            if server.setup_only:
                continue
            self._journal.servers[server.name] = ServerUse(connected=False)
            connecting = self._profiler.server(source.connect(area))
            connection = await stack.enter_async_context(connecting)
            stack.callback(self._note_use, connection)
            if source.describe(connection).version != proof.version:
                self._journal.flags.add("tools_changed")
            self._connections.append(connection)
            checks, events = self._bench.server_checks, self._journal.events
            written = checks.written_so_far(server)
            stack.callback(checks.note_writes, connection, self._task, events)
            self._checks.append(
                partial(checks.check, source.launch, connection, self._task, events, written)
            )
        if own := self._task.workspace and self._task.workspace.stack:
            self._journal.flags.update((sandbox := stack_of(area.sandbox)).flags)
            if own.servers:
                from liftbench.runner.own_servers import connect_own_servers

                self._connections += await connect_own_servers(
                    own, sandbox, self._journal.servers, stack
                )

    def _note_use(self, connection: "Connection") -> None:
        journal, name = self._journal, connection.server.name
        if not (connection.alive or connection.server.shared):  # Another trial may be the cause.
            journal.flags.add("server_crashed")
        if connection.log.stray_line:
            journal.flags.add("server_stdout")
        log = connection.log.take()
        stints = [stint for stint in self._stints if stint.must_connect]
        taps = [stint.taps[name] for stint in stints if name in stint.taps]
        connected = all(tap.listed for tap in taps)
        has_model = any(stint.ready.agent.uses_model for stint in stints)
        is_offered = connected and has_model and not any(tap.withheld for tap in taps)
        journal.servers[name] = ServerUse(
            connected=connected,
            offered=len(connection.tools) if is_offered else 0,
            called=sum(call.server == name for call in journal.calls),
            deferred=any(tap.deferred for tap in taps),
            log=journal.attach(log.encode(), ".log") if log else None,
        )

    def _job(self, area: WorkArea | None) -> Job:
        task, arm, connections = self._task, self._ready.arm, self._connections
        limits = self._bench.experiment.design.limits
        values = {"workdir": area.workdir} if area else {}
        values = {**values, **task.placeholders, "problem_statement": fill(task.prompt, values)}
        prompt = fill(arm.prompt or "{problem_statement}", values, escapes=True)
        return Job(
            task=task,
            arm=replace(arm, servers=tuple(each.server for each in connections)),
            prompt=prompt,
            limits=replace(limits, timeout_seconds=task.timeout_seconds or limits.timeout_seconds),
            journal=self._journal,
            sandbox=area.sandbox if area else None,
            model=None,
            server_tools=(),
            server_instructions=[each.instructions for each in connections if each.instructions],
            end_set_up=self._end_set_up,
        )
