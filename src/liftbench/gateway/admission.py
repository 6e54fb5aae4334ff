"""Checks a model request against the trial's policy, and makes it ready to send."""

from dataclasses import dataclass

from aiohttp import web

from liftbench.gateway.dialects.chat import Chat, force_usage
from liftbench.gateway.endpoints import ApiEndpoint
from liftbench.gateway.faults import refusal
from liftbench.gateway.route import Route
from liftbench.gateway.session import GatewaySession
from liftbench.gateway.shapes import Json, record, records, string
from liftbench.gateway.webtools import ONLINE, remove_tools, remove_web_tools


@dataclass(frozen=True)
class UpstreamRequest:
    api: ApiEndpoint
    route: Route
    body: Json
    subagent: str | None
    hide_usage: bool
    """Whether to hold back the usage chunk, which the agent did not ask for and may not parse."""


def make_order(
    request: web.Request, api: ApiEndpoint, body: Json, session: GatewaySession
) -> UpstreamRequest | web.Response:
    name = api.bedrock_model or string(body.get("model"))
    if not name:
        return refusal(400, "the request names no model")
    route = session.routes.get(name) or session.routes.get(name.removesuffix(ONLINE))
    if route is None:
        _refuse_model(session, name)
        allowed = ", ".join(session.routes) or "none"
        # After a 400, Claude Code would turn features off for the rest of its run.
        return refusal(403, f"this arm may not call the model {name[:200]}; allowed: {allowed}")
    if (route.model.provider == "bedrock") != bool(api.bedrock_model):
        return refusal(404, f"{route.model} is not served on this path")
    _remove_other_models(body, session)
    if not session.policy.web_tools:
        for removed in remove_web_tools(body, api.dialect):
            session.refuse(removed)
    headers = request.headers
    subagent = headers.get("x-claude-code-agent-id") or headers.get("x-openai-subagent")
    return UpstreamRequest(
        api, route, body, subagent, isinstance(api.dialect, Chat) and force_usage(body)
    )


def _remove_other_models(body: Json, session: GatewaySession) -> None:
    """A request can bring in further models: as fallbacks, or as a hosted advisor."""
    for key in ("models", "fallbacks"):
        if given := body.pop(key, None):
            entries = given if isinstance(given, list) else [given]
            if kept := [entry for entry in entries if _may_use(session, entry)]:
                body[key] = kept
    advisors = [
        t for t in records(body.get("tools")) if string(t.get("type")).startswith("advisor")
    ]
    remove_tools(body, [tool for tool in advisors if not _may_use(session, tool)])


def _may_use(session: GatewaySession, entry: object) -> bool:
    name = string(entry) or string(record(entry).get("model"))
    if name not in session.routes:
        _refuse_model(session, name)
    return name in session.routes


def _refuse_model(session: GatewaySession, name: str) -> None:
    session.journal.flags.add("model_refused")
    session.refuse(name)
