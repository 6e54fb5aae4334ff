"""Prepares the process: its limit on open files, and output streams that survive a closed pipe."""

import io
import os
import sys
from contextlib import suppress
from typing import Any

_OPEN_FILES = 10_240
"""The highest limit that every version of macOS allows."""


def allow_many_files() -> None:
    """Raises the limit: each trial holds pipes and sockets, and macOS starts at 256."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _TolerantFile(io.FileIO):
    """Drops all output after its first failed write, so that the run goes on."""

    fault: OSError | None = None

    def write(self, data: Any) -> int:
        if self.fault is None:
            try:
                return super().write(data)
            except OSError as error:
                self.fault = error
        return len(data)


class Streams:
    """Replaces `sys.stdout` and `sys.stderr` with streams that survive a failed write."""

    def __init__(self) -> None:
        self._output, sys.stdout = _reopened(1, sys.stdout, errors="replace")
        _, sys.stderr = _reopened(2, sys.stderr, errors="backslashreplace")

    def lost_output(self) -> OSError | None:
        """The error that lost output, such as a full disk. A pipe that `head` closed is none."""
        sys.stdout.flush()
        fault = self._output.fault
        return None if isinstance(fault, BrokenPipeError) else fault


def _reopened(number: int, old: Any, errors: str) -> tuple[_TolerantFile, io.TextIOWrapper]:
    # Python leaves None for a stream that the shell closed, as with `>&-`.
    raw = _TolerantFile(number, "w", closefd=False) if old else _TolerantFile(os.devnull, "w")
    encoding = old.encoding if old else "utf-8"
    return raw, io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors, line_buffering=True)
