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
from liftbench.core.journal import Event, Journal
from liftbench.core.task import Task
from liftbench.core.text import is_secret_name, map_text
from liftbench.core.trial import Trial
from liftbench.core.workspace import Workspace
from liftbench.features.cluster import file_transfer
from liftbench.features.cluster import messages as m
from liftbench.features.cluster.bridge import CHUNK
from liftbench.runner.bench import Bench
from liftbench.runner.execute import library_warnings
from liftbench.runner.preflight import preflight
from liftbench.runner.trial import TrialTry
from liftbench.runner.versions import versions
from liftbench.sandboxes.scratch import Scratch
from liftbench.store import home


class WorkerProcess:
    def __init__(self, pipe: asyncio.WriteTransport, root: Path) -> None:
        self._pipe = pipe
        self._root = root
        self._bench: Bench
        self._tries: dict[int, asyncio.Task[None]] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._waiting_for_balance: deque[asyncio.Event] = deque()
        self._warned = 0

    async def serve(self, orders: AsyncIterator[Any]) -> None:
        """Returns once the client is gone, with every trial stopped and tidied up."""
        async with asyncio.TaskGroup() as self._group:
            async for order in orders:
                await self._obey(order)
            for task in (*self._chores, *self._tries.values()):
                task.cancel()

    async def _obey(self, order: object) -> None:
        match order:
            case m.Files(archive):
                await asyncio.to_thread(file_transfer.extract, archive, self._root)
            case m.Prepare():
                self._chores.add(self._group.create_task(self._keep_bench(order)))
            case m.Begin(number):
                self._tries[number] = self._group.create_task(self._try(order))
                await asyncio.sleep(0)  # A task that is cancelled before it starts reports nothing.
            case m.Cancel(number) if number in self._tries:
                self._tries[number].cancel()
            case m.Balance(spent, unmetered):
                ledger = self._bench.ledger
                ledger.spent = max(ledger.spent, spent)
                ledger.unmetered |= unmetered
                self._waiting_for_balance.popleft().set()
            case m.DropImages(packed) if self._bench.images:
                for workspace in file_transfer.unpack(packed, self._root):
                    self._group.create_task(self._bench.images.drop(workspace))

    def _send(self, message: object) -> None:
        if not self._pipe.is_closing():
            self._pipe.write(m.frame(message))

    async def _keep_bench(self, order: m.Prepare) -> None:
        experiment = _settled(file_transfer.unpack(order.packed, self._root), self._root)
        async with Bench(experiment, lambda line: self._send(m.Note(line))) as bench:
            self._bench = bench
            bench.enter_context(library_warnings(bench.warnings))
            try:
                _require_same(order.packages, versions(experiment, None)["packages"])
                home(experiment.execution.environ).mkdir(parents=True, exist_ok=True)
                await preflight(bench, dry_run=order.dry_run)
                ready = await _findings(bench, order.images)
            except (LiftbenchError, OSError) as error:
                return self._send(m.Unfit(bench.redact(str(error)), isinstance(error, UsageError)))
            bench.ledger.on_charge = lambda cost_usd: self._send(m.Charge(cost_usd))
            if experiment.execution.budget is not None:
                bench.ledger.ask_balance = self._ask_balance
            if bench.models:
                bench.models.watch(lambda why: self._send(m.Abort(why.cause, str(why))))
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
        for warning in self._bench.warnings[self._warned :]:
            self._send(m.Note(self._bench.redact(warning), is_warning=True))
        self._warned = len(self._bench.warnings)

    async def _try(self, order: m.Begin) -> None:
        redact = self._bench.redact

        def watch(event: Event) -> None:
            self._send(m.Step(order.number, map_text(event, redact), journal.usage))

        def report(trial: Trial, *, is_last: bool = False) -> None:
            work = attempt.work
            if work and is_last and trial.status != "error" and "patch_redacted" not in trial.flags:
                work = Work("")  # The store has no use for an exact copy.
            kept = {
                n: a if n == trial.work else redact.data(a) for n, a in journal.artifacts.items()
            }
            events = map_text(journal.events, redact)
            self._send(m.Record(order.number, trial, events, kept, work, is_last))

        journal = Journal(watch)
        slot = file_transfer.unpack(order.packed, self._root)
        attempt = TrialTry(self._bench, replace(slot, task=_with_this_code(slot.task)), journal)
        try:
            await attempt.run(report, order.run_id)
        except asyncio.CancelledError:
            attempt.cut_short(TrialError("interrupted", "interrupted"))
        del self._tries[order.number]
        self._send_warnings()
        report(attempt.record(order.run_id), is_last=True)


def _settled(experiment: Experiment, root: Path) -> Experiment:
    """With this machine's variables under the client's, and its secrets among those to hide."""
    own = {value.strip() for name, value in os.environ.items() if is_secret_name(name)}
    return experiment.with_design(
        tasks=tuple(map(_with_this_code, experiment.tasks))
    ).with_execution(
        environ={**os.environ, **experiment.execution.environ},
        secrets=experiment.execution.secrets | own,
        private_files=(root / "tasks",),
    )


def _with_this_code(task: Task) -> Task:
    """A task's own server is a module of liftbench, which need not be installed here."""
    if not (server := task.server):
        return task
    env = (*server.env, ("PYTHONPATH", os.environ["PYTHONPATH"]))
    return replace(task, server=replace(server, env=env))


def _require_same(wanted: Mapping[str, str], found: Mapping[str, str]) -> None:
    """These decide what a model is sent and what a call costs, and the run records one version."""
    if other := [name for name in wanted if found.get(name, wanted[name]) != wanted[name]]:
        has = ", ".join(f"{name} {found[name]}" for name in other)
        pins = " ".join(f"{name}=={wanted[name]}" for name in other)
        raise PreflightError(f"it has {has}, unlike this machine. There, run: pip install {pins}")


async def _findings(bench: Bench, images: tuple[str, ...]) -> m.Ready:
    engine = bench.images
    return m.Ready(
        sandbox=bench.sandbox_name,
        sandbox_reason=bench.sandbox_reason,
        servers={
            name: [
                m.ProvenServer(proof, source.launch.isolation, source.launch.package_version)
                for source, proof in ready.servers
            ]
            for name, ready in bench.arms.items()
        },
        agent_install=[agent.agent_install for agent in bench.agents],
        set_aside=bench.set_aside,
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

    async def orders() -> AsyncIterator[Any]:
        while chunk := await reader.read(CHUNK):
            for order in frames.feed(chunk):
                yield order

    with Scratch() as scratch:
        await WorkerProcess(pipe, scratch.root).serve(orders())


if __name__ == "__main__":
    gc.set_threshold(50_000, 20, 100)
    logging.getLogger().addHandler(logging.NullHandler())
    asyncio.run(_main())
