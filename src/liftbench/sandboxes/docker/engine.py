"""Calls to the Engine API. Only this file touches aiodocker.

It uses the layer below aiodocker's objects, which inspect a container before each attach,
cannot close a stream's input alone, and cannot begin to wait before a container starts.
"""

import asyncio
import json
import time
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
from aiodocker import Docker, DockerError
from aiodocker.stream import Stream
from yarl import URL

from liftbench.core.errors import PreflightError, TrialError, describe
from liftbench.sandboxes.docker.endpoint import SshConnector, find_endpoint

T = TypeVar("T")
NOT_FOUND, CONFLICT = 404, 409
STDOUT = 1
KILLED = 137
POLL_SECONDS = 0.005
_NO_CONNECTION = 900  # aiodocker's own status. Its message names a dummy address.
_OLDEST_API = (1, 41)
_GREETING_SECONDS = 20
_CALL_SECONDS = 300
_RESTART_SECONDS = 60


class EngineError(TrialError):
    def __init__(self, detail: str, status: int = 0) -> None:
        super().__init__("sandbox_error", f"Docker: {detail}")
        self.detail = detail
        self.status = status


def env_list(env: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in env.items()]


@contextmanager
def _engine_errors() -> Iterator[None]:
    try:
        yield
    except DockerError as error:
        if error.status == _NO_CONNECTION and (cause := error.__context__):
            why = getattr(cause, "strerror", None) or describe(cause)
            raise EngineError(f"the connection failed: {why}", _NO_CONNECTION) from error
        raise EngineError(" ".join(error.message.split()), error.status) from error
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise EngineError(describe(error)) from error


class Channel:
    """The standard streams of a container or a command."""

    def __init__(self, stream: Stream) -> None:
        assert stream._resp
        connection = stream._resp.connection
        self._stream, self._response = stream, stream._resp
        if not connection or not connection.transport:
            raise EngineError("the engine closed a stream at once")
        self._transport = connection.transport
        self._input_ended = False

    async def read(self) -> tuple[int, bytes] | None:
        """A piece of output and its stream's number, or None at the end."""
        with suppress(aiohttp.ClientError, OSError):
            return await self._stream.read_out()
        return None

    def write(self, data: bytes) -> None:
        if self._takes_input():
            self._transport.write(data)

    async def drain(self) -> None:
        if not self._takes_input():
            raise ConnectionResetError("the stream is closed")
        await self._stream.write_in(b"")

    def close(self) -> None:
        """End the input. Over TLS that ends the output too."""
        if self._takes_input():
            self._input_ended = True
            with suppress(OSError):
                can_half_close = self._transport.can_write_eof()
                (self._transport.write_eof if can_half_close else self._transport.close)()

    def _takes_input(self) -> bool:
        return not self._input_ended and not self._transport.is_closing()

    def drop_unread_input(self) -> None:
        """Aborts a closing connection, and so discards any input that is still unsent.

        asyncio holds back the output's end until the input is sent, which may be never.
        """
        if self._transport.is_closing():
            self._transport.abort()

    def disconnect(self) -> None:
        self._stream._closed = True
        self._transport.abort()
        self._response.close()


