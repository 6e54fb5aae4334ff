"""A reply's token counts and cost, for every agent alike. An unknown price is None, never 0."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import partial
from typing import Any, Protocol

from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import AbstractUsage, PriceCalculation
from pydantic_ai.usage import RequestUsage

from liftbench.core.arm import Model, Price
from liftbench.core.shapes import number, record
from liftbench.core.trial import Tokens
from liftbench.models.names import ALIASES, PROVIDERS, price_keys

Tier = Mapping[str, str]
"""A reply's fields that select other rates, such as `service_tier: flex`."""
# OpenAI bills a cache write at 1.25 times the input rate, which is the only rate in the price list.
# The list's comments say that one kept for 12 hours costs 2.5 times, or 2 times from GPT-6.2 on.
_ORDINARY_WRITE_RATE = 1.25
_WITH_CHEAPER_LONG_WRITES = re.compile(r"gpt-6\.[2-9]")
LONG_CACHE_WRITES = "cache_write_12h_tokens"
"""A key of `RequestUsage.details`: the part of the cache writes that OpenAI keeps for 12 hours."""
_TICKS_PER_USD = 10**10

# Where servers that speak OpenAI's dialects put their cache counts, in the prompt's details or
# beside them. OpenAI's own names come first.
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")


class Pricer(Protocol):
    def __call__(self, usage: RequestUsage, tier: Tier | None = None, /) -> float | None: ...


def tier_in(fields: Mapping[str, object]) -> Tier:
    """OpenAI's `service_tier` and Anthropic's `speed`, as a reply states them."""
    names = ("service_tier", "speed")
    return {name: value for name in names if isinstance(value := fields.get(name), str)}


def find_pricer(model: Model, overrides: Mapping[str, Price | None]) -> Pricer | None:
    for key in price_keys(model):
        if price := overrides.get(key):
            return lambda usage, tier=None: _at_rates(tokens_of(usage), price)
        if key in overrides:
            return None
    # OpenRouter states the cost of every call, so its models need not be in the list.
    if model.provider != "openrouter" and listed_price(model, Usage(input_tokens=1)) is None:
        return None
    return partial(_stated_or_listed, model)


def _stated_or_listed(model: Model, usage: RequestUsage, tier: Tier | None = None) -> float | None:
    if usage.cost is not None:
        return float(usage.cost)
    if (listed := listed_price(model, usage, tier)) is None:
        return None
    cost = float(listed.total_price)
    if long_writes := usage.details.get(LONG_CACHE_WRITES):
        rate = 2 if _WITH_CHEAPER_LONG_WRITES.search(model.name) else 2.5
        cost += _cost_of_writes(model, usage, tier, long_writes) * (rate / _ORDINARY_WRITE_RATE - 1)
    return cost


def _cost_of_writes(model: Model, usage: RequestUsage, tier: Tier | None, tokens: int) -> float:
    """Prices cache writes at the ordinary rate, which depends on the tier and prompt length."""
    prompt = usage.input_tokens
    all_written = listed_price(model, Usage(input_tokens=prompt, cache_write_tokens=prompt), tier)
    assert all_written
    return float(all_written.input_price) * tokens / prompt


def listed_price(
    model: Model, usage: AbstractUsage, tier: Tier | None = None
) -> PriceCalculation | None:
    """The price of this usage in the provider's price list, or None if the model is not listed.

    A local model that shares a hosted one's name does not get its price.
    """
    try:
        if price_list := PROVIDERS[model.provider].price_list:
            return calc_price(usage, model.name, provider_id=price_list, price_context=tier)
        url = model.base_url or "unknown"
        return calc_price(usage, model.name, provider_api_url=url, price_context=tier)
    except LookupError:
        return None


def _at_rates(tokens: Tokens, price: Price) -> float:
    return (
        tokens.input * price.input
        + tokens.output * price.output
        + tokens.cache_read * price.cache_read
        + tokens.cache_write * price.cache_write
    ) / 1e6


def price_list(containing: str) -> Iterator[tuple[str, str, float, float]]:
    """Each listed model's name, alias, and input and output USD per million tokens.

    The rates are those for a short prompt.
    """
    aliases = {name: alias for alias, name in ALIASES.items()}
    lists = {provider.id: provider.models for provider in get_snapshot().providers}
    for provider in PROVIDERS if containing else ("anthropic", "openai"):
        for listed in lists.get(PROVIDERS[provider].price_list or "", []):
            model = Model(provider, listed.id)
            if containing in str(model).lower() and not listed.deprecated:
                price = listed_price(model, Usage(input_tokens=1, output_tokens=1))
                if price and price.output_price:
                    rates = (float(price.input_price * 10**6), float(price.output_price * 10**6))
                    yield str(model), aliases.get(listed.id, ""), *rates


def tokens_of(usage: RequestUsage) -> Tokens:
    """Convert the library's usage to `Tokens`, whose input leaves out cached tokens.

    The library's input count includes both cache counts, whatever the provider's does.
    """
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return Tokens(max(usage.input_tokens - read - written, 0), usage.output_tokens, read, written)


def openai_usage(
    usage: Mapping[str, Any], *, has_cost: bool = False, web_searches: int = 0
) -> RequestUsage:
    """Reads either OpenAI API's usage. `has_cost` is for OpenRouter, whose `cost` is in USD."""
    prompt = _count(usage, "prompt_tokens", "input_tokens")
    output = _count(usage, "completion_tokens", "output_tokens")
    details = record(usage.get("prompt_tokens_details"))
    details = details or record(usage.get("input_tokens_details"))
    read = _count(details, *_CACHE_READS) or _count(usage, *_CACHE_READS)
    written = _count(details, *_CACHE_WRITES) or _count(usage, *_CACHE_WRITES)
    total, cached = _count(usage, "total_tokens"), read + written
    # Some compatible servers leave cached tokens out of the prompt's count.
    if cached > prompt or total == prompt + cached + output:
        prompt += cached
    # xAI and Gemini count reasoning in the total alone, and bill it as output.
    if prompt:
        output = max(output, total - prompt)
    by_lifetime = record(details.get("cache_write_tokens_details"))
    long_writes = min(_count(by_lifetime, "ttl_12h_tokens"), written)
    return RequestUsage(
        input_tokens=prompt,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        web_searches=web_searches,
        details={LONG_CACHE_WRITES: long_writes} if long_writes else {},
        cost=stated_cost(usage, has_cost=has_cost),
    )


def stated_cost(usage: Mapping[str, Any], *, has_cost: bool) -> Decimal | None:
    """What xAI or OpenRouter says that it charged. Other servers' `cost` is in no known unit."""
    if ticks := _count(usage, "cost_in_usd_ticks"):
        return Decimal(ticks) / _TICKS_PER_USD
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok"):  # With the user's own upstream key, `cost` is only OpenRouter's fee.
        parts.append(record(usage.get("cost_details")).get("upstream_inference_cost"))
    if has_cost and all(isinstance(part, int | float) and 0 <= part < 1e9 for part in parts):
        return Decimal(str(sum(parts)))
    return None


def _count(fields: Mapping[str, Any], *names: str) -> int:
    """The first of these that is a count above zero."""
    return next(filter(None, (number(fields[name]) for name in names if name in fields)), 0)
