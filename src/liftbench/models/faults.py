"""The one table of what a provider's error means, for every agent, judge and arm."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from liftbench.core.causes import CAUSES
from liftbench.core.errors import TrialError


@dataclass(frozen=True)
class FaultKind:
    """A class of provider errors: how many tries it gets, and how the trial then ends."""

    name: str
    cause: str
    """A key of `causes.CAUSES`: how the trial ends once no try is left."""
    tries: int = 1
    slows_down: bool = False
    """The endpoint should get fewer calls at once."""

    @property
    def is_rejection(self) -> bool:
        """The same request can never succeed, but an agent may know how to change it."""
        return self.tries == 1 and CAUSES[self.cause].graded


ACCOUNT_REFUSED = FaultKind("account refused", "provider_down")
NOT_SERVED = FaultKind("not served", "provider_error")
"""This concerns one request if the endpoint has answered before, and otherwise the account."""
RATE_LIMITED = FaultKind("rate limited", "provider_error", tries=15, slows_down=True)
# A 503 is as often an outage, and a stream that broke off was paid for, so these get few tries.
OVERLOADED = FaultKind("overloaded", "provider_error", tries=5, slows_down=True)
TRANSIENT = FaultKind("transient", "provider_error", tries=5)
BAD_TOOL_CALL = FaultKind("bad tool call", "bad_tool_call", tries=5)
TOO_LARGE = FaultKind("too large", "context_window")
FILTERED = FaultKind("filtered", "refusal")
REJECTED = FaultKind("rejected", "request_rejected")
OUT_OF_OUTPUT = FaultKind("out of output tokens", "max_tokens")


class _Rule:
    """Matches an error that has one of the statuses, if any are given, and one of the phrases."""

    def __init__(self, meaning: FaultKind, *phrases: str, statuses: Collection[int | None] = ()):
        self.meaning = meaning
        self._words = re.compile("|".join(phrases), re.IGNORECASE)
        self._statuses = statuses

    def matches(self, status: int | None, text: str) -> bool:
        return (not self._statuses or status in self._statuses) and bool(self._words.search(text))


_REQUEST_ERRORS = (None, 400, 422)
# The first match wins. Phrases come before statuses, because providers disagree on statuses, and
# they are narrow, because a rejection may quote a tool's name or description.
_TABLE = (
    _Rule(RATE_LIMITED, "openrouter_in_flight_budget"),  # Too many calls at once for the balance.
    _Rule(
        ACCOUNT_REFUSED,
        "billing_error|enforced_spend_limit_reached|credit balance is too low",  # Anthropic
        "reached your specified.{0,40}api usage limits",
        "insufficient_quota|billing_hard_limit_reached|credit_balance_exhausted",  # OpenAI
        "usage_limit_reached|(organization|project)_(spend|usage)_limit_exceeded",
        "openrouter_(key_limit|guardrail_budget|workspace_budget)",
        "servicequotaexceededexception",  # Bedrock
        ".type.: ?.budget_exceeded",  # LiteLLM's proxy
    ),
    # Google answers a bad key with a 400, and a day's spent quota with the same 429 as a minute's.
    _Rule(
        ACCOUNT_REFUSED,
        "api_key_(invalid|expired)|user location is not supported|free tier is not available",
        "quotaid.: ?.[a-z]*perday",
        statuses=(400, 429),
    ),
    _Rule(ACCOUNT_REFUSED, "invalid_grant|reauthentication is needed", statuses=(None,)),
    # OpenAI and Groq say this of one request that is larger than a whole minute's allowance.
    _Rule(TOO_LARGE, "request.too.large", statuses=(*_REQUEST_ERRORS, 429)),
    _Rule(
        RATE_LIMITED,
        "rate_limit_(exceeded|error)|rate limit (reached|exceeded)",
        "throttlingexception|too many tokens, please wait",
        statuses=(None, 400),
    ),
    # These quote what the model wrote, which can hold any of the phrases below.
    _Rule(BAD_TOOL_CALL, "tool_use_failed|error parsing tool call|failed to parse tool call"),
    _Rule(
        BAD_TOOL_CALL, "malformed_function_call|(unexpected|too_many)_tool_call", statuses=[None]
    ),
    _Rule(
        TOO_LARGE,
        "context_(length_|window_)?exceeded|exceed_context_size",
        "max(imum)? (context|prompt|model) length|context (window|length).{0,20}exceed",
        "(exceed|longer than|greater than|ran out of room).{0,60}context (window|length|size|limit)",
        "(prompt|input|messages) (is|as) too long|reduce the length of the messages",
        "input tokens exceed|too many input tokens|maximum number of tokens allowed",
        "input token count.{0,40}only supports up to",
        statuses=(*_REQUEST_ERRORS, 500, 502),
    ),
    _Rule(
        FILTERED,
        "content_filter|content_policy_violation|cyber_policy|flagged_input|moderation_blocked",
        "violating our usage polic|for safety reasons",
        statuses=(*_REQUEST_ERRORS, 403),
    ),
    # OpenRouter sends these as a 404, and llama.cpp as a 500.
    _Rule(REJECTED, "no endpoints found that support|requires --jinja|image input is not supp"),
    _Rule(ACCOUNT_REFUSED, statuses=(401, 402, 405)),
    _Rule(NOT_SERVED, statuses=(403, 404)),
    _Rule(TOO_LARGE, statuses=(413,)),
    _Rule(REJECTED, statuses=(400, 422)),
    _Rule(RATE_LIMITED, statuses=(429, 529)),
    _Rule(OVERLOADED, statuses=(503,)),
    _Rule(OVERLOADED, "overloaded"),
    # An error that comes in a stream, or after the status 200, has only its words.
    _Rule(
        REJECTED,
        "invalid_request_error|invalid_prompt|validationexception|_policy",
        "(invalid|invalid_base64|unsupported|empty)_image|image_(too_|file_too_|parse_error)",
        statuses=(None,),
    ),
)
# The coding CLIs put some errors in their own words, and drop the status.
_WORDS_OF_CLIS = (
    _Rule(TOO_LARGE, "context[ _](window|length)"),
    _Rule(OUT_OF_OUTPUT, "output token maximum|max_output_tokens"),
    _Rule(
        ACCOUNT_REFUSED,
        "usage limit|not logged in|no authentication|authentication failed",
        "access token|quota exceeded",
    ),
    _Rule(
        TRANSIENT,
        "connection (error|failed|refused|closed|reset)|unable to connect|stream disconnected",
        "timed out|high demand|at capacity|failed to get response from the AI model",
    ),
)
_FINISH_REASONS = {
    "model_context_window_exceeded": TOO_LARGE,
    "length": OUT_OF_OUTPUT,
    "content_filter": FILTERED,
}


def _look_up(rules: tuple[_Rule, ...], status: int | None, text: str) -> FaultKind | None:
    return next((rule.meaning for rule in rules if rule.matches(status, text)), None)


def meaning_of(status: int | None, text: str) -> FaultKind:
    return _look_up(_TABLE, status, text) or TRANSIENT


def meaning_of_cli_error(status: int | None, text: str) -> FaultKind | None:
    """Classify an error that a CLI reports. None if it does not seem to come from the provider."""
    if status:
        return meaning_of(status, text)
    return _look_up((*_TABLE, *_WORDS_OF_CLIS), None, text)


def meaning_of_finish(reason: str | None) -> FaultKind | None:
    """The fault that a reply's finish reason stands for. None if the model finished normally."""
    return _FINISH_REASONS.get(reason or "")


class Fault(Exception):
    """One failed try at a model call. `status` is None if there was no reply, or it had none."""

    def __init__(
        self, detail: str, status: int | None = None, retry_after: float | None = None
    ) -> None:
        text = " ".join(detail[:4000].split())
        super().__init__(text[:1000])
        self.status = status
        self.meaning = meaning_of(status, text)
        self.retry_after = retry_after


def fault_in_reply(error: object, text: str) -> Fault:
    """An error that came after the status 200. OpenRouter gives the real status as its code."""
    code = error.get("code") if isinstance(error, dict) else None
    status = code if isinstance(code, int) and 400 <= code < 600 else None
    return Fault(f"the reply holds an error: {text}", status)


class RejectionError(TrialError):
    """The provider will never take this request."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.meaning.cause, str(fault))


class RefusedToolError(TrialError):
    """The provider takes tools, but not this one."""

    def __init__(self, tool: str, rejection: TrialError) -> None:
        detail = f"it rejects the tool {tool}, which `hide_tools` can leave out: {rejection}"
        super().__init__("tools_refused", detail)
        self.tool = tool
        self.rejection = rejection


class NotServedError(TrialError):
    """An endpoint that works has no such path, or forbids this request."""
