"""Model calls that liftbench makes itself: for the built-in agent, for judges and for drafts."""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from pydantic_ai import exceptions
from pydantic_ai import messages as chat
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model as LibraryModel
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from liftbench.core.errors import TrialError, describe
from liftbench.core.journal import Journal
from liftbench.core.profile import IMAGE_CHARACTERS, CallSizes
from liftbench.models import rejections
from liftbench.models.call import Bill, ModelAccess, ModelCall
from liftbench.models.faults import Fault, RejectionError, fault_in_reply
from liftbench.models.prices import openai_usage, tier_in, tokens_of
from liftbench.models.rejections import with_object_root
from liftbench.models.routing import HostPin
from liftbench.models.truncation import PromptText

_NO_TOOLS = ModelRequestParameters()
_compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True)
class ModelClient:
    model: LibraryModel
    settings: ModelSettings
    access: ModelAccess
    needs_object_roots: bool = False
    """Whether the provider rejects a tool whose schema is a union at the root."""
    host_pin: HostPin | None = None

    async def ask(
        self,
        messages: Sequence[chat.ModelMessage],
        journal: Journal,
        tools: ModelRequestParameters = _NO_TOOLS,
    ) -> chat.ModelResponse:
        """Call the model. If the request is rejected, probe to find out which part is at fault.

        Raises TrialError. Its cause is `request_rejected` only if a tool's result is at fault.
        """
        if self.needs_object_roots:
            tools = replace(tools, function_tools=[*map(with_object_root, tools.function_tools)])
        try:
            return await self.call(messages, journal, tools)
        except RejectionError as error:
            if error.cause != "request_rejected":
                raise
            offered = tools.function_tools
            with journal.clock.paused(since=time.monotonic()):
                if await rejections.are_results_rejected(self.probe, messages, offered):
                    raise
                if offered:
                    await rejections.require_tools_accepted(self.probe, offered)
            raise TrialError("provider_error", f"rejected the request: {error}") from error

    async def ask_text(self, prompt: str, journal: Journal) -> str:
        response = await self.ask([chat.ModelRequest.user_text_prompt(prompt)], journal)
        return response.text or ""

    async def probe(
        self, messages: Sequence[chat.ModelMessage], tools: rejections.Tools
    ) -> TrialError | None:
        """Send a test request, and return the provider's rejection, if any.

        The run pays for it, but no trial does.
        """
        try:
            await self.call(messages, Journal(), ModelRequestParameters(function_tools=[*tools]))
        except RejectionError as error:
            return error
        return None

    async def call(
        self, messages: Sequence[chat.ModelMessage], journal: Journal, tools: ModelRequestParameters
    ) -> chat.ModelResponse:
        """Call the model with the tools as they are. Unlike `ask`, it probes no rejection."""
        settings = self.settings
        if self.host_pin:
            extra_body = cast(dict[str, Any], settings.get("extra_body") or {})
            pinned = await self.host_pin.apply(extra_body, journal.clock)
            settings = {**settings, "extra_body": pinned}
        call = ModelCall(self.access, journal)
        return await call.run(partial(self._send, call, messages, journal, tools, settings))

    async def _send(
        self,
        call: ModelCall,
        messages: Sequence[chat.ModelMessage],
        journal: Journal,
        tools: ModelRequestParameters,
        settings: ModelSettings,
    ) -> chat.ModelResponse:
        sent, pricer = time.monotonic(), self.access.pricer
        try:
            response = await model_request(
                self.model, messages, model_settings=settings, model_request_parameters=tools
            )
        except asyncio.CancelledError:
            journal.cut_off(last_heard=sent)
            raise
        # An endpoint's odd reply can surface as any exception from inside the library.
        except Exception as error:
            if isinstance(error, AttributeError | TypeError):  # Not even its usage could be read.
                journal.flags.add("partial_usage")
            elif isinstance(counts := _unusable_reply(error).get("usage"), dict):
                # A reply that cannot be used is paid for all the same.
                usage = openai_usage(counts, has_cost=self.model.system == "openrouter")
                call.meter([Bill(usage, pricer, {})], is_whole=False)
            raise _fault_of(error) from error
        has_usage = bool(tokens_of(response.usage).total)
        if not has_usage and not response.parts and response.finish_reason != "content_filter":
            raise Fault("the reply has no content or usage")
        tier = tier_in(response.provider_details or {})
        tokens, _ = call.meter([Bill(response.usage, pricer, tier)])
        if journal.tally:
            weights = weigh(messages, tools, response)
            journal.tally.add(weights, tokens.total - tokens.output, tokens.output)
        if response.finish_reason == "error":
            reason = (response.provider_details or {}).get("finish_reason", "error")
            raise Fault(f"the reply broke off with an error: {reason}".removesuffix(": error"))
        call.answered(partial(_prompt_text, messages, tools), tokens)
        return response


