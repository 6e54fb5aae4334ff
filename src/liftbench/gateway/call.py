"""A sealed agent's model call: passed to the provider, measured, recorded and passed back."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import aiohttp
from aiohttp import web

from liftbench.core.causes import CAUSES
from liftbench.core.errors import TrialError
from liftbench.core.profile import IMAGE_CHARACTERS, CallSizes
from liftbench.core.shapes import Json, encode, parse, record, records, string
from liftbench.core.trial import Tokens
from liftbench.gateway.admission import UpstreamRequest, check_request
from liftbench.gateway.dialects import Dialect, Reply, ReplyContent, gemini, tool_name
from liftbench.gateway.exchange import Exchange
from liftbench.gateway.faults import MAX_REQUEST_BYTES, hang_up, refusal
from liftbench.gateway.route import ApiEndpoint
from liftbench.gateway.session import GatewaySession
from liftbench.models.call import Bill, ModelCall
from liftbench.models.faults import Fault, RejectionError
from liftbench.models.prices import stated_cost, tier_in
from liftbench.models.truncation import PromptText

# With any other status, an agent would try the same request again, or take its login for lost.
_STATUSES_OF_REJECTION = (200, 400, 413, 422)
_EDIT_OF_THINKING = "clear_thinking"
"""Anthropic's one context edit that touches nothing but the model's own turns."""


async def serve_call(
    request: web.Request, api: ApiEndpoint, session: GatewaySession, http: aiohttp.ClientSession
) -> web.StreamResponse:
    try:
        body = parse(await request.read())
    except web.HTTPRequestEntityTooLarge:
        return refusal(413, f"the request is over {MAX_REQUEST_BYTES >> 20} MB")
    except web.RequestPayloadError:
        body = None
    if body is None:
        return refusal(400, "the request is not a JSON object")
    # Even a request that is refused shows what the agent's tools did.
    session.conversation.take_answers(body, api.dialect)
    try:
        _raise_if_ended(session)
        outgoing = check_request(request, api, body, session)
        if not isinstance(outgoing, UpstreamRequest):
            return outgoing
        if api.is_free:
            return await _count_tokens(request, outgoing, http)
        if pin := outgoing.route.host_pin:
            outgoing = replace(outgoing, body=await pin.apply(outgoing.body, session.journal.clock))
        return await _ForwardedCall(request, outgoing, session, http).serve()
    except TrialError as error:
        session.access.end(error)
        # The detail is left out, because a provider may quote part of a key in it.
        return refusal(402, f"the trial is over: {CAUSES[error.cause].meaning}")


def _raise_if_ended(session: GatewaySession) -> None:
    if ending := session.access.ending:
        raise TrialError(ending.cause, str(ending))


async def _count_tokens(
    request: web.Request, outgoing: UpstreamRequest, http: aiohttp.ClientSession
) -> web.StreamResponse:
    """Forward a request to count tokens, without noting a failure against the endpoint's health.

    Many endpoints cannot count tokens, so such a failure says nothing about them.
    """
    try:
        return await Exchange(request, outgoing, lambda reply: None).run(http)
    except Fault as fault:
        status = fault.status or 0
        return refusal(status if status >= 400 else 502, "the provider did not count the tokens")


class _BrokenStreamError(Exception):
    """A stream failed after the agent had part of the reply, so only the agent can try again."""

    def __init__(self, fault: Fault, sent: float) -> None:
        self.fault = fault
        self.sent = sent


@dataclass
class _ForwardedCall:
    _request: web.Request
    _outgoing: UpstreamRequest
    _session: GatewaySession
    _http: aiohttp.ClientSession

    def __post_init__(self) -> None:
        self._journal = self._session.journal
        self._call = ModelCall(self._outgoing.route.access, self._journal)

    async def serve(self) -> web.StreamResponse:
        outgoing, turn, is_rejected = self._outgoing, self._session.begin_turn(), False
        try:
            transcript = self._session.conversation
            transcript.take_request(outgoing.body, outgoing.api.dialect, outgoing.subagent)
            return await self._call.run(self._send, self._require_wanted)
        except RejectionError:
            if (response := self._exchange.response) is None:
                raise
            is_rejected = True
            if response.status not in _STATUSES_OF_REJECTION:
                response.set_status(400)
            return response
        except _BrokenStreamError as broken:
            with self._journal.clock.paused(since=broken.sent):
                return self._break_off(broken.fault)
        finally:
            turn.fault = self._call.held_up_by
            self._session.end_turn(turn, counts=not (turn.fault or is_rejected))

    def _require_wanted(self) -> None:
        _raise_if_ended(self._session)
        transport = self._request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError("nobody is waiting for the reply")

    async def _send(self) -> web.StreamResponse:
        exchange = self._exchange = Exchange(self._request, self._outgoing, self._settle)
        sent = time.monotonic()
        try:
            return await exchange.run(self._http)
        except asyncio.CancelledError:
            if not exchange.reply.closed:
                self._journal.cut_off(exchange.last_heard)
            raise
        except Fault as fault:
            if exchange.is_streaming and not fault.meaning.is_rejection:
                raise _BrokenStreamError(fault, sent) from fault
            raise
        finally:
            if exchange.has_begun and (exchange.reply.error or not exchange.reply.closed):
                self._journal.flags.add("partial_usage")

    def _settle(self, reply: Reply) -> None:
        outgoing = self._outgoing
        tokens = meter(self._call, reply, outgoing, self._session)
        if reply.closed and not reply.error:
            self._session.broken_streams = 0
            try:
                self._call.answered(partial(prompt_text, outgoing.body), tokens)
            except TrialError as error:
                self._session.access.end(error)

    def _break_off(self, fault: Fault) -> web.StreamResponse:
        """End a stream that failed halfway. The agent's retries have the same bounds as ours."""
        exchange = self._exchange
        assert exchange.response is not None
        self._session.broken_streams += 1
        try:
            self._call.failed(fault, self._session.broken_streams)
        except TrialError as error:
            self._session.access.end(error)
        if not exchange.reply.error:  # A tidy end would pass off half a reply as a whole one.
            hang_up(self._request)
        return exchange.response


