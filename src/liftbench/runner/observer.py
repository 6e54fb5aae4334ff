"""How a run tells its caller what it is doing."""

from liftbench.core.journal import Event
from liftbench.core.plan import Plan
from liftbench.core.trial import Trial


class Observer:
    """Receives a run's progress and answers its questions.

    This base class shows nothing and agrees to everything. The terminal has a subclass.
    """

    def say(self, line: str) -> None:
        """Tell of slow work before the trials, such as pulling an image."""

    def allows_machines(self, lines: list[str]) -> bool:
        """Ask whether to create cloud machines. There is no plan yet, as preflight needs them."""
        return True

    def approves(self, plan: Plan) -> bool:
        return True

    def started(self) -> None:
        """A try at a trial has begun."""

    def event(self, task: str, arm: str, event: Event) -> None:
        """Something has happened in a trial, such as a model's reply or a tool call."""

    def ended(self, trial: Trial | None, spent_usd: float | None) -> None:
        """A try has ended. `trial` is None if that try does not count."""
