"""A run's process on one worker: preflight, then each try that the client sends on stdin."""

import asyncio
import gc
import logging
import os
import sys
from collections import deque
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from liftbench.core.errors import LiftbenchError, PreflightError, TrialError, UsageError
from liftbench.core.experiment import Experiment
from liftbench.core.grading import Work
from liftbench.core.journal import Event
from liftbench.core.task import Task
from liftbench.core.text import is_secret_name, map_text
from liftbench.core.trial import Trial
from liftbench.core.workspace import Workspace
from liftbench.features.cluster import file_transfer
from liftbench.features.cluster import messages as m
from liftbench.features.cluster.bridge import CHUNK
from liftbench.runner.execute import Runner, warning_into
from liftbench.runner.plan import package_versions
from liftbench.runner.preflight import preflight
from liftbench.runner.record import TrialRecord, needs_exact_work
from liftbench.runner.services import Prepared, Services, open_services
from liftbench.runner.trial import Queues, try_trial
from liftbench.sandboxes.scratch import Scratch


class WorkerProcess:
    def __init__(self, pipe: asyncio.WriteTransport, root: Path) -> None:
        self._pipe = pipe
        self._root = root
        self._prepared: Prepared
        self._services: Services
        self._tries: dict[int, asyncio.Task[None]] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._waiting_for_balance: deque[asyncio.Event] = deque()
        self._warned = 0

    async def serve(self, messages: AsyncIterator[Any]) -> None:
        """Returns once the client is gone, with every trial stopped and tidied up."""
        async with asyncio.TaskGroup() as self._group:
            async for message in messages:
                await self._handle(message)
            for task in (*self._background, *self._tries.values()):
                task.cancel()

    async def _handle(self, message: object) -> None:
        match message:
            case m.Files(archive):
                await asyncio.to_thread(file_transfer.extract, archive, self._root)
            case m.Prepare():
                self._background.add(self._group.create_task(self._serve_run(message)))
            case m.Begin(number):
                self._tries[number] = self._group.create_task(self._try(message))
                await asyncio.sleep(0)  # A task that is cancelled before it starts reports nothing.
            case m.Cancel(number) if number in self._tries:
                self._tries[number].cancel()
            case m.Balance(spent, unmetered):
                ledger = self._services.ledger
                ledger.spent = max(ledger.spent, spent)
                ledger.unmetered |= unmetered
                self._waiting_for_balance.popleft().set()
            case m.DropImages(packed) if self._services.sandboxes.images:
                for workspace in file_transfer.unpack(packed, self._root):
                    self._group.create_task(self._services.sandboxes.images.drop(workspace))

    def _send(self, message: object) -> None:
        if not self._pipe.is_closing():
            self._pipe.write(m.frame(message))

    async def _serve_run(self, message: m.Prepare) -> None:
        """Run preflight, then hold the run's services open until the client is gone."""
        experiment = _for_this_machine(file_transfer.unpack(message.packed, self._root), self._root)
        async with open_services(experiment, lambda line: self._send(m.Note(line))) as services:
            try:
                _require_same(message.packages, package_versions())
                services.settings.home.mkdir(parents=True, exist_ok=True)
                with warning_into(services.warnings):
                    self._prepared = await preflight(experiment, services, dry_run=message.dry_run)
                ready = await _findings(self._prepared, message.images)
            except (LiftbenchError, OSError) as error:
                why = services.redact(str(error))
                return self._send(m.PreflightFailed(why, isinstance(error, UsageError)))
            self._services = self._prepared.services
            services.ledger.on_charge = lambda cost_usd: self._send(m.Charge(cost_usd))
            if experiment.execution.budget is not None:
                services.ledger.ask_balance = self._ask_balance
            if services.models:
                services.models.watch(lambda why: self._send(m.Abort(why.cause, str(why))))
            self._send_warnings()
            self._send(ready)
            try:
                await asyncio.Future()
            finally:
                await asyncio.gather(*self._tries.values(), return_exceptions=True)

    async def _ask_balance(self) -> None:
        self._waiting_for_balance.append(answered := asyncio.Event())
        self._send(m.AskBalance())
        await answered.wait()

    def _send_warnings(self) -> None:
        for warning in self._services.warnings[self._warned :]:
            self._send(m.Note(self._services.redact(warning), is_warning=True))
        self._warned = len(self._services.warnings)

    async def _try(self, message: m.Begin) -> None:
        def watch(event: Event) -> None:
            event = map_text(event, self._services.redact)
            self._send(m.TrialEvent(message.number, event, record.journal.usage))

        def report(record: TrialRecord, trial: Trial, *, is_last: bool = False) -> None:
            work = record.work
            if work and is_last and not needs_exact_work(trial):
                work = Work("")  # The client only needs to know that there is some.
            events, artifacts = record.redacted_events(), record.redacted_artifacts(trial)
            self._send(m.Record(message.number, trial, events, artifacts, work, is_last))

        planned = file_transfer.unpack(message.packed, self._root)
        planned = replace(planned, task=_with_this_code(planned.task))
        record = TrialRecord(self._prepared, planned, message.run_id, watch, report)
        try:
            with warning_into(self._services.warnings):
                await try_trial(record, Queues())
        except asyncio.CancelledError:
            record.cut_short(TrialError("interrupted", "interrupted"))
        del self._tries[message.number]
        self._send_warnings()
        report(record, record.to_trial(), is_last=True)


