"""One check of a page, for WebArena's `program_html`. The makers' `func:` is matched, never run."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from liftbench.benchmarks.webarena import sites
from liftbench.core.errors import TrialError

if TYPE_CHECKING:
    from playwright.async_api import Page

_LAST = "last"
_POST = "func:reddit_get_post_url('__last_url__')"
_ORDER = "func:shopping_get_latest_order_url()"
_ROLE = re.compile(r"func:gitlab_get_project_memeber_role\(__page__, '([^']*)'\)")
_REVIEW = re.compile(r"func:shopping_get_sku_latest_review_(author|rating)\('([^']*)'\)")
_SCRIPTS = ("document.", "[...document.")
SITE_IS_DOWN = (502, 503, 504)
_READ_SECONDS = 60


def require_up(url: str, status: int) -> None:
    if status in SITE_IS_DOWN:
        raise TrialError("sandbox_error", f"{url} answered {status}")


async def visit(page: "Page", url: str) -> None:
    if answer := await page.goto(url):
        require_up(url, answer.status)


@dataclass(frozen=True)
class Look:
    url: str
    locator: str
    """An empty locator takes the whole page."""
    preparations: tuple[str, ...] = ()

    @property
    def unknown(self) -> str | None:
        if self.url not in (_LAST, _POST, _ORDER) and not self.url.startswith(("http", "__")):
            return self.url
        is_helper = _ROLE.fullmatch(self.locator) or _REVIEW.fullmatch(self.locator)
        is_known = is_helper or not self.locator.strip() or self.locator.startswith(_SCRIPTS)
        return None if is_known else self.locator

    @property
    def needs_shop(self) -> bool:
        return self.url == _ORDER or bool(_REVIEW.fullmatch(self.locator))

    async def take(self, page: "Page", shop: sites.Shop, settle_seconds: float) -> str:
        from playwright.async_api import Error

        url = await shop.latest_order_url() if self.url == _ORDER else self.url
        if url == _POST and (url := sites.post_of(page.url)) == page.url:
            with suppress(Error):  # The agent chose this address, which may lead nowhere.
                await page.goto(url)
        elif url != _LAST:
            await visit(page, url)
        if url != _LAST:
            await asyncio.sleep(settle_seconds)
        if review := _REVIEW.fullmatch(self.locator):
            return await shop.latest_review(review[2], review[1])
        try:
            async with asyncio.timeout(_READ_SECONDS):
                with suppress(Error):
                    return await self._read(page)
                # As with the makers, a locator that fails means the wrong page, if that is alive.
                await page.evaluate("0")
                return ""
        except TimeoutError:
            raise TrialError("sandbox_error", f"{page.url} hung for {_READ_SECONDS} s") from None

    async def _read(self, page: "Page") -> str:
        from playwright.async_api import Error

        if not self.locator.strip():
            return await page.content()
        if member := _ROLE.fullmatch(self.locator):
            return str(await page.evaluate(sites.ROLE_OF_MEMBER, member[1]))
        with suppress(Error):
            for script in self.preparations:
                await page.evaluate(f"() => {script}")
        return str(await page.evaluate(f"() => {self.locator}"))
