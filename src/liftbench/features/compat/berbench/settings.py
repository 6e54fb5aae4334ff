"""Reads the credentials in the user's config.yaml, and the prices in pricing.yaml."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from liftbench.config import document
from liftbench.config.document import YamlScalar
from liftbench.config.validation import validate
from liftbench.core.arm import Model, Price
from liftbench.features.compat.berbench.schema import Credential, Credentials, PricingFile, Rates
from liftbench.features.repository.project import CONFIG, Project
from liftbench.models.names import PROVIDERS

_CLAUDE_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_SHORT_PROMPT = 1000


@dataclass(frozen=True)
class _Login:
    """Where an agent's subscription login is usually kept: in a variable or a file."""

    provider: str
    variable: str | None
    file: str


_LOGINS = {
    "claude-code": _Login("anthropic", _CLAUDE_TOKEN, "~/.claude/.credentials.json"),
    "codex": _Login("openai", None, "~/.codex/auth.json"),
}


class Keyring:
    """Finds each agent's credentials from the user's config.yaml, and adds them to its setup."""

    def __init__(self, project: Project, environ: Mapping[str, str], warnings: list[str]) -> None:
        self.advice: dict[str, str] = {}
        self._path = project.user_folder / CONFIG
        self._environ = environ
        self._warnings = warnings
        self._places: dict[str, Credential] = {}
        if self._path.is_file():
            written = document.read_file(self._path, may_be_empty=True)
            data = {k: v for k, v in written.items() if k == "credentials"}
            named = validate(Credentials, data, str(self._path)).credentials
            self._places = {str(tool): place for tool, place in named.items()}

    def add_to(self, setup: dict[str, Any], tool: str) -> None:
        """Adds to the setup the API key or login that the user's config.yaml names for the tool.

        If the named variable or file is empty, the provider's usual variable is used.
        """
        provider = (setup["model"] or "").partition("/")[0]
        login, place = _LOGINS.get(tool), self._places.get(tool, Credential())
        if login is None and (named := place.env or place.file):
            self._warnings.append(f"{named.place}: {tool} takes its keys from the usual variables")
        if login is None or provider != login.provider:
            return
        if place.env and (secret := self._environ.get(place.env)):
            if login.variable and (place.env == login.variable or "-oat" in secret[:12]):
                self._subscribe(setup, place.env, env={login.variable: secret})
            else:
                setup["api_key_env"] = place.env
        elif place.file and place.file.path().is_file():
            if tool == "codex":
                self._subscribe(setup, place.file, env={}, login_file=place.file)
            else:
                self._subscribe(setup, place.file, env={_CLAUDE_TOKEN: _claude_token(place.file)})
        elif not self._environ.get(PROVIDERS[provider].key_variable):
            self._offer(tool, login)

    def _subscribe(
        self, setup: dict[str, Any], place: YamlScalar, env: dict[str, str], **options: str
    ) -> None:
        setup["options"] |= {"login": "subscription", **options}
        setup["env"] |= env
        self._warnings.append(
            f"{place.place}: {setup['agent']} is handed the login in {place}. "
            "The agent can read it, and its usage is its own word."
        )

    def _offer(self, tool: str, login: _Login) -> None:
        """If the tool's usual login exists, adds advice on how to use it.

        The login is not used unasked: the agent could read it, so the user decides.
        """
        if login.variable and self._environ.get(login.variable):
            place = f"env: {login.variable}"
        elif Path(login.file).expanduser().is_file():
            place = f"file: {login.file}"
        else:
            return
        self.advice[tool] = (
            f"To hand {tool} your login instead, add to {self._path}: "
            f"credentials: {{{tool}: {{{place}}}}}"
        )


def _claude_token(file: YamlScalar) -> str:
    try:
        return str(json.loads(file.path().read_bytes())["claudeAiOauth"]["accessToken"])
    except (OSError, ValueError, LookupError, TypeError):
        raise file.error(f"{file} is not the file of a Claude login") from None


def read_prices(project: Project, models: Iterable[Model]) -> dict[str, Price | None]:
    written: dict[str, dict[str, float]] = {}
    for path in (project.user_folder / "pricing.yaml", project.folder / "pricing.yaml"):
        if path.is_file():
            file = validate(PricingFile, document.read_file(path), str(path))
            for name, rates in file.models.items():
                written.setdefault(name, {}).update(rates.model_dump(exclude_none=True))
    return {str(m): _price(m, written[m.name]) for m in set(models) if m.name in written}


def _price(model: Model, written: dict[str, float]) -> Price | None:
    if not any(written.values()):  # Zeros are BERBench's way to withdraw a price.
        return None
    rates = written if len(written) == len(Rates.model_fields) else _listed(model) | written
    if not {"input", "output", "cache_read"} <= set(rates):
        return None
    return Price(**{"cache_write": rates["input"], **rates})  # BERBench 0.1 has no cache_write.


def _listed(model: Model) -> dict[str, float]:
    from genai_prices import Usage

    from liftbench.models.prices import listed_price

    usages = {
        "input": Usage(input_tokens=_SHORT_PROMPT),
        "output": Usage(output_tokens=_SHORT_PROMPT),
        "cache_read": Usage(input_tokens=_SHORT_PROMPT, cache_read_tokens=_SHORT_PROMPT),
        "cache_write": Usage(input_tokens=_SHORT_PROMPT, cache_write_tokens=_SHORT_PROMPT),
    }
    return {
        kind: float(price.total_price * 10**6 / _SHORT_PROMPT)
        for kind, usage in usages.items()
        if (price := listed_price(model, usage))
    }
