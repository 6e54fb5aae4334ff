"""What builds are given of the user's settings, and how a failed one is reported."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from liftbench.core.errors import TrialError
from liftbench.core.text import Redactor

_FOR_DOWNLOADS = re.compile(r"(HTTPS?|NO)_PROXY|PIP_(EXTRA_)?INDEX_URL|NPM_CONFIG_REGISTRY", re.I)
# A proxy may be written without a scheme, and pip takes several addresses in one variable.
_LOGIN = re.compile(r"(?:(?<=://)|^)([^/\s]+)@")
_SHOWN_CHARACTERS = 2000
_SHORTAGE = re.compile("toomanyrequests|rate limit|no space left", re.IGNORECASE)


class BuildError(TrialError):
    """The message holds the last lines of the output, and `log` all of it."""

    def __init__(self, summary: str, log: str, environ: Mapping[str, str]) -> None:
        summary, log = (without_passwords(text, environ).strip() for text in (summary, log))
        last_step = re.split(r"(?m)^Step \d+/\d+ : .*\n", log)[-1]
        end = last_step[-_SHOWN_CHARACTERS:]
        if end != last_step:
            end = end.partition("\n")[2] or end
        super().__init__("sandbox_error", f"{summary}\n{end}".strip())
        self.log = f"{summary}\n{log}\n"


def download_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The user's proxy and mirror variables, which install steps need as the user's shell does."""
    return {name: value for name, value in environ.items() if _FOR_DOWNLOADS.fullmatch(name)}


def without_login(addresses: str) -> str:
    return _LOGIN.sub("", addresses)


def without_passwords(text: str, environ: Mapping[str, str]) -> str:
    """Blanks the logins in the download variables, which installers often print."""
    logins = [
        each for value in download_variables(environ).values() for each in _LOGIN.findall(value)
    ]
    for login in logins:
        text = text.replace(f"{login}@", "[secret]@")
    passwords = [login.partition(":")[2] or login for login in logins]
    return Redactor([*passwords, *map(unquote, passwords)])(text)


def is_shortage(error: Exception) -> bool:
    """Whether a pull or build met a rate limit or a full disk, which any image would have."""
    return _SHORTAGE.search(str(error)) is not None
