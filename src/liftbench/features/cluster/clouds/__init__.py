"""Machines that a run creates, and deletes again. A note in the state folder outlives a crash."""

import asyncio
import json
import secrets
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from filelock import FileLock, Timeout

from liftbench.core.errors import (
    LiftbenchError,
    PreflightError,
    UsageError,
    describe,
    missing_extra,
)
from liftbench.core.experiment import Infrastructure
from liftbench.features.cluster.clouds.cloud import Cloud, Resource
from liftbench.runner.services import Services
from liftbench.store import home

_CLOUDS = {"azure": "Azure", "aws": "Aws", "gcp": "Gcp", "kubernetes": "Kubernetes"}


def _cloud(mode: str, name: str, options: Mapping[str, Any]) -> Cloud:
    try:
        kind: type[Cloud] = resolve_name(f"{__name__}.{mode}:{_CLOUDS[mode]}")
    except ImportError:
        raise missing_extra(mode, f"infrastructure.mode: {mode}") from None
    return kind(name, options)


def _notes(environ: Mapping[str, str]) -> Path:
    return home(environ) / "clusters"


class CloudMachines:
    def __init__(self, infrastructure: Infrastructure, services: Services) -> None:
        self.has_run_failed: Callable[[], bool] = lambda: False
        self._services = services
        self._mode, self._options = infrastructure.mode, infrastructure.options
        self._cloud = _cloud(self._mode, f"liftbench-{secrets.token_hex(4)}", self._options)
        self._note = _notes(services.settings.environ) / f"{self._cloud.name}.json"
        self._deletes = self._options.get("auto_shutdown", self._options.get("auto_cleanup"))
        self._creating: asyncio.Task[None]

    def _say(self, line: str) -> None:
        """Prints a line, and ignores a closed output, as after Ctrl-C: deletion must go on."""
        with suppress(OSError, SystemExit):
            self._services.settings.say(line)

    def lines(self) -> list[str]:
        end = "They are deleted when the run ends"
        if not self._deletes:
            end = "They are kept until `liftbench cleanup`"
        elif self._options["preserve_on_error"]:
            end += ", but kept if it fails (preserve_on_error)"
        return [f"To create on {self._mode}:", *(f"  {x}" for x in self._cloud.plan()), f"{end}."]

    async def begin(self) -> tuple[str, Any]:
        """Create the machines. Returns the scheduler's address and the TLS keys for it."""
        from distributed import Security

        cloud, resources, security = self._cloud, self._services.resources, Security.temporary()
        with _reporting(f"{self._mode} cannot be used", PreflightError):
            place = await cloud.sign_in()
        self._note.parent.mkdir(parents=True, exist_ok=True)
        resources.enter_context(FileLock(self._note.with_suffix(".lock")))
        self._note.write_text(json.dumps({"mode": self._mode, "place": place}))
        self._say(f"Creating {cloud.name}. Its software takes some minutes to install.")
        creating = self._creating = asyncio.create_task(cloud.create(security))
        resources.push_async_exit(self._end)
        try:
            with _reporting(f"{cloud.name} could not be created", PreflightError):
                await asyncio.shield(creating)
        except asyncio.CancelledError:
            # A deletion that overtook a request under way would miss what that request creates.
            cloud.is_wanted = False
            self._say("Waiting for the requests that are under way.")
            await asyncio.gather(creating, return_exceptions=True)
            raise
        with _reporting(f"{cloud.name} cannot be reached", PreflightError):
            return await cloud.reach(resources), security

    async def _end(self, kind: type[BaseException] | None, *_: object) -> None:
        """Delete or keep the machines. It never raises, as the run's outcome matters more."""
        say, name, has_failed = self._say, self._cloud.name, self.has_run_failed()
        if kind:  # A mistake in the command or the file leaves nothing to look at there.
            has_failed = issubclass(kind, Exception) and not issubclass(kind, UsageError)
        advice = "They cost money until you run: liftbench cleanup"
        keeps = not self._deletes or (has_failed and self._options["preserve_on_error"])
        try:
            with _reporting(f"{name} could not be deleted"):
                if keeps and await self._cloud.find():
                    return say(f"Keeping {name}{self._cloud.access}. {advice}")
                say(f"Deleting {name}.")
                with _first_interrupt_held(say):
                    await self._cloud.delete(await self._cloud.find())
                if self._creating.done() and not self._creating.cancelled():
                    _forget(self._note)
                else:
                    say("A request under way may yet create a machine. Run: liftbench cleanup")
        except LiftbenchError as error:
            say(f"{error}. {advice}")


@dataclass(frozen=True)
class CloudLeftover:
    """The cloud resources that an ended run left behind, and the file that records them."""

    cloud: Cloud
    note: Path
    resources: list[Resource]

    async def remove(self) -> list[str]:
        """Deletes the resources. Returns an error message if that fails, or else an empty list."""
        if not self.resources:
            return []
        try:
            with _reporting(self.cloud.name):
                await self.cloud.sign_in()
                await self.cloud.delete(await self.cloud.find())
                self.forget()
        except LiftbenchError as error:
            return [str(error)]
        return []

    def forget(self) -> None:
        _forget(self.note)


async def leftovers(environ: Mapping[str, str], say: Callable[[str], None]) -> list[CloudLeftover]:
    """The machines of runs that are over."""
    found = []
    for note in sorted(_notes(environ).glob("*.json")):
        try:
            lock = FileLock(note.with_suffix(".lock"), timeout=0)  # A run under way holds it.
            with _reporting(note.stem), suppress(Timeout), lock:
                written = json.loads(note.read_bytes())
                cloud = _cloud(written["mode"], note.stem, written["place"])
                await cloud.sign_in()
                found.append(CloudLeftover(cloud, note, await cloud.find()))
        except LiftbenchError as error:
            say(f"Cannot look for {error}")
    return found


def _forget(note: Path) -> None:
    note.unlink(missing_ok=True)
    note.with_suffix(".lock").unlink(missing_ok=True)


@contextmanager
def _reporting(what: str, kind: type[LiftbenchError] = LiftbenchError) -> Iterator[None]:
    """Turn any exception into a short error, as the clouds' SDKs share no base class for theirs."""
    try:
        yield
    except Exception as error:
        raise kind(f"{what}: {describe(error)}") from None


@contextmanager
def _first_interrupt_held(say: Callable[[str], None]) -> Iterator[None]:
    def hold(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        say("Still deleting. Another Ctrl-C leaves the rest to `liftbench cleanup`.")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
