"""Serves a GGUF model on a loopback port, through the OpenAI chat API."""

import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from liftbench.core.errors import PreflightError
from liftbench.features.demo.weights import require_extra

START_SECONDS = 120
LOG_LINES = 8


@dataclass(frozen=True)
class LocalModel:
    base_url: str
    api_key: str = field(repr=False)


@contextmanager
def serve(model: Path) -> Iterator[LocalModel]:
    """Run the server in a child process, which ends with this block or with this process."""
    require_extra()
    key = secrets.token_urlsafe(24)
    with tempfile.TemporaryFile() as log, _start(model, log) as child:
        try:
            address = _handshake(child, key)
            if not address:
                raise PreflightError(f"The local model {model} did not start:\n{_tail(log)}")
            yield LocalModel(f"{address}/v1", key)
        finally:
            child.kill()
            child.wait()


def _start(model: Path, log: IO[bytes]) -> subprocess.Popen[bytes]:
    script = Path(__file__).with_name("llama_server.py")
    return subprocess.Popen(
        # -P keeps the script's neighbours from shadowing real modules.
        [sys.executable, "-P", script, model],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        # In its own session Ctrl-C does not reach it, so that running trials can finish.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _handshake(child: subprocess.Popen[bytes], key: str) -> str:
    """Sends the child its key, and returns its address, or "" if it died or took too long."""
    assert child.stdin and child.stdout
    # The key goes through the pipe, because other users can read a command line.
    with suppress(OSError):
        child.stdin.write(f"{key}\n".encode())
    deadline = threading.Timer(START_SECONDS, child.kill)
    deadline.start()
    try:
        return child.stdout.readline().decode().strip()
    finally:
        deadline.cancel()


def _tail(log: IO[bytes]) -> str:
    log.seek(0)
    lines = log.read().decode(errors="replace").strip().splitlines()
    return "\n".join(f"  {line[:200]}" for line in lines[-LOG_LINES:] or ["(its log is empty)"])
