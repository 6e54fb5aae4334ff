"""Descriptions that leave a model guessing, missing annotations, and changes since the last run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from liftbench.features.explanation.observations import definitions_in
from liftbench.features.explanation.server_check.flaw import Flaw, Tool
from liftbench.features.explanation.wording import one_line

_NEARLY_THE_SAME = 0.85
_WRITES = frozenset(
    """add append archive cancel commit create delete deploy drop edit execute fork insert install
    kill merge modify move patch post publish push put refund remove rename replace reply reset run
    save send set update upload upsert write""".split()  # noqa: SIM905
)
_READS = frozenset(
    """check count describe fetch find get list lookup preview query read retrieve search show
    status validate view""".split()  # noqa: SIM905
)
_PARTS = {"description": "description", "inputSchema": "schema", "annotations": "annotations"}


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def _description(tool: Tool) -> list[str]:
    return _words(str(tool.get("description") or ""))


def missing_descriptions(tools: Sequence[Tool]) -> Iterator[Flaw]:
    advice = "Say what it does, when to use it and what it returns."
    for tool in tools:
        if not (words := _description(tool)):
            yield Flaw("no_description", [tool["name"]], "there is no description.", advice)
        elif words == _words(tool["name"]):
            yield Flaw(
                "no_description", [tool["name"]], "the description is only the name.", advice
            )


def alike_descriptions(tools: Sequence[Tool]) -> Iterator[Flaw]:
    distinct: dict[str, set[str]] = {}
    for tool in tools:
        name, words = tool["name"], set(_description(tool))
        if first := next((k for k, v in distinct.items() if _are_alike(name, words, k, v)), None):
            problem = f"the description is the same as that of {one_line(first)}, or nearly."
            yield Flaw("alike_descriptions", [name], problem, "Say when to choose which.")
        elif words:
            distinct[name] = words


def _are_alike(name: str, words: set[str], other_name: str, other_words: set[str]) -> bool:
    """Whether two tools' descriptions have so nearly the same words as to be confused.

    One word is enough to tell them apart if their names differ in it too.
    """
    if len(words & other_words) < _NEARLY_THE_SAME * len(words | other_words):
        return False
    return not (words ^ other_words) & (set(_words(name)) ^ set(_words(other_name)))


def unmarked_writers(tools: Sequence[Tool]) -> Iterator[Flaw]:
    """Finds tools whose names suggest that they write, and whose annotations do not say.

    It goes by the first verb in the name, so `get_commit` reads and `git_commit` writes.
    """
    for tool in tools:
        verb = next((word for word in _words(tool["name"]) if word in _WRITES | _READS), None)
        hints = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
        is_marked = any(hints.get(key) is not None for key in ("readOnlyHint", "destructiveHint"))
        if verb in _WRITES and not is_marked and not (verb == "add" and _takes_only_numbers(tool)):
            yield Flaw(
                "no_annotations",
                [tool["name"]],
                "the name suggests that it writes, and it has no annotations that say how.",
                "Set `readOnlyHint` and `destructiveHint`, by which clients decide when to ask.",
            )


def _takes_only_numbers(tool: Tool) -> bool:
    arguments = tool["inputSchema"].get("properties")
    schemas = list(arguments.values()) if isinstance(arguments, dict) else []
    return len(schemas) > 1 and all(
        isinstance(each, dict) and each.get("type") in ("number", "integer") for each in schemas
    )


def changes(server: Mapping[str, Any], before: Mapping[str, Any], run: str) -> Iterator[Flaw]:
    def changed(tools: Sequence[str], what: str) -> Flaw:
        return Flaw("changed", tools, f"{what} since run {run}.", "Check that you meant that.")

    now, then = (set(each.get("tools", ())) for each in (server, before))
    if now - then:
        yield changed(sorted(now - then), "new")
    if then - now:
        yield changed(sorted(then - now), "gone")
    if "definitions" not in before:  # An early run kept only the names.
        return
    earlier = {tool["name"]: tool for tool in definitions_in(before)}
    for tool in definitions_in(server):
        old = earlier.get(tool["name"], tool)
        if parts := [name for key, name in _PARTS.items() if tool.get(key) != old.get(key)]:
            yield changed([tool["name"]], f"the {' and '.join(parts)} changed")
    if server.get("instructions") != before.get("instructions"):
        yield changed([], "The server's instructions changed")
