"""Counts one reply, once, and records it in the trial's conversation."""

from liftbench.core.trial import Tokens
from liftbench.gateway.admission import UpstreamRequest
from liftbench.gateway.dialects import Reply, ReplyContent
from liftbench.gateway.session import GatewaySession
from liftbench.gateway.weights import tally_call
from liftbench.models.call import Bill, ModelCall
from liftbench.models.prices import stated_cost, tier_in


def meter(call: ModelCall, reply: Reply, order: UpstreamRequest, visit: GatewaySession) -> Tokens:
    route, is_whole = order.route, reply.closed and not reply.error
    tier = tier_in({"service_tier": reply.service_tier, **reply.usage})
    bills = [
        Bill(usage, visit.routes.get(name, route).access.pricer, tier)
        for name, usage in reply.bills()
    ]
    stated = stated_cost(reply.usage, has_cost=route.model.provider == "openrouter")
    if stated is not None:  # It covers the whole reply, so it is counted with the first part alone.
        for number, bill in enumerate(bills):
            bill.usage.cost = stated * (number == 0)
    tokens, cost = call.meter(bills, is_whole=is_whole)
    said = reply.said()
    if tally := visit.journal.tally:
        tally_call(tally, order, said, tokens)
    if is_whole or tokens.total or said != ReplyContent():
        visit.conversation.take_reply(
            said,
            tokens,
            is_whole=is_whole,
            model=reply.model or route.model.name,
            cost_usd=cost,
            subagent=order.subagent,
            **({"host": reply.host} if reply.host else {}),
        )
    return tokens
