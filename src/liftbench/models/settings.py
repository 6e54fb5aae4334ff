"""An arm's effort and options as the request settings of its provider."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, cast

import httpx2
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model as LibraryModel
from pydantic_ai.settings import ModelSettings

from liftbench.core.arm import Model
from liftbench.core.errors import UsageError
from liftbench.models.providers import connect
from liftbench.models.rejections import PLAIN_PROMPT

_PASSED_ON = ("temperature", "top_p", "max_tokens", "seed", "extra_body")
REQUEST_OPTIONS = (*_PASSED_ON, "thinking_budget", "cache")
"""The options that only shape the request's settings."""
# Anthropic's API needs a cap. This one is generous and can still be asked for without a stream.
_CLAUDE_MAX_TOKENS = 16_384
_CLAUDE_MAX_TOKENS_WITH_THINKING = 32_000
_KEY_VARIABLE = "KEY"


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
    """`may_think` says that some arm of the experiment asks Claude to think."""
    settings = {name: options[name] for name in _PASSED_ON if name in options}
    thinking_budget = options.get("thinking_budget")
    if "seed" in settings and model.provider in ("anthropic", "openai", "bedrock"):
        raise UsageError(f"the API of {model} takes no seed")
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
    """The cap is the same for every arm, so that setting an effort changes nothing else.

    Thinking needs more room. Without a cap, the library asks for the model's maximum and streams
    the reply. Where it does not know the maximum, it would choose the cap by the effort.
    """
    if not may_think:
        return _CLAUDE_MAX_TOKENS
    knows_most = library_model.profile.get("anthropic_max_output_tokens")
    return None if knows_most else _CLAUDE_MAX_TOKENS_WITH_THINKING


def _effort(model: Model, library_model: LibraryModel, effort: str) -> dict[str, Any]:
    if effort == "ultra":
        raise UsageError("only codex has the effort 'ultra'")
    if model.provider == "openai-compatible":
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
