"""The secrets in a command line or a URL."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from urllib.parse import parse_qsl, urlsplit

from liftbench.core.text import BLANK, MIN_SECRET_LENGTH, is_secret_name

_URL = re.compile(r"(?<![a-z0-9+])[a-z][a-z0-9+]*://\S+")
_JSON_PAIR = re.compile(r'"([\w-]+)"\s*:\s*"([^"]+)"')
# As in the connection strings of ADO.NET, ODBC, JDBC and libpq, and in Go's for MySQL.
_DSN_PASSWORD = re.compile(
    r"(?i:(?<![^;\s=])(?:password|pwd|accountkey|sharedaccesskey)) ?= ?"
    r"(?:\{(?!workdir)([^{}]+)\}|'([^']+)'|\"([^\"]+)\"|(?!/)([^;\s]+))"
    r"|^[\w.-]+:([^@]+)@(?:tcp|unix)\("
)
_SHELL_WORD = re.compile(r""""([^"]*)"|'([^']*)'|([^\s"']+)""")
# Forty hexadecimal digits are a commit's id, not a token.
_TOKEN = re.compile(r"(?![0-9a-f]{40}$)(?=.*[A-Za-z0-9]{20})[\w=-]+")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w=-]{20,}")
# Anybody would guess these, and ordinary code and replies are full of them.
_COMMON_SETTING = re.compile(
    r"production|development|critical|warnings?|disabled|required|optional|standard|defaults"
    r"|readonly|read[-_](?:only|write)|headless|chromium|markdown|postgres(?:ql)?|database|password"
    r"|assistant|messages|arguments|internal|external|noninteractive|application/json|text/plain"
    r"|\w+\.utf-?8|(?:https?://)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::\d+)?/?|\d0+",
    re.IGNORECASE,
)


def can_be_blanked(secret: str) -> bool:
    """Whether a secret is long and unusual enough to be blanked in all text.

    A test database's password is often `postgres`, which is also a word of every result.
    """
    return len(secret) >= MIN_SECRET_LENGTH and not _COMMON_SETTING.fullmatch(secret)


def secret_values(pairs: Iterable[tuple[str, str]]) -> list[str]:
    values = [value.strip() for name, value in pairs if is_secret_name(name)]
    return [*values, *(re.sub(r"^(Bearer|Basic) ", "", value) for value in values)]


def secrets_in(words: Sequence[str]) -> list[str]:
    """The values that a flag, a header or a part of a URL names as secret."""
    return secret_values(_named_in(words))


def buried_in(words: Sequence[str]) -> Iterator[str]:
    """The secrets inside a word: in a shell's command line, in JSON, or a URL that is its own key.

    A word that nothing names as a secret counts too, if it looks like a token.
    """
    for word in words:
        if "=" not in word.rstrip("=") and _TOKEN.fullmatch(word) and is_random(word):
            yield word
        yield from secret_values(_JSON_PAIR.findall(word))
        yield from (found[found.lastindex or 0] for found in _DSN_PASSWORD.finditer(word))
        if " " in word and not word.startswith("{"):
            yield from secrets_in(["".join(parts) for parts in _SHELL_WORD.findall(word)])
        for address in _URL.findall(word):
            with suppress(ValueError):
                url = urlsplit(address)
                # The values are also taken as they were typed, without decoding.
                yield from secret_values(re.findall("([^&=]+)=([^&]+)", url.query))
                path = url.path.split("/") if url.scheme in ("http", "https") else []
                yield from filter(is_random, [url.username or "", *path])


def in_address(address: str) -> list[str]:
    """The secrets in an address whose path may hold a commit or a digest, which must stay readable."""
    with suppress(ValueError):
        url = urlsplit(address)
        bare = [url._replace(path="", fragment="").geturl()]
        return [*secrets_in(bare), *buried_in(bare)]
    return []


def is_random(part: str) -> bool:
    """Whether the text looks like a random token, with 12 characters in a row without - or _.

    A name such as llama-3-70b-instruct-turbo has no such stretch.
    """
    return bool(_RANDOM.fullmatch(part)) and max(map(len, re.split("[-_]", part))) >= 12


def without_secrets(words: Sequence[str]) -> list[str]:
    """Blank the secrets, even those too short to blank in all text. A variable's name is no secret."""
    found = {each for each in (*secrets_in(words), *buried_in(words)) if each and "${" not in each}
    if not found:
        return list(words)
    longest_first = sorted({*found, BLANK}, key=len, reverse=True)
    secret = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first))})(?![^\W_])")
    return [secret.sub(BLANK, word) for word in words]


def _named_in(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    for word, following in pairwise([*words, ""]):
        if address := _URL.search(word):
            with suppress(ValueError):
                url = urlsplit(address[0])
                yield "password", url.password or ""
                yield from parse_qsl(url.query)
        elif named := re.fullmatch(r"(?:--[\w-]+=(?=[\w-]+:))?([^:=]+)[:=](.+)", word):
            yield named[1], named[2]
        elif word.startswith("-") and not following.startswith("-"):
            yield word, following
