"""The workers of one run: each proved before it gets a trial, and dropped when it is lost."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from liftbench.core.errors import LiftbenchError, PreflightError, TrialError, UsageError, describe
from liftbench.core.text import count
from liftbench.features.cluster import messages as m
from liftbench.features.cluster.file_transfer import Packed
from liftbench.features.cluster.link import Link
from liftbench.features.cluster.placement import Placement
from liftbench.features.cluster.worker_setup import WorkerSetup
from liftbench.runner.plan import package_versions
from liftbench.runner.services import Prepared

_SECONDS_BETWEEN_LOOKS = 2.0
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 30.0
_MAX_WARNINGS = 10

Inbox = Callable[[m.TrialEvent | m.Record | None], None]
"""Receives the messages about one try, and None if its worker is lost."""


class Fleet:
    """The workers of one run. Each passes preflight before it gets a trial."""

    def __init__(
        self, prepared: Prepared, setup: WorkerSetup, client: Any, *, dry_run: bool
    ) -> None:
        assert prepared.experiment.execution.infrastructure
        self.placement: Placement[Link] = Placement()
        self.inboxes: dict[Link, dict[int, Inbox]] = {}
        """For each worker that takes trials, its tries' inboxes by their numbers."""
        self.abort: Callable[[TrialError], None] = lambda why: None
        self._prepared, self._services = prepared, prepared.services
        self._setup = setup
        self._client = client
        self._dry_run = dry_run
        self._wanted = prepared.experiment.execution.infrastructure.workers
        self._patience = prepared.experiment.execution.infrastructure.wait_seconds
        self._trials_each = prepared.experiment.execution.max_concurrent
        self._packages = package_versions()
        workspaces = filter(None, (task.workspace for task in prepared.experiment.tasks))
        self._environments = {each.environment for each in workspaces if each.image}
        self._following: dict[str, asyncio.Task[None]] = {}
        self._said: set[str] = set()
        self._faults = 0
        self._first: tuple[Link, m.Ready] | None = None
        self._experiment: Packed

    async def start(self) -> m.Ready:
        """Runs preflight on the workers, and returns what the first one to pass it found.

        One worker goes ahead of the rest, so that a fault of the experiment is reported once.
        """
        self._services.resources.push_async_callback(self._close)
        addresses, experiment = await self._wait_for_workers(), self._prepared.experiment
        self._experiment = self._setup.pack(experiment, is_first=True)
        faults: list[LiftbenchError] = []
        while addresses and not self._first and len(faults) < 3:
            faults += filter(None, [await self._add_worker(addresses.pop(0))])
        if not self._first:
            raise type(faults[0])(_distinct(faults))
        sound = tuple(task for task in experiment.tasks if task.id not in self._first[1].set_aside)
        self._experiment = self._setup.pack(experiment.with_design(tasks=sound), is_first=False)
        faults += filter(None, await asyncio.gather(*map(self._add_worker, addresses)))
        if len(self.inboxes) < self._wanted:
            ready = f"Only {len(self.inboxes)} of the {self._wanted} workers asked for can be used."
            raise PreflightError(f"{ready}\n{_distinct(faults)}")
        for fault in faults:
            self._warn(f"Left out: {fault}")
        self._services.resources.callback(asyncio.create_task(self._watch()).cancel)
        return self._first[1]

    async def _close(self) -> None:
        self.inboxes.clear()
        for task in self._following.values():
            task.cancel()
        await asyncio.gather(*self._following.values(), return_exceptions=True)

    async def _wait_for_workers(self) -> list[str]:
        deadline = time.monotonic() + self._patience
        while len(found := sorted(await self._client.nthreads())) < self._wanted:
            self._say(f"Waiting for {count(self._wanted, 'worker')}.")
            if time.monotonic() > deadline:
                has = count(len(found), "worker")
                waited = f"after {self._patience:g} s, the cluster has {has}"
                raise PreflightError(f"{waited} of {self._wanted}; see wait_seconds")
            await asyncio.sleep(0.25)
        return found

    async def _watch(self) -> None:
        staffed = signed = time.monotonic()
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            try:
                present = await self._client.nthreads()
                if time.monotonic() - signed > _SECONDS_BETWEEN_SIGNS_OF_LIFE:
                    # A scheduler that sees no task takes itself for idle, and may shut down.
                    self._sign, signed = self._client.submit(int, pure=False), time.monotonic()
            # A Dask client that has given up raises errors of many kinds.
            except Exception as error:
                return self.abort(TrialError("cluster_error", f"no scheduler: {describe(error)}"))
            for address in self._following.keys() - present.keys():
                self._following.pop(address).cancel()
            for address in present.keys() - self._following.keys():
                self._add_worker(address).add_done_callback(self._note_late_worker)
            if self.inboxes:
                staffed = time.monotonic()
            elif time.monotonic() - staffed > self._patience:
                why = f"no worker for {self._patience:g} s"
                return self.abort(TrialError("cluster_error", why))

    def _note_late_worker(self, outcome: "asyncio.Future[LiftbenchError | None]") -> None:
        if fault := outcome.result():
            self._warn(f"Left out: {fault}")

    def _add_worker(self, address: str) -> "asyncio.Future[LiftbenchError | None]":
        """Start preflight on a worker. The future gives its fault, or None once it takes trials."""
        outcome = asyncio.get_running_loop().create_future()
        self._following[address] = asyncio.create_task(self._follow_worker(Link(address), outcome))
        return outcome

    async def _follow_worker(
        self, link: Link, outcome: "asyncio.Future[LiftbenchError | None]"
    ) -> None:
        kind: type[LiftbenchError] = PreflightError
        why = "it left the cluster"
        try:
            link.send(m.Files(self._setup.files))
            await link.send_files(self._experiment.needs)
            images = tuple({image for image, *_ in self._environments if image})
            link.send(m.Prepare(self._experiment.packed, self._packages, images, self._dry_run))
            async with aclosing(link.messages(self._client)) as messages:
                async for message in messages:
                    self._receive(link, message)
                    if link in self.inboxes and not outcome.done():
                        outcome.set_result(None)
        except LiftbenchError as error:
            kind, why = UsageError if isinstance(error, UsageError) else kind, str(error)
        except OSError:
            why = "the connection to it ended"
        except Exception as error:  # Dask raises here whatever went wrong over there.
            why = describe(error)
        finally:
            told = self._services.redact(f"worker {link.address}: {why}")
            if not outcome.done():
                outcome.set_result(kind(told))
            self._lose(link, told)

    def _receive(self, link: Link, message: object) -> None:
        ledger = self._services.ledger
        match message:
            case m.TrialEvent(number) | m.Record(number):
                if inbox := self.inboxes.get(link, {}).get(number):
                    inbox(message)
            case m.Charge(cost_usd):
                ledger.charge(cost_usd)
            case m.AskBalance():
                link.send(m.Balance(ledger.spent, ledger.unmetered))
            case m.Note(text, is_warning=True) if text not in self._services.warnings:
                self._services.warnings.append(text)
            case m.Note(text, is_warning=False):
                self._say(text)
            case m.Abort(cause, detail):
                self.abort(TrialError(cause, detail))
            case m.PreflightFailed(reason, is_usage):
                raise (UsageError if is_usage else PreflightError)(reason)
            case m.Ready():
                self._admit(link, message)

    def _admit(self, link: Link, ready: m.Ready) -> None:
        first, expected = self._first = self._first or (link, ready)
        theirs, ours = _treatment(ready), _treatment(expected)
        if other := next((part for part in ours if theirs[part] != ours[part]), None):
            raise PreflightError(f"{other} is not the same as on {first.address}")
        has = set(ready.images)
        self.inboxes[link] = {}
        self.placement.add(link, self._trials_each, (e for e in self._environments if e[0] in has))

    def _lose(self, link: Link, why: str) -> None:
        link.is_lost = True
        self.placement.remove(link)
        if (inboxes := self.inboxes.pop(link, None)) is not None:
            # If Dask's own worker is still alive, a new worker process is started on it.
            self._following.pop(link.address, None)
            self._warn(f"Lost {why}. It had {count(len(inboxes), 'trial')} under way.")
            for inbox in list(inboxes.values()):
                inbox(None)

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self._services.settings.say(line)

    def _warn(self, line: str) -> None:
        self._faults += 1
        if self._faults <= _MAX_WARNINGS:
            self._services.warnings.append(line)
        elif self._faults == _MAX_WARNINGS + 1:
            self._services.warnings.append("More workers were lost or left out.")


def _distinct(faults: list[LiftbenchError]) -> str:
    """One fault for each cause. Each begins with its worker's address, and most workers fail alike."""
    by_cause = {str(fault).partition(": ")[2]: str(fault) for fault in faults}
    return "\n".join(list(by_cause.values())[:_MAX_WARNINGS])


def _treatment(ready: m.Ready) -> dict[str, object]:
    """The parts of a trial's fingerprint that depend on the worker, keyed by a label for errors."""
    servers = {
        f"the code or tool list of a server in arm '{arm}'": [each.offer.version for each in proven]
        for arm, proven in ready.servers.items()
    }
    installs = (each for agent in ready.installs for each in agent.values())
    builds = {folder.name for each in installs for folder in each.shared_folders}
    return {"the kind of sandbox": ready.sandbox, "an agent's build": builds, **servers}
