"""Finds the values that must stay out of everything stored or shown: see docs/security.md."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any
from urllib.parse import quote, unquote

from liftbench.agents.registry import agent_of
from liftbench.config.document import YamlScalar
from liftbench.config.schema import ExperimentFile
from liftbench.core.arm import Arm, Model
from liftbench.core.grading import Grader
from liftbench.core.task import Task
from liftbench.core.text import (
    BLANK,
    MIN_SECRET_LENGTH,
    PrivateValue,
    Redactor,
    encodable,
    keys_among,
)
from liftbench.graders.answers import AnyOf, AnyReply, Contains, Exact, Pattern, Stated
from liftbench.sandboxes.builds import download_variables
from liftbench.servers.secrets import (
    buried_in,
    can_be_blanked,
    in_address,
    is_random,
    secret_values,
    secrets_in,
    without_secrets,
)

_SHOWN_IN_REPORTS = frozenset(
    {"model", "judge_model", "user_model", "provider", "agent", "agent_harness", "effort"}
    | {"sandbox", "version"}
    | {"benchmark", "dataset", "split", "task_ids", "name", "image", "node_image", "output_dir"}
    | {"attempts", "sample_size", "random_seed", "margin", "scope", "budget", "timeout_seconds"}
)
_FREE_FORM_SECTIONS = frozenset({"env", "headers", "extra_body", "variables"})
_PATH = re.compile(r"(?:\.{0,2}|~|\{workdir\})/[\w./:-]*")
_MAY_HOLD_SECRETS = ("url", "args", "command", "setup_command", "install")
_ONLY_VARIABLES = re.compile(r"(?:Bearer |Basic )?(?:\$\{\w+\})+")
_ALWAYS_SHOWN = {"attempts", "random_seed", "margin", "max_concurrent"}


def find_secrets(
    arms: Sequence[Arm],
    models: Iterable[Model],
    environ: Mapping[str, str],
    settings: Mapping[str, Any] | None = None,
    tasks: Sequence[Task] = (),
) -> frozenset[str]:
    """The secrets and private values to hide from everything that is stored or shown.

    `settings` are the experiment file's keys.
    """
    pairs, endpoints = list(environ.items()), []
    words: list[str] = []
    more: list[str] = []
    for model in models:
        pairs.append(("key", environ.get(model.api_key_env or "", "")))
        endpoints.append(model.base_url or "")
    for arm in arms:
        for setup in arm.setups:
            pairs += [*setup.env.items(), *(("secret", s) for s in agent_of(setup).secrets(setup))]
            words += setup.custom.command if setup.custom else ()
            more += _more_words(setup)
        for server in arm.servers:
            pairs += [*server.env.items(), *server.headers.items()]
            words += [*server.args, *server.env.values(), server.url or ""]
            more += [server.setup_command or "", *server.install, *server.headers.values()]
            if server.oauth_client:
                pairs.append(("secret", server.oauth_client.client_secret or ""))
            more += server.render.command if server.render else ()
    named = {*secret_values(pairs), *secrets_in([*endpoints, *words])}
    others = {
        *secrets_in(more),
        *buried_in([*words, *more]),
        *_in_settings(settings or {}, environ),
    }
    others |= {form for secret in named | others for form in _encodings(secret)}
    # Values from variables are hidden as private values, not as keys. Keys are left out of
    # fingerprints, so a new key would change the fingerprints of stored trials.
    in_variables = others & {value.strip() for value in environ.values()} - named
    keys = set(filter(can_be_blanked, (named | others) - in_variables))
    private = private_values(arms, settings or {}, tasks)
    private |= {
        PrivateValue.of(each, BLANK, in_any_text=True)
        for each in filter(can_be_blanked, in_variables)
    }
    private |= {
        PrivateValue.of(form, each.shown, in_any_text=True)
        for each in private
        for form in _encodings(each)
        if each.in_any_text and len(form) >= MIN_SECRET_LENGTH
    }
    return frozenset(keys | {each for each in private if each not in keys})


def _more_words(arm: Arm) -> Iterator[str]:
    yield from arm.env.values()
    yield from arm.custom.install if arm.custom else ()
    yield json.dumps(arm.options.get("extra_body"), default=str)
    for given in map(arm.options.get, ("args", "pre", "post")):
        yield from map(str, given) if isinstance(given, list) else ()


def _in_settings(settings: Mapping[str, Any], environ: Mapping[str, str]) -> Iterator[str]:
    places = [str(settings.get(key)) for key in ("dataset", "git_url", "task_repository")]
    for address in [*places, *download_variables(environ).values()]:
        yield from in_address(address)
    if isinstance(variables := (settings.get("benchmark_options") or {}).get("variables"), dict):
        yield from secret_values((str(name), str(value)) for name, value in variables.items())


def _encodings(secret: str) -> set[str]:
    """The secret as it would appear in JSON, in base64, and URL-encoded or decoded."""
    in_json = {json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    # The last base64 characters depend on what follows the secret, so they are cut off.
    in_base64 = b64encode(encodable(secret).encode()).decode()[: len(secret) // 3 * 4]
    return {*in_json, in_base64, quote(encodable(secret), safe=""), str(unquote(secret))}


def is_shown_in_reports(keys: Sequence[str]) -> bool:
    """Whether the setting at this path is never hidden, like `model`, which a report needs."""
    return bool(keys) and keys[-1] in _SHOWN_IN_REPORTS and _FREE_FORM_SECTIONS.isdisjoint(keys)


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
    """Whether a value is too common to hide, like "true", "production" or "/testbed".

    Hiding those would spoil replies.
    """
    if not can_be_blanked(value):
        return True
    return bool(_PATH.fullmatch(value)) and not any(map(is_random, re.split("[/:.]", value)))


def _texts(task: Task) -> list[str]:
    return [task.prompt, task.reference or "", *_right_answers(task.grader)]


def _right_answers(grader: Grader) -> list[str]:
    match grader:
        case AnyOf():
            return [answer for each in grader.graders for answer in _right_answers(each)]
        case AnyReply():
            return _right_answers(grader.of_reply)
        case Exact() | Contains() | Stated():
            return [grader.target]
        case Pattern():
            return [grader.pattern, grader.target or ""]
    return []


def effective_settings(
    file: ExperimentFile, merged: Mapping[str, Any], secrets: Iterable[str]
) -> dict[str, Any]:
    """The run's settings without secrets. `merged` has variables and flags applied."""
    redact = Redactor(keys_among(secrets))

    def shown(value: Any, path: tuple[str, ...]) -> Any:
        may_hold_secrets = any(key in _MAY_HOLD_SECRETS for key in path)
        if isinstance(value, dict):
            return {redact(str(key)): shown(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            items = [shown(item, path) for item in value]
            if may_hold_secrets and not any(isinstance(item, dict | list) for item in items):
                return without_secrets([str(item) for item in items])
            return items
        # The name of a variable says what was used, and gives nothing away.
        if isinstance(value, YamlScalar) and value.variables and not is_shown_in_reports(path):
            value = value.unexpanded
        if value and (path[-2:-1] in (("env",), ("headers",)) or path[-1] == "client_secret"):
            return str(value) if _ONLY_VARIABLES.fullmatch(str(value)) else BLANK
        if isinstance(value, str):
            text = redact(str(value))
            return without_secrets([text])[0] if may_hold_secrets or "://" in text else text
        return value

    defaults = {key: getattr(file, key) for key in sorted(_ALWAYS_SHOWN) if key not in merged}
    return {**shown(dict(merged), ()), **defaults}
