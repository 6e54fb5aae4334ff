"""OpenAI's APIs through the model library and the SDK, with usage read as the gateway reads it.

The SDK takes longer to build a request and to read its reply than the rest of a short trial takes.
So it builds only the first request of each shape, and later ones copy that one's URL, headers and
order of keys. Any outcome other than a JSON object with status 200 is left to the SDK.
"""

import json
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx2
from openai import AsyncOpenAI, NotGiven, Omit
from openai.types.chat import ChatCompletion
from pydantic import ValidationError
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.usage import RequestUsage

from liftbench.core.shapes import records
from liftbench.models.prices import openai_usage

_Send = Callable[[httpx2.Request], Awaitable[httpx2.Response]]
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
# Ollama and older servers know only max_tokens, and take schemas as the MCP server wrote them.
COMPATIBLE_PROFILE = OpenAIModelProfile(
    openai_chat_supports_max_completion_tokens=False,
    json_schema_transformer=None,
    # Whether it takes tools while reasoning is for the endpoint to say, not for the model's name.
    openai_chat_function_tools_require_reasoning_off=False,
)


class ValidCompletion(ChatCompletion):
    """A reply that has passed strict validation, and needs no other."""


@dataclass(frozen=True)
class _Template:
    """The URL, headers and key order of a request that the SDK built, for later ones to copy."""

    url: httpx2.URL
    headers: httpx2.Headers
    extensions: dict[str, Any]
    keys: tuple[str, ...]

    @classmethod
    def of(cls, request: httpx2.Request) -> "_Template":
        headers = request.headers.copy()
        for name in ("cookie", "content-length"):
            headers.pop(name, None)
        keys = tuple(json.loads(request.content))
        return cls(request.url, headers, dict(request.extensions), keys)

    def content(self, body: dict[str, Any]) -> bytes | None:
        """The body as JSON, in the template's key order. None if it is not plain JSON."""
        with suppress(LookupError, TypeError, ValueError):
            return _encode({key: body[key] for key in self.keys}).encode()
        return None


class ChatCompletions:
    """Takes the place of the SDK's `client.chat.completions`."""

    def __init__(self, sdk: AsyncOpenAI, http: httpx2.AsyncClient) -> None:
        self._sdk, self._http = sdk, http
        self._original = sdk.chat.completions
        self._templates: dict[Hashable, _Template] = {}

    async def create(self, **params: Any) -> Any:
        body = {name: v for name, v in params.items() if type(v) not in (Omit, NotGiven)}
        if body.get("stream") or "timeout" in body:
            return await self._original.create(**params)
        headers = body.pop("extra_headers", None) or {}
        body |= body.pop("extra_body", None) or {}
        shape = (*body, *headers.items())
        if (template := self._templates.get(shape)) and (content := template.content(body)):
            return await self._send_copy(template, content, params)

        async def remember_and_send(request: httpx2.Request) -> httpx2.Response:
            if (template := _Template.of(request)).content(body) == request.content:
                self._templates[shape] = template
            return await self._http.send(request)

        return await self._through_sdk(params, remember_and_send)

    async def _send_copy(self, template: _Template, content: bytes, params: dict[str, Any]) -> Any:
        request = httpx2.Request(
            "POST",
            template.url,
            headers=template.headers,
            cookies=self._http.cookies,
            stream=httpx2.ByteStream(content),
            extensions=template.extensions,
        )
        request.headers["Content-Length"] = str(len(content))
        request.read()
        outcome: httpx2.Response | Exception
        try:
            outcome = await self._http.send(request)
        except Exception as error:
            outcome = error
        else:
            if outcome.status_code == 200 and (completion := _completion_in(outcome)):
                return completion

        async def replay(_: httpx2.Request) -> httpx2.Response:
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        return await self._through_sdk(params, replay)

    async def _through_sdk(self, params: dict[str, Any], send: _Send) -> Any:
        sdk = self._sdk.with_options(http_client=_DelegatingClient(send, self._http))
        return await sdk.chat.completions.create(**params)


def _completion_in(response: httpx2.Response) -> ChatCompletion | None:
    with suppress(ValueError):
        if isinstance(reply := response.json(), dict):
            with suppress(ValueError):
                return ValidCompletion.model_validate(reply, strict=True)
            return ChatCompletion.model_construct(**reply)  # The SDK's slower, lenient way.
    return None


class _DelegatingClient(httpx2.AsyncClient):
    """Builds requests as `http` does, and leaves it to a function to answer them."""

    def __init__(self, send: _Send, http: httpx2.AsyncClient) -> None:
        super().__init__(cookies=http.cookies.jar, transport=httpx2.AsyncBaseTransport())
        self._send = send

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        return await self._send(request)


class CompatibleModel(OpenAIChatModel):
    """Fills in unimportant fields that some servers omit, or the library would refuse the reply."""

    def validate_completion(self, response: ChatCompletion) -> Any:
        if isinstance(response, ValidCompletion):
            return _with_thinking_closed(response)
        with suppress(ValidationError):
            return _with_thinking_closed(super().validate_completion(response))
        reply = response.model_dump(warnings=False)
        _default(reply, id="", model=self.model_name)
        reply["object"] = "chat.completion"
        _default(reply.get("usage"), prompt_tokens=0, completion_tokens=0, total_tokens=0)
        for choice in records(reply.get("choices")):
            _default(choice, index=0, message={})
            _default(choice["message"], role="assistant")
            for call in records(choice["message"].get("tool_calls")):
                _default(call, id="", function={})
                arguments = call["function"].get("arguments")
                if not isinstance(arguments, str):
                    call["function"]["arguments"] = json.dumps(arguments or {})
        filled = ChatCompletion.model_construct(**reply)
        return _with_thinking_closed(super().validate_completion(filled))

    def _map_usage(self, response: ChatCompletion) -> RequestUsage:
        return openai_usage(_counts_in(response))


def _default(fields: Any, **defaults: Any) -> None:
    if isinstance(fields, dict):
        fields.update({name: value for name, value in defaults.items() if fields.get(name) is None})


class ResponsesModel(OpenAIResponsesModel):
    def _map_usage(self, response: Any) -> RequestUsage:
        searches = getattr(super()._map_usage(response), "web_searches", 0)
        return openai_usage(_counts_in(response), web_searches=searches)


def openrouter_model(name: str, client: AsyncOpenAI) -> OpenAIChatModel:
    # Importing these builds many classes, which other providers should not wait for.
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    class MeteredModel(OpenRouterModel):
        """An OpenRouter model, whose usage includes the cost that OpenRouter states."""

        def validate_completion(self, response: Any) -> Any:
            return _with_thinking_closed(super().validate_completion(response))

        def _map_usage(self, response: Any) -> RequestUsage:
            return openai_usage(_counts_in(response), has_cost=True)

    return MeteredModel(name, provider=OpenRouterProvider(openai_client=client))


def _counts_in(response: Any) -> dict[str, Any]:
    return dict(response.usage.model_dump(warnings=False)) if response.usage else {}


def _with_thinking_closed(completion: Any) -> Any:
    """Append `</think>` to a reply that begins with `<think>` and never closes it.

    The library would drop a `<think>` that is never closed, and take the rest for the reply.
    """
    for choice in completion.choices:
        content = choice.message.content or ""
        if content.lstrip().startswith("<think>") and "</think>" not in content:
            choice.message.content = f"{content}</think>"
    return completion
