"""Splits a stream into whole events, each of which is passed on as soon as it has arrived."""

import base64
import codecs
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from liftbench.gateway.shapes import Json, parse, string

MAX_EVENT_BYTES = 32 * 2**20
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_EXCEPTION_NAME = re.compile(rb"(?<![A-Za-z])[A-Za-z]+Exception")


class BrokenReplyError(Exception):
    """The provider sent something that cannot be read."""


class Frame(NamedTuple):
    raw: bytes
    event: Json | None
    """None for a comment, and for data that is not a JSON object."""
    is_done: bool = False


class ServerSentEvents:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        """An empty chunk is the end of the stream."""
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
