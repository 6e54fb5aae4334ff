"""Each provider's client and request settings. An SDK is imported only when it is used."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any, NoReturn, cast

import httpx2
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model as LibraryModel
from pydantic_ai.settings import ModelSettings

from liftbench.core.arm import Model
from liftbench.core.errors import UsageError, missing_extra
from liftbench.models import google
from liftbench.models.connections import CONNECT_SECONDS, READ_SECONDS
from liftbench.models.names import OF_GOOGLE, SELF_HOSTED, MissingKeyError, api_key
from liftbench.models.rejections import PLAIN_PROMPT

_ENDPOINTS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
_PASSED_ON = ("temperature", "top_p", "max_tokens", "seed", "extra_body")
REQUEST_OPTIONS = (*_PASSED_ON, "thinking_budget", "cache")
"""The options that only shape the request's settings."""
# Anthropic's API needs a cap. This one is generous and can still be asked for without a stream.
_CLAUDE_MAX_TOKENS = 16_384
_CLAUDE_MAX_TOKENS_WITH_THINKING = 32_000
_KEY_VARIABLE = "KEY"


def endpoint(model: Model, environ: Mapping[str, str]) -> str:
    """What the provider's SDK calls its base URL: with /v1, unless it is Anthropic, Bedrock or Google."""
    if model.provider == "bedrock":
        return model.base_url or f"https://bedrock-runtime.{_region(environ)}.amazonaws.com"
    if model.provider in OF_GOOGLE:
        return google.endpoint(model, environ)
    url = model.base_url or _ENDPOINTS[model.provider]
    return url.removesuffix("/v1") if model.provider == "anthropic" else url


def _region(environ: Mapping[str, str]) -> str | None:
    return environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")


def import_sdk(model: Model) -> None:
    """Does the slow part of `connect` ahead of it. Blocks."""
    is_anthropic = model.provider == "anthropic"
    import_module("pydantic_ai.models.anthropic" if is_anthropic else "pydantic_ai.models.openai")
    import_module("anthropic.resources.beta" if is_anthropic else "openai.resources.chat")


def connect(model: Model, environ: Mapping[str, str], http: httpx2.AsyncClient) -> LibraryModel:
    """Build the model library's client for this model, with the SDK's retries turned off.

    liftbench's own retries are shared by all trials and stop the agent's clock.
    """
    key = api_key(model, environ)
    if model.provider == "bedrock":
        return _bedrock(model, key, environ)
    if model.provider in OF_GOOGLE:
        return google.connect(model, key, environ, http)
    url = endpoint(model, environ)
    if model.provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AsyncAnthropic(api_key=key, base_url=url, http_client=http, max_retries=0)
        return AnthropicModel(model.name, provider=AnthropicProvider(anthropic_client=anthropic))
    from openai import AsyncOpenAI
    from pydantic_ai.providers import infer_provider_class

    from liftbench.models import openai_models
    from liftbench.models.openai_models import ChatCompletions

    client = AsyncOpenAI(api_key=key or "none", base_url=url, http_client=http, max_retries=0)
    kind: Any = infer_provider_class(model.provider.removesuffix("-compatible"))
    provider = kind(openai_client=client)
    if model.provider in ("openai", "azure"):
        return openai_models.ResponsesModel(model.name, provider=provider)
    client.chat.completions = ChatCompletions(client, http)  # type: ignore[assignment, misc]
    if model.provider == "openrouter":
        return openai_models.openrouter_model(model.name, client)
    profile = openai_models.COMPATIBLE_PROFILE
    return openai_models.CompatibleModel(model.name, provider=provider, profile=profile)


def aws_session(model: Model, environ: Mapping[str, str], key: str | None) -> Any:
    """A boto3 session that has a region, and credentials unless there is a bearer `key`."""
    try:
        import boto3
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise missing_extra("bedrock", f"The model {model}") from None
    try:
        session = boto3.Session(
            aws_access_key_id=environ.get("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=environ.get("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=environ.get("AWS_SESSION_TOKEN"),
            region_name=_region(environ),
            profile_name=environ.get("AWS_PROFILE"),
        )
        if session.region_name is None:
            raise UsageError(f"{model} needs a region: set AWS_REGION")
        if not key and session.get_credentials() is None:
            raise MissingKeyError(f"{model} needs AWS credentials, or AWS_BEARER_TOKEN_BEDROCK")
    except BotoCoreError as error:
        raise UsageError(f"{model}: {error}") from error
    return session


def _bedrock(model: Model, key: str | None, environ: Mapping[str, str]) -> LibraryModel:
    session = aws_session(model, environ, key)
    from botocore import UNSIGNED
    from botocore.config import Config
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    config = Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=READ_SECONDS,
        retries={"total_max_attempts": 1},
        max_pool_connections=256,
        signature_version=UNSIGNED if key else None,
    )
    client = session.client("bedrock-runtime", config=config, endpoint_url=model.base_url)
    if key:

        def authorize(request: Any, **_: Any) -> None:
            request.headers["Authorization"] = f"Bearer {key}"

        client.meta.events.register("before-send.bedrock-runtime", authorize)
    return BedrockConverseModel(model.name, provider=BedrockProvider(bedrock_client=client))


