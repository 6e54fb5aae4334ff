"""Text from users, models and servers: filled in, shortened and kept free of secrets."""

import re
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from typing import Any

_SECRET_NAME = re.compile(
    r"(?:key|token|secret|passw(?:or)?d|credentials?|auth(?:orization)?|cookie|signature)(?![a-z])"
    r"|(?<![a-z])(?:pat|pass|sig)$",
    re.IGNORECASE,
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Shorter values, such as "true" or "test", would be blanked all over ordinary text.
MIN_SECRET_LENGTH = 8
_MAX_ADDED = 1000
BLANK = "[secret]"
CHARACTERS_PER_TOKEN = 4
"""For estimates, where no tokenizer is at hand."""


def fill(template: str, values: Mapping[str, str], *, escapes: bool = False) -> str:
    """Replace known {names} in one pass, so that no value is read as a template."""
    if "{" not in template:
        return template

    def value(found: re.Match[str]) -> str:
        return values.get(found[1], found[0]) if found[1] else unescaped(found)

    return re.sub(r"\{(\w+)\}" + r"|\{\{|\}\}" * escapes, value, template)


def unescaped(braces: re.Match[str]) -> str:
    """Doubled braces become single, as in str.format, but a `}}` that ends nested JSON is kept."""
    return braces[0][0] if "{{" in braces.string else braces[0]


def shorten(text: str, limit: int) -> str:
    """Cut out the middle. Both ends are kept, since errors and answers come last."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def printable(text: str) -> str:
    """Replace the control characters by which text could command a terminal."""
    return _CONTROL.sub("?", encodable(text).replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 cannot, with `?`."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def map_text(value: Any, change: Callable[[str], str] = encodable) -> Any:
    """Apply `change` to every string in JSON-like data."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_text(key, change): map_text(item, change) for key, item in value.items()}
    if isinstance(value, (list, tuple)):  # A union would be built anew for each value.
        return [map_text(item, change) for item in value]
    return value


def slug(name: str) -> str:
    """A name that is legal in a URL, a file name and a tool name. Distinct names stay distinct."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        return name
    legible = re.sub(r"[^A-Za-z0-9]+", "_", name)[:32].strip("_") or "x"
    return f"{legible}_{sha256(name.encode()).hexdigest()[:6]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_quotes(name: str) -> str:
    """An arm's name in a sentence, where `mine` or `with` would read as an ordinary word."""
    return f"'{name}'"


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class PrivateValue(str):
    """A value that is kept out of shared files, though nothing says that it is a key.

    Unlike a key it is part of a trial's fingerprint, since another value may be another treatment.
    """

    shown: str
    """What stands in its place, such as `${DSN}`."""
    in_any_text: bool
    """Whether it is replaced inside any text, and not only where it is a whole setting."""

    @classmethod
    def of(cls, value: str, shown: str, *, in_any_text: bool) -> "PrivateValue":
        private = cls(value)
        private.shown, private.in_any_text = str(shown), in_any_text
        return private


def keys_among(secrets: Iterable[str]) -> set[str]:
    return {secret for secret in secrets if not isinstance(secret, PrivateValue)}


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._settings: dict[str, str] = {}
        self._in_text: list[tuple[str, str]] = []
        for secret in sorted(secrets, key=len, reverse=True):
            if isinstance(secret, PrivateValue):
                self._settings[secret] = secret.shown
                if secret.in_any_text:
                    self._in_text.append((secret, secret.shown))
            elif len(secret) >= MIN_SECRET_LENGTH:
                self._in_text.append((secret, BLANK))
        self._first_added = len(self._in_text)

    def add(self, secrets: Iterable[str]) -> None:
        """Also redact these secrets, which a trial has made.

        Only the latest of them are kept, or each trial would be slower than the last.
        """
        added = [(secret, BLANK) for secret in secrets]
        earlier = [each for each in self._in_text[self._first_added :] if each not in added]
        self._in_text = [*self._in_text[: self._first_added], *[*earlier, *added][-_MAX_ADDED:]]

    def __call__(self, text: str) -> str:
        for secret, shown in self._in_text:
            text = text.replace(secret, shown)
        return encodable(text)

    def setting(self, text: str) -> str:
        """Redact one whole value of the user's file, where even a short secret can be recognised."""
        return self(self._settings.get(text, text))

    def data(self, data: bytes) -> bytes:
        for secret, shown in self._in_text:
            data = data.replace(secret.encode(errors="replace"), shown.encode(errors="replace"))
        return data


def quoted(text: str, limit: int) -> str:
    """Shorten untrusted text, put it on one line and break its closing tags, for use in a prompt.

    It then cannot pass for a part of the prompt around it.
    """
    return " ".join(encodable(shorten(text, limit)).replace("</", "< /").split())
