"""The records that a run leaves behind. Stored as JSON: add fields only with a default."""

from collections import Counter
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

from liftbench.core.profile import TrialProfile

_ARMS_IN_REPR = 6
_DISPLAY = "liftbench.features.python.display"  # Reports lie above this package.
Status = Literal["passed", "failed", "error"]
IN_WORKSPACE = "workspace/"
"""It begins the name of an instruction file that the task brought, and not the arm."""


@dataclass(frozen=True, slots=True)
class Tokens:
    """Counts that do not overlap: `input` leaves out what was read from or written to a cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
        )


NO_TOKENS = Tokens()


@dataclass(frozen=True, slots=True)
class ToolCall:
    tool: str
    server: str | None
    """None for the agent's own tools, and for a tool that does not exist."""
    seconds: float
    error: bool
    text_bytes: int = 0
    image_bytes: int = 0
    rendered: bool = False
    """Whether its server's `render` converted the result."""


@dataclass(frozen=True, slots=True)
class ServerUse:
    """Whether one server was connected, offered to the model and called in one trial."""

    connected: bool
    offered: int = 0
    called: int = 0
    deferred: bool = False
    """Whether the model had to search for the tools, because it was not shown them up front."""
    log: str | None = None
    """The artifact that holds its stderr and stray output."""


@dataclass(frozen=True, slots=True)
class SkillUse:
    offered: bool = False
    """Whether a request to the model listed the skill."""
    loaded: bool = False
    """Whether a request held its instructions."""


@dataclass(frozen=True, slots=True)
class PatchSize:
    bytes: int
    files: int
    added: int
    removed: int
    """This and `added` count lines."""


@dataclass(frozen=True, slots=True)
class Tests:
    """What came of running a repository's tests on a patch."""

    fail_to_pass: dict[str, str] = field(default_factory=dict)
    """The outcome of each test: `passed`, `failed`, `skipped` or `missing`."""
    pass_to_pass: dict[str, str] = field(default_factory=dict)
    applied: bool = False
    log: str | None = None
    """The name of the artifact that holds the tests' output."""
    dropped: tuple[str, ...] = ()
    """The tests and test configuration whose changes were left out."""
    official: bool | None = None
    """The verdict of the benchmark's own harness on the whole patch."""
    official_log: str | None = None
    """The artifact with the output behind `official`, if that took a test run of its own."""
    guards: int | None = None
    """How many tests the task has that a patch must not break, whether or not they were run."""


@dataclass(frozen=True, slots=True)
class StepResult:
    """One step of a workflow."""

    name: str
    agent: str
    model: str | None = None
    effort: str | None = None
    reason: str | None = None
    """Why it failed: a key of `causes.CAUSES`."""
    exit_code: int | None = None
    reply: str = ""
    seconds: float = 0.0
    cost_usd: float | None = None
    tokens: Tokens = Tokens()
    turns: int = 0
    log: str | None = None
    """The artifact that holds its program's output."""
    handover: dict[str, str] = field(default_factory=dict)
    """The artifact of each file that the step wrote to the handover folder, by the file's name."""


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation, without the agent's tool calls."""

    role: Literal["user", "agent"]
    text: str


@dataclass(frozen=True, slots=True)
class Trial:
    task: str
    arm: str
    attempt: int
    status: Status
    reason: str | None = None
    """Why it did not pass: a key of `causes.CAUSES`, or the grader's reason."""
    detail: str | None = None
    score: float | None = None
    """From 0 to 1. None for an error."""
    reply: str = ""
    extracted: str | None = None
    flags: tuple[str, ...] = ()
    seconds: float = 0.0
    """The agent's working time, without waiting out a provider's faults."""
    cost_usd: float | None = None
    judge_cost_usd: float | None = 0.0
    tokens: Tokens = Tokens()
    turns: int = 0
    tool_usage: dict[str, int] = field(default_factory=dict)
    calls: tuple[ToolCall, ...] = ()
    servers: dict[str, ServerUse] = field(default_factory=dict)
    refused: tuple[str, ...] = ()
    """The hosts, models and provider-hosted tools that the gateway kept from the agent."""
    run: str = ""
    """The run that paid for it, which is an earlier one after --resume or --reuse."""
    ended: float = 0.0
    """Unix time."""
    work: str | None = None
    """The artifact that holds what was graded besides the reply. Empty if that was nothing."""
    patch: PatchSize | None = None
    tests: Tests | None = None
    failure_reason: str | None = None
    """The first of a custom agent's `failure_reasons` that its output matched."""
    steps: tuple[StepResult, ...] = ()
    """The results of the workflow's steps that were reached."""
    profile: TrialProfile | None = None
    conversation: tuple[Message, ...] = ()
    """Empty unless the task has a user who answers the agent."""
    user_cost_usd: float | None = 0.0
    """What the simulated user's model cost. It is no part of `cost_usd`."""
    reply_id: str | None = None
    """Digests of the provider's id for the first reply and of its content, with a dot between.

    A response cache replays both, so attempts that share them are copies.
    """
    skills: dict[str, SkillUse] = field(default_factory=dict)
    """This and the next two are empty if no request was seen, as on a subscription."""
    instructions: dict[str, bool] = field(default_factory=dict)
    """Whether each instruction file was sent to the model before its first tool call."""
    wordings: dict[str, bool] = field(default_factory=dict)
    """Whether each text of `tool_descriptions` and `server_instructions` was ever sent."""

    @property
    def known_tokens(self) -> int | None:
        """None if they were not all counted. A trial that is known to be free may have used none."""
        is_known = (self.tokens.total or self.cost_usd == 0) and "usage_missing" not in self.flags
        return self.tokens.total if is_known else None

    @property
    def known_seconds(self) -> float | None:
        """None if it was imported without a time."""
        return self.seconds if self.seconds or self.run else None


@dataclass(frozen=True)
class Run:
    id: str
    started: float
    """Unix time."""
    arms: tuple[str, ...]
    """The first is the control."""
    attempts: int
    margin: float
    planned: int
    """How many trials a complete run has."""
    metadata: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    stopped: str | None = None
    """The cause that ended the run early."""
    stopped_detail: str | None = None
    spent_usd: float | None = None
    """All that was paid, with retries, judges, simulated users and the runs that this one resumed."""
    trials: tuple[Trial, ...] = ()

    def __repr__(self) -> str:
        ended = Counter(trial.arm for trial in self.trials)
        passed = Counter(trial.arm for trial in self.trials if trial.status == "passed")
        arms = ", ".join(f"{arm} {passed[arm]}/{ended[arm]}" for arm in self.arms[:_ARMS_IN_REPR])
        return f"<Run {self.id}, passed: {arms}{', ...' * (len(self.arms) > _ARMS_IN_REPR)}>"

    def __str__(self) -> str:
        """The decision."""
        return str(resolve_name(_DISPLAY).as_text(self))

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        return str(resolve_name(_DISPLAY).as_html(self))

    @property
    def is_finished(self) -> bool:
        return not self.stopped and len(self.trials) >= self.planned

    @property
    def scope(self) -> Literal["these_tasks", "similar_tasks"]:
        """The scope of the run's decisions and gates."""
        return "these_tasks" if self.metadata.get("scope") == "these_tasks" else "similar_tasks"
