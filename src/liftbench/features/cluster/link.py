"""One ordered stream of messages to liftbench's process on a worker, by way of the scheduler."""

import asyncio
import io
import sys
import zipfile
from collections.abc import AsyncGenerator, Iterable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from liftbench.core.errors import PreflightError
from liftbench.core.http import is_loopback
from liftbench.features.cluster import bridge, file_transfer
from liftbench.features.cluster import messages as m

_PACKAGE = Path(__file__).parents[2]


class Link:
    """The connection to liftbench's process on one worker."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.is_lost = False
        self._outgoing = bytearray()
        self._has_outgoing = asyncio.Event()
        self._has: set[file_transfer.RemotePath] = set()
        self._packing = asyncio.Lock()

    def send(self, message: object) -> None:
        self._outgoing += m.frame(message)
        self._has_outgoing.set()

    async def send_files(self, places: Iterable[file_transfer.RemotePath]) -> None:
        """Each file is sent once, ahead of any message that is sent after this call."""
        for place in places:
            if place not in self._has:
                async with self._packing:
                    if place not in self._has:
                        self.send(m.Files(await asyncio.to_thread(file_transfer.archive, [place])))
                        self._has.add(place)

    async def messages(self, client: Any) -> AsyncGenerator[Any, None]:
        """Start the worker process and yield its messages until an error. Leaving stops the process."""
        from distributed.comm import connect

        if not (self.address.startswith("tls://") or is_loopback(self.address)):
            raise PreflightError("it listens beyond loopback without TLS, so it is sent no keys")
        found = await client.scheduler.broadcast(msg={"op": "versions"}, workers=[self.address])
        require_same_python(found[self.address])
        await client.run(bridge.open_worker, workers=[self.address])
        comm = await connect(client.scheduler.address, **client.connection_args)
        writing = None
        try:
            code, digest = _code()
            opening = {"op": bridge.OPERATION, "worker": self.address, "digest": digest}
            await comm.write({**opening, "reply": False})
            if not await comm.read():
                await comm.write(code)
            writing, frames = asyncio.create_task(self._write(comm)), m.Frames()
            while isinstance(chunk := await comm.read(), bytes):
                for message in frames.feed(chunk):
                    yield message
            raise PreflightError(_why_it_ended(chunk))
        finally:
            if writing:
                writing.cancel()
            comm.abort()

    async def _write(self, comm: Any) -> None:
        while not comm.closed():
            await self._has_outgoing.wait()
            chunk = bytes(self._outgoing[: bridge.CHUNK])
            del self._outgoing[: bridge.CHUNK]
            if not self._outgoing:
                self._has_outgoing.clear()
            await comm.write(chunk)


def _why_it_ended(stderr: str) -> str:
    lines = [line.strip(" |") for line in stderr.splitlines() if line.strip(" +-|")]
    last = lines[-1] if lines else "it was killed"
    is_missing = last.startswith(("ModuleNotFoundError", "ImportError"))
    advice = ". There, in liftbench's folder, run: pip install '.[dask]'" if is_missing else ""
    return f"liftbench ended there: {last}{advice}"


@cache
def _code() -> tuple[bytes, str]:
    """A zip archive of this copy of liftbench, and its digest.

    Workers run this copy, whichever they have installed.
    """
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for path in sorted(_PACKAGE.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                entry = zipfile.ZipInfo(str(path.relative_to(_PACKAGE.parent)))
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return file.getvalue(), sha256(file.getvalue()).hexdigest()[:16]


def require_same_python(versions: Any) -> None:
    theirs = ".".join(versions["host"]["python"].split(".")[:2])
    if theirs != (ours := f"{sys.version_info.major}.{sys.version_info.minor}"):
        raise PreflightError(f"it has Python {theirs} and this machine {ours}; Dask needs the same")
