"""Reads a recorded session: Claude Code's, Codex's, an ATIF trajectory, or a trial of our own."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from liftbench.console.files import open_record, open_store
from liftbench.core.errors import UsageError
from liftbench.core.journal import Event
from liftbench.core.reading import parse_json, read_text
from liftbench.core.shapes import Json, parse, record, records, string, text_of
from liftbench.core.text import map_text
from liftbench.core.trial import Trial
from liftbench.replies.thinking import without_thinking
from liftbench.reports.listing import find_trials

MAX_BYTES = 512 * 2**20
_MCP_NAME = re.compile(r"mcp__.+?__(.+)")
_NAME_THEIR_MCP_TOOLS = ("claude-code", "codex")
# Claude Code and Codex put these into the user's turn, although the user did not write them.
_NOT_TYPED = re.compile(
    r"\s*(?:<(?:command-|local-command-|bash-|ide_|system-reminder|task-notification"
    r"|environment_context|user_instructions)|\[Request interrupted|# AGENTS\.md instructions)"
)
# It begins only where a word does, or a long word with many slashes would take quadratic time.
_TRIALS_STATE = re.compile(
    r"""(?<![^\s"'])((?:[^\s"'/]|/(?=/))*+)/[^\s"']*/states/[^/\s]+/lb[0-9a-f]{16}/state"""
)


@dataclass(frozen=True)
class Step:
    """A message, or a call to an MCP server. Calls to the agent's own tools are left out."""

    kind: Literal["user", "agent", "call"]
    text: str
    """The message, or the call's result."""
    tool: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    has_failed: bool = False


def read_session(source: str, state: Path | None = None) -> list[Step]:
    """Reads a recorded session's steps, from the user's first message on.

    `source` is a file, or a trial's key as `report trial` takes it. Where the session names the
    fixture `state` or a trial's copy, the steps have `{state}`. Otherwise its calls would go to the
    real data when they are made again.
    """
    is_file = Path(source).exists() or Path(source).suffix.lower() in (".json", ".jsonl")
    steps = list(_in_file(Path(source)) if is_file else _of_trial(source))
    steps = [each for each in steps if each.kind == "call" or each.text.strip()]
    first = next((n for n, each in enumerate(steps) if each.kind == "user"), None)
    if first is None:
        raise UsageError(
            f"{source}: there is no message from a user. The sessions of Claude Code lie in "
            "~/.claude/projects, and those of Codex in ~/.codex/sessions"
        )
    return [_portable(each, state and state.resolve()) for each in steps[first:]]


def _portable(step: Step, state: Path | None) -> Step:
    def change(text: str) -> str:
        if state:
            copy = "{state}" if state.is_dir() else f"{{state}}/{state.name}"
            whole_path = rf"(?<![\w.]){re.escape(str(state))}(?![\w-]|\.\w)"
            text = re.sub(whole_path, lambda _: copy, text)
        return _TRIALS_STATE.sub(r"\1{state}", text).replace("\0", "")

    text = without_thinking(step.text) if step.kind == "agent" else step.text
    return replace(step, text=change(text).strip(), arguments=map_text(step.arguments, change))


def _in_file(path: Path) -> Iterable[Step]:
    text = read_text(path, MAX_BYTES)
    whole = map_text(parse(text) or {})
    if "steps" in whole:
        return _of_atif(whole)
    if "events" in whole:  # It is a log from a run directory.
        return _of_events(records(whole["events"]))
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if text.lstrip().startswith(("{\n", "[")):
        parse_json(text.encode(), path)
        lines = []
    # The last line may be half written, if the session is still going or was killed.
    if lines[1:] and parse(lines[-1][1]) is None:
        lines.pop()
    entries = []
    for number, line in lines:
        if (entry := parse(line)) is None:
            raise UsageError(f"{path}:{number}: not a JSON object, as a session's lines are")
        entries.append(map_text(entry))
    if any("payload" in entry for entry in entries):
        return _of_codex(entries)
    if any("message" in entry or "item" in entry for entry in entries):
        return _of_claude_code(entries)
    raise UsageError(
        f"{path}: not a session of Claude Code or Codex, an ATIF file or a trial's log"
    )


def _typed(content: object) -> str:
    texts = [string(part.get("text")) for part in records(content)] or [string(content)]
    return "\n".join(text for text in texts if text and not _NOT_TYPED.match(text))


def _of_claude_code(entries: Sequence[Json]) -> list[Step]:
    steps: list[Step] = []
    calls: dict[str, tuple[str, Json]] = {}
    turn_starts: dict[str, int] = {}
    for entry in entries:
        if any(map(entry.get, ("isSidechain", "isMeta", "isCompactSummary", "isApiErrorMessage"))):
            continue
        content = record(entry.get("message")).get("content")
        if entry.get("type") == "assistant":
            steps.append(Step("agent", _typed(content)))
        elif entry.get("type") == "user" and (text := _typed(content)):
            # After a rewind, the new message has the same parent as the one that it replaces.
            if parent := string(entry.get("parentUuid")):
                del steps[turn_starts.setdefault(parent, len(steps)) :]
            steps.append(Step("user", text))
        for part in records(content):
            if part.get("type") == "tool_use" and (name := _mcp_tool(part.get("name"))):
                calls[string(part.get("id"))] = name, record(part.get("input"))
            elif call := calls.pop(string(part.get("tool_use_id")), None):
                result = text_of(part.get("content"))
                steps.append(Step("call", result, *call, bool(part.get("is_error"))))
    return steps


def _mcp_tool(name: object) -> str | None:
    found = _MCP_NAME.fullmatch(string(name))
    return found[1] if found else None


def _of_codex(entries: Sequence[Json]) -> list[Step]:
    """The steps of a Codex session, read from its events.

    Its events have the calls even in code mode. Newer versions wrap them as `item_completed`.
    """
    steps: list[Step] = []
    for entry in (each for each in entries if each.get("type") == "event_msg"):
        event = record(entry.get("payload"))
        item = record(event.get("item")) if event.get("type") == "item_completed" else event
        said = item.get("message") or item.get("content") or item.get("text")
        match item.get("type"):
            case "user_message" | "UserMessage":
                steps.append(Step("user", _typed(said)))
            case "agent_message" | "AgentMessage":
                steps.append(Step("agent", _typed(said)))
            case "mcp_tool_call_end" | "McpToolCall":
                call, outcome = record(item.get("invocation")) or item, record(item.get("result"))
                result = record(outcome.get("Ok")) or outcome
                fault = outcome.get("Err") or record(item.get("error")).get("message")
                text = string(fault) or text_of(result.get("content"))
                has_failed = bool(fault or result.get("isError") or result.get("is_error"))
                tool, arguments = string(call.get("tool")), record(call.get("arguments"))
                steps.append(Step("call", text, tool, arguments, has_failed))
            case "thread_rolled_back" if isinstance(turns := item.get("num_turns"), int) and turns:
                starts = [number for number, each in enumerate(steps) if each.kind == "user"]
                del steps[min(starts[-turns:], default=0) :]
    return steps


def _of_atif(trajectory: Json) -> Iterator[Step]:
    """The steps of an ATIF trajectory.

    ATIF does not say which tools are MCP's. Where names do not tell either, all of them count.
    """
    names_tell = record(trajectory.get("agent")).get("name") in _NAME_THEIR_MCP_TOOLS
    for step in records(trajectory.get("steps")):
        if step.get("source") in ("user", "agent") and not record(step.get("extra")).get(
            "subagent"
        ):
            yield Step(step["source"], _typed(step.get("message")))
        results = records(record(step.get("observation")).get("results"))
        if ours := [each for each in results if "server" in record(each.get("extra"))]:
            events = (
                {"type": "tool", "result": text_of(e.get("content")), **e["extra"]} for e in ours
            )
            yield from _of_events(events)
            continue
        texts = {
            string(each.get("source_call_id")): text_of(each.get("content")) for each in results
        }
        for call in records(step.get("tool_calls")):
            name = string(call.get("function_name"))
            if tool := _mcp_tool(name) or (None if names_tell else name):
                text = texts.get(string(call.get("tool_call_id")), "")
                yield Step("call", text, tool, record(call.get("arguments")))


def _of_events(events: Iterable[Event]) -> Iterator[Step]:
    for event in events:
        if event.get("type") == "prompt":
            yield Step("user", string(event.get("text")))
        elif event.get("type") == "model" and not event.get("subagent"):
            yield Step("agent", string(event.get("text")))
        elif event.get("type") == "tool" and event.get("server"):
            call = string(event.get("tool")), record(event.get("arguments"))
            yield Step("call", string(event.get("result")), *call, bool(event.get("error")))


def _of_trial(key: str) -> list[Step]:
    with open_store() as store:
        ids = store.run_ids()
    if not ids:
        raise UsageError(f"{key} is no file, and there is no run in which it could name a trial")
    run_id = key.partition("/")[0]
    run = open_record(run_id if run_id in ids else "latest")
    trial, *others = find_trials(run.run, key)
    if others:
        example = f"{trial.task}/{trial.arm}/{trial.attempt}"
        raise UsageError(f"{key} names {len(others) + 1:,} trials; choose one, such as {example}")
    return _with_own_words(list(_of_events(run.trajectory(trial))), trial)


def _with_own_words(steps: list[Step], trial: Trial) -> list[Step]:
    """The steps with the user's own first message, and with the trial's reply if they have none.

    The trial's conversation has that message without the arm's prompt, and an agent may log no
    reply.
    """
    if trial.conversation and steps:
        steps[0] = Step("user", trial.conversation[0].text)
    has_reply = any(each.kind == "agent" for each in steps)
    return steps if has_reply else [*steps, Step("agent", trial.reply)]
