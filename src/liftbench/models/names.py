"""Providers, aliases, and how a model's name is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from liftbench.core.arm import Model
from liftbench.core.errors import UsageError, suggest


class MissingKeyError(UsageError):
    """A model's API key or credentials are missing. This stops a run, but a dry run only warns."""


@dataclass(frozen=True)
class Provider:
    api: str
    key_variable: str
    key_required: bool = True
    price_list: str | None = None
    """The provider's id in genai-prices."""
    url_variable: str | None = None
    """Where the provider's own tools look for its address."""


PROVIDERS = {
    "anthropic": Provider("Messages", "ANTHROPIC_API_KEY", price_list="anthropic"),
    "openai": Provider("Responses", "OPENAI_API_KEY", price_list="openai"),
    "openrouter": Provider("chat completions", "OPENROUTER_API_KEY", price_list="openrouter"),
    "bedrock": Provider("Converse", "AWS_BEARER_TOKEN_BEDROCK", False, price_list="aws"),
    "gemini": Provider("Gemini", "GEMINI_API_KEY", True, "google", "GOOGLE_GEMINI_BASE_URL"),
    "vertex": Provider("Gemini", "GOOGLE_CLOUD_API_KEY", False, "google", "GOOGLE_VERTEX_BASE_URL"),
    "azure": Provider("Responses", "AZURE_OPENAI_API_KEY", True, "azure", "AZURE_OPENAI_ENDPOINT"),
    "ollama": Provider("chat completions", "OLLAMA_API_KEY", False, url_variable="OLLAMA_HOST"),
    # A variable of its own, so that an OpenAI key is never sent to someone else's endpoint.
    "openai-compatible": Provider("chat completions", "OPENAI_COMPATIBLE_API_KEY", False),
}

OF_GOOGLE = ("gemini", "vertex")
SELF_HOSTED = ("ollama", "openai-compatible")
"""These serve any model, so liftbench knows neither its efforts nor the size of its context."""
_OLLAMA_PORT = 11434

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
    if name.startswith("gemini-"):
        return "gemini"
    return "openai" if re.match(r"gpt-|o\d", name) else None


def base_url_of(provider: str, given: str | None, environ: Mapping[str, str]) -> str | None:
    """The address that the user gave, or else a variable's. None means the provider's usual one."""
    variables = (f"{provider.upper().replace('-', '_')}_BASE_URL", PROVIDERS[provider].url_variable)
    url = given or next(filter(None, (environ.get(name or "") for name in variables)), "").strip()
    # Users often paste the address of the chat endpoint.
    url = url.rstrip("/").removesuffix("/chat/completions")
    if provider == "azure" and not url:
        raise UsageError("a model on Azure needs an address: set AZURE_OPENAI_ENDPOINT or base_url")
    try:
        if provider == "ollama":
            return _ollama_url(url or "127.0.0.1")
        if provider == "azure":
            return _azure_url(url)
    except ValueError as error:
        raise UsageError(f"the address of {provider} cannot be read: {error}") from None
    return url or None


def _ollama_url(host: str) -> str:
    """Turn OLLAMA_HOST into a base URL that a client can call, ending in /v1.

    OLLAMA_HOST may lack a scheme and a port, and often says where the server listens.
    """
    has_scheme = "://" in host
    url = urlsplit(host if has_scheme else f"http://{host}")
    address = re.sub(r"^(0\.0\.0\.0|\[::\]|)(?=:|$)", "127.0.0.1", url.netloc)
    if not (url.port or has_scheme):
        address = f"{address}:{_OLLAMA_PORT}"
    return url._replace(netloc=address, path=f"{url.path.removesuffix('/v1')}/v1").geturl()


def _azure_url(endpoint: str) -> str:
    """Turn an Azure endpoint into the base URL of its v1 API.

    Azure's portal shows a resource's address, or a deployment's with a dated API version.
    """
    url = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
    root = re.split(r"/openai(?:/|$)", url.path)[0].rstrip("/")
    path = url.path if url.path.endswith("/v1") else f"{root}/openai/v1"
    return url._replace(path=path, query="").geturl()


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
