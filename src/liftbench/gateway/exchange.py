"""One try at a model call: sent to the provider, and its reply passed on event by event."""

import asyncio
import base64
import codecs
import json
import re
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web

from liftbench.core.errors import describe
from liftbench.core.http import retry_after
from liftbench.core.shapes import Json, encode, parse, string
from liftbench.gateway.admission import UpstreamRequest
from liftbench.gateway.dialects import Reply
from liftbench.gateway.dialects.chat import is_only_usage
from liftbench.gateway.dialects.gemini import retry_delay
from liftbench.models.faults import Fault, fault_in_reply

MAX_REPLY_BYTES = 64 * 2**20
_AWS_STREAM = "application/vnd.amazon.eventstream"
_PASSED_BACK = (
    *("content-type", "request-id", "x-request-id", "openai-model", "x-reasoning-included"),
    *("x-codex-turn-state", "x-amzn-requestid", "x-amzn-errortype", "x-amzn-bedrock-"),
)
MAX_EVENT_BYTES = 32 * 2**20
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_EXCEPTION_NAME = re.compile(rb"(?<![A-Za-z])[A-Za-z]+Exception")


class BrokenReplyError(Exception):
    """The provider sent something that cannot be read."""


class Frame(NamedTuple):
    """One event of a streamed reply, as raw bytes and parsed."""

    raw: bytes
    event: Json | None
    """None for a comment, and for data that is not a JSON object."""
    is_done: bool = False


class ServerSentEvents:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        """Take a chunk, and yield the events that it completes. An empty chunk ends the stream."""
        searched = max(len(self._buffer) - 3, 0)
        self._buffer += chunk or b"\n\n"  # Some servers leave out the last blank line.
        start = 0
        while found := _BLANK_LINE.search(self._buffer, max(start, searched)):
            frame = self._read(bytes(self._buffer[start : found.end()]))
            start = found.end()
            if chunk or frame.event or frame.is_done:
                yield frame
        del self._buffer[:start]
        _check_size(len(self._buffer))

    @staticmethod
    def _read(raw: bytes) -> Frame:
        lines = raw.removeprefix(codecs.BOM_UTF8).splitlines()
        data = b"\n".join([line[5:] for line in lines if line.startswith(b"data:")])
        return Frame(raw, parse(data), data.strip() == b"[DONE]")

    @staticmethod
    def rewrite(raw: bytes, change: Callable[[bytes], bytes]) -> bytes:
        return change(raw)


class AwsEvents:
    """Bedrock's stream. A frame has its length, its headers' length, headers, payload and checksums."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        self._buffer += chunk
        while len(self._buffer) >= 12:
            length, headers_length, checksum = struct.unpack_from(">III", self._buffer)
            if checksum != zlib.crc32(self._buffer[:8]) or length < headers_length + 16:
                raise BrokenReplyError("the reply is not an AWS event stream")
            _check_size(length)
            if len(self._buffer) < length:
                return
            raw = bytes(self._buffer[:length])
            del self._buffer[:length]
            yield Frame(raw, self._read(raw, 12 + headers_length))

    @staticmethod
    def _read(raw: bytes, payload_at: int) -> Json | None:
        headers, payload = raw[12:payload_at], parse(raw[payload_at:-4]) or {}
        if b":exception-type" in headers or b":error-code" in headers:
            name = _EXCEPTION_NAME.search(headers)
            return {"error": {"type": name[0].decode() if name else "error", **payload}}
        try:
            return parse(base64.b64decode(string(payload.get("bytes"))))
        except ValueError:
            raise BrokenReplyError("an event of the reply is not base64") from None

    @staticmethod
    def rewrite(raw: bytes, change: Callable[[bytes], bytes]) -> bytes:
        """Change a frame's payload and renew its checksum. `change` must keep the length."""
        body = raw[:-4]
        changed = change(body)
        return raw if changed == body else changed + struct.pack(">I", zlib.crc32(changed))


def _check_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise BrokenReplyError(f"one event of the reply is over {MAX_EVENT_BYTES >> 20} MB")


