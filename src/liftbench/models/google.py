"""Gemini models, at Google's own API or on Vertex AI. Google's SDK is an extra."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx2
from pydantic_ai.models import Model as LibraryModel

from liftbench.core.arm import Model
from liftbench.core.errors import UsageError, describe, missing_extra
from liftbench.models.faults import Fault
from liftbench.models.names import PROVIDERS, MissingKeyError

API_VERSIONS = {"gemini": "v1beta", "vertex": "v1beta1"}
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


@dataclass
class CloudLogin:
    """Google Cloud's application default credentials, and where on Vertex AI they are used."""

    credentials: Any = field(repr=False)
    project: str
    location: str
    _renewing: threading.Lock = field(default_factory=threading.Lock)

    def token(self) -> str:
        """A valid access token. Blocks while it is renewed, which happens about once an hour."""
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request

        with self._renewing:
            try:
                if not self.credentials.valid:
                    self.credentials.refresh(Request())
            except GoogleAuthError as error:
                raise Fault(f"Google Cloud gave no token: {describe(error)}") from error
            return str(self.credentials.token)


def endpoint(model: Model, environ: Mapping[str, str]) -> str:
    if model.base_url:
        return model.base_url.removesuffix(f"/{API_VERSIONS[model.provider]}").removesuffix("/v1")
    if model.provider == "gemini":
        return "https://generativelanguage.googleapis.com"
    if (location := _location(environ)) in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com".replace("//global-", "//")


def _location(environ: Mapping[str, str]) -> str:
    return environ.get("GOOGLE_CLOUD_LOCATION", "").strip().lower() or "global"


def cloud_login(model: Model, environ: Mapping[str, str], key: str | None) -> CloudLogin | None:
    """Load Google Cloud's credentials for the model. None if there is an API key to use instead."""
    if model.provider == "vertex" and model.name.startswith("claude"):
        raise UsageError(f"{model}: on Vertex AI, liftbench can call only Gemini models")
    if key:
        return None
    try:
        import google.auth
        from google.auth.exceptions import GoogleAuthError
    except ImportError:
        raise missing_extra("google", f"The model {model}") from None
    auth: Any = google.auth
    try:
        # The library reads only the process's own variables, and not those of a .env file.
        if path := environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            credentials, project = auth.load_credentials_from_file(path, _SCOPES)
        else:
            credentials, project = auth.default(_SCOPES)
    except (GoogleAuthError, OSError) as error:
        variable = PROVIDERS[model.provider].key_variable
        raise MissingKeyError(
            f"{model} needs Google Cloud credentials or {variable}: {describe(error)}"
        ) from None
    if not (project := environ.get("GOOGLE_CLOUD_PROJECT") or project):
        raise UsageError(f"{model} needs a project: set GOOGLE_CLOUD_PROJECT")
    return CloudLogin(credentials, project, _location(environ))


def connect(
    model: Model, key: str | None, environ: Mapping[str, str], http: httpx2.AsyncClient
) -> LibraryModel:
    """Build the model library's Gemini model. Google's SDK makes no retries by default."""
    try:
        from google.genai import Client, types
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider
    except ImportError:
        raise missing_extra("google", f"The model {model}") from None
    account: dict[str, Any] = {"api_key": key}
    if login := cloud_login(model, environ, key):
        account = {name: getattr(login, name) for name in ("credentials", "project", "location")}
    options = types.HttpOptions(
        base_url=endpoint(model, environ),
        api_version=API_VERSIONS[model.provider],
        httpx_async_client=http,
        # Without this the SDK takes away the HTTP client's own time limit.
        timeout=int(1000 * (http.timeout.read or 0)),
    )
    client = Client(vertexai=model.provider == "vertex", http_options=options, **account)
    return GoogleModel(model.name, provider=GoogleProvider(client=client))
