"""Shows the list of runs, and a single trial, in a terminal."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from rich.console import RenderableType

from liftbench.core.errors import UsageError, suggest
from liftbench.core.journal import Event
from liftbench.core.text import count, map_text, shorten
from liftbench.core.trial import Run, Trial
from liftbench.reports import wording as say
from liftbench.reports.layout import listed, table, text
from liftbench.reports.record import RunRecord, attachments, key_of
from liftbench.reports.report import Report
from liftbench.store import Store
from liftbench.store.lineage import Lineage

_MAX_TEXT = 2000
_MAX_DETAIL = 10_000
_MAX_PATCH = 20_000


def run_row(store: Store, lineage: Lineage) -> dict[str, Any]:
    report = Report(run := store.load(lineage.newest))
    is_step = bool(report.search_note)
    return {
        "run": run.id,
        "started": datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
        "benchmark": run.metadata["benchmark"],
        "evaluation": run.metadata.get("evaluation"),
        "trials": len(run.trials),
        "planned": run.planned,
        "stopped": run.stopped,
        "continues": lineage.ids[:-1],
        "is_search_step": is_step,
        "spent_usd": None if run.spent_usd is None else lineage.spent_usd(store),
        "scores": {} if is_step else {name: arm.score for name, arm in report.arms.items()},
        "verdicts": {each.arm: each.verdict for each in report.comparisons},
        "decisions": {each.arm: each.decision for each in report.comparisons},
    }


def show_runs(rows: Sequence[dict[str, Any]], stored: int) -> Iterator[RenderableType]:
    if not rows:
        yield text("There is no run yet.")
        return
    headers = ["Run", "Tasks from", "Result", "Trials", "Spent"]
    yield table(headers, map(_run_cells, rows), left=3)
    if stored > len(rows):
        yield text(f"And {count(stored - len(rows), 'earlier run')}; --all lists them.")


def _run_cells(row: dict[str, Any]) -> list[str]:
    parts = [f"{arm}: {decision.choice}" for arm, decision in row["decisions"].items()]
    parts = parts or [f"{arm} {say.percent(score)}" for arm, score in row["scores"].items()]
    if row["is_search_step"]:
        parts = ["a tuning's search step, not a result"]
    is_whole = row["trials"] >= row["planned"]
    return [
        row["run"],
        row["evaluation"] or row["benchmark"],
        listed(parts) + (f" (stopped: {row['stopped']})" if row["stopped"] else ""),
        f"{row['trials']:,}" + ("" if is_whole else f" of {row['planned']:,}"),
        say.money(row["spent_usd"]),
    ]


def find_trials(run: Run, key: str) -> list[Trial]:
    """The trials that TASK, TASK/ARM or TASK/ARM/ATTEMPT names. Raises if there are none.

    A task's id may hold slashes of its own, so the key is not split.
    """
    key = key.removeprefix(f"{run.id}/")
    found = [
        trial
        for trial in run.trials
        if key in (trial.task, both := f"{trial.task}/{trial.arm}", f"{both}/{trial.attempt}")
    ]
    if not found:
        known = dict.fromkeys(f"{t.task}/{t.arm}" if "/" in key else t.task for t in run.trials)
        raise UsageError(f"run {run.id} has no trial '{key}'; {suggest(key, known)}")
    return sorted(found, key=lambda trial: (run.arms.index(trial.arm), trial.attempt))


def trial_data(record: RunRecord, trial: Trial) -> dict[str, Any]:
    events = map_text(record.trajectory(trial))
    return {"key": key_of(record.run, trial), "trial": trial, "events": events}


def show_trial(record: RunRecord, trial: Trial) -> Iterator[RenderableType]:
    outcome = ", ".join(filter(None, (trial.status, trial.failure_reason or trial.reason)))
    yield text(f"{key_of(record.run, trial)}: {outcome}", "bold")
    usage = [
        "" if trial.known_seconds is None else say.duration(trial.seconds),
        count(trial.turns, "turn") if trial.turns or trial.run else "",
        count(trial.tokens.total, "token") if trial.tokens.total or trial.run else "",
        f"cost {say.money(trial.cost_usd)}",
        f"{say.money(trial.user_cost_usd)} for the simulated user" if trial.user_cost_usd else "",
    ]
    facts = {
        "Why": trial.detail,
        "Score": trial.score not in (None, 0, 1) and say.percent(trial.score),
        "Answer": trial.extracted,
        "Used": ", ".join(filter(None, usage)),
        "Tools": ", ".join(f"{tool} x{times}" for tool, times in trial.tool_usage.items()),
        "Flags": ", ".join(trial.flags),
        "Tests not passed": listed(_unpassed(trial)),
    }
    yield from (_entry(name, fact) for name, fact in facts.items() if fact)
    events = record.trajectory(trial)
    yield from (_entry(*parts) for event in events for parts in _event_entries(event) if parts[1])
    said = (event["text"] for event in events if event["type"] == "model")
    if trial.conversation and not (events and trial.turns):
        yield from (_entry(each.role.capitalize(), each.text) for each in trial.conversation)
    elif trial.reply and not trial.conversation and trial.reply not in said:
        yield _entry("Reply", trial.reply)
    files = dict(attachments(trial, events))
    if patch := record.artifact(files.get("changes.patch")):
        yield text(shorten(patch.decode(errors="replace"), _MAX_PATCH))
    if files and record.has_trajectories:
        yield text(f"`liftbench trajectories` exports {listed(list(files))}.", "dim")
    yield text("")


def _unpassed(trial: Trial) -> list[str]:
    tests = trial.tests.fail_to_pass | trial.tests.pass_to_pass if trial.tests else {}
    return [name for name, result in tests.items() if result != "passed"]


def _event_entries(event: Event) -> Iterator[tuple[str, str]]:
    match event["type"]:
        case "model":
            yield "Thinking", event.get("thinking") or ""
            yield "Model", event.get("text") or ""
            for call in event.get("tool_calls", ()):
                yield "Calls", f"{call['name']} {_arguments(call['arguments'])}"
        case "tool":
            outcome = "failed" if event["error"] else "gave"
            yield (
                f"{event['tool']} {_arguments(event['arguments'])[:200]} {outcome}",
                event["result"],
            )
        case kind:
            parts = (event.get(key) for key in ("text", "detail", "what", "stderr", "name"))
            yield kind.replace("_", " ").capitalize(), str(next(filter(None, parts), ""))


def _arguments(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _entry(name: str, content: object) -> RenderableType:
    """A labelled field of a trial, indented so that a model's text cannot pass for another."""
    limit = _MAX_DETAIL if name == "Why" else _MAX_TEXT
    body = shorten(str(content).strip(), limit).replace("\n", "\n    ")
    return text("  ") + text(f"{name}: ", "cyan") + text(body)
