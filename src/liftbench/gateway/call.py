"""A sealed agent's model call: passed to the provider, with its reply recorded and passed back."""

import asyncio
import time
from dataclasses import dataclass, replace
from functools import partial

import aiohttp
from aiohttp import web

from liftbench.core.causes import CAUSES
from liftbench.core.errors import TrialError
from liftbench.core.shapes import parse
from liftbench.gateway.admission import UpstreamRequest, check_request
from liftbench.gateway.dialects import Reply
from liftbench.gateway.exchange import Exchange, meter
from liftbench.gateway.faults import MAX_REQUEST_BYTES, hang_up, refusal
from liftbench.gateway.prompts import prompt_text
from liftbench.gateway.route import ApiEndpoint
from liftbench.gateway.session import GatewaySession
from liftbench.models.call import ModelCall
from liftbench.models.faults import Fault, RejectionError

# With any other status, an agent would try the same request again, or take its login for lost.
_STATUSES_OF_REJECTION = (200, 400, 413, 422)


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
    """Many endpoints cannot count tokens, so a failure here says nothing about their health."""
    try:
        return await Exchange(request, outgoing, lambda reply: None).run(http)
    except Fault as fault:
        status = fault.status or 0
        return refusal(status if status >= 400 else 502, "the provider did not count the tokens")


class _BrokenStreamError(Exception):
    """The agent has had part of the reply, so only the agent can try again."""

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
