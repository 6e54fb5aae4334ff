"""What each pattern is called, and what to try against it."""

from typing import NamedTuple

from liftbench.core.causes import CAUSES
from liftbench.features.explanation.patterns import (
    CALLED,
    FEWEST_REPEATS,
    OVERSIZED_BYTES,
    SKIPPED,
    Pattern,
)

WITH_PASSES = "tool_with_passes"
REWORD = "Test a wording with `tool_descriptions`, or let `liftbench tune` look for one."
_LONGEST_QUOTE = 140


class Kind(NamedTuple):
    """How one kind of pattern is ranked and described, and the advice for it."""

    weight: float
    """Where several patterns share the same trials, the one nearest to a cause should come first."""
    happened: str
    advice: str
    of_own_tool: str | None = None
    """The advice if the tool is no server's, so that the user cannot change it."""


KINDS = {
    "invalid_arguments": Kind(
        1.0,
        "The model sent {tool} arguments that its schema rejects",
        "Describe that argument, with an example of a valid value, or accept what the model sends. "
        + REWORD,
        "Show a valid call of {tool} in the prompt, or try another model.",
    ),
    "unknown_tool": Kind(
        1.0,
        "The model called {tool}, which is not one of its tools,",
        "Look for that name in the prompt and the descriptions, or give it to the tool that was meant.",
    ),
    "error_as_text": Kind(
        0.95,
        "{tool} returned an error as an ordinary result, and no later call of it worked,",
        "Set `isError` on such results, and make the text say what to do instead.",
        "Mend what the error names, or say in the prompt what to do after it.",
    ),
    "tool_error": Kind(
        0.95,
        "{tool} returned an error, and no later call of it worked,",
        "Mend the cause, or make the error say what to send instead.",
        "Mend what the error names, or say in the prompt what to do after it.",
    ),
    "shell_fallback": Kind(
        0.9,
        "The agent turned to the shell after {tool} failed",
        "See what the command did that {tool} could not, and make the tool do it.",
    ),
    "oversized_result": Kind(
        0.9,
        f"{{tool}} returned {OVERSIZED_BYTES // 1000} kB or more at once",
        "Give {tool} a filter and a small default limit, or test a leaner format with `render`.",
        "Tell the agent in the prompt to ask {tool} for less at a time.",
    ),
    "repeated_calls": Kind(
        0.9,
        f"The model made the same call of {{tool}} {FEWEST_REPEATS} times or more",
        "Make the result say plainly what happened and what to do next, even when it is empty.",
        "Tell the agent in the prompt to change course when a call brings nothing new.",
    ),
    "paging": Kind(
        0.9,
        f"The model went through {FEWEST_REPEATS} or more pages of {{tool}}",
        "Give {tool} a search or filter argument, or larger pages, and say how many results remain.",
        "Tell the agent in the prompt to search before it reads.",
    ),
    "limit": Kind(0.75, "The agent {tool}", ""),
    CALLED: Kind(
        0.6,
        "Calling {tool} goes with failure. It was called",
        "Check its results, and run an arm without it (`hide_tools`). If it is only chosen wrongly, "
        "say in its description when not to use it. " + REWORD,
        "Read what {tool} was used for, and run an arm whose prompt rules that out.",
    ),
    SKIPPED: Kind(
        0.5,
        "Leaving {tool} out goes with failure. It was not called",
        "Say in its description when to use it, in the words of the tasks. " + REWORD,
        "Say in the prompt when to use {tool}.",
    ),
    WITH_PASSES: Kind(
        0.3,
        "Calling {tool} goes with the gain. It was called",
        "`liftbench ablate` tests whether the gain needs {tool}, and which other tools can go.",
        "Run an arm without {tool}, to test whether the gain needs it.",
    ),
}
_SHELL_ALONE = Kind(
    0.9,
    "The agent used the shell, and no tool of a server,",
    "Say in the server's instructions or descriptions when its tools beat the shell. " + REWORD,
)
_AGAINST_LIMITS = {
    "timeout": "Raise `timeout_seconds`. `--profile` shows where the time goes.",
    "max_iterations": "Raise `max_iterations`, or let one call do what now takes several.",
    "max_tokens": "Raise the option `max_tokens`, or lower `effort`.",
    "context_window": "Make the results smaller, or offer fewer tools with `tools`.",
    "memory": "Raise `memory_mb`.",
    "processes": "Raise `max_processes`.",
    "output": "Find what the agent printed so much of, and quieten it.",
}


def kind_of(pattern: Pattern) -> Kind:
    return _SHELL_ALONE if pattern == ("shell_fallback", "") else KINDS[pattern.kind]


def tool_of(pattern: Pattern) -> str | None:
    return None if pattern.kind == "limit" else pattern.subject or None


def what_happened(pattern: Pattern) -> str:
    subject = CAUSES[pattern.subject].meaning if pattern.kind == "limit" else pattern.subject
    return kind_of(pattern).happened.format(tool=one_line(subject))


def advice_on(pattern: Pattern, *, is_served: bool) -> str:
    if pattern.kind == "limit":
        return _AGAINST_LIMITS[pattern.subject]
    kind = kind_of(pattern)
    advice = kind.advice if is_served else kind.of_own_tool or kind.advice
    return advice.format(tool=one_line(pattern.subject))


def one_line(text: str, limit: int = _LONGEST_QUOTE) -> str:
    """Text from a model or a server, made fit to stand in a sentence."""
    line = " ".join(text[: 4 * limit].split())
    return line if len(line) <= limit else f"{line[:limit]}…"
