"""What happens in one trial, noted as it happens so that a time limit loses nothing."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from liftbench.core.errors import TrialError
from liftbench.core.profile import TokenTally
from liftbench.core.text import shorten
from liftbench.core.tool import MAX_RESULT_CHARACTERS, ToolResult
from liftbench.core.trial import NO_TOKENS, ServerUse, SkillUse, StepResult, Tokens, ToolCall

Event = dict[str, Any]
_CUT_SHORT = ToolResult("Cut short when the trial ended.", error=True)


class Clock:
    """Counts the agent's working time. Time lost to a provider's faults is not counted."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._timeout: asyncio.Timeout | None = None
        self._deadline = self._refunded_until = 0.0
        self._pauses = 0

    @asynccontextmanager
    async def running(self, limit: float) -> AsyncIterator[None]:
        started = time.monotonic()
        self._deadline = asyncio.get_running_loop().time() + limit
        try:
            async with asyncio.timeout_at(self._deadline) as self._timeout:
                yield
        finally:
            self._timeout = None
            self.seconds += time.monotonic() - started

    @contextmanager
    def paused(self, since: float) -> Iterator[None]:
        """Do not count the time from `since`, on the monotonic clock, to the end of the block."""
        self._pauses += 1
        self._reschedule(None)
        try:
            yield
        finally:
            self._pauses -= 1
            now = time.monotonic()
            # Several calls can fail at the same time, and that time must be given back only once.
            lost = now - max(since, self._refunded_until)
            self._refunded_until = now
            self.seconds -= lost
            self._deadline += lost
            self._reschedule(None if self._pauses else self._deadline)

    def _reschedule(self, deadline: float | None) -> None:
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(deadline)


@dataclass
class Usage:
    """The running totals of tokens, cost and model replies, and the last reply's share."""

    tokens: Tokens = NO_TOKENS
    cost_usd: float | None = 0.0
    replies: int = 0
    last_tokens: Tokens = NO_TOKENS
    last_cost_usd: float | None = None

    def add(self, tokens: Tokens, cost_usd: float | None) -> None:
        self.tokens += tokens
        self.cost_usd = add_costs(self.cost_usd, cost_usd)
        self.replies += 1
        self.last_tokens, self.last_cost_usd = tokens, cost_usd


def add_costs(first: float | None, second: float | None) -> float | None:
    """An unknown cost makes the sum unknown."""
    return None if first is None or second is None else first + second


@dataclass
class Call:
    """A tool call under way. The caller sets `result`; until then it counts as cut short."""

    result: ToolResult = _CUT_SHORT


@dataclass
class Journal:
    """The running record of one trial: its messages, tool calls, events, usage and flags."""

    watch: Callable[[Event], None] = lambda event: None
    reply: str = ""
    messages: list[str] = field(default_factory=list)
    """The user's own messages so far."""
    replies: list[str] = field(default_factory=list)
    """The reply to each message so far."""
    usage: Usage = field(default_factory=Usage)
    clock: Clock = field(default_factory=Clock)
    flags: set[str] = field(default_factory=set)
    calls: list[ToolCall] = field(default_factory=list)
    servers: dict[str, ServerUse] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    artifacts: dict[str, bytes] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)
    failure_reason: str | None = None
    silence: float | None = None
    """How long the model had been silent on a call that the trial's end cut off."""
    prompt_tokens: dict[int, int] = field(default_factory=dict)
    """The token count of each prompt so far, by its hash, to notice when a later one is cut."""
    steps: list[StepResult] = field(default_factory=list)
    tally: TokenTally | None = None
    """Where the tokens went. It is kept only with --profile."""
    reply_id: str | None = None
    """See `Trial.reply_id`."""
    skills: dict[str, SkillUse] = field(default_factory=dict)
    instructions: dict[str, bool] = field(default_factory=dict)
    wordings: dict[str, bool] = field(default_factory=dict)
    see_request: Callable[[object], None] = lambda request: None
    """Takes each request to the agent's model, as JSON-like data, and fills the three above."""

    def absorb(self, step: "Journal") -> None:
        """Add a step's own journal to its trial's."""
        self.reply = step.reply or self.reply
        self.usage.tokens += step.usage.tokens
        self.usage.cost_usd = add_costs(self.usage.cost_usd, step.usage.cost_usd)
        self.usage.replies += step.usage.replies
        self.clock.seconds += step.clock.seconds
        self.flags |= step.flags
        self.calls += step.calls
        self.events += step.events
        self.artifacts |= step.artifacts
        self.refused |= step.refused
        self.failure_reason = step.failure_reason
        self.reply_id = self.reply_id or step.reply_id
        for name, use in step.skills.items():
            had = self.skills.get(name, use)
            self.skills[name] = SkillUse(had.offered or use.offered, had.loaded or use.loaded)
        for own, more in ((self.instructions, step.instructions), (self.wordings, step.wordings)):
            own.update({name: seen or own.get(name, False) for name, seen in more.items()})

    def identify_reply(self, providers_id: str | None, content: object) -> None:
        """Set `reply_id` to a digest of the provider's id and the content of the first reply.

        Later replies are ignored, since they differ as soon as a tool's result does.
        """
        if providers_id and not self.reply_id:
            digests = (sha256(ascii(part).encode()).hexdigest() for part in (providers_id, content))
            self.reply_id = ".".join(digest[:7] for digest in digests)

    def note(self, kind: str, **fields: Any) -> None:
        event = {"type": kind, "at": round(time.time(), 3), **fields}
        self.events.append(event)
        self.watch(event)

    @contextmanager
    def calling(
        self, tool: str, server: str | None, arguments: Any, call_id: str | None = None
    ) -> Iterator[Call]:
        """Records a tool call, even one that the end of the trial cuts short."""
        call, started = Call(), time.monotonic()
        try:
            yield call
        finally:
            result, seconds = call.result, round(time.monotonic() - started, 4)
            text, images = result.text.encode(errors="replace"), result.images
            sizes = len(text), sum(len(image.data) for image in images)
            made = ToolCall(tool, server, seconds, result.error, *sizes, result.rendered)
            self.calls.append(made)
            self.flags.update([result.flag] if result.flag else [])
            self.note(
                "tool",
                call_id=call_id,
                tool=tool,
                server=server,
                arguments=arguments,
                result=shorten(result.text, MAX_RESULT_CHARACTERS),
                images=[self.attach(i.data, f".{i.media_type.partition('/')[2]}") for i in images],
                error=result.error,
                seconds=seconds,
            )

    @property
    def last_rejection(self) -> TrialError | None:
        """The provider's rejection of the latest model call, if that is how the call ended."""
        calls = (event for event in reversed(self.events) if event["type"].startswith("model"))
        last = next(calls, {})
        return TrialError(last["cause"], last["detail"]) if "cause" in last else None

    def cut_off(self, last_heard: float) -> None:
        """Note that a model call was abandoned. `last_heard` is on the monotonic clock."""
        self.flags.add("partial_usage")
        self.silence = max(self.silence or 0, time.monotonic() - last_heard)

    def attach(self, data: bytes, suffix: str) -> str:
        """Keep bulky data out of the events; return its name among the artifacts."""
        name = artifact_name(data, suffix)
        self.artifacts[name] = data
        return name


def artifact_name(data: bytes, suffix: str) -> str:
    return sha256(data).hexdigest()[:32] + suffix
