"""The values that are kept out of shared files whatever their names: see docs/security.md."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from liftbench.config.document import YamlScalar
from liftbench.core.arm import Arm
from liftbench.core.grading import Grader
from liftbench.core.task import Task
from liftbench.core.text import MIN_SECRET_LENGTH, PrivateValue
from liftbench.graders.answers import AnyOf, Contains, Exact, Pattern
from liftbench.servers.secrets import is_random

_SHOWN_IN_REPORTS = frozenset(
    {"model", "judge_model", "provider", "agent", "agent_harness", "effort", "sandbox", "version"}
    | {"benchmark", "dataset", "split", "task_ids", "name", "image", "node_image", "output_dir"}
    | {"attempts", "sample_size", "random_seed", "margin", "budget", "timeout_seconds"}
)
_HOLD_ANY_NAMES = frozenset({"env", "headers", "extra_body", "variables"})
_PATH = re.compile(r"(?:\.{0,2}|~|\{workdir\})/[\w./:-]*")
# Anybody would guess these, and ordinary code and replies are full of them.
_COMMON_SETTING = re.compile(
    r"production|development|critical|warnings?|disabled|required|optional|standard|defaults"
    r"|readonly|read[-_](?:only|write)|headless|chromium|markdown|postgres(?:ql)?|database"
    r"|assistant|messages|arguments|internal|external|noninteractive|application/json|text/plain"
    r"|\w+\.utf-?8|(?:https?://)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::\d+)?/?|\d0+",
    re.IGNORECASE,
)


def is_shown_in_reports(keys: Sequence[str]) -> bool:
    """A report that named no model or benchmark would be of no use, so these are exempt."""
    return bool(keys) and keys[-1] in _SHOWN_IN_REPORTS and _HOLD_ANY_NAMES.isdisjoint(keys)


def private_values(
    arms: Sequence[Arm], settings: Mapping[str, Any], tasks: Sequence[Task] = ()
) -> set[PrivateValue]:
    """Every `env` and header value, and all that a `${VARIABLE}` expanded to."""
    expanded = list(_expanded(settings, ()))
    named = [pair for each in expanded for pair in each.variables.items()]
    for arm in arms:
        named += [pair for setup in arm.setups for pair in setup.env.items()]
        named += [pair for s in arm.servers for pair in (*s.env.items(), *s.headers.items())]
    # Reports show these names anyway, and a trial's events refer to them.
    names = {arm.name for arm in arms} | {server.name for arm in arms for server in arm.servers}
    words_of_tasks = cache(lambda: [text.casefold() for task in tasks for text in _texts(task)])
    found: dict[str, PrivateValue] = {}
    for name, value in dict.fromkeys(named):
        # "Token abc" may be logged as "abc".
        for text in (value.strip(), re.sub(r"^[A-Za-z]+ (?=\S+$)", "", value.strip())):
            if text in found or text in names or _is_ordinary(text):
                continue
            # `regrade` reads the stored reply, so a blanked answer would change its grade.
            if not any(text.casefold() in words for words in words_of_tasks()):
                found[text] = PrivateValue.of(text, f"${{{name}}}", in_any_text=True)
    for each in expanded:
        found.setdefault(each, PrivateValue.of(each, each.unexpanded, in_any_text=False))
    return set(found.values())


def _expanded(value: Any, keys: tuple[str, ...]) -> Iterator[YamlScalar]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _expanded(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _expanded(item, keys)
    elif isinstance(value, YamlScalar) and value.variables and not is_shown_in_reports(keys):
        yield value


def _is_ordinary(value: str) -> bool:
    """To blank "true", "production" or "/testbed" would spoil replies and patches."""
    if len(value) < MIN_SECRET_LENGTH or _COMMON_SETTING.fullmatch(value):
        return True
    return bool(_PATH.fullmatch(value)) and not any(map(is_random, re.split("[/:.]", value)))


def _texts(task: Task) -> list[str]:
    return [task.prompt, task.reference or "", *_right_answers(task.grader)]


def _right_answers(grader: Grader) -> list[str]:
    match grader:
        case AnyOf():
            return [answer for each in grader.graders for answer in _right_answers(each)]
        case Exact() | Contains():
            return [grader.target]
        case Pattern():
            return [grader.pattern, grader.target or ""]
    return []
