"""The errors that the gateway itself gives an agent."""

from aiohttp import web

MAX_REQUEST_BYTES = 64 * 2**20
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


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
