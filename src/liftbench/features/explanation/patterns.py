"""The patterns that one trial can show. None of them looks at whether the trial passed."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from liftbench.core.trial import Trial
from liftbench.features.explanation.steps import Step

OVERSIZED_BYTES = 20_000
FEWEST_REPEATS = 3
LIMITS = ("timeout", "max_iterations", "max_tokens", "context_window", "memory", "processes", "output")  # fmt: skip
CALLED, SKIPPED = "tool_with_failure", "tool_skipped"
"""Calling a tool, or not calling it, is no fault. It matters only if the outcome goes with it."""

_SHELL = re.compile(
    r"(?i)(local_|run_|execute_|exec_)?(bash|shell|powershell|terminal)(_command|_call|_session)?"
    r"|(run|execute|exec)_command"
)
_LONGEST_ERROR = 2_000
_READS_AS_ERROR = re.compile(
    r"""(?ix) \W{0,4} (
        (\w+\ )? [\w.]* (error|exception) \s* ([:!\]]|-\ |\(?-?\d{3}|$)
      | error \s+ (while|in|during|from|occurred|\w+ing\b [^\n]{0,200} :)
      | an? \s+ (\w+\ )? (error|exception) \s+ (has\ )? occurred
      | (failed|unable) \s+ to \b | could \s+ not \b | (\w+\ )? failed \s* :
      | (permission|access) \s+ denied | (rate\ limit|quota) \s+ exceeded
      | (http\ )? [45]\d\d :? \s+ (bad|unauthorized|forbidden|not\ found|too\ many|internal|service)
      | (unauthorized|forbidden|not\ found) \s* ([:.]|$)
      | invalid \s+ (argument|param|input|request)
    )"""
)
_OF_ARGUMENTS = re.compile(
    r"(?i)validation ?error|invalid (argument|param|input)|-32602|is a required property"
    r"|missing (\d+ )?required|unexpected keyword argument|arguments are not a JSON object"
)
_NO_SUCH_TOOL = re.compile(
    r"(?i)there is no tool named|no such tool|unknown tool|tool \S+ not found"
)
_CURSOR = re.compile(r"(?i)cursor|continuation|(next|page)_?token|^(starting_?)?after$")
_POSITION = re.compile(
    r"(?i)page(_?(no|num|number|index))?|offset|skip|start|end|from|(start|end|from|to)_?(index|line|at|row)"
)


class Pattern(NamedTuple):
    """A behaviour that a trial can show, such as repeated calls to one tool."""

    kind: str
    subject: str
    """A tool's name. For a limit it is the limit's, and for the shell it may be empty."""


class Mark(NamedTuple):
    """Where and how one trial shows a pattern."""

    step: int | None = None
    """Where the trial first shows the pattern."""
    detail: str = ""


Found = Iterator[tuple[Pattern, Mark]]
SchemaFault = Callable[[Step], str | None]


def patterns_in(trial: Trial, steps: Sequence[Step], fault_in: SchemaFault) -> dict[Pattern, Mark]:
    faults = [_fault_of(step, fault_in) for step in steps]
    found: dict[Pattern, Mark] = {}
    for pattern, mark in (
        *_faults(steps, faults),
        *_shell_instead(trial, steps),
        *_repeats(steps),
        *_paging(steps),
        *_sizes_and_calls(steps),
        *((Pattern(CALLED, tool), Mark()) for tool in trial.tool_usage),
    ):
        if pattern.kind == CALLED or not (mark.step and _only_passes_on(steps[mark.step - 1])):
            found.setdefault(pattern, mark)
    for limit in LIMITS:
        if limit in trial.flags or limit == trial.reason:
            found[Pattern("limit", limit)] = Mark(len(steps) or None)
    for pattern in [each for each in found if each.kind == "unknown_tool"]:
        del found[Pattern(CALLED, pattern.subject)]
    return found


def is_shell(step: Step) -> bool:
    is_command = bool(_SHELL.fullmatch(step.tool)) or "tools.exec_command(" in _script_of(step)
    return not step.server and is_command


def _script_of(step: Step) -> str:
    """The script of a call to Codex's `exec`, from which Codex calls every tool, or else ""."""
    return str(step.arguments) if step.tool == "exec" and not step.server else ""


def _only_passes_on(step: Step) -> bool:
    """Whether the step is a Codex script that calls an MCP tool and runs no shell command.

    The server's call is a step of its own, so what the script shows would be counted twice.
    """
    return "tools.mcp__" in _script_of(step) and not is_shell(step)


