"""Puts the user's sites back as they were, or one arm would pass on the work of another."""

import asyncio
import os
import signal
from contextlib import suppress
from tempfile import TemporaryFile

from liftbench.core.errors import TrialError

_SECONDS = 3600


class Reset:
    """One is shared by all of a run's tasks."""

    def __init__(self, command: str | None) -> None:
        self.is_due = True
        self._command = command

    def __str__(self) -> str:
        """This text stands for it in a trial's fingerprint."""
        return self._command or ""

    async def run_if_due(self) -> None:
        if not (self._command and self.is_due):
            return
        # Output goes to a file, since a server that the command starts would hold a pipe open.
        with TemporaryFile() as log:
            process = await asyncio.create_subprocess_shell(
                self._command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                async with asyncio.timeout(_SECONDS):
                    code = await process.wait()
            except TimeoutError:
                raise TrialError("sandbox_error", f"reset_command took over {_SECONDS} s") from None
            finally:
                if process.returncode is None:
                    # macOS raises PermissionError for a zombie process.
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
            if code:
                log.seek(max(log.seek(0, os.SEEK_END) - 500, 0))
                words = log.read().decode(errors="replace").strip()
                raise TrialError("sandbox_error", f"reset_command exited with {code}: {words}")
        self.is_due = False
