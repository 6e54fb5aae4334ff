"""Makes Docker sandboxes, after a look at what their image is like from the inside."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from shlex import join, quote
from typing import Any, Literal

from liftbench.core.errors import PreflightError, TrialError
from liftbench.core.sandbox import AgentInstall, Platform, Sandbox
from liftbench.core.stack import ROOT
from liftbench.core.workspace import Workspace
from liftbench.sandboxes import Settings, layout
from liftbench.sandboxes.docker import archive, leftovers, shared_folders, supervisor
from liftbench.sandboxes.docker.commands import Commands, LastingCommands
from liftbench.sandboxes.docker.container import (
    ContainerSpec,
    new_name,
    output_of,
    resources,
    running,
)
from liftbench.sandboxes.docker.engine import Engine, EngineError
from liftbench.sandboxes.docker.environments import Environments
from liftbench.sandboxes.docker.images import DockerImage, Images, run_line
from liftbench.sandboxes.docker.sandbox import DockerSandbox, DockerStackSandbox, workspace_mount
from liftbench.sandboxes.docker.stack import StackServices
from liftbench.sandboxes.docker.supervisor import raise_if_destroyed
from liftbench.sandboxes.layout import ENV, HOME, WORKDIR

Mount = dict[str, Any]
_PLAIN_USER = "1000:1000"
_LIBCS: dict[str, Literal["glibc", "musl"]] = {"glibc": "glibc", "musl": "musl"}
_CPUS = {"amd64": "x64", "386": "ia32", "ppc64le": "ppc64"}
# Builtins alone. glibc comes last and wins: Debian's musl-tools brings the other loader too.
_PROBE = """
while read -r key id rest; do
  case $key in Uid:) uid=$id;; Gid:) gid=$id;; esac
done </proc/$$/status
libc=none named=no
for file in /lib/ld-musl-*; do [ -e "$file" ] && libc=musl; done
for file in /lib*/libc.so.6 /lib/*/libc.so.6 /usr/lib*/libc.so.6; do
  [ -e "$file" ] && [ ! -e /etc/alpine-release ] && libc=glibc
done
[ -r /etc/passwd ] && while IFS=: read -r name x id rest; do
  [ "$id" = "$uid" ] && named=yes