class Exchange:
    """One try at a model call: sends the request, and passes the reply on to the agent."""

    def __init__(
        self, request: web.Request, outgoing: UpstreamRequest, settle: Callable[[Reply], None]
    ) -> None:
        self.reply = outgoing.api.dialect.reply()
        self.response: web.StreamResponse | None = None
        """The response for the agent. It may be set even after a fault."""
        self.is_streaming = False
        """Whether the agent has had some of the reply, so that only the agent can try again."""
        self.has_begun = False
        """Whether the model had begun to answer, so that the provider may charge for this try."""
        self.last_heard = time.monotonic()
        self._request = request
        self._outgoing = outgoing
        self._route = outgoing.route
        self._on_settle = settle
        self._is_settled = False

    async def run(self, http: aiohttp.ClientSession) -> web.StreamResponse:
        """Send the request to the provider, and return the response for the agent.

        Raises Fault if the try fails. However it ends, the tokens that were served are counted.
        """
        api, route, body = self._outgoing.api, self._route, encode(self._outgoing.body)
        url = route.url(api, self._request.rel_url.raw_query_string)
        headers = await route.headers(api, url, body, self._request.headers)
        try:
            with self._provider_faults():
                # A redirect would take the key elsewhere.
                upstream = await http.post(
                    url, data=body, headers=headers, proxy=route.proxy, allow_redirects=False
                )
            async with upstream:
                if upstream.status == 200 and self._is_stream(upstream.content_type):
                    return await self._pass_stream(upstream)
                return await self._pass_whole(upstream)
        finally:
            self._settle()

    def _is_stream(self, content_type: str) -> bool:
        asked = bool(self._outgoing.body.get("stream")) and "json" not in content_type
        return asked or content_type in ("text/event-stream", _AWS_STREAM)

    def _settle(self) -> None:
        if not self._is_settled:
            self._is_settled = True
            self._on_settle(self.reply)

    @contextmanager
    def _provider_faults(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, BrokenReplyError) as error:
            detail = self._route.mask_error(describe(error).encode(errors="replace"))
            raise Fault(detail.decode(errors="replace")) from error

    def _headers(self, upstream: aiohttp.ClientResponse) -> dict[str, str]:
        return {
            name: self._route.mask_reply(value.encode()).decode()
            for name, value in upstream.headers.items()
            if name.lower().startswith(_PASSED_BACK) and value.isascii()
        }

    def _raise_reply_error(self) -> None:
        if error := self.reply.error:
            masked = self._route.mask_error(json.dumps(error).encode())
            raise fault_in_reply(error, masked.decode())

    async def _pass_whole(self, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
        received = bytearray()
        with self._provider_faults():
            while chunk := await _next_chunk(upstream):
                received += chunk
                if len(received) > MAX_REPLY_BYTES:
                    raise BrokenReplyError(f"the reply is over {MAX_REPLY_BYTES >> 20} MB")
        data, status = bytes(received), upstream.status
        if status == 200:
            self.reply.take_whole(parse(data) or {})
        is_good = status == 200 and (self.reply.closed or self._outgoing.api.is_free)
        if is_good and not self.reply.error:
            return web.Response(body=self._route.mask_reply(data), headers=self._headers(upstream))
        data = self._route.mask_error(data)
        self.response = web.Response(body=data, status=status, headers=self._headers(upstream))
        self._raise_reply_error()
        # Bedrock names its error only here.
        kind = self.response.headers.get("x-amzn-errortype", "").partition(":")[0]
        detail = f"status {status}: {kind} {data[:4000].decode(errors='replace')}"
        raise Fault(detail, status, retry_after(upstream.headers) or retry_delay(data))

    async def _pass_stream(self, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
        framing = AwsEvents() if upstream.content_type == _AWS_STREAM else ServerSentEvents()
        response, reply = web.StreamResponse(headers=self._headers(upstream)), self.reply
        while not reply.closed:
            with self._provider_faults():
                chunk = await _next_chunk(upstream)
                kept = [frame.raw for frame in self._read(framing.feed(chunk))]
            if not chunk and reply.finished:
                reply.closed = True
            # The cost is counted before the agent has the reply, so its next call meets the total.
            if reply.closed:
                self._settle()
            mask = self._route.mask_error if reply.error else self._route.mask_reply
            data = b"".join([framing.rewrite(raw, mask) for raw in kept])
            if reply.error and not self.is_streaming:
                self.response = web.Response(body=data, headers=response.headers)
            elif data and not await self._send(response, data) and not reply.finished:
                # The agent has hung up. Reading goes on only for a finished reply's usage.
                return response
            self._raise_reply_error()
            if not chunk and not reply.closed:
                raise Fault("the stream ended before the reply did")
        with suppress(aiohttp.ClientError, OSError):
            if self.is_streaming:
                await response.write_eof()
            async with asyncio.timeout(1):  # Read to its end, the connection can be used again.
                while await _next_chunk(upstream):
                    pass
        return response

    def _read(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Takes each frame into the reply, and yields those that are for the agent."""
        reply = self.reply
        for frame in frames:
            if frame.event:
                self.last_heard = time.monotonic()
                reply.take_event(frame.event)
                self.has_begun = self.has_begun or not reply.error
            elif frame.is_done:
                if not self.has_begun:
                    raise BrokenReplyError("the stream is empty")
                reply.closed = True
            # A keep-alive before the first event would use up our chance to try again.
            is_wanted = not (self._outgoing.hide_usage and is_only_usage(frame.event or {}))
            if reply.error or (self.has_begun and is_wanted):
                yield frame
            if reply.closed or reply.error:
                return

    async def _send(self, response: web.StreamResponse, data: bytes) -> bool:
        """Stream data to the agent. Returns False if it has disconnected."""
        try:
            if not self.is_streaming:
                self.is_streaming, self.response = True, response
                await response.prepare(self._request)
            await response.write(data)
        except ConnectionError:
            return False
        return True


async def _next_chunk(upstream: aiohttp.ClientResponse) -> bytes:
    try:
        return await upstream.content.readany()
    except aiohttp.ClientError:
        # aiohttp reports a cut ahead of the bytes that came before it, and those hold usage.
        if left := upstream.content._read_nowait(-1):
            return left
        raise
    # aiohttp raises this for a connection that closed between two reads.
    except RuntimeError as error:
        raise ConnectionResetError(str(error)) from error
