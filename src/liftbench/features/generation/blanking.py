"""Blanks the secrets in a recorded session, which nobody has declared as such."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from liftbench.core.text import BLANK, Redactor, map_text
from liftbench.features.generation.recordings import Step

# A name such as `key`, `issue_key` or `page_token` is too common in tools' arguments to count,
# but a variable such as STRIPE_KEY does.
_NAME = (
    r"(?:passw(?:or)?ds?|passphrase|pwd|secrets?|(?<!page)(?<!page[_-])(?<!next[_-])token"
    r"|(?:api|access|private|secret|account|licen[cs]e|signing|encryption|auth|subscription)"
    r"[ _-]?keys?|credentials?|authorization|cookie|(?-i:_KEY(?:_BASE)?|_PASS|_PAT))"
)
_SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
_IS = r"""\\?["'*]{0,2}[ \t]{0,3}(?::=?|=>?)\*{0,2}[ \t]{0,3}"""
"""What stands between a name and its value in JSON, code, a shell or Markdown."""
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(.{0,20000}?)(?:-----END|\Z)",
        r"(?i)\b(?:bearer|basic|authorization: token) ((?=[\w.~+/=-]{0,200}[\d=])[\w.~+/=-]{12,})",
        r"://[^\s/:@]{0,200}:([^\s/]{1,200})@",
        r"""(?i)[?&](?:key|sig|signature|auth)=([^\s"'&]{16,})""",
        r"""(?i)\bcookie: (\w[^\n"'\\]{4,})""",
        r"""\bcurl\b.{0,300}? (?:-u|--user) ["']?[^\s:]{0,200}:([^\s"']+)""",
        r"""\bmysql\w*\b.{0,300}? -p["']?([^\s"']+)""",
        rf"""(?i){_NAME}{_IS}\\?"([^"\\\n]{{4,}})""",
        rf"""(?i){_NAME}{_IS}'([^'\n]{{4,}})""",
        rf"""(?i){_NAME}{_IS}(?!bearer |basic |token |null\b|true\b|false\b|[\[{{])([^\s"',;&\\]{{4,}})""",
        rf"""(?i)(?:--\w{{0,20}}-?{_NAME}|{_NAME} is) ["'`]?((?=[^\s"'`]{{0,200}}\d)[^\s"'`]{{3,}}[^\s"'`.,])""",
        r"(?<![\w-])((?:[sr]k[-_]|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|xapp-|hf_|npm_|AIza"
        r"|shp[a-z]{2}_|dop_v1_|sbp_|whsec_|pypi-Ag|ya29\.|SG\.[\w-]{16,99}\.)[\w-]{16,})",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
        r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"hooks\.slack\.com/services/([\w/]{20,})",
        # Ids and digests have one letter case, so a long word with both and digits is taken for a key.
        r"(?<![A-Za-z\d])(?=[A-Za-z]*\d)(?=[a-z\d]*[A-Z])(?=[A-Z\d]*[a-z])([A-Za-z\d]{32,})",
    )
]
_LEAST_TO_BLANK_EVERYWHERE = 6
_MAX_TO_BLANK_EVERYWHERE = 1000


def blanked(steps: Sequence[Step], known: Iterable[str]) -> list[Step]:
    """The steps with the `known` secrets, and whatever looks like a secret, blanked.

    A secret that is recognised in one place is also blanked wherever else it is repeated.
    """
    found = dict.fromkeys(each for step in steps for each in _in_value([step.text, step.arguments]))
    long = [each for each in found if len(each) >= _LEAST_TO_BLANK_EVERYWHERE and each != BLANK]
    repeated = sorted(long[:_MAX_TO_BLANK_EVERYWHERE], key=len, reverse=True)
    redact = Redactor(known)

    def blank(text: str) -> str:
        text = redact(text)
        for pattern in _PATTERNS:
            text = pattern.sub(_without_group, text)
        for secret in repeated:
            text = text.replace(secret, BLANK)
        return text

    return [
        replace(step, text=blank(step.text), arguments=map_text(_by_name(step.arguments), blank))
        for step in steps
    ]


def _without_group(found: re.Match[str]) -> str:
    text = found.string
    return text[found.start() : found.start(1)] + BLANK + text[found.end(1) : found.end()]


def _in_value(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _in_value(item, _name_of(key, value))
    elif isinstance(value, list):
        for item in value:
            yield from _in_value(item, name)
    elif isinstance(value, str):
        yield from [value] if _SECRET_NAME.search(name) else ()
        yield from (found[1] for pattern in _PATTERNS for found in pattern.finditer(value))


def _by_name(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_by_name, value))
    if not isinstance(value, Mapping):
        return value
    return {
        key: BLANK if item and _SECRET_NAME.search(_name_of(key, value)) else _by_name(item)
        for key, item in value.items()
    }


def _name_of(key: str, arguments: Mapping[str, Any]) -> str:
    """The name by which an argument is judged secret: its key, or for `value` the name beside it.

    A tool that sets a variable or a header takes its name and its value as two arguments.
    """
    return str(arguments.get("name") or arguments.get("key")) if key == "value" else key
