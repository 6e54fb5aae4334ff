"""Requests to one host's API, with its paging and its rate limits."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from liftbench.core.errors import describe
from liftbench.core.text import Redactor
from liftbench.core.version import VERSION
from liftbench.features.repository.forges.forge import ForgeError, RateLimitError
from liftbench.features.repository.forges.tokens import ApiToken

Shape = TypeVar("Shape", bound=BaseModel)

MAX_WAIT_SECONDS = 90
_TRIES = 4
_MAX_PAGES = 50


class ApiClient:
    def __init__(self, url: str, access: ApiToken, tell: Callable[[str], None]) -> None:
        self._url = httpx2.URL(url)
        self._host = self._url.netloc.decode()
        self._access = access
        self._tell = tell
        self.has_token = bool(access.authorization)
        self.advice = "" if self.has_token else f"; if it is private, {access.advice}"
        """A hint for a 404, which is also what a private repository returns without a token."""
        self._redact = Redactor((access.authorization or "").split()[1:])
        headers = {"User-Agent": f"liftbench/{VERSION}"}
        if access.authorization:
            headers["Authorization"] = access.authorization
        self._client = httpx2.Client(headers=headers, timeout=30)

    def always_send(self, header: str, value: str) -> None:
        self._client.headers[header] = value

    def close(self) -> None:
        self._client.close()

    def one(self, url: str, shape: type[Shape], *, post: Any = None) -> Shape | None:
        """Fetches one object, or None if it does not exist."""
        response = self.request(url, post)
        return self._parsed(response, TypeAdapter(shape)) if response else None

    def each(self, url: str, shape: type[Shape], *, must_exist: bool = False) -> Iterator[Shape]:
        adapter = TypeAdapter(list[shape])  # type: ignore[valid-type]
        page = httpx2.URL(url).copy_set_param("per_page", 100)
        for _ in range(_MAX_PAGES):
            if not (response := self.request(str(page))):
                if must_exist:
                    raise ForgeError(f"{self._host} does not know this repository{self.advice}")
                return
            yield from self._parsed(response, adapter)
            if number := response.headers.get("x-next-page"):
                page = page.copy_set_param("page", number)
            elif link := response.links.get("next"):
                # Behind a proxy the link may name another host, so only its query is taken.
                page = page.copy_with(query=link["url"].partition("?")[2].encode())
            else:
                return
        self._tell(f"Only the first {_MAX_PAGES * 100:,} entries of {page.path} were read.")

    def request(self, url: str, post: Any = None) -> httpx2.Response | None:
        problem = "redirects without end"
        for tries in range(_TRIES):
            try:
                response = self._client.request("POST" if post else "GET", url, json=post)
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                problem = f"cannot be reached: {describe(error)}"
                if isinstance(error, httpx2.ReadError | httpx2.RemoteProtocolError):
                    continue
                break
            if response.is_success:
                return response
            if response.status_code in (404, 410, 422):
                return None
            if response.next_request:
                url = self._on_this_host(response.next_request.url)
                continue
            problem, seconds = self._diagnose(response, tries)
            if seconds is None or tries == _TRIES - 1:
                break
            self._tell(f"{self._host} {problem}; waiting {seconds:.0f} s")
            time.sleep(seconds)
        kind = RateLimitError if "limit" in problem else ForgeError
        raise kind(self._redact(f"{self._host} {problem}"))

    def _diagnose(self, response: httpx2.Response, tries: int) -> tuple[str, float | None]:
        """What is wrong, and how long to wait if that may help."""
        status, seconds = response.status_code, _asked_wait(response)
        if status >= 500:
            return f"answers {status}", min(seconds or 2**tries, MAX_WAIT_SECONDS)
        if seconds is None and (status == 429 or "rate limit" in response.text.lower()):
            seconds = 60  # What GitHub asks for when it gives no time.
        if seconds is not None and seconds <= MAX_WAIT_SECONDS:
            return "limits the rate of requests", seconds
        if seconds is not None:
            more = "" if self.has_token else f"; for a higher limit, {self._access.advice}"
            return f"has reached its rate limit for {seconds / 60:.0f} more minutes{more}", None
        if status in (401, 403):
            refused = "refuses the token" if self.has_token else "needs a token"
            return f"{refused} ({status}); {self._access.advice}", None
        return f"answers {status}", None

    def _on_this_host(self, url: httpx2.URL) -> str:
        if (url.scheme, url.netloc) != (self._url.scheme, self._url.netloc):
            raise ForgeError(f"{self._host} redirects to {url.scheme}://{url.host}; not followed")
        return str(url)

    def _parsed(self, response: httpx2.Response, adapter: TypeAdapter[Any]) -> Any:
        try:
            return adapter.validate_python(response.json())
        except (ValueError, ValidationError):
            problem = f"{self._host} does not answer {response.url.path} as its API would"
            raise ForgeError(f"{problem}; check `source` and `harvest` in config.yaml") from None


def _asked_wait(response: httpx2.Response) -> float | None:
    headers = response.headers
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    for prefix in ("x-ratelimit-", "ratelimit-"):
        reset = headers.get(prefix + "reset", "")
        if headers.get(prefix + "remaining") == "0" and reset.isdecimal():
            return max(float(reset) - time.time(), 0) + 1
    return None
