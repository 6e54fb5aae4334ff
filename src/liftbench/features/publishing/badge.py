"""A small picture of a run's result, for a README."""

from liftbench.reports import wording as say
from liftbench.reports.html.history import Entry
from liftbench.reports.html.pages import render

_COLOURS = {"helps": "#1558c0", "hurts": "#a8400a", "invalid": "#735400"}
_PLAIN = "#5f636b"
_LONGEST_NAME = 32


def badge(entry: Entry) -> bytes:
    message, verdict = _message(entry)
    label = _short(entry.benchmark)
    return render("badge.svg", label=label, message=message, colour=_COLOURS.get(verdict, _PLAIN))


def _message(entry: Entry) -> tuple[str, str]:
    """It has no room for an interval, so it gives a lift only where the verdict does."""
    if not entry.is_complete:
        return "incomplete", "invalid"
    if entry.verdict == "invalid" or all(score is None for score in entry.scores.values()):
        return "no verdict", "invalid"
    if not entry.lifts:
        score = say.percent(next(iter(entry.scores.values())))
        return f"mean score {score}" if entry.has_partial_credit else f"{score} passed", ""
    if len(entry.lifts) > 1:
        helps, hurts = (sum(c.verdict == v for c in entry.lifts) for v in ("helps", "hurts"))
        return f"of {len(entry.lifts)} arms, {helps} better, {hurts} worse", entry.verdict or ""
    (only,) = entry.lifts
    if only.verdict in _COLOURS:
        return f"{_short(only.arm)} {only.verdict}: {say.points(only.lift)} points", only.verdict
    return f"{_short(only.arm)}: {only.verdict.replace('_', ' ')}", only.verdict


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
