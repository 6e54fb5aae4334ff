"""Forks the installed script from a process that has already imported the large libraries.

Those imports are most of what a short run costs. A fork has its own environment, folder, streams
and exit code. It differs from a new process in four ways, and a test that depends on one is marked
`installed`: some modules are there without being imported, /proc shows the parent's arguments and
environment, all forks of one parent hash strings alike, and no object is finalized at the end.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time

# Of liftbench, only what every run imports: a fork still meets any fault in the later imports.
MODULES = """
    liftbench.cli liftbench.console.session liftbench.config.experiment
    aiodocker aiohttp.web anthropic anthropic.resources.beta.messages.messages anyio._backends._asyncio
    genai_prices.data httpcore2 mcp openai.resources.chat.chat openai.resources.responses.responses
    pydantic_ai.direct pydantic_ai.models.anthropic pydantic_ai.models.openai regex
"""
SWE_BENCH = "swebench.harness.grading swebench.harness.log_parsers"
"""In a parent of its own, as it brings in the hub's client, which reads HOME on import."""
# Read at start-up by the loader, the interpreter and OpenSSL, where no Python code sees it.
_READ_IN_C = ("LD_", "PYTHON", "LC_", "LANG", "TZ", "SSL_", "OPENSSL_")
# The parent starts with these too, so a run that downloads packages can still be a fork.
_CERTIFICATES = {k: v for k, v in os.environ.items() if k in ("SSL_CERT_FILE", "SSL_CERT_DIR")}
_LONGEST_MESSAGE = 200_000
_idle = threading.Lock()


def _send(line, message, descriptors=()):
    socket.send_fds(line, [json.dumps(message).encode()], descriptors)


def _receive(line):
    data, descriptors, _, _ = socket.recv_fds(line, _LONGEST_MESSAGE, 2)
    return json.loads(data or "null"), descriptors


class _Parent:
    def __init__(self, more):
        self.line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # Pipes, as a fork gets: Python's stream objects remember what kind of file they have.
            self.process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno()), *more.split()],
                cwd="/",
                env={"HOME": "/nonexistent", **_CERTIFICATES},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
            )
        atexit.register(self.close)
        self.variables_read = self.answer()

    def answer(self):
        message, _ = _receive(self.line)
        assert message is not None, self.process.communicate()[1].decode()
        return message

    def close(self):
        self.line.close()
        self.process.kill()
        self.process.communicate()


_parent = functools.cache(_Parent)


class _Fork:
    """As much of `Popen` as `Project.finish` uses."""

    def __init__(self, parent, argv, cwd, env):
        self.args, self.returncode, self._parent = argv, None, parent
        self._pipes, theirs = zip(os.pipe(), os.pipe(), strict=True)
        _send(parent.line, [argv, cwd, env], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        self.pid = parent.answer()

    def communicate(self, timeout):
        deadline = time.monotonic() + timeout
        printed = {pipe: bytearray() for pipe in self._pipes}
        with selectors.DefaultSelector() as waiting:
            for source in (*self._pipes, self._parent.line.fileno()):
                waiting.register(source, selectors.EVENT_READ)
            while waiting.get_map():
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired(self.args, timeout)
                for key, _ in waiting.select(deadline - time.monotonic()):
                    if key.fd not in printed:
                        self.returncode = self._parent.answer()
                    elif chunk := os.read(key.fd, 65536):
                        printed[key.fd] += chunk
                        continue
                    waiting.unregister(key.fd)
        return [
            text.decode().replace("\r\n", "\n").replace("\r", "\n") for text in printed.values()
        ]

    def kill(self):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for pipe in self._pipes:
            os.close(pipe)
        if self.returncode is None:
            self.returncode = self._parent.answer()
        _idle.release()


def fork(argv, cwd, env, more=""):
    """None where a fork would not behave like a new process, or another is still running."""
    unlike_parent = (name for name, value in env.items() if _CERTIFICATES.get(name) != value)
    if sys.platform != "linux" or any(name.startswith(_READ_IN_C) for name in unlike_parent):
        return None
    if not _idle.acquire(blocking=False):
        return None
    with contextlib.ExitStack() as undo:
        undo.callback(_idle.release)
        if not env.keys().isdisjoint(_parent(more).variables_read):
            return None
        env = {name: os.fspath(value) for name, value in env.items()}
        started = _Fork(_parent(more), list(map(str, argv)), str(cwd), env)
        undo.pop_all()
        return started


def _import_libraries():
    """Returns the variables that they looked for, as setting one later would have no effect."""
    read, plain = set(), type(os.environ)

    class Watched(plain):
        def __getitem__(self, name):
            read.add(name)
            return super().__getitem__(name)

    os.environ.__class__ = Watched
    gc.disable()
    for name in (*MODULES.split(), *sys.argv[2:]):
        importlib.import_module(name)
    gc.freeze()  # Or each fork's collector would visit, and so copy, every page.
    gc.enable()
    os.environ.__class__ = plain
    assert threading.active_count() == 1, "a fork would lose a library's thread"
    tempfile.tempdir = None  # filelock tries out links there, and each fork has its own TMPDIR.
    # HOME only locates the user's site-packages, which a venv ignores.
    return sorted(read - {"HOME", "TMPDIR"})


def _serve(line):
    """Returns only in a fork, with what it is to run."""
    _send(line, _import_libraries())
    while True:
        request, streams = _receive(line)
        if request is None:
            os._exit(0)
        pid = os.fork()
        if pid:
            _send(line, pid)
        for number, descriptor in enumerate(streams, start=1):
            if not pid:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if not pid:
            return request
        _send(line, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _main():
    at_start = dict(os.environ)  # Python adds LC_CTYPE to a cleared environment.
    for name in ("HOME", *_CERTIFICATES):
        del at_start[name]
    with socket.socket(fileno=int(sys.argv[1])) as line:
        sys.argv, cwd, env = _serve(line)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(at_start | env)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as leaving:
        if not isinstance(leaving.code, int):
            raise
        # Taking all those modules apart would cost more than a short run does.
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(leaving.code)


if __name__ == "__main__":
    _main()
