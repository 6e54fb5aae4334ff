"""A run's temporary folders and host processes, labelled so that none outlives it.

Run as a module, it cleans up after a run that was killed.
"""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from liftbench.core.workspace import Workspace

LABEL = "LIFTBENCH_PROCESS"
_PREFIX = "liftbench-run-"
# It imports nothing while it waits for the run's end, as most runs sweep for themselves.
_WAIT_THEN_RUN = "import os, sys; sys.stdin.read(); os.execv(sys.argv[1], sys.argv[1:])"


class Scratch(ExitStack):
    """Hands out temporary folders and process labels. It costs nothing until one is asked for."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count()

    @cached_property
    def root(self) -> Path:
        for dead in dead_runs():
            sweep(dead)
        root = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        self.enter_context(FileLock(root / "lock"))
        (root / "locked").touch()
        waiting = [sys.executable, "-I", "-S", "-c", _WAIT_THEN_RUN]
        cleaner = subprocess.Popen(
            [*waiting, sys.executable, "-P", "-m", __name__, root],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.enter_context(cleaner)
        self.callback(cleaner.kill)
        self.callback(sweep, root)
        return root

    @cached_property
    def unmade_folder(self) -> Path:
        """The path for trials in which nothing would use a folder."""
        return self.root / "unused"

    def label(self) -> str:
        return f"{self.root.name}/{next(self._numbers)}/"

    @contextmanager
    def folder(self, workspace: Workspace | None = None) -> Iterator[Path]:
        """A new folder with `work`, `tmp` and `home` in it."""
        folder = self.root / str(next(self._numbers))
        try:
            for name in ("work", "tmp", "home"):
                (folder / name).mkdir(parents=True)
            if workspace:
                _write(workspace, folder / "work")
            yield folder
        finally:
            remove_folder(folder)


def _write(workspace: Workspace, folder: Path) -> None:
    for name, content in workspace.files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    for name in workspace.executable:
        (folder / name).chmod(0o755)


def remove_folder(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # An agent can leave folders that are unreadable, or nested too deep for rmtree.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            with suppress(OSError):
                subprocess.run([*command, folder], capture_output=True, check=False)


def kill_labelled(prefix: str) -> None:
    """Finds processes by their environment, which a child keeps even when it leaves its group and its parent."""
    for _ in range(10):
        found = False
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if _has_label(pid, prefix):
                    # Its group too: a child that cleared its environment is still in that.
                    os.killpg(os.getpgid(pid), signal.SIGKILL)
                    found = True
        if not found:
            return


def _has_label(pid: int, prefix: str) -> bool:
    if not psutil.LINUX:
        return psutil.Process(pid).environ().get(LABEL, "").startswith(prefix)
    # This runs for every process whenever a server ends, and psutil takes four times as long.
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:  # noqa: PTH123
        return os.fsencode(f"\0{LABEL}={prefix}") in b"\0" + file.read()


def sweep(root: Path) -> None:
    kill_labelled(f"{root.name}/")
    remove_folder(root)


def dead_runs() -> list[Path]:
    """The folders of this user's runs that nothing holds any more."""
    dead = []
    for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/locked"):
        root = marker.parent
        with suppress(Timeout, OSError):
            if not root.is_symlink() and root.stat().st_uid == os.getuid():
                with FileLock(root / "lock", timeout=0):
                    dead.append(root)
    return dead


if __name__ == "__main__":
    sweep(Path(sys.argv[1]))
