"""Several files of an agent's, kept as its work."""

import io
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress

from liftbench.core.sandbox import Command, Sandbox


async def pack(sandbox: Sandbox, paths: Iterable[str]) -> bytes | None:
    """Those that exist, as a tar archive. None if they are too large."""
    outcome = await sandbox.run(Command(["tar", "-cf", "-", "--", *paths], timeout=120))
    return None if outcome.limit else outcome.stdout


def plain_files(packed: bytes) -> Iterator[tuple[str, bytes]]:
    """Without links, devices and sparse files. Raises TarError."""
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as tar:
        for entry in tar:
            if entry.isreg() and not entry.issparse() and (file := tar.extractfile(entry)):
                yield entry.name, file.read()


def unpacked(packed: bytes | None) -> dict[str, bytes]:
    with suppress(tarfile.TarError):
        return dict(plain_files(packed or b""))
    return {}
