"""The HTTP client that the providers' SDKs share."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from math import ceil
from typing import Any
from urllib.request import getproxies

import h11
import httpcore2
import httpx2

CONNECT_SECONDS = 10.0
READ_SECONDS = 1800.0
_TIMEOUT = httpx2.Timeout(READ_SECONDS, connect=CONNECT_SECONDS)
_KEEP_IDLE_SECONDS = 5.0
_MAX_HEAD_BYTES = 100 * 1024
_CALLS_PER_POOL = 16


def http_client(at_once: int) -> httpx2.AsyncClient:
    if any(getproxies().get(scheme) for scheme in ("http", "https", "all")):
        return _ProxiedClient(at_once)
    return httpx2.AsyncClient(timeout=_TIMEOUT, transport=DirectTransport())


class _ProxiedClient(httpx2.AsyncClient):
    """Spreads requests over small pools, as a pool looks at all its connections per request."""

    def __init__(self, at_once: int) -> None:
        settings: dict[str, Any] = {
            "timeout": _TIMEOUT,
            "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=at_once),
            "verify": httpx2.create_ssl_context(),
        }
        super().__init__(**settings)
        pools = ceil(at_once / _CALLS_PER_POOL)
        self._pools = [
            httpx2.AsyncClient(**settings, cookies=self.cookies.jar) for _ in range(pools)
        ]
        self._turns = cycle(self._pools)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return await next(self._turns).send(request, **options)

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.aclose()
        await super().aclose()


class DirectTransport(httpx2.AsyncBaseTransport):
    """Uses the same sockets, TLS and parser as httpx2's own transport, for half of the CPU time.

    It needs no queue or locks, because it never limits the number of connections.
    """

    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()
        self._tls.set_alpn_protocols(["http/1.1"])
        self._idle: dict[tuple[str, bytes], list[_Connection]] = defaultdict(list)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, timeouts = request.url, request.extensions.get("timeout", {})
        idle = self._idle[url.scheme, url.netloc]
        while idle and not idle[0].is_fresh:
            await idle.pop(0).socket.aclose()
        while idle and idle[-1].socket.get_extra_info("is_readable"):  # The server has closed it.
            await idle.pop().socket.aclose()
        with _httpx_errors():
            connection = idle.pop() if idle else await self._connect(url, timeouts.get("connect"))
            try:
                await connection.send(request, timeouts.get("write"))
                while not isinstance(
                    head := await connection.receive(timeouts.get("read")), h11.Response
                ):
                    pass  # An interim response, such as 103 Early Hints.
            except BaseException:
                await connection.socket.aclose()
                raise
        return httpx2.Response(
            head.status_code,
            headers=head.headers.raw_items(),
            stream=_ResponseBody(connection, idle, timeouts.get("read")),
            extensions={"http_version": b"HTTP/" + head.http_version, "reason_phrase": head.reason},
        )

    async def _connect(self, url: httpx2.URL, timeout: float | None) -> "_Connection":
        if url.scheme not in ("http", "https"):
            raise httpx2.UnsupportedProtocol(f"{url} begins with neither http:// nor https://")
        host, is_secure = url.raw_host.decode("ascii"), url.scheme == "https"
        port = url.port or (443 if is_secure else 80)
        socket = await httpcore2.AnyIOBackend().connect_tcp(host, port, timeout)
        return _Connection(
            await socket.start_tls(self._tls, host, timeout) if is_secure else socket
        )

    async def aclose(self) -> None:
        while self._idle:
            for connection in self._idle.popitem()[1]:
                await connection.socket.aclose()


class _Connection:
    def __init__(self, socket: httpcore2.AsyncNetworkStream) -> None:
        self.socket = socket
        self.http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_HEAD_BYTES)
        self.idle_since = 0.0

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.idle_since < _KEEP_IDLE_SECONDS

    async def send(self, request: httpx2.Request, timeout: float | None) -> None:
        target, headers = request.url.raw_path, request.headers.raw
        head = h11.Request(method=request.method, target=target, headers=headers)
        events = (head, h11.Data(await request.aread()), h11.EndOfMessage())
        data = b"".join(self.http.send(event) or b"" for event in events)
        with suppress(httpcore2.WriteError):  # A server may refuse before it has read it all.
            await self.socket.write(data, timeout)

    async def receive(self, timeout: float | None) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            data = await self.socket.read(2**16, timeout)
            if not data and self.http.their_state is h11.SEND_RESPONSE:
                raise httpx2.RemoteProtocolError("Server disconnected without sending a response.")
            self.http.receive_data(data)
        return event


class _ResponseBody(httpx2.AsyncByteStream):
    def __init__(
        self, connection: _Connection, idle: list[_Connection], timeout: float | None
    ) -> None:
        self._connection, self._idle, self._timeout = connection, idle, timeout

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            with _httpx_errors():
                event = await self._connection.receive(self._timeout)
            if not isinstance(event, h11.Data):
                return
            yield bytes(event.data)

    async def aclose(self) -> None:
        connection = self._connection
        if connection.http.our_state is connection.http.their_state is h11.DONE:
            connection.http.start_next_cycle()
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        else:
            await connection.socket.aclose()


@contextmanager
def _httpx_errors() -> Iterator[None]:
    """The SDKs tell failures apart by httpx2's classes, which have the same names as these."""
    try:
        yield
    except (httpcore2.NetworkError, httpcore2.TimeoutException, h11.ProtocolError) as error:
        raise getattr(httpx2, type(error).__name__)(str(error)) from error