done </etc/passwd
echo $uid $gid $libc $named
"""
_ACTIVATE = "env -0; printf '\\0'; {{ {}\n}} >/dev/null 2>&1; env -0"
# Some agents start a login shell, and Debian's sets PATH anew.
_KEEP_PATH = (
    """[ -d /etc/profile.d ] && echo "export PATH='$PATH'" >/etc/profile.d/zz-liftbench.sh"""
)
_NAME_LOOPBACK = (
    "[ -s /etc/hosts ] || "
    r"printf '127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n' >/etc/hosts"
)
# The supervisor and an agent that is root get these. Any other user has none.
_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"]


@dataclass(frozen=True)
class ImageProfile:
    """How sandboxes run on one image: its platform, user, preparation script and variables."""

    platform: Platform
    user: str
    """A name or `uid:gid`, as the engine takes it. A name brings its other groups with it."""
    owner: tuple[int, int]
    preparation: str
    """What root runs in each new sandbox."""
    env: dict[str, str]


def _user(image: DockerImage) -> str:
    if image.user:
        return image.user
    # Toolchains that were installed into root's home are closed to anyone else.
    needs_root = any(part.startswith("/root/") for part in image.env.get("PATH", "").split(":"))
    return ROOT if needs_root else _PLAIN_USER


async def examine(
    engine: Engine, image: DockerImage, workspace: Workspace, chosen_user: str | None
) -> ImageProfile:
    stack = workspace.stack
    as_built = workspace.for_grading or workspace.needs_root or stack
    user = ROOT if as_built else chosen_user or _user(image)
    if stack:
        user = stack.user or stack.main.user or image.user or user
    try:
        uid, gid, libc, named = (await output_of(engine, image.id, _PROBE, user)).split()
    except EngineError as error:
        detail = f"/bin/sh does not run in the image {image.name} as {user}: {error.detail}"
        raise TrialError("sandbox_error", detail) from error
    steps = [_NAME_LOOPBACK, _KEEP_PATH]
    if named == "no":  # git and Node fail for a user without a name.
        steps.append(f"echo 'agent:x:{uid}:{gid}::{HOME}:/bin/sh' >>/etc/passwd")
        steps.append(f"echo 'agent:x:{gid}:' >>/etc/group")
    if not (workspace.for_grading or stack):
        steps.append(f"chown -hR {uid}:{gid} {quote(workspace.workdir or WORKDIR)}")
    cpu = image.platform.split("/")[1]
    platform = Platform("linux", _CPUS.get(cpu, cpu), _LIBCS.get(libc))
    env = {} if as_built else {**ENV, "LANG": image.env.get("LANG", "C.UTF-8")}
    if workspace.activate and not workspace.for_grading:
        env |= await _variables_set_by(workspace.activate, engine, image)
    return ImageProfile(platform, user, (int(uid), int(gid)), "\n".join(steps), env)


async def _variables_set_by(line: str, engine: Engine, image: DockerImage) -> dict[str, str]:
    listing = await output_of(engine, image.id, f"bash -c {quote(_ACTIVATE.format(line))}")
    before, after = (set(part.split("\0")) for part in listing.rstrip("\0").split("\0\0"))
    changed = dict(entry.partition("=")[::2] for entry in after - before)
    return {name: value for name, value in changed.items() if name not in ("_", "SHLVL", "PS1")}


async def _make_folders(shell: supervisor.Supervisor, workdir: str, owner: tuple[int, int]) -> bool:
    """Makes the folders of `archive.first_files` without the cost of an upload."""
    own = f"{quote(workdir)} {layout.HOME}"
    steps = (f"mkdir -p /tmp {own}", "chown {}:{} /tmp ".format(*owner) + own, "chmod 1777 /tmp")
    return await shell.ask(" && ".join((*steps, f"chmod 755 {own}", "echo made"))) == "made"


class DockerBackend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._archives = ExitStack()

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.settings.environ)

    @cached_property
    def images(self) -> Images:
        return Images(self.engine, self.settings)

    @cached_property
    def environments(self) -> Environments:
        return Environments(self.images)

    async def check(self) -> None:
        await self.engine.check()
        try:
            info = await self.engine.info()
            await leftovers.remove(self.engine, await leftovers.find(self.engine))
        except EngineError as error:
            raise PreflightError(str(error)) from error
        cpus = self.settings.limits.cpus
        if cpus and cpus > info["NCPU"]:
            raise PreflightError(f"`cpus` is {cpus:g}, but the Docker engine has {info['NCPU']}")
        if not info.get("MemoryLimit", True):
            self.settings.say("This Docker engine cannot limit memory: `memory_mb` has no effect.")

    async def platform(self, workspace: Workspace) -> Platform:
        return (await self._profile(await self.environments.image(workspace), workspace)).platform

    @asynccontextmanager
    async def open(
        self, workspace: Workspace, agent_install: AgentInstall
    ) -> AsyncIterator[Sandbox]:
        engine = self.engine
        await engine.outwait_restart()
        image = await self.environments.image(workspace)
        profile = await self._profile(image, workspace)
        if agent_install.install:
            install = partial(self._install, image, profile, agent_install.install)
            image = await engine.once(("install", image.id, agent_install.install), install)
            if workspace.activate and not workspace.stack:  # Its PATH has changed.
                profile = await self._profile(image, workspace)
        for shared in agent_install.shared_folders:
            provide = partial(shared_folders.provide, shared, self.images)
            await engine.once(("shared folder", shared.name), provide)
        opening = self._open_stack if workspace.stack else self._open_plain
        mounts = list(map(shared_folders.mount, agent_install.shared_folders))
        async with opening(workspace, image, profile, mounts) as sandbox:
            try:
                yield sandbox
            except TrialError as error:
                # Only root can touch the container's own shell, and a stack's user may become root.
                can_destroy = profile.owner[0] == 0 or workspace.stack
                if can_destroy and error.cause == "sandbox_error":
                    await raise_if_destroyed(engine, sandbox.name, error)
                raise

    @asynccontextmanager
    async def _open_plain(
        self, workspace: Workspace, image: DockerImage, profile: ImageProfile, mounts: list[Mount]
    ) -> AsyncIterator[DockerSandbox]:
        engine, settings, name = self.engine, self.settings, new_name()
        workdir = workspace.workdir or layout.WORKDIR
        if not workspace.for_grading:  # It has no companions, and a volume begins with a copy.
            mounts.append(workspace_mount(name, workdir, is_new=True))
        network = await self.images.network() if workspace.network else "none"
        spec = ContainerSpec(
            image.id,
            supervisor.ARGV,
            ROOT,
            name,
            env=profile.env,
            host_config={
                "Mounts": mounts,
                "NetworkMode": network,
                "CapAdd": _CAPABILITIES,
                **resources(settings.limits),
            },
            needs_hosts_file=False,
        )
        stack = AsyncExitStack()
        try:
            stack.push_async_callback(engine.remove_volumes, name, [name])
            shell = supervisor.Supervisor(await stack.enter_async_context(running(engine, spec)))
            await shell.ask(profile.preparation)
            if workspace.files or not await _make_folders(shell, workdir, profile.owner):
                await engine.upload(name, archive.first_files(workspace, workdir, profile.owner))
            commands = Commands(engine, shell, profile.user, workdir, settings.limits)
            shared = [workspace_mount(name, workdir, is_new=False)]
            yield DockerSandbox(
                name,
                profile.owner,
                commands,
                engine,
                self.images,
                settings,
                self._packed,
                shared,
                can_hold_relay=not any(workspace.environment) and profile.owner[0] != 0,
            )
        finally:
            await engine.shielded(stack.aclose())

    @asynccontextmanager
    async def _open_stack(
        self, workspace: Workspace, image: DockerImage, profile: ImageProfile, mounts: list[Mount]
    ) -> AsyncIterator[DockerSandbox]:
        engine, settings, stack = self.engine, self.settings, workspace.stack
        assert stack
        main = stack.main
        as_built, flag = await self.environments.of_service(main, stack)
        workdir = main.workdir or as_built.workdir
        services = StackServices(stack, engine, self.environments, settings)
        try:
            above = [each for each in main.volumes if Path(workdir).is_relative_to(each.target)]
            shared = [services.mount(each.name, each.target) for each in above]
            in_memory = any(Path(workdir).is_relative_to(path) for path, _ in main.tmpfs)
            if not (shared or in_memory or workspace.for_grading or workdir == "/"):
                shared = [services.mount("-workdir", workdir)]
                mounts = [*mounts, *shared]
            shell = await services.start_supervisor(image, workdir, mounts)
            opened = join(stack.open_folders)
            await shell.ask(f"mkdir -p {quote(workdir)} {opened}; chmod 777 {opened}")
            await shell.ask(profile.preparation)
            first_files = archive.first_files(workspace, workdir, profile.owner)
            await engine.upload(services.name, first_files)
            await services.start(as_built, shell)
            yield DockerStackSandbox(
                services.name,
                profile.owner,
                LastingCommands(engine, shell, profile.user, workdir, settings.limits),
                engine,
                self.images,
                settings,
                self._packed,
                [{**each, "VolumeOptions": {"NoCopy": True}} for each in shared],
                stack=stack,
                services=services,
                shell=shell,
                own_user=main.user or as_built.user,
                flags=[flag] if flag else [],
            )
        finally:
            await engine.shielded(services.remove())

    async def aclose(self) -> None:
        with self._archives:
            if "engine" in vars(self):
                await self.engine.aclose()

    async def _profile(self, image: DockerImage, workspace: Workspace) -> ImageProfile:
        probe = partial(examine, self.engine, image, workspace, self.settings.docker.user)
        asked = (workspace.workdir, workspace.activate, workspace.needs_root, workspace.for_grading)
        return await self.engine.once(("profile", image.id, asked, workspace.stack), probe)

    async def _install(
        self, base: DockerImage, profile: ImageProfile, steps: Sequence[str]
    ) -> DockerImage:
        prefix, (uid, gid) = layout.PREFIX, profile.owner
        lines = [
            f"ENV HOME={layout.HOME} PREFIX={prefix} npm_config_prefix={prefix}",
            f'ENV PATH="{prefix}/bin:$PATH"',
            run_line('mkdir -p "$HOME" "$PREFIX/bin" "$PREFIX/lib"'),
            "WORKDIR /tmp",
            *map(run_line, steps),
            run_line(f'rm -rf "$HOME/.cache/pip" "$HOME/.npm"; chown -hR {uid}:{gid} "$HOME"'),
        ]
        return await self.images.derived(base, f"the agent's install steps on {base.name}", lines)

    async def _packed(self, mounts: Sequence[Path]) -> Path:
        """Packs a command's mounts once, so that every trial gets the same files."""
        settings = self.settings

        def fill(tar: archive.Archive) -> None:
            tar.in_place(mounts, settings.private_paths(), writable=False)

        async def pack() -> Path:
            path = self._archives.enter_context(settings.scratch.folder()) / "mounts"
            await asyncio.to_thread(archive.write, path, fill)
            return path

        return await self.engine.once(("mounts", frozenset(mounts)), pack)
