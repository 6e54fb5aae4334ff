"""The library's models for OpenAI's APIs, with usage read as the gateway reads it."""

import json
from contextlib import suppress
from typing import Any

from openai import AsyncOpenAI
from openai.types.chat import ChatCompletion
from pydantic import ValidationError
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.usage import RequestUsage

from liftbench.models.chat_completions import ValidCompletion
from liftbench.models.prices import openai_usage

# Ollama and older servers know only max_tokens, and take schemas as the MCP server wrote them.
COMPATIBLE_PROFILE = OpenAIModelProfile(
    openai_chat_supports_max_completion_tokens=False,
    json_schema_transformer=None,
    # Whether it takes tools while reasoning is for the endpoint to say, not for the model's name.
    openai_chat_function_tools_require_reasoning_off=False,
)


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
        for choice in _objects(reply.get("choices")):
            _default(choice, index=0, message={})
            _default(choice["message"], role="assistant")
            for call in _objects(choice["message"].get("tool_calls")):
                _default(call, id="", function={})
                arguments = call["function"].get("arguments")
                if not isinstance(arguments, str):
                    call["function"]["arguments"] = json.dumps(arguments or {})
        filled = ChatCompletion.model_construct(**reply)
        return _with_thinking_closed(super().validate_completion(filled))

    def _map_usage(self, response: ChatCompletion) -> RequestUsage:
        return openai_usage(_counts_in(response))


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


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
        def validate_completion(self, response: Any) -> Any:
            return _with_thinking_closed(super().validate_completion(response))

        def _map_usage(self, response: Any) -> RequestUsage:
            return openai_usage(_counts_in(response), has_cost=True)

    return MeteredModel(name, provider=OpenRouterProvider(openai_client=client))


def _counts_in(response: Any) -> dict[str, Any]:
    return dict(response.usage.model_dump(warnings=False)) if response.usage else {}


def _with_thinking_closed(completion: Any) -> Any:
    """The library would drop a `<think>` that is never closed, and take the rest for the reply."""
    for choice in completion.choices:
        content = choice.message.content or ""
        if content.lstrip().startswith("<think>") and "</think>" not in content:
            choice.message.content = f"{content}</think>"
    return completion
