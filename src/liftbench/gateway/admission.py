"""Checks a model request against the trial's policy, and takes out what would reach the web."""

import re
from dataclasses import dataclass

from aiohttp import web

from liftbench.core.shapes import Json, record, records, string
from liftbench.gateway.dialects import Dialect, gemini, tool_name
from liftbench.gateway.dialects.chat import Chat, force_usage
from liftbench.gateway.faults import refusal
from liftbench.gateway.route import ApiEndpoint, Route
from liftbench.gateway.session import GatewaySession

# Providers keep adding hosted tools, so a type stays only if it is known to have no web access.
_KEPT_TYPES = (
    "function",
    "custom",
    "namespace",
    "tool_search",
    "local_shell",
    "apply_patch",
    "computer",
    "browser_toolset",
    "bash_",
    "text_editor_",
    "memory_",
    "wait_",
    "advisor_",
    "clock",
    "programmatic_tool_calling",
    "file_search",
    "image_generation",
)
_WEB_FIELDS = ("web_search_options", "search_parameters", "mcp_servers", "container")
_KEPT_PLUGINS = ("response-healing", "context-compression", "file-parser")
_LINK_KEYS = ("image_url", "file_url", "video_url", "audio_url")
_WEB_ADDRESS = re.compile(r"\s*https?:", re.IGNORECASE)
_CODEX_WEB = "web__run"
ONLINE = ":online"


@dataclass(frozen=True)
class UpstreamRequest:
    api: ApiEndpoint
    route: Route
    body: Json
    subagent: str | None
    hide_usage: bool
    """Whether to hold back the usage chunk, which the agent did not ask for and may not parse."""


def check_request(
    request: web.Request, api: ApiEndpoint, body: Json, session: GatewaySession
) -> UpstreamRequest | web.Response:
    name = api.model_in_path or string(body.get("model"))
    if not name:
        return refusal(400, "the request names no model")
    route = session.routes.get(name) or session.routes.get(name.removesuffix(ONLINE))
    if route is None:
        _refuse_model(session, name)
        allowed = ", ".join(session.routes) or "none"
        # After a 400, Claude Code would turn features off for the rest of its run.
        return refusal(403, f"this arm may not call the model {name[:200]}; allowed: {allowed}")
    if not api.serves(route.model.provider):
        return refusal(404, f"{route.model} is not served on this path")
    if api.action == "streamGenerateContent" and request.query.get("alt") != "sse":
        return refusal(400, "a stream is served only with alt=sse")
    _remove_other_models(body, session)
    if not session.policy.web_tools:
        for removed in remove_web_tools(body, api.dialect):
            session.refuse(removed)
    headers = request.headers
    subagent = headers.get("x-claude-code-agent-id") or headers.get("x-openai-subagent")
    hide_usage = isinstance(api.dialect, Chat) and force_usage(body)
    return UpstreamRequest(api, route, body, subagent, hide_usage)


def _remove_other_models(body: Json, session: GatewaySession) -> None:
    """Remove from a request the fallback and advisor models that the trial may not use."""
    for key in ("models", "fallbacks"):
        if given := body.pop(key, None):
            entries = given if isinstance(given, list) else [given]
            if kept := [entry for entry in entries if _may_use(session, entry)]:
                body[key] = kept
    tools = records(body.get("tools"))
    advisors = [tool for tool in tools if string(tool.get("type")).startswith("advisor")]
    remove_tools(body, [tool for tool in advisors if not _may_use(session, tool)])


def _may_use(session: GatewaySession, entry: object) -> bool:
    name = string(entry) or string(record(entry).get("model"))
    if name not in session.routes:
        _refuse_model(session, name)
    return name in session.routes


def _refuse_model(session: GatewaySession, name: str) -> None:
    session.journal.flags.add("model_refused")
    session.refuse(name)


def remove_web_tools(body: Json, dialect: Dialect) -> list[str]:
    """Returns the names of what it removed."""
    if isinstance(dialect, gemini.Gemini):
        return gemini.remove_web_tools(body)
    removed = [name for name in _WEB_FIELDS if body.pop(name, None) not in (None, [])]
    if plugins := records(body.get("plugins")):
        body["plugins"] = [plugin for plugin in plugins if not _is_web_plugin(plugin)]
        removed += [f"plugins:{plugin.get('id')}" for plugin in filter(_is_web_plugin, plugins)]
    if string(body.get("model")).endswith(ONLINE):
        body["model"] = body["model"].removesuffix(ONLINE)
        removed.append(ONLINE)
    for holder in dialect.tool_holders(body):
        hosted = [tool for tool in records(holder.get("tools")) if _web_name(tool)]
        remove_tools(holder, hosted, is_request=holder is body)
        removed += map(_web_name, hosted)
    return removed + _remove_linked_files(body.get("messages") or body.get("input"))


def _remove_linked_files(parts: object) -> list[str]:
    """Replace images and documents that are given by URL with a note, and return the URLs.

    The provider would otherwise download them.
    """
    removed = []
    for part in records(parts):
        if url := _linked_url(part):
            kind = "input_text" if string(part.get("type")).startswith("input_") else "text"
            part.clear()
            part.update(type=kind, text=f"[{url} was not fetched: this task has no web access]")
            removed.append(url.partition("?")[0])
        source = record(part.get("source"))
        for inner in (part.get("content"), part.get("output"), source.get("content")):
            removed += _remove_linked_files(inner)
    return removed


def _linked_url(part: Json) -> str:
    places = (
        record(part.get("source")).get("url"),
        *(record(part.get(key)).get("url") or part.get(key) for key in _LINK_KEYS),
        record(part.get("file")).get("file_data"),
    )
    return next((url for url in map(string, places) if _WEB_ADDRESS.match(url)), "")


def remove_tools(holder: Json, unwanted: list[Json], *, is_request: bool = True) -> None:
    if not unwanted:
        return
    identities = set(map(id, unwanted))
    holder["tools"] = [tool for tool in holder["tools"] if id(tool) not in identities]
    # Providers reject a request that insists on a tool which it does not offer.
    chosen = tool_name(record(holder.get("tool_choice")))
    if chosen in map(tool_name, unwanted):
        del holder["tool_choice"]
    if is_request and not holder["tools"]:
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            holder.pop(name, None)


def _is_web_plugin(plugin: Json) -> bool:
    return plugin.get("id") not in _KEPT_PLUGINS and plugin.get("enabled") is not False


def _web_name(tool: Json) -> str:
    """The name to report for a tool that reaches the web. It is empty for a tool that may stay."""
    kind, name = string(tool.get("type")) or "custom", tool_name(tool)
    if name == _CODEX_WEB or (kind, name) == ("namespace", "web"):
        return _CODEX_WEB
    if kind == "shell":
        return "" if record(tool.get("environment")).get("type", "local") == "local" else kind
    return "" if kind.startswith(_KEPT_TYPES) else kind
