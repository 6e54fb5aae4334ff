"""The errors that the gateway itself gives an agent, and a provider's Retry-After."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from aiohttp import web

MAX_REQUEST_BYTES = 64 * 2**20
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


def retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None


def refusal(status: int, why: str) -> web.Response:
    """An error response in a shape that the clients of every provider can read."""
    message = f"liftbench gateway: {why}"
    error = {"type": _ERROR_TYPES.get(status, "invalid_request_error"), "message": message}
    return web.json_response(
        {"type": "error", "error": error, "message": message},
        status=status,
        headers={"x-should-retry": "false"},
    )


def hang_up(request: web.Request) -> None:
    if request.transport:
        request.transport.close()
