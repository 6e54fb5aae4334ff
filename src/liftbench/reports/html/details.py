"""Each trial's details for the page. They are compressed, and unpacked when a task is opened."""

import json
import re
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from liftbench.core.errors import UsageError
from liftbench.core.journal import Event
from liftbench.core.next_action import NextAction
from liftbench.core.text import count, map_text, printable, shorten
from liftbench.core.trial import Tokens, Trial
from liftbench.reports import wording as say
from liftbench.reports.html.grid import Grid, GridCell, cell, choices_of
from liftbench.reports.record import RunRecord, key_of

MAX_TEXT = 20_000
MAX_PATCH = 200_000
MAX_IMAGE_BYTES = 500_000
MAX_PACKED_BYTES = 40 * 2**20
_PACK_BYTES = 2**19
_MAX_TESTS_LISTED = 50
_IMAGE_TYPES = ("png", "jpeg", "gif", "webp")
# The three sentences of `state.comparing.describe`. The group is atomic so that time is linear.
_STATE_DIFFERENCE = re.compile(
    r"(?>(?P<place>.+?): (?=has |should not have |lacks ))"
    r"(?:has (?P<found>.*?), but should have (?P<expected>.*)"
    r"|should not have (?P<extra>.*)|lacks (?P<missing>.*))"
)
_TITLES = {
    "system": "System prompt",
    "tools": "Tools offered",
    "instructions": "Instruction file sent",
    "model_fault": "Provider fault",
    "refusal": "The gateway refused",
    "exit": "The agent exited",
    "pre": "Command before",
    "post": "Command after",
    "user_left": "The user ended the conversation",
}

ViewData = dict[str, Any]
Artifacts = Callable[[str], bytes | None]


def pack_details(record: RunRecord, grid: Grid) -> tuple[list[str], list[int]]:
    """Compresses the trials' details in batches. Returns those, and each task's batch number.

    Tasks on which the arms differ come first, as those past the size limit get less detail.
    """
    packs: list[str] = []
    places: dict[str, int] = {}
    waiting: list[bytes] = []
    size = packed = 0
    for task in sorted(grid.tasks, key=lambda task: task not in grid.differing):
        has_room = packed < MAX_PACKED_BYTES
        trials = [show_trial(record, trial, whole=has_room) for trial in grid.trials[task]]
        waiting.append(to_json([task, trials]))
        places[task], size = len(packs), size + len(waiting[-1])
        if size >= _PACK_BYTES or len(places) == len(grid.tasks):
            packs.append(b64encode(zlib.compress(b"[%b]" % b",".join(waiting))).decode())
            waiting, size, packed = [], 0, packed + len(packs[-1])
    return packs, [places[task] for task in grid.tasks]


def show_trial(record: RunRecord, trial: Trial, *, whole: bool = True) -> ViewData:
    is_suite = "suite" in record.run.metadata
    shown = {
        "arm": record.run.arms.index(trial.arm),
        "attempt": trial.attempt,
        "cell": cell(record, [trial])._asdict(),
        "score": trial.score,
        "choices": choices_of(trial),
        "facts": list(_facts(trial)),
        **_faults(trial),
        "extracted": "" if is_suite else _text(trial.extracted),
        "tests": list(_tests(trial)),
    }
    if not whole:
        return shown | {"isLeftOut": True}
    try:
        steps = _steps(record.trajectory(trial), record.artifact)
    except (KeyError, TypeError, ValueError, AttributeError):  # A run directory can be edited.
        raise UsageError(f"the log of {key_of(record.run, trial)} has a malformed event") from None
    return shown | {
        "reply": _text(_next_action_text(trial.reply) if is_suite else trial.reply),
        "conversation": [[each.role, _text(each.text)] for each in trial.conversation],
        "patch": _file(record, trial.work if trial.patch else None, MAX_PATCH),
        "log": _file(record, trial.tests.log if trial.tests else None, MAX_TEXT),
        "steps": steps,
    }


def show_running(record: RunRecord, arm: str, attempt: int, events: Sequence[Event]) -> ViewData:
    return {
        "arm": record.run.arms.index(arm),
        "attempt": attempt,
        "cell": GridCell("running")._asdict(),
        "facts": [f"{count(sum(event['type'] == 'model' for event in events), 'turn')} so far"],
        "steps": _steps(events, record.artifact),
    }


def _text(value: Any, limit: int = MAX_TEXT) -> str:
    if value is not None and not isinstance(value, str):
        value = json.dumps(map_text(value), ensure_ascii=False)
    return printable(shorten(value, limit)) if value else ""


def _next_action_text(reply: str) -> str:
    move = NextAction.from_reply(reply)
    calls = (f"→ {call.tool} {_text(call.arguments)}" for call in move.calls)
    return "\n".join([move.text, *calls]).strip()


