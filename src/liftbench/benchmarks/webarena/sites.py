"""What is particular to WebArena's sites: their logins, and the makers' helpers for grading."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlparse

from liftbench.core.errors import TrialError

if TYPE_CHECKING:
    from playwright.async_api import Page

# The makers' images come with these accounts, and their README publishes them.
ACCOUNTS = {
    "shopping": ("emma.lopez@gmail.com", "Password.123"),
    "shopping_admin": ("admin", "admin1234"),
    "reddit": ("MarvelsGrantMan136", "test1234"),
    "gitlab": ("byteblaze", "hello1234"),
}
# The login page, a page that only its user gets, and a word on that. Without a word, it must not
# redirect.
_PAGES = {
    "shopping": ("/customer/account/login/", "/wishlist/", ""),
    "shopping_admin": ("", "/dashboard", "Dashboard"),
    "reddit": ("/login", f"/user/{ACCOUNTS['reddit'][0]}/account", "Delete"),
    "gitlab": ("/users/sign_in", "/-/profile", ""),
}
ROLE_OF_MEMBER = """name => {
  const all = selector => [...document.querySelectorAll(selector)].map(each => each.outerText);
  const row = all("td[data-label='Account'] span.gl-avatar-labeled-sublabel").indexOf("@" + name);
  return all("td.col-max-role span")[row] ?? "";
}"""
_LAST = "last"
_POST = "func:reddit_get_post_url('__last_url__')"
_ORDER = "func:shopping_get_latest_order_url()"
_ROLE = re.compile(r"func:gitlab_get_project_memeber_role\(__page__, '([^']*)'\)")
_REVIEW = re.compile(r"func:shopping_get_sku_latest_review_(author|rating)\('([^']*)'\)")
_SCRIPTS = ("document.", "[...document.")
SITE_IS_DOWN = (502, 503, 504)
_READ_SECONDS = 60


async def log_in(page: "Page", site: str, base: str) -> None:
    label, hint, mark = page.get_by_label, page.get_by_placeholder, page.get_by_test_id
    sign_in = page.get_by_role("button", name="Log in" if site == "reddit" else "Sign in")
    name, password, button = {
        "shopping": (label("Email", exact=True), label("Password", exact=True), sign_in),
        "shopping_admin": (hint("user name"), hint("password"), sign_in),
        "reddit": (label("Username"), label("Password"), sign_in),
        "gitlab": (mark("username-field"), mark("password-field"), mark("sign-in-button")),
    }[site]
    login, private, word = _PAGES[site]
    await page.goto(base + login)
    await name.fill(ACCOUNTS[site][0])
    await password.fill(ACCOUNTS[site][1])
    async with page.expect_navigation():
        await button.click()
    await page.goto(base + private)
    if not (word in await page.content() if word else page.url == base + private):
        raise TrialError("sandbox_error", f"{base} did not let {ACCOUNTS[site][0]} log in")


def post_of(url: str) -> str:
    """The forum post that a page belongs to, or the page itself."""
    parts = urlparse(url)
    steps = parts.path.split("/")
    if len(steps) < 4 or steps[1] != "f":
        return url
    return f"{parts.scheme}://{parts.netloc}{'/'.join(steps[:4])}/"


class Shop:
    """Magento's REST API."""

    def __init__(self, page: "Page", base: str) -> None:
        self._request, self._base = page.request, base

    async def _get(self, path: str, query: Mapping[str, str] | None = None) -> Any:
        account = dict(zip(("username", "password"), ACCOUNTS["shopping_admin"], strict=True))
        route = f"{self._base}/rest/default/V1/integration/admin/token"
        token = await self._request.post(route, data=account, fail_on_status_code=True)
        answer = await self._request.get(
            f"{self._base}/rest/V1/{path}",
            params={**(query or {})},
            headers={"Authorization": f"Bearer {await token.json()}"},
            fail_on_status_code=True,
        )
        return await answer.json()

    async def latest_order_url(self) -> str:
        newest = {
            "searchCriteria[sortOrders][0][field]": "created_at",
            "searchCriteria[sortOrders][0][direction]": "DESC",
            "searchCriteria[pageSize]": "1",
        }
        order = (await self._get("orders", newest))["items"][0]
        return f"{self._base}/sales/order/view/order_id/{int(order['increment_id'])}/"

    async def latest_review(self, sku: str, part: str) -> str:
        """The `author` or the `rating` of a product's latest review, or "" if there is none."""
        if not (reviews := await self._get(f"products/{quote(sku, safe='')}/reviews")):
            return ""
        if part == "author":
            return str(reviews[-1]["nickname"])
        return next((str(each["percent"]) for each in reviews[-1].get("ratings") or ()), "")


def require_up(url: str, status: int) -> None:
    if status in SITE_IS_DOWN:
        raise TrialError("sandbox_error", f"{url} answered {status}")


async def visit(page: "Page", url: str) -> None:
    if answer := await page.goto(url):
        require_up(url, answer.status)


@dataclass(frozen=True)
class Look:
    """One check of a page, from `program_html`. The makers' `func:` is matched, never run."""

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

    async def take(self, page: "Page", shop: Shop, settle_seconds: float) -> str:
        from playwright.async_api import Error

        url = await shop.latest_order_url() if self.url == _ORDER else self.url
        if url == _POST and (url := post_of(page.url)) == page.url:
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
            return str(await page.evaluate(ROLE_OF_MEMBER, member[1]))
        with suppress(Error):
            for script in self.preparations:
                await page.evaluate(f"() => {script}")
        return str(await page.evaluate(f"() => {self.locator}"))