def reads_as_error(text: str) -> bool:
    """Whether a tool's result looks like an error, as plain text or as JSON.

    Many servers return an error as an ordinary result, without setting `isError`.
    """
    if text.startswith("Traceback (most recent call last)"):
        return True
    if len(text) > _LONGEST_ERROR:
        return False
    if not (text := text.strip()).startswith("{"):
        return bool(_READS_AS_ERROR.match(text))
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return False
    has_failed = any(data.get(key) is False for key in ("ok", "success"))
    return bool(data.get("error")) or has_failed or data.get("status") == "error"


def _fault_of(step: Step, fault_in: SchemaFault) -> tuple[str, str] | None:
    """The kind of a call's fault and its message, or None. A failed shell command is no fault."""
    if is_shell(step):
        return None
    text = step.result or ""
    start = text[:_LONGEST_ERROR]
    if step.error and not step.server and _NO_SUCH_TOOL.search(start):
        return "unknown_tool", ""
    if rejected := fault_in(step):
        return "invalid_arguments", rejected
    if not (step.error or reads_as_error(text)):
        return None
    if _OF_ARGUMENTS.search(start):
        return "invalid_arguments", start
    return "tool_error" if step.error else "error_as_text", start


def _faults(steps: Sequence[Step], faults: Sequence[tuple[str, str] | None]) -> Found:
    last_success = {step.tool: n for n, step in enumerate(steps) if not faults[n]}
    for index, (step, fault) in enumerate(zip(steps, faults, strict=True)):
        if not fault:
            continue
        kind, mark = fault[0], Mark(index + 1, fault[1])
        if kind in ("invalid_arguments", "unknown_tool"):
            yield Pattern(kind, step.tool), mark
        elif last_success.get(step.tool, -1) < index:
            last = max(n for n, each in enumerate(steps) if each.tool == step.tool)
            after = next((each for each in steps[last + 1 :] if not _only_passes_on(each)), None)
            to_shell = step.server and after and is_shell(after)
            yield Pattern("shell_fallback" if to_shell else kind, step.tool), mark
            last_success[step.tool] = last  # Its later errors add nothing.


def _shell_instead(trial: Trial, steps: Sequence[Step]) -> Found:
    was_offered = any(use.offered for use in trial.servers.values())
    if was_offered and not any(step.server for step in steps):
        for number, step in enumerate(steps, 1):
            if is_shell(step):
                yield Pattern("shell_fallback", ""), Mark(number, _command_of(step.arguments))
                return


def _command_of(arguments: Any) -> str:
    given = arguments if isinstance(arguments, dict) else {}
    return str(given.get("command") or given.get("cmd") or "")


def _repeats(steps: Sequence[Step]) -> Found:
    """Finds calls that were repeated to no purpose: back to back, or with the same result."""
    times: Counter[tuple[str, str]] = Counter()
    latest: dict[tuple[str, str], int] = {}
    for index, step in enumerate(steps if len(steps) >= FEWEST_REPEATS else ()):
        if step.result is None:
            return
        request = step.request
        before = latest.get(request)
        is_again = before is not None and (
            before == index - 1 or steps[before].result == step.result
        )
        times[request] = times[request] + 1 if is_again else 1
        latest[request] = index
        if times[request] == FEWEST_REPEATS:
            yield Pattern("repeated_calls", step.tool), Mark(index + 1, request[1])


def _paging(steps: Sequence[Step]) -> Found:
    pages: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for number, step in enumerate(steps if len(steps) >= FEWEST_REPEATS else (), 1):
        if isinstance(step.arguments, dict):
            where = {k: v for k, v in step.arguments.items() if _names_a_page(k, v)}
            rest = {k: v for k, v in step.arguments.items() if k not in where}
            seen = pages[step.tool, json.dumps(rest, sort_keys=True)]
            seen.add(page := json.dumps(where, sort_keys=True, ensure_ascii=False))
            if len(seen) == FEWEST_REPEATS:
                yield Pattern("paging", step.tool), Mark(number, page)


def _names_a_page(argument: str, value: Any) -> bool:
    """Whether an argument is a cursor or a numeric position, by which a result is paged.

    The title or id of a wiki's page, or a date in `start`, is not: it asks for something else each
    time.
    """
    is_position = _POSITION.fullmatch(argument) and str(value).isdecimal()
    return bool(is_position or _CURSOR.search(argument))


def _sizes_and_calls(steps: Sequence[Step]) -> Found:
    for number, step in enumerate(steps, 1):
        yield Pattern(CALLED, step.tool), Mark(number)
        if step.size >= OVERSIZED_BYTES:
            yield Pattern("oversized_result", step.tool), Mark(number, f"{step.size:,} bytes")