def _file(record: RunRecord, name: str | None, limit: int) -> str:
    return _text((record.artifact(name) or b"").decode(errors="replace"), limit)


def _facts(trial: Trial) -> Iterator[str]:
    if trial.known_seconds is not None:
        yield say.duration(trial.seconds)
    yield "cost unknown" if trial.cost_usd is None else say.money(trial.cost_usd)
    if trial.user_cost_usd:
        yield f"{say.money(trial.user_cost_usd)} for the simulated user"
    if trial.tokens.total:
        yield count(trial.tokens.total, "token")
    if trial.turns:
        yield count(trial.turns, "turn")
    if trial.calls or (trial.turns and trial.run):
        yield count(len(trial.calls), "tool call")
    if patch := trial.patch:
        yield f"+{patch.added:,} -{patch.removed:,} in {count(patch.files, 'file')}"


def _faults(trial: Trial) -> ViewData:
    """Sets the differences in state apart from the rest of a failure's detail."""
    state, others = [], []
    for line in _text(trial.detail).split("\n"):
        found = trial.reason == "wrong_state" and _STATE_DIFFERENCE.fullmatch(line)
        if found:
            sides = [found["found"] or found["extra"], found["expected"] or found["missing"]]
            state.append([found["place"], *sides])
        else:
            others.append(line)
    return {"state": state, "detail": "\n".join(others)}


def _tests(trial: Trial) -> Iterator[str]:
    if not trial.tests:
        return
    kinds = {"to fix": trial.tests.fail_to_pass, "to keep passing": trial.tests.pass_to_pass}
    for kind, results in kinds.items():
        others = [f"  {result}: {name}" for name, result in results.items() if result != "passed"]
        if results:
            yield f"Passed {len(results) - len(others):,} of {count(len(results), 'test')} {kind}"
        yield from map(_text, others[:_MAX_TESTS_LISTED])


def _steps(events: Sequence[Event], artifact: Artifacts) -> list[ViewData]:
    # If no model call was recorded, a tool's arguments are known only from its result.
    calls_are_shown = any(event.get("tool_calls") for event in events)
    steps = []
    for event in events:
        if event["type"] == "model":
            steps.append(_model_step(event))
        elif event["type"] == "tool":
            calls = [] if calls_are_shown else [[_text(event["tool"]), _text(event["arguments"])]]
            steps.append(_tool_step(event, artifact) | {"calls": calls, "isResult": True})
        elif event["type"] == "step":
            steps.append({"kind": "step", "title": _text(f"Step: {event['name']}")})
        elif event["type"] != "raw_events":
            steps.append(_other_step(event))
    return steps


def _model_step(event: Event) -> ViewData:
    who = f"Subagent {event['subagent']}" if event.get("subagent") else "Model"
    tokens = Tokens(**event["tokens"]).total
    return {
        "kind": "model",
        "title": _text(who),
        "meta": count(tokens, "token") if tokens else "",
        "thinking": _text(event.get("thinking")),
        "text": _text(event["text"]),
        "calls": [[_text(call["name"]), _text(call["arguments"])] for call in event["tool_calls"]],
    }


def _tool_step(event: Event, artifact: Artifacts) -> ViewData:
    where = f"server {event['server']}, " if event["server"] else ""
    images = [_image(name, artifact) for name in event.get("images", ())]
    missing = f", {count(images.count(None), 'image')} left out" if None in images else ""
    return {
        "kind": "fault" if event["error"] else "served" if event["server"] else "tool",
        "title": _text(f"{'Error from' if event['error'] else 'Result of'} {event['tool']}"),
        "meta": _text(f"{where}{event['seconds'] * 1000:,.0f} ms{missing}"),
        "text": _text(event["result"]),
        "images": list(filter(None, images)),
    }


def _image(name: str, artifact: Artifacts) -> str | None:
    kind = name.rpartition(".")[2]
    data = artifact(name) if kind in _IMAGE_TYPES else None
    if not data or len(data) > MAX_IMAGE_BYTES:
        return None
    return f"data:image/{kind};base64,{b64encode(data).decode()}"


def _other_step(event: Event) -> ViewData:
    kind, code = event["type"], event.get("exit_code")
    parts = [event.get(key) for key in ("command", "text", "detail", "what", "stderr")]
    parts.append(", ".join(event.get("names", ())))
    title = _TITLES.get(kind, kind.replace("_", " ").capitalize())
    return {
        "kind": "fault" if kind in ("model_fault", "refusal") or code else kind,
        "title": _text(f"{title}: {event['name']}" if "name" in event else title),
        "meta": "" if code is None else f"exit code {code}",
        "text": "\n".join(_text(part) for part in parts if part),
    }
