"""Builds the library's client for each provider. Each SDK is imported only when it is used."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import httpx2
from pydantic_ai.models import Model as LibraryModel

from liftbench.core.arm import Model
from liftbench.core.errors import UsageError, missing_extra
from liftbench.models.connections import CONNECT_SECONDS, READ_SECONDS
from liftbench.models.names import MissingKeyError, api_key

_ENDPOINTS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}


def endpoint(model: Model, environ: Mapping[str, str]) -> str:
    """What the provider's SDK calls its base URL: with /v1, except for Anthropic and Bedrock."""
    if model.provider == "bedrock":
        return model.base_url or f"https://bedrock-runtime.{_region(environ)}.amazonaws.com"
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
    """Turns the SDKs' retries off: ours are shared by all trials and stop the agent's clock."""
    key = api_key(model, environ)
    if model.provider == "bedrock":
        return _bedrock(model, key, environ)
    url = endpoint(model, environ)
    if model.provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AsyncAnthropic(api_key=key, base_url=url, http_client=http, max_retries=0)
        return AnthropicModel(model.name, provider=AnthropicProvider(anthropic_client=anthropic))
    return _openai_family(model, url, key, http)


def _openai_family(
    model: Model, url: str, key: str | None, http: httpx2.AsyncClient
) -> LibraryModel:
    from openai import AsyncOpenAI
    from pydantic_ai.providers.openai import OpenAIProvider

    from liftbench.models import openai_models
    from liftbench.models.chat_completions import ChatCompletions

    client = AsyncOpenAI(api_key=key or "none", base_url=url, http_client=http, max_retries=0)
    if model.provider == "openai":
        provider = OpenAIProvider(openai_client=client)
        return openai_models.ResponsesModel(model.name, provider=provider)
    client.chat.completions = ChatCompletions(client, http)  # type: ignore[assignment, misc]
    if model.provider == "openrouter":
        return openai_models.openrouter_model(model.name, client)
    provider, profile = OpenAIProvider(openai_client=client), openai_models.COMPATIBLE_PROFILE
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
