"""Live progress on a terminal; plain lines elsewhere."""

import json
import time
from contextlib import ExitStack

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from liftbench.console.printing import show
from liftbench.core.journal import Event
from liftbench.core.trial import Trial
from liftbench.reports.layout import text
from liftbench.reports.wording import duration, money
from liftbench.runner.observer import Observer

_SECONDS_BETWEEN_LINES = 10
_EVENT_WIDTH = 300


class Progress(Observer, ExitStack):
    def __init__(self, console: Console, verbose: int) -> None:
        super().__init__()
        self._console = console
        self._verbose = verbose
        self._total = self._done = self._running = self._errors = 0
        self._spent: float | None = 0.0
        self._began = self._last_line = time.monotonic()

    def begin(self, total: int) -> None:
        self._total = total
        self._began = self._last_line = time.monotonic()
        if self._console.is_interactive:
            self.enter_context(Live(self, console=self._console, transient=True))

    def __rich__(self) -> RenderableType:
        return Group(ProgressBar(self._total, self._done, width=60), text(f"\n{self._status()}"))

    def _status(self) -> str:
        parts = [
            f"{self._done:,}/{self._total:,} done",
            f"{self._running} running",
            f"{self._errors} errors",
            f"{money(self._spent)} spent" if self._spent is not None else "spend unknown",
        ]
        if 0 < self._done < self._total:
            pace = (time.monotonic() - self._began) / self._done
            parts.append(f"about {duration(pace * (self._total - self._done))} left")
        return ", ".join(parts)

    def _line(self, line: str, style: str = "") -> None:
        show([text(line, style)], self._console)

    def say(self, line: str) -> None:
        self._line(line, "dim")

    def started(self) -> None:
        self._running += 1

    def event(self, task: str, arm: str, event: Event) -> None:
        if self._verbose < (1 if event["type"] in ("tool", "refusal") else 2):
            return
        match event["type"]:
            case "refusal":
                what = event["what"]
            case "tool":
                outcome = "failed" if event["error"] else "gave"
                arguments = json.dumps(event["arguments"], ensure_ascii=False)[:_EVENT_WIDTH]
                what = f"{event['tool']} {arguments} {outcome} {event['result'][:_EVENT_WIDTH]}"
            case _:
                what = event.get("text") or event.get("detail") or event.get("stderr") or ""
                what = what[:_EVENT_WIDTH]
        if what:
            self._line(f"  {task} {arm} {event['type']}: {' '.join(what.split())}", "dim")

    def ended(self, trial: Trial | None, spent_usd: float | None) -> None:
        self._running -= 1
        self._spent = spent_usd
        if trial is None:
            return
        self._done += 1
        self._errors += trial.status == "error"
        if self._verbose:
            self._line(_trial_line(trial))
        due = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if not self._console.is_interactive and (due or self._done == self._total):
            self._last_line = time.monotonic()
            self._line(self._status())


def _trial_line(trial: Trial) -> str:
    facts = [
        trial.reason,
        trial.extracted and f"answered {trial.extracted[:60]!r}",
        duration(trial.seconds),
        f"{trial.tokens.total:,} tokens",
        *(f"{tool} x{times}" for tool, times in trial.tool_usage.items()),
        trial.status == "error" and " ".join((trial.detail or "").split())[:200],
    ]
    said = ", ".join(str(fact) for fact in facts if fact)
    return f"{trial.status:<6} {trial.task} {trial.arm} #{trial.attempt}: {said}"
