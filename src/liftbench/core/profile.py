"""What --profile measures in a trial. Stored as JSON: add fields only with a default."""

from dataclasses import dataclass, field

IMAGE_CHARACTERS = 4000
"""An image counts as this much text, about a screenshot's tokens. Its bytes would mislead."""


@dataclass(frozen=True, slots=True)
class MemorySample:
    """The bytes that some processes hold at one moment."""

    rss: int = 0
    vms: int = 0

    def __add__(self, other: "MemorySample") -> "MemorySample":
        return MemorySample(self.rss + other.rss, self.vms + other.vms)


@dataclass(frozen=True, slots=True)
class Memory:
    peak_rss_mb: float
    avg_rss_mb: float
    peak_vms_mb: float
    avg_vms_mb: float
    sample_count: int


@dataclass(frozen=True, slots=True)
class TokenShares:
    """A trial's tokens, split by what they were spent on."""

    definitions: int = 0
    arguments: int = 0
    results: int = 0
    subagents: int = 0
    other: int = 0
    """Prompts, replies and reasoning."""


@dataclass(frozen=True, slots=True)
class ServerProfile:
    startup_seconds: float | None = None
    """None for a shared server, which no trial waits for."""
    memory: Memory | None = None


@dataclass(frozen=True, slots=True)
class TrialProfile:
    """A field is None if the trial did not have that part, or if it could not be measured."""

    sandbox_startup_seconds: float | None = None
    sandbox_teardown_seconds: float | None = None
    sandbox_memory: Memory | None = None
    servers: dict[str, ServerProfile] = field(default_factory=dict)
    memory: Memory | None = None
    """The memory of the sandbox and the servers together."""
    first_call_seconds: float | None = None
    between_calls_seconds: float | None = None
    tokens: TokenShares | None = None


@dataclass
class CallSizes:
    """The size in characters of each part of one model call."""

    definitions: int = 0
    arguments: int = 0
    results: int = 0
    other: int = 0
    new_arguments: int = 0
    """The arguments of the reply's tool calls. The other fields are parts of the request."""


@dataclass
class TokenTally:
    """Adds up a trial's tokens by use: tool definitions, arguments, results and subagents.

    Providers count a call as a whole, so its count is shared out by the size of its parts.
    """

    calls: int = 0
    definitions: float = 0
    arguments: float = 0
    results: float = 0
    subagents: int = 0

    def add(self, weights: CallSizes, sent: int, received: int) -> None:
        size = weights.definitions + weights.arguments + weights.results + weights.other
        per_character = sent / size if size else 0
        self.calls += 1
        self.definitions += weights.definitions * per_character
        self.results += weights.results * per_character
        self.arguments += weights.arguments * per_character
        # A reply's count includes reasoning that is not shown, so it cannot be shared out.
        self.arguments += min(received, weights.new_arguments * per_character)

    def add_subagent(self, tokens: int) -> None:
        self.calls += 1
        self.subagents += tokens

    def shares(self, total: int) -> TokenShares | None:
        if not (self.calls and total):
            return None
        parts = (int(self.definitions), int(self.arguments), int(self.results), self.subagents)
        return TokenShares(*parts, other=total - sum(parts))
