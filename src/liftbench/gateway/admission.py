"""Holds a model request to the trial's terms, and makes it ready to send."""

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
    door: ApiEndpoint
    route: Route
    body: Json
    subagent: str | None
    hide_usage: bool
    """The agent did not ask for a chunk without choices, and may choke on one."""


def make_order(
    request: web.Request, door: ApiEndpoint, body: Json, visit: GatewaySession
) -> UpstreamRequest | web.Response:
    name = door.bedrock_model or string(body.get("model"))
    if not name:
        return refusal(400, "the request names no model")
    route = visit.routes.get(name) or visit.routes.get(name.removesuffix(ONLINE))
    if route is None:
        _refuse_model(visit, name)
        allowed = ", ".join(visit.routes) or "none"
        # Not a 400, after which Claude Code turns features off for the rest of its run.
        return refusal(403, f"this arm may not call the model {name[:200]}; allowed: {allowed}")
    if (route.model.provider == "bedrock") != bool(door.bedrock_model):
        return refusal(404, f"{route.model} is not served on this path")
    _remove_other_models(body, visit)
    if not visit.terms.web_tools:
        for removed in remove_web_tools(body, door.dialect):
            visit.refuse(removed)
    headers = request.headers
    subagent = headers.get("x-claude-code-agent-id") or headers.get("x-openai-subagent")
    return UpstreamRequest(
        door, route, body, subagent, isinstance(door.dialect, Chat) and force_usage(body)
    )


def _remove_other_models(body: Json, visit: GatewaySession) -> None:
    """A request can bring in further models: as fallbacks, or as a hosted advisor."""
    for key in ("models", "fallbacks"):
        if given := body.pop(key, None):
            entries = given if isinstance(given, list) else [given]
            if kept := [entry for entry in entries if _may_use(visit, entry)]:
                body[key] = kept
    advisors = [
        t for t in records(body.get("tools")) if string(t.get("type")).startswith("advisor")
    ]
    remove_tools(body, [tool for tool in advisors if not _may_use(visit, tool)])


def _may_use(visit: GatewaySession, entry: object) -> bool:
    name = string(entry) or string(record(entry).get("model"))
    if name not in visit.routes:
        _refuse_model(visit, name)
    return name in visit.routes


def _refuse_model(visit: GatewaySession, name: str) -> None:
    visit.journal.flags.add("model_refused")
    visit.refuse(name)
