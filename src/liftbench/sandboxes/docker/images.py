"""Pulls and builds images, each once however many trials wait for it."""

import asyncio
import json
import re
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from liftbench.core.errors import TrialError
from liftbench.core.stack import Health
from liftbench.sandboxes import Settings
from liftbench.sandboxes.builds import BuildError, download_variables, without_passwords
from liftbench.sandboxes.docker import archive, builders, endpoint
from liftbench.sandboxes.docker.archive import ignored_in
from liftbench.sandboxes.docker.engine import NOT_FOUND, Engine, EngineError
from liftbench.sandboxes.machine import INSTALL_SECONDS

CACHE_LABEL = "liftbench.cache"
_PROGRESS_SECONDS = 5
_LOG_PIECES = 20_000
_FROM_ID = re.compile(r"\AFROM (sha256:\w+)")
_NO_SUCH_PLATFORM = re.compile("no match(ing manifest)? for")
_BASES = re.compile(r"^[ \t]*FROM\s+(?:--\S+\s+)*(\S+)|--from=(\S+)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class DockerImage:
    id: str
    name: str
    platform: str
    user: str
    env: dict[str, str]
    workdir: str = "/"
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    health: Health | None = None


def run_line(script: str) -> str:
    """A Dockerfile RUN line in exec form, in which a script may span lines and ignores SHELL."""
    return f"RUN {json.dumps(['/bin/sh', '-c', script])}"


class Images:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.settings = settings
        self._new: dict[str, str | None] = {}
        """The names that this run has added, each to the id of the image that it builds on."""
        self._names: dict[str, str] = {}
        """Maps the id of each base image to its name."""

    async def named(self, name: str) -> DockerImage:
        return await self.engine.once(("image", name), partial(self._find_or_pull, name))

    async def from_folder(self, folder: Path) -> DockerImage:
        return await self.engine.once(("folder", folder), partial(self._from_folder, folder))

    async def derived(
        self,
        base: DockerImage,
        purpose: str,
        lines: Sequence[str],
        files: Callable[[archive.Archive], None] = lambda archive: None,
    ) -> DockerImage:
        """Builds on `base` with more Dockerfile lines, run as root. Later runs reuse the image."""
        dockerfile = "\n".join([*self.preamble(base), *lines, ""])

        def fill(context: archive.Archive) -> None:
            context.file("Dockerfile", dockerfile.encode())
            files(context)

        with self.settings.scratch.folder() as folder:
            digest = await asyncio.to_thread(archive.write, folder / "context", fill)
            tag = f"liftbench-built:{digest[:24]}"
            if self.settings.rebuild or not await self.find(tag):
                context = folder / "context"
                await self._build(context, tag, purpose, {}, "Dockerfile", (), base.platform)
                self._new[tag] = base.id
        return await self._require(tag)

    def preamble(self, base: DockerImage) -> list[str]:
        self._names[base.id] = base.name
        arguments = [f"ARG {name}" for name in sorted(download_variables(self.settings.environ))]
        return [f"FROM {base.id}", "USER 0:0", *arguments]

    async def built(
        self,
        context: Path,
        dockerfile: str,
        tag: str,
        purpose: str,
        name: str = "Dockerfile",
        arguments: Iterable[tuple[str, str]] = (),
        seconds: float = INSTALL_SECONDS,
    ) -> DockerImage:
        """Builds and tags an image. `dockerfile` is the text of the file `name` in `context`."""
        registries = {endpoint.registry_of(a or b) for a, b in _BASES.findall(dockerfile)}
        logins = {registry: await self._login(registry) for registry in registries}
        await self._on_some_platform(
            partial(self._build, context, tag, purpose, logins, name, arguments, seconds=seconds)
        )
        self._new[tag] = None
        return await self._require(tag)

    async def drop(self, name: str) -> None:
        """Removes an image and what was built on it, if this run added them."""
        if not (image := await self.find(name)):
            return
        for part in (name, image.id):
            self.engine.forget(part)
        on_top = [tag for tag, base in self._new.items() if base == image.id]
        for each in filter(self._new.__contains__, [*on_top, name]):
            await self.engine.call("DELETE", f"images/{each}")
            del self._new[each]

    async def network(self) -> str:
        """The network for containers and builds that may go online."""
        networks = await self.engine.once("networks", lambda: self.engine.call("GET", "networks"))
        has_bridge = any(each["Name"] in ("bridge", "podman") for each in networks)
        return "bridge" if has_bridge else "host"

    async def find(self, name: str) -> DockerImage | None:
        try:
            found = await self.engine.call("GET", f"images/{name}/json")
        except EngineError as error:
            if error.status == NOT_FOUND:
                return None
            raise
        config = found.get("Config") or {}
        env = dict(entry.partition("=")[::2] for entry in config.get("Env") or [])
        platform = f"{found['Os']}/{found['Architecture']}"
        return DockerImage(
            found["Id"],
            name,
            platform,
            config.get("User") or "",
            env,
            config.get("WorkingDir") or "/",
            tuple(config.get("Entrypoint") or ()),
            tuple(config.get("Cmd") or ()),
            _health(config.get("Healthcheck") or {}),
        )

    async def _require(self, name: str) -> DockerImage:
        if image := await self.find(name):
            return image
        raise EngineError(f"the image {name} has gone")

    async def _find_or_pull(self, name: str) -> DockerImage:
        wanted = self.settings.docker.platform
        try:
            image = await self.find(name)
            if image is None or not _suits(image, wanted):
                await self._on_some_platform(partial(self._pull, name))
                image = await self._require(name)
                self._new[name] = None
        except EngineError as error:
            on = f" for {wanted}" if wanted else ""
            detail = f"cannot pull the image {name}{on}: {error.detail}"
            raise TrialError("sandbox_error", detail) from error
        if not _suits(image, wanted):
            raise TrialError("sandbox_error", f"{name} is for {image.platform}, not {wanted}")
        return image

    async def _on_some_platform(self, get: Callable[[str | None], Awaitable[None]]) -> None:
        wanted = self.settings.docker.platform
        try:
            await get(wanted)
        except TrialError as error:
            is_arm = (await self.engine.info())["Architecture"] in ("aarch64", "arm64")
            if wanted or not is_arm or not _NO_SUCH_PLATFORM.search(str(error)):
                raise
            self.settings.say("The image has no arm64 build. Using linux/amd64, which is emulated.")
            await get("linux/amd64")

    async def _login(self, registry: str) -> dict[str, str]:
        return await asyncio.to_thread(endpoint.login, registry, self.settings.environ)

    async def _pull(self, name: str, platform: str | None) -> None:
        say = self.settings.say
        login = await self._login(endpoint.registry_of(name))
        headers = {"X-Registry-Auth": endpoint.header(login)}
        # Without a tag, the engine would pull every one.
        full = name if ":" in name.rpartition("/")[2] else f"{name}:latest"
        response = await self.engine.send(
            "POST", "images/create", None, headers, fromImage=full, platform=platform
        )
        say(f"Pulling {name}")
        layers: dict[str, tuple[int, int]] = {}
        said = time.monotonic()
        async for event in self.engine.events(response):
            if event.get("status") == "Downloading":
                progress = event.get("progressDetail") or {}
                layers[event["id"]] = progress.get("current", 0), progress.get("total", 0)
            if layers and time.monotonic() - said > _PROGRESS_SECONDS:
                done, total = (sum(sizes) // 2**20 for sizes in zip(*layers.values(), strict=True))
                say(f"Pulling {name}: {done} of {total} MB")
                said = time.monotonic()

    async def _from_folder(self, folder: Path) -> DockerImage:
        """Builds the folder's Dockerfile in every run, as the base may have changed.

        The engine's cache makes that quick.
        """
        try:
            dockerfile = (folder / "Dockerfile").read_text("utf-8-sig", "replace")
        except OSError as error:
            detail = f"cannot read {folder / 'Dockerfile'}: {error.strerror}"
            raise TrialError("sandbox_error", detail) from error
        skip = archive.either(archive.hiding(self.settings.hidden), ignored_in(folder))
        platform = self.settings.docker.platform
        with self.settings.scratch.folder() as scratch:
            context = scratch / "context"
            digest = await asyncio.to_thread(
                archive.write, context, lambda tar: tar.tree(folder, ".", skip)
            )
            tag = f"liftbench-built:{sha256(f'{digest}{platform}'.encode()).hexdigest()[:24]}"
            return await self.built(context, dockerfile, tag, f"the image of {folder}")

    async def _build(
        self,
        context: Path,
        tag: str,
        purpose: str,
        logins: dict[str, Any],
        dockerfile: str,
        arguments: Iterable[tuple[str, str]],
        platform: str | None,
        seconds: float = INSTALL_SECONDS,
    ) -> None:
        settings = self.settings
        settings.say(f"Building {purpose}")
        client = None
        if builders.classic_builder_fails(await self.engine.info(), platform):
            client = await self.engine.once("buildkit", self._find_buildkit)
        packed = await asyncio.to_thread(builders.read_dockerfile, context, dockerfile)
        text, variables = builders.protect(packed, download_variables(settings.environ))
        if client:  # It takes an image's id for the name of one in a registry.
            text = _FROM_ID.sub(lambda found: f"FROM {self._names.get(found[1], found[1])}", text)
        if text != packed:
            await asyncio.to_thread(builders.replace_dockerfile, context, dockerfile, text)
        request = builders.BuildRequest(
            context,
            dockerfile,
            tag,
            platform,
            variables | dict(arguments),
            {CACHE_LABEL: "image"},
            host_network=await self.network() == "host",
            no_cache=settings.rebuild,
        )
        if client:
            output = builders.with_buildkit(request, client, settings.environ)
        else:
            output = builders.with_classic_builder(request, self.engine, logins)
        await self._follow(output, purpose, seconds)

    async def _find_buildkit(self) -> str | None:
        if not (client := await builders.buildkit_client(self.settings.environ)):
            self.settings.say(
                "This engine can build on another platform's image only through `docker buildx`, "
                "which is not installed."
            )
        return client

    async def _follow(
        self, output: AsyncGenerator[str, None], purpose: str, seconds: float
    ) -> None:
        settings, said = self.settings, time.monotonic()
        log: deque[str] = deque(maxlen=_LOG_PIECES)
        try:
            async with asyncio.timeout(seconds), aclosing(output):
                async for piece in output:
                    log.append(text := re.sub(r"\x1b\[[\d;]*m", "", piece))
                    if text.strip() and time.monotonic() - said > _PROGRESS_SECONDS:
                        line = without_passwords(text, settings.environ).strip().splitlines()[-1]
                        settings.say(f"Building {purpose}: {line[:100]}")
                        said = time.monotonic()
        except (EngineError, TimeoutError) as error:
            why = getattr(error, "detail", f"it took over {seconds:g} s")
            why = why if len(why) < 300 else f"{why[:150]} ... {why[-100:]}"
            summary = f"building {purpose} failed: {why}"
            raise BuildError(summary, "".join(log), settings.environ) from error


def _health(check: dict[str, Any]) -> Health | None:
    kind, *argv = check.get("Test") or ["NONE"]
    if kind == "NONE":
        return None
    interval, timeout, start = (
        check.get(key, 0) / 1e9 for key in ("Interval", "Timeout", "StartPeriod")
    )
    shell = ("/bin/sh", "-c") if kind == "CMD-SHELL" else ()
    return Health((*shell, *argv), interval or 30, timeout or 30, check.get("Retries") or 3, start)


def _suits(image: DockerImage, platform: str | None) -> bool:
    return platform is None or image.platform.split("/")[1] in platform.split("/")