def meter(
    call: ModelCall, reply: Reply, outgoing: UpstreamRequest, session: GatewaySession
) -> Tokens:
    route, is_whole = outgoing.route, reply.closed and not reply.error
    tier = tier_in({"service_tier": reply.service_tier, **reply.usage})
    bills = [
        Bill(usage, session.routes.get(name, route).access.pricer, tier)
        for name, usage in reply.bills()
    ]
    stated = stated_cost(reply.usage, has_cost=route.model.provider == "openrouter")
    # A stated cost covers the whole reply, so it is counted with the first part alone.
    if stated is not None:
        for number, bill in enumerate(bills):
            bill.usage.cost = stated * (number == 0)
    tokens, cost = call.meter(bills, is_whole=is_whole)
    content = reply.content()
    if (tally := session.journal.tally) and outgoing.subagent:
        tally.add_subagent(tokens.total)
    elif tally:
        weights = weigh(outgoing.body, outgoing.api.dialect, content)
        tally.add(weights, tokens.total - tokens.output, tokens.output)
    if is_whole and not outgoing.subagent:
        calls = [(each.name, each.arguments) for each in content.calls]
        session.journal.identify_reply(reply.id, (content.text, calls))
    if is_whole or tokens.total or content != ReplyContent():
        session.conversation.take_reply(
            content,
            tokens,
            is_whole=is_whole,
            model=reply.model or route.model.name,
            cost_usd=cost,
            subagent=outgoing.subagent,
            **({"host": reply.host} if reply.host else {}),
        )
    return tokens


def weigh(body: Json, dialect: Dialect, content: ReplyContent) -> CallSizes:
    answers = [answer.content for answer in dialect.answers(body)]
    weights = CallSizes(
        definitions=sum(map(_json_size, _shown_tools(body, dialect, answers))),
        results=sum(map(_content_size, answers)),
        other=_content_size(body.get("system") or body.get("instructions")),
        new_arguments=sum(len(call.name) + _json_size(call.arguments) for call in content.calls),
    )
    if isinstance(dialect, gemini.Gemini):
        weights.arguments, weights.other = gemini.history_sizes(body)
    history = body.get("messages") or body.get("input")
    weights.other += len(string(history))
    for item in records(history):
        if item.get("role") != "tool":
            weights.other += _content_size(item.get("content"))
        for call in _calls(item):
            given = call.get("arguments", call.get("input"))
            weights.arguments += len(string(call.get("name"))) + _json_size(given)
    return weights


def _shown_tools(body: Json, dialect: Dialect, answers: list[object]) -> Iterator[Json]:
    """The request's tools that the model can read: a deferred one only once a search found it."""
    found = {string(part.get("tool_name")) for content in answers for part in records(content)}
    for holder in dialect.tool_holders(body):
        is_search_result = holder.get("type") == "tool_search_output"
        for group in records(holder.get("tools")):
            for tool in records(group.get("tools")) or [group]:
                if is_search_result or not tool.get("defer_loading") or tool_name(tool) in found:
                    yield tool


def _calls(item: Json) -> Iterator[Json]:
    yield from (record(call.get("function")) for call in records(item.get("tool_calls")))
    yield from (part for part in records(item.get("content")) if part.get("type") == "tool_use")
    if string(item.get("type")).endswith("_call"):
        yield item


def _content_size(content: object) -> int:
    return _json_size(content) + sum(
        IMAGE_CHARACTERS
        if "image" in string(part.get("type"))
        else len(string(part.get("text") or part.get("thinking")))
        for part in records(content)
    )


def _json_size(value: object) -> int:
    return len(encode(value).decode()) if isinstance(value, dict) else len(string(value))


def prompt_text(body: Json) -> PromptText:
    """The texts of a request's tools and messages, for the check that none were truncated.

    The result is empty if the agent has asked the provider to shorten the prompt.
    """
    edits = body.get("context_management")
    asks_for_cuts = body.get("truncation") == "auto" or any(
        not string(edit.get("type")).startswith(_EDIT_OF_THINKING)
        for edit in records(record(edits).get("edits") or edits)
    )
    if asks_for_cuts:
        return PromptText()
    shown = (tool for tool in records(body.get("tools")) if not tool.get("defer_loading"))
    tools = [record(tool.get("function")) or tool for tool in shown]
    schemas = (record(tool.get("parameters") or tool.get("input_schema")) for tool in tools)
    return PromptText(
        tools=" ".join(f"{string(t.get('name'))} {string(t.get('description'))}" for t in tools),
        schemas="".join(encode(schema).decode() for schema in schemas),
        messages=list(_messages(body)),
    )


def _messages(body: Json) -> Iterator[str]:
    yield from _texts(body.get("system") or body.get("instructions"))
    history = body.get("messages") or body.get("input")
    for item in records(history) or [{"content": history}]:
        if item.get("role") != "assistant" and item.get("type") != "reasoning":
            yield from _texts(item.get("content") or item.get("output"))


def _texts(content: object) -> Iterator[str]:
    """Each text in a message's content.

    An image counts as the name of its type, so a prompt differs once the agent has removed one.
    """
    if isinstance(content, str):
        yield content
    for part in records(content):
        yield from _texts(part.get("text") or part.get("content") or part.get("type"))
