"""The gateway of one run: two ports on loopback, open to the tokens of running trials."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import aiohttp
from aiohttp import web

from liftbench.core.arm import Model
from liftbench.core.gateway import GatewayAccess, GatewayPolicy
from liftbench.core.journal import Journal
from liftbench.gateway.faults import MAX_REQUEST_BYTES, hang_up, refusal
from liftbench.gateway.proxy import Proxy
from liftbench.gateway.session import GatewaySession

if TYPE_CHECKING:  # Each is slow to import, and a run may have no model or no server.
    from liftbench.gateway.mcp_proxy import McpProxy
    from liftbench.gateway.route import Route
    from liftbench.models.pool import ModelPool

_LOOPBACK = "127.0.0.1"
_BACKLOG = 1024


class Gateway(AsyncExitStack):
    def __init__(self, pool: "ModelPool | None", environ: Mapping[str, str]) -> None:
        super().__init__()
        self._pool = pool
        self._environ = environ
        self._routes: dict[Model, Route] = {}
        self._sessions: dict[str, GatewaySession] = {}
        self._port = self._proxy_port = 0

    def route(self, model: Model) -> None:
        """Prepare to forward requests for this model.

        Raises UsageError if the model lacks a key, or a price under a budget.
        """
        from liftbench.gateway.route import Route

        assert self._pool
        if model not in self._routes:
            self._routes[model] = Route(model, self._pool, self._environ)

    async def start(self) -> None:
        client = _upstream_client() if self._pool else aiohttp.ClientSession()
        self._http = await self.enter_async_context(client)
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        self.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, _LOOPBACK, 0, backlog=_BACKLOG).start()
        self._port = runner.addresses[0][1]
        proxy = Proxy(self._sessions, self._environ)
        listener = await asyncio.start_server(proxy.serve, _LOOPBACK, 0, backlog=_BACKLOG)
        self.callback(proxy.close)
        self.callback(listener.close)
        self._proxy_port = listener.sockets[0].getsockname()[1]

    @asynccontextmanager
    async def admit(
        self, policy: GatewayPolicy, journal: Journal, mcp_proxies: "Mapping[str, McpProxy]"
    ) -> AsyncIterator[GatewayAccess]:
        """Let one trial in. Its `ending` is final only after leaving, when no call is open."""
        assert self._port, "the gateway has not been started"
        for model in policy.models:
            self.route(model)
        access = GatewayAccess(f"trial-{secrets.token_hex(24)}", self._port, self._proxy_port)
        access.mcp_urls = {name: f"{access.url}/mcp/{p.key}" for name, p in mcp_proxies.items()}
        routes = {model.name: self._routes[model] for model in policy.models}
        by_key = {each.key: each for each in mcp_proxies.values()}
        session = GatewaySession(access, policy, journal, routes, by_key)
        self._sessions[access.token] = session
        try:
            yield access
        finally:
            del self._sessions[access.token]
            await session.close()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        from liftbench.gateway.call import serve_call
        from liftbench.gateway.route import find_endpoint

        if request.headers.get("upgrade", "").lower() == "websocket":
            # On this status Codex falls back to HTTP at once.
            return refusal(426, "use HTTP, not a WebSocket")
        api = find_endpoint(request.path) if request.method == "POST" else None
        if api is None and not request.path.startswith("/mcp/"):
            return refusal(404, "no such path")
        if (session := self._session_of(request)) is None:
            return refusal(401, "this is not the token of a running trial")
        if api:
            work = serve_call(request, api, session, self._http)
        elif mcp_proxy := session.mcp_proxies.get(request.path.removeprefix("/mcp/")):
            work = _serve_mcp(request, mcp_proxy)
        else:
            return refusal(404, "this trial has no such server")
        if (response := await session.run(work)) is not None:
            return response
        hang_up(request)
        return web.Response(status=500)

    def _session_of(self, request: web.Request) -> GatewaySession | None:
        bearer = request.headers.get("authorization", "").partition(" ")[2].strip()
        keys = [request.headers.get(name, "") for name in ("x-api-key", "x-goog-api-key")]
        tokens = (*keys, bearer, request.query.get("key", ""))
        return next(filter(None, map(self._sessions.get, tokens)), None)


def _upstream_client() -> aiohttp.ClientSession:
    import httpx2

    from liftbench.models.connections import CONNECT_SECONDS, READ_SECONDS

    return aiohttp.ClientSession(
        # The built-in agent's client trusts the same certificates.
        connector=aiohttp.TCPConnector(limit=0, ssl=httpx2.create_ssl_context()),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def _serve_mcp(request: web.Request, mcp_proxy: "McpProxy") -> web.StreamResponse:
    try:
        return await mcp_proxy.handle(request)
    except web.HTTPException as error:
        return refusal(error.status, error.reason)
    except web.RequestPayloadError:
        return refusal(400, "the request cannot be read")
