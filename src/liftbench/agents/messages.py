"""What the builtin agent sends to its model, and how it reads and records a reply."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pydantic_ai import messages as chat
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from liftbench.agents import Job
from liftbench.agents.guidance import catalogue
from liftbench.agents.toolbox import Toolbox
from liftbench.core.errors import TrialError
from liftbench.core.text import encodable, map_text
from liftbench.core.tool import Image, ToolResult
from liftbench.models.client import host_of
from liftbench.models.faults import meaning_of_finish

_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")  # It reads the first that the workspace has.


def offer_of(toolbox: Toolbox) -> ModelRequestParameters:
    # Not strict: that would rewrite a server's schemas into ones that it did not offer.
    tools = [
        ToolDefinition(
            name=alias,
            description=tool.description,
            parameters_json_schema={"properties": {}, **tool.schema},
            strict=False,
        )
        for alias, tool in toolbox.by_alias.items()
    ]
    return ModelRequestParameters(function_tools=tools)


def early_end(response: chat.ModelResponse) -> TrialError | None:
    # The provider's own word comes first: the library calls a full context "length" too.
    for reason in ((response.provider_details or {}).get("finish_reason"), response.finish_reason):
        if meaning := meaning_of_finish(reason):
            return TrialError(meaning.cause, f"the reply ended with '{reason}'")
    return None


async def ask(
    job: Job, messages: list[chat.ModelMessage], offer: ModelRequestParameters
) -> chat.ModelResponse:
    assert job.model
    journal = job.journal
    tools = [[tool.description, tool.parameters_json_schema] for tool in offer.function_tools]
    parts = (part for message in messages for part in message.parts)
    journal.see_request([tools, [getattr(part, "content", "") for part in parts]])
    response = await job.model.ask(messages, journal, offer)
    # The parts are sent back with the next request, so they must be valid UTF-8.
    for part in response.parts:
        if isinstance(part, chat.TextPart | chat.ThinkingPart):
            part.content = encodable(part.content)
        elif isinstance(part, chat.ToolCallPart):
            part.tool_name = encodable(part.tool_name)
            part.args = map_text(part.args)
    text, calls = response.text, response.tool_calls
    journal.reply = text or journal.reply
    content = (text, [(call.tool_name, call.args) for call in calls])
    journal.identify_reply(response.provider_response_id, content)
    journal.note(
        "model",
        text=text or "",
        thinking=response.thinking,
        tool_calls=[
            {"id": c.tool_call_id, "name": c.tool_name, "arguments": arguments_of(c) or c.args}
            for c in calls
        ],
        model=response.model_name,
        tokens=asdict(journal.usage.last_tokens),
        cost_usd=journal.usage.last_cost_usd,
        **({"host": host} if (host := host_of(response)) else {}),
    )
    return response


def opening(job: Job, toolbox: Toolbox, *facts: str) -> Iterator[chat.ModelMessage]:
    """The system prompt and the worked examples."""
    system_prompt = job.arm.options.get("system_prompt")
    of_workspace = (job.workspace_instructions.get(name) for name in _INSTRUCTION_FILES)
    parts = [system_prompt, *facts, *job.server_instructions, *catalogue(job.guidance.skills)]
    parts += [job.guidance.instructions_text, next(filter(None, of_workspace), None)]
    if system := "\n\n".join(filter(None, parts)):
        job.journal.note("system", text=system)
        yield chat.ModelRequest(parts=[chat.SystemPromptPart(system)])
    for number, example in enumerate(job.arm.options.get("examples", ())):
        yield chat.ModelRequest.user_text_prompt(example["user"])
        for step, shown in enumerate(example["tool_calls"]):
            if alias := toolbox.alias_of(shown["tool"]):
                call = chat.ToolCallPart(alias, shown["arguments"], f"example_{number}_{step}")
                yield chat.ModelResponse(parts=[call])
                yield chat.ModelRequest(parts=[returned(call, ToolResult(shown["result"]))])
        yield chat.ModelResponse(parts=[chat.TextPart(example["assistant"])])


def user_message(text: str, images: Sequence[Image] = ()) -> chat.ModelMessage:
    content: str | list[chat.UserContent] = [text, *map(_binary, images)] if images else text
    return chat.ModelRequest(parts=[chat.UserPromptPart(content)])


def arguments_of(call: chat.ToolCallPart) -> dict[str, Any] | None:
    arguments = call.args or {}
    for _ in range(2):  # Some models encode the arguments as JSON twice.
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = map_text(json.loads(arguments))
    return arguments if isinstance(arguments, dict) else None


def returned(call: chat.ToolCallPart, result: ToolResult) -> chat.ToolReturnPart:
    images = [_binary(image) for image in result.images]
    text = result.text or ("" if images else "(no output)")
    return chat.ToolReturnPart(
        call.tool_name,
        [*filter(None, [text]), *images] if images else text,
        call.tool_call_id,
        outcome="failed" if result.error else "success",
    )


def _binary(image: Image) -> chat.BinaryContent:
    return chat.BinaryContent(image.data, media_type=image.media_type)
