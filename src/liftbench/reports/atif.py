"""Converts a trial's events to ATIF, Harbor's Agent Trajectory Interchange Format."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from liftbench.core.journal import Event
from liftbench.core.trial import Run, Tokens, Trial
from liftbench.reports.record import key_of

SCHEMA = "ATIF-v1.8"
AtifStep = dict[str, Any]


def to_atif(run: Run, trial: Trial, events: Sequence[Event]) -> dict[str, Any]:
    arm = run.metadata["arms"][trial.arm]
    steps: list[AtifStep] = []
    by_call: dict[str, AtifStep] = {}
    for event in events:
        match event["type"]:
            case "prompt" | "system":
                source = "user" if event["type"] == "prompt" else "system"
                steps.append(_step(source, event["text"], event))
            case "model":
                steps.append(_model_step(event))
                by_call |= {call["tool_call_id"]: steps[-1] for call in steps[-1]["tool_calls"]}
            case "tool":
                _add_result(event, steps, by_call)
    if trial.conversation and not trial.turns:
        steps = _with_replies(steps, trial)
    elif trial.reply and not trial.turns:  # An agent that called no model through liftbench.
        steps.append({"source": "agent", "message": trial.reply})
    steps = steps or [{"source": "system", "message": trial.detail or "The trial did not begin."}]
    totals = {
        f"total_{name}": value for name, value in _metrics(trial.tokens, trial.cost_usd).items()
    }
    return {
        "schema_version": SCHEMA,
        "session_id": run.id,
        "trajectory_id": key_of(run, trial),
        "agent": {
            "name": arm["agent"],
            "version": " ".join(arm["kits"]) or run.metadata["liftbench"],
            "model_name": arm["model"],
        },
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {**totals, "total_steps": len(steps)},
        "extra": {
            **{name: getattr(trial, name) for name in ("status", "reason", "flags", "refused")},
            **({"user_cost_usd": trial.user_cost_usd} if trial.user_cost_usd != 0 else {}),
        },
    }


def _with_replies(steps: list[AtifStep], trial: Trial) -> list[AtifStep]:
    """Adds the agent's replies as steps, each before the next user message, or at the end.

    Without model calls, the events hold no replies.
    """
    replies = (each.text for each in trial.conversation if each.role == "agent")
    whole: list[AtifStep] = []
    for step in steps:
        if step["source"] == "user" and any(each["source"] == "user" for each in whole):
            whole.append({"source": "agent", "message": next(replies, "")})
        whole.append(step)
    return [*whole, *({"source": "agent", "message": text} for text in replies)]


def _step(source: str, message: str, event: Event) -> AtifStep:
    moment = datetime.fromtimestamp(event["at"], UTC).isoformat()
    return {"source": source, "message": message, "timestamp": moment}


def _model_step(event: Event) -> AtifStep:
    calls = [
        {
            "tool_call_id": str(call["id"]),
            "function_name": str(call["name"]),
            "arguments": _as_object(call["arguments"]),
        }
        for call in event["tool_calls"]
    ]
    return {
        **_step("agent", event["text"] or "", event),
        "model_name": event["model"],
        "reasoning_content": event["thinking"] or None,
        "tool_calls": calls,
        "metrics": _metrics(Tokens(**event["tokens"]), event["cost_usd"]),
        "extra": {"subagent": event["subagent"]} if event.get("subagent") else None,
    }


def _as_object(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def _metrics(tokens: Tokens, cost_usd: float | None) -> dict[str, Any]:
    """Tokens and cost as ATIF's metrics, whose prompt count includes the cached tokens."""
    return {
        "prompt_tokens": tokens.total - tokens.output,
        "completion_tokens": tokens.output,
        "cached_tokens": tokens.cache_read,
        "cost_usd": cost_usd,
    }


def _add_result(event: Event, steps: list[AtifStep], by_call: dict[str, AtifStep]) -> None:
    """Adds a result to the step that made the call, or without an id to the last agent step."""
    call_id = event.get("call_id") if event.get("call_id") in by_call else None
    step = by_call.get(call_id or "") or next(
        (s for s in reversed(steps) if s["source"] == "agent"), None
    )
    if step is None:
        steps.append(step := _step("agent", "", event))
    content = event["result"]
    if images := event.get("images"):
        sources = [
            {"media_type": f"image/{name.rpartition('.')[2]}", "path": name} for name in images
        ]
        content = [
            {"type": "text", "text": content},
            *({"type": "image", "source": s} for s in sources),
        ]
    extra = {name: event[name] for name in ("tool", "server", "arguments", "error", "seconds")}
    result = {"source_call_id": call_id, "content": content, "extra": extra}
    step.setdefault("observation", {"results": []})["results"].append(result)
