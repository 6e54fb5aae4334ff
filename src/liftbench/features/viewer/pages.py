"""The pages of `liftbench view`, drawn from the store as it is at each request."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import to_json

from liftbench.core.errors import LiftbenchError
from liftbench.core.journal import Event
from liftbench.core.text import count
from liftbench.core.trial import Trial
from liftbench.reports.html import run_page
from liftbench.reports.html.details import show_running, show_trial
from liftbench.reports.html.entries import RunEntry, entry_of
from liftbench.reports.html.grid import Grid
from liftbench.reports.html.history import history_page
from liftbench.reports.record import RunRecord
from liftbench.store.lineage import Lineage, lineage_of, lineages
from liftbench.store.live import ReadOnlyStore, TrialKey

RUNS_ON_A_PAGE = 50
# Any port is allowed, so that tunnels work. Other host names are refused, against DNS rebinding.
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_Stamp = tuple[object, ...]


@dataclass(frozen=True)
class _Snapshot:
    """A run at one moment."""

    record: RunRecord
    is_going: bool
    under_way: Mapping[TrialKey, list[Event]] = field(default_factory=dict)

    @property
    def progress(self) -> str | None:
        run = self.record.run
        ended = f"{len(run.trials):,} of {count(run.planned, 'trial')} have ended."
        return ended if self.is_going else None


class Viewer(ExitStack):
    def __init__(self, home: Path) -> None:
        super().__init__()
        self._home = home
        self._reader: ReadOnlyStore | None = None
        # The run's stamp is an argument, so these caches miss once the run has changed.
        self._snapshot = lru_cache(4)(self._take_snapshot)
        self._entry = lru_cache(10 * RUNS_ON_A_PAGE)(self._summarize)
        # A run's origins never change, so they are read again only when there are more runs.
        self._lineages_among = lru_cache(1)(lambda store, _: lineages(store))

    def application(self) -> web.Application:
        application = web.Application(middlewares=[_guard])
        application.router.add_get("/", self._list)
        application.router.add_get("/{kind:runs|parts}/{run}", self._run)
        application.router.add_get("/{kind:runs|parts}/{run}/task", self._task)
        return application

    def store(self) -> ReadOnlyStore | None:
        """The store, opened read-only, or None until the first run has created it."""
        if not self._reader and (self._home / "store.sqlite").exists():
            reader = self.enter_context(ReadOnlyStore(self._home))
            if not reader.is_made:
                reader.close()
                return None
            self._reader = reader
        return self._reader

    async def _list(self, request: web.Request) -> web.Response:
        store, asked = self.store(), request.query.get("page", "1")
        if not (asked.isdecimal() and len(asked) < 9 and (page := int(asked))):
            raise web.HTTPBadRequest(text="The page must be a number from 1.")
        known = self._lineages()
        shown = known[(page - 1) * RUNS_ON_A_PAGE : page * RUNS_ON_A_PAGE]
        stamps = {each: store.stamp(each.newest) for each in shown} if store else {}
        pages = {
            "← Newer": page - 1,
            "Older →": page + 1 if page * RUNS_ON_A_PAGE < len(known) else 0,
        }

        def draw(etag: str) -> bytes:
            found = [self._entry(store, lineage, stamp) for lineage, stamp in stamps.items()]
            return history_page(
                [entry for entry, _ in found],
                address_of,
                states={entry.id: state for entry, state in found if state},
                pages={name: f"/?page={number}" for name, number in pages.items() if number},
                etag=etag,
            )

        return _page_unless_unchanged(request, (len(known), stamps), draw)

    async def _run(self, request: web.Request) -> web.Response:
        store, lineage, run_id, stamp = self._find(request)

        def draw(etag: str) -> bytes:
            snapshot = self._snapshot(store, run_id, stamp)
            running = dict.fromkeys(key[:2] for key in snapshot.under_way)
            return run_page(
                snapshot.record,
                Grid(snapshot.record, running if snapshot.is_going else None),
                {"address": f"{request.rel_url.raw_path}/task"},
                home="/",
                progress=snapshot.progress,
                etag=etag,
                parts={each: _address_of_part(each) for each in lineage.ids[:-1]},
                whole=None if run_id == lineage.newest else address_of(run_id),
            )

        return _page_unless_unchanged(request, (lineage.newest, stamp), draw)

    async def _task(self, request: web.Request) -> web.Response:
        store, _, run_id, stamp = self._find(request)
        snapshot, task = self._snapshot(store, run_id, stamp), request.query.get("id")
        record = snapshot.record
        trials = [show_trial(record, trial) for trial in record.run.trials if trial.task == task]
        trials += [
            show_running(record, arm, attempt, events)
            for (own, arm, attempt), events in snapshot.under_way.items()
            if own == task
        ]
        return web.Response(body=to_json(trials), content_type="application/json")

    def _lineages(self) -> list[Lineage]:
        store = self.store()
        return self._lineages_among(store, len(store.run_ids())) if store else []

    def _find(self, request: web.Request) -> tuple[ReadOnlyStore, Lineage, str, _Stamp]:
        """The store, lineage, id and stamp of the run that a request names. Raises a 404 if none.

        The address of a run that was continued leads to its newest part.
        """
        store, asked = self.store(), request.match_info["run"]
        if not (store and (lineage := lineage_of(asked, self._lineages()))):
            raise web.HTTPNotFound(text="There is no such run in this store.")
        run_id = asked if request.match_info["kind"] == "parts" else lineage.newest
        return store, lineage, run_id, (store.stamp(run_id), store.log_size(run_id))

    def _take_snapshot(self, store: ReadOnlyStore, run_id: str, _: _Stamp | None) -> _Snapshot:
        is_going, run = store.is_going(run_id), store.load(run_id)
        if not is_going:
            if not run.stopped and len(run.trials) < run.planned:
                done = f"{len(run.trials):,} of {count(run.planned, 'trial')}"
                note = f"The run was killed after {done}. Add --resume to continue."
                run = replace(run, warnings=(*run.warnings, note))
            return _Snapshot(RunRecord(run, store), is_going)
        ended = {(t.task, t.arm, t.attempt): t for t in run.trials if not _is_being_graded(t)}
        record = RunRecord(replace(run, trials=tuple(ended.values())), store)
        return _Snapshot(record, is_going, store.under_way(run_id, ended))

    def _summarize(
        self, store: ReadOnlyStore, lineage: Lineage, stamp: _Stamp
    ) -> tuple[RunEntry, tuple[str, str] | None]:
        """A run's entry in the list, and a label and sentence to show if it has no result."""
        snapshot = self._take_snapshot(store, lineage.newest, stamp)
        entry = replace(entry_of(snapshot.record), continues=tuple(lineage.ids[:-1]))
        if entry.spent_usd is not None:
            entry = replace(entry, spent_usd=lineage.spent_usd(store))
        if note := snapshot.record.search_note:
            return entry, ("search_step", note)
        return entry, ("running", snapshot.progress) if snapshot.progress else None


def address_of(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def _address_of_part(run_id: str) -> str:
    return f"/parts/{quote(run_id, safe='')}"


def _is_being_graded(trial: Trial) -> bool:
    """Whether a trial of a live run is stored only provisionally, while it is graded.

    A patch is stored as interrupted before its tests run, in case the run is killed.
    """
    return trial.reason == "interrupted"


def _page_unless_unchanged(
    request: web.Request, state: object, draw: Callable[[str], bytes]
) -> web.Response:
    etag = sha256(repr(state).encode()).hexdigest()[:16]
    if any(each.value == etag for each in request.if_none_match or ()):
        return web.Response(status=304)
    return web.Response(body=draw(etag), content_type="text/html", charset="utf-8")


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "").lower()
    name, _, port = host.rpartition(":")
    if (name if port.isdecimal() else host) not in _LOOPBACK_NAMES:
        raise web.HTTPForbidden(text="liftbench view answers only to localhost and 127.0.0.1.")
    try:
        response = await handler(request)
    except LiftbenchError as error:
        response = web.Response(status=500, text=str(error))
    response.headers.update(_HEADERS)
    return response
