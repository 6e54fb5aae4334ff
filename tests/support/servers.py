"""MCP servers built on the real SDK, and a model script that calls them."""

import subprocess
from contextlib import contextmanager

from support.model import call, steps
from support.project import (
    BIN,
    download_settings,
    free_port,
    is_listening,
    wait_until,
)

ECHO = lambda results: results[-1]  # noqa: E731
ADD = steps(call("add", a=40, b=2), ECHO)
OLD_SDK = [BIN / "uv", "run", "-q", "--no-project", "--isolated", "--with", "mcp==1.30.0", "python"]


@contextmanager
def listening(project, python, transport, port=None):
    port = port or free_port()
    argv = [*python, "sdk_server.py", transport, str(port), "dummy-token-123"]
    env = {**project.env, **download_settings()}

    with subprocess.Popen(argv, cwd=project.folder, env=env) as process:
        try:
            wait_until(lambda: is_listening(port), 180)
            yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            process.terminate()