def is_claude(model: Model) -> bool:
    resold = model.provider in ("bedrock", "openrouter") and "claude" in model.name
    return resold or model.provider == "anthropic"


def request_settings(
    model: Model,
    library_model: LibraryModel,
    effort: str | None,
    options: Mapping[str, Any],
    *,
    may_think: bool,
) -> ModelSettings:
    """Turn an arm's effort and options into the settings that each request is sent with.

    Raises UsageError for one that the provider does not take. `may_think` says that some arm of the
    experiment asks Claude to think, which affects the default `max_tokens`.
    """
    settings = {name: options[name] for name in _PASSED_ON if name in options}
    thinking_budget = options.get("thinking_budget")
    if "seed" in settings and model.provider in ("anthropic", "openai", "azure", "bedrock"):
        raise UsageError(f"the API of {model} takes no seed")
    if model.provider in OF_GOOGLE and "extra_body" in settings:
        raise UsageError(f"extra_body cannot be sent to {model}")
    if model.provider == "bedrock" and "extra_body" in settings:
        settings["bedrock_additional_model_requests_fields"] = settings.pop("extra_body")
    if thinking_budget:
        if model.provider != "anthropic":
            raise UsageError(f"thinking_budget is for Anthropic's API; give {model} an effort")
        settings["anthropic_thinking"] = {"type": "enabled", "budget_tokens": thinking_budget}
    if effort:
        settings.update(_effort(model, library_model, effort))
    needs_cap = is_claude(model) and model.provider != "openrouter"
    cap = _default_cap(library_model, may_think=may_think) if needs_cap else None
    if cap and cap > (thinking_budget or 0):
        settings.setdefault("max_tokens", cap)
    if options.get("cache", is_claude(model)):
        settings["cache"] = True
    return cast(ModelSettings, settings)


def _default_cap(library_model: LibraryModel, *, may_think: bool) -> int | None:
    """The `max_tokens` for a Claude model when the arm sets none. None leaves it to the library.

    The cap is the same for every arm, so that setting an effort changes nothing else. Thinking
    needs more room. Without a cap, the library asks for the model's maximum and streams the reply.
    Where it does not know the maximum, it would choose the cap by the effort.
    """
    if not may_think:
        return _CLAUDE_MAX_TOKENS
    knows_most = library_model.profile.get("anthropic_max_output_tokens")
    return None if knows_most else _CLAUDE_MAX_TOKENS_WITH_THINKING


def _effort(model: Model, library_model: LibraryModel, effort: str) -> dict[str, Any]:
    if effort == "ultra":
        raise UsageError("only codex has the effort 'ultra'")
    # On Azure the name is a deployment's, which need not say what the model is.
    if model.provider in (*SELF_HOSTED, "azure"):
        return {"openai_reasoning_effort": effort}
    if model.provider == "openrouter":
        return {"openrouter_reasoning": {"effort": effort}}
    profile = library_model.profile
    # The library would drop it without a word, and two arms would be the same.
    if not (profile.get("supports_thinking") or profile.get("thinking_always_enabled")):
        raise UsageError(f"{model} has no effort levels that liftbench knows of")
    return {"thinking": False if effort == "none" else effort}


class _NotSentError(Exception):
    pass


async def request_body(
    model: Model, effort: str | None, options: Mapping[str, Any], *, may_think: bool
) -> bytes | None:
    """The body that these settings lead to, without sending it. None if no request is built.

    The model library maps, merges and drops settings, so only the body shows what is left.
    """
    bodies: list[bytes] = []

    def keep(request: Any, **_: Any) -> NoReturn:
        bodies.append(request.content if isinstance(request, httpx2.Request) else request.body)
        raise _NotSentError

    environ = {_KEY_VARIABLE: "unused", "AWS_REGION": "us-east-1"}
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(keep)) as http:
        library_model: Any = connect(replace(model, api_key_env=_KEY_VARIABLE), environ, http)
        if model.provider == "bedrock":  # Its SDK has an HTTP client of its own.
            library_model.client.meta.events.register("before-send.bedrock-runtime", keep)
        settings = request_settings(model, library_model, effort, options, may_think=may_think)
        with suppress(Exception):  # Each SDK wraps the interruption in an error of its own.
            await model_request(library_model, PLAIN_PROMPT, model_settings=settings)
    return bodies[0] if bodies else None
