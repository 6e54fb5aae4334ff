"""What runs inside Dask's processes. It is sent by value, so it imports nothing of liftbench.

It only passes bytes between the client and a worker process. They are not the arguments or result
of any Dask task, so Dask does not log, show or keep them.
"""

import asyncio
import io
import os
import sys
import tempfile
import zipfile
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

OPERATION = "liftbench"
CHUNK = 2**20
_WORKER_PROCESS = "liftbench.features.cluster.worker_process"
_SECONDS_TO_TIDY_UP = 60
_LAST_WORDS = 4000


def open_scheduler(dask_scheduler: Any) -> None:
    from distributed.comm import connect

    async def relay(comm: Any, worker: str, digest: str) -> None:
        try:
            with suppress(OSError, KeyError):
                address = dask_scheduler.workers[worker].address
                far = await connect(address, **dask_scheduler.connection_args)
                try:
                    await far.write({"op": OPERATION, "digest": digest, "reply": False})
                    await _until_one_ends(_pass_on(comm, far), _pass_on(far, comm))
                finally:
                    await far.close()
        finally:
            await comm.close()

    dask_scheduler.handlers[OPERATION] = relay


def open_worker(dask_worker: Any) -> None:
    async def serve(comm: Any, digest: str) -> None:
        code = Path(dask_worker.local_directory, f"liftbench-{digest}")
        try:
            with suppress(OSError):
                await comm.write(has_code := code.exists())
                if not has_code:
                    await asyncio.to_thread(_unpack, await comm.read(), code)
                await _run_worker_process(comm, code)
        finally:
            await comm.close()

    dask_worker.handlers[OPERATION] = serve


def _unpack(archive: bytes, code: Path) -> None:
    partial = Path(tempfile.mkdtemp(dir=code.parent))
    zipfile.ZipFile(io.BytesIO(archive)).extractall(partial)
    with suppress(OSError):  # Another client was quicker.
        partial.rename(code)


async def _run_worker_process(comm: Any, code: Path) -> None:
    """Starts the worker process, and relays bytes between it and `comm` until either ends.

    The process stops at the end of its stdin, and so also when this process is killed.
    """
    search_path = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", _WORKER_PROCESS),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            env={**os.environ, "PYTHONPATH": search_path},
            start_new_session=True,
            limit=CHUNK,
        )
        stdin, stdout = process.stdin, process.stdout
        assert stdin and stdout

        async def feed() -> None:
            while True:
                stdin.write(await comm.read())
                # `report` still has the process's last output to send.
                with suppress(ConnectionError):
                    await stdin.drain()

        async def report() -> None:
            while chunk := await stdout.read(CHUNK):
                await comm.write(chunk)
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LAST_WORDS))
            await comm.write(log.read().decode(errors="replace"))

        await _until_one_ends(feed(), report())
        stdin.close()
        try:
            async with asyncio.timeout(_SECONDS_TO_TIDY_UP):
                await stdout.read()
        except TimeoutError:
            process.kill()
        await process.wait()


async def _pass_on(source: Any, target: Any) -> None:
    while True:
        await target.write(await source.read())


async def _until_one_ends(*work: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
