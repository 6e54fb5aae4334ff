"""Runs a server on a private view of this machine.

It reads what it could under any MCP client, and has the machine's network. It does not see the
answers, the store or `.env`, and whatever it writes is thrown away with it.
"""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

from liftbench.core.sandbox import Process, Program, Writes
from liftbench.sandboxes import Settings, bubblewrap
from liftbench.sandboxes.private_writes import PrivateWrites, can_keep, socket_arguments, starts
from liftbench.sandboxes.process import started

_KERNEL_FOLDERS = tuple(map(Path, ("/proc", "/sys", "/dev", "/run")))
_PARENTS_OF_USER_FOLDERS = ("/opt", "/srv", "/mnt", "/media", "/var")
_UNDER_HOME = (".cache", ".config", ".local/share", ".local/state")
# With these capabilities root can still use every file, but cannot undo a mount.
_ROOT_RIGHTS = ("CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_CHOWN", "CAP_SETUID", "CAP_SETGID")


@cache
def namespace() -> tuple[str, ...] | None:
    """bubblewrap's namespace arguments for a private view of the host. None if none work here."""
    if not shutil.which("bwrap"):
        return None
    # A server keeps the host's process ids, which it may use to make names unique. The kernel still
    # refuses it the variables and files of any process that has more rights than it.
    usual: tuple[str, ...] = ("--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL")
    if os.geteuid() == 0:
        usual += tuple(word for name in _ROOT_RIGHTS for word in ("--cap-add", name))
    # Root keeps other users' files only without a user namespace, but in a container it needs one.
    ways = (usual, (*usual, "--unshare-user"))
    return next((w for w in ways if starts([*w, "--ro-bind", "/", "/"])), None)


def can_keep_writes() -> bool:
    return bool(first := namespace()) and can_keep(first or ())


@asynccontextmanager
async def start_privately(
    program: Program, workdir: Path, settings: Settings
) -> AsyncIterator[Process]:
    with settings.scratch.folder() as folder:
        writes = program.writes or Writes(folder)
        argv = await asyncio.to_thread(_command_line, program, workdir, writes, settings)
        async with started(argv, program.env, Path("/"), settings.scratch.label()) as process:
            yield process


def _command_line(program: Program, workdir: Path, writes: Writes, settings: Settings) -> list[str]:
    first = namespace()
    assert first
    hidden = settings.private_paths() - {path.resolve() for path in program.shown}
    private = PrivateWrites(first, writes, hidden)
    _make_private(private, program)
    return [
        bubblewrap.executable(),
        *first,
        *([] if program.network else ["--unshare-net"]),
        *("--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev", "--tmpfs", "/dev/shm"),
        *("--bind", "/proc", "/proc"),
        *private.args,
        *socket_arguments(private.replaced, first),
        *bubblewrap.masks(hidden, [Path("/"), *program.mounts], program.data),
        *bubblewrap.writable(program.state),
        *("--bind", str(workdir), str(workdir), "--chdir", str(program.cwd or workdir)),
        *("--", *program.argv),
    ]


def _make_private(private: PrivateWrites, program: Program) -> None:
    """Makes the folders that a server may write to writable, without changing the host's.

    The rest is read-only.
    """
    temporary = _folders("/tmp", "/var/tmp", program.env.get("TMPDIR"))
    home = _folders(program.env.get("HOME"))
    under_home = _folders(*(each / name for each in home for name in _UNDER_HOME))
    own = _folders(program.cwd, *(p if p.is_dir() else p.parent for p in program.writable))
    whole: list[Path] = []
    for folder in sorted({*_writable_by_this_user(), *temporary, *home, *under_home, *own}):
        if folder == Path("/") or any(map(folder.is_relative_to, [*whole, *_KERNEL_FOLDERS])):
            continue
        if folder in temporary:
            if not private.overlay(folder):
                private.top_level(folder, is_shared=True)
        elif folder in own and folder not in home:
            whole += [folder] if private.folder(folder) else []
        elif folder in home or folder in under_home:
            if private.overlay(folder):
                whole.append(folder)
            else:
                private.top_level(folder)
        else:
            private.overlay(folder)


def _writable_by_this_user() -> Iterator[Path]:
    for parent in ("/", *_PARENTS_OF_USER_FOLDERS):
        if parent == "/" or not os.access(parent, os.W_OK):
            with suppress(OSError):
                folders = (e.path for e in os.scandir(parent) if e.is_dir(follow_symlinks=False))
                yield from [Path(folder) for folder in folders if os.access(folder, os.W_OK)]


def _folders(*paths: str | Path | None) -> set[Path]:
    return {Path(path).resolve() for path in paths if path and Path(path).is_dir()}
