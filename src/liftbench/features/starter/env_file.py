"""Moves a server's secrets into `.env`, as the experiment's file may be committed."""

import io
import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from liftbench.config.client_files import variable_name
from liftbench.core.errors import LiftbenchError
from liftbench.core.reading import read_text
from liftbench.core.text import MIN_SECRET_LENGTH, is_secret_name, map_text
from liftbench.servers.secrets import buried_in, secrets_in

_VARIABLE = re.compile(r"(\$\{[^{}]*\})")


_NO_VALUE = re.compile(r"\W*(?:(?:Bearer|Basic|Token) )?", re.IGNORECASE)


# Under one of these names, a server's key would also pay for the experiment's models.
_READ_BY_LIFTBENCH = re.compile(
    r".*_API_KEY|(?:AWS|ANTHROPIC|AZURE|CLAUDE|HF|GH|GITHUB|COPILOT)_.*"
)


class EnvFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.added: dict[str, str] = {}
        text = read_text(path) if path.is_file() else ""
        self._taken = {**dotenv_values(stream=io.StringIO(text)), **os.environ}
        self._lacks_line_end = bool(text) and not text.endswith("\n")

    def take_values(self, name: str, server: dict[str, Any]) -> dict[str, Any]:
        """The server with a ${VARIABLE} for each `env` and header value, and each other secret."""
        words = [*server.get("args", []), server.get("url", "")]
        secrets = {each for each in (*secrets_in(words), *buried_in(words)) if each}
        literal = sorted((s for s in secrets if "${" not in s), key=lambda s: (-len(s), s))
        server = dict(server)
        for number, secret in enumerate(literal, 1):
            put = partial(self._replaced, secret, f"{name}_secret_{number}")
            server |= {key: map_text(server[key], put) for key in ("args", "url") if key in server}
        for group in ("env", "headers"):
            for key, value in server.get(group, {}).items():
                is_own = group == "env" and is_secret_name(key)
                names = [key] if is_own and not _READ_BY_LIFTBENCH.fullmatch(key) else []
                moved = self._moved(value, [*names, f"{name}_{key}"])
                server[group] = {**server[group], key: moved}
        return server

    def _replaced(self, secret: str, name: str, text: str) -> str:
        # A short secret, such as the password in postgres://me:me@db, may be part of other words.
        edge = "" if len(secret) >= MIN_SECRET_LENGTH else r"(?<![^:=])"
        end = "" if len(secret) >= MIN_SECRET_LENGTH else r"(?![^@;&])"
        return re.sub(edge + re.escape(secret) + end, lambda _: self._put(secret, [name]), text)

    def _moved(self, value: str, names: list[str]) -> str:
        """Moves the value's literal text into `.env`, and returns it with a ${VARIABLE} there.

        Variables that the value names already stay as they are.
        """
        if value.startswith("{state}"):  # It is a path inside the trial's own copy.
            return value
        parts = _VARIABLE.split(value)
        if len(parts) == 1:
            return value and self._put(value, names)
        return "".join(
            part if place % 2 or _NO_VALUE.fullmatch(part) else self._put(part, names[-1:])
            for place, part in enumerate(parts)
        )

    def _put(self, value: str, names: list[str]) -> str:
        """Stores the value under the first of the names that has no other value."""
        numbered = [f"{names[-1]}_{number}" for number in range(2, len(self._taken) + 3)]
        candidates = map(variable_name, [*names, *numbered])
        name = next(each for each in candidates if self._taken.get(each, value) == value)
        if name not in self._taken:
            self._taken[name] = self.added[name] = value
        return f"${{{name}}}"

    def save(self) -> list[str]:
        """Adds the new variables to `.env`, unless git tracks it. Returns what to tell the user."""
        if not self.added:
            return []
        names = ", ".join(self.added)
        if self._git_says("ls-files", "--error-unmatch") == 0:
            return [f"Git tracks {self.path}, so the servers' values were not copied: set {names}."]
        notes = [f"The servers' values are in {self.path}, which is not to be shared: {names}."]
        try:
            if self._git_says("check-ignore") == 1:
                _append(ignore := self.path.with_name(".gitignore"), "\n.env\n", mode=0o666)
                notes.append(f"Added .env to {ignore}.")
            lines = "".join(f"{name}={_quoted(value)}\n" for name, value in self.added.items())
            _append(self.path, "\n" * self._lacks_line_end + lines, mode=0o600)
        except OSError as error:
            raise LiftbenchError(f"{error.filename} cannot be written: {error.strerror}") from None
        return notes

    def _git_says(self, *question: str) -> int | None:
        """Runs git on the file, and returns its exit code, which is 128 outside a repository."""
        if not shutil.which("git"):
            return None
        argv = ["git", "-C", str(self.path.parent), *question, self.path.name]
        return subprocess.run(argv, capture_output=True, check=False).returncode


def _quoted(value: str) -> str:
    return "'" + re.sub(r"([\\'])", r"\\\1", value) + "'"


def _append(path: Path, text: str, mode: int) -> None:
    with open(path, "a", encoding="utf-8", opener=partial(os.open, mode=mode)) as file:
        file.write(text)
