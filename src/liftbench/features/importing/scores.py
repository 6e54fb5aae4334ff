"""Chooses one score where a file has several, and turns it into each trial's status."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from liftbench.core.errors import UsageError, suggest
from liftbench.features.importing.batch import Batch, as_text
from liftbench.reports.layout import listed

Ask = Callable[[Batch, Sequence[str]], str]
"""Gives the score to use among a batch's several, or raises an error that lists them."""
_WORDS = {
    **dict.fromkeys(("true", "yes", "pass", "passed"), 1.0),
    **dict.fromkeys(("false", "no", "fail", "failed"), 0.0),
}
_ROUNDING = 1e-9


def number_of(value: Any, *, words: bool = True) -> float | None:
    try:
        return number if math.isfinite(number := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return _WORDS.get(value.lower()) if words and isinstance(value, str) else None


def scores_of(batch: Batch) -> list[str]:
    found = (name for outcome in batch.outcomes for name in outcome.scores or ())
    return list(dict.fromkeys([*filter(None, [batch.default_score]), *found]))


def find_score(wanted: str, names: Sequence[str]) -> str | None:
    """The score's name that `wanted` means, or None.

    A part of a name is enough if only one has it, such as `strict-match` among lm-eval's names.
    """
    fitting = [n for n in names if wanted.lower() in (n.lower(), *re.split("[,.]", n.lower()))]
    return wanted if wanted in names else fitting[0] if len(fitting) == 1 else None


def apply_scores(wishes: Sequence[tuple[Batch, Sequence[str]]], ask: Ask) -> list[str]:
    """Chooses one score for each batch, sets its trials' statuses, and returns the scores used.

    `wishes` pairs each batch with the names that the user gave for it.
    """
    offered = [name for batch, _ in wishes for name in scores_of(batch)]
    offered = list(dict.fromkeys(offered))
    for wanted in dict.fromkeys(name for _, names in wishes for name in names):
        if not any(find_score(wanted, scores_of(batch)) for batch, _ in wishes):
            hint = suggest(wanted, offered) if offered else "these results have only one"
            raise UsageError(f"there is no single score '{wanted}'; {hint}")
    answers: list[str] = []
    used: dict[tuple[str, str], dict[str, Batch]] = defaultdict(dict)
    for batch, wanted_names in wishes:
        if not (names := scores_of(batch)):
            continue
        found = (find_score(wanted, names) for wanted in [*wanted_names, *answers])
        name = next(filter(None, found), batch.default_score)
        if name is None and len(names) > 1:
            answers.append(name := ask(batch, names))
        name = name or names[0]
        for task in batch.tasks:
            used[batch.tool, task].setdefault(name, batch)
        _apply(batch, name)
    for (_, task), by_score in used.items():
        if len(by_score) > 1:
            (first, one), (second, other), *_ = by_score.items()
            other.warnings.append(
                f"The same tasks, such as {task}, have different scores: "
                f"'{first}' in {one.path.name} and '{second}' in {other.path.name}."
            )
            break
    return list(dict.fromkeys(name for by_score in used.values() for name in by_score))


def _keep_tasks_with(batch: Batch, name: str) -> None:
    """Drops the batch's tasks that lack this score, with a warning.

    A score other than the main one, such as a named metric, may belong to only some tasks.
    """
    having = {o.trial.task for o in batch.outcomes if o.scores and name in o.scores}
    others = sorted({o.trial.task for o in batch.outcomes if o.scores} - having)
    if others:
        batch.outcomes = [o for o in batch.outcomes if o.trial.task in having or not o.scores]
        batch.warnings.append(f"Left out, as they have no score '{name}': {listed(others)}.")


def _apply(batch: Batch, name: str) -> None:
    if batch.default_score not in (None, name):
        _keep_tasks_with(batch, name)
    for outcome in batch.outcomes:
        if outcome.scores is None:
            continue
        trial, value = outcome.trial, outcome.scores.get(name)
        if value is None or value != value:
            detail = f"It has no value for the score '{name}'."
            outcome.trial = replace(trial, status="error", reason="grader_error", detail=detail)
            continue
        score = number_of(value)
        if score is None or not -_ROUNDING <= score <= 1 + _ROUNDING:
            raise UsageError(
                f"{batch.path}: {trial.task} has {as_text(value)[:40]} for the score '{name}', "
                "and a score must be from 0 to 1"
            )
        if score >= 1 - _ROUNDING:
            outcome.trial = replace(trial, status="passed", reason=None, score=1.0)
        else:
            outcome.trial = replace(trial, score=max(score, 0.0))
