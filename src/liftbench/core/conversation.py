"""The two sides of a trial's conversation: an agent's session, and the user who talks to it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from liftbench.core.grading import Grade, Work
from liftbench.core.trial import Tokens
from liftbench.core.world import TrialContext

AskUserModel = Callable[[str, Sequence[str]], Awaitable[str]]
"""Takes a system prompt and turns that alternate, of which the first and the last are the agent's."""
BETWEEN_REPLIES = "\n\n[next reply]\n\n"


@dataclass(frozen=True)
class Reply:
    """What an agent that is a Python function may return in place of text, to say what it used."""

    text: str
    cost_usd: float | None = None
    tokens: Tokens | None = None


class Session(Protocol):
    """An agent that is sent messages, and remembers the earlier ones and its answers to them.

    A session that holds a process is also an async context manager, which is exited however the
    trial ends.
    """

    async def send(self, message: str) -> str:
        """Let the agent work until it has a reply, which is also left in the trial's journal.

        Raises TrialError if the agent reaches a limit or breaks. No message follows that.
        """

    async def finish(self) -> None:
        """Do what comes after the last reply. It is not called once `send` has raised."""
        return


@dataclass(frozen=True)
class Conversation:
    """What a user knows when it is its turn to speak."""

    prompt: str
    """The first message."""
    trial: TrialContext
    can_go_on: Callable[[], bool]
    """Says whether the trial's limits leave any time and model calls for another message."""
    grade_so_far: Callable[[], Awaitable[tuple[Work, Grade]]]
    """Captures the world as it is now and grades it. That grade is not recorded."""
    ask_user_model: AskUserModel | None = None
    """It is there if the user has `needs_model`, and the agent reads its messages."""
    user_memory: dict[str, Any] = field(default_factory=dict)
    """Whatever the user keeps from one turn to the next, since a task's trials share one `User`."""

    @property
    def messages(self) -> list[str]:
        """The user's own messages so far. The first lacks what the arm's prompt adds to it."""
        return self.trial.journal.messages

    @property
    def replies(self) -> list[str]:
        """The agent's reply to each message so far."""
        return self.trial.journal.replies


@dataclass(frozen=True)
class User:
    """The agent's partner in a conversation, who decides what the next message is, if any.

    Subclass it as a frozen dataclass. Its fields are part of a trial's fingerprint.
    """

    keeps_session: ClassVar[bool] = True
    """If False, each message goes to a new session that remembers nothing, as any agent allows."""
    needs_model: ClassVar[bool] = False
    """Whether the experiment's `user_model` plays it."""
    all_replies_count: ClassVar[bool] = False
    """Whether all of the agent's replies are graded as one text, rather than only the last."""

    async def first_message(self, ask: AskUserModel) -> str | None:
        """Return the value of `{first_message}` in the task's prompt, if the user writes one."""
        return None

    async def respond(self, conversation: Conversation) -> str | None:
        """Return the next message, or None to end the conversation. The agent's clock is stopped."""
        raise NotImplementedError


@dataclass(frozen=True)
class OnePrompt(User):
    """The user of most tasks, who sends the prompt and says no more."""

    hashed = False
    keeps_session = False

    async def respond(self, conversation: Conversation) -> str | None:
        return None
