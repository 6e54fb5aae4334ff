"""Opens Inspect's `.eval` file: a zip archive of JSON files, compressed by deflate or Zstandard."""

import copy
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from liftbench.core.errors import UsageError, describe
from liftbench.core.reading import parse_json, read_stream, too_large

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_MEMBER_BYTES = 512 * 2**20
MAX_ARCHIVE_BYTES = 32 * 2**30
_ZSTANDARD = 93
# The second is all that a log has while its evaluation runs, or after it was killed.
_HEADERS = ("header.json", "_journal/start.json")


class Archive:
    def __init__(self, file: ZipFile, path: Path) -> None:
        self._file, self._path = file, path
        # A sample that was logged again has two members of one name, and the last one counts.
        self._members = {member.filename: member for member in file.infolist()}
        if sum(member.file_size for member in self._members.values()) > MAX_ARCHIVE_BYTES:
            raise too_large(f"{path}, unpacked", MAX_ARCHIVE_BYTES)

    def header(self) -> Any:
        if not (name := next((name for name in _HEADERS if name in self._members), None)):
            raise UsageError(f"{self._path}: not an Inspect log, as it has no {_HEADERS[0]}")
        return self._json(name)

    def samples(self) -> Iterator[tuple[str, Any]]:
        for name in self._members:
            if name.startswith("samples/") and name.endswith(".json"):
                yield f"{self._path}, {name}", self._json(name)

    def _json(self, name: str) -> Any:
        member, place = self._members[name], f"{self._path}, {name}"
        if member.file_size > MAX_MEMBER_BYTES:
            raise too_large(place, MAX_MEMBER_BYTES)
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED, _ZSTANDARD):
            raise UsageError(f"{place}: it is compressed in a way that Inspect does not use")
        if member.compress_type == _ZSTANDARD:
            return parse_json(self._unpack_zstandard(member), place)
        with self._file.open(member) as file:
            assert isinstance(file, io.BufferedIOBase)
            return parse_json(read_stream(file, place, MAX_MEMBER_BYTES), place)

    def _unpack_zstandard(self, member: ZipInfo) -> bytes:
        """Decompresses one Zstandard member of the archive, and checks its size and checksum.

        `zipfile` reads Zstandard only from Python 3.14, and then only a member's first frame.
        """
        packed = copy.copy(member)
        packed.compress_type, packed.file_size = ZIP_STORED, member.compress_size
        del packed.CRC  # It is the checksum of the unpacked bytes, and is checked below.
        with self._file.open(packed) as raw, zstd.ZstdFile(raw) as file:
            content = file.read(member.file_size + 1)
        if len(content) != member.file_size or zlib.crc32(content) != member.CRC:
            raise BadZipFile(f"{member.filename} does not match its checksum")
        return content


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    try:
        with ZipFile(path) as file:
            yield Archive(file, path)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror or error}") from None
    # `zipfile` raises a RuntimeError for an encrypted member, and a ValueError for a bad offset.
    except (BadZipFile, EOFError, zlib.error, zstd.ZstdError, RuntimeError, ValueError) as error:
        raise UsageError(f"{path}: not an Inspect log, or cut short ({describe(error)})") from None
