"""The user's own shell commands around a trial, such as `setup`. They run on this machine."""

import asyncio
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from liftbench.core.sandbox import Outcome
from liftbench.state.threads import in_thread

SECONDS = 600.0
_MAX_OUTPUT_BYTES = 2**20
_VALUE_LINE = re.compile(r"""^(?:export )?([A-Za-z_]\w*)=(["']?)(.*?)\2\r?$""", re.MULTILINE)
_PLACEHOLDER_OR_QUOTE = re.compile(r"""\\.|\$\(|[()'"]|(?<!\$)\{(\w+)\}|(?<!\S)#.*""")
SHELL = 'exec "$(command -v bash || echo sh)" -ec "$1"'
"""Runs its argument in bash where there is one, and stops at the first line that fails."""


def variables(values: Mapping[str, str]) -> dict[str, str]:
    return {f"LIFTBENCH_{name.upper()}": value for name, value in values.items()}


def with_variables(line: str, values: Mapping[str, str]) -> str:
    """Makes each {name} read its variable, inside quotes or not, so that no value is run as code."""
    contexts = [""]

    def replaced(found: re.Match[str]) -> str:
        text, name, context = found[0], found[1], contexts[-1]
        if name in values:
            variable = f"${{LIFTBENCH_{name.upper()}}}"
            return {"'": f"'\"{variable}\"'", '"': variable}.get(context, f'"{variable}"')
        if context in ("'", '"') and text.startswith("#"):  # It is no comment in quotes.
            return "#" + _PLACEHOLDER_OR_QUOTE.sub(replaced, text[1:])
        if text == context or (text, context) == (")", "$("):
            contexts.pop()
        elif context != "'" and (text == "$(" or (text in ("'", '"') and context != '"')):
            contexts.append(text)
        return text

    return _PLACEHOLDER_OR_QUOTE.sub(replaced, line)


def values_in(output: bytes) -> dict[str, str]:
    """The lines of `name=value` by which a set-up command hands values on, with or without quotes."""
    return {name: value for name, _, value in _VALUE_LINE.findall(output.decode(errors="replace"))}


def failure_of(outcome: Outcome) -> str:
    why = f"{outcome.limit} limit" if outcome.limit else f"exit code {outcome.exit_code}"
    return f"{why}: {outcome.text[-1000:].strip()}".removesuffix(": ")


@dataclass(frozen=True)
class HostCommand:
    line: str
    folder: Path
    environ: Mapping[str, str]
    values: Mapping[str, str]
    seconds: float = SECONDS

    async def run(self) -> Outcome:
        """Run the command in a thread. Cancelling ends it, and waits until it has ended."""
        stop = threading.Event()
        running = asyncio.ensure_future(in_thread(self.run_blocking, stop))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            stop.set()
            await asyncio.wait([running])
            raise

    def run_blocking(self, stop: threading.Event | None = None) -> Outcome:
        """Run the command until it exits, times out or `stop` is set.

        What it starts in the background lives on, which is why its output goes to files.
        """
        argv = ["/bin/sh", "-c", SHELL, "sh", with_variables(self.line, self.values)]
        env, deadline = {**self.environ, **variables(self.values)}, time.monotonic() + self.seconds
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            # In a session of its own, Ctrl-C in the terminal cannot cut a teardown short.
            process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.folder,
                env=env,
                start_new_session=True,
            )
            while process.poll() is None and time.monotonic() < deadline:
                if stop and stop.is_set():
                    break
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.05)
            if is_cut_short := process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            code, streams = process.wait(), []
            for file in (stdout, stderr):
                file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
                streams.append(file.read())
        return Outcome(code, streams[0], streams[1], "timeout" if is_cut_short else None)