def _for_this_machine(experiment: Experiment, root: Path) -> Experiment:
    """Lay the client's variables over this machine's, and hide this machine's secrets too."""
    own = {value.strip() for name, value in os.environ.items() if is_secret_name(name)}
    tasks = tuple(map(_with_this_code, experiment.tasks))
    return experiment.with_design(tasks=tasks).with_execution(
        environ={**os.environ, **experiment.execution.environ},
        secrets=experiment.execution.secrets | own,
        private_files=(root / "tasks",),
    )


def _with_this_code(task: Task) -> Task:
    """A task's own server is a module of liftbench, which need not be installed here."""
    if not (server := task.world.server):
        return task
    env = (*server.env, ("PYTHONPATH", os.environ["PYTHONPATH"]))
    return replace(task, world=replace(task.world, server=replace(server, env=env)))


def _require_same(wanted: Mapping[str, str], found: Mapping[str, str]) -> None:
    """These packages decide what a model is sent and what it costs, and a run records one version."""
    if other := [name for name in wanted if found.get(name, wanted[name]) != wanted[name]]:
        has = ", ".join(f"{name} {found[name]}" for name in other)
        pins = " ".join(f"{name}=={wanted[name]}" for name in other)
        raise PreflightError(f"it has {has}, unlike this machine. There, run: pip install {pins}")


async def _findings(prepared: Prepared, images: tuple[str, ...]) -> m.Ready:
    engine = prepared.services.sandboxes.images
    return m.Ready(
        sandbox=prepared.services.sandboxes.name,
        sandbox_reason=prepared.services.sandboxes.reason,
        servers={
            name: [
                m.ProvenServer(offer, source.launch.isolation, source.launch.package_version)
                for source, offer in ready.servers
            ]
            for name, ready in prepared.arms.items()
        },
        installs=[agent.installs for agent in prepared.agents],
        set_aside=dict(prepared.set_aside),
        images=tuple([n for n in images if engine and await engine.is_here(Workspace(image=n))]),
    )


async def _main() -> None:
    # Whatever a library or a child reads or prints must stay out of the messages.
    incoming, outgoing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)
    loop, reader, frames = asyncio.get_running_loop(), asyncio.StreamReader(CHUNK), m.Frames()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
    pipe, _ = await loop.connect_write_pipe(asyncio.Protocol, outgoing)

    async def messages() -> AsyncIterator[Any]:
        while chunk := await reader.read(CHUNK):
            for message in frames.feed(chunk):
                yield message

    with Runner(), Scratch() as scratch:
        await WorkerProcess(pipe, scratch.root).serve(messages())


if __name__ == "__main__":
    gc.set_threshold(50_000, 20, 100)
    logging.getLogger().addHandler(logging.NullHandler())
    asyncio.run(_main())