class Engine:
    """A client for the Docker Engine API."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.endpoint = find_endpoint(environ)
        self._environ = environ
        self.can_close_input = self.endpoint.tls is None
        self._unfinished: dict[asyncio.Task[Any], str | None] = {}
        self._once: dict[Hashable, asyncio.Task[Any]] = {}
        self._lost_at: float | None = None
        self.times_seen_full = 0

    @cached_property
    def _docker(self) -> Docker:
        # Each sandbox holds several connections, so the usual cap of 100 would deadlock a run.
        scheme, _, address = self.endpoint.host.partition("://")
        if scheme == "unix":
            return Docker("http://docker", aiohttp.UnixConnector(address, limit=0))
        if scheme == "tcp":
            tls = self.endpoint.tls
            address += "" if URL(self.endpoint.host).port else ":2376" if tls else ":2375"
            connector = aiohttp.TCPConnector(ssl=tls or False, limit=0)
            return Docker(f"{'https' if tls else 'http'}://{address}", connector)
        if scheme == "ssh":
            return Docker("http://docker", SshConnector(self.endpoint.host, self._environ))
        raise EngineError("the address must begin with unix://, tcp:// or ssh://")

    async def check(self) -> None:
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                version = await self.call("GET", "version")
        except (EngineError, TimeoutError, KeyError, TypeError) as error:
            why = getattr(error, "detail", "no version was given")
            raise PreflightError(
                f"no Docker engine answers at {self.endpoint.host} ({why}). "
                "Start one, or set DOCKER_HOST."
            ) from error
        if tuple(map(int, version["ApiVersion"].split("."))) < _OLDEST_API:
            raise PreflightError(f"Docker {version['Version']} is too old: 20.10 is the least")
        if version["Os"] != "linux":
            raise PreflightError("the Docker engine must run Linux containers")

    async def outwait_restart(self) -> None:
        """Waits for a restarting engine, so that trials do not use up their retries meanwhile."""
        while self._lost_at and time.monotonic() - self._lost_at < _RESTART_SECONDS:
            await asyncio.sleep(0.5)
            with suppress(EngineError):
                await self.call("GET", "version")

    @contextmanager
    def _noting_loss(self) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            if error.status == _NO_CONNECTION:
                self._lost_at = self._lost_at or time.monotonic()
            raise
        self._lost_at = None

    async def info(self) -> dict[str, Any]:
        return dict(await self.once("info", lambda: self.call("GET", "info")))

    async def send(
        self,
        method: str,
        route: str,
        body: Mapping[str, Any] | bytes | Path | None = None,
        headers: Mapping[str, str] | None = None,
        **params: Any,
    ) -> aiohttp.ClientResponse:
        """Sends a request, and returns once the reply begins. Bytes and files are tar archives."""
        headers = dict(headers or {})
        data: Any = None
        with self._noting_loss(), _engine_errors():
            if isinstance(body, bytes | Path):
                headers["Content-Type"] = "application/x-tar"
                data = body.open("rb") if isinstance(body, Path) else body
            elif body:
                data = json.dumps(body)
            query = {name: value for name, value in params.items() if value is not None}
            return await self._docker._do_query(
                route, method, params=query, headers=headers, data=data
            )

    async def call(
        self, method: str, route: str, body: Mapping[str, Any] | None = None, **params: Any
    ) -> Any:
        with _engine_errors():
            async with asyncio.timeout(_CALL_SECONDS):
                return await self.result(await self.send(method, route, body, None, **params))

    async def result(self, response: aiohttp.ClientResponse) -> Any:
        with _engine_errors():
            async with response:
                return json.loads(await response.read() or b"null")

    async def events(self, response: aiohttp.ClientResponse) -> AsyncIterator[dict[str, Any]]:
        """The progress of a pull or a build."""
        pending = b""
        with _engine_errors():
            async with response:
                async for chunk in response.content.iter_any():
                    *lines, pending = (pending + chunk).split(b"\n")
                    for event in map(json.loads, filter(bytes.strip, lines)):
                        if "errorDetail" in event:
                            raise EngineError(event["errorDetail"].get("message", "it failed"))
                        yield event

    async def attach(self, route: str, body: bytes | None = None) -> Channel:
        async def request() -> tuple[URL, bytes | None, bool]:
            return URL(route), body, False

        with _engine_errors():
            async with asyncio.timeout(_CALL_SECONDS):
                return Channel(await Stream(self._docker, request).__aenter__())

    async def start_exec(
        self,
        container: str,
        argv: Sequence[str],
        user: str | None,
        env: Mapping[str, str],
        *,
        has_input: bool = True,
    ) -> tuple[str, Channel]:
        """Starts a program in a running container. Returns its id and its streams."""
        config = {"Cmd": list(argv), "Env": env_list(env), "User": user or ""}
        streams = {"AttachStdin": has_input, "AttachStdout": True, "AttachStderr": True}
        exec_id = (await self.call("POST", f"containers/{container}/exec", config | streams))["Id"]
        return exec_id, await self.attach(f"exec/{exec_id}/start", b'{"Detach": false}')

    async def exec_exit_code(self, exec_id: str) -> int:
        while (state := await self.call("GET", f"exec/{exec_id}/json"))["Running"]:
            await asyncio.sleep(POLL_SECONDS)
        return int(state["ExitCode"])

    async def upload(self, container: str, archive: bytes | Path, folder: str = "/") -> None:
        route = f"containers/{container}/archive"
        await self.result(await self.send("PUT", route, archive, path=folder))

    async def download(self, container: str, path: str, limit: int) -> bytes | None:
        """A path in a container as a tar archive, or None if nothing is there.

        Raises OverflowError past `limit` bytes.
        """
        try:
            response = await self.send("GET", f"containers/{container}/archive", path=path)
        except EngineError as error:
            if error.status == NOT_FOUND or "not a directory" in error.detail:
                return None
            raise
        packed = bytearray()
        with _engine_errors():
            async with response:
                async for chunk in response.content.iter_any():
                    packed += chunk
                    if len(packed) > limit:
                        raise OverflowError(path)
        return bytes(packed)

    async def remove_container(self, name: str) -> None:
        try:
            await self.call("DELETE", f"containers/{name}", force=True, v=True)
        except EngineError as error:
            if error.status == CONFLICT:  # It is removing itself, and holds its volumes till then.
                with suppress(EngineError):
                    await self.call("POST", f"containers/{name}/wait", condition="removed")
            elif error.status != NOT_FOUND:
                raise

    async def remove_volume(self, name: str) -> None:
        """The engine refuses while a container uses it. `force` only excuses a missing one."""
        await self.call("DELETE", f"volumes/{name}", force=True)

    async def shielded(self, work: Coroutine[Any, Any, T], group: str | None = None) -> T:
        """Runs work that must not be left half done when its caller is cancelled."""
        task = asyncio.create_task(work)
        self._unfinished[task] = group
        task.add_done_callback(self._unfinished.pop)
        return await asyncio.shield(task)

    async def remove_volumes(self, group: str, names: Iterable[str]) -> None:
        """Removes the volumes, once the group's shielded work has removed their containers."""
        if tasks := [task for task, its in self._unfinished.items() if its == group]:
            await asyncio.wait(tasks)
        for name in names:
            with suppress(EngineError):  # It is labelled, and the next run sweeps it.
                await self.remove_volume(name)

    async def once(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Makes a result once for all callers. After a failure, the next caller tries again."""
        task = self._once.get(key)
        if task is None or (task.done() and task.exception()):
            task = self._once[key] = asyncio.create_task(make())
        result: T = await asyncio.shield(task)
        return result

    def forget(self, part: Hashable) -> None:
        """Drops the finished results of `once` whose keys contain `part`, so they are made anew."""
        for key, task in list(self._once.items()):
            if isinstance(key, tuple) and part in key and task.done():
                del self._once[key]

    async def aclose(self) -> None:
        for task in self._once.values():
            task.cancel()
        await asyncio.gather(*self._once.values(), return_exceptions=True)
        while self._unfinished:
            await asyncio.wait(list(self._unfinished))
        if "_docker" in vars(self):
            await self._docker.close()
            await self._docker.connector.close()
