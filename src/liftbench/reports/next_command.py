"""The command that takes an undecided run's next step."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from liftbench.analysis.next_step import NextStep
from liftbench.core.trial import Run


def with_command(step: NextStep, run: Run) -> NextStep:
    """Adds the `liftbench run` command that takes the step.

    It adds none if `liftbench run` did not make the run, or if something must be done first.
    """
    is_stuck = run.stopped == "budget" and step.budget is None
    if step.kind == "new_tasks" or is_stuck or (words := run.metadata.get("command")) is None:
        return step
    words = [*words, "--resume"] if step.kind == "resume" else [*words, "--extend", step.amount]
    if step.changes_scope:
        scope = "these_tasks" if step.kind == "attempts" else "similar_tasks"
        words = with_flag(words, "--scope", scope)
    if step.budget is not None:
        words = with_flag(words, "--budget", f"{step.budget:.12g}")
    return replace(step, command=" ".join(["liftbench run", *map(_quoted, map(str, words))]))


def with_flag(words: Sequence[str], flag: str, value: str) -> list[str]:
    """A command's words with this value for the flag, in place of any that it had."""
    place = words.index(flag) if flag in words else len(words)
    return [*words[:place], *words[place + 2 :], flag, value]


def _quoted(word: str) -> str:
    """Quotes a word for the shell. $'...' keeps a prompt of several lines on one."""
    if word.isprintable():
        return shlex.quote(word)
    escapes = {"\n": r"\n", "\\": r"\\", "'": r"\'"}
    parts = (escapes.get(each) or (each if each.isprintable() else _bytes(each)) for each in word)
    return f"$'{''.join(parts)}'"


def _bytes(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="replace"))
