"""Names the command to run after a result, on the path from tasks to a decision to a better setup."""

import shlex
from typing import TYPE_CHECKING

from liftbench.console.printing import say_next

if TYPE_CHECKING:
    from liftbench.reports.record import RunRecord

_FEWEST_TASKS_TO_TUNE = 16
_NOT_FOR_TUNING = {"--benchmark", "--dataset", "--server", "--url", "--agent"}


def after_result(record: "RunRecord", name: str = "latest") -> None:
    """Prints the command that the user would best run next.

    `name` is what the user called the run, which the next command must call it too.
    """
    from liftbench.reports.decision import decision_line

    decision, step = decision_line(record), record.next_step
    if not record.is_graded and record.store:
        say_next("grade the patches", f"liftbench regrade {record.run.id}")
    elif step and step.command and step.kind == "resume":
        say_next("finish the run", step.command)
    elif decision and decision.command:
        say_next("settle it", decision.command)
    elif record.comparisons or any(trial.status == "failed" for trial in record.run.trials):
        say_next("learn why", f"liftbench explain{_argument(name)}")
    else:
        _read_the_trials(record, name)


def after_explanation(record: "RunRecord", name: str) -> None:
    facts = record.run.metadata
    words, served = facts.get("command"), [arm for arm in record.run.arms if record.servers(arm)]
    can_tune = served and facts.get("tasks", 0) >= _FEWEST_TASKS_TO_TUNE and "suite" not in facts
    # `tune` reads a file, and has no flags for tasks or servers that the file lacks.
    if words is None or not can_tune or facts.get("evaluation") or {*words} & _NOT_FOR_TUNING:
        _read_the_trials(record, name)
        return
    file = [word for word in words[:1] if not word.startswith("-")]
    arm = ["--arm", served[-1]] * (len(served) > 1)
    command = shlex.join(["liftbench", "tune", *file, *arm, "--dry-run"])
    say_next("change the server and run again, or have a model rewrite its descriptions", command)


def _read_the_trials(record: "RunRecord", name: str) -> None:
    page = f"liftbench report{_argument(name)} --output-html report.html"
    say_next("read the trials", "liftbench view" if record.store else page)


def _argument(name: str) -> str:
    return "" if name == "latest" else f" {shlex.quote(name)}"
