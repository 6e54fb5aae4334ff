"""The model paths that the gateway serves."""

import re
from dataclasses import dataclass

from liftbench.gateway.dialects import Dialect
from liftbench.gateway.dialects.chat import Chat
from liftbench.gateway.dialects.messages import Messages
from liftbench.gateway.dialects.responses import Responses


@dataclass(frozen=True)
class ApiEndpoint:
    action: str
    """The path after /v1/, or after Bedrock's /model/ID/."""
    dialect: Dialect
    bedrock_model: str | None = None

    @property
    def is_free(self) -> bool:
        return self.action == "messages/count_tokens"


_DIALECTS: dict[str, Dialect] = {
    "/v1/messages": Messages(),
    "/v1/messages/count_tokens": Messages(),
    "/v1/responses": Responses(),
    "/v1/responses/compact": Responses(),  # A paid call that shortens a long conversation.
    "/v1/chat/completions": Chat(),
}
_BEDROCK = re.compile(r"/model/(.+)/(invoke|invoke-with-response-stream)")


def find_endpoint(path: str) -> ApiEndpoint | None:
    if dialect := _DIALECTS.get(path):
        return ApiEndpoint(path.removeprefix("/v1/"), dialect)
    found = _BEDROCK.fullmatch(path)
    return ApiEndpoint(found[2], Messages(), found[1]) if found else None
