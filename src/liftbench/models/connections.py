"""The HTTP client that the providers' SDKs share."""

import asyncio
import os
import selectors
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from functools import lru_cache
from urllib.request import getproxies

import h11
import httpx2

CONNECT_SECONDS = 10.0
READ_SECONDS = 1800.0
_TIMEOUT = httpx2.Timeout(READ_SECONDS, connect=CONNECT_SECONDS)
_KEEP_IDLE_SECONDS = 5.0
_MAX_HEAD_BYTES = 100 * 1024
_END_OF_MESSAGE = h11.EndOfMessage()
# Neither of these holds a file descriptor of its own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def http_client(at_once: int) -> httpx2.AsyncClient:
    if any(getproxies().get(scheme) for scheme in ("http", "https", "all")):
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=at_once)
        return httpx2.AsyncClient(timeout=_TIMEOUT, limits=limits)
    return httpx2.AsyncClient(timeout=_TIMEOUT, transport=DirectTransport())


class DirectTransport(httpx2.AsyncBaseTransport):
    """An HTTP/1.1 transport that behaves as httpx2's own does, for a third of the CPU time.

    It needs no queue or locks, because it never limits the number of connections.
    """

    def __init__(self) -> None:
        # Loading the system's certificates can wait, but a file of the user's may be missing.
        self._tls = httpx2.create_ssl_context() if "SSL_CERT_FILE" in os.environ else None
        self._idle: dict[tuple[str, bytes], list[_Connection]] = defaultdict(list)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, timeouts = request.url, request.extensions.get("timeout", {})
        content, idle = await request.aread(), self._idle[url.scheme, url.netloc]
        while idle and time.monotonic() - idle[0].idle_since > _KEEP_IDLE_SECONDS:
            idle.pop(0).socket.abort()
        while idle and idle[-1].was_closed_by_server():
            idle.pop().socket.abort()
        connection = idle.pop() if idle else await self._connect(url, timeouts.get("connect"))
        connection.read_seconds = timeouts.get("read")
        try:
            connection.send(request, content)
            while not isinstance(head := await connection.receive(), h11.Response):
                pass  # An interim response, such as 103 Early Hints.
        except BaseException:
            connection.socket.abort()
            raise
        return httpx2.Response(
            head.status_code,
            headers=head.headers.raw_items(),
            stream=_ResponseBody(connection, idle),
            extensions={"http_version": b"HTTP/" + head.http_version, "reason_phrase": head.reason},
        )

    async def _connect(self, url: httpx2.URL, seconds: float | None) -> "_Connection":
        if url.scheme not in ("http", "https"):
            raise httpx2.UnsupportedProtocol(f"{url} begins with neither http:// nor https://")
        host, is_secure = url.raw_host.decode("ascii"), url.scheme == "https"
        loop, port = asyncio.get_running_loop(), url.port or (443 if is_secure else 80)
        try:
            async with asyncio.timeout(seconds):
                socket, connection = await loop.create_connection(
                    _Connection, host, port, happy_eyeballs_delay=0.25
                )
            if is_secure:
                self._tls = self._tls or httpx2.create_ssl_context()
                self._tls.set_alpn_protocols(["http/1.1"])
                async with asyncio.timeout(seconds):
                    secured = await loop.start_tls(
                        socket, connection, self._tls, server_hostname=host
                    )
                assert secured
                socket = secured
        except TimeoutError as error:
            raise httpx2.ConnectTimeout("") from error
        except OSError as error:
            raise httpx2.ConnectError(str(error)) from error
        connection.socket = socket
        return connection

    async def aclose(self) -> None:
        while self._idle:
            for connection in self._idle.popitem()[1]:
                connection.socket.abort()


class _Connection(asyncio.Protocol):
    socket: asyncio.Transport
    read_seconds: float | None
    idle_since: float

    def __init__(self) -> None:
        self.http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_HEAD_BYTES)
        self._changed = asyncio.Event()
        self._selector = _Selector()
        self._is_lost = False
        self._error: Exception | None = None

    def connection_made(self, socket: asyncio.BaseTransport) -> None:
        self._selector.register(socket.get_extra_info("socket").fileno(), selectors.EVENT_READ)

    def data_received(self, data: bytes) -> None:
        self.http.receive_data(data)
        self._changed.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._is_lost, self._error = True, error
        self._changed.set()

    def was_closed_by_server(self) -> bool:
        """Also asks the socket, as the event loop may not have read its last bytes yet."""
        if self.socket.is_closing() or self.http.trailing_data[0]:
            return True
        return bool(self._selector.select(0))

    def send(self, request: httpx2.Request, content: bytes) -> None:
        """Write the request to the socket.

        h11 is not shown the body and its length, so that it checks a repeated head only once.
        """
        given = request.headers.raw
        headers = tuple([each for each in given if each[0].lower() != b"content-length"])
        try:
            head = self.http.send(_request_head(request.method, request.url.raw_path, headers))
            self.http.send(_END_OF_MESSAGE)
        except h11.LocalProtocolError as error:
            raise httpx2.LocalProtocolError(str(error)) from error
        length = b"Content-Length: %d\r\n" % len(content) if len(headers) < len(given) else b""
        self.socket.write(b"".join((head[:-2], length, b"\r\n", content)))

    async def receive(self) -> object:
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                if not self._is_lost:
                    self._changed.clear()
                    async with asyncio.timeout(self.read_seconds):
                        await self._changed.wait()
                elif self._error:
                    raise httpx2.ReadError(str(self._error)) from self._error
                elif self.http.their_state is h11.SEND_RESPONSE:
                    raise h11.RemoteProtocolError("Server disconnected without sending a response.")
                else:
                    self.http.receive_data(b"")
        except TimeoutError as error:
            raise httpx2.ReadTimeout("") from error
        except h11.RemoteProtocolError as error:
            raise httpx2.RemoteProtocolError(str(error)) from error
        return event


@lru_cache(maxsize=64)
def _request_head(
    method: str, target: bytes, headers: tuple[tuple[bytes, bytes], ...]
) -> h11.Request:
    return h11.Request(method=method, target=target, headers=list(headers))


class _ResponseBody(httpx2.AsyncByteStream):
    def __init__(self, connection: _Connection, idle: list[_Connection]) -> None:
        self._connection, self._idle = connection, idle

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._connection.receive(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        connection, http, socket = self._connection, self._connection.http, self._connection.socket
        # A server can answer before it has read the whole request.
        is_usable = not (socket.is_closing() or socket.get_write_buffer_size())
        if is_usable and http.their_state is http.our_state is h11.DONE:
            http.start_next_cycle()
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        else:
            socket.abort()
