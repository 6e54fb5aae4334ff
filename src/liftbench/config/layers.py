"""Resolves `extends`, reads `.env` files and substitutes `${VARIABLES}`."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from liftbench.config import document
from liftbench.config.document import Origin, YamlScalar
from liftbench.core.errors import UsageError, describe
from liftbench.core.reading import read_text

MAX_PARENTS = 100
_VARIABLE = re.compile(r"\$(\$\{)|\$\{(\w+)(?::-([^}]*))?\}")


def read_with_parents(path: Path) -> dict[str, Any]:
    read = 0

    def resolve(file: Path, children: tuple[Path, ...]) -> dict[str, Any]:
        nonlocal read
        data = document.read_file(file)
        parents = data.pop("extends", None) or []
        base: dict[str, Any] = {}
        for parent in parents if isinstance(parents, list) else [parents]:
            if not isinstance(parent, YamlScalar):
                raise UsageError(f"{file}: `extends` takes a path, a URL or a list of them")
            if (read := read + 1) > MAX_PARENTS:
                raise parent.error(f"extends more than {MAX_PARENTS} files")
            if re.match(r"https?://", parent):
                base = merge(base, _fetch(parent))
            elif not parent.path().is_file():
                raise parent.error(f"there is no file {parent.path()} to extend")
            elif (real := parent.path().resolve()) in children:
                raise parent.error(f"`extends` goes in a circle, back to {parent}")
            else:
                base = merge(base, resolve(parent.path(), (*children, real)))
        return merge(base, data)

    return resolve(path, (path.resolve(),))


def _fetch(url: YamlScalar) -> dict[str, Any]:
    import httpx2

    content = b""
    try:
        with httpx2.stream("GET", url, timeout=30, follow_redirects=True) as response:
            for chunk in response.raise_for_status().iter_bytes(2**16):
                if len(content := content + chunk) > document.MAX_BYTES:
                    break
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise url.error(f"cannot fetch the file to extend: {describe(error)}") from None
    data = document.parse(content, Origin(str(url), url.origin.folder))
    if "extends" in data:
        raise url.error("a file fetched from a URL may not extend another")
    return data


def merge(base: dict[Any, Any], over: dict[Any, Any]) -> dict[str, Any]:
    """Mappings merge deeply; anything else is replaced. The base's first arm stays first."""
    keys = {key: key for key in base} | {key: key for key in over}
    merged = {}
    for key in keys.values():
        below, above = base.get(key), over.get(key, base.get(key))
        both = key in over and isinstance(below, dict) and isinstance(above, dict)
        merged[key] = merge(base[key], over[key]) if both else above
    return merged


def env_files(folder: Path) -> list[Path]:
    places = dict.fromkeys([Path.cwd() / ".env", folder / ".env"])
    return [path for path in places if path.is_file()]


def read_environment(folder: Path, warnings: list[str]) -> dict[str, str]:
    """Merges the variables: the process's win, then `folder`'s .env, then the current folder's."""
    values: dict[str, str | None] = {}
    for path in env_files(folder):
        text = read_text(path)
        values.update(dotenv_values(stream=io.StringIO(text)))
        warnings += [f"{path}:{line}: not a NAME=value line; skipped" for line in _bad_lines(text)]
    return {**{name: value for name, value in values.items() if value is not None}, **os.environ}


def _bad_lines(text: str) -> Iterator[int]:
    """The numbers of the lines of a .env file that are not NAME=value.

    python-dotenv silently accepts `NAME` alone, and PowerShell's `$env:NAME=value`.
    """
    for each in parse_stream(io.StringIO(text)):
        if each.error or (each.key and (each.value is None or each.key.startswith("$"))):
            written = each.original.string  # The text includes the empty lines above it.
            yield each.original.line + written.count("\n") - written.lstrip().count("\n")


def expand(value: Any, environ: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: expand(item, environ) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, environ) for item in value]
    if not isinstance(value, YamlScalar) or "${" not in value:
        return value

    def lookup(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if (text := escaped or environ.get(name, default)) is None:
            raise value.error(f"the variable {name} is not set, in the environment or in .env")
        return str(text)

    def name_if_set(found: re.Match[str]) -> str:
        return f"${{{found[2]}}}" if found[2] in environ else lookup(found)

    expanded = YamlScalar.at(
        _VARIABLE.sub(lookup, value), value.origin, value.line, plain=value.plain
    )
    names = (found[2] for found in _VARIABLE.finditer(value))
    expanded.variables = {name: environ[name] for name in names if name in environ}
    expanded.unexpanded = _VARIABLE.sub(name_if_set, value)
    return expanded
