"""A trial's own Chromium: logged in, at the start page, and open to the arm's server."""

import asyncio
import json
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from liftbench.benchmarks.webarena import sites
from liftbench.benchmarks.webarena.page_checks import SITE_IS_DOWN, Look, require_up, visit
from liftbench.benchmarks.webarena.reset import Reset
from liftbench.core.errors import TrialError, describe
from liftbench.core.stack import Pairs
from liftbench.core.stage import Scene, Stage

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Dialog, Page, Playwright

PLACEHOLDER = "cdp_url"
ANSWER_HOSTS = (
    "github.com",
    "githubusercontent.com",
    "jsdelivr.net",
    "huggingface.co",
    "webarena.dev",
)
"""Where the tasks are published with their answers."""
_PROGRAMS = (
    *("chromium-headless-shell", "chromium", "google-chrome"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_PAGE_MILLISECONDS = 120_000
_WATCH_SECONDS = 10


@dataclass(frozen=True)
class Browser(Stage):
    start_urls: tuple[str, ...]
    sites: Pairs
    """The task's, by name."""
    logins: tuple[str, ...]
    looks: tuple[Look, ...]
    checks_url: bool
    changes_sites: bool
    reset: Reset
    settle_seconds: float
    program: str | None

    @property
    def placeholder(self) -> str:
        return PLACEHOLDER

    @property
    def is_examined(self) -> bool:
        return self.checks_url or bool(self.looks)

    @property
    def is_exclusive(self) -> bool:
        return self.changes_sites

    @property
    def kind(self) -> object:
        return self.sites, self.logins

    async def restore(self) -> None:
        await self.reset.run_if_due()

    @asynccontextmanager
    async def open(self, *, for_trial: bool) -> AsyncIterator[Scene]:
        from playwright.async_api import Error, async_playwright

        if for_trial:
            await self.restore()
            self.reset.is_due |= self.changes_sites
        async with async_playwright() as playwright, _Session(self, playwright) as session:
            try:
                await session.require_sites()
                await session.start(self.start_urls)
                session.watch_sites()
            except Error as error:
                raise TrialError("sandbox_error", f"the browser: {describe(error)[:400]}") from None
            yield session


class _Session(AsyncExitStack):
    def __init__(self, stage: Browser, playwright: "Playwright") -> None:
        super().__init__()
        self.address = ""
        self._stage = stage
        self._playwright = playwright
        self._tabs: list[Page] = []
        """In the order in which they last navigated."""
        self._dialogs: list[Dialog] = []
        self._outage: str | None = None
        self._has_failed_request = asyncio.Event()

    async def require_sites(self) -> None:
        """Not through the browser, which the agent may have closed."""
        client = await self._playwright.request.new_context(timeout=_PAGE_MILLISECONDS)
        try:
            for _, url in self._stage.sites:
                require_up(url, (await client.get(url, max_redirects=0)).status)
        finally:
            await client.dispose()

    def watch_sites(self) -> None:
        """An outage may be over when the trial ends, and the agent must not fail because of it."""
        watching = asyncio.create_task(self._until_outage())
        self.push_async_callback(asyncio.wait, [watching])
        self.callback(watching.cancel)

    async def _until_outage(self) -> None:
        """A failed request is no proof, since the agent may have asked for a page that never works."""
        from playwright.async_api import Error

        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_WATCH_SECONDS):
                        await self._has_failed_request.wait()
                self._has_failed_request.clear()
                await self.require_sites()
        except (Error, TrialError) as error:
            self._outage = describe(error)[:400]

    def _note_answer(self, url: str, status: int | None) -> None:
        """None means that there was no answer."""
        is_ours = url.startswith(tuple(address for _, address in self._stage.sites))
        if is_ours and status in (None, *SITE_IS_DOWN):
            self._has_failed_request.set()

    async def start(self, urls: tuple[str, ...]) -> None:
        context = await self._launch()
        first = context.pages[0]
        for site in self._stage.logins:
            await sites.log_in(first, site, dict(self._stage.sites)[site])
        tabs = [first, *[await context.new_page() for _ in urls[1:]]]
        for tab, url in zip(tabs, urls, strict=True):
            await visit(tab, url)
        await first.bring_to_front()
        for tab in reversed(tabs):
            self._follow(tab)
        context.on("page", self._follow)
        context.on("response", lambda answer: self._note_answer(answer.url, answer.status))
        context.on("requestfailed", lambda request: self._note_answer(request.url, None))
        # Without a listener, Playwright would dismiss the dialogs that the agent is to answer.
        context.on("dialog", lambda dialog: self._dialogs.append(dialog))

    async def _launch(self) -> "BrowserContext":
        profile = self.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        names = [self._stage.program] if self._stage.program else _PROGRAMS
        context = await self._playwright.chromium.launch_persistent_context(
            profile,
            executable_path=next(filter(None, map(shutil.which, names)), self._stage.program),
            args=["--remote-debugging-port=0", f"--host-resolver-rules={self._closed_hosts()}"],
            viewport={"width": 1280, "height": 720},
            handle_sigint=False,
        )
        self.push_async_callback(self._close, context)
        context.set_default_timeout(_PAGE_MILLISECONDS)
        port = Path(profile, "DevToolsActivePort").read_text().split()[0]
        self.address = f"http://127.0.0.1:{port}"
        return context

    def _closed_hosts(self) -> str:
        """Rules for Chromium's resolver, which also hold for pages that a server opens."""
        rules = [f"MAP {each}{host} ~NOTFOUND" for host in ANSWER_HOSTS for each in ("", "*.")]
        own = (urlsplit(url).hostname for _, url in self._stage.sites)
        return ", ".join([*rules, *(f"EXCLUDE {host}" for host in own)])

    async def _close(self, context: "BrowserContext") -> None:
        from playwright.async_api import Error

        with suppress(Error):
            await context.close()

    def _follow(self, tab: "Page") -> None:
        def note(frame: object) -> None:
            if frame is tab.main_frame:
                self._tabs = [*(each for each in self._tabs if each is not tab), tab]

        note(tab.main_frame)
        tab.on("framenavigated", note)

    async def examine(self) -> bytes:
        from playwright.async_api import Error

        if self._outage:
            raise TrialError("sandbox_error", f"a site was down during the trial: {self._outage}")
        try:
            await self.require_sites()
            return json.dumps(await self._examine()).encode() if self._stage.is_examined else b""
        except (Error, TrialError, OSError, LookupError, TypeError, ValueError) as error:
            fault = f"the sites could not be read: {describe(error)[:400]}"
            raise TrialError("sandbox_error", fault) from None

    async def _examine(self) -> dict[str, object]:
        from playwright.async_api import Error

        for dialog in self._dialogs:
            with suppress(Error):  # The agent has answered it.
                await dialog.dismiss()
        await asyncio.sleep(self._stage.settle_seconds)  # Its last click may still be loading.
        used = [tab for tab in self._tabs if tab.url != "about:blank"] or self._tabs
        page = ([tab for tab in used if not tab.is_closed()] or used)[-1]
        url, stage = page.url, self._stage
        if page.is_closed() and stage.looks:  # Agents often tidy up, which is no fault.
            await self.start(("about:blank",))
            page = self._tabs[-1]
            with suppress(Error):
                await page.goto(url)
            await asyncio.sleep(stage.settle_seconds)
        page.on("dialog", lambda dialog: dialog.accept())  # "Leave this page?"
        shop = sites.Shop(page, dict(stage.sites).get("shopping", ""))
        found = [await look.take(page, shop, stage.settle_seconds) for look in stage.looks]
        return {"url": url, "found": found}
