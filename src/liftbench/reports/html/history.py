"""Shows many runs on one page: the front page of a published site and of the viewer."""

from collections.abc import Callable, Sequence
from typing import Any

from liftbench.reports.html.entries import RunEntry
from liftbench.reports.html.pages import render
from liftbench.reports.html.trends import trends_of


def latest_of(entries: Sequence[RunEntry]) -> RunEntry:
    """The newest complete run, or else the newest of all. `entries` has the newest first."""
    return next((entry for entry in entries if entry.is_complete), entries[0])


def history_page(entries: Sequence[RunEntry], address: Callable[[str], str], **frame: Any) -> bytes:
    """Renders the page that lists runs.

    `entries` has the newest first. `address` gives the link to a run's page.
    """
    values = {"states": {}, "pages": {}, "is_site": False, "trends": (), **frame}
    if values["is_site"]:
        values |= {"latest": latest_of(entries), "trends": list(trends_of(entries))}
    return render("history.html", entries=entries, address=address, **values)
