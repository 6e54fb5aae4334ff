"""The model paths that the gateway serves, and the address and credentials behind each."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from yarl import URL

from liftbench.core.arm import Model
from liftbench.core.errors import describe
from liftbench.gateway.dialects import Dialect
from liftbench.gateway.dialects.chat import Chat
from liftbench.gateway.dialects.gemini import Gemini
from liftbench.gateway.dialects.messages import Messages
from liftbench.gateway.dialects.responses import Responses
from liftbench.gateway.hosts import own_proxy
from liftbench.models import google
from liftbench.models.names import OF_GOOGLE, api_key
from liftbench.models.pool import ModelPool
from liftbench.models.providers import aws_session, endpoint

# These headers turn features on, or route to a warm cache. None of them selects an account.
_FORWARDED = (
    *("anthropic-beta", "anthropic-version", "x-app", "x-claude-code-", "x-amzn-bedrock-"),
    *("openai-beta", "x-openai-", "x-codex-", "x-client-request-id", "originator", "version"),
    *("session_id", "session-id", "conversation_id", "thread-id", "user-agent", "x-stainless-"),
)
# A local server's key is often a word, which must not be blanked out of what the model says.
_SHORTEST_REAL_KEY = 16


@dataclass(frozen=True)
class ApiEndpoint:
    action: str
    """The path after /v1/, or after the model's name."""
    dialect: Dialect
    model_in_path: str | None = None
    """Bedrock's and Google's paths name the model. The other requests do so in their body."""

    @property
    def is_gemini(self) -> bool:
        return isinstance(self.dialect, Gemini)

    def serves(self, provider: str) -> bool:
        if not self.model_in_path:
            return provider not in ("bedrock", *OF_GOOGLE)
        return provider in OF_GOOGLE if self.is_gemini else provider == "bedrock"

    @property
    def is_free(self) -> bool:
        return self.action in ("messages/count_tokens", "countTokens")


_DIALECTS: dict[str, Dialect] = {
    "/v1/messages": Messages(),
    "/v1/messages/count_tokens": Messages(),
    "/v1/responses": Responses(),
    "/v1/responses/compact": Responses(),  # A paid call that shortens a long conversation.
    "/v1/chat/completions": Chat(),
}
_BEDROCK = re.compile(r"/model/(.+)/(invoke|invoke-with-response-stream)")
_GEMINI = re.compile(
    r"/v1\w*(?:/projects/[^/]+/locations/[^/]+)?(?:/publishers/google)?"
    r"/models/([^/]+):(generateContent|streamGenerateContent|countTokens)"
)


def find_endpoint(path: str) -> ApiEndpoint | None:
    if dialect := _DIALECTS.get(path):
        return ApiEndpoint(path.removeprefix("/v1/"), dialect)
    if found := _GEMINI.fullmatch(path):
        return ApiEndpoint(found[2], Gemini(), found[1])
    found = _BEDROCK.fullmatch(path)
    return ApiEndpoint(found[2], Messages(), found[1]) if found else None


class Route:
    """The provider's address and credentials with which one model's requests are forwarded."""

    def __init__(self, model: Model, pool: ModelPool, environ: Mapping[str, str]) -> None:
        self.model = model
        self.access = pool.access(model)
        self.host_pin = pool.host_pin(model)
        self._key = api_key(model, environ)
        self._aws = aws_session(model, environ, self._key) if model.provider == "bedrock" else None
        is_vertex = model.provider == "vertex"
        self._cloud = google.cloud_login(model, environ, self._key) if is_vertex else None
        self._base = URL(endpoint(model, environ))
        self.proxy = own_proxy(environ, self._base.scheme, self._base.host or "")
        self._secrets = {self._key.encode()} if self._key else set()

    def url(self, api: ApiEndpoint, query: str) -> URL:
        if api.is_gemini:  # The agent's own query may hold its token.
            path = f"{self._google_models()}/{quote(self.model.name, safe='')}:{api.action}"
            query = "alt=sse" if api.action == "streamGenerateContent" else ""
        elif api.model_in_path:
            path, query = f"model/{quote(self.model.name, safe='')}/{api.action}", ""
        else:
            path = f"v1/{api.action}" if self.model.provider == "anthropic" else api.action
        query = "&".join(filter(None, [self._base.raw_query_string, query]))
        base = str(self._base.with_query(None)).rstrip("/")
        return URL(f"{base}/{path}?{query}".removesuffix("?"), encoded=True)

    def _google_models(self) -> str:
        steps = [google.API_VERSIONS[self.model.provider]]
        if cloud := self._cloud:
            steps += ["projects", cloud.project, "locations", cloud.location]
        if self.model.provider == "vertex":
            steps += ["publishers", "google"]
        return quote("/".join([*steps, "models"]), safe="/:")

    async def headers(
        self, api: ApiEndpoint, url: URL, body: bytes, given: Mapping[str, str]
    ) -> dict[str, str]:
        headers: dict[str, str] = {}
        for name, value in ((name.lower(), value) for name, value in given.items()):
            if (name.startswith(_FORWARDED) or name == "accept") and value.isascii():
                headers[name] = f"{headers[name]},{value}" if name in headers else value
        # A compressor on the way would hold events back.
        headers |= {"content-type": "application/json", "accept-encoding": "identity"}
        if self._cloud:
            token = await asyncio.to_thread(self._cloud.token)
            self._secrets = self._secrets | {token.encode()}
            if paying := self._cloud.credentials.quota_project_id:
                headers["x-goog-user-project"] = paying
            return headers | {"authorization": f"Bearer {token}"}
        if self._key is None:
            if self._aws:  # Refreshing credentials can block.
                return await asyncio.to_thread(self._sign, self._aws, url, body, headers)
            return headers
        if api.is_gemini:
            return headers | {"x-goog-api-key": self._key}
        is_messages = isinstance(api.dialect, Messages) and not api.model_in_path
        if is_messages:
            headers["x-api-key"] = self._key
        if not (is_messages and self.model.provider == "anthropic"):
            headers["authorization"] = f"Bearer {self._key}"
        return headers

    def _sign(self, session: Any, url: URL, body: bytes, headers: dict[str, str]) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            credentials = session.get_credentials().get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:
            why = f"has no AWS credentials: {describe(error)}"
            raise self.access.health.give_up(why) from error
        self._secrets = self._secrets | {part.encode() for part in credentials if part}
        request = AWSRequest("POST", str(url), headers, body)
        SigV4Auth(credentials, "bedrock", session.region_name).add_auth(request)
        return dict(request.headers.items())

    def mask_reply(self, data: bytes) -> bytes:
        return self._mask(data, _SHORTEST_REAL_KEY)

    def mask_error(self, data: bytes) -> bytes:
        return self._mask(data, 4)

    def _mask(self, data: bytes, shortest: int) -> bytes:
        for secret in self._secrets:
            if len(secret) >= shortest:
                for spelling in (secret, secret.replace(b"/", rb"\/")):
                    data = data.replace(spelling, b"*" * len(spelling))
        return data
