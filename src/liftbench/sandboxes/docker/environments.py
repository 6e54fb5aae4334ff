"""A workspace's image: pulled if it can be, else built from its recipe, and dropped when done."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from liftbench.core.errors import TrialError
from liftbench.core.stack import Build, Service, Stack
from liftbench.core.workspace import Recipe, Workspace
from liftbench.sandboxes import Settings, downloads, history, layout
from liftbench.sandboxes.builds import is_shortage
from liftbench.sandboxes.docker import archive, heredocs
from liftbench.sandboxes.docker.archive import ignored_in
from liftbench.sandboxes.docker.container import output_of
from liftbench.sandboxes.docker.engine import EngineError
from liftbench.sandboxes.docker.images import DockerImage, Images, run_line
from liftbench.sandboxes.machine import INSTALL_SECONDS

_DOCKERFILE = ".liftbench.Dockerfile"
_GET_GIT = "command -v git || { apt-get update -qq && apt-get install -y -qq git; }"
Flagged = tuple[DockerImage, str | None]
"""An image, and the flag that trials get if it is not the one that their task names."""


class Environments:
    """Provides the image of each workspace or service, by pulling or building it."""

    def __init__(self, images: Images) -> None:
        self._images, self._engine, self._settings = images, images.engine, images.settings

    async def image(self, workspace: Workspace) -> DockerImage:
        if stack := workspace.stack:
            images = [await self.of_service(each, stack) for each in stack.services]
            return images[0][0]
        if workspace.build:
            return await self._images.from_folder(workspace.build)
        if not workspace.recipe:
            return await self._images.named(workspace.image or self._settings.docker.image)
        return (await self._made(workspace))[0]

    async def of_service(self, service: Service, stack: Stack) -> Flagged:
        name, build = service.image or self._settings.docker.image, service.build
        if not build:
            return await self._images.named(name), None
        building = partial(self._build_service, build, service, stack.build_seconds or 0)
        key = ("service", service.image, build)
        return await self._engine.once(key, partial(self._pull_or, service.image, building))

    async def flag(self, workspace: Workspace) -> str | None:
        """What a trial is flagged with, if its image is not the one that the task names."""
        return (await self._made(workspace))[1] if workspace.recipe else None

    async def is_here(self, workspace: Workspace) -> bool:
        names = [workspace.image, self._tag(workspace.recipe) if workspace.recipe else None]
        return any([await self._images.find(name) for name in names if name])

    async def free_gb(self) -> float | None:
        """The free space on the engine's disk, or None if it cannot be measured.

        It is measured inside a container, since that disk need not be this machine's.
        """
        with suppress(TrialError, ValueError, IndexError):
            image = await self._images.named(self._settings.docker.image)
            return int((await output_of(self._engine, image.id, "df -Pk /")).split()[-3]) / 2**20
        return None

    async def engine_memory_mb(self) -> int:
        """On Docker Desktop this is the virtual machine's memory. 0 if the engine does not say."""
        return int((await self._engine.info()).get("MemTotal") or 0) // 2**20

    async def drop(self, workspace: Workspace) -> None:
        """Removes the workspace's images that this run pulled or built, unless they are in use."""
        names = [workspace.image, self._tag(workspace.recipe) if workspace.recipe else None]
        self._engine.forget(workspace.environment)
        for service in workspace.stack.services if workspace.stack else ():
            names.append(service.image)
            if service.build:
                self._engine.forget(service.build)
                names.append(self._service_tag(service.build))
        for name in filter(None, names):
            with suppress(EngineError):
                await self._images.drop(name)

    async def _made(self, workspace: Workspace) -> Flagged:
        make = partial(self._pull_or, workspace.image, partial(self._build, workspace))
        return await self._engine.once(("made", workspace.environment), make)

    async def _pull_or(self, name: str | None, build: Callable[[], Awaitable[Flagged]]) -> Flagged:
        if not name:
            return await build()
        try:
            return await self._images.named(name), None
        except TrialError as no_image:
            if is_shortage(no_image):
                raise
            self._settings.say(f"{no_image}. Building it instead.")
            try:
                return await build()
            except TrialError as no_build:
                raise TrialError("sandbox_error", f"{no_image}\nThen {no_build}") from no_build

    def _service_tag(self, build: Build) -> str:
        made_of = (build.dockerfile, str(build.context), build.args, self._settings.docker.platform)
        return _tag_for(made_of)

    async def _build_service(self, build: Build, service: Service, seconds: float) -> Flagged:
        """Builds a service's image in every run, as the base may have changed.

        The engine's cache makes that quick.
        """
        root = build.context.path if build.context else None
        image = await self._build_with(
            build.dockerfile,
            (root, ".", ignored_in(root)) if root else None,
            await asyncio.to_thread(self._service_tag, build),
            f"the image of {root or service.name}",
            build.args,
            max(seconds, INSTALL_SECONDS),
        )
        return image, "built_image" if service.image else None

    async def _build_with(
        self,
        dockerfile: str,
        tree: tuple[Path, str, archive.Skip] | None,
        tag: str,
        purpose: str,
        arguments: Iterable[tuple[str, str]],
        seconds: float = INSTALL_SECONDS,
    ) -> DockerImage:
        """Builds an image from a Dockerfile's text.

        `tree` is a folder to copy, its name in the build context, and what to leave out.
        """
        text, files = heredocs.rewrite(dockerfile)
        # Both are named in the second, so the builder keeps them out of a `COPY . .`.
        files[_DOCKERFILE] = text.encode()
        files[".dockerignore"] = f"{_DOCKERFILE}\n.dockerignore\n".encode()

        def fill(context: archive.Archive) -> None:
            if tree:
                context.tree(*tree)
            for name, content in files.items():
                context.file(name, content)

        with self._settings.scratch.folder() as folder:
            await asyncio.to_thread(archive.write, folder / "context", fill)
            return await self._images.built(
                folder / "context", text, tag, purpose, _DOCKERFILE, arguments, seconds
            )

    def _tag(self, recipe: Recipe) -> str:
        file = recipe.dockerfile or Path(recipe.published or "")
        docker = self._settings.docker
        base = None if recipe.dockerfile else docker.image
        return _tag_for((recipe, file.is_file() and file.read_bytes(), base, docker.platform))

    async def _build(self, workspace: Workspace) -> Flagged:
        recipe, settings = workspace.recipe, self._settings
        assert recipe
        text = await _text_of(recipe, settings)
        flag = None if recipe.dockerfile else "built_image" if text else "generic_environment"
        tag = self._tag(recipe)
        if not settings.rebuild and (image := await self._images.find(tag)):
            return image, flag
        with settings.scratch.folder() as folder:
            work, tree = folder / "work", None
            if recipe.dockerfile or not text:  # A published Dockerfile clones the project itself.
                await history.export(recipe.checkout, work, settings)
                if text:
                    tree = work, ".", archive.either({work / ".git"}.__contains__, ignored_in(work))
                else:
                    tree = work, "tree", archive.hiding(())
            text = text or await self._generic(workspace, recipe)
            return await self._build_with(text, tree, tag, str(recipe), recipe.build_args), flag

    async def _generic(self, workspace: Workspace, recipe: Recipe) -> str:
        prefix, workdir = layout.ENVIRONMENT, workspace.workdir or layout.WORKDIR
        lines = [
            *self._images.preamble(await self._images.named(self._settings.docker.image)),
            run_line(f"{_GET_GIT}; python3 -m venv {prefix}"),
            f'ENV PREFIX={prefix} PATH="{prefix}/bin:$PATH"',
            f"COPY tree {workdir}",
            f"WORKDIR {workdir}",
            *map(run_line, recipe.steps),
        ]
        return "\n".join([*lines, ""])


def _tag_for(made_of: object) -> str:
    return f"liftbench-built:{sha256(repr(made_of).encode()).hexdigest()[:24]}"


async def _text_of(recipe: Recipe, settings: Settings) -> str | None:
    place = str(recipe.dockerfile or recipe.published or "")
    found = await asyncio.to_thread(downloads.read, place, settings.home)
    if recipe.dockerfile and not found:
        raise TrialError("sandbox_error", f"there is no Dockerfile at {place}")
    return found.decode("utf-8-sig", "replace").replace("\r\n", "\n") if found else None
