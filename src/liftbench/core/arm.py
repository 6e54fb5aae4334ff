"""An arm: one setup of agent, model and servers that an experiment compares with others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

Format = Literal["as_sent", "compact", "markdown", "toon"]


@dataclass(frozen=True)
class Rendering:
    """How a server's tool results are reformatted before the model sees them."""

    format: Format = "compact"
    fields: tuple[str, ...] = ()
    """The only paths to keep of each record, such as `user.login`."""
    command: tuple[str, ...] = ()
    """The user's own program, in place of a format."""
    folder: Path | None = None
    """Where the command runs."""
    code: str | None = None
    """A digest of the command's own files."""
    tools: tuple[str, ...] = ("*",)

    def covers(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)

    def __str__(self) -> str:
        name = "a command's output" if self.command else self.format
        return f"{name} of {', '.join(self.fields)}" if self.fields else name


@dataclass(frozen=True)
class Model:
    provider: str
    name: str
    base_url: str | None = None
    api_key_env: str | None = None

    def __str__(self) -> str:
        return f"{self.provider}/{self.name}"


@dataclass(frozen=True)
class Price:
    """USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float


@dataclass(frozen=True)
class OAuthClient:
    """An OAuth client that the user registered, for a server that registers none by itself."""

    client_id: str
    client_secret: str | None = None
    redirect_uri: str | None = None
    scopes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Server:
    """The settings of one MCP server, local or remote."""

    name: str
    folder: Path
    """The folder of the experiment file that names this server."""
    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None
    mounts: tuple[Path, ...] = ()
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    transport: Literal["stdio", "http", "sse"] = "stdio"
    shared: bool = False
    where: Literal["host", "sandbox"] | None = None
    network: bool = True
    version: str | None = None
    startup_timeout: float = 60.0
    tool_timeout: float = 900.0
    image: str | None = None
    install: tuple[str, ...] = ()
    oauth: bool = False
    tools: tuple[str, ...] | None = None
    """If set, the agent is shown only the tools that match these patterns."""
    hide_tools: tuple[str, ...] = ()
    setup_command: str | None = None
    setup_timeout: float = 900.0
    setup_only: bool = False
    render: Rendering | None = None
    either_transport: bool = False
    """Whether to try the other of HTTP and SSE if the URL fails with `transport`."""
    whole_network: bool = False
    """Whether the user wrote `network: host`, which also opens code forges and package indexes."""
    oauth_client: OAuthClient | None = field(default=None, repr=False)
    inherits_env: bool = False
    """Whether it gets all of the user's variables, as it does under mcpchecker."""
    as_written: "Server | None" = field(default=None, repr=False)
    """With `--against`: its settings before their paths were moved to the commit's files."""

    @property
    def wants_sandbox(self) -> bool:
        return self.where == "sandbox" or bool(self.image or self.install)

    @property
    def templates(self) -> tuple[str, ...]:
        """Its settings that may hold placeholders."""
        remote = (self.url or "", *self.headers.values())
        return (*self.args, *self.env.values(), self.setup_command or "", *remote)

    def mentions(self, placeholder: str) -> bool:
        return any(placeholder in word for word in self.templates)


@dataclass(frozen=True)
class CustomAgent:
    command: tuple[str, ...]
    folder: Path
    version: str | None = None
    install: tuple[str, ...] = ()
    publish: Mapping[int, int] = field(default_factory=dict)
    exclude: tuple[str, ...] = ()
    failure_reasons: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Names for kinds of failure, each with the patterns that the agent's output must all match."""
    acp: bool = False
    """Whether it speaks the Agent Client Protocol, and so stays up for all of a trial's messages."""
    python_path: tuple[Path, ...] = ()
    """With `--against`: the commit's folders that take the place of an editable install."""


@dataclass(frozen=True)
class Arm:
    name: str
    agent: str
    custom: CustomAgent | None = None
    model: Model | None = None
    effort: str | None = None
    prompt: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    servers: tuple[Server, ...] = ()
    other_models: tuple[Model, ...] = ()
    """The models that a sealed agent may call besides `model`, such as one for subagents."""
    allowed_hosts: tuple[str, ...] = ()
    steps: "tuple[Step, ...]" = ()
    """The steps, if the arm is a workflow. Of its own fields only `prompt` and `servers` then count."""
    has_direct_access: bool = False
    """Whether a task's state lies in the agent's working directory, where it has a shell."""
    function: Callable[..., Any] | None = field(default=None, repr=False)
    """The agent, if that is a Python function of the calling program."""
    commit: str | None = None
    """With `--against`: where its files come from."""

    @property
    def setups(self) -> "tuple[Arm, ...]":
        """The settings of each agent that works in its trials: each step's, or else the arm's own."""
        return tuple(step.arm for step in self.steps) or (self,)

    @property
    def excluded_paths(self) -> list[str]:
        """The files that its custom agents keep for themselves, which are not graded."""
        return [path for each in self.setups if each.custom for path in each.custom.exclude]

    @property
    def models(self) -> tuple[Model, ...]:
        return tuple(m for each in self.setups for m in (each.model, *each.other_models) if m)


@dataclass(frozen=True)
class Step:
    """One step of a workflow: an arm in which several agents work in turn."""

    arm: Arm
    """The step's agent, model and options. Its name is the step's name."""
    prompt: str | None = None
    timeout_seconds: float | None = None
