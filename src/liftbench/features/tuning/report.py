"""A tuning's plan and its result, in the terminal."""

import difflib
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from liftbench.core.arm import Model
from liftbench.core.comparison import Scope
from liftbench.core.plan import Plan
from liftbench.core.text import count
from liftbench.features.tuning.search import Size
from liftbench.features.tuning.split import Goal, Split
from liftbench.features.tuning.texts import Texts
from liftbench.reports.decision import decision_line
from liftbench.reports.layout import listed, text, warning
from liftbench.reports.record import RunRecord
from liftbench.reports.warnings import warnings_of
from liftbench.reports.wording import headlines, money

_AIMS = {"passes": "more passes", "tokens": "fewer tokens at the same passes"}
_FEW_SEALED_TASKS = 20  # See the calibration in docs/statistics.md.
_DIFF_STYLES = {"-": "red", "+": "green"}


def plan(
    of_arm: Plan, texts: Texts, goal: Goal, rewriter: Model, size: Size, split: Split, attempts: int
) -> Iterator[Text]:
    names = [name for name, each in texts.by_name.items() if each.kind != "argument"]
    yield text(f"Tuning '{texts.arm.name}' for {_AIMS[goal]}.", "bold")
    yield text(f"{rewriter} may rewrite: {listed(names)}.")
    yield text(
        f"Tasks: {len(split.training):,} for training, {len(split.validation):,} for validation, "
        f"and {len(split.sealed):,} sealed for one last test."
    )
    of_test = 2 * attempts * len(split.sealed)
    most, arm = size.most_trials + of_test, of_arm.arms[0]
    yield text(
        f"At most {most:,} trials: {size.most_trials:,} in {count(size.rounds, 'round')} of search, "
        f"and {of_test:,} in that test. Each round also asks the rewriter once or twice."
    )
    if arm.estimate_usd:
        each = (arm.estimate_usd + (of_arm.user_estimate_usd or 0)) / arm.to_run
        cost = f"The trials cost up to about {money(most * each)}."
    elif of_arm.spends:
        cost = "The cost of a trial is not known yet; `liftbench run -n 5` would show it."
    else:
        cost = "The trials have no price."
    if of_arm.budget is not None:
        cost += f" The search ends in time to leave the test its share of {money(of_arm.budget)}."
    yield text(cost)


def caution(split: Split, scope: Scope) -> Iterator[Text]:
    """Warns if the sealed tasks are too few to find most gains.

    It is shown before any spend, since the sealed tasks cannot be used a second time.
    """
    if scope == "similar_tasks" and len(split.sealed) < _FEW_SEALED_TASKS:
        yield warning(
            f"With {len(split.sealed):,} sealed tasks, the test will miss most gains on tasks like "
            "these, and it runs only once. Add tasks first, or add --scope these_tasks to decide "
            "on just the sealed ones."
        )


def claim(record: RunRecord) -> str:
    if record.comparisons and record.exit_code:
        return "Undecided: the last test is not complete."
    is_better = any(each.decision.choice == "adopt" for each in record.comparisons)
    return "Adopt the new texts." if is_better else "Keep the original."


def result(
    record: RunRecord,
    changed: Sequence[tuple[str, str, str]],
    goal: Goal,
    file: Path,
    spent_usd: float | None,
) -> Iterator[Text]:
    """The lines that report a finished tuning: the new texts, the decision and the next step.

    `changed` has each rewritten text's name, its old wording and its new one.
    """
    path = shlex.quote(os.path.relpath(file))
    is_perfect = all(trial.status != "failed" for trial in record.run.trials)
    if not (decision := decision_line(record)) and is_perfect and goal == "passes":
        yield text(f"{claim(record)} It already passes every validation task.", "bold")
        yield text(f"The sealed tasks were not used. Spent: {money(spent_usd)}.")
        yield text("Next: add harder tasks, or tune with --goal tokens.")
        return
    if not decision:
        yield text(f"{claim(record)} No rewrite did better on the validation tasks.", "bold")
        yield text(f"The sealed tasks were not used. Spent: {money(spent_usd)}.")
        yield text(
            "Next: `liftbench explain` on a full run shows what else could be changed. To search "
            "on, add --resume and more --rounds, for which you can name a stronger --rewriter-model."
        )
        return
    for name, old, new in changed:
        yield text(name, "bold")
        lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="")
        yield from (text(line, _DIFF_STYLES.get(line[0], "dim")) for line in list(lines)[2:])
        yield text("")
    yield text(
        f"{claim(record)} The rewrite was tested on the sealed tasks: {decision.reason}", "bold"
    )
    yield from map(text, headlines(record))
    yield from map(warning, warnings_of(record))
    yield text(f"The new texts are in {path}. Spent: {money(spent_usd)} on the whole tuning.")
    if record.exit_code:
        yield text("Next: run the same command with --resume, to finish the test.")
    elif decision.choice == "adopt":
        yield text(f"Next: copy them into your own files. `liftbench run {path}` repeats the test.")
    else:
        yield text(
            f"Next: `liftbench report {record.run.id}` shows the test. Tuning again needs new tasks."
        )