def host_of(response: chat.ModelResponse) -> str | None:
    """The host to which OpenRouter sent the request."""
    host = (response.provider_details or {}).get("downstream_provider")
    return host if isinstance(host, str) and host != "unknown" else None


def _unusable_reply(error: Exception) -> dict[str, Any]:
    """The body of a reply that came with the status 200, but that the library could not use."""
    unusable = exceptions.ModelInvalidResponseError | exceptions.ModelEmptyResponseError
    return error.body if isinstance(error, unusable) and isinstance(error.body, dict) else {}


def _fault_of(error: Exception) -> Fault | TrialError:
    if inner := _unusable_reply(error).get("error"):
        return fault_in_reply(inner, json.dumps(inner, default=str))
    detail, status = describe(error), getattr(error, "status_code", None)
    if isinstance(error, exceptions.ContentFilterError):
        return Fault(f"content_filter: {detail}")
    if status is None and isinstance(error, exceptions.UserError):
        return TrialError("internal_error", f"the request was not sent: {detail}")
    # Google names the quota that was exceeded only at the end of a long error.
    return Fault(str(error) if status else detail, status, getattr(error, "retry_after", None))


def _prompt_text(
    messages: Sequence[chat.ModelMessage], tools: ModelRequestParameters
) -> PromptText:
    offered = tools.function_tools
    schemas = [tool.parameters_json_schema for tool in offered]
    return PromptText(
        tools=" ".join(f"{tool.name} {tool.description or ''}" for tool in offered),
        schemas=_compact_json(schemas),
        messages=list(_texts_sent(messages)),
    )


def _texts_sent(messages: Sequence[chat.ModelMessage]) -> Iterator[str]:
    for message in messages:
        for part in message.parts if isinstance(message, chat.ModelRequest) else ():
            content = getattr(part, "content", "")
            pieces = content if isinstance(content, list) else [content]
            yield from (piece for piece in pieces if isinstance(piece, str))


def weigh(
    messages: Sequence[chat.ModelMessage], offer: ModelRequestParameters, reply: chat.ModelResponse
) -> CallSizes:
    """The size of each kind of content in a call, for --profile."""
    weights = CallSizes(new_arguments=sum(map(_call_size, reply.tool_calls)))
    for tool in offer.function_tools:
        schema = _json_size(tool.parameters_json_schema)
        weights.definitions += len(tool.name) + len(tool.description or "") + schema
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, chat.ToolCallPart):
            weights.arguments += _call_size(part)
        elif isinstance(part, chat.ToolReturnPart):
            weights.results += _size(part.content)
        else:
            weights.other += _size(getattr(part, "content", ""))
    return weights


def _call_size(call: chat.ToolCallPart) -> int:
    return len(call.tool_name) + _json_size(call.args)


def _json_size(value: object) -> int:
    """The length of a string, or of any other value as compact JSON.

    It avoids the library's encoder, which fails on the lone surrogates that a model can write.
    """
    return len(value if isinstance(value, str) else _compact_json(value))


def _size(content: object) -> int:
    if isinstance(content, list):
        return sum(map(_size, content))
    return IMAGE_CHARACTERS if isinstance(content, chat.BinaryContent) else len(str(content))
