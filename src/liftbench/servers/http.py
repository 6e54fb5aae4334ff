"""The HTTP client for a remote server. It waits out rate limits and notes what befell each call."""

import asyncio
import random
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import httpx2

from liftbench.core.arm import Server
from liftbench.core.http import retry_after
from liftbench.core.journal import Clock
from liftbench.servers.stdio import MAX_MESSAGE_BYTES

MAX_WAIT_SECONDS = 300
"""How long one request waits in all for a rate limit to pass."""
_LONGEST_BACKOFF_SECONDS = 30
# A server may close an idle connection just as a call is written to it, and such a call cannot be
# repeated. Node and uvicorn close theirs after five seconds, so ours are dropped well before.
_IDLE_SECONDS = 1
# The specification has 404 for an expired session, but the TypeScript SDK's examples answer 400.
_EXPIRED = re.compile(r"(no valid|invalid|unknown|expired) session|session (id )?(not found|expired)"
                      r"|server not initialized", re.IGNORECASE)  # fmt: skip

Mishap = Literal["session_expired", "not_sent", "dropped", "refused"]
"""How a request failed. Only after `dropped` may the server have acted on it.

`refused` is for a rate limit or a rejected login.
"""


@dataclass
class RequestStatus:
    """What became of a request. The SDK hides the HTTP status, so the client writes it here."""

    clocks: Sequence[Clock] = ()
    """The agents' clocks, which stand still while the request waits for a rate limit."""
    mishap: Mishap | None = None
    status: str | None = None


REQUEST_STATUS: ContextVar[RequestStatus] = ContextVar("request_status")
"""The SDK sends each message in the context of the task that made it."""


class ServerHttpClient(httpx2.AsyncClient):
    def __init__(
        self, server: Server, auth: httpx2.Auth | None, end_session: Callable[[], None]
    ) -> None:
        super().__init__(
            headers=server.headers,
            auth=auth,
            timeout=httpx2.Timeout(30, read=None),  # The start-up and tool timeouts bound reading.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
        )
        self._is_sse = server.transport == "sse"
        self._end_session = end_session

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # The session's own stream and its ending are no part of any call.
        is_call = request.method == "POST" or (self._is_sse and request.method == "GET")
        request_status = REQUEST_STATUS.get(RequestStatus()) if is_call else RequestStatus()
        try:
            response = await self._send_patiently(request, request_status, is_call, options)
        except httpx2.TransportError as error:
            was_sent = not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            request_status.mishap = "dropped" if was_sent else "not_sent"
            self._end_sse_session(request)
            raise
        is_events = "text/event-stream" in response.headers.get("content-type", "").lower()
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        if response.is_error or not is_events:
            response.stream = _SizeLimitedBody(response.stream)
        elif self._is_sse and request.method == "GET":
            response.stream = _SessionStream(response.stream, self._end_session)
        request_status.mishap, request_status.status = None, None
        if response.is_error:
            request_status.status = f"HTTP {response.status_code} {response.reason_phrase}"
            request_status.mishap = await self._mishap_of(request, response)
            self._end_sse_session(request)
        return response

    async def _send_patiently(
        self,
        request: httpx2.Request,
        request_status: RequestStatus,
        may_wait: bool,
        options: dict[str, Any],
    ) -> httpx2.Response:
        waited, backoff = 0.0, 0.5
        while True:
            started = time.monotonic()
            response = await super().send(request, **options)
            asked = retry_after(response.headers)
            is_limit = response.status_code == 429 or (response.status_code == 503 and asked)
            # Trials that were refused together must not come back together.
            seconds = (asked or backoff) * random.uniform(1, 1.25)
            if not (may_wait and is_limit) or waited + seconds > MAX_WAIT_SECONDS:
                return response
            await response.aclose()
            with paused(request_status.clocks, since=started):
                await asyncio.sleep(seconds)
            waited, backoff = waited + seconds, min(2 * backoff, _LONGEST_BACKOFF_SECONDS)

    async def _mishap_of(self, request: httpx2.Request, response: httpx2.Response) -> Mishap | None:
        status = response.status_code
        is_sse_message = self._is_sse and request.method == "POST"
        has_session = is_sse_message or "mcp-session-id" in request.headers
        if status in (401, 429) or (status == 503 and retry_after(response.headers)):
            return "refused"
        if status in (404, 410) and has_session:
            return "session_expired"
        if status == 400 and has_session:
            with suppress(httpx2.HTTPError, httpx2.StreamError):
                if _EXPIRED.search((await response.aread()).decode(errors="replace")):
                    return "session_expired"
        return "dropped" if status in (502, 503, 504) else None

    def _end_sse_session(self, request: httpx2.Request) -> None:
        """End the session if this failed request was a POST of the SSE transport.

        After one failed POST the SDK's SSE transport sends nothing more, and reports no error.
        """
        if self._is_sse and request.method == "POST":
            self._end_session()


@contextmanager
def paused(clocks: Sequence[Clock], *, since: float) -> Iterator[None]:
    with ExitStack() as pauses:
        for clock in clocks:
            pauses.enter_context(clock.paused(since))
        yield


class _SizeLimitedBody(httpx2.AsyncByteStream):
    """A plain response's body, with a limit on its size. The SDK limits only a stream's events."""

    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise httpx2.StreamError(f"the message is over {MAX_MESSAGE_BYTES // 2**20} MB")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


class _SessionStream(httpx2.AsyncByteStream):
    """Notes when an SSE stream ends, and its session with it, so that the next call is not lost."""

    def __init__(self, body: httpx2.AsyncByteStream, end_session: Callable[[], None]) -> None:
        self._body = body
        self._end_session = end_session

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._body)

    async def aclose(self) -> None:
        self._end_session()
        await self._body.aclose()
