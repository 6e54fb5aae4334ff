"""An HTTP proxy that lets a trial reach the hosts that its policy allows."""

import asyncio
import base64
import re
from asyncio import StreamReader, StreamWriter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from yarl import URL

from liftbench.core.errors import describe
from liftbench.gateway.hosts import RefusedError, addresses, own_proxy
from liftbench.gateway.session import GatewaySession

_HEAD_SECONDS, _CONNECT_SECONDS = 30, 15
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*|[0-9a-f.]*:[0-9a-f:.]+")
_FOR_ONE_HOP = ("proxy-authorization:", "proxy-connection:", "connection:", "keep-alive:", "host:")
_Streams = tuple[StreamReader, StreamWriter]
_BROKEN = (OSError, EOFError, asyncio.LimitOverrunError)


@dataclass(frozen=True)
class _ProxyRequest:
    method: str
    host: str
    port: int
    path: str
    version: str
    headers: list[str]

    @property
    def is_tunnel(self) -> bool:
        return self.method == "CONNECT"

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == 80 and not self.is_tunnel else f"{host}:{self.port}"

    @property
    def token(self) -> str:
        for header in self.headers:
            name, _, value = header.partition(":")
            if name.lower() == "proxy-authorization":
                with suppress(ValueError, IndexError):
                    return base64.b64decode(value.split()[1]).decode().partition(":")[2]
        return ""


class Proxy:
    def __init__(self, sessions: Mapping[str, GatewaySession], environ: Mapping[str, str]) -> None:
        self._sessions = sessions
        self._environ = environ
        self._clients: set[StreamWriter] = set()

    async def serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        self._clients.add(writer)
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                request = _read_request(await _read_head(reader))
            if request is None:
                _answer(writer, 400, "expected CONNECT, or a request for an http:// URL")
            elif (session := self._sessions.get(request.token)) is None:
                _answer(writer, 407, "this is not the token of a running trial")
            elif not await session.run(self._grant(request, session, (reader, writer))):
                writer.transport.abort()
        except _BROKEN:
            pass
        finally:
            self._clients.remove(writer)
            writer.close()

    def close(self) -> None:
        for writer in self._clients:
            writer.transport.abort()

    async def _grant(
        self, request: _ProxyRequest, session: GatewaySession, client: _Streams
    ) -> bool:
        """Pass an allowed request on. Returns whether the connection ended in order."""
        reader, writer = client
        try:
            far_reader, far_writer = await self._reach(request, session)
        except RefusedError as why:
            session.refuse(request.host if request.port in (80, 443) else request.authority)
            _answer(writer, 403, f"{request.authority} is refused: {why}")
            return True
        except _BROKEN as error:
            _answer(writer, 502, f"cannot reach {request.authority}: {describe(error)}")
            return True
        sending = asyncio.create_task(_send_on(reader, far_writer))
        try:
            if request.is_tunnel:
                writer.write(_head("HTTP/1.1 200 Connection established"))
            else:
                await _pass_heads(far_reader, writer)
            await _copy(far_reader, writer)
        except _BROKEN:
            return False
        finally:
            sending.cancel()
            far_writer.transport.abort()
        return True

    async def _reach(self, request: _ProxyRequest, session: GatewaySession) -> _Streams:
        found = await addresses(session.policy, request.host, request.port)
        via = own_proxy(self._environ, "https" if request.is_tunnel else "http", request.host)
        if via:
            far = await _connect([via.host or ""], via.port or 80, tls=via.scheme == "https")
        else:
            far = await _connect(found, request.port)
        # The Host header is set here, or the agent could name another site at the same address.
        added = [f"Host: {request.authority}", *_credentials(via)]
        if not request.is_tunnel:
            target = f"http://{request.authority}{request.path}" if via else request.path
            start = f"{request.method} {target} {request.version}"
            far[1].write(_head(start, *added, *_for_next_hop(request.headers)))
        elif via:
            far[1].write(_head(f"CONNECT {request.authority} HTTP/1.1", *added))
            await _await_tunnel(*far)
        return far


def _read_request(lines: list[str]) -> _ProxyRequest | None:
    try:
        method, target, version = lines[0].split(" ")
        url = urlsplit(f"http://{target}" if method == "CONNECT" else target)
        port = url.port or (443 if method == "CONNECT" else 80)
    except ValueError:
        return None
    host = (url.hostname or "").removesuffix(".")
    if url.scheme != "http" or len(host) > 253 or not _HOST.fullmatch(host):
        return None
    if any("\n" in line or "\r" in line for line in lines):
        return None
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return _ProxyRequest(method, host, port, path, version, lines[1:])


async def _read_head(reader: StreamReader) -> list[str]:
    return (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")


def _head(*lines: str) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _for_next_hop(headers: list[str]) -> list[str]:
    """The headers to forward: without the hop-by-hop ones, and with `Connection: close`.

    The connection is closed after one request, so that every request is checked.
    """
    return [*(h for h in headers if not h.lower().startswith(_FOR_ONE_HOP)), "Connection: close"]


def _credentials(via: URL | None) -> list[str]:
    if via is None or via.user is None:
        return []
    pair = base64.b64encode(f"{via.user}:{via.password or ''}".encode()).decode()
    return [f"Proxy-Authorization: Basic {pair}"]


def _answer(writer: StreamWriter, status: int, why: str) -> None:
    body = f"liftbench gateway: {why}\n".encode()
    challenge = ['Proxy-Authenticate: Basic realm="liftbench"'] if status == 407 else []
    start = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"
    writer.write(_head(start, *challenge, f"Content-Length: {len(body)}", "Connection: close"))
    writer.write(body)


async def _connect(hosts: list[str], port: int, *, tls: bool = False) -> _Streams:
    for host in hosts[:-1]:
        with suppress(OSError):
            return await _connect([host], port, tls=tls)
    async with asyncio.timeout(_CONNECT_SECONDS):
        return await asyncio.open_connection(hosts[-1], port, ssl=tls or None)


async def _await_tunnel(reader: StreamReader, writer: StreamWriter) -> None:
    with ExitStack() as on_failure:
        on_failure.callback(writer.close)
        async with asyncio.timeout(_CONNECT_SECONDS):
            status = (await _read_head(reader))[0].partition(" ")[2][:3]
        if status != "200":
            raise ConnectionRefusedError(f"this machine's own proxy answers {status}")
        on_failure.pop_all()


async def _pass_heads(reader: StreamReader, writer: StreamWriter) -> None:
    while (lines := await _read_head(reader))[0].partition(" ")[2].startswith("1"):
        writer.write(_head(*lines))  # Pass on an interim response, such as 100 Continue.
    writer.write(_head(lines[0], *_for_next_hop(lines[1:])))


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    while data := await reader.read(2**16):
        writer.write(data)
        await writer.drain()


async def _send_on(reader: StreamReader, writer: StreamWriter) -> None:
    try:
        await _copy(reader, writer)
        if writer.can_write_eof():
            writer.write_eof()
    except OSError:
        writer.close()
