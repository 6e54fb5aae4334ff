"""The request that a model's settings lead to, worked out without sending anything."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

import httpx2
from pydantic_ai.direct import model_request

from liftbench.core.arm import Model
from liftbench.models.providers import connect
from liftbench.models.rejections import PLAIN_PROMPT
from liftbench.models.settings import request_settings

_KEY_VARIABLE = "KEY"


class _NotSentError(Exception):
    pass


async def request_body(
    model: Model, effort: str | None, options: Mapping[str, Any], *, may_think: bool
) -> bytes | None:
    """The model library maps, merges and drops settings, so only the body shows what is left.

    None if the library builds no request from them.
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
