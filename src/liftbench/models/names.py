"""Providers, aliases, and how a model's name is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from liftbench.core.arm import Model
from liftbench.core.errors import UsageError, suggest


class MissingKeyError(UsageError):
    """A run refuses to start without the key, but a dry run only warns."""


@dataclass(frozen=True)
class Provider:
    api: str
    key_variable: str
    key_required: bool = True
    price_list: str | None = None
    """The provider's id in genai-prices."""


PROVIDERS = {
    "anthropic": Provider("Messages", "ANTHROPIC_API_KEY", price_list="anthropic"),
    "openai": Provider("Responses", "OPENAI_API_KEY", price_list="openai"),
    "openrouter": Provider("chat completions", "OPENROUTER_API_KEY", price_list="openrouter"),
    "bedrock": Provider("Converse", "AWS_BEARER_TOKEN_BEDROCK", False, price_list="aws"),
    # A variable of its own, so that an OpenAI key is never sent to someone else's endpoint.
    "openai-compatible": Provider("chat completions", "OPENAI_COMPATIBLE_API_KEY", False),
}

ALIASES = {
    "sonnet": "claude-sonnet-5-5",
    "opus": "claude-opus-5-5",
    "haiku": "claude-haiku-5-5",
}

# These providers' model names have slashes of their own, such as anthropic/claude-sonnet-5.5.
_RESELLERS = ("openrouter", "openai-compatible")


def split_name(text: str, provider: str | None, *, has_base_url: bool) -> tuple[str, str]:
    """The provider and its own name for the model. `provider` is the file's key of that name."""
    prefix, slash, rest = text.partition("/")
    prefix = prefix.lower()
    if slash and prefix in PROVIDERS and (provider not in _RESELLERS or prefix in _RESELLERS):
        provider, text = prefix, rest
    if provider in (None, "anthropic") and text.lower() in ALIASES:
        return "anthropic", ALIASES[text.lower()]
    provider = provider or _guess(text, has_base_url=has_base_url)
    if provider is None:
        hint = suggest(prefix, PROVIDERS if slash else ALIASES)
        raise UsageError(f"unknown model '{text}': write provider/name or an alias; {hint}")
    if not text:
        raise UsageError(f"the model's name is missing after '{provider}/'")
    return provider, text


def _guess(name: str, *, has_base_url: bool) -> str | None:
    if name.startswith("claude-"):
        return "anthropic"
    if has_base_url:
        return "openai-compatible"
    return "openai" if re.match(r"gpt-|o\d", name) else None


def price_keys(model: Model) -> list[str]:
    """The names by which `prices:` may refer to a model."""
    aliases = [alias for alias, name in ALIASES.items() if name == model.name]
    return [str(model), model.name, *aliases]


def api_key(model: Model, environ: Mapping[str, str]) -> str | None:
    provider = PROVIDERS[model.provider]
    variable = model.api_key_env or provider.key_variable
    key = environ.get(variable, "").strip()
    if not key and (provider.key_required or model.api_key_env):
        raise MissingKeyError(f"{model} needs a key: set {variable} in the environment or in .env")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds characters that no key has; copy it again")
    return key or None
